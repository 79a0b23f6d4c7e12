//! Writes text records that are not lines as they were read, for the jobs that copy records.

use std::io::Write;
use std::sync::Arc;

use mr_runner::format::{Fields, FileSpec, OutputFormat, RecordStart, Rows, Writer};
use mr_runner::{Error, Input, Job, Result, Setting, message};

/// Returns what ends each record of `input` in a text, unless its records are lines or rows.
pub(crate) fn get_record_terminator(input: &Input) -> Option<&str> {
    let options = input.read_options();
    options.record_delimiter.as_deref().or(options.record_start.as_ref().map(|_| "\n"))
}

/// Plain text from which the input's options read the same records. Any other record is an error.
#[derive(Clone)]
pub(crate) struct TextRecordFormat {
    terminator: String,
    record_start: Option<RecordStart>,
    /// Whether a record that `record_start` does not match can only be the first of the output.
    allows_leading_text: bool,
    /// The current record and its terminator.
    buffer: Vec<u8>,
}

impl TextRecordFormat {
    /// Returns the format for a copy of `input`, unless its records are lines or rows.
    /// `preserves_order` says whether they are written in their order.
    pub fn from_input(input: &Input, preserves_order: bool) -> Option<Self> {
        Some(Self {
            terminator: get_record_terminator(input)?.to_owned(),
            record_start: input.read_options().record_start.clone(),
            allows_leading_text: preserves_order && input.file_count() == 1,
            buffer: Vec::new(),
        })
    }

    /// Returns the reason why `record` would not be read back, if there is one.
    fn find_ambiguity(&self, record: &[u8]) -> Option<&'static str> {
        match &self.record_start {
            Some(start) => {
                let first_line = record.split(|&byte| byte == b'\n').next().unwrap_or_default();
                (!self.allows_leading_text && !start.is_match(first_line)).then_some(
                    "precedes the first match in its file, and could join another record",
                )
            }
            None => (memchr::memmem::find(&self.buffer, self.terminator.as_bytes())
                != Some(record.len()))
            .then_some("would be cut short by the delimiter after it"),
        }
    }
}

/// Makes `format`, if there is one, the default for the output of `job`.
pub(crate) fn set_default_format<R>(job: Job<R>, format: Option<TextRecordFormat>) -> Job<R> {
    match format {
        Some(format) => job.output_format(Arc::new(format)),
        None => job,
    }
}

impl OutputFormat for TextRecordFormat {
    fn name(&self) -> &str {
        "lines"
    }

    fn extension(&self) -> &str {
        "txt"
    }

    fn is_concatenable(&self) -> bool {
        true
    }

    fn open(&self, spec: &FileSpec<'_>, _: &mut dyn Write) -> Result<Box<dyn Writer>> {
        if spec.columns.len() > 1 {
            return Err(Error::usage(message!(
                "cannot write {} columns as text records: {}",
                spec.columns.len(),
                Setting::OutputFormat.set_to("jsonl")
            )));
        }
        Ok(Box::new(self.clone()))
    }
}

impl Writer for TextRecordFormat {
    fn write(&mut self, rows: Rows<'_>, out: &mut dyn Write) -> Result<usize> {
        const MAX_QUOTED_BYTES: usize = 40;
        for record in rows.iter().flat_map(Fields::new).map(|field| field.bytes) {
            record.clone_into(&mut self.buffer);
            self.buffer.extend_from_slice(self.terminator.as_bytes());
            if let Some(cause) = self.find_ambiguity(record) {
                let head = String::from_utf8_lossy(&record[..record.len().min(MAX_QUOTED_BYTES)]);
                return Err(Error::new(message!(
                    "cannot write the record that starts with {head:?} as plain text: it {cause}; {}",
                    Setting::OutputFormat.set_to("jsonl")
                )));
            }
            out.write_all(&self.buffer)?;
        }
        Ok(rows.len())
    }
}
