//! The formats that a job can read, and which of them a file is in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::coding::{Coding, Compression};
use super::compression::signature::{HEAD_LEN, is_text, strip_extension};
use super::compression::unsupported::reject_unsupported;
use super::csv::{CSV, TSV};
use super::file::InputFile;
use super::jsonl::JsonLines;
use super::jsonl::sniffer::is_json;
use super::lines::Lines;
use super::range_reader::InputOpener;
use super::reader::InputFormat;
use super::request::ReadOptions;
use super::source::Source;
use super::whole_files::{FILES, RAW_FILES};
use crate::{Error, Result, Setting, message};

const BUILT_IN: &[&dyn InputFormat] = &[
    &Lines,
    &CSV,
    &TSV,
    &JsonLines,
    &crate::format::records::Records::STORED,
    #[cfg(feature = "parquet")]
    &crate::format::parquet::Parquet,
    &FILES,
    &RAW_FILES,
];

/// A set of input formats. The default has the built-in ones.
#[derive(Clone, Default)]
pub struct Formats {
    custom: Vec<Arc<dyn InputFormat>>,
}

impl Formats {
    /// Adds a format. It overrides earlier ones with its name or extensions.
    pub fn add(&mut self, format: impl InputFormat) {
        self.custom.push(Arc::new(format));
    }

    /// The name of the format that `options` or the extension give a file, if they do.
    pub fn name_of(&self, name: &Path, options: &ReadOptions) -> Result<Option<&str>> {
        Ok(self.find_declared(name, options)?.map(InputFormat::name))
    }

    /// The name of the format that a file's magic bytes or its zip member's name give it.
    pub fn name_by_content(
        &self,
        opener: &dyn InputOpener,
        file: &InputFile,
    ) -> Result<Option<&str>> {
        Ok(self.open_layers(opener, file, &ReadOptions::default(), None)?.1.map(InputFormat::name))
    }

    /// Like [`name_by_content`](Self::name_by_content), but it also recognises JSON text.
    pub fn detect_name(
        &self,
        opener: &dyn InputOpener,
        file: &InputFile,
        options: &ReadOptions,
    ) -> Result<Option<&str>> {
        Ok(self.open_source(opener, file, options, None)?.1.map(InputFormat::name))
    }

    /// Opens a file, detects its compression, and returns the format that `options`, its name or
    /// its content give it, or else the custom `default_format`. The caller transcodes a text
    /// format with [`Source::transcode`].
    pub(super) fn open_source(
        &self,
        opener: &dyn InputOpener,
        file: &InputFile,
        options: &ReadOptions,
        default_format: Option<&str>,
    ) -> Result<(Source, Option<&dyn InputFormat>)> {
        let (mut source, format) = self.open_layers(opener, file, options, default_format)?;
        let has_csv_options = options.delimiter.is_some() || options.no_header || options.header;
        if format.is_none() && !has_csv_options && is_json(&source.bytes_at(0, HEAD_LEN)?) {
            return Ok((source, Some(self.get_by_name("jsonl")?)));
        }
        Ok((source, format))
    }

    /// Decodes compression layers until it reaches content, and identifies that by name or magic.
    fn open_layers(
        &self,
        opener: &dyn InputOpener,
        file: &InputFile,
        options: &ReadOptions,
        default_format: Option<&str>,
    ) -> Result<(Source, Option<&dyn InputFormat>)> {
        let mut source = Source::open_with_coding(opener, file, &Coding::default())?;
        let mut declared = self.find_declared(&file.name, options)?;
        let default_format = default_format.map(|name| self.get_by_name(name)).transpose()?;
        // The name of the content of the layers that are decoded so far.
        let mut name = file.name.clone();
        let magic_lens = self.custom.iter().filter_map(|format| format.magic()).map(<[u8]>::len);
        let head_len = magic_lens.fold(HEAD_LEN, usize::max);
        let (head, custom) = loop {
            let head = source.bytes_at(0, head_len)?;
            let custom = declared.or_else(|| self.find_by_magic(&head)).or(default_format);
            let custom = custom.filter(|&format| self.is_custom(format));
            let compression = Compression::detect(&name, &head).filter(|&compression| {
                custom.is_none_or(|format| !is_decoded_by(format, compression, &name))
            });
            let Some(compression) = compression else { break (head, custom) };
            source.add_layer(compression)?;
            name = match source.get_member_name().filter(|_| compression == Compression::Zip) {
                Some(member_name) => member_name.to_owned(),
                None => strip_extension(&name).unwrap_or(name),
            };
            declared = self.find_declared(&name, options)?.or(declared);
        };
        let format = match custom {
            Some(_) => custom,
            None => self.choose_built_in(declared, &name, &head, options)?,
        };
        Ok((source, format))
    }

