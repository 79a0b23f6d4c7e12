//! Resolves the format, delimiter, header and columns of a job's output.

use std::sync::Arc;

use mr_core::format::{Dialect, Records, get_output_format};
use mr_core::output::{Encoding, Layout, NamedLayout};
use mr_core::{Column, Error, Result, Setting, Shape, message};

use super::input::JobInput;
use super::output_settings::{NamedOutput, OutputSettings};
use crate::sink::options::{Target, WriteOptions};

/// What a job declares about its output, and the input from which the defaults are taken.
pub struct OutputSpec<'a> {
    pub settings: &'a OutputSettings,
    pub first_input: Option<&'a JobInput>,
    /// The dialect of the first input file.
    pub input_dialect: Option<&'a Dialect>,
}

impl OutputSpec<'_> {
    /// Returns the layout for `target`. `options` override the job's declarations. An intermediate
    /// result is in record files by default.
    pub fn resolve_layout(&self, options: &WriteOptions, target: Target) -> Result<Layout> {
        let mut layout = match (target, &options.format, &self.settings.format) {
            (Target::Scratch, _, None) => Layout::new(Arc::new(Records::INTERMEDIATE)),
            (Target::Scratch, _, Some(format)) | (_, None, Some(format)) => {
                Layout::new(format.clone())
            }
            (_, Some(name), _) => Layout::new(get_output_format(name)?),
            (_, None, None) => self.infer_layout(target)?,
        };
        layout.columns = self.settings.columns.clone();
        if target != Target::Scratch {
            if let Some(delimiter) = options.delimiter {
                set_delimiter(&mut layout, delimiter)?;
            }
            layout.partition_by = match &options.partition_by[..] {
                [] => self.settings.partition_by.clone(),
                names => names.to_vec(),
            };
            layout.header = self.has_header(layout.columns.as_deref());
        }
        let resolve_named = |named| self.resolve_named(named, &layout, options, target);
        layout.named =
            self.settings.named_outputs.iter().map(resolve_named).collect::<Result<_>>()?;
        options.check(&layout, target)?;
        Ok(layout)
    }

    /// A named output takes what it does not declare from `main`, except for the columns. That of an
    /// intermediate result is in record files, which later jobs read without loss.
    fn resolve_named(
        &self,
        named: &NamedOutput,
        main: &Layout,
        options: &WriteOptions,
        target: Target,
    ) -> Result<NamedLayout> {
        let NamedOutput { name, columns, format, compression } = named.clone();
        if target == Target::Scratch {
            let layout = Layout { columns, ..Layout::new(Arc::new(Records::INTERMEDIATE)) };
            return Ok(NamedLayout { name, layout, compression: None });
        }
        let delimiter = main.delimiter.filter(|_| format.is_none());
        let header = columns.as_deref().map_or(main.header, |it| self.has_header(Some(it)));
        let format = format.unwrap_or_else(|| main.format.clone());
        let layout = Layout { delimiter, header, columns, ..Layout::new(format) };
        Ok(NamedLayout { name, layout, compression: compression.unwrap_or(options.compress) })
    }

    /// An output has no header if the input has none and its declared `columns` have no names.
    fn has_header(&self, columns: Option<&[Column]>) -> bool {
        let is_positional = |column: &Column| column.name.parse::<usize>().is_ok();
        self.input_dialect.is_none_or(|dialect| dialect.header)
            || !columns.is_some_and(|columns| columns.iter().all(is_positional))
    }

    /// Takes the first input's format and delimiter. CSV replaces record files of an intermediate
    /// result, and any binary format on standard output.
    fn infer_layout(&self, target: Target) -> Result<Layout> {
        if self.first_input.is_none_or(|first| first.input.is_intermediate) {
            return Ok(Layout::new(get_output_format("csv")?));
        }
        // A custom input format has no writer.
        let input_format = self.input_dialect.and_then(|it| get_output_format(&it.format).ok());
        let input_format = input_format
            .filter(|it| it.encoding() != Encoding::Lines || !self.derives_table_from_output());
        let fallback = if self.settings.columns.is_some() { "csv" } else { "lines" };
        let mut layout = Layout::new(input_format.map_or_else(|| get_output_format(fallback), Ok)?);
        layout.delimiter = self.input_dialect.and_then(|dialect| dialect.delimiter);
        if target == Target::Stdout && layout.encoding() == Encoding::Packed {
            layout.format = get_output_format("csv")?;
        }
        Ok(layout)
    }

    /// Whether the job reads an earlier output as rows and writes other columns than `line`. If
    /// only the manifest selected the format `lines`, the result is CSV, which keeps their names.
    fn derives_table_from_output(&self) -> bool {
        self.settings.columns.iter().flatten().any(|column| column.name != "line")
            && self.first_input.is_some_and(|JobInput { input, shape }| {
                *shape != Shape::Line
                    && input.options.format.is_none()
                    && input.files.iter().any(|file| file.dialect.is_some())
            })
    }
}

/// Applies `WriteOptions::delimiter`. Fails if the format of `layout` has no delimiter.
fn set_delimiter(layout: &mut Layout, delimiter: u8) -> Result {
    if !delimiter.is_ascii() || b"\"\r\n".contains(&delimiter) {
        return Err(Error::usage(message!(
            "{} must be an ASCII character other than a quote or a line break",
            Setting::OutputDelimiter
        )));
    }
    if !matches!(layout.encoding(), Encoding::Delimited(_)) {
        return Err(Error::usage(message!(
            "{} applies to csv and tsv, but the output's format is {}; {}",
            Setting::OutputDelimiter,
            layout.format.name(),
            Setting::OutputFormat.set_to("csv")
        )));
    }
    layout.delimiter = Some(delimiter);
    Ok(())
}
