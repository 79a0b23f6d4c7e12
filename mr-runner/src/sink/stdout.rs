//! Concatenates a job's parts, for standard output or a single file.

use std::io::{self, Read, Write};
use std::path::Path;

use mr_core::format::RangeCursor;
use mr_core::output::Layout;
use mr_core::{IoContext, Result};

use super::compressor::Compressor;
use super::options::WriteOptions;
use super::part::{Part, require_same_columns};
use crate::storage::Storage;
use crate::sys::signals;

/// Number of bytes copied between checks for a termination signal.
const COPY_CHUNK_BYTES: u64 = 8 << 20;

/// Prints one header and then `parts`, which were written for
/// [`Target::Stdout`](crate::sink::options::Target::Stdout). A broken pipe is not an error.
pub(crate) fn print(
    storage: &dyn Storage,
    parts: &[Part],
    layout: &Layout,
    options: &WriteOptions,
) -> Result {
    concatenate_parts(
        storage,
        &mut io::stdout().lock(),
        "standard output".as_ref(),
        parts,
        layout,
        options,
    )
}

/// Writes one header and then `parts`, which have none, to `out`. Errors call it `name`.
pub(crate) fn concatenate_parts(
    storage: &dyn Storage,
    out: &mut impl Write,
    name: &Path,
    parts: &[Part],
    layout: &Layout,
    options: &WriteOptions,
) -> Result {
    require_same_columns(parts, layout)?;
    let (columns, header) = match parts.first() {
        Some(part) => (&*part.columns, part.header),
        None => (layout.columns.as_deref().unwrap_or_default(), layout.header),
    };
    // Compressed streams can be concatenated, so the header is compressed as a separate stream.
    let mut header_stream = Compressor::new(Vec::new(), options.compress)?;
    options.open_writer(layout, columns, header, header_stream.input())?;
    if !copy_stream(&mut &*header_stream.finish()?, out, name)? {
        return Ok(());
    }
    for part in parts {
        part.verify_size(storage)?;
        let reader = storage.open(&part.path).io_context("open", &part.path)?;
        let is_pipe_open = match reader.as_file() {
            // The kernel copies a local file without a buffer in this process.
            Some(mut file) => copy_stream(&mut file, out, name),
            None => copy_stream(&mut RangeCursor::new(reader, 0..part.bytes), out, name),
        }?;
        if !is_pipe_open {
            break;
        }
    }
    Ok(())
}

/// Copies `source` to `out`. Returns false if the reader has closed the pipe.
fn copy_stream(source: &mut impl Read, out: &mut impl Write, name: &Path) -> Result<bool> {
    loop {
        signals::check()?;
        match io::copy(&mut source.take(COPY_CHUNK_BYTES), out)
            .and_then(|len| out.flush().map(|()| len))
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(false),
            Ok(..COPY_CHUNK_BYTES) => return Ok(true),
            other => other.io_context("write to", name)?,
        };
    }
}
