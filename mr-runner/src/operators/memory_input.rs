//! An input of rows that `main` supplies. The driver writes them to a record file in the work
//! directory, which its contents alone identify.

use std::cell::RefCell;
use std::io::BufWriter;
use std::path::PathBuf;
use std::rc::Rc;

use mr_core::format::{InputFile, ReadOptions, get_output_format};
use mr_core::output::{Chunk, FileSpec, Layout, Sink, Writer};
use mr_core::{IoContext, Output, Result};
use serde::Serialize;
use twox_hash::XxHash3_64;

use crate::driver::intermediates::track_temporary_file;
use crate::driver::{Driver, inputs};
use crate::plan::input::Input;
use crate::storage::{ObjectWriter, Storage, metadata_file};
use crate::sys::signals;

const FORMAT: &str = "records";
/// Stands for the file in plans and errors.
const FILE_NAME: &str = "in-memory rows";

/// Implements [`Run::input_from_rows`](crate::Run::input_from_rows).
pub fn create_memory_input(
    driver: &Driver,
    rows: impl IntoIterator<Item: Serialize>,
) -> Result<Input> {
    let storage = &driver.context.scratch.storage;
    let path = driver.list_files_with_directory(|| Ok(Vec::new()))?.1.with_extension("mrr");
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let files = driver.list_files(|| write_rows(&**storage, path, rows).map(Vec::from_iter))?;
    let read = ReadOptions { format: Some(FORMAT.into()), ..ReadOptions::default() };
    let mut input = inputs::create_input(driver, files, read)?;
    (input.opener, input.is_intermediate) = (track_temporary_file(driver, name), true);
    Ok(input)
}

/// Writes `rows` to `path`, and describes that file unless there are none.
fn write_rows(
    storage: &dyn Storage,
    path: PathBuf,
    rows: impl IntoIterator<Item: Serialize>,
) -> Result<Option<InputFile>> {
    // A resumed run finds the file of the earlier run, which was not fsynced.
    storage.remove_if_exists(&path)?;
    let layout = Layout::new(get_output_format(FORMAT)?);
    let sink = Rc::new(RefCell::new(RecordFileSink {
        layout: layout.clone(),
        file: Some(BufWriter::new(storage.create(&path).io_context("create", &path)?)),
        path: path.clone(),
        writer: None,
        fingerprint: 0,
    }));
    let mut output = Output::new(&layout, sink.clone());
    for (number, row) in (1_u64..).zip(rows) {
        output.write(&row).map_err(|error| error.context(format!("{FILE_NAME}, row {number}")))?;
    }
    output.finish()?;
    let Some(fingerprint) = sink.borrow_mut().finish()? else { return Ok(None) };
    let len = storage.read_metadata(&path).io_context("read", &path)?.len;
    let mut file = InputFile { name: FILE_NAME.into(), ..InputFile::new(path, len) };
    file.version.fingerprint = Some(fingerprint);
    Ok(Some(file))
}

/// Writes rows to one record file, and hashes them with their columns.
struct RecordFileSink {
    layout: Layout,
    path: PathBuf,
    /// `None` once it is finished.
    file: Option<BufWriter<Box<dyn ObjectWriter>>>,
    /// Created for the first rows, which determine the columns.
    writer: Option<Box<dyn Writer>>,
    fingerprint: u64,
}

impl Sink for RecordFileSink {
    fn write(&mut self, Chunk { columns, header, rows, .. }: Chunk<'_>) -> Result {
        signals::check()?;
        let file = self.file.as_mut().expect("the output is finished before its sink");
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                self.fingerprint = metadata_file::compute_fingerprint(0, &(columns, header))?;
                let encoding = self.layout.encoding();
                let spec = FileSpec { columns, header, encoding, compression: None };
                self.writer.insert(self.layout.format.open(&spec, file)?)
            }
        };
        self.fingerprint = XxHash3_64::oneshot_with_seed(self.fingerprint, rows.bytes());
        writer.write(rows, file).map(drop).map_err(|error| error.in_file(&self.path))
    }
}

impl RecordFileSink {
    /// Completes the file, and returns its fingerprint unless it has no rows.
    fn finish(&mut self) -> Result<Option<u64>> {
        let (Some(mut file), Some(mut writer)) = (self.file.take(), self.writer.take()) else {
            return Ok(None);
        };
        writer.finish(&mut file).map_err(|error| error.in_file(&self.path))?;
        let file = file.into_inner().map_err(|error| error.into_error());
        file.and_then(ObjectWriter::finish).io_context("write", &self.path)?;
        Ok(Some(self.fingerprint))
    }
}
