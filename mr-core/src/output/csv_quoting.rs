//! Quoting of CSV output: that of RFC 4180, and additional quotes for a row that a reader would
//! otherwise skip or alter.
//!
//! | Row | Would be read as | Written as |
//! |---|---|---|
//! | `,` | Blank padding | `"",` |
//! | `# a,b` or `##a,b` | A comment above the table | `"# a",b` |
//! | A byte-order mark, then `a,b` | `a,b` | The first field in quotes |
//! | `city,n`, equal to the header | A repeated header | `city,"n"` |

use super::byte_search::contains_any;
use crate::Buffer;
use crate::number::grammar::scan_number;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The delimiters that a reader tries when none is declared.
const DETECTED_DELIMITERS: [u8; 5] = *b"\x01,;\t|";

/// Returns the bytes that a field can contain only inside quotes.
#[inline]
pub fn get_special_bytes(delimiter: u8) -> [u8; 4] {
    [delimiter, b'"', b'\n', b'\r']
}

/// Appends `text` in quotes, followed by `delimiter`.
pub fn append_quoted(mut text: &[u8], delimiter: u8, out: &mut Buffer) {
    out.push(b'"');
    while let Some(index) = memchr::memchr(b'"', text) {
        out.append(&text[..=index]);
        out.push(b'"');
        text = &text[index + 1..];
    }
    out.append(text);
    out.append(&[b'"', delimiter]);
}

/// Whether [`terminate_row`] may have to quote a row that starts with `first_byte`.
pub fn may_need_quotes(first_byte: u8, delimiter: u8) -> bool {
    first_byte.is_ascii_whitespace() || [delimiter, b'#', BYTE_ORDER_MARK[0]].contains(&first_byte)
}

/// Replaces the last delimiter of the row `out[start..]` with a line feed, and quotes the first
/// field if a reader would otherwise skip or alter the row.
pub fn terminate_row(start: usize, delimiter: u8, out: &mut Buffer) {
    let end = out.len() - 1;
    out[end] = b'\n';
    let needs_quotes = match &out[start..end] {
        [b'#', b'#' | b' ', ..] => true,
        // A line such as `#CHROM` is read as a row if it has the field count of the table.
        row @ [b'#', ..] => contains_any(row, *b"\n\r"),
        row => {
            row.starts_with(BYTE_ORDER_MARK)
                || row.iter().all(|&byte| byte == delimiter || byte.is_ascii_whitespace())
        }
    };
    if needs_quotes {
        quote_first_field(start, delimiter, out);
    }
}

/// Quotes the first field of the terminated row `out[start..]`. That field must be unquoted.
fn quote_first_field(start: usize, delimiter: u8, out: &mut Buffer) {
    let end = out.len();
    let field_end = (start..end).find(|&index| out[index] == delimiter).unwrap_or(end - 1);
    // The quoted field is built after the row, and then rotated into position.
    out.push(b'"');
    for index in start..field_end {
        let byte = out[index];
        out.append(&[byte; 2][..1 + usize::from(byte == b'"')]);
    }
    out.push(b'"');
    out[field_end..].rotate_left(end - field_end);
    out.copy_within(field_end.., start);
    out.truncate(out.len() - (field_end - start));
}

/// The lines that the column names of a table are written as, each with its line feed.
#[derive(Clone, Debug)]
pub struct HeaderLines {
    /// The header.
    pub header: Buffer,
    /// A data row whose values equal the names, in minimal quoting.
    pub plain_row: Buffer,
    /// What is written instead of `plain_row`: the header, with its last unquoted field quoted.
    pub data_row: Buffer,
}

impl HeaderLines {
    /// Encodes `names`, which must not be empty.
    pub fn new(names: &[&str], delimiter: u8) -> Self {
        let is_special =
            |index: usize| contains_any(names[index].as_bytes(), get_special_bytes(delimiter));
        // A reader infers the delimiter, and padding after it, from the header.
        let is_quoted_in_header = |index: usize| {
            is_special(index)
                || index > 0 && names[index].starts_with(' ')
                || names.len() == 1 && contains_any(names[0].as_bytes(), DETECTED_DELIMITERS)
        };
        let encode_line = |is_quoted: &dyn Fn(usize) -> bool| {
            let mut line = Buffer::default();
            for (index, name) in names.iter().enumerate() {
                if is_quoted(index) {
                    append_quoted(name.as_bytes(), delimiter, &mut line);
                } else {
                    line.append(name.as_bytes());
                    line.push(delimiter);
                }
            }
            terminate_row(0, delimiter, &mut line);
            line
        };
        let last_unquoted = (0..names.len()).rfind(|&index| !is_quoted_in_header(index));
        Self {
            header: encode_line(&is_quoted_in_header),
            plain_row: encode_line(&is_special),
            data_row: encode_line(&|it| is_quoted_in_header(it) || Some(it) == last_unquoted),
        }
    }
}

/// Whether a reader skips rows that repeat a header with these `names`. A data row can plausibly
/// equal a header that has one name, or only numbers.
pub fn is_distinctive_header(names: &[impl AsRef<str>]) -> bool {
    let is_word = |name: &str| !name.is_empty() && scan_number(name.as_bytes()).is_none();
    names.len() > 1 && names.iter().any(|name| is_word(name.as_ref()))
}
