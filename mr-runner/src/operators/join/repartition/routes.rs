//! The routing table, which maps each key to a grid of cells. It does not affect the result.
//!
//! A key's grid has one axis for each input. A row is assigned to a shard on its own axis, and is
//! replicated to all cells of that shard, so each combination of rows is in exactly one cell.
//!
//! ```text
//!                 right j=0   right j=1
//!     left i=0    cell 0      cell 3        shuffled key: | key | cell: u16 BE |
//!     left i=1    cell 1      cell 4        reducer:      (hash(key) + cell) mod R
//!     left i=2    cell 2      cell 5
//! ```

use mr_core::key::Encoded;
use mr_core::{Error, Result, hash_partition};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::operators::join::MAX_INPUTS;
use crate::operators::join::semantics::InputSet;

pub const MAX_CELLS: usize = 1 << 16;
/// The inverse load factor of the routing table, at which linear probing rarely collides.
const SLOTS_PER_KEY: usize = 16;

/// The number of shards of each input's rows for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid(pub [u32; MAX_INPUTS]);

impl Grid {
    pub const SINGLE: Self = Self([1; MAX_INPUTS]);

    pub fn new(shard_counts: &[usize]) -> Result<Self> {
        let cells = shard_counts.iter().fold(1, |cells: usize, &count| cells.saturating_mul(count));
        if !(1..=MAX_CELLS).contains(&cells) {
            return Err(Error::usage(format!(
                "invalid shard count {cells} for a key: expected 1 to {MAX_CELLS}"
            )));
        }
        Ok(Self(std::array::from_fn(|input| {
            shard_counts.get(input).map_or(1, |&count| count as u32)
        })))
    }

    pub fn cell_count(&self) -> usize {
        self.0.iter().product::<u32>() as usize
    }

    /// The axis of one input.
    pub fn axis(&self, input: usize) -> Axis {
        let (before, after) = (self.0[..input].iter(), self.0[input + 1..].iter());
        Axis { stride: before.product(), shard_count: self.0[input], layer_count: after.product() }
    }

    /// Returns the inputs for which `cell` belongs to shard 0, the primary shard.
    #[inline]
    pub fn get_primary_inputs(&self, mut cell: u32) -> InputSet {
        let mut primary = InputSet::MAX;
        for (input, &shard_count) in self.0.iter().enumerate() {
            // Most grids have one axis, which needs no division.
            if cell < shard_count {
                return primary & !(InputSet::from(cell != 0) << input);
            }
            primary &= !(InputSet::from(!cell.is_multiple_of(shard_count)) << input);
            cell /= shard_count;
        }
        primary
    }
}

/// The projection of a grid onto one input.
#[derive(Clone, Copy, Default)]
pub struct Axis {
    stride: u32,
    shard_count: u32,
    layer_count: u32,
}

impl Axis {
    /// Maps a uniformly distributed `salt` to a shard index.
    #[inline]
    pub fn choose_shard(self, salt: u32) -> u32 {
        ((u64::from(salt) * u64::from(self.shard_count)) >> 32) as u32
    }

    /// Returns the index of the first cell of `shard`.
    #[inline]
    pub fn first_cell(self, shard: u32) -> usize {
        (shard * self.stride) as usize
    }

    /// Whether a shard has more than one cell.
    #[inline]
    pub fn has_copies(self) -> bool {
        self.stride * self.layer_count > 1
    }

    /// Returns the cell indices of `shard` in ascending order.
    #[inline]
    pub fn cells(self, shard: u32) -> impl Iterator<Item = usize> {
        let starts = (0..self.layer_count)
            .map(move |layer| self.first_cell(layer * self.shard_count + shard));
        starts.flat_map(move |start| start..start + self.stride as usize)
    }
}

/// An open-addressing table with a value for each hot key and a default for all others. Only hashes
/// are compared: colliding keys share a grid in every task, which is still correct.
#[derive(Clone)]
pub struct RoutingTable<T> {
    /// The length is a power of two. A vacant slot has the hash 0 and the default value.
    slots: Vec<(u64, T)>,
}

impl<T: Copy> RoutingTable<T> {
    pub fn new<'k>(hot: impl ExactSizeIterator<Item = (&'k [u8], T)>, others: T) -> Self {
        let mut routes =
            Self { slots: vec![(0, others); (SLOTS_PER_KEY * hot.len()).next_power_of_two()] };
        for (key, route) in hot {
            let hash = XxHash3_64::oneshot(key);
            let slot = routes.find_slot(hash);
            routes.slots[slot] = (hash, route);
        }
        routes
    }

    #[inline]
    pub fn get(&self, hash: u64) -> &T {
        &self.slots[self.find_slot(hash)].1
    }

    /// Like [`get`](Self::get), but it hashes the key only if any is hot.
    #[inline]
    pub fn get_by_key(&self, key: &[u8]) -> &T {
        match &self.slots[..] {
            [(_, others)] => others,
            _ => self.get(XxHash3_64::oneshot(key)),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|slot| &slot.1)
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> RoutingTable<U> {
        RoutingTable {
            slots: self.slots.iter().map(|(hash, route)| (*hash, convert(route))).collect(),
        }
    }

    #[inline]
    fn find_slot(&self, hash: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        // One comparison detects both a match and a vacant slot, to avoid a mispredicted branch.
        while self.slots[slot].0.min(self.slots[slot].0 ^ hash) != 0 {
            slot = (slot + 1) & mask;
        }
        slot
    }
}

/// Splits a shuffle key into the join key and the cell index.
#[inline]
pub fn split_cell_key(shuffled: &[u8]) -> (&[u8], u16) {
    shuffled
        .split_last_chunk()
        .map_or((shuffled, 0), |(key, cell)| (key, u16::from_be_bytes(*cell)))
}

#[inline]
pub fn partition_cell_key(shuffled: Encoded, reducers: usize) -> usize {
    let (key, cell) = split_cell_key(shuffled.0);
    match hash_partition(key, reducers) + usize::from(cell) {
        reducer if reducer < reducers => reducer,
        overflowed => overflowed % reducers,
    }
}
