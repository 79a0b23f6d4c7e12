//! The [`Job`] builder, which erases the types of mappers and reducers. The methods that run a job
//! are in `api/job.rs`.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use mr_core::output::Layout;
use mr_core::{Combiner, Mapper, Partitioner, Record, Reducer, Result, key, value};
use serde::Serialize;

use super::chained_stage::ChainedStage;
use super::definition::{JobDefinition, PartitioningScheme};
use super::map::MapTask;
use super::{map, reduce};
use crate::plan::input::{Input, JobInput};
use crate::plan::output_settings::{OutputSettings, define_output_setters};
use crate::plan::record_type::RecordType;

/// The name of a map-only job that has neither a mapper nor an explicit name.
const DEFAULT_MAP_ONLY_NAME: &str = "without a reducer";

/// One map phase and, unless it is map-only, one reduce phase.
///
/// Start from the reducer, add each input with its mapper, and end with [`run`](Self::run) for
/// the run's result or [`keep`](Self::keep) for a result that a later job reads.
#[must_use = "a job does nothing until `run` or `keep` is called"]
pub struct Job<'j, R> {
    pub(crate) definition: JobDefinition<'j>,
    reducer: PhantomData<R>,
}

/// The reducer type of a [`Job`] that has no reduce phase.
pub enum MapOnly {}

impl<'j, R: Reducer + 'j> Job<'j, R> {
    /// Creates a job with `reducer`.
    #[track_caller]
    pub fn new(reducer: R) -> Self {
        Self::declare(&get_default_name::<R>()).set_reducer(reducer)
    }

    /// Creates a job that shuffles the keys and values of `R`, and has no reducer yet.
    pub(crate) fn declare(name: &str) -> Self {
        let definition = JobDefinition {
            order: reduce::get_order::<R>(),
            value_encoder: reduce::create_value_encoder::<R>(),
            ..JobDefinition::new(name)
        };
        Self { definition, reducer: PhantomData }
    }

    /// Sets the reducer, which must have the key type, value type and order of `R`.
    pub(crate) fn set_reducer(mut self, reducer: impl Reducer + 'j) -> Self {
        self.definition.reducer = Some(reduce::create_reducer_factory(reducer));
        self
    }

    /// Adds an input. A key's values reach the reducer in the order of the inputs.
    pub fn map<M>(self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = R::Value<'a>> + 'j,
    {
        self.add_source(input, mapper, map::map_to_shuffle)
    }

    /// Adds an input for a reducer that takes keys and values of any type as their bytes.
    pub(crate) fn map_untyped(self, input: Input, mapper: impl Mapper + 'j) -> Self {
        self.add_source(input, mapper, map::map_to_shuffle)
    }

    /// Sets the encoder of values that the reducer takes as bytes, and a later step decodes.
    pub(crate) fn set_value_encoder(mut self, encoder: value::Encoder) -> Self {
        self.definition.value_encoder = encoder;
        self
    }

    /// Adds an input whose values are combined before they are shuffled.
    pub fn map_combine<M, V>(self, input: Input, mapper: M, combiner: impl Combiner<V> + 'j) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = V> + 'j,
        R: for<'a> Reducer<Value<'a> = V>,
        V: Serialize,
    {
        self.add_source(input, mapper, move |task, mapper| {
            map::map_to_combiner(task, mapper, &combiner)
        })
    }

    /// Orders keys across parts too: the concatenation of the parts in name order is sorted. The
    /// mappers first run on a sample of the input, to find range boundaries that balance the
    /// partitions.
    pub fn total_order(mut self) -> Self {
        self.definition.partitioning = PartitioningScheme::TotalOrder;
        self
    }

    /// Assigns keys to reducers with `partitioner` instead of a hash.
    pub fn partitioner(mut self, partitioner: impl Partitioner<R> + 'j) -> Self {
        self.definition.partitioning =
            PartitioningScheme::Custom(Box::new(move |bytes, scratch, partitions| {
                Ok(partitioner.partition(key::decode(bytes, scratch)?, partitions))
            }));
        self
    }

    /// Runs exactly `count` reducers, regardless of `Options::reducers`.
    #[doc(alias = "reducer_count")]
    pub fn reducers(mut self, count: usize) -> Self {
        self.definition.reducer_count = Some(count);
        self
    }
}

impl<'j> Job<'j, MapOnly> {
    /// A job without a shuffle: each key and value that a mapper emits is written as one row.
    /// To write a struct alone, emit it with the key `()`.
    pub fn map_only() -> Self {
        Self { definition: JobDefinition::new(DEFAULT_MAP_ONLY_NAME), reducer: PhantomData }
    }

    /// Adds an input.
    #[track_caller]
    pub fn map<M: Mapper + 'j>(mut self, input: Input, mapper: M) -> Self {
        if self.definition.name == DEFAULT_MAP_ONLY_NAME {
            self.definition.name = get_default_name::<M>();
        }
        self.add_source(input, mapper, map::map_to_output)
    }
}

