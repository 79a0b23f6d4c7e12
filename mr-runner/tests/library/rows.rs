//! The columns of the rows that a map-only job writes.

use std::collections::BTreeMap;

use mr_runner::testing::Test;
use mr_runner::{Emit, How, Join, Mapper, Result, Row, Strategy, join_fn};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize)]
struct Flattened {
    id: String,
    #[serde(flatten)]
    rest: BTreeMap<&'static str, String>,
}

fn get_text(row: Row, index: usize) -> String {
    String::from_utf8_lossy(row.field(index).bytes).into_owned()
}

fn build_map(row: Row) -> BTreeMap<&'static str, String> {
    BTreeMap::from([("id", get_text(row, 0)), ("name", get_text(row, 1))])
}

fn build_flattened(row: Row) -> Flattened {
    Flattened { id: get_text(row, 0), rest: BTreeMap::from([("name", get_text(row, 1))]) }
}

macro_rules! define_mapper {
    ($name:ident, $key:ty, $value:ty, |$row:ident, $out:ident| $body:expr) => {
        #[derive(Clone)]
        struct $name;

        impl Mapper for $name {
            type In<'a> = Row<'a>;
            type Key<'a> = $key;
            type Value<'a> = $value;

            fn map(&mut self, $row: Row, $out: &mut impl Emit<Self>) -> Result {
                $body
            }
        }
    };
}

type Map = BTreeMap<&'static str, String>;
define_mapper!(MapValue, (), Map, |row, out| out.emit((), build_map(row)));
define_mapper!(MapKey, Map, (), |row, out| out.emit(build_map(row), ()));
define_mapper!(FlattenedValue, (), Flattened, |row, out| out.emit((), build_flattened(row)));
define_mapper!(KeyedFlattened, u8, Flattened, |row, out| out.emit(7, build_flattened(row)));
define_mapper!(CopyAll, (), (), |row, out| out.output().row().copy(row, 0..2).end());
define_mapper!(CopyTwice, (), (), |row, out| {
    _ = out.output().row().copy(row, 0..2); // An abandoned row must name no column.
    out.output().row().int(7).copy(row, 1..2).copy(row, 0..2).end()
});

fn build_test(format: &str) -> Test {
    let test = Test::new().file("t.csv", "id,name\na,x\nb,y\n");
    test.configure(|options| options.write.format = Some(format.into()))
}

fn assert_own_columns(mapper: impl Mapper) -> Result {
    let expected = [json!({"id": "a", "name": "x"}), json!({"id": "b", "name": "y"})];
    let parquet = cfg!(feature = "parquet").then_some("parquet");
    for format in ["csv", "tsv", "jsonl", "records"].into_iter().chain(parquet) {
        assert_eq!(build_test(format).map(mapper.clone())?.rows::<Value>()?, expected, "{format}");
    }
    let mut lines = Vec::new();
    mr_runner::cat(build_test("lines").map(mapper)?.path(), &mut lines)?;
    assert_eq!(lines, b"a\tx\nb\ty\n");
    Ok(())
}

#[test]
fn a_map_beside_a_unit_is_the_row() -> Result {
    assert_own_columns(MapValue)?;
    assert_own_columns(MapKey)
}

#[test]
fn a_flattened_struct_is_spread_like_any_struct() -> Result {
    assert_own_columns(FlattenedValue)?;
    let rows = build_test("jsonl").map(KeyedFlattened)?.rows::<Value>()?;
    assert_eq!(rows[1], json!({"1": 7, "id": "b", "name": "y"}));
    Ok(())
}

#[test]
fn copied_columns_keep_their_names() -> Result {
    assert_own_columns(CopyAll)?;
    let rows = build_test("jsonl").map(CopyTwice)?.rows::<Value>()?;
    let build_row = |id, name| json!({"1": 7, "name": name, "id": id, "4": name});
    assert_eq!(rows, [build_row("a", "x"), build_row("b", "y")]);
    Ok(())
}

#[test]
fn a_field_is_never_copied_under_another_name() {
    match build_test("jsonl").file("u.csv", "name,id\nz,c\n").map(CopyAll) {
        Ok(outcome) => {
            assert_eq!(outcome.rows::<Value>().unwrap()[2], json!({"id": "c", "name": "z"}));
        }
        Err(error) => assert!(error.to_string().contains("column"), "{error}"),
    }
}

define_mapper!(GetByName, (), Vec<Option<String>>, |row, out| {
    let get_field = |name| Some(String::from_utf8_lossy(row.get(name)?.bytes).into_owned());
    out.emit((), ["c1", "C1", " C2", "missing"].map(get_field).into())
});

