//! A finished output as one stream, which is what `mr cat` prints.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use mr_core::format::{InputFile, ReadOptions, Source, get_output_format};
use mr_core::output::{Encoder, Encoding};
use mr_core::{Buffer, Column, Error, Field, IoContext, Result, SchemaUnion, Shape};

use crate::memory::read_ahead::compute_read_ahead_budget;
use crate::plan::input::Input;
use crate::plan::prefetch::Prefetcher;
use crate::storage::local::LOCAL;
use crate::storage::local::input_file::MAX_FINGERPRINTED_LEN;
use crate::storage::location::is_url;
use crate::storage::routing::create_storage;
use crate::storage::{Storage, listing};

const COPY_BUFFER_BYTES: usize = 256 << 10;
/// The budget from which the read-ahead of an output in an object store is derived.
const MEMORY_BYTES: u64 = 512 << 20;

/// Writes the rows that a job would read from the output at `directory`, as one stream with one
/// header. `directory` may also be a partition directory or a named output.
///
/// Text keeps its format, and record files and Parquet become CSV. The values of `name=value`
/// directories come last in each row. `out` should be buffered.
pub fn cat(directory: &Path, out: &mut impl Write) -> Result {
    let storage = &create_storage();
    storage.raise_read_ahead_budget(compute_read_ahead_budget(MEMORY_BYTES, 1));
    let (part_format, files) = listing::list_output(&**storage, directory)?;
    let input = Input::new(storage.clone(), files, ReadOptions::default());
    let encoding = match part_format.delimiter {
        Some(delimiter) => Encoding::Delimited(delimiter),
        None => get_output_format(&part_format.format)?.encoding(),
    };
    match encoding {
        Encoding::Delimited(delimiter) => write_table(storage, &input, delimiter, out),
        Encoding::Packed => write_table(storage, &input, b',', out),
        Encoding::Json | Encoding::Lines => iterate_files(&input).try_for_each(|file| {
            let is_same_format =
                file.dialect.as_ref().is_some_and(|it| it.format == part_format.format);
            if is_same_format && file.partitions.is_empty() {
                copy_file(storage, file, &[], out).map(drop)
            } else if is_same_format || encoding == Encoding::Lines {
                write_extended_lines(storage, file, encoding, out)
            } else {
                write_rows(storage, file, encoding, &mut SchemaUnion::default(), out)
            }
        }),
    }?;
    // Each read of an object is checked against the listed version.
    let mut local_files = input.files.iter().filter(|file| !is_url(&file.path));
    local_files.try_for_each(|file| check_unchanged(file).map_err(|it| it.in_file(&file.name)))
}

/// Iterates over the files of `input`, and prefetches those that follow.
fn iterate_files(input: &Input) -> impl Iterator<Item = &InputFile> {
    let prefetcher = Prefetcher::for_files(input, 0..input.files.len());
    input.files.iter().inspect(move |_| prefetcher.advance())
}

/// Fails if `file` has changed since its listing. Printed rows cannot be read again, so growth is an
/// error too, unless the fingerprint covers all listed bytes and so proves an append.
fn check_unchanged(file: &InputFile) -> Result {
    LOCAL.open_input(file)?;
    let len = LOCAL.read_metadata(&file.path).io_context("read", &file.path)?.len;
    if len != file.len && file.len > MAX_FINGERPRINTED_LEN {
        return Err(Error::new("the file grew while it was printed, and may have been rewritten"));
    }
    Ok(())
}

/// Writes the files of `input` as CSV with the union of their columns.
fn write_table(
    storage: &Arc<dyn Storage>,
    input: &Input,
    delimiter: u8,
    out: &mut impl Write,
) -> Result {
    let encoding = Encoding::Delimited(delimiter);
    let (mut schema, mut first, mut is_uniform) = (SchemaUnion::default(), None, true);
    for file in iterate_files(input) {
        let (file_columns, has_header) = read_schema(storage, file)?;
        if file_columns.is_empty() {
            continue;
        }
        let (first_file, first_has_header) = *first.get_or_insert((file, has_header));
        if has_header != first_has_header {
            return Err(Error::new(format_args!(
                "cannot match the columns of {} and {}: only one of them has a header",
                first_file.name.display(),
                file.name.display()
            )));
        }
        is_uniform &=
            schema.columns().is_empty() || have_same_names(schema.columns(), &file_columns);
        schema.add_columns(&file_columns);
    }
    let mut header = Buffer::default();
    if first.is_some_and(|(_, has_header)| has_header) {
        header = Encoder::encode_header(schema.columns(), delimiter);
        out.write_all(&header)?;
    }
    for file in iterate_files(input) {
        let is_copyable = is_uniform
            && file.partitions.is_empty()
            && file.dialect.as_ref().is_some_and(|it| it.delimiter == Some(delimiter));
        if !(is_copyable && copy_file(storage, file, &header, out)?) {
            write_rows(storage, file, encoding, &mut schema, out)?;
        }
    }
    Ok(())
}

