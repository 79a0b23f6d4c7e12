//! Detects the delimiter, quoting and header of a delimited file from its first rows.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::PathBuf;

use super::ambiguity::create_malformed_header_error;
use super::header::{HEADER_SEARCH_ROWS, find_header, labels_typed_column};
use super::layout::TableLayout;
use super::preamble::{CommentBlock, erase_comments, skip_signature};
use super::rows::decimal_comma::find_text_columns;
use super::sample::{Sample, SampleRow};
use super::syntax::Syntax;
use super::totals::{TotalsRow, measure_file_len};
use crate::format::reader::Query;
use crate::format::request::{Dialect, Quote, ReadOptions};
use crate::format::scan::blocks::{Blocks, LineEnds};
use crate::format::source::Source;
use crate::schema::resolver::fold_name;
use crate::{Buffer, Error, Result, Setting, message};

/// Ctrl-A, the delimiter of Hive's text tables.
pub(super) const HIVE_DELIMITER: u8 = 1;
const DELIMITERS: [u8; 5] = [HIVE_DELIMITER, b',', b';', b'\t', b'|'];
/// Files with these delimiters are often written without quoting.
const UNQUOTED_DELIMITERS: [u8; 3] = [HIVE_DELIMITER, b'\t', b'|'];
/// The initial size of a sample.
pub(super) const SAMPLE_BYTES: usize = 16 << 10;
/// A sample grows up to this size to include data rows below an unconfirmed header.
const MAX_EXTENDED_SAMPLE_BYTES: usize = 1 << 20;
/// A table may have one column for this many bytes of the record limit. A column takes 2 KiB in a
/// task, whose memory is 16 times that limit.
const RECORD_BYTES_PER_COLUMN: usize = 128;
/// This many columns are accepted under any record limit.
const MIN_COLUMN_LIMIT: usize = 4096;

/// The file whose dialect the other files of an input share.
pub(crate) struct ReferenceFile {
    pub name: PathBuf,
    pub delimiter: u8,
    pub column_names: Vec<String>,
}

/// What is known about a file before it is read.
pub(crate) struct Hints<'a> {
    /// The delimiter of the file's format.
    pub default_delimiter: u8,
    /// The dialect that a manifest states.
    pub manifest: Option<&'a Dialect>,
    pub reference: Option<&'a ReferenceFile>,
}

/// Detects the layout of a file. A file of blank rows has no columns.
pub(crate) fn sniff_layout(
    source: &mut Source,
    query: &Query,
    hints: &Hints,
) -> Result<TableLayout> {
    let options = query.options;
    // With an escape character, blocks and splits end only at an LF.
    if options.escape.is_some() && hints.manifest.is_none() {
        source.detect_cr_line_ends()?;
    }
    let mut layout = sniff_first_rows(source, query, hints)?;
    // The reader checks a file without random access when it reaches the end.
    let reads_last_row = options.skip_totals_row.unwrap_or(source.coding().is_plain());
    if reads_last_row && layout.may_have_totals_row() {
        let file_len = measure_file_len(source)?;
        match TotalsRow::detect(source, &layout, options, file_len)? {
            Some(row) if options.skip_totals_row.is_none() => row.reject(source)?,
            row => layout.data_end = row.map(|row| row.data_end),
        }
    }
    Ok(layout)
}

