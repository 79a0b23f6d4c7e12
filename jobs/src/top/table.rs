//! A hash table of groups, each with its candidates and the threshold that a new one must beat.
//!
//! Candidates are appended to an arena, and linked into a list for each group. A list that reaches
//! twice the limit is cut to the limit by selection, and its last candidate becomes the threshold.

use mr_runner::{MmapVec, Result, load_short, prefetch};

use crate::group_index::{GroupIndex, Key};

/// Precedes each candidate in the arena: `| offset of the next: u32 | length: u32 |`.
const HEADER_BYTES: usize = 8;
/// Records take a multiple of this size, so that a slightly longer one can often replace another.
const RECORD_ALIGNMENT: usize = 16;
/// The offset that ends a list, and that of the threshold of a group that has none.
const NO_OFFSET: u32 = u32::MAX;
/// An arena of at least this size is drained if it has [`MAX_GARBAGE_RATIO`] dropped candidates
/// for each live one. Reusing its pages is faster than faulting in new ones.
const MIN_GARBAGE_BYTES: usize = 8 << 20;
const MAX_GARBAGE_RATIO: usize = 16;
/// The number of lists that are traversed together, so that their cache misses overlap.
const PREFETCHED_LIST_COUNT: usize = 32;
/// The number of candidates that are prefetched of each such list.
const PREFETCHED_LIST_LEN: usize = 64;

/// The list of one group's candidates.
#[derive(Clone, Copy)]
pub struct CandidateList {
    /// The first bytes of the threshold, or all ones.
    threshold_prefix: u128,
    /// The arena offset of the candidate that is the threshold.
    threshold: u32,
    /// The arena offset of the first candidate, and the bytes that its record may take.
    head: u32,
    head_capacity: u32,
    len: u32,
}

impl CandidateList {
    pub const EMPTY: Self = Self {
        threshold_prefix: u128::MAX,
        threshold: NO_OFFSET,
        head: NO_OFFSET,
        head_capacity: 0,
        len: 0,
    };
}

/// The candidates of a map task's groups, in a fixed amount of memory.
pub struct CandidateTable {
    limit: usize,
    capacity: usize,
    pub groups: GroupIndex<CandidateList>,
    arena: MmapVec<u8>,
    arena_len: usize,
    /// The number of candidates in the arena, and of those that are in a list.
    stored_count: usize,
    live_count: usize,
    /// The groups whose lists have reached twice the limit.
    long_groups: Vec<usize>,
    /// The prefix and the offset of each candidate of the list that is being cut.
    selection: Vec<(u64, u32)>,
}

impl CandidateTable {
    /// Peak memory as a multiple of the capacity: each array may fill it in turn.
    pub const MEMORY_FACTOR: usize = 5;

    /// Creates a table that holds `capacity` bytes, under 4 GiB, and keeps `limit` rows of a group.
    pub fn new(limit: u64, capacity: usize) -> Result<Self> {
        Ok(Self {
            limit: limit.min(capacity as u64) as usize,
            capacity,
            groups: GroupIndex::new(capacity)?,
            arena: MmapVec::zeroed(capacity)?,
            arena_len: 0,
            stored_count: 0,
            live_count: 0,
            long_groups: Vec::new(),
            selection: Vec::new(),
        })
    }

    /// Whether `group` has enough candidates that precede a later row with `sort_key`.
    #[inline(always)]
    pub fn is_pruned(&self, group: usize, sort_key: Key) -> bool {
        let &CandidateList { threshold_prefix, threshold, .. } = self.groups.get_state(group);
        // The padding of an equal short key exceeds the position that follows the threshold's key.
        sort_key.prefix > threshold_prefix
            || sort_key.prefix == threshold_prefix && threshold != NO_OFFSET && {
                let threshold = get_candidate(&self.arena, threshold);
                sort_key.bytes >= &threshold[..threshold.len().min(sort_key.bytes.len())]
            }
    }

    /// Whether a group and a candidate of `len` bytes together exceed the free memory.
    #[inline(always)]
    pub fn is_full(&self, len: usize) -> bool {
        const OVERHEAD: usize =
            GroupIndex::<CandidateList>::GROUP_BYTES + HEADER_BYTES + RECORD_ALIGNMENT;
        self.groups.get_used_bytes() + self.arena_len + OVERHEAD + len > self.capacity
    }

    /// Whether nearly all of a large arena is dropped candidates.
    pub fn is_mostly_garbage(&self) -> bool {
        self.arena_len > MIN_GARBAGE_BYTES
            && self.stored_count > MAX_GARBAGE_RATIO * self.live_count
    }

