//! Checks encoded files with the `parquet` crate's reader.

mod generators;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::*;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field};
use arrow_select::concat::concat;
use bytes::Bytes;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{BoundaryOrder, ColumnOrder, Encoding, LogicalType, TimeUnit};
use parquet::file::metadata::PageIndexPolicy;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use self::generators::*;
use super::*;
use crate::Type;

type Reader = ParquetRecordBatchReaderBuilder<Bytes>;

/// Encodes each of `batches`. An empty one ends the row group.
fn encode(
    fields: &[Field],
    batches: &[Vec<ArrayRef>],
    compression: Option<Compression>,
) -> Result<Bytes> {
    let mut encoder = FileEncoder::new(fields.to_vec(), compression)?;
    let mut out = Vec::new();
    for batch in batches {
        let wrap = |(array, field): (&ArrayRef, _)| {
            ArrowColumn::new(array.clone(), Type::from_arrow(field))
        };
        let columns = batch.iter().zip(fields).map(wrap).collect::<Result<Vec<_>>>()?;
        match columns[..] {
            [] => encoder.flush(&mut out)?,
            _ => encoder.write_columns(&columns, &mut out)?,
        }
    }
    encoder.finish(&mut out)?;
    Ok(out.into())
}

fn encode_array(array: ArrayRef) -> Result<Bytes> {
    encode(&[create_field("a", &array)], &[vec![array]], None)
}

fn open(file: &Bytes) -> Reader {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
    Reader::try_new_with_options(file.clone(), options).unwrap()
}

fn read_column(reader: Reader) -> Result<ArrayRef> {
    let batches = reader.build()?.collect::<Result<Vec<_>, _>>()?;
    Ok(concat(&batches.iter().map(|batch| &**batch.column(0)).collect::<Vec<_>>())?)
}

/// Checks the statistics of each chunk and page of a flat column against its `values`.
fn assert_true_statistics(reader: &Reader, values: &ArrayRef) {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())]).unwrap();
    let to_rows =
        |array: &ArrayRef| converter.convert_columns(std::slice::from_ref(array)).unwrap();
    let (metadata, rows) = (reader.metadata(), to_rows(values));
    let is_nan = |index| match values.data_type() {
        DataType::Float32 => values.as_primitive::<Float32Type>().value(index).is_nan(),
        DataType::Float64 => values.as_primitive::<Float64Type>().value(index).is_nan(),
        _ => false,
    };
    let statistics =
        StatisticsConverter::try_new("a", reader.schema(), reader.parquet_schema()).unwrap();
    let mut start = 0;
    for (group_index, group) in metadata.row_groups().iter().enumerate() {
        let list_valid =
            |range: Range<usize>| range.filter(|&index| values.is_valid(index)).collect::<Vec<_>>();
        let range = start..start + group.num_rows() as usize;
        start = range.end;
        let (valid, chunk) = (list_valid(range.clone()), group.column(0).statistics().unwrap());
        let nan_count = valid.iter().filter(|&&index| is_nan(index)).count();
        assert_eq!(chunk.null_count_opt(), Some((range.len() - valid.len()) as u64));
        assert_eq!(chunk.nan_count_opt().unwrap_or(0), nan_count as u64);
        let page_index = metadata.page_index_for_row_group(group_index);
        let Some(column_index) = page_index.column_index(0) else {
            // Only a NaN, or a prefix that cannot be incremented, prevents bounds.
            assert!(nan_count > 0 || values.data_type().is_string());
            assert!(chunk.min_bytes_opt().is_none() && chunk.max_bytes_opt().is_none());
            continue;
        };
        assert_eq!(nan_count, 0);
        let [min, max] = [statistics.row_group_mins([group]), statistics.row_group_maxes([group])]
            .map(|bound| to_rows(&bound.unwrap()));
        let valid_rows = valid.iter().map(|&index| rows.row(index));
        assert!(valid_rows.clone().all(|row| min.row(0) <= row && row <= max.row(0)));
        if !valid.is_empty() && !values.data_type().is_floating() {
            assert_eq!(chunk.min_is_exact(), valid_rows.clone().min() == Some(min.row(0)));
            assert_eq!(chunk.max_is_exact(), valid_rows.max() == Some(max.row(0)));
        }
        let provider = &**metadata.page_index().unwrap();
        let mins = to_rows(&statistics.data_page_mins(provider, [&group_index]).unwrap());
        let maxes = to_rows(&statistics.data_page_maxes(provider, [&group_index]).unwrap());
        let locations = page_index.page_locations(0).unwrap().iter();
        let starts = locations.map(|page| range.start + page.first_row_index as usize);
        let limits: Vec<_> = starts.chain([range.end]).collect();
        let mut bounds = Vec::new();
        for (page, &[start, end]) in limits.array_windows().enumerate() {
            let valid = list_valid(start..end);
            assert_eq!(column_index.null_count(page), Some((end - start - valid.len()) as i64));
            assert_eq!(column_index.is_null_page(page), valid.is_empty());
            assert!(
                valid.iter().all(|&it| (mins.row(page)..=maxes.row(page)).contains(&rows.row(it)))
            );
            bounds.extend(valid.first().map(|_| (mins.row(page), maxes.row(page))));
        }
        match column_index.get_boundary_order() {
            Some(BoundaryOrder::ASCENDING) => {
                assert!(bounds.is_sorted_by(|a, b| a.0 <= b.0 && a.1 <= b.1))
            }
            Some(BoundaryOrder::DESCENDING) => {
                assert!(bounds.is_sorted_by(|a, b| a.0 >= b.0 && a.1 >= b.1))
            }
            _ => {}
        }
    }
}

