//! Decides how each file of an input is read: format, compression, encoding, dialect and header.
//! The planner stores the result, and tasks open files without detection.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::format::coding::Coding;
use crate::format::csv::layout::TableLayout;
use crate::format::csv::sniffer::{Hints, ReferenceFile, sniff_layout};
use crate::format::file::InputFile;
use crate::format::framing::Framing;
use crate::format::range_reader::InputOpener;
use crate::format::reader::{InputFormat, Query};
use crate::format::registry::Formats;
use crate::format::request::Request;
use crate::format::source::Source;
use crate::format::{jsonl, whole_files};
use crate::schema::names;
use crate::schema::resolver::eq_folded;
use crate::{Error, Result, Setting, Shape, message};

/// Maximum number of files that are opened to find a reference file.
const MAX_REFERENCE_ATTEMPTS: usize = 64;

/// How one file is read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    pub(in crate::format) format: String,
    pub(in crate::format) coding: Coding,
    /// Set for CSV and TSV.
    pub(in crate::format) layout: Option<TableLayout>,
    /// Whether JSON records are in arrays or span lines.
    pub(in crate::format) has_json_documents: bool,
    /// Describes the record boundaries in plain text, unless each line is a record.
    framing: Option<String>,
    /// The memory that decoding takes, in bytes, rounded up to whole MiB.
    decoder_memory: usize,
}

impl Hash for Resolution {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let layout = self.layout.as_ref().map(|it| (it.data_start, it.column_count));
        (&self.format, &self.coding, layout, self.decoder_memory).hash(state);
    }
}

/// For example `csv, gzip, UTF-8, delimiter ',', quote '"', header, 3 columns`.
impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.format, self.coding)?;
        f.write_str(if self.has_json_documents { ", arrays or multi-line objects" } else { "" })?;
        self.framing.iter().try_for_each(|framing| write!(f, ", {framing}"))?;
        let Some(layout) = &self.layout else { return Ok(()) };
        let encoding = if self.coding.encoding.is_none() { ", UTF-8" } else { "" };
        write!(f, "{encoding}, {layout}")
    }
}

impl Resolution {
    /// Describes a file that needs no more than its format and the decoding of `source`.
    fn new(format: &dyn InputFormat, source: Option<&Source>) -> Self {
        Self {
            format: format.name().to_owned(),
            coding: source.map(Source::coding).cloned().unwrap_or_default(),
            layout: None,
            has_json_documents: false,
            framing: None,
            decoder_memory: source.map_or(0, Source::estimate_memory).next_multiple_of(1 << 20),
        }
    }

    /// The name of the file's format.
    pub fn format(&self) -> &str {
        &self.format
    }

    /// Returns the number of title, comment and `ReadOptions::skip_lines` lines above a table.
    pub fn count_skipped_lines(&self) -> u64 {
        self.layout.as_ref().map_or(0, TableLayout::count_skipped_lines)
    }

    /// Returns the first `max_count` of those lines in `file`, quoted and truncated for display.
    pub fn read_skipped_lines(
        &self,
        opener: &dyn InputOpener,
        file: &InputFile,
        max_count: usize,
    ) -> Result<Vec<String>> {
        const MAX_BYTES: u64 = 16 << 10;
        let Some(layout) = &self.layout else { return Ok(Vec::new()) };
        let end = layout.header.as_ref().map_or(layout.data_start, |header| header.start);
        let text = Source::open_with_coding(opener, file, &self.coding)?
            .bytes_at(0, end.min(MAX_BYTES) as usize)?;
        let lines = text.split(|byte| matches!(byte, b'\n' | b'\r'));
        let lines = lines.filter(|line| !line.iter().all(|&byte| layout.syntax.is_filler(byte)));
        Ok(lines.take(max_count).map(names::quote).collect())
    }
}

/// The resolutions of all files of an input. Equal resolutions are stored once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputResolution {
    distinct: Vec<Resolution>,
    /// For each file, an index into `distinct`.
    indices: Vec<u32>,
}

impl InputResolution {
    /// Collects the resolutions of `files`, in order. If detection found that quotes are plain text
    /// in one file, that applies to all files with its delimiter.
    pub fn collect(
        files: &[InputFile],
        resolutions: impl IntoIterator<Item = Result<Resolution>>,
    ) -> Result<Self> {
        let (mut input, mut known) = (Self::default(), HashMap::new());
        for resolution in resolutions {
            let index = known.entry(resolution?).or_insert_with_key(|resolution| {
                input.distinct.push(resolution.clone());
                input.distinct.len() as u32 - 1
            });
            input.indices.push(*index);
        }
        input.unify_quoting(files)?;
        Ok(input)
    }

