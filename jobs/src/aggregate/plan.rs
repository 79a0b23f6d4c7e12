//! The execution plan of an aggregation: input columns, accumulators and output expressions.

use std::cmp::Ordering::{Greater, Less};

use mr_runner::{Column, Decimal, Field, Output, Result, Type};

use super::accumulator::AggregateOperation;
use super::distinct::DistinctCounter;
use super::numeric_accumulators::NumericAccumulators;
use super::quantile::QuantileSelector;
use super::string_accumulators::StringAggregate;
use super::string_list::{self, StringList};
use super::{Function, Measure};
use crate::derived_columns::DerivedColumns;
use crate::group::{GroupKeyDecoder, KeySpelling};
use crate::key_type::KeyType;

pub struct AggregatePlan {
    /// The columns of the group key.
    pub by: DerivedColumns,
    /// The columns that are read as fields, starting with those of the group key.
    pub text_columns: Vec<String>,
    /// The type of each column of the group key.
    pub key_types: Vec<KeyType>,
    /// The columns that are read as numbers.
    pub number_columns: Vec<Column>,
    pub operations: Vec<AggregateOperation>,
    pub string_aggregates: Vec<StringAggregate>,
    /// The index in `string_aggregates` and the fraction of each quantile.
    pub quantiles: Vec<(usize, Decimal)>,
    outputs: Vec<OutputExpression>,
    /// Whether the first operation is [`AggregateOperation::KeySpelling`].
    pub has_key_spelling: bool,
    /// Whether a group's state is only the numbers of quantiles.
    pub has_only_quantiles: bool,
}

/// The reducer's state for a [`StringAggregate`] that needs all values. It can spill to disk.
#[derive(Clone)]
pub enum ValueCollector {
    Distinct(DistinctCounter),
    Quantiles(QuantileSelector),
}

/// How an output column is computed from a group's accumulators.
enum OutputExpression {
    Count(usize),
    /// The accumulator's index, and the index of its column in `number_columns`.
    Accumulator(usize, usize),
    /// The sum at this accumulator index, divided by the count at the next index.
    Mean(usize),
    /// The extremum or the distinct count at this index of `string_aggregates`.
    Strings(usize),
    /// An index of `string_aggregates`, and an index among the quantiles of that aggregate.
    Quantile(usize, usize),
}

impl AggregatePlan {
    /// Plans `measures` grouped by `by`. `compared` has the declared type and the key type of each
    /// of `by`, then of each measure that [compares values](Measure::compares_values). `inputs` has
    /// the input column of each measure that has one.
    pub fn new(
        by: DerivedColumns,
        measures: &[Measure],
        inputs: &[Column],
        compared: &[(Type, KeyType)],
    ) -> Self {
        let (number_columns, operations, string_aggregates, quantiles, outputs) =
            Default::default();
        let key_types: Vec<_> = compared[..by.sources.len()].iter().map(|types| types.1).collect();
        let mut measure_types = compared[by.sources.len()..].iter().copied();
        let mut input_types = inputs.iter().map(|column| column.data_type);
        let mut plan = Self {
            text_columns: by.sources.clone(),
            by,
            quantiles,
            has_key_spelling: key_types.contains(&KeyType::Mixed),
            has_only_quantiles: false,
            key_types,
            number_columns,
            operations,
            string_aggregates,
            outputs,
        };
        if plan.has_key_spelling {
            plan.operations.push(AggregateOperation::KeySpelling);
        }
        for measure in measures {
            let expression = match measure {
                Measure::Count => {
                    plan.operations.push(AggregateOperation::RowCount);
                    OutputExpression::Count(plan.operations.len() - 1)
                }
                Measure::Of(function, name) => {
                    let types = measure.compares_values().then(|| measure_types.next());
                    plan.add_function(
                        *function,
                        &Column::new(name, input_types.next().unwrap_or(Type::Any)),
                        types.flatten().unwrap_or((Type::Any, KeyType::Text)),
                    )
                }
            };
            plan.outputs.push(expression);
        }
        plan.has_only_quantiles = !plan.has_key_spelling && plan.quantiles.len() == measures.len();
        plan
    }

    /// Whether the group key and all string aggregates are [`KeyType::Text`], and none is numbers.
    pub fn compares_only_text(&self) -> bool {
        let aggregated = self.string_aggregates.iter().map(|aggregate| aggregate.get_column().1);
        self.quantiles.is_empty()
            && aggregated
                .chain(self.key_types.iter().copied())
                .all(|key_type| key_type == KeyType::Text)
    }

