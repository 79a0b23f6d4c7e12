//! Decides which rows one key produces. The broadcast and repartition joins share these rules.

use mr_core::{Error, ErrorKind, Output, Result, Setting, message};
use mr_distcache::{ShardedTable, ValueList};

use super::default_row::LeftOnlyScope;
use super::options::{How, Validate};
use super::{Keys, MAX_INPUTS, RawJoiner, format_counter_name, format_input_name};

/// A bit set of input indices.
pub type InputSet = u8;
/// One list of a key's rows for each input.
pub type RowLists<'a> = [ValueList<'a>; MAX_INPUTS];
/// Each input's table, if it is cached.
pub type CachedTables<'t> = &'t [Option<&'t ShardedTable>];

/// A join type, expressed as sets of inputs.
#[derive(Clone, Copy)]
pub struct JoinSemantics {
    pub how: How,
    pub input_count: usize,
    pub all: InputSet,
    /// The inputs that may be padded with NULLs in a result row.
    optional: InputSet,
    /// The inputs whose keys must be unique.
    unique: InputSet,
}

impl JoinSemantics {
    pub fn new(how: How, input_count: usize, validate: Option<Validate>) -> Self {
        let all = InputSet::MAX >> (MAX_INPUTS - input_count);
        let optional = match how {
            How::Inner | How::Semi => 0,
            How::Left | How::Anti => all & !1,
            How::Right => 1,
            How::Full => all,
        };
        let is_unique = |input: &usize| validate.is_some_and(|it| it.requires_unique(*input));
        let unique = (0..input_count).filter(is_unique).map(|input| 1 << input).sum();
        Self { how, input_count, all, optional, unique }
    }

    /// Whether to join and write a key's rows, given the inputs that have rows in this task
    /// (`local`). An input is `absent` if it has no row with the key in any task, and this task is
    /// responsible for padding it.
    #[inline]
    pub fn should_write(self, local: InputSet, absent: InputSet) -> bool {
        match self.how {
            How::Semi => local & 1 != 0 && absent & 2 == 0,
            How::Anti => local & 1 != 0 && absent & 2 != 0,
            _ => local != 0 && local | (absent & self.optional) == self.all,
        }
    }

    /// Whether the rows of an input are written when nothing matches them.
    #[inline]
    pub fn is_preserved(self, input: usize) -> bool {
        self.should_write(1 << input, self.all & !(1 << input))
    }

    /// Whether a key's rows count as matched if it occurs in the `present` inputs.
    #[inline]
    pub fn is_matched(self, present: InputSet) -> bool {
        present == self.all || (self.how == How::Left && present & 1 != 0 && present != 1)
    }

    /// Whether the result needs the values of `input`, and not only its keys.
    #[inline]
    pub fn needs_rows(self, input: usize) -> bool {
        input == 0 || !self.how.filters()
    }

    #[inline]
    pub fn requires_unique(self, input: usize) -> bool {
        self.unique >> input & 1 != 0
    }

    /// Writes each combination of `row`, from the input `streamed`, with one row of every other
    /// input. `lists` has one for each input, and an empty one stands for padding.
    #[inline(always)]
    pub fn write(
        self,
        joiner: &mut impl RawJoiner,
        (streamed, row): (usize, Option<&[u8]>),
        lists: &[ValueList],
        out: &mut Output,
    ) -> Result {
        if lists.len() > 2 {
            let mut values = [None; MAX_INPUTS];
            values[streamed] = row;
            return write_cross_product(
                joiner,
                &mut values[..self.input_count],
                lists,
                streamed,
                0,
                out,
            );
        }
        self.write_pairs(joiner, (streamed, row), lists[1 - streamed], out)
    }

    /// [`write`](Self::write) for a join of two inputs.
    #[inline(always)]
    pub fn write_pairs<'v>(
        self,
        joiner: &mut impl RawJoiner,
        (streamed, row): (usize, Option<&[u8]>),
        others: impl Iterator<Item = &'v [u8]> + Default,
        out: &mut Output,
    ) -> Result {
        let _scope = self.how.filters().then(LeftOnlyScope::enter);
        let mut others = if self.needs_rows(1 - streamed) { others } else { Default::default() };
        let mut other = others.next();
        loop {
            joiner.join(&if streamed == 0 { [row, other] } else { [other, row] }, out)?;
            other = others.next();
            if other.is_none() {
                return Ok(());
            }
        }
    }

    /// Writes `row` with all other inputs padded.
    pub fn write_unmatched(
        self,
        joiner: &mut impl RawJoiner,
        input: usize,
        row: &[u8],
        out: &mut Output,
    ) -> Result {
        self.write(joiner, (input, Some(row)), &RowLists::default()[..self.input_count], out)
    }
}

fn write_cross_product<'a>(
    joiner: &mut impl RawJoiner,
    values: &mut [Option<&'a [u8]>],
    lists: &[ValueList<'a>],
    streamed: usize,
    input: usize,
    out: &mut Output,
) -> Result {
    if input == values.len() {
        return joiner.join(values, out);
    }
    if input == streamed || lists[input].is_empty() {
        return write_cross_product(joiner, values, lists, streamed, input + 1, out);
    }
    for value in lists[input] {
        values[input] = Some(value);
        write_cross_product(joiner, values, lists, streamed, input + 1, out)?;
    }
    Ok(())
}

/// The numbers of an input's unmatched and matched rows.
#[derive(Clone, Copy, Default)]
pub struct MatchCounts([u64; 2]);

impl MatchCounts {
    #[inline(always)]
    pub fn add(&mut self, matched: bool, rows: u64) {
        self.0[usize::from(matched)] += rows;
    }

    pub fn count_rows(self) -> u64 {
        self.0.iter().sum()
    }

    pub fn only_matched(self) -> Self {
        Self([0, self.0[1]])
    }

    pub fn report(self, input: usize, out: &mut Output) {
        out.count(&format_counter_name(input, "unmatched"), self.0[0]);
        out.count(&format_counter_name(input, "matched"), self.0[1]);
    }
}

/// Defers a task's first error until the task finishes. Otherwise the engine would attribute it to
/// the current record or encoded key, which in a batch is not the one that failed.
#[derive(Clone, Default)]
pub struct DeferredError(Option<Error>);

impl DeferredError {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    #[cold]
    pub fn set(&mut self, error: Error, keys: &impl Keys, key: &[u8]) {
        self.0 = Some(create_join_error(error, keys, key));
    }

    pub fn take_result(&mut self) -> Result {
        self.0.take().map_or(Ok(()), Err)
    }
}

/// Returns the fatal form of an `error` that occurred while the rows of `key` were joined.
pub fn create_join_error(error: Error, keys: &impl Keys, key: &[u8]) -> Error {
    // A joined row is not an input record, so it cannot be skipped as a bad record.
    let error = if *error.kind() == ErrorKind::BadRecord { Error::new(error) } else { error };
    add_key_context(error, keys, key)
}

pub fn add_key_context(error: Error, keys: &impl Keys, key: &[u8]) -> Error {
    let key: String = keys.describe(key).chars().take(200).collect();
    error.context(format!("key {key}"))
}

/// Creates the error for a key with `rows` rows in an input that must be unique.
#[cold]
pub fn create_duplicate_key_error(input: usize, rows: u64) -> Error {
    let input = format_input_name(input);
    Error::new(message!("{rows} {input} rows have it, and {} allows one", Setting::Validate))
}
