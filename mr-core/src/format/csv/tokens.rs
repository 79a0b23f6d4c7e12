//! Finds where the fields and records of CSV end, 64 bytes at a time.
//!
//! ```text
//! text        1,"a,""b""",5" pipe\r\n
//! inside        ^^^ ^^ ^              a quote opens only at a field's start, or as half of ""
//! separators   ^         ^       ^
//! ends                           ^    the first of a run of CRs and LFs
//! literals          ^  ^   ^          quotes that are part of a value
//! ```
//!
//! Escaped bytes and comments are masked out before quotes are matched. A syntax that has neither
//! uses a separate loop without that step.

use super::syntax::Syntax;
use crate::Buffer;
use crate::format::split::LineState;
use crate::simd::positions::{Positions, SimdChunk};

/// The structure of some whole lines.
#[derive(Default)]
pub(super) struct Tokens {
    positions: Positions<2>,
    pub quoting: Quoting,
}

/// The quotes and escape sequences of some whole lines.
#[derive(Default)]
pub(super) struct Quoting {
    /// The positions of unescaped quotes that are part of a value.
    pub literals: Vec<u32>,
    /// The positions of bytes other than a separator that follow a closing quote.
    pub trailers: Vec<u32>,
    pub has_quotes: bool,
    pub has_escapes: bool,
    /// A line end is part of a value, because it is quoted or escaped.
    pub has_quoted_line_end: bool,
    /// The last line ends inside quotes.
    pub ends_inside: bool,
}

/// The classification of the previous chunk's last byte, each flag in the lowest bit.
#[derive(Clone, Copy, Default)]
struct Carry {
    inside: u64,
    boundary: u64,
    closing: u64,
    line_end: u64,
    comment: u64,
    /// The first bytes of the next chunk that are escaped: two for an escaped CRLF.
    escaped: u64,
}

/// The classification of a chunk's bytes, one bit for each.
#[derive(Clone, Copy, Default)]
struct Masks {
    /// Delimiters and line ends.
    boundaries: u64,
    line_ends: u64,
    /// Unescaped quotes.
    quotes: u64,
    quoted_line_ends: u64,
    literals: u64,
    trailers: u64,
}

impl Tokens {
    /// Scans a text that starts a line, `inside` quotes or not. A comment is listed as a record
    /// of one field, which [`Syntax::is_comment`] identifies.
    pub fn scan(&mut self, text: &Buffer, syntax: &Syntax, inside: bool) {
        self.scan_from(
            text,
            syntax,
            if inside { LineState::Quoted } else { LineState::RecordStart },
        );
    }

    /// Scans a text whose first line starts in `state`.
    pub fn scan_from(&mut self, text: &Buffer, syntax: &Syntax, state: LineState) {
        let quoting = &mut self.quoting;
        quoting.literals.clear();
        quoting.trailers.clear();
        (quoting.has_quotes, quoting.has_escapes) = (false, false);
        (quoting.has_quoted_line_end, quoting.ends_inside) = (false, state == LineState::Quoted);
        let at_start = u64::from(state == LineState::RecordStart);
        let inside = u64::from(quoting.ends_inside);
        let mut carry =
            Carry { inside, boundary: at_start, line_end: at_start, ..Carry::default() };
        let delimiter = syntax.delimiter;
        if let (Some(quote), None, None) = (syntax.quote, syntax.escape, &syntax.comment) {
            self.positions.scan(
                text,
                #[inline(always)]
                move |chunk| {
                    let line_ends = chunk.find(*b"\n\r");
                    let boundaries = line_ends | chunk.find([delimiter]);
                    let quotes = chunk.find([quote]);
                    let mut masks = Masks { boundaries, line_ends, quotes, ..Masks::default() };
                    if quotes | carry.inside | carry.closing != 0 {
                        masks.match_quotes(&mut carry, &text[..], chunk.base, syntax);
                        quoting.record_quotes(&masks, &carry, chunk);
                    }
                    masks.finish_chunk(&mut carry)
                },
            );
        } else {
            self.positions.scan(
                text,
                #[inline(always)]
                move |chunk| quoting.classify_extended(chunk, &mut carry, text, syntax),
            );
        }
    }

    /// The state in which the line after the scanned `text` starts.
    pub fn get_final_state(&self, text: &[u8]) -> LineState {
        let is_terminated =
            |&end: &u32| text[end as usize..].iter().all(|byte| b"\r\n".contains(byte));
        if self.quoting.ends_inside {
            LineState::Quoted
        } else if self.ends().last().is_some_and(is_terminated) {
            LineState::RecordStart
        } else {
            LineState::Unquoted
        }
    }

    /// The end of each field.
    #[inline]
    pub fn separators(&self) -> &[u32] {
        self.positions.of(0)
    }

    /// The end of each record.
    #[inline]
    pub fn ends(&self) -> &[u32] {
        self.positions.of(1)
    }
}

