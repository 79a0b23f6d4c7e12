//! The patterns of `like` and `ilike`.
//!
//! A pattern is split at each `%`. The first segment must match at the start of the text and the
//! last at its end; the others match at their leftmost position, so there is no backtracking.

use memchr::memmem::Finder;

use crate::{Error, Result};

/// Maximum length of a UTF-8 sequence in bytes.
const MAX_CHARACTER_LEN: usize = 4;

#[derive(Debug)]
pub(super) struct LikePattern {
    /// One more than there are `%` signs.
    segments: Vec<Segment>,
    ignores_case: bool,
}

#[derive(Debug)]
struct Segment {
    /// Literal bytes, and `None` for each `_`.
    elements: Vec<Option<u8>>,
    /// Finds the bytes before the first `_`.
    prefix_finder: Finder<'static>,
}

impl LikePattern {
    pub fn new(pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Self> {
        let (mut segments, mut elements) = (Vec::new(), Vec::new());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if Some(character) == escape => characters.next().ok_or_else(|| {
                    Error::usage(format_args!(
                        "the pattern {pattern:?} ends in its escape character"
                    ))
                })?,
                '%' => {
                    segments.push(Segment::new(std::mem::take(&mut elements)));
                    continue;
                }
                '_' => {
                    elements.push(None);
                    continue;
                }
                _ => character,
            };
            let literal = if ignores_case { fold_character(literal) } else { literal };
            elements.extend(literal.encode_utf8(&mut [0; MAX_CHARACTER_LEN]).bytes().map(Some));
        }
        segments.push(Segment::new(elements));
        Ok(Self { segments, ignores_case })
    }

    /// Returns the bytes that every matching text starts with.
    pub fn get_prefix(&self) -> &[u8] {
        if self.ignores_case { &[] } else { self.segments[0].prefix_finder.needle() }
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match self.ignores_case {
            true => self.match_segments(&fold_text(text)),
            false => self.match_segments(text),
        }
        .unwrap_or(false)
    }

    fn match_segments(&self, text: &[u8]) -> Option<bool> {
        let (first, others) = self.segments.split_first()?;
        let rest = first.strip_prefix(text)?;
        let Some((last, inner)) = others.split_last() else { return Some(rest.is_empty()) };
        let rest = inner.iter().try_fold(rest, |rest, segment| segment.skip_first_match(rest))?;
        Some(last.is_suffix_of(rest))
    }
}

impl Segment {
    fn new(elements: Vec<Option<u8>>) -> Self {
        let prefix: Vec<_> = elements.iter().map_while(|&element| element).collect();
        Self { elements, prefix_finder: Finder::new(&prefix).into_owned() }
    }

    /// Returns the text after a match at its start.
    #[inline]
    fn strip_prefix<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        self.elements.iter().try_fold(text, |text, element| {
            let (first, rest) = text.split_first()?;
            let is_continuation = |byte: &&u8| (0x80..0xc0).contains(*byte);
            match element {
                Some(byte) => (byte == first).then_some(rest),
                None if first.is_ascii() => Some(rest),
                None => {
                    let continuation = rest.iter().take(MAX_CHARACTER_LEN - 1);
                    Some(&rest[continuation.take_while(is_continuation).count()..])
                }
            }
        })
    }

    /// Returns the text after the leftmost match.
    fn skip_first_match<'a>(&self, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = &text[self.prefix_finder.find(text)?..];
            if let Some(rest) = self.strip_prefix(text) {
                return Some(rest);
            }
            text = text.get(1..)?;
        }
    }

    fn is_suffix_of(&self, text: &[u8]) -> bool {
        let wildcard_count = self.elements.iter().filter(|element| element.is_none()).count();
        let max_len = self.elements.len() + wildcard_count * (MAX_CHARACTER_LEN - 1);
        (self.elements.len()..=max_len.min(text.len()))
            .any(|len| self.strip_prefix(&text[text.len() - len..]).is_some_and(<[u8]>::is_empty))
    }
}

/// Maps a character to one lower-case character, so that `_` matches it before and after.
fn fold_character(character: char) -> char {
    if character == 'ς' { 'σ' } else { character.to_lowercase().next().unwrap_or(character) }
}

fn fold_text(text: &[u8]) -> Vec<u8> {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    String::from_utf8_lossy(text).chars().map(fold_character).collect::<String>().into_bytes()
}