    /// The format of decompressed content that starts with `head` and that no custom format claims.
    fn choose_built_in<'a>(
        &'a self,
        declared: Option<&'a dyn InputFormat>,
        name: &Path,
        head: &[u8],
        options: &ReadOptions,
    ) -> Result<Option<&'a dyn InputFormat>> {
        // A CSV header may start with `PAR1`.
        let detected = self.find_by_magic(head).filter(|_| !is_text(head));
        match (detected, &options.format, declared) {
            (Some(detected), Some(option), Some(declared)) if declared.is_text() => {
                Err(Error::new(message!(
                    "cannot read a {} file with {} {option}",
                    detected.name(),
                    Setting::Format
                )))
            }
            (Some(_), None, _) => Ok(detected),
            (Some(_), ..) => Ok(declared),
            (None, ..) => reject_unsupported(name, head).map(|()| declared),
        }
    }

    /// The format that `options` or the extension give a file. Extensions that declare a
    /// compression are skipped, unless a custom format claims them.
    pub fn find_declared(
        &self,
        name: &Path,
        options: &ReadOptions,
    ) -> Result<Option<&dyn InputFormat>> {
        if let Some(format) = &options.format {
            return self.get_by_name(format).map(Some);
        }
        let mut names = std::iter::successors(Some(PathBuf::from(name)), |it| strip_extension(it));
        Ok(names.find_map(|name| self.find(|format| claims_name(format, &name))))
    }

    fn find_by_magic(&self, head: &[u8]) -> Option<&dyn InputFormat> {
        self.find(|format| format.magic().is_some_and(|magic| head.starts_with(magic)))
    }

    pub(super) fn is_custom(&self, format: &dyn InputFormat) -> bool {
        self.custom.iter().any(|custom| std::ptr::addr_eq(Arc::as_ptr(custom), format))
    }

    /// Returns the format that `name` selects, or an error that lists the known names.
    pub fn get_by_name(&self, name: &str) -> Result<&dyn InputFormat> {
        let lower = name.to_lowercase();
        let found = self.find(|format| format.name() == name);
        found.or_else(|| self.find(|format| format.has_extension(&lower))).ok_or_else(|| {
            Error::usage(format_args!("no input format {name:?}; the formats are {self:?}"))
        })
    }

    fn find(&self, test: impl Fn(&dyn InputFormat) -> bool) -> Option<&dyn InputFormat> {
        self.iter().rev().find(|format| test(*format))
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = &dyn InputFormat> {
        BUILT_IN.iter().map(|format| &**format).chain(self.custom.iter().map(|format| &**format))
    }
}

fn claims_name(format: &dyn InputFormat, name: &Path) -> bool {
    format.has_extension(&name.extension().unwrap_or_default().to_string_lossy().to_lowercase())
}

/// Whether a custom format decodes the `compression` of the file `name` itself, as a reader of
/// xlsx does with zip. gzip and zstd are always decoded for it.
fn is_decoded_by(format: &dyn InputFormat, compression: Compression, name: &Path) -> bool {
    match (compression, strip_extension(name)) {
        (Compression::Gzip | Compression::Zstd, _) => false,
        (_, Some(_)) if claims_name(format, name) => true,
        (_, Some(inner_name)) if claims_name(format, &inner_name) => false,
        _ => !format.is_text(),
    }
}

impl fmt::Debug for Formats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(InputFormat::name).collect::<Vec<_>>().join(", "))
    }
}
