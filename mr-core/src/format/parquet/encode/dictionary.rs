//! The dictionary of a column chunk.

use arrow_array::{Array, ArrayRef};

use super::SLICE_BYTES;
use super::packing::write_hybrid;
use super::statistics::ValueSummary;
use super::values::{Selection, Values};
use crate::{ArrowColumn, Buffer, Result};

const NO_CODE: u16 = u16::MAX;
const MAX_ENTRY_BYTES: usize = 1 << 20;

/// A hash table with linear probing, from 64-bit keys to consecutive codes.
pub struct CodeTable {
    /// Codes. The length is a power of two, and at least three quarters are `NO_CODE`.
    slots: Vec<u16>,
    /// The key of each code.
    keys: Vec<i64>,
}

impl CodeTable {
    fn new() -> Self {
        Self { slots: vec![NO_CODE; 64], keys: Vec::new() }
    }

    /// Fibonacci hashing. Consecutive integers do not collide, as with direct indexing.
    #[inline(always)]
    fn get_first_slot(&self, key: i64) -> usize {
        let hash = ((key ^ key >> 32) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (u64::BITS - self.slots.len().trailing_zeros())) as usize
    }

    pub fn get_keys(&self) -> &[i64] {
        &self.keys
    }

    /// Returns the code that has `key` and satisfies `is_equal`.
    #[inline(always)]
    pub fn find(&self, key: i64, is_equal: impl Fn(usize) -> bool) -> Option<u16> {
        let mut slot = self.get_first_slot(key);
        loop {
            let code = self.slots[slot];
            if *self.keys.get(usize::from(code))? == key && is_equal(code.into()) {
                return Some(code);
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }

    /// Returns the next code, which now has `key`.
    #[inline(never)]
    pub fn insert(&mut self, key: i64) -> u16 {
        let code = self.keys.len() as u16;
        self.keys.push(key);
        if self.keys.len() * 4 > self.slots.len() {
            // Small tables grow faster, because collisions cost more than their memory.
            let factor = if self.slots.len() < 1 << 14 { 4 } else { 2 };
            self.slots = vec![NO_CODE; self.slots.len() * factor];
            (0..code).for_each(|code| self.assign_slot(code));
        }
        self.assign_slot(code);
        code
    }

    fn assign_slot(&mut self, code: u16) {
        let mut slot = self.get_first_slot(self.keys[usize::from(code)]);
        while self.slots[slot] != NO_CODE {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        self.slots[slot] = code;
    }

    /// Appends the code of each of `keys` to `codes`, and inserts those that are missing.
    pub fn intern_exact_keys(&mut self, keys: &[i64], codes: &mut Vec<u16>) {
        let start = codes.len();
        codes.resize(start + keys.len(), 0);
        let mut pairs = keys.iter().zip(&mut codes[start..]);
        // The inner loop does not modify the table, so that its fields stay in registers.
        while let Some((&key, code)) =
            pairs.find_map(|(key, code)| match self.find(*key, |_| true) {
                Some(found) => {
                    *code = found;
                    None
                }
                None => Some((key, code)),
            })
        {
            *code = self.insert(key);
        }
    }
}

/// The distinct values of a column chunk, and the codes of its unfinished page.
pub struct Dictionary<V> {
    entries: V,
    table: CodeTable,
    codes: Vec<u16>,
    /// The entries of the last input that was a dictionary array.
    input_entries: Option<ArrayRef>,
    /// The code of each of `input_entries`, or `NO_CODE` until a row has it.
    input_codes: Vec<u16>,
}

impl<V: Values> Dictionary<V> {
    /// `entries` is empty.
    pub fn new(entries: V) -> Self {
        let table = CodeTable::new();
        Self { entries, table, codes: Vec::new(), input_entries: None, input_codes: Vec::new() }
    }

    pub fn get_entries(&self) -> &V {
        &self.entries
    }

    /// Returns the codes of the unfinished page.
    pub fn get_codes(&self) -> &[u16] {
        &self.codes
    }

    /// Whether `value_count` more values may be appended.
    pub fn can_accept(&self, value_count: usize) -> bool {
        self.entries.len() + value_count <= NO_CODE.into()
            && self.entries.get_size() < MAX_ENTRY_BYTES
    }

    pub fn get_memory_size(&self) -> usize {
        let code_count =
            self.table.slots.len() + self.codes.capacity() + self.input_codes.capacity();
        self.entries.get_memory_size()
            + self.table.keys.capacity() * size_of::<i64>()
            + code_count * size_of::<u16>()
    }

    /// Appends values of `source`. `scratch` is empty before and after.
    pub fn extend(
        &mut self,
        source: &ArrowColumn,
        selection: Selection<'_>,
        scratch: &mut V,
    ) -> Result {
        scratch.extend(source, selection)?;
        self.entries.intern(&mut self.table, scratch, &mut self.codes);
        scratch.clear();
        Ok(())
    }

    /// Like [`extend`](Self::extend) for the `entries` of a dictionary array. Each entry is hashed
    /// once, however many rows and arrays have it.
    pub fn extend_from_dictionary(
        &mut self,
        entries: &ArrowColumn,
        indices: &[i32],
        scratch: &mut V,
    ) -> Result {
        if !self.try_select_input(entries.array()) {
            return self.extend(entries, Selection::Indices(indices), scratch);
        }
        let start = self.codes.len();
        Selection::Indices(indices).gather(&self.input_codes, &mut self.codes, |code| code);
        if !self.codes[start..].contains(&NO_CODE) {
            return Ok(());
        }
        let is_new = |index: &i32| {
            let code = &mut self.input_codes[*index as usize];
            // Any other code marks the entry, so that it is listed once.
            *code == NO_CODE && std::mem::take(code) == NO_CODE
        };
        let new_indices: Vec<i32> = indices.iter().copied().filter(is_new).collect();
        self.codes.truncate(start);
        self.extend(entries, Selection::Indices(&new_indices), scratch)?;
        for (index, code) in new_indices.into_iter().zip(self.codes.drain(start..)) {
            self.input_codes[index as usize] = code;
        }
        Selection::Indices(indices).gather(&self.input_codes, &mut self.codes, |code| code);
        Ok(())
    }

    /// Makes `input_codes` refer to `entries`, unless they are too large to be retained.
    fn try_select_input(&mut self, entries: &ArrayRef) -> bool {
        if self.input_entries.as_ref().is_some_and(|it| it.to_data().ptr_eq(&entries.to_data())) {
            return true;
        }
        if entries.len() > NO_CODE.into() || entries.get_buffer_memory_size() > 4 * SLICE_BYTES {
            return false;
        }
        self.input_entries = Some(entries.clone());
        self.input_codes.clear();
        self.input_codes.resize(entries.len(), NO_CODE);
        true
    }

    /// Returns the statistics of the unfinished page. `scratch` is empty before and after.
    pub fn summarize_page(&self, scratch: &mut V) -> ValueSummary {
        let mut is_used = vec![false; self.entries.len()];
        // The first rows usually have every entry of a small dictionary.
        for codes in self.codes.chunks(512) {
            codes.iter().for_each(|&code| is_used[usize::from(code)] = true);
            if !is_used.contains(&false) {
                break;
            }
        }
        let used_codes: Vec<u16> =
            (0..is_used.len() as u16).filter(|&code| is_used[usize::from(code)]).collect();
        let mut summarize = |codes| {
            scratch.extend_from_entries(&self.entries, codes);
            let summary = scratch.summarize();
            scratch.clear();
            summary
        };
        match summarize(&used_codes) {
            // A NaN counts once for each row.
            ValueSummary { nan_count: 1.., .. } => summarize(&self.codes),
            summary => summary,
        }
    }

    /// Writes the codes as RLE_DICTIONARY, and starts another page.
    pub fn write_page(&mut self, out: &mut Buffer) {
        let bit_width = (self.entries.len().max(2) - 1).ilog2() + 1;
        out.push(bit_width as u8);
        write_hybrid(&self.codes, bit_width as usize, out);
        self.codes.clear();
    }
}
