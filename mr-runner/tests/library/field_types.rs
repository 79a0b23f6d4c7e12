//! A struct's fields keep their types and values in Parquet.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use mr_runner::testing::Test;
use mr_runner::{Decimal, Emit, Job, Mapper, Result, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Writes the row whose index is in the first column.
struct WriteRows<'r, T>(&'r [T]);

impl<T> Clone for WriteRows<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T: Serialize + Sync> Mapper for WriteRows<'_, T> {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        out.output().write(&self.0[str::from_utf8(row.field(0).bytes)?.parse::<usize>()?])
    }
}

/// Writes `rows` to Parquet in one task and in several. Asserts that they are read back unchanged,
/// and that the columns are `expected_columns`.
#[track_caller]
fn assert_round_trip<T>(rows: &[T], partition_by: &[&str], expected_columns: &[&str])
where
    T: Debug + Serialize + DeserializeOwned + Sync,
{
    let lines = String::from_iter((0..rows.len()).map(|index| format!("{index},x\n")));
    for split_size in [None, Some(lines.len() as u64 / 3)] {
        let test = Test::new().file("a.csv", format!("index,pad\n{lines}")).configure(|options| {
            (options.write.format, options.split_size) = (Some("parquet".into()), split_size);
        });
        let written = test.run(|run, inputs| {
            let job = Job::map_only().map(run.input(inputs.paths)?, WriteRows(rows));
            partition_by.iter().copied().fold(job, Job::partition_by).run(run).map(drop)
        });
        let written = written.unwrap();
        let checked = Test::new().run(|run, _| {
            let input = run.input([written.path()])?;
            let columns = run.columns(&input)?.into_iter();
            let columns = Vec::from_iter(columns.map(|it| format!("{} {}", it.name, it.data_type)));
            assert_eq!(columns, expected_columns, "split size {split_size:?}");
            run.write_result(["count"], &[columns.len()]).map(drop)
        });
        checked.unwrap();
        assert_eq!(format!("{:?}", written.rows::<T>().unwrap()), format!("{rows:?}"));
    }
}

#[test]
fn temporal_and_decimal_fields_keep_their_types_after_a_row_of_nulls() {
    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Times {
        day: Option<chrono::NaiveDate>,
        time: Option<jiff::civil::Time>,
        local: Option<chrono::NaiveDateTime>,
        instant: Option<chrono::DateTime<chrono::Utc>>,
        precise: Vec<jiff::Timestamp>,
        wait: Option<Duration>,
        deltas: Vec<chrono::TimeDelta>,
        price: Option<rust_decimal::Decimal>,
        totals: BTreeMap<String, Decimal>,
        never: Option<i16>,
    }
    let filled = Times {
        day: "1969-12-31".parse().ok(),
        time: "09:30:00.5".parse().ok(),
        local: "9999-12-31T23:59:59.999999".parse().ok(),
        instant: "2027-01-02T03:04:05Z".parse().ok(),
        precise: vec!["2027-01-02T03:04:05.000000001Z".parse().unwrap()],
        wait: Some(Duration::new(90, 1)),
        deltas: vec![chrono::TimeDelta::milliseconds(-1500)],
        price: "12345678901234567.89".parse().ok(),
        totals: [("a".into(), "0.125".parse().unwrap())].into(),
        never: None,
    };
    let expected_columns = [
        "day DATE",
        "time TIME",
        "local TIMESTAMP",
        "instant TIMESTAMPTZ",
        "precise TIMESTAMPTZ(9)[]",
        "wait INTERVAL(9)",
        "deltas INTERVAL(9)[]",
        "price DECIMAL(38,2)",
        "totals MAP(VARCHAR, DECIMAL(18,3))",
        "never SMALLINT",
    ];
    assert_round_trip(&[Times::default(), Times::default(), filled], &[], &expected_columns);
}