fn create_input(storage: &Arc<dyn Storage>, file: &InputFile) -> Input {
    Input::new(storage.clone(), vec![file.clone()], ReadOptions::default())
}

/// The columns of `file`, including those of its directories, and whether it names them.
fn read_schema(storage: &Arc<dyn Storage>, file: &InputFile) -> Result<(Vec<Column>, bool)> {
    let mut scan = create_input(storage, file).open_as_rows(0, usize::MAX)?;
    Ok((scan.columns()?, scan.dialect().header))
}

fn have_same_names(left: &[Column], right: &[Column]) -> bool {
    left.iter().map(|column| &column.name).eq(right.iter().map(|column| &column.name))
}

/// Copies the decompressed bytes of `file` that follow `prefix`. Returns false, and writes
/// nothing, if the file does not start with `prefix`.
fn copy_file(
    storage: &Arc<dyn Storage>,
    file: &InputFile,
    prefix: &[u8],
    out: &mut impl Write,
) -> Result<bool> {
    let add_name = |error: Error| error.in_file(&file.name);
    let mut source = Source::open(&**storage, file).map_err(add_name)?;
    let mut buffer = source.bytes_at(0, prefix.len()).map_err(add_name)?;
    if *buffer != *prefix {
        return Ok(false);
    }
    let mut offset = prefix.len() as u64;
    loop {
        buffer.clear();
        match source.read_at(offset, COPY_BUFFER_BYTES, &mut buffer).map_err(add_name)? {
            0 => return Ok(true),
            len => offset += len as u64,
        }
        out.write_all(&buffer)?;
    }
}

/// Parses the rows of `file` and encodes them with the columns of `schema`, adding its own.
fn write_rows(
    storage: &Arc<dyn Storage>,
    file: &InputFile,
    encoding: Encoding,
    schema: &mut SchemaUnion,
    out: &mut impl Write,
) -> Result {
    let schema_indexes = schema.add_columns(&read_schema(storage, file)?.0);
    let mut indexes = vec![None; schema.columns().len()];
    for (file_index, schema_index) in schema_indexes.into_iter().enumerate() {
        indexes[schema_index] = Some(file_index);
    }
    let (encoder, mut text) = (Encoder::new(encoding, schema.columns()), Buffer::default());
    create_input(storage, file).for_each_row(Shape::Any, usize::MAX, |row| {
        text.clear();
        let fields = indexes.iter().map(|index| index.map_or(Field::NULL, |it| row.field(it)));
        encoder.encode_whole(fields, &mut text)?;
        Ok(out.write_all(&text)?)
    })
}

/// Copies each line of `file`, which is text or a JSON object, and appends the partition values.
fn write_extended_lines(
    storage: &Arc<dyn Storage>,
    file: &InputFile,
    encoding: Encoding,
    out: &mut impl Write,
) -> Result {
    let columns: Vec<Column> = file.partitions.iter().map(|(name, _)| (&**name).into()).collect();
    let values = file
        .partitions
        .iter()
        .map(|(_, value)| value.as_ref().map_or(Field::NULL, |value| Field::text(value)));
    let mut encoded = Buffer::default();
    Encoder::new(encoding, &columns).encode(values, 0, &mut encoded)?;
    // The encoder writes a separator after the fields. Here it has to precede them.
    let (fields, separator) = encoded.split_at(encoded.len().saturating_sub(1));
    let terminator: &[u8] = if encoding == Encoding::Json { b"}" } else { b"" };
    let suffix = [separator, fields, terminator, b"\n"].concat();
    create_input(storage, file).for_each_row(Shape::Line, usize::MAX, |row| {
        // A listed part is copied exactly, including a CR at the end of a line.
        let line = if file.dialect.is_some() { row.raw() } else { row.field(0).bytes };
        out.write_all(line.strip_suffix(terminator).unwrap_or(line))?;
        Ok(out.write_all(&suffix)?)
    })
}