impl Quoting {
    /// Returns a chunk's separators and ends, for any syntax.
    #[inline(always)]
    fn classify_extended(
        &mut self,
        chunk: SimdChunk,
        carry: &mut Carry,
        text: &[u8],
        syntax: &Syntax,
    ) -> [u64; 2] {
        let mut line_ends = chunk.find(*b"\n\r");
        let escapes = syntax.escape.map_or(0, |escape| chunk.find([escape]));
        if syntax.escape.is_some() {
            let ends_line = |&bit: &u32| syntax.is_line_end(text, chunk.base + bit as usize);
            line_ends =
                iterate_bits(line_ends).filter(ends_line).fold(0, |mask, bit| mask | 1 << bit);
        }
        let boundaries = line_ends | chunk.find([syntax.delimiter]);
        let quotes = syntax.quote.map_or(0, |quote| chunk.find([quote]));
        let prefix_start = syntax.comment.as_ref().and_then(|prefix| prefix.bytes().next());
        let candidates = prefix_start.map_or(0, |byte| chunk.find([byte]));
        let mut comments = if carry.comment == 0 { 0 } else { mask_line(0, line_ends) };
        // Whether a line is a comment depends on the quotes before it, and a comment hides its own
        // quotes. So the chunk is classified again after each comment that is found.
        loop {
            let mut next = *carry;
            let escaped = find_escaped(escapes & !comments, &mut next, text, chunk.base);
            let active = !(comments | escaped);
            let mut masks = Masks {
                boundaries: boundaries & active,
                line_ends: line_ends & active,
                quotes: quotes & active,
                quoted_line_ends: line_ends & escaped,
                ..Masks::default()
            };
            if masks.quotes | next.inside | next.closing != 0 {
                masks.match_quotes(&mut next, text, chunk.base, syntax);
            }
            let line_starts = (masks.line_ends << 1 | next.line_end) & !comments;
            let starts_comment = |&bit: &u32| syntax.is_comment(&text[chunk.base + bit as usize..]);
            if let Some(bit) = iterate_bits(line_starts & candidates).find(starts_comment) {
                comments |= mask_line(bit, line_ends);
                continue;
            }
            *carry = Carry { comment: comments >> 63, ..next };
            self.has_escapes |= escapes != 0;
            self.record_quotes(&masks, carry, chunk);
            return masks.finish_chunk(carry);
        }
    }

    #[inline]
    fn record_quotes(&mut self, masks: &Masks, carry: &Carry, chunk: SimdChunk) {
        self.has_quotes |= masks.quotes != 0;
        self.has_quoted_line_end |= masks.quoted_line_ends != 0;
        self.ends_inside = carry.inside != 0;
        if masks.literals | masks.trailers != 0 {
            chunk.push_positions(masks.literals, &mut self.literals);
            chunk.push_positions(masks.trailers, &mut self.trailers);
        }
    }
}

impl Masks {
    /// Removes the boundaries that are inside quotes, in the chunk at `base` in `text`.
    #[inline(always)]
    fn match_quotes(&mut self, carry: &mut Carry, text: &[u8], base: usize, syntax: &Syntax) {
        let mut field_starts = self.boundaries << 1 | carry.boundary;
        let mut quotes = self.quotes;
        // Assume that each quote opens or closes, then exclude the first one that cannot open.
        let (inside, after_closing) = loop {
            let inside = compute_prefix_xor(quotes) ^ carry.inside.wrapping_neg();
            let after_closing = (quotes & !inside) << 1 | carry.closing;
            let strays = quotes & inside & !(field_starts | after_closing);
            if strays == 0 {
                break (inside, after_closing);
            }
            let first = strays.trailing_zeros();
            if syntax.is_padded && syntax.meets_boundary(text[..base + first as usize].iter().rev())
            {
                field_starts |= 1 << first;
            } else {
                quotes ^= 1 << first;
            }
        };
        (carry.inside, carry.closing) = (inside >> 63, (quotes & !inside) >> 63);
        self.literals = (self.quotes ^ quotes) | quotes & after_closing;
        self.trailers = after_closing & !(quotes | self.boundaries);
        self.quoted_line_ends |= self.line_ends & inside;
        self.line_ends &= !inside;
        self.boundaries &= !inside;
    }

    /// Returns the chunk's separators and ends.
    #[inline(always)]
    fn finish_chunk(&self, carry: &mut Carry) -> [u64; 2] {
        let repeated = self.line_ends & (self.line_ends << 1 | carry.line_end);
        (carry.boundary, carry.line_end) = (self.boundaries >> 63, self.line_ends >> 63);
        [self.boundaries & !repeated, self.line_ends & !repeated]
    }
}

/// Returns the bytes that `escapes` escape, in the chunk at `base`. CRLF is escaped as a unit.
#[inline]
fn find_escaped(escapes: u64, carry: &mut Carry, text: &[u8], base: usize) -> u64 {
    let mut escaped = u128::from(carry.escaped);
    for bit in iterate_bits(escapes) {
        if escaped >> bit & 1 == 0 {
            let is_crlf = text[base + bit as usize + 1..].starts_with(b"\r\n");
            escaped |= if is_crlf { 0b110 } else { 0b10 } << bit;
        }
    }
    carry.escaped = (escaped >> 64) as u64;
    escaped as u64
}

/// Returns the bits from `start` up to, but excluding, the next of `line_ends`.
#[inline]
fn mask_line(start: u32, line_ends: u64) -> u64 {
    let from_start = u64::MAX << start;
    let later_ends = line_ends & from_start;
    from_start & !later_ends & later_ends.wrapping_sub(1)
}

/// Iterates over the indices of the set bits, from the lowest.
#[inline]
fn iterate_bits(mut mask: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        bit
    })
}

/// Removes the positions before `end` from the front of a list, and returns them.
#[inline]
pub(super) fn take_before<'a>(positions: &mut &'a [u32], end: u32) -> &'a [u32] {
    let taken;
    (taken, *positions) = positions.split_at(positions.iter().take_while(|&&at| at < end).count());
    taken
}

/// Each bit of the result is the parity of the bits of `mask` up to and including it.
#[inline]
fn compute_prefix_xor(mask: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(mask, |mask, shift| mask ^ mask << shift)
}
