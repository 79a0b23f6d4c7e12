//! Plans `--where` on the result of a join.
//!
//! A condition that one input decides is pushed down to that input's reader where the result stays
//! the same. Where that is not sufficient, it is evaluated on each of the input's rows. A condition
//! on several inputs is evaluated on each joined row, from fields that the rows carry.

use mr_runner::format::Condition;
use mr_runner::{Column, ColumnPath, ColumnResolver, Error, Field, How, Result, Type};

use super::Join;
use super::joiner::Side;

/// An input's index, and the index of a field in its rows.
type FieldId = (usize, usize);

/// The part of `--where` that concerns one input.
#[derive(Clone, Default)]
pub struct InputFilter {
    /// The conditions for the input's reader.
    pub pushed_down: Vec<Condition>,
    /// The conditions that are evaluated on each row, with the field index of each of their columns.
    pub residual: Vec<(Vec<usize>, Condition)>,
    /// Whether a result row is dropped if it has no row of this input.
    pub rejects_padding: bool,
    /// The indices of the fields that each row carries for the [`SpanningCondition`]s.
    pub carried_fields: Vec<usize>,
}

impl InputFilter {
    pub fn has_residual(&self) -> bool {
        !self.residual.is_empty() || !self.carried_fields.is_empty()
    }
}

/// A condition on the columns of several inputs.
#[derive(Clone)]
pub struct SpanningCondition {
    pub condition: Condition,
    /// For each of its columns, the inputs that have it, each with an index into its
    /// [`carried_fields`](InputFilter::carried_fields). The first that has a row gives the value.
    pub sources: Vec<Vec<(usize, usize)>>,
}

impl Join {
    /// Assigns `conditions` to the inputs. `schemas` has the columns of each input's rows; the paths
    /// into nested columns that the conditions test are appended. `is_text_key` says for each key
    /// column whether keys that match have the same text.
    pub(super) fn plan_filters(
        &self,
        conditions: &[Condition],
        output: &[Column],
        sides: &[Side],
        is_text_key: &[bool],
        schemas: &mut [Vec<Column>],
    ) -> Result<(Vec<InputFilter>, Vec<SpanningCondition>)> {
        let (mut filters, mut spanning) = (vec![InputFilter::default(); sides.len()], Vec::new());
        let output_resolver = ColumnResolver::from_columns(output);
        let input_resolvers: Vec<_> =
            schemas.iter().map(|it| ColumnResolver::from_columns(it)).collect();
        for condition in conditions {
            let resolve_name = |name: &String| match self.resolve_column(
                name,
                &output_resolver,
                sides,
                &input_resolvers,
            ) {
                Some(field_id) => Ok(field_id),
                None => self.append_path(name, output, sides, schemas),
            };
            let fields =
                condition.columns().iter().map(resolve_name).collect::<Result<Vec<_>>>()?;
            let typed = condition.for_types(|index| match fields[index] {
                (0, field) if sides[0].columns.contains(&field) => output[field].data_type,
                (input, field) => schemas[input][field].data_type,
            })?;
            // Rows that match have equal keys, so every input has the left's key columns.
            let find_key = |&(input, field): &FieldId| {
                let is_merged = input == 0 && self.merges_key(&sides[0], field);
                sides[0].keys.iter().position(|&key| is_merged && key == field)
            };
            let key_indices: Option<Vec<_>> = fields.iter().map(find_key).collect();
            // Keys such as `1` and `1.0` may match, and only the text in the result counts.
            let key_indices = key_indices.filter(|indices| {
                !typed.compares_text() || indices.iter().all(|&it| is_text_key[it])
            });
            let owner = fields[0].0;
            let has_merged_key =
                self.keeps_right() && fields.iter().any(|it| find_key(it).is_some());
            let targets: Vec<(usize, Vec<usize>)> = match &key_indices {
                Some(indices) => {
                    let list_fields =
                        |side: &Side| indices.iter().map(|&it| side.keys[it]).collect();
                    sides.iter().map(list_fields).enumerate().collect()
                }
                None if !has_merged_key && fields.iter().all(|it| it.0 == owner) => {
                    vec![(owner, fields.iter().map(|it| it.1).collect())]
                }
                None => {
                    let carry_field = |field_id: &FieldId| {
                        let right_key = find_key(field_id).filter(|_| self.keeps_right());
                        let right = right_key.map(|key_index| (1, sides[1].keys[key_index]));
                        let carry = |(input, field): FieldId| {
                            filters[input].carried_fields.push(field);
                            (input, filters[input].carried_fields.len() - 1)
                        };
                        std::iter::once(*field_id).chain(right).map(carry).collect()
                    };
                    let sources = fields.iter().map(carry_field).collect();
                    spanning.push(SpanningCondition { condition: typed, sources });
                    continue;
                }
            };
            // Dropping a row early makes its matches padded rows, which must then fail too.
            let rejects_null = !typed.evaluate(|_| Field::NULL)?;
            let owner_fields = targets[0].1.clone();
            for (input, input_fields) in targets {
                let columns: Vec<_> = input_fields.iter().map(|&it| &schemas[input][it]).collect();
                let is_nullable = key_indices.is_none() && self.pads_input(input);
                let own = condition.for_types(|index| columns[index].data_type);
                let has_same_types = || {
                    let owner_columns = owner_fields.iter().map(|&it| &schemas[owner][it]);
                    owner_columns.zip(&columns).all(|(it, own)| is_same_type(it, own))
                };
                let is_equivalent = own.is_ok_and(|own| match own.compares_text() {
                    true => typed.compares_text() && has_same_types(),
                    false => !typed.compares_text(),
                });
                // `--validate` has to see all rows.
                let is_pushed_down =
                    (rejects_null || !is_nullable) && self.validate.is_none() && is_equivalent;
                let filter = &mut filters[input];
                if is_pushed_down {
                    let names = columns.iter().map(|column| &column.name);
                    filter.pushed_down.push(condition.with_columns(names).keep_invalid());
                }
                let reaches_result = input == owner || self.keeps_right();
                if reaches_result && (is_nullable || !is_pushed_down || typed.is_fallible()) {
                    filter.residual.push((input_fields, typed.clone()));
                    filter.rejects_padding |= is_nullable && rejects_null;
                }
            }
        }
        Ok((filters, spanning))
    }

