//! The names of `column=value` directories.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mr_core::{Error, Result, Setting, message};
use percent_encoding::{percent_decode, percent_encode_byte};

/// The directory value that represents NULL.
const NULL: &[u8] = b"__HIVE_DEFAULT_PARTITION__";
/// The printable characters that Hive and Spark escape.
const RESERVED_BYTES: &[u8] = b"\"#%'*/:=?\\{[]^";
/// The maximum length of a file name on common filesystems, in bytes.
const MAX_NAME_BYTES: usize = 255;

/// Appends the name of the directory for `value` in `column`.
pub fn push_directory(column: &str, value: Option<&[u8]>, path: &mut Vec<u8>) -> Result {
    let start = path.len();
    // Listings skip a name that starts with a dot.
    let undotted = column.strip_prefix('.').inspect(|_| push_escaped(b'.', path));
    escape(undotted.unwrap_or(column).as_bytes(), path);
    path.push(b'=');
    match value {
        None => path.extend_from_slice(NULL),
        // Readers recognize these strings as NULL before they unescape.
        Some(text) if text == NULL || text.eq_ignore_ascii_case(b"null") => {
            push_escaped(text[0], path);
            path.extend_from_slice(&text[1..]);
        }
        Some(text) => escape(&text[..text.len().min(MAX_NAME_BYTES)], path),
    }
    if path.len() - start > MAX_NAME_BYTES {
        return Err(Error::new(message!(
            "{} {column}: the name of directory {}... is over the limit of \
             {MAX_NAME_BYTES} bytes",
            Setting::PartitionBy,
            String::from_utf8_lossy(&path[start..][..60])
        )));
    }
    Ok(())
}

/// Percent-encodes what `escapePathName` of Hive and Spark does, and bytes that are not UTF-8.
/// Spark decodes each `%XX` as one character, so it would misread encoded UTF-8.
fn escape(text: &[u8], path: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            if byte.is_ascii_control() || RESERVED_BYTES.contains(&byte) {
                push_escaped(byte, path);
            } else {
                path.push(byte);
            }
        }
        chunk.invalid().iter().for_each(|&byte| push_escaped(byte, path));
    }
}

fn push_escaped(byte: u8, path: &mut Vec<u8>) {
    path.extend_from_slice(percent_encode_byte(byte).as_bytes());
}

/// The columns given by `name=value` directories from `base`, itself included, down to `file`.
/// If a name repeats, the innermost directory applies.
pub fn parse_partitions(base: &Path, file: &Path) -> Vec<(String, Option<Vec<u8>>)> {
    let Some(relative_directory) = file.strip_prefix(base).ok().and_then(Path::parent) else {
        return Vec::new();
    };
    let mut columns: Vec<(String, _)> = Vec::new();
    let directories = base.file_name().into_iter().chain(relative_directory);
    for (name, value) in directories.filter_map(|name| split_name(name.as_bytes())) {
        let name = decode_name(name);
        columns.retain(|(earlier, _)| *earlier != name);
        columns.push((name, (value != NULL).then(|| percent_decode(value).collect())));
    }
    columns
}

/// Splits `name=value` at the first `=`.
pub fn split_name(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = name.iter().position(|&byte| byte == b'=').filter(|&index| index > 0)?;
    Some((&name[..equals], &name[equals + 1..]))
}

/// Percent-decodes `text`, unless the result is not UTF-8: distinct names must stay distinct.
pub fn decode_name(text: &[u8]) -> String {
    percent_decode(text).decode_utf8().unwrap_or_else(|_| String::from_utf8_lossy(text)).into()
}