    fn unify_quoting(&mut self, files: &[InputFile]) -> Result {
        let find_file = |index: usize| {
            let file = self.indices.iter().position(|&other| other as usize == index);
            files[file.unwrap_or(0)].name.display()
        };
        let unquoted = self.distinct.iter().enumerate().find_map(|(index, resolution)| {
            let syntax = &resolution.layout.as_ref()?.syntax;
            syntax.quote.is_none().then_some((index, syntax.delimiter))
        });
        let Some((unquoted_index, delimiter)) = unquoted else { return Ok(()) };
        for (index, resolution) in self.distinct.iter_mut().enumerate() {
            let Some(layout) = &mut resolution.layout else { continue };
            if layout.syntax.delimiter != delimiter || layout.is_from_manifest {
                continue;
            }
            let has_quoting = layout.has_quoted_field || layout.has_quoted_line_end;
            if layout.syntax.quote.take().is_some() && has_quoting {
                return Err(Error::new(message!(
                    "{} has quoted fields, but quotes are plain text in {}; {} to \
                     keep all quotes, or {} to remove those around fields",
                    find_file(index),
                    find_file(unquoted_index),
                    Setting::Quote.set_to("none"),
                    Setting::Quote.set_to("\"")
                )));
            }
        }
        Ok(())
    }

    /// Returns the resolution of the file with this index.
    pub fn get(&self, file_index: usize) -> &Resolution {
        &self.distinct[self.indices[file_index] as usize]
    }

    /// Returns the most memory that decoding one of the files takes, in bytes.
    pub fn get_max_decoder_memory(&self) -> usize {
        let resolutions = self.indices.iter().map(|&index| &self.distinct[index as usize]);
        resolutions.map(|resolution| resolution.decoder_memory).max().unwrap_or(0)
    }

    /// Returns the resolutions of the files with these indices.
    pub fn select_files(&self, file_indices: &[usize]) -> Self {
        let indices = file_indices.iter().map(|&file_index| self.indices[file_index]).collect();
        Self { distinct: self.distinct.clone(), indices }
    }
}

/// Resolves the files of one input. It may be shared between threads.
pub struct Resolver<'a> {
    opener: &'a dyn InputOpener,
    formats: &'a Formats,
    request: &'a Request,
    /// The columns that identify a header.
    column_names: &'a [String],
    /// The format of files that neither an extension nor magic bytes identify.
    default_format: Option<&'a str>,
    /// For each delimited format, the file whose dialect the others share.
    references: Vec<(String, ReferenceFile)>,
}

impl<'a> Resolver<'a> {
    /// Creates a resolver that treats each file on its own. A header is identified by
    /// `column_names`. Without a `default_format`, unidentified files are CSV or lines.
    pub fn new(
        opener: &'a dyn InputOpener,
        formats: &'a Formats,
        request: &'a Request,
        column_names: &'a [String],
        default_format: Option<&'a str>,
    ) -> Self {
        Self { opener, formats, request, column_names, default_format, references: Vec::new() }
    }

    /// Makes the first CSV file and the first TSV file among `files` the references for the others.
    /// Without headers, a file that is ambiguous on its own defers to a later one.
    pub fn with_references(mut self, files: &[InputFile]) -> Result<Self> {
        if self.request.shape == Shape::Line || files.len() < 2 {
            return Ok(self);
        }
        let options = &self.request.options;
        let mut attempt_count = 0;
        for file in files.iter().filter(|file| file.len > 0 && file.dialect.is_none()) {
            let declared = self.formats.find_declared(&file.name, options)?;
            let format = declared.map_or_else(|| self.formats.get_by_name("csv"), Ok)?;
            if format.default_delimiter().is_none() || self.get_reference(format).is_some() {
                continue;
            }
            match self.open_reference(file) {
                Ok(reference) => self.references.extend(reference),
                Err(_) if options.no_header => {}
                Err(error) => return Err(error.in_file(&file.name)),
            }
            attempt_count += 1;
            if attempt_count == MAX_REFERENCE_ATTEMPTS {
                break;
            }
        }
        Ok(self)
    }

    fn open_reference(&self, file: &InputFile) -> Result<Option<(String, ReferenceFile)>> {
        let (mut source, Resolution { format, layout, .. }) = self.open_and_resolve(file)?;
        // A single column without a header says nothing about the delimiter.
        let min_column_count = if self.request.options.no_header { 2 } else { 1 };
        let Some(layout) = layout.filter(|it| it.column_count >= min_column_count) else {
            return Ok(None);
        };
        let column_names = layout.read_column_names(&mut source)?;
        let (name, delimiter) = (file.name.clone(), layout.syntax.delimiter);
        Ok(Some((format, ReferenceFile { name, delimiter, column_names })))
    }

    fn get_reference(&self, format: &dyn InputFormat) -> Option<&ReferenceFile> {
        self.references.iter().find(|(name, _)| name == format.name()).map(|(_, file)| file)
    }

    /// Reads the start of `file` and decides how to read it. Errors name the file.
    pub fn resolve_file(&self, file: &InputFile) -> Result<Resolution> {
        let options = &self.request.options;
        let resolved = match self.formats.find_declared(&file.name, options) {
            Ok(Some(format)) if options.reads_whole_files() && !self.formats.is_custom(format) => {
                self.resolve_whole_file(file, format)
            }
            _ => self.open_and_resolve(file).map(|(_, resolution)| resolution),
        };
        resolved.map_err(|error| error.in_file(&file.name))
    }

