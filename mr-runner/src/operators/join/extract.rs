//! Key extraction for cached tables, statistics and the uniqueness check.

use mr_core::key::Encoded;
use mr_core::{Buffer, Emit, Mapper, Output, Reducer, Result, Row, SideOutput, Task, Values};

use super::Keys;
use super::semantics::{DeferredError, create_duplicate_key_error};
use crate::driver::Driver;
use crate::plan::input::Input;
use crate::task::job::Job;

/// The side-output counter of the rows that a cached table omits because their key is NULL.
pub const NULL_KEY_COUNT: &str = "null_keys";

/// Extracts the key and the value of each row of one input into reused buffers.
#[derive(Clone)]
pub struct KeyExtractor<K> {
    keys: K,
    input: usize,
    needs_value: bool,
    pub key: Buffer,
    pub value: Buffer,
    pub null_count: u64,
    side_output: SideOutput,
}

impl<K: Keys> KeyExtractor<K> {
    pub fn new(keys: &K, input: usize, needs_value: bool) -> Self {
        let (key, value, side_output) = Default::default();
        Self { keys: keys.clone(), input, needs_value, key, value, null_count: 0, side_output }
    }

    /// Returns false for a NULL key.
    #[inline(always)]
    pub fn split(&mut self, row: Row) -> Result<bool> {
        self.key.clear();
        self.value.clear();
        let value = self.needs_value.then_some(&mut self.value);
        let has_key = self.keys.split(self.input, row, &mut self.key, value)?;
        self.null_count += u64::from(!has_key);
        Ok(has_key)
    }
}

/// Emits the rows of a cached table.
impl<K: Keys> Mapper for KeyExtractor<K> {
    type In<'a> = Row<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.side_output = task.side_output.clone();
        Ok(())
    }

    #[inline]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if self.split(row)? { out.emit(Encoded(&self.key), &self.value) } else { Ok(()) }
    }

    fn finish(&mut self, _: &mut impl Emit<Self>) -> Result {
        self.side_output.get_sink()?.add_count(NULL_KEY_COUNT, self.null_count);
        Ok(())
    }
}

/// Fails if a key repeats in an input that the join neither caches nor shuffles.
pub fn require_unique(
    driver: &Driver,
    keys: &impl Keys,
    input_index: usize,
    input: &Input,
) -> Result {
    let _read_intent = input.declare_read();
    let check = UniquenessReducer {
        keys: keys.clone(),
        input: input_index,
        deferred_error: DeferredError::default(),
    };
    let mapper = KeyOnlyMapper(KeyExtractor::new(keys, input_index, false));
    driver
        .run_intermediate_job(
            Job::new(check).map(input.clone().ignore_bad_records(), mapper).name("validate"),
        )
        .map(drop)
}

#[derive(Clone)]
struct KeyOnlyMapper<K>(KeyExtractor<K>);

impl<K: Keys> Mapper for KeyOnlyMapper<K> {
    type In<'a> = Row<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = ();

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if self.0.split(row)? { out.emit(Encoded(&self.0.key), ()) } else { Ok(()) }
    }
}

#[derive(Clone)]
struct UniquenessReducer<K> {
    keys: K,
    input: usize,
    deferred_error: DeferredError,
}

impl<K: Keys> Reducer for UniquenessReducer<K> {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = ();

    fn reduce(&mut self, key: Encoded, rows: Values<Self>, _: &mut Output) -> Result {
        if let (false, rows @ 2..) = (self.deferred_error.is_set(), rows.count()) {
            self.deferred_error.set(
                create_duplicate_key_error(self.input, rows as u64),
                &self.keys,
                key.0,
            );
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        self.deferred_error.take_result()
    }
}
