//! Parsers for the values of flags.

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use mr_core::format::{Quote, RecordStart};
use regex::bytes::Regex;

/// Creates a parser of integers in `1..=max`.
pub(super) fn create_count_parser(max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max)
}

/// Parses a positive byte count, with an optional unit.
pub(super) fn parse_size(text: &str) -> Result<u64, &'static str> {
    match text.parse() {
        Ok(ByteSize(0)) => Err("the size must be at least 1 byte"),
        Ok(ByteSize(u64::MAX)) => Err("the size is too large"),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("expected a size such as 4096, 500KB, 64MiB or 1.5GiB"),
    }
}

/// Splits `text` into arguments by shell quoting rules, without expansion.
pub(super) fn parse_words(text: &str) -> Result<Box<[String]>, &'static str> {
    shlex::split(text).map(Into::into).ok_or("a quote is not closed, or a backslash comes last")
}

/// Parses a field delimiter: any character of [`parse_character`] but the double quote.
pub(super) fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match parse_character(text)? {
        b'"' => Err("a quote cannot separate fields"),
        byte => Ok(byte),
    }
}

/// Parses `none` or a character.
pub(super) fn parse_quote(text: &str) -> Result<Quote, &'static str> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(Quote::None),
        false => parse_character(text).map(Quote::Byte),
    }
}

/// Parses one ASCII character: literal, `tab`, `\t`, octal (`\001`) or hexadecimal (`\x01`).
pub(super) fn parse_character(text: &str) -> Result<u8, &'static str> {
    let byte = match text.as_bytes() {
        tab if tab == br"\t" || tab.eq_ignore_ascii_case(b"tab") => Some(b'\t'),
        [byte] => Some(*byte),
        [b'\\', _, _, _] => parse_code(&text[1..]),
        _ => None,
    };
    match byte.filter(u8::is_ascii) {
        Some(b'\r' | b'\n') => Err("a line break cannot be a delimiter, quote or escape character"),
        Some(byte) => Ok(byte),
        None => Err(r"expected one ASCII character, tab, \t, or a code such as \001 or \x01"),
    }
}

/// Parses the three characters after the backslash of `\001` or `\x01`.
fn parse_code(code: &str) -> Option<u8> {
    match code.strip_prefix('x') {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => u8::from_str_radix(code, 8).ok(),
    }
}

/// Parses `tab`, or text with the escapes `\n`, `\r`, `\t`, `\0`, `\\`, `\001` and `\x01`.
pub(super) fn parse_record_delimiter(text: &str) -> Result<String, &'static str> {
    if text.is_empty() {
        return Err("the delimiter must not be empty");
    } else if text.eq_ignore_ascii_case("tab") {
        return Ok("\t".into());
    }
    let (mut delimiter, mut rest) = (String::new(), text);
    while let Some((literal, escape)) = rest.split_once('\\') {
        let code = escape.get(..3).and_then(parse_code).filter(u8::is_ascii);
        let (character, len) = match (code, escape.chars().next()) {
            (Some(code), _) => (code.into(), 3),
            (_, Some('n')) => ('\n', 1),
            (_, Some('r')) => ('\r', 1),
            (_, Some('t')) => ('\t', 1),
            (_, Some('0')) => ('\0', 1),
            (_, Some('\\')) => ('\\', 1),
            _ => {
                return Err(
                    r"the escapes are \n, \r, \t, \0, \\ and ASCII codes such as \036 or \x1e",
                );
            }
        };
        delimiter.push_str(literal);
        delimiter.push(character);
        rest = &escape[len..];
    }
    Ok(delimiter + rest)
}

/// Compiles a regular expression that may match anywhere in a line.
pub(super) fn parse_record_start(pattern: &str) -> Result<RecordStart, regex::Error> {
    let regex = Regex::new(pattern)?;
    Ok(RecordStart::new(format!("'{pattern}'"), move |line| regex.is_match(line)))
}