/// Writes `words` in batches of varying length and layout, and checks the file.
fn assert_round_trip(generator_index: usize, words: &[Option<u64>], seed: u64) {
    let generator = FLAT_GENERATORS.iter().chain(OTHER_GENERATORS).nth(generator_index).unwrap();
    let (expected, is_flat) = (generator(words), generator_index < FLAT_GENERATORS.len());
    let mut layouts = vec![expected.clone()];
    if is_flat {
        layouts.extend([change_layout(&expected), encode_as_dictionary(&expected, words)]);
    }
    let (mut batches, mut start) = (Vec::new(), 0);
    while start < words.len() {
        let random = hash(seed ^ start as u64) as usize;
        let len = [1, 7, 1000, 5000, 9001][random % 5].min(words.len() - start);
        batches.push(vec![layouts[random / 5 % layouts.len()].slice(start, len)]);
        batches.extend(random.is_multiple_of(17).then(Vec::new));
        start += len;
    }
    let is_nullable = expected.logical_null_count() > 0 || seed.is_multiple_of(2);
    let field = create_field("a", &expected).with_nullable(is_nullable);
    let compression = [None, Some(Compression::Zstd), None, None, Some(Compression::Gzip)];
    let file = encode(&[field], &batches, compression[seed as usize % 5]).unwrap();
    // Arrays are compared by their bits, so a NaN equals itself.
    assert!(*read_column(open(&file)).unwrap() == *expected, "{}", expected.data_type());
    // Without the offset index, pages are found by their headers.
    assert!(*read_column(Reader::try_new(file.clone()).unwrap()).unwrap() == *expected);
    if is_flat {
        assert_true_statistics(&open(&file), &expected);
    }
}

const GENERATOR_COUNT: usize = FLAT_GENERATORS.len() + OTHER_GENERATORS.len();

fn create_config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(create_config(12))]

    #[test]
    fn short_columns_of_every_type_round_trip(words in generate_words(300), seed: u32) {
        for index in 0..GENERATOR_COUNT {
            assert_round_trip(index, &words, u64::from(seed) + index as u64);
        }
    }
}

