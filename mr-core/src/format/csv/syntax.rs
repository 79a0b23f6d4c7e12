//! The lexical rules of a delimited file, and the decoding of one field.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::format::request::{Quote, ReadOptions};
use crate::{Buffer, Error, Result, Setting, message};

/// The bytes that structure a delimited file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Syntax {
    /// The byte between fields.
    pub delimiter: u8,
    /// Spaces after a delimiter are not part of the field.
    pub is_padded: bool,
    /// The byte that opens and closes a quoted field.
    pub quote: Option<u8>,
    /// The byte that escapes the next byte. It is never equal to `quote`.
    pub escape: Option<u8>,
    /// A line that starts with this prefix, outside a record, is a comment.
    pub comment: Option<String>,
}

impl Syntax {
    /// The syntax of RFC 4180 with `delimiter`, overridden by `ReadOptions::quote`,
    /// `ReadOptions::escape` and `ReadOptions::comment`. It is not validated.
    pub fn new(delimiter: u8, options: &ReadOptions) -> Self {
        let quote = match options.quote {
            None => Some(b'"'),
            Some(Quote::Byte(quote)) => Some(quote),
            Some(Quote::None) => None,
        };
        let escape = options.escape.filter(|&escape| Some(escape) != quote);
        Self { delimiter, is_padded: false, quote, escape, comment: options.comment.clone() }
    }

    /// Returns a usage error if one byte has two roles.
    pub fn validate(&self) -> Result {
        let roles = [
            (message!("a line end"), Some(b'\n')),
            (message!("a line end"), Some(b'\r')),
            (message!("the quote ({})", Setting::Quote), self.quote),
            (message!("the escape character ({})", Setting::Escape), self.escape),
            (message!("the delimiter ({})", Setting::Delimiter), Some(self.delimiter)),
        ];
        for (index, (role, byte)) in roles.iter().enumerate() {
            let earlier = roles[..index].iter().find(|(_, other)| other == byte);
            if let (Some(byte), Some((other_role, _))) = (*byte, earlier) {
                let byte = char::from(byte);
                return Err(Error::usage(message!(
                    "{} cannot be {byte:?}, which is {}",
                    role,
                    other_role
                )));
            }
        }
        match self.comment.as_deref().map(str::as_bytes) {
            Some(&[byte]) if Some(byte) == self.quote => Err(Error::usage(message!(
                "the comment prefix ({}) cannot be the quote ({})",
                Setting::Comment,
                Setting::Quote
            ))),
            Some(prefix)
                if prefix.is_empty() || memchr::memchr2(b'\n', b'\r', prefix).is_some() =>
            {
                Err(Error::usage(message!(
                    "the comment prefix ({}) cannot be empty or contain a line end",
                    Setting::Comment
                )))
            }
            _ => Ok(()),
        }
    }

    /// The escape character, if the syntax is that of a PostgreSQL or MySQL text dump.
    fn get_dump_escape(&self) -> Option<u8> {
        self.escape.filter(|_| self.quote.is_none())
    }

    /// Whether the line at the start of `text` is a comment or PostgreSQL's end marker `\.`.
    #[inline]
    pub fn is_comment(&self, text: &[u8]) -> bool {
        self.comment.as_ref().is_some_and(|prefix| text.starts_with(prefix.as_bytes()))
            || self.get_dump_escape().is_some_and(
                |escape| matches!(*text, [first, b'.', b'\n' | b'\r', ..] if first == escape),
            )
    }

    /// Whether `field` is `\N`, the NULL of a text dump.
    pub fn is_null_marker(&self, field: &[u8]) -> bool {
        self.get_dump_escape().is_some_and(|escape| field == [escape, b'N'])
    }

    /// Whether `text[index]` ends a line, disregarding quotes and a preceding escape character.
    /// MySQL escapes only the LF of a CRLF in a value, so a CR before an escaped LF is data.
    #[inline]
    pub fn is_line_end(&self, text: &[u8], index: usize) -> bool {
        match text[index..] {
            [b'\r', next, b'\n', ..] => Some(next) != self.escape,
            [b'\r' | b'\n', ..] => true,
            _ => false,
        }
    }

