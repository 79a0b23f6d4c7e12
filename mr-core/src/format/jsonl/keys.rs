//! Predicts the next key of a JSON object from the keys that followed the previous one.
//!
//! ```text
//! {"id": 7, "city": "Oslo"}
//! ^^^^^^^ ^^^^^^^^^^           prefixes: the text between one value and the next
//! ```
//!
//! If the text continues with a predicted prefix, the key is identified without parsing it.

use std::collections::HashMap;

use crate::format::scan::projection::Projection;
use crate::row::json::paths::MatchRank;
use crate::row::json::syntax::ScanResult;
use crate::row::json::{strings, syntax};
use crate::{Buffer, ColumnResolver};

/// Beyond these limits the cache is cleared, which bounds its memory when keys are unique.
const MAX_ENTRIES: usize = 4096;
const MAX_PREFIX_BYTES: usize = 1 << 20;

pub(super) struct KeyPrefixEntry {
    text: Box<[u8]>,
    /// The first 16 bytes of `text`, and a mask of those that lie past its end.
    head: ([u8; 16], u32),
    /// The indices of the two most recent successors.
    next: [usize; 2],
    pub key: String,
    pub targets: Targets,
}

/// The slots that a key fills, each with how well the key matches the slot's name.
#[derive(Default)]
pub(super) struct Targets {
    /// The slots that receive the value as a field.
    pub fields: Vec<(usize, MatchRank)>,
    /// The slots that receive a value inside it, or a string as JSON text.
    pub others: Vec<(usize, MatchRank)>,
}

impl KeyPrefixEntry {
    fn new(text: &[u8], key: String, targets: Targets) -> Self {
        let head = std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
        let unused = u32::MAX << text.len().min(16);
        Self {
            text: text.into(),
            head: (head, unused),
            next: [KeyPredictor::START; 2],
            key,
            targets,
        }
    }

    #[inline]
    fn matches_at(&self, text: &[u8], index: usize) -> bool {
        let equal_mask = syntax::load_vector(text, index)
            .simd_eq(syntax::load_vector(&self.head.0, 0))
            .to_bitmask();
        equal_mask | self.head.1 == u32::MAX
            && (self.text.len() <= 16 || text[index..].starts_with(&self.text))
    }
}

pub(super) struct KeyPredictor {
    entries: Vec<KeyPrefixEntry>,
    by_text: HashMap<Box<[u8]>, usize>,
    prefix_bytes: usize,
    /// The name of each slot.
    pub names: Vec<String>,
    resolver: ColumnResolver,
    /// The parts of `names` that end before a dot, with the slot and the length of each.
    path_resolver: ColumnResolver,
    path_prefixes: Vec<(usize, usize)>,
    /// For each slot, whether its strings stay JSON text.
    pub is_verbatim: Vec<bool>,
    visible_count: usize,
}

impl KeyPredictor {
    /// The index of the sentinel entry that precedes a record's first key. It matches no text.
    pub const START: usize = 0;

    pub fn new(projection: &Projection) -> Self {
        let names = projection.names.clone();
        let start = KeyPrefixEntry {
            head: ([0; 16], 0),
            ..KeyPrefixEntry::new(&[], String::new(), Targets::default())
        };
        let resolver = ColumnResolver::new(&names);
        let mut path_prefixes = Vec::new();
        for (slot, name) in names.iter().enumerate() {
            path_prefixes.extend(name.match_indices('.').map(|(len, _)| (slot, len)));
        }
        Self {
            path_resolver: ColumnResolver::new(
                path_prefixes.iter().map(|&(slot, len)| &names[slot][..len]),
            ),
            path_prefixes,
            is_verbatim: projection.is_verbatim.clone(),
            entries: vec![start],
            by_text: HashMap::new(),
            prefix_bytes: 0,
            names,
            resolver,
            visible_count: projection.visible,
        }
    }

    #[inline]
    pub fn get(&self, entry: usize) -> &KeyPrefixEntry {
        &self.entries[entry]
    }

    /// Identifies the prefix at `index`, which follows the entry `previous`. Returns its entry
    /// index and the start of its value.
    #[inline(always)]
    pub fn next(
        &mut self,
        text: &[u8],
        index: usize,
        previous: usize,
    ) -> ScanResult<(usize, usize)> {
        for predicted in self.entries[previous].next {
            let entry = &self.entries[predicted];
            if entry.matches_at(text, index) {
                return Ok((predicted, syntax::skip_whitespace(text, index + entry.text.len())));
            }
        }
        self.parse(text, index, previous)
    }

    #[inline(never)]
    fn parse(
        &mut self,
        text: &[u8],
        index: usize,
        mut previous: usize,
    ) -> ScanResult<(usize, usize)> {
        let opener = if previous == Self::START { b'{' } else { b',' };
        let quote = syntax::skip_whitespace(text, syntax::expect_byte(text, index, opener)?);
        let key_end = strings::skip_string(text, syntax::expect_byte(text, quote, b'"')?)?.0;
        let value = syntax::skip_colon(text, key_end)?;
        let entry = match self.by_text.get(&text[index..value]) {
            Some(&entry) => entry,
            None => {
                let mut key = Buffer::default();
                strings::unescape(text, quote + 1..key_end - 1, &mut key).ok_or(quote)?;
                if self.entries.len() > MAX_ENTRIES || self.prefix_bytes > MAX_PREFIX_BYTES {
                    self.entries.truncate(Self::START + 1);
                    self.entries[Self::START].next = [Self::START; 2];
                    self.by_text.clear();
                    self.prefix_bytes = 0;
                    // Record no successor: a prefix with a comma must not follow `START`.
                    previous = usize::MAX;
                }
                self.add(&text[index..value], String::from_utf8_lossy(&key).into_owned())
            }
        };
        if let Some(previous) = self.entries.get_mut(previous) {
            previous.next = [entry, previous.next[0]];
        }
        Ok((entry, value))
    }

    fn add(&mut self, text: &[u8], key: String) -> usize {
        let matching_slots = self.resolver.find_folded(&key);
        let mut slots: Vec<_> =
            matching_slots.iter().map(|&slot| (slot, self.names[slot] == key)).collect();
        // A key that exactly matches one visible column does not also fill another by case folding.
        if slots.iter().any(|&(slot, is_exact)| is_exact && slot < self.visible_count) {
            slots.retain(|&(slot, is_exact)| is_exact || slot >= self.visible_count);
        }
        let ranked = slots.into_iter().map(|(slot, is_exact)| {
            (slot, MatchRank { prefix_len: self.names[slot].len(), is_exact })
        });
        let (mut others, fields): (Vec<_>, _) =
            ranked.partition(|&(slot, _)| self.is_verbatim[slot]);
        for &index in self.path_resolver.find_folded(&key) {
            let (slot, prefix_len) = self.path_prefixes[index];
            let is_exact = self.names[slot][..prefix_len] == key;
            others.push((slot, MatchRank { prefix_len, is_exact }));
        }
        self.prefix_bytes += text.len();
        self.by_text.insert(text.into(), self.entries.len());
        self.entries.push(KeyPrefixEntry::new(text, key, Targets { fields, others }));
        self.entries.len() - 1
    }
}
