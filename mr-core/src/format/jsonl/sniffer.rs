//! Decides from a file's head whether it is JSON, and whether its records are lines.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// The number of leading bytes that [`is_document_stream`] examines.
pub(super) const HEAD_LEN: usize = 16 << 10;

/// Whether a file of unknown format that starts with `head` is JSON. A table whose first column
/// holds JSON is not.
pub fn is_json(head: &[u8]) -> bool {
    // This decodes UTF-16 with a byte-order mark, too.
    let text = encoding_rs::UTF_8.decode(head).0;
    let text = text.as_bytes().trim_ascii_start();
    let mut values = Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    starts_with_key(text.strip_prefix(b"[").unwrap_or(text))
        && match values.next() {
            Some(Ok(_)) => {
                let rest = &text[values.byte_offset()..];
                let next = rest.iter().find(|&&byte| byte != b' ');
                matches!(next, None | Some(b'\r' | b'\n' | b'{' | b'['))
            }
            // The first record is long or bad, or has a `NaN`.
            _ => true,
        }
}

/// Whether `text` starts like `{"key":`.
fn starts_with_key(text: &[u8]) -> bool {
    let Some(rest) = text.trim_ascii_start().strip_prefix(b"{") else { return false };
    let mut keys = Deserializer::from_slice(rest).into_iter::<String>();
    matches!(keys.next(), Some(Ok(_)))
        && rest[keys.byte_offset()..].trim_ascii_start().starts_with(b":")
}

/// Whether a JSON file that starts with `head` holds arrays or objects that are not one to a line.
/// `is_complete` says that the file ends with `head`.
pub(super) fn is_document_stream(head: &[u8], is_complete: bool) -> bool {
    let head = head.trim_ascii_start();
    let mut lines: Vec<_> = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).collect();
    if !is_complete {
        lines.pop();
    }
    lines.retain(|line| !line.is_empty());
    let is_braced = |line: &&[u8]| line.starts_with(b"{") && line.ends_with(b"}");
    if lines.len() > 1
        && lines.iter().all(is_braced)
        && parse_values(lines[0], true).is_some_and(|values| values.len() == 1)
    {
        return false;
    }
    match parse_values(head, is_complete) {
        // An array before objects is a bad first line.
        Some(values) if head.starts_with(b"[") => !values.iter().any(|it| it.starts_with(b"{")),
        Some(values) => {
            let is_multiline = values.iter().any(|value| value.contains(&b'\n'));
            let has_record_line = lines.iter().any(|line| values.contains(line));
            head.starts_with(b"{") && (is_multiline || values.len() > 1 && !has_record_line)
        }
        // With a syntax error in the head, the majority of its lines decides.
        None => {
            let is_record_like = |line: &&&[u8]| {
                line.starts_with(b"{") && !line.ends_with(b",") && !line.ends_with(b"{")
            };
            let starts_document = match head.strip_prefix(b"[") {
                Some(rest) => rest.trim_ascii_start().starts_with(b"{"),
                None => lines.len() > 1 && starts_with_key(head) && !is_braced(&lines[0]),
            };
            starts_document && 2 * lines.iter().filter(is_record_like).count() < lines.len().max(1)
        }
    }
}

/// The top-level values of `text`, or `None` if it is not valid JSON. Unless `is_complete`, the
/// last value may be a prefix of one.
fn parse_values(text: &[u8], is_complete: bool) -> Option<Vec<&[u8]>> {
    // A truncated number, as in `1e`, is a syntax error for serde_json.
    let is_numeric = |byte: &&u8| !is_complete && b"0123456789+-.eE".contains(byte);
    let text = &text[..text.len() - text.iter().rev().take_while(is_numeric).count()];
    let mut stream = Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    let (mut values, mut start) = (Vec::new(), 0);
    while let Some(result) = stream.next() {
        let end = match result {
            Ok(_) => stream.byte_offset(),
            Err(error) if error.is_eof() && !is_complete => text.len(),
            Err(_) => return None,
        };
        values.push(text[start..end].trim_ascii_start());
        start = end;
    }
    Some(values)
}