    /// Whether a result row may lack a row of this input.
    fn pads_input(&self, input: usize) -> bool {
        if input == 0 { self.keeps_right() } else { matches!(self.how, How::Left | How::Full) }
    }

    /// Returns the field that `name` refers to: a column of the result, or else the key column of a
    /// further input.
    fn resolve_column(
        &self,
        name: &str,
        output: &ColumnResolver,
        sides: &[Side],
        schemas: &[ColumnResolver],
    ) -> Option<FieldId> {
        match output.find(name) {
            Some(index) => locate_output_column(index, sides),
            None if self.how.filters() => None,
            None => {
                schemas.iter().enumerate().find_map(|(input, it)| Some((input, it.find(name)?)))
            }
        }
    }

    /// Appends a field for `name`, a path into a column of the result, to its input's schema.
    fn append_path(
        &self,
        name: &str,
        output: &[Column],
        sides: &[Side],
        schemas: &mut [Vec<Column>],
    ) -> Result<FieldId> {
        let found = ColumnPath::resolve(output, name)?.and_then(|path| {
            let root_dot_count = output[path.root].name.matches('.').count();
            let steps = &name[name.match_indices('.').nth(root_dot_count)?.0..];
            let (input, field) = locate_output_column(path.root, sides)?;
            let input_name = format!("{}{steps}", schemas[input][field].name);
            schemas[input].push(path.to_column(&input_name));
            Some((input, schemas[input].len() - 1))
        });
        found.ok_or_else(|| {
            Error::new(match self.how.filters() {
                true => format!(
                    "--where tests {name:?}, and the result of a semi or anti join has only the \
                     left columns: filter the right input with --right-where"
                ),
                false => format!("--where tests {name:?}, and no input has that column"),
            })
        })
    }
}

fn locate_output_column(index: usize, sides: &[Side]) -> Option<FieldId> {
    let input = sides.iter().position(|side| side.columns.contains(&index))?;
    Some((input, index - sides[input].columns.start))
}

fn is_same_type(left: &Column, right: &Column) -> bool {
    let is_text = |column: &Column| matches!(column.data_type, Type::Any | Type::Text);
    left.data_type == right.data_type || is_text(left) && is_text(right)
}
