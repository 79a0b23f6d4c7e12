//! Scans a split from each possible line state, so that exact record boundaries can be computed.

use super::syntax::Syntax;
use super::tokens::Tokens;
use crate::format::scan::blocks::{Blocks, skip_line_end};
use crate::format::source::Source;
use crate::format::split::{Crossing, LineState, Split};
use crate::{Batch, Result};

/// Returns the first record start and the final line state of `split`, for each initial state.
pub(super) fn scan_crossing(
    source: &mut Source,
    blocks: &Blocks,
    syntax: &Syntax,
    split: Split,
) -> Result<Crossing> {
    let mut blocks = blocks.clone();
    blocks.select(source, Split { exact: false, ..split })?;
    let mut crossing =
        Crossing { first: [Some(blocks.edges().0), None, None], final_states: LineState::ALL };
    // Only an escaped line end leads to the last state.
    let state_count = LineState::ALL.len() - usize::from(syntax.escape.is_none());
    let (mut batch, mut tokens, line_ends) =
        (Batch::default(), Tokens::default(), blocks.block_ends);
    // Consumes the lines that start in the split, regardless of their quotes.
    while blocks.read(source, &mut batch, |_, batch, block| {
        let text = batch.text_mut();
        let last = block.owned.saturating_sub(1);
        let len = line_ends.find_next_line(&text[last..]).map_or(text.len(), |len| last + len);
        text.truncate(len);
        let mut scanned_state = None;
        for (state, first) in
            crossing.final_states[..state_count].iter_mut().zip(&mut crossing.first)
        {
            if scanned_state.replace(*state) != Some(*state) {
                tokens.scan_from(text, syntax, *state);
            }
            let to_next_start =
                |&end: &u32| block.offset + skip_line_end(text, end as usize) as u64;
            *first = first.or(tokens.ends().first().map(to_next_start));
            // Blank lines do not change the state, and have no token at a record start.
            if !tokens.ends().is_empty() || !text.iter().all(|byte| b"\r\n".contains(byte)) {
                *state = tokens.get_final_state(text);
            }
        }
        Ok(len)
    })? {}
    crossing.first = crossing.first.map(|first| first.filter(|&first| first < split.end));
    Ok(crossing)
}
