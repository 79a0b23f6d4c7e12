//! Plain text: one column, `line`, without the line end or a byte-order mark. With a [`Framing`],
//! the column is `record`.

use super::framing::Framing;
use super::reader::{InputFormat, Query, Reader};
use super::scan::blocks::{BOM, Block, Blocks, LineEnds};
use super::scan::projection::Projection;
use super::source::Source;
use super::split::{Cut, Split};
use crate::row::batch::{Cell, Span};
use crate::simd::positions::Positions;
use crate::{Batch, Column, Counters, InputPosition, Kind, Result};

pub(super) struct Lines;

impl InputFormat for Lines {
    fn name(&self) -> &str {
        "lines"
    }

    fn is_text(&self) -> bool {
        true
    }

    fn is_table(&self) -> bool {
        false
    }

    fn open(&self, _: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        let (blocks, framing) =
            (Blocks::new(LineEnds::Lf, query), Framing::from_options(query.options)?);
        Ok(Box::new(LineReader { blocks, framing, ends: Positions::default(), slots: Vec::new() }))
    }
}

struct LineReader {
    blocks: Blocks,
    /// Set unless each line is a record.
    framing: Option<Framing>,
    ends: Positions<1>,
    /// For each cell of a row, whether it is the line.
    slots: Vec<bool>,
}

impl Reader for LineReader {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(vec![if self.framing.is_some() { "record" } else { "line" }.into()])
    }

    fn project(&mut self, projection: &Projection) -> Result {
        self.slots = projection.columns.iter().map(Option::is_some).collect();
        Ok(())
    }

    fn select(&mut self, source: &mut Source, split: Split) -> Result {
        match &mut self.framing {
            Some(framing) => framing.select(&mut self.blocks, source, split),
            None => self.blocks.select(source, split),
        }
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        if let Some(framing) = &mut self.framing {
            let has_more = framing.read(&mut self.blocks, source, batch)?;
            copy_to_slots(&mut batch.cells, &self.slots);
            return Ok(has_more);
        }
        self.blocks.read(source, batch, |_, batch, block| {
            self.ends.scan(
                batch.text(),
                #[inline(always)]
                |chunk| [chunk.find(*b"\n")],
            );
            Ok(fill(batch, block, self.ends.of(0), &self.slots))
        })
    }

    fn cut(&self) -> Cut {
        Cut::Anywhere
    }

    fn locate(&mut self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        self.blocks.locate(source, offset)
    }

    fn finish(&mut self, counters: &mut Counters) {
        self.blocks.report_skipped(counters);
    }

    fn has_header(&self) -> bool {
        false
    }

    fn edges(&self) -> Option<(u64, u64)> {
        self.framing.is_none().then(|| self.blocks.edges())
    }
}

/// Adds the lines that end at `ends`, and returns their length.
fn fill(batch: &mut Batch, block: Block, ends: &[u32], slots: &[bool]) -> usize {
    let owned = ends.partition_point(|&end| end as usize + 1 < block.owned) + 1;
    let ends = &ends[..owned.min(ends.len()).min(batch.room())];
    let (text, cells, spans) = batch.split_mut();
    let text: &[u8] = text;
    let mut next = 0;
    spans.extend(ends.iter().map(|&end| {
        let start = std::mem::replace(&mut next, end as usize + 1);
        Span::new(block.offset + start as u64, start..end as usize, false)
    }));
    cells.extend(spans.iter().map(|span| {
        let raw = &text[span.start as usize..][..span.len as usize];
        let len = raw.len() - usize::from(raw.last() == Some(&b'\r'));
        Cell::new(Kind::Text, span.start as usize..span.start as usize + len)
    }));
    if block.offset == 0 && text.starts_with(BOM) {
        cells[0] = Cell::new(Kind::Text, BOM.len()..cells[0].range().end);
    }
    copy_to_slots(cells, slots);
    next
}

/// Expands `cells`, one for each record, to one for each of its `slots`.
fn copy_to_slots(cells: &mut Vec<Cell>, slots: &[bool]) {
    if slots != [true] {
        for line in std::mem::take(cells) {
            cells.extend(slots.iter().map(|&is_line| if is_line { line } else { Cell::MISSING }));
        }
    }
}