#[test]
fn a_nested_struct_gets_its_type_from_a_late_row() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Item {
        price: rust_decimal::Decimal,
        sold: Option<jiff::Timestamp>,
        weights: Vec<f32>,
        body: Vec<u8>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Order {
        items: Vec<Item>,
        stock: HashMap<i32, bool>,
        note: String,
        shop: u8,
    }
    let empty = Order { items: Vec::new(), stock: HashMap::new(), note: "x".repeat(1000), shop: 1 };
    let item = Item {
        price: "1.50".parse().unwrap(),
        sold: None,
        weights: vec![0.1, f32::NAN, f32::NEG_INFINITY],
        body: vec![0xFF],
    };
    // The rows before the last exceed one chunk.
    let mut orders = vec![empty.clone(); 400];
    orders.push(Order { items: vec![item], stock: [(-1, true)].into(), ..empty });
    let mut expected_columns = [
        "items STRUCT(price DECIMAL(18,2), sold TIMESTAMPTZ, weights FLOAT[], body BLOB)[]",
        "stock MAP(INTEGER, BOOLEAN)",
        "note VARCHAR",
        "shop UTINYINT",
    ];
    assert_round_trip(&orders, &[], &expected_columns);
    expected_columns[3] = "shop ANY";
    assert_round_trip(&orders, &["shop"], &expected_columns);
}

#[test]
fn enums_and_tuples_keep_their_values() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Click { x: u8 },
        Visit { page: String },
    }
    #[derive(Debug, Serialize, Deserialize)]
    enum Plain {
        Unit,
        Count(u8),
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        List(Vec<u16>),
        Named { name: String },
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Event {
        tagged: Tagged,
        plain: Vec<Plain>,
        untagged: Untagged,
        pair: (String, u8),
        point: [f64; 2],
    }
    let create_event = |tagged, plain, untagged| Event {
        tagged,
        plain: vec![plain],
        untagged,
        pair: ("1".into(), 1),
        point: [0.5, 1.0],
    };
    let events = [
        create_event(Tagged::Click { x: 1 }, Plain::Unit, Untagged::List(vec![1])),
        create_event(Tagged::Click { x: 2 }, Plain::Count(1), Untagged::List(vec![])),
        create_event(
            Tagged::Visit { page: "/".into() },
            Plain::Unit,
            Untagged::Named { name: "a".into() },
        ),
    ];
    let expected_columns = [
        "tagged STRUCT(type VARCHAR, x UTINYINT, page VARCHAR)",
        "plain JSON[]",
        "untagged JSON",
        "pair JSON",
        "point DOUBLE[]",
    ];
    assert_round_trip(&events, &[], &expected_columns);
}

#[test]
fn flattened_structs_and_tuple_rows_have_typed_columns() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Inner {
        day: jiff::civil::Date,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Outer {
        id: u16,
        #[serde(flatten)]
        inner: Inner,
    }
    let day = jiff::civil::date(2027, 1, 2);
    assert_round_trip(&[Outer { id: 1, inner: Inner { day } }], &[], &["id USMALLINT", "day DATE"]);
    assert_round_trip(&[(day, vec![1_i8])], &[], &["1 DATE", "2 TINYINT[]"]);
}

#[test]
fn a_column_widens_when_a_later_row_has_another_number_type() {
    /// Serializes a whole number as an integer.
    #[derive(Debug, Deserialize)]
    struct Number(f64);
    impl Serialize for Number {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0.fract() {
                0.0 => serializer.serialize_i32(self.0 as i32),
                _ => serializer.serialize_f64(self.0),
            }
        }
    }
    let rows =
        [1.0, -2.0, 0.5, 3.0, 1.5].map(|it| (Number(it), u64::MAX, i8::MIN, -0.1_f32, 7_u32));
    let expected_columns = ["1 DOUBLE", "2 UBIGINT", "3 TINYINT", "4 FLOAT", "5 UINTEGER"];
    assert_round_trip(&rows, &[], &expected_columns);
}