fn sniff_first_rows(source: &mut Source, query: &Query, hints: &Hints) -> Result<TableLayout> {
    let manifest_options = hints.manifest.map(|dialect| apply_manifest(query.options, dialect));
    let options = manifest_options.as_ref().unwrap_or(query.options);
    let query = &Query { options, ..*query };
    let blocks = Blocks::new(LineEnds::Any, query);
    let start = blocks.skip_lines(source, options.skip_lines)?;
    let (start, stated_delimiter) = match hints.manifest {
        Some(_) => (start, None),
        None => skip_signature(source, start)?,
    };
    let sniffer = Sniffer::new(query, hints, stated_delimiter)?;

    let (mut text, mut sample_size) = (Buffer::default(), SAMPLE_BYTES);
    let mut extent = blocks.load(source, start, sample_size, &mut text)?;
    let comments = match &options.comment {
        Some(prefix) => {
            CommentBlock::scan(source, &blocks, query, (start, u64::MAX), prefix.as_bytes())?
        }
        None if hints.manifest.is_none() && text.trim_ascii_start().starts_with(b"#") => {
            CommentBlock::detect(source, &blocks, query, start, &sniffer.syntaxes)?
        }
        None => CommentBlock::empty(start),
    };
    if comments.end != start {
        extent = blocks.load(source, comments.end, sample_size, &mut text)?;
    }
    loop {
        let (len, is_end_of_file) = extent;
        if options.comment.is_some() {
            erase_comments(&mut text, &sniffer.syntaxes[0]);
        }
        let candidates = sniffer.rank_candidates(&text, is_end_of_file);
        let best = &candidates[0];
        if best.names.len() > sniffer.column_limit {
            let (count, limit) = (best.header_row().field_count(), sniffer.column_limit);
            return Err(Error::new(message!(
                "the table has {count} columns, and the memory budget allows {limit}: raise {}",
                Setting::Memory
            )));
        }
        if is_end_of_file
            || sample_size >= query.record_limit
            || sniffer.is_sample_sufficient(best, sample_size)
        {
            if !best.names.is_empty() {
                let selected = sniffer.select_candidate(&candidates, &text)?;
                return Ok(sniffer.build_layout(selected, &comments, len));
            } else if !is_end_of_file {
                return Err(blocks.too_long(source, comments.end));
            } else if text.iter().all(|&byte| best.sample.syntax.is_filler(byte)) {
                return Ok(sniffer.build_layout(best, &comments, len));
            }
            return Err(create_malformed_header_error());
        }
        drop(candidates);
        sample_size = (4 * sample_size).min(query.record_limit);
        extent = blocks.load(source, comments.end, sample_size, &mut text)?;
    }
}

/// Returns `options` with the manifest's dialect in place of each flag that the user did not give.
fn apply_manifest(options: &ReadOptions, dialect: &Dialect) -> ReadOptions {
    let no_header = options.no_header || !(dialect.header || options.header);
    ReadOptions {
        delimiter: options.delimiter.or(dialect.delimiter),
        quote: options.quote.or(Some(Quote::Byte(b'"'))),
        header: !no_header,
        no_header,
        ..options.clone()
    }
}

/// One interpretation of a file's first rows.
pub(super) struct DialectCandidate<'a> {
    pub sample: Sample<'a>,
    /// The index of the header among the sample's rows, which is the number of title rows.
    pub header_index: usize,
    /// The fields of that row. Empty if the sample has no rows.
    pub names: Vec<String>,
    /// Number of expected column names in the header.
    pub match_count: usize,
    /// Number of rows with a wrong field count or invalid quoting.
    pub mismatch_count: usize,
}

impl DialectCandidate<'_> {
    pub fn compute_score(&self) -> impl Ord + use<> {
        let Self { match_count, mismatch_count, header_index, .. } = *self;
        (match_count, self.names.len().min(2), Reverse(mismatch_count), Reverse(header_index))
    }

    pub fn delimiter(&self) -> u8 {
        self.sample.syntax.delimiter
    }

    pub fn header_row(&self) -> &SampleRow {
        &self.sample.rows[self.header_index]
    }

    /// Whether some of `data_rows` have an extra empty field, and only repeats of the header have
    /// the header's field count. Otherwise such a field results from an unquoted delimiter.
    fn has_trailing_delimiter(&self, data_rows: &[SampleRow]) -> bool {
        let decode_rows = |field_count| {
            let rows = data_rows.iter().filter(move |row| row.field_count() == field_count);
            rows.map(|row| self.sample.decode_fields(row))
        };
        let column_count = self.names.len();
        decode_rows(column_count + 1).any(|fields| fields[column_count].is_empty())
            && decode_rows(column_count).all(|fields| {
                // The first field of a repeated header may start with a byte-order mark.
                column_count > 1 && fields[1..] == self.names[1..]
            })
    }
}

/// Evaluates the candidate dialects of one file.
pub(super) struct Sniffer<'a> {
    pub options: &'a ReadOptions,
    pub hints: &'a Hints<'a>,
    /// The candidates, in order of preference.
    syntaxes: Vec<Syntax>,
    /// The folded names of the job's columns and of the reference file's.
    pub expected_names: HashSet<String>,
    /// Maximum number of columns. Further fields of a row are counted, but not decoded.
    column_limit: usize,
}

