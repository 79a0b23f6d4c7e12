//! Detects rows that repeat the header, as concatenated files have them.

use std::collections::HashSet;
use std::ops::Range;

use super::RawRecord;
use crate::Buffer;
use crate::format::csv::syntax::Syntax;
use crate::output::csv_quoting::is_distinctive_header;

const FILTER_BITS: u32 = 12;

/// How a record corresponds to the header.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeaderMatch {
    Exact,
    /// It has the header's names in another order or ASCII letter case.
    Rearranged,
}

/// Compares records with the header in four steps of increasing cost.
pub(super) struct RepeatedHeader {
    /// Empty if no record can be identified as a header.
    names: Vec<String>,
    /// The names in ASCII lowercase, sorted.
    folded_names: Vec<String>,
    /// Each of `folded_names` as it is written without and with quotes.
    first_fields: HashSet<Vec<u8>>,
    /// Whether one of `first_fields` may end with two bytes of this [`hash_suffix`].
    suffix_filter: Box<[bool; 1 << FILTER_BITS]>,
    /// Whether one of `first_fields` has this [`hash_field`].
    filter: Box<[bool; 1 << FILTER_BITS]>,
}

/// Hashes two bytes, ignoring ASCII letter case.
#[inline(always)]
fn hash_suffix(suffix: [u8; 2]) -> usize {
    hash_word((u16::from_le_bytes(suffix) | 0x2020).into())
}

#[inline(always)]
fn hash_word(word: u32) -> usize {
    (word.wrapping_mul(0x9E37_79B1) >> (32 - FILTER_BITS)) as usize
}

/// Hashes the length and the last four bytes of `text[field]`, ignoring ASCII letter case.
#[inline(always)]
fn hash_field(text: &[u8], field: Range<usize>) -> Option<usize> {
    let len = field.end - field.start;
    let suffix = u32::from_le_bytes(*text[..field.end].last_chunk()?) | 0x2020_2020;
    let suffix = (u64::from(suffix) >> (32 - 8 * len.min(4))) as u32;
    Some(hash_word(suffix.wrapping_add(len as u32)))
}

fn fold_names(names: &[String]) -> Vec<String> {
    let mut folded: Vec<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    folded.sort_unstable();
    folded
}

impl RepeatedHeader {
    pub fn new(header: &[String], syntax: &Syntax) -> Self {
        let names = if is_distinctive_header(header) { header.to_vec() } else { Vec::new() };
        let folded_names = fold_names(&names);
        let quote = char::from(syntax.quote.unwrap_or(b'"')).to_string();
        let escaped_quote =
            syntax.escape.map_or(quote.clone(), |it| char::from(it).into()) + &quote;
        let add_quotes =
            |name: &str| [&*quote, &name.replace(&quote, &escaped_quote), &quote].concat();
        // An empty name identifies a header only in the position that it has.
        let first_names =
            folded_names.iter().filter(|name| !name.is_empty() || names[0].is_empty());
        let first_fields: HashSet<_> = first_names
            .flat_map(|name| [name.clone(), add_quotes(name)].map(String::into_bytes))
            .collect();
        let mut filter = Box::new([false; 1 << FILTER_BITS]);
        let mut suffix_filter = filter.clone();
        for field in &first_fields {
            // The bytes before a shorter field are unknown.
            match **field {
                [] => suffix_filter.fill(true),
                [last] => {
                    (0..=u8::MAX).for_each(|it| suffix_filter[hash_suffix([it, last])] = true)
                }
                [.., previous, last] => suffix_filter[hash_suffix([previous, last])] = true,
            }
            let padded = [&[0; 4], &**field].concat();
            hash_field(&padded, 4..padded.len()).into_iter().for_each(|hash| filter[hash] = true);
        }
        Self { names, folded_names, first_fields, suffix_filter, filter }
    }

    /// Whether `text[field]` is one of the header's names, and so may start a repeat of it.
    #[inline(always)]
    pub fn starts_with(&self, text: &[u8], field: Range<usize>) -> bool {
        let suffix = text.get(field.end.wrapping_sub(2)..field.end).and_then(<[u8]>::first_chunk);
        suffix.is_none_or(|&suffix| self.suffix_filter[hash_suffix(suffix)])
            && self.contains_field(text, field)
    }

    #[cold]
    fn contains_field(&self, text: &[u8], field: Range<usize>) -> bool {
        hash_field(text, field.clone()).is_none_or(|hash| self.filter[hash])
            && self.first_fields.contains(&text[field].to_ascii_lowercase())
    }

    /// Compares the decoded fields of `record` with the header's. `scratch` is overwritten.
    pub fn compare_record(
        &self,
        record: RawRecord,
        syntax: &Syntax,
        scratch: &mut Buffer,
    ) -> Option<HeaderMatch> {
        if record.separators.len() != self.names.len() {
            return None;
        }
        let decode_name = |field| {
            scratch.clear();
            syntax.decode_field(record.text, field, scratch);
            let name = String::from_utf8_lossy(scratch).into_owned();
            self.folded_names.binary_search(&name.to_ascii_lowercase()).is_ok().then_some(name)
        };
        let names: Vec<_> = record.iterate_fields().map(decode_name).collect::<Option<_>>()?;
        if names == self.names {
            return Some(HeaderMatch::Exact);
        }
        // Single letters are plausible data, as in the row `b,a` below `a,b`.
        let has_word = names.iter().any(|name| name.len() > 1);
        let is_rearranged = has_word
            && self.starts_with(record.text, record.start..record.separators[0] as usize)
            && fold_names(&names) == self.folded_names;
        is_rearranged.then_some(HeaderMatch::Rearranged)
    }
}