impl<'j, R> Job<'j, R> {
    /// Names the job in progress, errors and the report. The default is its reducer's name, or
    /// else its first mapper's. For a closure, it is the job's source location, as in `main.rs:12`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.definition.name = name.into();
        self
    }

    define_output_setters!(definition.output);

    /// Leaves this fraction of each task's memory, up to 0.75, to the mapper's or reducer's own
    /// state. [`Task::memory`](crate::Task::memory) tells it how many bytes that is.
    pub fn reserve_memory(mut self, fraction: f64) -> Self {
        self.definition.state_fraction = fraction.clamp(0.0, 0.75);
        self
    }

    /// Uses the `layout` that was resolved from `settings`, whatever the job's inputs are.
    pub(crate) fn with_layout(mut self, settings: OutputSettings, layout: Layout) -> Self {
        self.definition.output = settings;
        self.definition.layout = Some(layout);
        self
    }

    /// Sets the shuffles and reducers that follow the job's own.
    pub(crate) fn set_chained_stages(mut self, stages: Vec<ChainedStage<'j>>) -> Self {
        self.definition.chained_stages = stages;
        self
    }

    /// Replaces all output settings.
    pub(crate) fn set_output(mut self, settings: OutputSettings) -> Self {
        self.definition.output = settings;
        self
    }

    /// Returns the type-erased job.
    pub(crate) fn into_definition(self) -> JobDefinition<'j> {
        self.definition
    }

    pub(super) fn add_source<M: Mapper + 'j>(
        mut self,
        input: Input,
        mapper: M,
        run_mapper: impl Fn(&mut MapTask, M) -> Result + Sync + 'j,
    ) -> Self {
        let create_clone = create_cloner(mapper);
        self.definition.mappers.push(Box::new(move |attempt, output| {
            map::run_task(attempt, output, &|task| run_mapper(task, create_clone()))
        }));
        let shape = input.shape.unwrap_or_else(M::In::shape);
        #[expect(clippy::redundant_closure, reason = "it must be generic over the lifetime")]
        let record_type = RecordType::new::<M::In<'_>>(|row| M::In::check_row(row));
        let input = input.with_record_type(Some(record_type));
        self.definition.sources.push(JobInput { input, shape });
        self
    }
}

/// Returns a function that clones `original` for each task, without requiring `T: Sync`.
pub(crate) fn create_cloner<T: Clone + Send>(original: T) -> impl Fn() -> T + Sync {
    let original = Mutex::new(original);
    move || original.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Returns the default name of a job with the mapper or reducer `T`: its type's name or, for a
/// closure, the caller's file name and line.
#[track_caller]
pub(crate) fn get_default_name<T>() -> String {
    match get_short_type_name::<T>() {
        CLOSURE_NAME => {
            let location = Location::caller();
            let file_name = location.file().rsplit('/').next().unwrap_or_default();
            format!("{file_name}:{}", location.line())
        }
        name => name.to_owned(),
    }
}

const CLOSURE_NAME: &str = "a closure";

/// Returns the name of `T` without its module path and type parameters, or [`CLOSURE_NAME`].
pub(crate) fn get_short_type_name<T>() -> &'static str {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    if path.starts_with("mr_runner::api::closure::") {
        return CLOSURE_NAME;
    }
    path.rsplit("::").next().unwrap_or_default()
}
