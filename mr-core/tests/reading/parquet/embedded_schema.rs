//! Embedded Arrow schemas that the `parquet` crate rejects.

use ::parquet::arrow::arrow_writer::ArrowWriterOptions;
use ::parquet::arrow::encode_arrow_schema;
use ::parquet::file::metadata::KeyValue;
use arrow_array::{FixedSizeBinaryArray, StructArray};
use arrow_schema::{DataType, Field, Schema, TimeUnit};

use super::*;
use crate::driver::assert_contains;

/// What Polars embeds for `i: Int128, d: Duration(us), s: Struct(a: Int128, d: Duration(ms))`.
const POLARS_SCHEMA: &str = "\
    /////yIBAAAEAAAA8v///xQAAAAEAAEAAAAKAAsACAAKAAQA+P///wwAAAAIAAgAAAAEAAMAAACwAAAAgAAAAAQAAABI\
    ////bAAAAGAAAAAIAAAAAQ0AAAIAAAAkAAAABAAAAGj///94AAAAEAAAAAgAAAABEgAAAAAAAMz///+E////IAAAABAA\
    AAAIAAAAAQIAAAAAAAB8////gAAAAAEAAAABAAAAYQAAAPz///8EAAQAAQAAAHMAAADA////IAAAABAAAAAIAAAAARIA\
    AAAAAAD6////AgAGAAYABAABAAAAZAAAAOz///84AAAAIAAAABgAAAABAgAAEAASAAQAEAARAAgAAAAMAAAAAAD0////\
    gAAAAAEAAAAIAAkABAAIAAEAAABpAA==";

fn encode_with_schema(columns: Vec<(&str, ArrayRef)>, embedded: &str) -> Input {
    let table = RecordBatch::try_from_iter(columns).unwrap();
    let entry = KeyValue::new("ARROW:schema".into(), embedded.to_owned());
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![entry]));
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let options = options.with_properties(properties.build());
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), table.schema(), options).unwrap();
    writer.write(&table).unwrap();
    create_input(writer.into_inner().unwrap())
}

fn create_polars_input(integers: [i128; 2]) -> Input {
    let integers = FixedSizeBinaryArray::try_from_iter(integers.map(i128::to_le_bytes).into_iter());
    let (integers, ticks): (ArrayRef, _) =
        (Arc::new(integers.unwrap()), create_integers([5, 1000]));
    let fields = StructArray::try_from(vec![("a", integers.clone()), ("d", ticks.clone())]);
    let columns = vec![("i", integers), ("d", ticks), ("s", Arc::new(fields.unwrap()) as _)];
    encode_with_schema(columns, POLARS_SCHEMA)
}

#[test]
fn a_128_bit_integer_of_polars_is_a_decimal_and_other_columns_keep_their_types() {
    let integers = [-2, 1 << 100];
    let expected = [
        r#"-2|PT0.000005S|{"a":-2,"d":"PT0.005S"}"#.to_owned(),
        format!(r#"{0}|PT0.001S|{{"a":{0},"d":"PT1S"}}"#, integers[1]),
    ];
    assert_eq!(read_in_splits(&create_polars_input(integers), 2).rows, expected);
    let filtered = create_polars_input(integers).filter("i = -2");
    assert_eq!(read_in_splits(&filtered, 2).rows, expected[..1]);
    assert_contains(create_polars_input([0, i128::MIN]).error(), "exceeds 38 digits");
}

#[test]
fn a_stale_schema_still_types_the_columns_that_it_names() {
    let duration = Field::new("d", DataType::Duration(TimeUnit::Second), true);
    let dropped = Field::new("dropped", DataType::Utf8, true);
    let fields = Field::new_struct("s", vec![dropped.clone(), duration.clone()], true);
    let embedded = encode_arrow_schema(&Schema::new(vec![dropped, duration, fields]));
    let fields = Arc::new(StructArray::try_from(vec![("d", create_integers([2]))]).unwrap());
    let columns =
        vec![("s", fields as _), ("new", create_integers([3])), ("d", create_integers([4]))];
    let input = encode_with_schema(columns, &embedded);
    assert_eq!(read_in_splits(&input, 1).rows, [r#"{"d":"PT2S"}|3|PT4S"#]);
}

#[test]
fn a_corrupt_schema_is_an_error() {
    for embedded in ["not base64", &POLARS_SCHEMA[..64]] {
        let input = encode_with_schema(vec![("d", create_integers([1]))], embedded);
        assert_contains(input.error(), "corrupt Parquet ARROW:schema metadata");
    }
}
