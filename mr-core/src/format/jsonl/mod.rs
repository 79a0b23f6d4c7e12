//! JSON objects, whose keys are the columns: one on each line, or in arrays, or pretty-printed.

pub(super) mod documents;
pub(super) mod keys;
pub(super) mod objects;
pub(super) mod sniffer;
pub(super) mod wrapper;

use std::collections::HashSet;
use std::sync::Arc;

use self::documents::DocumentCursor;
use self::objects::{KeyVisitor, ObjectParser};
use super::reader::{InputFormat, Query, Reader, count_skipped};
use super::scan::blocks::{BOM, Blocks, LineEnds};
use super::scan::projection::Projection;
use super::source::Source;
use super::split::{Cut, Split};
use crate::{Batch, Column, Counters, Error, InputPosition, Result};

/// The maximum number of columns of a file when a job reads all of them.
const MAX_COLUMNS: usize = 10_000;

pub(super) struct JsonLines;

impl InputFormat for JsonLines {
    fn name(&self) -> &str {
        "jsonl"
    }

    fn has_extension(&self, extension: &str) -> bool {
        matches!(extension, "jsonl" | "ndjson" | "json")
    }

    fn is_text(&self) -> bool {
        true
    }

    fn open(&self, _: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        Ok(create_reader(Framing::Lines(Blocks::new(LineEnds::Lf, query))))
    }
}

/// Opens a file for which [`detect_documents`] returned true.
pub(super) fn open_documents(source: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
    Ok(create_reader(Framing::Documents(DocumentCursor::new(
        find_data_start(source, query)?,
        query,
    ))))
}

/// Fails if a job that reads all columns of a file would get `key_count` of them.
pub(super) fn check_key_count(key_count: usize) -> Result {
    if key_count > MAX_COLUMNS {
        return Err(Error::new(format_args!(
            "more than the limit of {MAX_COLUMNS} different keys; name the columns to read"
        )));
    }
    Ok(())
}

fn create_reader(framing: Framing) -> Box<dyn Reader> {
    Box::new(JsonReader { framing, parser: ObjectParser::new(&Projection::default()) })
}

fn find_data_start(source: &mut Source, query: &Query) -> Result<u64> {
    Blocks::new(LineEnds::Lf, query).skip_lines(source, query.options.skip_lines)
}

/// Whether the records of a JSON file are in arrays or span lines, judging by its head.
pub(super) fn detect_documents(source: &mut Source, query: &Query) -> Result<bool> {
    let (data_start, comment) = (find_data_start(source, query)?, query.options.comment.as_deref());
    let head = source.bytes_at(data_start, sniffer::HEAD_LEN)?;
    let lines = head.split_inclusive(|&byte| byte == b'\n').map(|line| line.trim_prefix(BOM));
    let text =
        lines.filter(|line| !documents::is_comment(line, comment)).collect::<Vec<_>>().concat();
    Ok(sniffer::is_document_stream(&text, head.len() < sniffer::HEAD_LEN))
}

/// How records are delimited, with the current position.
#[derive(Clone)]
enum Framing {
    Lines(Blocks),
    Documents(DocumentCursor),
}

impl Framing {
    fn select(&mut self, source: &mut Source, split: Split) -> Result {
        match self {
            Self::Lines(blocks) => blocks.select(source, split)?,
            Self::Documents(documents) => documents.rewind(),
        }
        Ok(())
    }

    fn read(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        parser: &mut ObjectParser,
        visitor: &mut impl KeyVisitor,
    ) -> Result<bool> {
        match self {
            Self::Lines(blocks) => blocks
                .read(source, batch, |_, batch, block| Ok(parser.parse(batch, block, visitor))),
            Self::Documents(documents) => documents.read(source, batch, parser, visitor),
        }
    }
}

struct JsonReader {
    framing: Framing,
    parser: ObjectParser,
}

impl Reader for JsonReader {
    fn columns(&mut self, source: &mut Source) -> Result<Vec<Column>> {
        self.list_keys(source, Split { start: 0, end: u64::MAX, exact: true })
    }

    fn list_keys(&mut self, source: &mut Source, split: Split) -> Result<Vec<Column>> {
        let mut framing = self.framing.clone();
        let mut parser = ObjectParser::new(&Projection::default());
        let (mut batch, mut keys) = (Batch::default(), KeyCollector::default());
        framing.select(source, split)?;
        while framing.read(source, &mut batch, &mut parser, &mut keys)? {
            check_key_count(keys.names.len())?;
            batch.reset(&Arc::default());
        }
        Ok(keys.names.iter().map(|name| name.as_str().into()).collect())
    }

    fn project(&mut self, projection: &Projection) -> Result {
        self.parser = ObjectParser::new(projection);
        Ok(())
    }

    fn select(&mut self, source: &mut Source, split: Split) -> Result {
        self.framing.select(source, split)
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        self.framing.read(source, batch, &mut self.parser, &mut ())
    }

    fn cut(&self) -> Cut {
        match self.framing {
            Framing::Lines(_) => Cut::Anywhere,
            Framing::Documents(_) => Cut::Whole,
        }
    }

    fn locate(&mut self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        match &self.framing {
            Framing::Lines(blocks) => blocks.locate(source, offset),
            Framing::Documents(_) => documents::locate_offset(source, offset),
        }
    }

    fn finish(&mut self, counters: &mut Counters) {
        count_skipped(counters, "input.blank_rows", self.parser.blank_rows);
        match &self.framing {
            Framing::Lines(blocks) => blocks.report_skipped(counters),
            Framing::Documents(documents) => {
                count_skipped(counters, "input.comment_rows", documents.comment_rows);
            }
        }
    }

    fn is_keyed(&self) -> bool {
        true
    }

    fn edges(&self) -> Option<(u64, u64)> {
        match &self.framing {
            Framing::Lines(blocks) => Some(blocks.edges()),
            Framing::Documents(_) => None,
        }
    }
}

/// The keys of a file's valid lines, in order of first appearance.
#[derive(Default)]
struct KeyCollector {
    names: Vec<String>,
    known: HashSet<String>,
    /// The number of names from earlier, valid lines.
    committed_count: usize,
    /// The predicted index of the next key in `names`.
    expected_index: usize,
}

impl KeyVisitor for KeyCollector {
    fn visit_key(&mut self, key: &str) {
        if self.names.get(self.expected_index).is_none_or(|name| name != key)
            && !self.known.contains(key)
        {
            self.known.insert(key.to_owned());
            self.names.push(key.to_owned());
        }
        self.expected_index += 1;
    }

    fn finish_record(&mut self, is_valid: bool) {
        if !is_valid {
            for name in self.names.drain(self.committed_count..) {
                self.known.remove(&name);
            }
        }
        (self.committed_count, self.expected_index) = (self.names.len(), 0);
    }
}
