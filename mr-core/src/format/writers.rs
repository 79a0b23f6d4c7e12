//! The built-in formats that can be written.

use std::io::Write;
use std::sync::Arc;

use crate::output::encoder::{Encoder, Encoding};
use crate::output::format::{FileSpec, OutputFormat, Writer};
use crate::output::rows::Rows;
use crate::{Error, Result};

/// A built-in format: `lines`, `csv`, `tsv`, `jsonl`, `records` or `parquet`.
pub fn get_output_format(name: &str) -> Result<Arc<dyn OutputFormat>> {
    let text = |name, extension, encoding| Arc::new(TextFormat { name, extension, encoding });
    Ok(match &*name.to_ascii_lowercase() {
        "lines" => text("lines", "txt", Encoding::Lines),
        "csv" => text("csv", "csv", Encoding::Delimited(b',')),
        "tsv" => text("tsv", "tsv", Encoding::Delimited(b'\t')),
        "jsonl" => text("jsonl", "jsonl", Encoding::Json),
        "records" | "mrr" => Arc::new(crate::format::records::Records::STORED),
        #[cfg(feature = "parquet")]
        "parquet" => Arc::new(crate::format::parquet::Parquet),
        #[cfg(not(feature = "parquet"))]
        "parquet" => {
            return Err(Error::usage("this program was built without the parquet feature"));
        }
        _ => {
            return Err(Error::usage(format_args!(
                "no output format {name:?}; use lines, csv, tsv, jsonl, records or parquet"
            )));
        }
    })
}

/// A format whose files are their encoded rows, perhaps after a header.
#[derive(Clone, Copy)]
struct TextFormat {
    name: &'static str,
    extension: &'static str,
    encoding: Encoding,
}

impl OutputFormat for TextFormat {
    fn name(&self) -> &str {
        self.name
    }

    fn extension(&self) -> &str {
        self.extension
    }

    fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn open(&self, spec: &FileSpec<'_>, out: &mut dyn Write) -> Result<Box<dyn Writer>> {
        match spec.encoding {
            Encoding::Delimited(delimiter) if spec.header && !spec.columns.is_empty() => {
                out.write_all(&Encoder::encode_header(spec.columns, delimiter))?;
            }
            Encoding::Json => spec.require_distinct_names()?,
            _ => {}
        }
        Ok(Box::new(*self))
    }
}

impl Writer for TextFormat {
    fn write(&mut self, rows: Rows<'_>, out: &mut dyn Write) -> Result<usize> {
        out.write_all(rows.bytes())?;
        Ok(rows.len())
    }
}
