//! The mapper of `mr top`. It encodes the keys of a whole batch, so that its lookups can be
//! prefetched, and encodes only the rows that beat their group's threshold.

use mr_runner::format::Batch;
use mr_runner::key::Encoded;
use mr_runner::{Buffer, Emit, ErrorKind, Mapper, Result, Row, Task};

use super::candidate::CandidateEncoder;
use super::table::{CandidateList, CandidateTable};
use crate::group::{GroupKey, GroupKeyEncoder};
use crate::group_index::{Key, TaskState};
use crate::row_copy::RowEncoder;
use crate::sort_key::SortKeyEncoder;

const MAX_TABLE_BYTES: usize = 1 << 30;
/// The groups of bucketed input do not recur, so a table that fits the CPU's cache is enough.
const MAX_BUCKETED_TABLE_BYTES: usize = 256 << 10;
/// If a table removed under an eighth of its rows, this multiple of their count bypasses it.
const BYPASS_FACTOR: usize = 8;
/// The keys of a batch are encoded in chunks of about this size.
const MAX_CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct TopMapper<'j> {
    group_encoder: GroupKeyEncoder<'j>,
    sort_key_encoder: SortKeyEncoder,
    limit: u64,
    /// The group key and the sort key of each row of the current chunk.
    keys: Buffer,
    spans: Vec<KeySpans>,
    /// The hash of each row's group key.
    hashes: Vec<u32>,
    /// The number of leading rows that `map_batch` has mapped before it met an error.
    mapped_row_count: usize,
    collector: CandidateCollector,
}

/// The offsets of a row's keys in [`TopMapper::keys`].
#[derive(Clone, Copy)]
struct KeySpans {
    group_start: usize,
    sort_key_start: usize,
    end: usize,
}

/// Encodes candidates, and adds them to the table or else emits them.
#[derive(Clone)]
struct CandidateCollector {
    row_encoder: RowEncoder,
    candidate_encoder: CandidateEncoder,
    table: TaskState<CandidateTable>,
    /// The number of rows since the table was last drained.
    row_count: usize,
    /// The number of upcoming candidates that bypass the table.
    bypass_count: usize,
    /// A merge sorts each group in memory, so a large group must never bypass the table.
    is_bucketed: bool,
}

impl<'j> TopMapper<'j> {
    pub fn new(
        group_encoder: GroupKeyEncoder<'j>,
        sort_key_encoder: SortKeyEncoder,
        row_encoder: RowEncoder,
        limit: u64,
        is_bucketed: bool,
    ) -> Self {
        let (keys, spans, hashes, mapped_row_count) = Default::default();
        let collector = CandidateCollector {
            row_encoder,
            candidate_encoder: CandidateEncoder::default(),
            table: TaskState(None),
            row_count: 0,
            bypass_count: 0,
            is_bucketed,
        };
        Self {
            group_encoder,
            sort_key_encoder,
            limit,
            keys,
            spans,
            hashes,
            mapped_row_count,
            collector,
        }
    }

    /// Maps rows from the start of `rows` as one chunk, and adds their number to `mapped_row_count`.
    fn map_chunk<'a>(
        &mut self,
        rows: impl Iterator<Item = Row<'a>> + Clone,
        out: &mut impl Emit<Self>,
    ) -> Result {
        let result = self.encode_keys(rows.clone());
        let (keys, spans) = (self.keys.padded(), &self.spans[..]);
        let get_key = |start: usize, end: usize| Key::new(&keys[start..], end - start);
        for (index, (row, span)) in rows.zip(spans).enumerate() {
            let table = self.collector.table.0.as_ref().expect("the task has started");
            table.groups.prefetch_upcoming(&self.hashes[index..]);
            let hash = self.hashes[index];
            let group_key = get_key(span.group_start, span.sort_key_start);
            let sort_key = get_key(span.sort_key_start, span.end);
            let group = table.groups.find_group(group_key, hash);
            if self.limit > 0 && !group.is_some_and(|group| table.is_pruned(group, sort_key)) {
                self.collector.add_row(row, (group_key, hash), group, sort_key.bytes, out)?;
            }
            self.collector.row_count += 1;
            self.mapped_row_count += 1;
        }
        self.collector.table.0.iter_mut().for_each(|table| table.cut_long_lists());
        result
    }

    /// Replaces `keys` and `spans` with those of a chunk. It ends before a row that fails.
    #[inline(never)]
    fn encode_keys<'a>(&mut self, rows: impl Iterator<Item = Row<'a>>) -> Result {
        let Self { keys, spans, .. } = self;
        keys.clear();
        spans.clear();
        let mut encode_row = |row: Row, keys: &mut Buffer| {
            self.collector.row_encoder.check_row(row)?;
            let group_start = keys.len();
            self.group_encoder.append_key(row, keys)?;
            let sort_key_start = keys.len();
            self.sort_key_encoder.encode(row, keys)?;
            spans.push(KeySpans { group_start, sort_key_start, end: keys.len() });
            Ok(())
        };
        let mut result = Ok(());
        for row in rows {
            if let error @ Err(_) = encode_row(row, keys) {
                result = error;
                break;
            }
            if keys.len() > MAX_CHUNK_BYTES {
                break;
            }
        }
        // A key that is loaded right after it was stored would cause a store-forwarding stall.
        self.hashes.clear();
        self.hashes.extend(spans.iter().map(|span| {
            let len = span.sort_key_start - span.group_start;
            Key::new(&keys.padded()[span.group_start..], len).compute_hash()
        }));
        result
    }
}