proptest! {
    #![proptest_config(create_config(50))]

    #[test]
    fn long_columns_round_trip(index in 0..GENERATOR_COUNT, words in generate_words(25_000), seed: u64) {
        assert_round_trip(index, &words, seed);
    }
}

#[test]
fn encodings_follow_the_distribution_of_values() {
    use Encoding::{DELTA_BINARY_PACKED as DELTA, PLAIN, RLE_DICTIONARY as DICTIONARY};
    type Distribution = fn(u64) -> u64;
    let cases: [(Distribution, &[Encoding]); 5] = [
        (|index| hash(index % 5000 / 2), &[DICTIONARY]),
        (|index| index / 4, &[DELTA]),
        (|index| hash(index) >> 40, &[DELTA]),
        (hash, &[PLAIN]),
        // The dictionary overflows.
        (|index| hash(index / 2), &[PLAIN, DICTIONARY]),
    ];
    for (to_word, expected) in cases {
        let array: ArrayRef = Arc::new(UInt64Array::from_iter_values((0..140_000).map(to_word)));
        let reader = open(&encode_array(array.clone()).unwrap());
        let mask = reader.metadata().row_group(0).column(0).page_encoding_stats_mask().unwrap();
        assert_eq!(mask.encodings().collect::<Vec<_>>(), expected);
        assert!(*read_column(reader).unwrap() == *array);
    }
}

#[test]
fn a_list_may_have_more_distinct_elements_than_a_dictionary() {
    let lists = [0..3, 0..70_000, 0..3].map(|range| Some(range.map(|it| Some(hash(it)))));
    let array = ListArray::from_iter_primitive::<UInt64Type, _, _>(lists);
    let read = read_column(open(&encode_array(Arc::new(array.clone())).unwrap())).unwrap();
    assert!(read.as_list::<i32>().iter().eq(array.iter()));
}

#[test]
fn every_flipped_bit_of_page_data_is_detected() {
    let words: Vec<_> = (0..40).map(|index| Some(100 + index % 3)).collect();
    let text = generate::<StringArray, _>(&words, create_text);
    for array in [FLAT_GENERATORS[5](&words), text.clone(), wrap_in_lists(text)] {
        let file = encode_array(array.clone()).unwrap();
        let chunk = open(&file).metadata().row_group(0).column(0).clone();
        let ((start, len), data_start) = (chunk.byte_range(), chunk.data_page_offset() as usize);
        for page in [start as usize..data_start, data_start..(start + len) as usize] {
            // A header ends with two zeros, and a Snappy stream starts with its nonzero length.
            let is_body_start = |&offset: &usize| matches!(file[offset - 2..], [0, 0, 1..=255, ..]);
            for bit in page.clone().skip(2).find(is_body_start).unwrap() * 8..page.end * 8 {
                let mut corrupt = file.to_vec();
                corrupt[bit / 8] ^= 1 << (bit % 8);
                let error = read_column(open(&corrupt.into())).unwrap_err();
                assert!(error.to_string().contains("checksum"), "{error}");
            }
        }
    }
}

#[test]
fn floats_have_the_type_defined_order_and_signed_zero_bounds() {
    for zero in [0.0, -0.0] {
        let reader = open(&encode_array(Arc::new(Float64Array::from(vec![zero]))).unwrap());
        let order = reader.metadata().file_metadata().column_order(0);
        assert!(matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_)));
        let statistics = reader.metadata().row_group(0).column(0).statistics().unwrap();
        assert_eq!(statistics.min_bytes_opt().unwrap(), (-0.0_f64).to_le_bytes());
        assert_eq!(statistics.max_bytes_opt().unwrap(), 0.0_f64.to_le_bytes());
    }
}

