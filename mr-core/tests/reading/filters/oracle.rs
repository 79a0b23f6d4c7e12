//! Random filters over CSV and Parquet, against an evaluator in three-valued logic.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use mr_core::format::is_file_pruned;
use proptest::prelude::*;

use super::OPERATORS;
use super::syntax::match_like;
use super::typed::create_parquet_input;
use crate::driver::{Input, create_seeded_config};

/// An integer, a float, a decimal, a partition column, a timestamp, a string and a dictionary.
const COLUMNS: [&str; 7] = ["i", "f", "d", "p", "t", "s", "e"];
const PARTITION_COLUMN: usize = 3;
/// Ascending texts, one for each rank.
const WORDS: [&str; 9] = ["a", "aa", "ab", "abc", "b", "ba", "bb", "c", "é"];

/// The rank of each column's value among the ascending values of its type. Rows have even ranks, so
/// that a literal may lie between two values of an integer column.
type Ranks = [Option<usize>; 7];

fn format_value(column: usize, rank: usize) -> String {
    match COLUMNS[column] {
        "t" => format!("2027-01-02T0{rank}:00:00"),
        "s" | "e" => WORDS[rank].to_owned(),
        _ => convert_to_number(rank).to_string(),
    }
}

fn convert_to_number(rank: usize) -> f64 {
    rank as f64 * 2.5 - 10.0
}

fn format_literal(column: usize, rank: usize) -> String {
    let quote = if column > PARTITION_COLUMN { "'" } else { "" };
    format!("{quote}{}{quote}", format_value(column, rank))
}

#[derive(Clone, Debug)]
enum Node {
    Compare(usize, usize, usize),
    CompareColumns(usize, usize, usize),
    Between(usize, usize, usize),
    In(usize, Vec<usize>),
    Like(usize, String),
    IsNull(usize),
    Not(Box<Node>),
    And(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
}

impl Node {
    fn format_sql(&self) -> String {
        match self {
            &Self::Compare(column, operator, rank) => {
                format!(
                    "{} {} {}",
                    COLUMNS[column],
                    OPERATORS[operator],
                    format_literal(column, rank)
                )
            }
            &Self::CompareColumns(left, operator, right) => {
                format!("{} {} {}", COLUMNS[left], OPERATORS[operator], COLUMNS[right])
            }
            &Self::Between(column, low, high) => {
                let [low, high] = [low, high].map(|rank| format_literal(column, rank));
                format!("{} between {low} and {high}", COLUMNS[column])
            }
            Self::In(column, ranks) => {
                let literals: Vec<_> =
                    ranks.iter().map(|&rank| format_literal(*column, rank)).collect();
                format!("{} in ({})", COLUMNS[*column], literals.join(", "))
            }
            Self::Like(column, pattern) => format!("{} like '{pattern}'", COLUMNS[*column]),
            Self::IsNull(column) => format!("{} is null", COLUMNS[*column]),
            Self::Not(operand) => format!("not {}", operand.format_sql()),
            Self::And(left, right) => format!("({} and {})", left.format_sql(), right.format_sql()),
            Self::Or(left, right) => format!("({} or {})", left.format_sql(), right.format_sql()),
        }
    }