    /// Returns the text after the closing quote of `field`, without padding. `None` if the field
    /// does not start with a quote, or that quote is not closed.
    fn find_trailer<'a>(&self, field: &'a [u8]) -> Option<&'a [u8]> {
        let field = if self.is_padded { field.trim_ascii_start() } else { field };
        let quote = self.quote?;
        let mut rest = field.strip_prefix(&[quote])?;
        loop {
            rest = match *rest {
                [] => return None,
                [first, second, ref tail @ ..]
                    if Some(first) == self.escape || [first, second] == [quote; 2] =>
                {
                    tail
                }
                [first, ref tail @ ..] if first == quote => {
                    return Some(&tail[tail.iter().take_while(|&&byte| byte == b' ').count()..]);
                }
                [_, ref tail @ ..] => tail,
            };
        }
    }

    /// Whether `field` is enclosed in quotes, with every quote inside doubled or escaped.
    pub fn is_quoted(&self, field: &[u8]) -> bool {
        self.find_trailer(field).is_some_and(<[u8]>::is_empty)
    }

    /// Whether `field` is unquoted text of TSV although it starts with a quote, such as
    /// `"Night" Shift`. A separator or a backslash in it indicates malformed quoting instead.
    pub fn has_literal_leading_quote(&self, field: &[u8]) -> bool {
        self.delimiter == b'\t'
            && self.find_trailer(field).is_some_and(|trailer| !trailer.is_empty())
            && !field.iter().any(|byte| b"\t\n\r\\".contains(byte))
    }

    /// Whether a row that consists of such bytes is blank.
    pub fn is_filler(&self, byte: u8) -> bool {
        byte == self.delimiter || byte.is_ascii_whitespace()
    }

    /// Whether only spaces precede the next field boundary in `bytes`.
    pub fn meets_boundary<'a>(&self, mut bytes: impl Iterator<Item = &'a u8>) -> bool {
        let next = bytes.find(|&&byte| byte != b' ');
        next.is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
    }

    /// Whether more than spaces follow a closing quote at any of the positions in `trailers`.
    pub fn breaks_quotes(&self, text: &[u8], trailers: &[u32]) -> bool {
        trailers.iter().any(|&at| !self.meets_boundary(text[at as usize..].iter()))
    }

    /// Returns the range of a field without padding and quotes, and whether it was quoted.
    #[inline]
    pub fn strip_field(
        &self,
        text: &[u8],
        Range { mut start, mut end }: Range<usize>,
    ) -> (Range<usize>, bool) {
        while self.is_padded && text[start] == b' ' {
            start += 1;
        }
        if Some(text[start]) != self.quote || end - start < 2 {
            return (start..end, false);
        }
        while text[end - 1] == b' ' {
            end -= 1;
        }
        (start + 1..(end - 1).max(start + 1), true)
    }

    /// Appends the value of the field `text[field]` to `output`: without padding and quotes, and
    /// with escape sequences decoded. `text[field.end]` is the field's separator.
    pub fn decode_field(&self, text: &[u8], field: Range<usize>, output: &mut Buffer) {
        let (range, is_quoted) = self.strip_field(text, field);
        let mut rest = &text[range];
        let quote = self.quote.filter(|_| is_quoted);
        let Some((first, second)) = quote.or(self.escape).zip(self.escape.or(quote)) else {
            return output.append(rest);
        };
        while let Some(index) = memchr::memchr2(first, second, rest) {
            output.append(&rest[..index]);
            let (byte, len) = match rest[index..] {
                [byte, ..] if Some(byte) == quote => (byte, 2),
                _ => self.decode_escape(&rest[index..]),
            };
            output.push(byte);
            rest = rest.get(index + len..).unwrap_or_default();
        }
        output.append(rest);
    }

    /// Returns the value and the length of the escape sequence at the start of `text`.
    fn decode_escape(&self, text: &[u8]) -> (u8, usize) {
        let (escape, Some(&next)) = (text[0], text.get(1)) else { return (text[0], 1) };
        if [escape, self.delimiter, b'\n', b'\r'].contains(&next) || Some(next) == self.quote {
            return (next, 2);
        }
        // Writers that quote do not all escape the escape character, as in "C:\temp".
        if self.quote.is_some() {
            return (escape, 1);
        }
        let parse_digits = |start: usize, max_count: usize, radix: u32| {
            let digits = text[start..]
                .iter()
                .take(max_count)
                .map_while(|&byte| char::from(byte).to_digit(radix));
            let (value, len) =
                digits.fold((0, start), |(value, len), digit| (value * radix + digit, len + 1));
            (value as u8, len)
        };
        match next {
            // MySQL writes NUL as \0 even before a digit, and PostgreSQL never writes octal.
            b'0' => (0, 2),
            b'1'..=b'7' => parse_digits(1, 3, 8),
            b'x' if text.get(2).is_some_and(u8::is_ascii_hexdigit) => parse_digits(2, 2, 16),
            b'b' => (0x08, 2),
            b'f' => (0x0C, 2),
            b'n' => (b'\n', 2),
            b'r' => (b'\r', 2),
            b't' => (b'\t', 2),
            b'v' => (0x0B, 2),
            b'Z' => (0x1A, 2),
            other => (other, 2),
        }
    }
}