    fn resolve_whole_file(&self, file: &InputFile, format: &dyn InputFormat) -> Result<Resolution> {
        let options = &self.request.options;
        self.check_framing(Framing::from_options(options)?.as_ref(), format)?;
        Ok(Resolution::new(format, whole_files::open_decoded(self.opener, file, options)?.as_ref()))
    }

    /// Fails if `format` is a built-in one that would ignore `framing`.
    fn check_framing(&self, framing: Option<&Framing>, format: &dyn InputFormat) -> Result {
        match (framing, format.name()) {
            (Some(framing), name) if name != "lines" && !self.formats.is_custom(format) => {
                Err(Error::usage(message!(
                    "{} applies to plain text, not to the format {name}",
                    framing.get_setting()
                )))
            }
            _ => Ok(()),
        }
    }

    fn open_and_resolve(&self, file: &InputFile) -> Result<(Source, Resolution)> {
        let options = &self.request.options;
        let (mut source, identified) =
            self.formats.open_source(self.opener, file, options, self.default_format)?;
        let needed = super::directories::exclude_directory_columns(self.column_names, file);
        let query = Query { options, needed: &needed, record_limit: self.request.max_record_len() };
        let framing = Framing::from_options(options)?;
        let record_delimiter = options.record_delimiter.as_deref();
        let takes_lines =
            self.request.shape == Shape::Line || framing.is_some() && options.format.is_none();
        let mut format = match (self.get_manifest_format(file, &needed).or(identified), takes_lines)
        {
            (Some(format), _) => format,
            (None, true) => self.formats.get_by_name(self.default_format.unwrap_or("lines"))?,
            (None, false) => self.formats.get_by_name(self.default_format.unwrap_or("csv"))?,
        };
        if format.is_text() {
            // Short records that end in NUL would be mistaken for UTF-16.
            let default_label = record_delimiter.filter(|it| it.contains('\0')).map(|_| "utf-8");
            source.transcode(options.encoding.as_deref().or(default_label))?;
            if takes_lines && Some(format.name()) != self.default_format {
                format = self.formats.get_by_name("lines")?;
            }
        }
        self.check_framing(framing.as_ref(), format)?;
        let layout = format.default_delimiter().map(|default_delimiter| {
            let manifest = file.dialect.as_ref().filter(|it| it.format == format.name());
            let reference = self.get_reference(format).filter(|_| manifest.is_none());
            // A job writes lines without a header, so `2` is a column's position, even if the first
            // line contains that number.
            let is_positional = file.dialect.as_ref().is_some_and(|it| it.format == "lines")
                && !options.header
                && !needed.is_empty()
                && needed.iter().all(|name| name.parse::<usize>().is_ok());
            let headerless = is_positional.then(|| crate::format::request::ReadOptions {
                no_header: true,
                ..options.clone()
            });
            let query = Query { options: headerless.as_ref().unwrap_or(options), ..query };
            sniff_layout(&mut source, &query, &Hints { default_delimiter, manifest, reference })
        });
        let layout = layout.transpose()?;
        let is_built_in = |name| format.name() == name && !self.formats.is_custom(format);
        // A CR is data in an earlier job's output, and where records do not end at an LF.
        let ends_at_lf = record_delimiter.is_none_or(|it| it.contains('\n') && !it.contains('\r'));
        if is_built_in("lines") && file.dialect.is_none() && ends_at_lf {
            source.detect_cr_line_ends()?;
        }
        // A column that the job names confirms the outer object as the record.
        let is_format_stated = options.format.is_some()
            || file.dialect.is_some()
            || file.name.iter().next_back().is_some_and(|name| {
                let name = name.to_string_lossy().to_ascii_lowercase();
                name.contains(".jsonl") || name.contains(".ndjson")
            });
        if is_built_in("jsonl") && needed.is_empty() && !is_format_stated {
            jsonl::wrapper::reject_wrapped_records(&mut source, &query)?;
        }
        let resolution = Resolution {
            has_json_documents: is_built_in("jsonl")
                && jsonl::detect_documents(&mut source, &query)?,
            framing: framing.as_ref().map(Framing::describe),
            layout,
            ..Resolution::new(format, Some(&source))
        };
        Ok((source, resolution))
    }

    /// Returns the format that the manifest of an earlier output states, unless
    /// `ReadOptions::format` overrides it. Lines, as a streaming job writes them, may hold a table
    /// that the job asks for.
    fn get_manifest_format(&self, file: &InputFile, needed: &[String]) -> Option<&dyn InputFormat> {
        let options = &self.request.options;
        let name = &file.dialect.as_ref().filter(|_| options.format.is_none())?.format;
        let asks_for_table = options.delimiter.is_some()
            || options.no_header
            || options.header
            || needed.iter().any(|name| !eq_folded(name, "line"));
        self.formats.get_by_name(name).ok().filter(|_| name != "lines" || !asks_for_table)
    }
}
