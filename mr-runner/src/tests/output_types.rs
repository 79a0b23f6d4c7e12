//! All parts of a Parquet output get one schema, also where only the rows determine it.

use std::sync::atomic::{AtomicUsize, Ordering};

use mr_core::format::{Formats, Request, Scan};
use mr_core::{Column, Emit, Field, Kind, Mapper, Output, Result, Row, Shape, Type};

use super::TestEnvironment;
use crate::storage::local::LOCAL;
use crate::storage::manifest::Manifest;
use crate::task::job::Job;

type RowFunction<'f> = dyn Fn(Row, &mut Output) -> Result + Sync + 'f;

#[derive(Clone)]
struct FunctionMapper<'f>(&'f RowFunction<'f>);

impl Mapper for FunctionMapper<'_> {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        self.0(row, out.output())
    }
}

/// Creates an environment that writes Parquet, with one map task for each of `values`.
fn create_environment(values: &[&str]) -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    environment.options.write.format = Some("parquet".into());
    environment.options.split_size = Some(1 << 10);
    for (index, value) in values.iter().enumerate() {
        environment.write_file(&format!("in/{index}.csv"), format!("v,pad\n{value},{:900}\n", "x"));
    }
    environment
}

/// Runs `function` on each row. Returns the distinct pairs of a directory and a part's columns.
fn run_function(
    environment: &TestEnvironment,
    columns: Option<&[Column]>,
    function: &RowFunction,
) -> Result<Vec<(String, Vec<Column>)>> {
    environment.run(|run| {
        let input = run.input([environment.get_path("in")])?;
        let job = Job::map_only().map(input, FunctionMapper(function)).named_output("other");
        match columns {
            Some(columns) => job.columns(columns.to_vec()).run(run).map(drop),
            None => job.run(run).map(drop),
        }
    })?;
    let (output, mut schemas) = (environment.get_path("out"), Vec::new());
    for part in Manifest::read(&output)?.parts.iter().filter(|part| part.rows > 0) {
        let file = LOCAL.describe_input(&output.join(&part.file))?;
        let mut scan = Scan::open(LOCAL, &Formats::default(), &file, &Request::new(Shape::Any))?;
        schemas
            .push((part.file.rsplit_once('/').unwrap_or_default().0.to_owned(), scan.columns()?));
    }
    schemas.dedup();
    Ok(schemas)
}

#[test]
fn each_named_output_is_widened_by_one_rerun_of_the_affected_tasks() -> Result {
    let call_count = AtomicUsize::new(0);
    let schemas = run_function(&create_environment(&["1", "", "0.5"]), None, &|row, out| {
        call_count.fetch_add(1, Ordering::Relaxed);
        let byte = (row.field(0).bytes == b"0.5").then_some(7_u8);
        out.write(&(byte,))?;
        out.named("other")?.row().copy(row, 0..1).end()
    })?;
    let main = (String::new(), vec![Column::new("1", Type::UInt(8))]);
    assert_eq!(schemas, [main, ("other".to_owned(), vec![Column::new("v", Type::Float(64))])]);
    assert_eq!(call_count.into_inner(), 3 + 2);
    Ok(())
}

#[test]
fn a_column_with_the_name_of_an_input_column_is_typed_by_its_own_values() -> Result {
    let environment = create_environment(&["text"]);
    let schemas =
        run_function(&environment, Some(&["v".into()]), &|_, out| out.row().int(1).end())?;
    assert_eq!(schemas, [(String::new(), vec![Column::new("v", Type::Int(64))])]);
    Ok(())
}

#[test]
fn a_required_column_becomes_nullable_only_if_it_receives_a_null() -> Result {
    let field = Type::Int(32).to_arrow("v").unwrap();
    let required = [Column::from_arrow(&field.clone().with_nullable(false))];
    for (values, is_nullable) in [(["1", "2"], false), (["1", ""], true)] {
        let environment = create_environment(&values);
        let schemas = run_function(&environment, Some(&required), &|row, out| {
            out.row().copy(row, 0..1).end()
        })?;
        assert_eq!(schemas.len(), 1);
        assert_eq!(schemas[0].1[0].to_arrow()?.is_nullable(), is_nullable);
    }
    Ok(())
}

#[test]
fn a_job_whose_types_never_converge_fails() {
    let key_count = AtomicUsize::new(0);
    let result = run_function(&create_environment(&["1", "2"]), Some(&["v".into()]), &|_, out| {
        let key = key_count.fetch_add(1, Ordering::Relaxed);
        let object = format!("{{\"k{key}\":1}}");
        out.row().field(Field { kind: Kind::Json, bytes: object.as_bytes() }).end()
    });
    assert!(result.unwrap_err().to_string().contains("declare the types"));
}