    /// Adds a candidate, which is not [pruned](Self::is_pruned), to `group`.
    #[inline(always)]
    pub fn insert_candidate(&mut self, group: usize, candidate: &[u8]) {
        let (list, record_len) = (self.groups.get_state_mut(group), HEADER_BYTES + candidate.len());
        // With a limit of 1, the candidate replaces the list, and reuses its record if it fits.
        let next = if self.limit == 1 { NO_OFFSET } else { list.head };
        if self.limit > 1 || record_len > list.head_capacity as usize {
            list.head = self.arena_len as u32;
            list.head_capacity = record_len.next_multiple_of(RECORD_ALIGNMENT) as u32;
            self.arena_len += list.head_capacity as usize;
            self.stored_count += 1;
        }
        let record = &mut self.arena[list.head as usize..][..record_len];
        let header = u64::from(next) | (candidate.len() as u64) << 32;
        record[..HEADER_BYTES].copy_from_slice(&header.to_le_bytes());
        record[HEADER_BYTES..].copy_from_slice(candidate);
        if self.limit == 1 {
            self.live_count += usize::from(list.len == 0);
            (list.len, list.threshold, list.threshold_prefix) =
                (1, list.head, load_prefix(candidate));
            return;
        }
        (list.len, self.live_count) = (list.len + 1, self.live_count + 1);
        if list.len as usize == 2 * self.limit {
            self.long_groups.push(group);
        }
    }

    /// Cuts the lists that have reached twice the limit, which tightens their thresholds.
    #[inline(never)]
    pub fn cut_long_lists(&mut self) {
        let mut long_groups = std::mem::take(&mut self.long_groups);
        for groups in long_groups.chunks(PREFETCHED_LIST_COUNT) {
            self.prefetch_lists(groups.iter().copied());
            groups.iter().for_each(|&group| self.cut_list(group));
        }
        long_groups.clear();
        self.long_groups = long_groups;
    }

    /// Loads the first candidates of up to [`PREFETCHED_LIST_COUNT`] `groups` into the cache.
    fn prefetch_lists(&self, groups: impl Iterator<Item = usize>) {
        let mut offsets = [NO_OFFSET; PREFETCHED_LIST_COUNT];
        offsets
            .iter_mut()
            .zip(groups)
            .for_each(|(it, group)| *it = self.groups.get_state(group).head);
        for _ in 0..PREFETCHED_LIST_LEN {
            for &offset in offsets.iter().filter(|it| **it != NO_OFFSET) {
                prefetch(&self.arena, offset as usize);
                prefetch(&self.arena, offset as usize + 63);
            }
            for offset in offsets.iter_mut().filter(|it| **it != NO_OFFSET) {
                *offset = read_u32(&self.arena, *offset as usize);
            }
            if offsets == [NO_OFFSET; PREFETCHED_LIST_COUNT] {
                break;
            }
        }
    }

    /// Keeps the first `limit` candidates of `group`, which has more.
    fn cut_list(&mut self, group: usize) {
        let Self { groups, arena, selection, limit, .. } = self;
        let list = groups.get_state_mut(group);
        let describe = |offset| ((load_prefix(get_candidate(arena, offset)) >> 64) as u64, offset);
        selection.clear();
        selection.reserve_exact(list.len as usize);
        selection.extend(iter_offsets(arena, list.head).map(describe));
        let (_, &mut (_, threshold), _) = selection.select_nth_unstable_by(*limit - 1, |a, b| {
            a.0.cmp(&b.0).then_with(|| get_candidate(arena, a.1).cmp(get_candidate(arena, b.1)))
        });
        list.threshold_prefix = load_prefix(get_candidate(arena, threshold));
        (list.threshold, list.head) = (threshold, NO_OFFSET);
        for &(_, offset) in &selection[..*limit] {
            arena[offset as usize..][..size_of::<u32>()].copy_from_slice(&list.head.to_le_bytes());
            list.head = offset;
        }
        self.live_count -= list.len as usize - *limit;
        list.len = *limit as u32;
    }

    /// Passes each group's key with each of its first candidates to `emit`, in the order of the
    /// groups' insertion, and empties the table. Returns the number of calls.
    pub fn drain(&mut self, mut emit: impl FnMut(&[u8], &[u8]) -> Result) -> Result<usize> {
        let group_count = self.groups.get_group_count();
        for group in 0..group_count {
            if group.is_multiple_of(PREFETCHED_LIST_COUNT) {
                self.prefetch_lists(group..group_count);
            }
            if self.groups.get_state(group).len as usize > self.limit {
                self.cut_list(group);
            }
            for offset in iter_offsets(&self.arena, self.groups.get_state(group).head) {
                emit(self.groups.get_key(group), get_candidate(&self.arena, offset))?;
            }
        }
        self.groups.clear();
        self.long_groups.clear();
        (self.arena_len, self.stored_count) = (0, 0);
        Ok(std::mem::take(&mut self.live_count))
    }
}

#[inline(always)]
fn load_prefix(candidate: &[u8]) -> u128 {
    u128::from_be_bytes(load_short(candidate))
}

#[inline(always)]
fn read_u32(arena: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*arena[offset..].first_chunk().expect("a candidate's header"))
}

#[inline(always)]
fn get_candidate(arena: &[u8], offset: u32) -> &[u8] {
    let len = read_u32(arena, offset as usize + size_of::<u32>());
    &arena[offset as usize + HEADER_BYTES..][..len as usize]
}

/// Iterates over the offsets of the list that starts at `head`.
#[inline(always)]
fn iter_offsets(arena: &[u8], head: u32) -> impl Iterator<Item = u32> {
    let check_offset = |offset| Some(offset).filter(|&it| it != NO_OFFSET);
    std::iter::successors(check_offset(head), move |&it| check_offset(read_u32(arena, it as usize)))
}
