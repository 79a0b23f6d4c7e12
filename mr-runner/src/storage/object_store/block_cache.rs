//! The memory that the readers of a run share: an LRU cache of blocks, and an allowance for
//! read-ahead.
//!
//! The cache holds what several readers need, because the planner and the tasks each open a file:
//! heads, footers and small objects. It also holds what is prefetched for files that are not open.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::block::Block;
use crate::storage::ReadAheadBudget;
use crate::sys::threads::lock_ignoring_poison;

/// The bytes of an entry without its data.
const ENTRY_BYTES: u64 = 512;

/// A hash of the URL and the version of an object.
pub type ObjectId = u128;
/// An object, and the offset of a block in it.
type BlockKey = (ObjectId, u64);

pub struct BlockCache {
    state: Mutex<CacheState>,
    /// The total length of the blocks that open readers hold.
    pub read_ahead_bytes: AtomicU64,
    /// One permit for each request that may run.
    pub connections: Arc<Semaphore>,
}

#[derive(Default)]
struct CacheState {
    budget: ReadAheadBudget,
    /// Each block, and the time of its latest use.
    blocks: BTreeMap<BlockKey, (Block, u64)>,
    keys_by_time: BTreeMap<u64, BlockKey>,
    /// The number of uses so far.
    time: u64,
    bytes: u64,
}

impl Default for BlockCache {
    fn default() -> Self {
        let connections = Arc::new(Semaphore::new(ReadAheadBudget::default().connection_count));
        Self { state: Mutex::default(), read_ahead_bytes: AtomicU64::new(0), connections }
    }
}

impl BlockCache {
    pub fn get_budget(&self) -> ReadAheadBudget {
        lock_ignoring_poison(&self.state).budget
    }

    /// Adopts `budget` unless the current one has reserved more, and returns the previous one.
    pub fn raise_budget(&self, budget: ReadAheadBudget) -> ReadAheadBudget {
        let mut state = lock_ignoring_poison(&self.state);
        let previous = state.budget;
        if budget.reserved_bytes >= previous.reserved_bytes {
            state.budget = budget;
        }
        let added_count = budget.connection_count.saturating_sub(previous.connection_count);
        self.connections.add_permits(added_count);
        previous
    }

    /// Whether readers may hold `len` more bytes.
    pub fn can_read_ahead(&self, len: u64) -> bool {
        self.read_ahead_bytes.load(Relaxed) + len <= self.get_budget().read_ahead_bytes
    }

    /// Returns a block that contains `offset`, and marks it as used.
    pub fn find_block(&self, object: ObjectId, offset: u64) -> Option<Block> {
        let mut state = lock_ignoring_poison(&self.state);
        let (_, (block, _)) = state.blocks.range((object, 0)..=(object, offset)).next_back()?;
        let block = Some(block).filter(|it| it.range.end > offset && !it.has_failed())?.clone();
        state.insert(object, block.clone());
        Some(block)
    }

    pub fn insert(&self, object: ObjectId, block: Block) {
        lock_ignoring_poison(&self.state).insert(object, block);
    }
}

impl CacheState {
    fn insert(&mut self, object: ObjectId, block: Block) {
        let key = (object, block.range.start);
        self.remove(key);
        self.time += 1;
        self.bytes += ENTRY_BYTES + block.len();
        self.keys_by_time.insert(self.time, key);
        self.blocks.insert(key, (block, self.time));
        while self.bytes > self.budget.cache_bytes
            && let Some((_, &oldest)) = self.keys_by_time.first_key_value()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, key: BlockKey) {
        if let Some((block, time)) = self.blocks.remove(&key) {
            self.keys_by_time.remove(&time);
            self.bytes -= ENTRY_BYTES + block.len();
        }
    }
}