#[test]
fn get_matches_names_equally_in_narrow_and_wide_rows() -> Result {
    for column_count in [3, 500] {
        let format_row =
            |prefix| String::from_iter((0..column_count).map(|index| format!("{prefix}{index},")));
        let test =
            Test::new().file("t.csv", format!("{}C1\n{}7\n", format_row("c"), format_row("")));
        let rows = test.map(GetByName)?.rows::<(u8, u8, u8, Option<u8>)>()?;
        assert_eq!(rows, [(1, 7, 2, None)]);
    }
    Ok(())
}

#[test]
fn json_lines_parts_and_partitions_may_have_differing_keys() {
    define_mapper!(OwnKeys, (), (), |row, out| {
        out.output().write(&json!({get_text(row, 1): 1, "day": get_text(row, 0)}))
    });
    let test = Test::new().file("t.csv", "day,key\n1,a\n2,b\n1,c\n");
    let test = test.configure(|options| {
        (options.write.format, options.split_size) = (Some("jsonl".into()), Some(4));
    });
    let expected = [r#"{"a":1,"day":"1"}"#, r#"{"b":1,"day":"2"}"#, r#"{"c":1,"day":"1"}"#];
    let rows = test.map(OwnKeys).unwrap().rows::<Value>().unwrap();
    assert_eq!(rows.iter().map(Value::to_string).collect::<Vec<_>>(), expected);

    let test = test.configure(|options| options.write.partition_by = vec!["day".into()]);
    let outcome = test.map(OwnKeys).unwrap();
    let parts = std::fs::read_dir(outcome.path().join("day=1")).unwrap();
    let text: String =
        parts.map(|part| std::fs::read_to_string(part.unwrap().path()).unwrap()).collect();
    assert_eq!(text, "{\"a\":1}\n{\"c\":1}\n");
}

#[derive(Clone)]
struct CopyObject;

impl Mapper for CopyObject {
    type In<'a> = Value;
    type Key<'a> = ();
    type Value<'a> = Value;

    fn map(&mut self, object: Value, out: &mut impl Emit<Self>) -> Result {
        out.emit((), object)
    }
}

#[test]
fn a_json_record_that_is_read_as_a_map_has_its_directory_columns() -> Result {
    let records = "{\"a\":[1]}\n{\"day\":null}\n{}\n";
    let test = Test::new().file("t/day=7/site=x/a.jsonl", records);
    let test = test.configure(|options| options.write.format = Some("jsonl".into()));
    let outcome = test.run(|run, inputs| {
        let table = inputs.paths[0].ancestors().nth(3).unwrap();
        mr_runner::Job::map_only().map(run.input(table)?, CopyObject).run(run).map(drop)
    })?;
    let expected = [
        json!({"a": [1], "day": "7", "site": "x"}),
        json!({"day": null, "site": "x"}),
        json!({"day": "7", "site": "x"}),
    ];
    assert_eq!(outcome.rows::<Value>()?, expected);
    Ok(())
}

#[test]
fn the_default_row_of_a_semi_or_anti_join_has_only_the_left_fields() -> Result {
    #[derive(Serialize, Deserialize)]
    struct Entry {
        key: Option<u8>,
        id: u8,
    }

    // The smaller input is cached, which is first the right one and then the left one.
    for unmatched_count in [0, 100] {
        let right = format!("key,id\n1,9\n{}", "7,9\n".repeat(unmatched_count));
        let test = Test::new().file("left.csv", "key,id\n1,0\n2,1\n,2\n");
        let test = test.file("right.csv", right);
        for strategy in [Strategy::Repartition, Strategy::Replicated, Strategy::ReducerReplicated] {
            for (how, expected) in [
                (How::Semi, &["1,0"][..]),
                (How::Anti, &[",2", "2,1"]),
                (How::Left, &[",2,,", "1,0,1,9", "2,1,,"]),
            ] {
                let outcome = test.run(|run, inputs| {
                    let joiner = join_fn(|left: &Entry| left.key, |right: &Entry| right.key);
                    let (left, right) = (&inputs.paths[0], &inputs.paths[1]);
                    let join = Join::new(joiner, run.input([left])?, run.input([right])?);
                    join.how(how).using(strategy).run(run).map(drop)
                })?;
                assert_eq!(outcome.lines()?, expected, "{how:?}, {strategy}, {unmatched_count}");
            }
        }
    }
    Ok(())
}