    fn add_function(
        &mut self,
        function: Function,
        column: &Column,
        (declared_type, key_type): (Type, KeyType),
    ) -> OutputExpression {
        let first_operation = self.operations.len();
        // Text, integers and decimals are compared as `Decimal`s, which is faster than as keys.
        let is_decimal = !matches!(key_type, KeyType::Typed(_))
            || matches!(
                declared_type,
                Type::Int(..=64) | Type::UInt(..=64) | Type::Decimal { precision: ..=38, .. }
            );
        match function {
            Function::Sum => self.add_operation(column, AggregateOperation::Sum),
            Function::Min if is_decimal => {
                self.add_operation(column, |index| AggregateOperation::Extremum(index, Less))
            }
            Function::Max if is_decimal => {
                self.add_operation(column, |index| AggregateOperation::Extremum(index, Greater))
            }
            Function::Mean => {
                self.add_operation(column, AggregateOperation::Sum);
                self.add_operation(column, AggregateOperation::NonNullCount);
                OutputExpression::Mean(first_operation)
            }
            Function::Min | Function::MinText => self.add_string_aggregate(&column.name, |field| {
                StringAggregate::Extremum(field, key_type, Less)
            }),
            Function::Max | Function::MaxText => self.add_string_aggregate(&column.name, |field| {
                StringAggregate::Extremum(field, key_type, Greater)
            }),
            Function::Distinct => self.add_string_aggregate(&column.name, |field| {
                StringAggregate::Distinct(field, key_type)
            }),
            Function::Quantile(quantile) => {
                let field = find_or_insert(&mut self.text_columns, column.name.clone());
                let index = find_or_insert(
                    &mut self.string_aggregates,
                    StringAggregate::Numbers(field, key_type),
                );
                let earlier_count = self.quantiles.iter().filter(|it| it.0 == index).count();
                self.quantiles.push((index, quantile));
                OutputExpression::Quantile(index, earlier_count)
            }
        }
    }

    fn add_operation(
        &mut self,
        column: &Column,
        operation: fn(usize) -> AggregateOperation,
    ) -> OutputExpression {
        let index = find_or_insert(&mut self.number_columns, column.clone());
        self.operations.push(operation(index));
        OutputExpression::Accumulator(self.operations.len() - 1, index)
    }

    fn add_string_aggregate(
        &mut self,
        name: &str,
        aggregate: impl FnOnce(usize) -> StringAggregate,
    ) -> OutputExpression {
        self.string_aggregates
            .push(aggregate(find_or_insert(&mut self.text_columns, name.to_owned())));
        OutputExpression::Strings(self.string_aggregates.len() - 1)
    }

    /// Writes a group's row.
    #[inline(always)]
    pub fn write_row<const N: usize>(
        &self,
        key_decoder: &mut GroupKeyDecoder,
        group: &[u8],
        numbers: &NumericAccumulators<N>,
        strings: &[StringList],
        collectors: &mut [Option<ValueCollector>],
        out: &mut Output,
    ) -> Result {
        let count = |index| {
            let unpacked_count =
                || numbers.get_accumulator(index, &self.operations).number()?.to_i64();
            numbers.get_integer(index).or_else(unpacked_count).unwrap_or(0) as u64
        };
        let mut row = out.row();
        let spelling =
            if self.has_key_spelling { numbers.get_key_spelling() } else { KeySpelling::default() };
        key_decoder.write(group, spelling, &mut row)?;
        for expression in &self.outputs {
            match *expression {
                OutputExpression::Count(index) => _ = row.uint(count(index)),
                OutputExpression::Strings(index) => match &mut collectors[index] {
                    Some(ValueCollector::Distinct(counter)) => _ = row.uint(counter.finish()?),
                    _ => match string_list::get_first_string(&strings[index]) {
                        Some((mut bytes, _)) => {
                            match self.string_aggregates[index].get_column().1 {
                                KeyType::Typed(data_type) => {
                                    key_decoder.write_value(&mut bytes, data_type, &mut row)?
                                }
                                _ => _ = row.field(Field::text(bytes)),
                            }
                        }
                        None => _ = row.null(),
                    },
                },
                OutputExpression::Quantile(index, quantile) => {
                    let Some(ValueCollector::Quantiles(selector)) = &mut collectors[index] else {
                        unreachable!("a list of numbers has a quantile selector")
                    };
                    if quantile == 0 {
                        selector.finish()?;
                    }
                    match selector.get_result(quantile) {
                        Some(value) => _ = row.float(value),
                        None => _ = row.null(),
                    }
                }
                OutputExpression::Accumulator(index, number) => match numbers.get_integer(index) {
                    Some(integer) => _ = row.int(integer),
                    None => numbers
                        .get_accumulator(index, &self.operations)
                        .write(
                            self.operations[index],
                            self.number_columns[number].data_type,
                            &mut row,
                        )
                        .map_err(|error| error.in_column(&self.number_columns[number].name))?,
                },
                OutputExpression::Mean(index) => {
                    match numbers.get_accumulator(index, &self.operations).mean(count(index + 1)) {
                        Some(mean) => _ = row.float(mean),
                        None => _ = row.null(),
                    }
                }
            }
        }
        row.end()
    }
}

/// Returns the index of `item` in `items`, appending it if it is absent.
fn find_or_insert<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|existing| *existing == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