#[test]
fn seconds_are_stored_as_milliseconds() {
    let seconds = TimestampSecondArray::from(vec![Some(-2), None, Some(3)]).with_timezone("+01:00");
    let millis = TimestampMillisecondArray::from(vec![Some(-2000), None, Some(3000)]);
    let times =
        (Time32SecondArray::from(vec![86_399]), Time32MillisecondArray::from(vec![86_399_000]));
    let cases: [(ArrayRef, ArrayRef); 2] = [
        (Arc::new(seconds), Arc::new(millis.with_timezone("+01:00"))),
        (Arc::new(times.0), Arc::new(times.1)),
    ];
    for (array, expected) in cases {
        for wrap in [std::convert::identity, wrap_in_lists] {
            let reader = open(&encode_array(wrap(array.clone())).unwrap());
            assert_eq!(&read_column(reader).unwrap(), &wrap(expected.clone()));
        }
    }
}

#[test]
fn types_have_their_annotations_in_a_file_without_rows() {
    let cases = [
        (Type::Uuid, LogicalType::Uuid),
        (Type::Json, LogicalType::Json),
        (Type::Float(16), LogicalType::Float16),
        (Type::Null, LogicalType::Unknown),
        (Type::Time { digits: 6, utc: true }, LogicalType::time(true, TimeUnit::MICROS)),
        (Type::Time { digits: 0, utc: false }, LogicalType::time(false, TimeUnit::MILLIS)),
        (Type::Timestamp { digits: 0, utc: true }, LogicalType::timestamp(true, TimeUnit::MILLIS)),
    ];
    for (data_type, expected) in cases {
        let reader = open(&encode(&[data_type.to_arrow("a").unwrap()], &[], None).unwrap());
        assert_eq!(reader.parquet_schema().column(0).logical_type_ref(), Some(&expected));
        assert_eq!(reader.build().unwrap().count(), 0);
    }
}

#[test]
fn values_that_the_column_cannot_hold_are_errors() {
    let create_decimals = |mantissa, precision| -> ArrayRef {
        let array = Decimal128Array::from(vec![mantissa]);
        Arc::new(array.with_precision_and_scale(precision, 0).unwrap())
    };
    let seconds: ArrayRef = Arc::new(TimestampSecondArray::from(vec![i64::MAX / 999]));
    let decimals =
        [(1 << 31, 9), (1 << 63, 18), (1 << 100, 20)].map(|it| create_decimals(it.0, it.1));
    for array in decimals.into_iter().chain([seconds]) {
        let error = encode_array(array).unwrap_err().to_string();
        assert!(error.contains("out of the range") && error.contains("\"a\""), "{error}");
    }
    let nulls: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None]));
    let field = create_field("a", &nulls).with_nullable(false);
    let error = encode(&[field], &[vec![nulls]], None).unwrap_err().to_string();
    assert!(error.contains("non-nullable"), "{error}");
}

#[test]
fn row_groups_are_bounded_within_one_batch() {
    let blob: Vec<u8> = (0..1 << 15).flat_map(|index| hash(index).to_le_bytes()).collect();
    let blobs = (0..50).map(|index| &blob[index..]);
    let skewed: ArrayRef = Arc::new(BinaryArray::from_iter_values(
        [&[][..]; 9000].into_iter().chain(blobs).collect::<Vec<_>>(),
    ));
    let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values((0..700).map(hash)));
    for arrays in [vec![skewed.clone()], vec![wrap_in_lists(skewed)], vec![numbers; 2000]] {
        let fields =
            arrays.iter().zip(0..).map(|(array, index)| create_field(&format!("c{index}"), array));
        let file =
            encode(&fields.collect::<Vec<_>>(), std::slice::from_ref(&arrays), None).unwrap();
        let reader = open(&file);
        let sizes = reader.metadata().row_groups().iter().map(|it| it.compressed_size() as usize);
        assert!(file.len() > ROW_GROUP_BYTES + 2 * SLICE_BYTES);
        assert!(sizes.max().unwrap() <= ROW_GROUP_BYTES + SLICE_BYTES);
        let reader = reader.with_projection(parquet::arrow::ProjectionMask::roots(
            open(&file).parquet_schema(),
            [0],
        ));
        assert!(*read_column(reader).unwrap() == *arrays[0]);
    }
}
