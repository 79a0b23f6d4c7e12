//! A job's declarations about the key and the order of its output.

use mr_core::{Buffer, Error, Reducer, Result, Row, key};
use serde::Serialize;

use super::definition::{JobDefinition, PartitioningScheme};
use super::job::Job;
use crate::storage::key_layout::{Bucketing, SortColumn};

/// The columns that a job declares to be its key, and how a row of them becomes that key.
#[derive(Clone)]
pub struct KeyVerifier {
    pub columns: Vec<String>,
    type_name: &'static str,
    pub encode_key: fn(Row, &mut Buffer) -> Result,
}

impl<'j, R: Reducer + 'j> Job<'j, R> {
    /// Declares that these output columns hold the reducer's key, one for each of its fields. The
    /// manifest then records the job's own shuffle: as one bucket for each of its
    /// [`reducers`](Self::reducers), or as its [`total_order`](Self::total_order). Later joins and
    /// [`map_sorted`](Self::map_sorted) with a key of the same type skip their shuffle.
    ///
    /// The parts are read again before they are published, and a wrong declaration fails the job.
    pub fn key_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self
    where
        for<'a> R::Key<'a>: Serialize,
    {
        self.definition.key_verifier = Some(KeyVerifier {
            columns: names.into_iter().map(Into::into).collect(),
            type_name: std::any::type_name::<R::Key<'_>>(),
            encode_key: encode_row_key::<R>,
        });
        self
    }

    /// Sets a [`total_order`](Self::total_order) that the manifest records as `order`, for a job that
    /// encodes its own keys. Readers verify it.
    pub fn sorted_by(mut self, order: impl IntoIterator<Item = SortColumn>) -> Self {
        self.definition.output.key_layout.order = order.into_iter().collect();
        self.total_order()
    }
}

fn encode_row_key<R: Reducer>(row: Row, out: &mut Buffer) -> Result
where
    for<'a> R::Key<'a>: Serialize,
{
    key::encode(&<R::Key<'_> as mr_core::Record>::from_row(row)?, out)
}

impl JobDefinition<'_> {
    /// Sets the output's key layout from the declared key columns. `reducers` is the run's option.
    pub fn resolve_key_layout(&mut self, reducers: Option<usize>) -> Result {
        let Some(KeyVerifier { columns, type_name, .. }) = &self.key_verifier else {
            return Ok(());
        };
        let layout = &mut self.output.key_layout;
        match self.partitioning {
            PartitioningScheme::Hash => {
                let count = self.reducer_count.or(reducers).unwrap_or(Bucketing::DEFAULT_COUNT);
                let key_types = vec![(*type_name).to_owned()];
                layout.bucketing = Some(Bucketing::new(columns.clone(), key_types, count));
                self.reducer_count = Some(count);
            }
            PartitioningScheme::TotalOrder => {
                let describe_column = |column: &String| SortColumn {
                    column: column.clone(),
                    comparison: (*type_name).to_owned(),
                    descending: false,
                };
                layout.order = columns.iter().map(describe_column).collect();
            }
            PartitioningScheme::Custom(_) => {
                return Err(Error::usage(format!(
                    "the job {} calls `key_columns`, so it cannot have a `partitioner`",
                    self.name
                )));
            }
        }
        Ok(())
    }
}