impl<'a> Sniffer<'a> {
    fn new(query: &Query<'a>, hints: &'a Hints, stated_delimiter: Option<u8>) -> Result<Self> {
        let options = query.options;
        let shared_delimiter = hints.reference.map(|reference| reference.delimiter);
        let preferred = shared_delimiter.unwrap_or(hints.default_delimiter);
        // Only a header can show that a file differs from the reference file.
        let is_fixed = hints.manifest.is_some() || options.no_header && shared_delimiter.is_some();
        let fixed = options.delimiter.or(stated_delimiter).or(is_fixed.then_some(preferred));
        let mut syntaxes = vec![Syntax::new(fixed.unwrap_or(preferred), options)];
        syntaxes[0].validate()?;
        let others = DELIMITERS.into_iter().filter(|&it| fixed.is_none() && it != preferred);
        let others = others.map(|delimiter| Syntax::new(delimiter, options));
        syntaxes.extend(others.filter(|syntax| syntax.validate().is_ok()));

        let shared_names = hints.reference.iter().flat_map(|reference| &reference.column_names);
        let expected_names = query.needed.iter().chain(shared_names).map(|name| fold_name(name));
        let expected_names = expected_names.filter(|name| !name.is_empty() && !options.no_header);
        let column_limit = (query.record_limit / RECORD_BYTES_PER_COLUMN).max(MIN_COLUMN_LIMIT);
        Ok(Self {
            options,
            hints,
            syntaxes,
            expected_names: expected_names.collect(),
            column_limit,
        })
    }

