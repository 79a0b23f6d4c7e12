//! Mappers whose input is an Arrow record batch.

use mr_runner::arrow_array::cast::AsArray;
use mr_runner::arrow_array::types::Decimal128Type;
use mr_runner::testing::Test;
use mr_runner::{
    ArrowBatch, Column, Emit, Error, Job, Mapper, Output, Reducer, Result, Type, Values,
    output_format,
};

/// Emits the column `name` as keys, and rejects the name `bad`.
#[derive(Clone)]
struct Names {
    emits_before_rejecting: bool,
}

impl Mapper for Names {
    type In<'a> = ArrowBatch<'a>;
    type Key<'a> = &'a str;
    type Value<'a> = ();

    fn map(&mut self, batch: ArrowBatch, out: &mut impl Emit<Self>) -> Result {
        let names = batch["name"].as_string::<i32>();
        if self.emits_before_rejecting {
            out.emit("early", ())?;
        }
        if names.iter().any(|name| name == Some("bad")) {
            return Err(Error::bad_record("the name is bad"));
        }
        names.iter().flatten().try_for_each(|name| out.emit(name, ()))
    }
}

impl Reducer for Names {
    type Key<'a> = &'a str;
    type Value<'a> = ();

    fn reduce(&mut self, name: &str, values: Values<Self>, out: &mut Output) -> Result {
        out.write(&(name, values.count()))
    }
}

const NAMES: Names = Names { emits_before_rejecting: false };
const CSV: &[u8] = b"id,name\n1,b\n2,bad\n3,a\n4,\xFF\n5,b\n6,\n";

#[test]
fn bad_records_of_a_batch_are_rejected_individually() -> Result {
    let test = Test::new().file("a.csv", CSV).configure(|options| options.max_bad_records = 2);
    let outcome = test.check(NAMES, NAMES)?;
    assert_eq!(outcome.lines()?, ["a,1", "b,2"]);
    assert_eq!(outcome.counter("input.rejected"), 2);

    let error = Test::new().file("a.csv", CSV).map(NAMES).unwrap_err().to_string();
    assert!(error.contains("line 3") && error.contains("the name is bad"), "{error}");
    let test = test.file("b.csv", "id,name\n1,a\n2,bad\n");
    let error = test.map(Names { emits_before_rejecting: true }).unwrap_err().to_string();
    assert!(error.contains("validate a batch before emitting"), "{error}");
    Ok(())
}

#[test]
fn a_total_order_samples_batches() -> Result {
    let names = Vec::from_iter((0..2000).map(|index| format!("n{:04}", index * 7 % 2000)));
    let test = Test::new().file("a.csv", format!("name,id\n{},1\n", names.join(",1\n")));
    let outcome = test.run(|run, inputs| {
        let job = Job::new(NAMES).map(run.input(inputs.paths)?, NAMES);
        job.total_order().reducers(3).run(run).map(drop)
    })?;
    assert_eq!(outcome.lines()?, Vec::from_iter((0..2000).map(|index| format!("n{index:04},1"))));
    Ok(())
}

/// Writes each batch, after it checks the Arrow types.
#[derive(Clone)]
struct CopyBatches;

impl Mapper for CopyBatches {
    type In<'a> = ArrowBatch<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, batch: ArrowBatch, out: &mut impl Emit<Self>) -> Result {
        assert_eq!(batch["name"].as_string::<i32>().value(1), "b");
        assert_eq!(batch["price"].as_primitive::<Decimal128Type>().values()[..], [150, 225]);
        assert_eq!(batch["tags"].as_list::<i32>().values().as_string::<i32>().value(0), "x");
        assert_eq!(batch.row(1).offset(), 1);
        out.output().write_record_batch(&batch)
    }
}

#[test]
fn parquet_columns_have_the_arrow_types_of_their_file() -> Result {
    let columns = [
        Column::new("name", Type::Text),
        Column::new("price", Type::Decimal { precision: 9, scale: 2 }),
        Column::new("tags", Type::List(&Type::Text)),
    ];
    let rows = [("a", "1.50", vec!["x"]), ("b", "2.25", vec![])];
    let parquet = Test::new()
        .configure(|options| options.write.format = Some("parquet".into()))
        .run(|run, _| run.write_result(columns, &rows).map(drop))?;
    let outcome = Test::new().run(|run, _| {
        let job = Job::map_only().map(run.input([parquet.path()])?, CopyBatches);
        job.output_format(output_format("csv")?).run(run).map(drop)
    })?;
    assert_eq!(outcome.lines()?, [r#"a,1.50,["x"]"#, "b,2.25,[]"]);
    Ok(())
}
