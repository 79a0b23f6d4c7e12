//! CSV and TSV, with the quoting of RFC 4180. A quote within an unquoted field is just a quote.

pub(super) mod ambiguity;
pub(super) mod crossing;
pub(super) mod header;
pub(super) mod layout;
pub(super) mod preamble;
pub(crate) mod row_scanner;
pub(super) mod rows;
pub(super) mod sample;
pub(super) mod sniffer;
pub(super) mod syntax;
pub(super) mod tokens;
mod totals;

use self::layout::TableLayout;
use self::rows::{BlockParser, RowRules};
use self::sniffer::{Hints, sniff_layout};
use self::totals::TotalsRow;
use super::reader::{InputFormat, Query, Reader, count_skipped};
use super::request::ReadOptions;
use super::scan::blocks::{Blocks, LineEnds};
use super::scan::projection::Projection;
use super::source::Source;
use super::split::{Crossing, Cut, Split};
use crate::output::csv_quoting::{HeaderLines, is_distinctive_header};
use crate::{Batch, Column, Counters, Error, InputPosition, Result, Setting, message};

/// CSV or TSV.
pub(super) struct DelimitedFormat {
    name: &'static str,
    /// The first candidate for the delimiter.
    default_delimiter: u8,
}

pub(super) const CSV: DelimitedFormat = DelimitedFormat { name: "csv", default_delimiter: b',' };
pub(super) const TSV: DelimitedFormat = DelimitedFormat { name: "tsv", default_delimiter: b'\t' };

impl InputFormat for DelimitedFormat {
    fn name(&self) -> &str {
        self.name
    }

    fn is_text(&self) -> bool {
        true
    }

    fn is_typed(&self) -> bool {
        false
    }

    fn open(&self, source: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        let hints =
            Hints { default_delimiter: self.default_delimiter, manifest: None, reference: None };
        let layout = sniff_layout(source, query, &hints)?;
        open_reader(source, query, &layout)
    }

    fn default_delimiter(&self) -> Option<u8> {
        Some(self.default_delimiter)
    }
}

/// Opens a reader for a file whose layout is known.
pub(super) fn open_reader(
    source: &mut Source,
    query: &Query,
    layout: &TableLayout,
) -> Result<Box<dyn Reader>> {
    let mut blocks = Blocks::new(LineEnds::Any, query);
    blocks.data_start = layout.data_start;
    let names = layout.read_column_names(source)?;
    // In the output of a job, a row that equals the header is data.
    let may_repeat_header = layout.header.is_some() && !layout.is_from_manifest;
    let header = layout.header.clone().unwrap_or_default();
    let header_text = source.bytes_at(header.start, (header.end - header.start) as usize)?;
    let header_as_data = encode_header_as_data(&header_text, &names, layout.syntax.delimiter);
    let has_invalid_header = str::from_utf8(&header_text).is_err();
    let rules = RowRules {
        field_count: layout.column_count,
        pad_rows: query.options.pad_rows,
        decimal_comma: query.options.decimal_comma,
        header: if may_repeat_header { names.clone() } else { Vec::new() },
        is_header_as_data_ambiguous: header_as_data == *header_text,
        header_as_data,
        is_header_explicit: query.options.header,
        allows_trailing_delimiter: layout.has_trailing_delimiter,
        strips_bom: !layout.is_from_manifest,
        text_columns: layout.text_columns.clone(),
        is_quote_explicit: query.options.quote.is_some() || layout.is_from_manifest,
        nulls: query.options.nulls.clone(),
    };
    let parser = BlockParser::new(layout.syntax.clone(), rules);
    let checks_totals_row = query.options.skip_totals_row.is_none()
        && layout.may_have_totals_row()
        && !source.coding().is_plain();
    let totals_check = checks_totals_row.then(|| query.options.clone());
    let layout = layout.clone();
    Ok(Box::new(DelimitedReader {
        layout,
        names,
        has_invalid_header,
        blocks,
        parser,
        totals_check,
        start_count: 0,
    }))
}