    /// Returns a candidate for each delimiter that occurs in `text`, the best first.
    fn rank_candidates<'t>(
        &self,
        text: &'t Buffer,
        is_end_of_file: bool,
    ) -> Vec<DialectCandidate<'t>> {
        let mut candidates = vec![self.detect_quoting(text, &self.syntaxes[0], is_end_of_file)];
        if !self.has_reference_header(&candidates[0]) {
            let others = self.syntaxes[1..].iter();
            let others = others.filter(|syntax| memchr::memchr(syntax.delimiter, text).is_some());
            candidates.extend(others.map(|it| self.detect_quoting(text, it, is_end_of_file)));
            candidates.sort_by_key(|candidate| Reverse(candidate.compute_score()));
        }
        candidates
    }

    pub fn has_reference_header(&self, candidate: &DialectCandidate) -> bool {
        self.hints.reference.is_some_and(|reference| reference.column_names == candidate.names)
    }

    /// Evaluates `syntax`. If its quoting leaves bad rows, and backslash escapes or no quoting
    /// leave none, returns that alternative.
    fn detect_quoting<'t>(
        &self,
        text: &'t Buffer,
        syntax: &Syntax,
        is_end_of_file: bool,
    ) -> DialectCandidate<'t> {
        let candidate = self.detect_padding(text, syntax);
        let is_valid = |candidate: &DialectCandidate| {
            candidate.mismatch_count == 0
                && !candidate.names.is_empty()
                && !candidate.sample.has_unclosed_quote(is_end_of_file)
        };
        if self.options.quote.is_some() || is_valid(&candidate) || !text.contains(&b'"') {
            return candidate;
        }
        let may_be_escaped =
            self.options.escape.is_none() && memchr::memmem::find(text, b"\\\"").is_some();
        let escaped = may_be_escaped.then(|| Syntax { escape: Some(b'\\'), ..syntax.clone() });
        let unquoted = UNQUOTED_DELIMITERS.contains(&syntax.delimiter)
            && !candidate.sample.has_doubled_quote();
        let unquoted = unquoted.then(|| Syntax { quote: None, ..syntax.clone() });
        let splits_rows = |it: &DialectCandidate| {
            it.names.len() > 1 || it.delimiter() == self.hints.default_delimiter
        };
        let mut alternatives =
            escaped.iter().chain(&unquoted).map(|it| self.detect_padding(text, it));
        let has_quote_error = candidate.sample.has_unclosed_quote(is_end_of_file)
            || candidate.sample.rows.iter().any(|row| !self.is_valid_row(&candidate, row));
        let alternative =
            alternatives.find(|it| has_quote_error && is_valid(it) && splits_rows(it));
        alternative.unwrap_or(candidate)
    }

    /// Evaluates `syntax`, with padding if a space follows each delimiter of the header.
    fn detect_padding<'t>(&self, text: &'t Buffer, syntax: &Syntax) -> DialectCandidate<'t> {
        let may_be_padded = !self.options.no_header
            && self.hints.manifest.is_none()
            && syntax.delimiter != b' '
            && memchr::memmem::find(text, &[syntax.delimiter, b' ']).is_some();
        let padded = may_be_padded
            .then(|| self.evaluate_syntax(text, Syntax { is_padded: true, ..syntax.clone() }));
        let padded =
            padded.filter(|it| !it.names.is_empty() && it.sample.is_padded(it.header_row()));
        padded.unwrap_or_else(|| self.evaluate_syntax(text, syntax.clone()))
    }

    fn evaluate_syntax<'t>(&self, text: &'t Buffer, syntax: Syntax) -> DialectCandidate<'t> {
        let mut sample = Sample::parse(text, syntax);
        sample.max_decoded_fields = self.column_limit + 1;
        let (header_index, match_count) = if self.options.no_header || self.hints.manifest.is_some()
        {
            (0, 0)
        } else {
            find_header(&sample, &self.expected_names, self.options)
        };
        let mut names = sample.rows.get(header_index).map_or(vec![], |it| sample.decode_fields(it));
        if self.options.no_header && self.options.pad_rows {
            let max_field_count = sample.rows.iter().map(SampleRow::field_count).max();
            names
                .resize(max_field_count.unwrap_or(0).min(sample.max_decoded_fields), String::new());
        }
        let mut candidate =
            DialectCandidate { sample, header_index, names, match_count, mismatch_count: 0 };
        let rows = candidate.sample.rows[header_index..].iter();
        candidate.mismatch_count =
            rows.filter(|row| row.has_stray_quote || !self.is_valid_row(&candidate, row)).count();
        candidate
    }

    pub fn is_valid_row(&self, candidate: &DialectCandidate, row: &SampleRow) -> bool {
        let column_count = candidate.names.len();
        let is_title = row.range.start < candidate.header_row().range.start;
        let is_padded = self.options.pad_rows && row.field_count() < column_count;
        is_title
            || !row.is_malformed
                && (is_padded || candidate.sample.has_field_count(row, column_count))
    }

    /// Whether a larger sample is unlikely to change the decision.
    fn is_sample_sufficient(&self, best: &DialectCandidate, sample_size: usize) -> bool {
        let row_count = best.sample.rows.len();
        let has_data_rows = row_count > 3 || sample_size >= MAX_EXTENDED_SAMPLE_BYTES;
        match self.expected_names.len() {
            _ if row_count >= HEADER_SEARCH_ROWS => true,
            _ if self.hints.manifest.is_some() => row_count > 0,
            0 => row_count > 0 && has_data_rows,
            name_count => best.match_count == name_count || best.match_count > 0 && has_data_rows,
        }
    }

    /// `sample_len` excludes a line end that was appended to the file's last line.
    fn build_layout(
        &self,
        candidate: &DialectCandidate,
        comments: &CommentBlock,
        sample_len: usize,
    ) -> TableLayout {
        let sample = &candidate.sample;
        let to_offset = |index: usize| comments.end + index.min(sample_len) as u64;
        let header = sample.rows.get(candidate.header_index).filter(|_| !self.options.no_header);
        let data_start = match header {
            Some(row) => sample.find_next_line(row),
            None if candidate.names.is_empty() => sample_len,
            // Without a header, leading rows of NULLs are records.
            None => 0,
        };
        let data_rows = &sample.rows[header.map_or(0, |_| candidate.header_index + 1)..];
        TableLayout {
            syntax: sample.syntax.clone(),
            column_count: candidate.names.len(),
            header: header.map(|row| to_offset(row.range.start)..to_offset(row.range.end)),
            is_header_assumed: header.is_some()
                && candidate.match_count == 0
                && !self.options.header
                && self.hints.manifest.is_none()
                && !labels_typed_column(sample, candidate.header_index, self.options),
            data_start: to_offset(data_start),
            data_end: None,
            has_trailing_delimiter: self.hints.manifest.is_none()
                && candidate.has_trailing_delimiter(data_rows),
            text_columns: if self.options.decimal_comma {
                find_text_columns(data_rows.iter().map(|it| sample.decode_fields(it)), self.options)
            } else {
                Vec::new()
            },
            skipped_lines: self.options.skip_lines,
            comment_lines: comments.line_count,
            title_rows: candidate.header_index as u64,
            blank_rows: header.map_or(0, |row| row.blank_rows_before),
            has_quoted_field: sample.has_quoted_field(),
            has_quoted_line_end: sample.has_quoted_line_end(),
            is_from_manifest: self.hints.manifest.is_some(),
        }
    }
}