    /// `None` is UNKNOWN.
    fn evaluate(&self, row: &Ranks) -> Option<bool> {
        let compare =
            |a: usize, operator: usize, b| [a == b, a != b, a < b, a <= b, a > b, a >= b][operator];
        match self {
            &Self::Compare(column, operator, rank) => Some(compare(row[column]?, operator, rank)),
            &Self::CompareColumns(left, operator, right) => {
                Some(compare(row[left]?, operator, row[right]?))
            }
            &Self::Between(column, low, high) => Some((low..=high).contains(&row[column]?)),
            Self::In(column, ranks) => Some(ranks.contains(&row[*column]?)),
            Self::Like(column, pattern) => {
                let text = Vec::from_iter(WORDS[row[*column]?].chars());
                Some(match_like(&Vec::from_iter(pattern.chars()), &text))
            }
            Self::IsNull(column) => Some(row[*column].is_none()),
            Self::Not(operand) => operand.evaluate(row).map(|is_true| !is_true),
            Self::And(left, right) | Self::Or(left, right) => {
                let decisive = matches!(self, Self::Or(..));
                match [left.evaluate(row), right.evaluate(row)] {
                    values if values.contains(&Some(decisive)) => Some(decisive),
                    [left, right] => left.and(right),
                }
            }
        }
    }
}

fn generate_filter() -> impl Strategy<Value = Node> {
    let (column, operator, rank) = (0..7_usize, 0..6_usize, 0..9_usize);
    let leaf = prop_oneof![
        3 => (column.clone(), operator.clone(), rank.clone()).prop_map(|(a, b, c)| Node::Compare(a, b, c)),
        1 => (0..4_usize, operator.clone(), 0..4_usize).prop_map(|(a, b, c)| Node::CompareColumns(a, b, c)),
        1 => operator.prop_map(|operator| Node::CompareColumns(5, operator, 6)),
        1 => (column.clone(), rank.clone(), rank.clone()).prop_map(|(a, b, c)| Node::Between(a, b, c)),
        2 => (column.clone(), prop::collection::vec(rank, 1..16)).prop_map(|(a, b)| Node::In(a, b)),
        1 => (5..7_usize, "[ab_%]{1,2}%?").prop_map(|(a, b)| Node::Like(a, b)),
        1 => column.prop_map(Node::IsNull),
    ];
    leaf.prop_recursive(3, 8, 2, |node| {
        prop_oneof![
            node.clone().prop_map(|operand| Node::Not(operand.into())),
            (node.clone(), node.clone()).prop_map(|(a, b)| Node::And(a.into(), b.into())),
            (node.clone(), node).prop_map(|(a, b)| Node::Or(a.into(), b.into())),
        ]
    })
}

fn create_inputs(rows: &[Ranks]) -> [Input; 2] {
    let mut text = String::from("id,i,f,d,t,s,e\n");
    for (id, row) in rows.iter().enumerate() {
        let format_field =
            |column: usize| row[column].map(|it| format_value(column, it)).unwrap_or_default();
        text += &format!("{id},{}\n", [0, 1, 2, 4, 5, 6].map(format_field).join(","));
    }
    let ranks = |column: usize| rows.iter().map(move |row| row[column]);
    let numbers = |column| ranks(column).map(|rank| rank.map(convert_to_number));
    let words = |column| ranks(column).map(|rank| rank.map(|it| WORDS[it]));
    let decimals = Decimal128Array::from_iter(numbers(2).map(|it| Some(it? as i128 * 100)));
    let midnight = "2027-01-02T00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let millis = ranks(4).map(|rank| Some(midnight + rank? as i64 * 3_600_000));
    let parquet = create_parquet_input(vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..rows.len() as i64))),
        ("i", Arc::new(Int32Array::from_iter(numbers(0).map(|it| Some(it? as i32))))),
        ("f", Arc::new(Float64Array::from_iter(numbers(1)))),
        ("d", Arc::new(decimals.with_precision_and_scale(20, 2).unwrap())),
        ("t", Arc::new(TimestampMillisecondArray::from_iter(millis))),
        ("s", Arc::new(StringArray::from_iter(words(5)))),
        ("e", Arc::new(DictionaryArray::<Int32Type>::from_iter(words(6)))),
    ]);
    [Input::csv(text), parquet]
}

proptest! {
    #![proptest_config(create_seeded_config(400))]

    #[test]
    fn filters_and_pruning_keep_exactly_the_matching_rows(
        filter in generate_filter(),
        mut rows in prop::collection::vec(
            prop::array::uniform7(prop::option::weighted(0.8, (0..5_usize).prop_map(|it| 2 * it))),
            1..10,
        ),
    ) {
        let partition = rows[0][PARTITION_COLUMN];
        rows.iter_mut().for_each(|row| row[PARTITION_COLUMN] = partition);
        let ids = (0..rows.len()).filter(|&id| filter.evaluate(&rows[id]) == Some(true));
        let expected: Vec<_> = ids.map(|id| id.to_string()).collect();
        let (sql, value) = (filter.format_sql(), partition.map(|it| format_value(PARTITION_COLUMN, it)));
        for input in create_inputs(&rows) {
            let input = input.columns(&["id"]).with_partition("p", value.as_deref()).filter(&sql);
            let result = input.read_with_split_size(u64::MAX).unwrap();
            prop_assert_eq!(&result.rows, &expected, "{} on {:?}", sql, input.file.name);
            prop_assert_eq!(result.rejects, [""; 0]);
            prop_assert!(expected.is_empty() || !is_file_pruned(&input.file, &input.request.options));
        }
    }
}