/// Returns the record that [`Encoder`](crate::output::Encoder) writes for a row whose values equal
/// `names`, if the file's header is the one that it writes. Otherwise returns an empty vector.
fn encode_header_as_data(header_text: &[u8], names: &[String], delimiter: u8) -> Vec<u8> {
    if !is_distinctive_header(names) {
        return Vec::new();
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let HeaderLines { header, data_row, .. } = HeaderLines::new(&names, delimiter);
    let is_encoded = header_text == header.trim_suffix(b"\n");
    if is_encoded { data_row.trim_suffix(b"\n").to_vec() } else { Vec::new() }
}

struct DelimitedReader {
    layout: TableLayout,
    names: Vec<String>,
    /// Whether some of `names` have U+FFFD in place of bytes that are not UTF-8.
    has_invalid_header: bool,
    blocks: Blocks,
    parser: BlockParser,
    /// The options for the check of the last row, if the sniffer could not seek to it.
    totals_check: Option<ReadOptions>,
    /// Number of selected splits that include the lines above the header.
    start_count: u64,
}

impl Reader for DelimitedReader {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(self.names.iter().map(|name| name.as_str().into()).collect())
    }

    fn project(&mut self, projection: &Projection) -> Result {
        let mut names = projection.columns.iter().flatten().map(|&index| &self.names[index]);
        if self.has_invalid_header
            && let Some(name) = names.find(|name| name.contains(char::REPLACEMENT_CHARACTER))
        {
            return Err(Error::new(message!(
                "the column name {name:?} in the header is not UTF-8; name the file's {}, such as \
                 windows-1252",
                Setting::Encoding
            )));
        }
        self.parser.slots.clone_from(&projection.columns);
        Ok(())
    }

    fn select(&mut self, source: &mut Source, split: Split) -> Result {
        self.start_count += u64::from(split.start == 0 && split.end > 0);
        self.blocks.select(source, split)
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        let has_more = !self.names.is_empty()
            && self.blocks.read(source, batch, |source, batch, block| {
                self.parser.parse(source, batch, block)
            })?;
        if let Some(data_end) = self.layout.data_end {
            batch.remove_records(|_, offset| offset >= data_end);
        } else if let (false, Some(options)) = (has_more, &self.totals_check) {
            let (_, file_len) = self.blocks.edges();
            if let Some(row) = TotalsRow::detect(source, &self.layout, options, file_len)? {
                row.reject(source)?;
            }
        }
        Ok(has_more)
    }

    fn cut(&self) -> Cut {
        if self.layout.has_quoted_line_end { Cut::Scan } else { Cut::Guess }
    }

    fn locate(&mut self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        self.blocks.locate(source, offset)
    }

    fn finish(&mut self, counters: &mut Counters) {
        let TableLayout { title_rows, comment_lines, blank_rows, .. } = self.layout;
        count_skipped(counters, "input.title_rows", self.start_count * title_rows);
        count_skipped(counters, "input.comment_rows", self.start_count * comment_lines);
        count_skipped(counters, "input.blank_rows", self.start_count * blank_rows);
        let totals_rows = u64::from(self.layout.data_end.is_some());
        count_skipped(counters, "input.totals_rows", self.start_count * totals_rows);
        let assumed_headers = u64::from(self.layout.is_header_assumed);
        count_skipped(counters, "input.assumed_headers", self.start_count * assumed_headers);
        self.parser.report_skipped(counters);
    }

    fn delimiter(&self) -> Option<u8> {
        Some(self.layout.syntax.delimiter)
    }

    fn has_header(&self) -> bool {
        self.layout.header.is_some()
    }

    fn edges(&self) -> Option<(u64, u64)> {
        Some(self.blocks.edges())
    }

    fn crossing(&mut self, source: &mut Source, split: Split) -> Result<Crossing> {
        crossing::scan_crossing(source, &self.blocks, &self.layout.syntax, split)
    }
}