impl CandidateCollector {
    /// Adds `row`. `group` is the index of its group, if the table has that.
    #[inline(always)]
    fn add_row<'j>(
        &mut self,
        row: Row,
        (group_key, hash): (Key, u32),
        mut group: Option<usize>,
        sort_key: &[u8],
        out: &mut impl Emit<TopMapper<'j>>,
    ) -> Result {
        let row = self.row_encoder.encode(row, out.output())?;
        let candidate = self.candidate_encoder.encode(sort_key, row)?;
        let table = self.table.0.as_mut().expect("the task has started");
        let len = group_key.bytes.len() + candidate.len();
        if table.is_full(len) {
            let emitted_count = drain_table(table, out)?;
            if !self.is_bucketed && emitted_count > self.row_count - self.row_count / 8 {
                self.bypass_count = BYPASS_FACTOR * emitted_count;
            }
            (group, self.row_count) = (None, 0);
        }
        if self.bypass_count > 0 || table.is_full(len) {
            (self.bypass_count, self.row_count) = (self.bypass_count.saturating_sub(1), 0);
            return out.emit(GroupKey::Encoded(group_key.bytes), Encoded(candidate));
        }
        let group = match group {
            Some(group) => group,
            None => table.groups.insert_group(group_key, hash, CandidateList::EMPTY)?,
        };
        table.insert_candidate(group, candidate);
        Ok(())
    }
}

/// Emits all candidates of `table`, and returns their number.
#[inline(never)]
fn drain_table<'j>(
    table: &mut CandidateTable,
    out: &mut impl Emit<TopMapper<'j>>,
) -> Result<usize> {
    table.drain(|key, candidate| out.emit(GroupKey::Encoded(key), Encoded(candidate)))
}

impl Mapper for TopMapper<'_> {
    type In<'a> = Row<'a>;
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = Encoded<'a>;

    fn start(&mut self, task: &Task) -> Result {
        let max_bytes =
            if self.collector.is_bucketed { MAX_BUCKETED_TABLE_BYTES } else { MAX_TABLE_BYTES };
        let capacity = max_bytes.min(task.memory / CandidateTable::MEMORY_FACTOR);
        self.collector.table.0 = Some(Box::new(CandidateTable::new(self.limit, capacity)?));
        self.collector.candidate_encoder = CandidateEncoder::new(task)?;
        Ok(())
    }

    /// Maps the rest of a batch that has a bad record.
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if row.index() < self.mapped_row_count {
            return Ok(());
        }
        self.mapped_row_count = row.index();
        self.map_chunk(std::iter::once(row), out)
    }

    fn map_batch(&mut self, batch: &Batch, out: &mut impl Emit<Self>) -> Result<bool> {
        if let Some(table) = self.collector.table.0.as_mut().filter(|it| it.is_mostly_garbage()) {
            drain_table(table, out)?;
        }
        self.mapped_row_count = 0;
        while self.mapped_row_count < batch.len() {
            let rows = (self.mapped_row_count..batch.len()).map(|index| batch.row(index));
            match self.map_chunk(rows, out) {
                // `map` skips the rows that are done, and meets the error again.
                Err(error) if *error.kind() == ErrorKind::BadRecord => return Ok(false),
                result => result?,
            }
        }
        Ok(true)
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.collector
            .table
            .0
            .take()
            .map_or(Ok(()), |mut table| drain_table(&mut table, out).map(drop))
    }
}
