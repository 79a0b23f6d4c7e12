//! Types and schemas as SQL text, in the syntax of DuckDB and Spark.
//!
//! No dialect of `sqlparser` accepts the nested types of both, so only its tokens are used.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sqlparser::ast::Ident;
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::resolver::search_names;
use super::{Column, Type};
use crate::{ColumnPath, Error, Result};

/// Maximum nesting depth of a parsed type.
const MAX_DEPTH: usize = 32;
/// The fractional-second digits of a temporal type whose name has no precision.
const DEFAULT_DIGITS: u8 = 6;

/// Each type with its names, of which the first is displayed.
const TYPE_NAMES: &[(Type, &[&str])] = &[
    (Type::Any, &["ANY"]),
    (Type::Null, &["NULL", "VOID"]),
    (Type::Text, &["VARCHAR", "TEXT", "STRING", "CHAR", "CHARACTER", "CHARACTER VARYING"]),
    (Type::Bytes, &["BLOB", "BINARY", "VARBINARY", "BYTEA", "BYTES"]),
    (Type::Bool, &["BOOLEAN", "BOOL"]),
    (Type::Int(8), &["TINYINT", "INT1", "BYTE"]),
    (Type::Int(16), &["SMALLINT", "INT2", "INT16", "SHORT"]),
    (Type::Int(32), &["INTEGER", "INT", "INT4", "INT32"]),
    (Type::Int(64), &["BIGINT", "INT8", "INT64", "LONG"]),
    (Type::Int(128), &["HUGEINT", "INT128"]),
    (Type::UInt(8), &["UTINYINT", "UINT8"]),
    (Type::UInt(16), &["USMALLINT", "UINT16"]),
    (Type::UInt(32), &["UINTEGER", "UINT32"]),
    (Type::UInt(64), &["UBIGINT", "UINT64"]),
    (Type::UInt(128), &["UHUGEINT", "UINT128"]),
    (Type::Float(16), &["FLOAT16"]),
    (Type::Float(32), &["FLOAT", "REAL", "FLOAT4", "FLOAT32"]),
    (Type::Float(64), &["DOUBLE", "DOUBLE PRECISION", "FLOAT8", "FLOAT64"]),
    (Type::Decimal { precision: 18, scale: 3 }, &["DECIMAL", "NUMERIC", "DEC"]),
    (Type::Date, &["DATE"]),
    (
        Type::Timestamp { digits: DEFAULT_DIGITS, utc: false },
        &["TIMESTAMP", "DATETIME", "TIMESTAMP_NTZ", "TIMESTAMP_US"],
    ),
    (Type::Timestamp { digits: DEFAULT_DIGITS, utc: true }, &["TIMESTAMPTZ", "TIMESTAMP_LTZ"]),
    (Type::Timestamp { digits: 0, utc: false }, &["TIMESTAMP_S"]),
    (Type::Timestamp { digits: 3, utc: false }, &["TIMESTAMP_MS"]),
    (Type::Timestamp { digits: 9, utc: false }, &["TIMESTAMP_NS"]),
    (Type::Time { digits: DEFAULT_DIGITS, utc: false }, &["TIME"]),
    (Type::Time { digits: DEFAULT_DIGITS, utc: true }, &["TIMETZ"]),
    (Type::Duration { digits: DEFAULT_DIGITS }, &["INTERVAL", "DURATION"]),
    (Type::CalendarInterval, &["CALENDAR_INTERVAL"]),
    (Type::Uuid, &["UUID"]),
    (Type::Json, &["JSON", "JSONB"]),
];

/// The declared types of some of an input's columns, for `ReadOptions::schema`.
///
/// ```
/// use mr_core::{Schema, Type};
///
/// let schema: Schema = r#"id bigint, "zip code" varchar, tags text[]"#.parse()?;
/// assert_eq!(schema.find_type("ID"), Some(Type::Int(64)));
/// assert_eq!(schema.to_string(), r#"id BIGINT, "zip code" VARCHAR, tags VARCHAR[]"#);
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema(Vec<Column>);

impl Schema {
    /// Returns the declared columns.
    pub fn columns(&self) -> &[Column] {
        &self.0
    }

    /// Returns the declared type of the column or [path](ColumnPath) `name`, ignoring letter case.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        match search_names(self.0.iter().map(|column| &*column.name), name) {
            Some(index) => Some(self.0[index].data_type),
            None if self.0.is_empty() || !name.contains('.') => None,
            None => Some(ColumnPath::resolve(&self.0, name).ok()??.data_type()),
        }
    }
}

impl FromIterator<Column> for Schema {
    fn from_iter<I: IntoIterator<Item = Column>>(columns: I) -> Self {
        Self(columns.into_iter().collect())
    }
}

/// Parses `NAME TYPE, ...`.
impl FromStr for Schema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        TypeParser::parse_all(text, |parser| parser.parse_columns(0)).map(Self)
    }
}

impl Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        format_columns(&self.0, f)
    }
}

/// Parses a name such as `bigint`, `DECIMAL(9, 2)`, `VARCHAR[]` or `struct<a: int>`.
impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        TypeParser::parse_all(text, |parser| parser.parse_type(0))
    }
}

/// Writes the type's SQL name, such as `BIGINT`, `TIMESTAMPTZ(3)` or `STRUCT(a VARCHAR[])`.
impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Timestamp { digits, .. }
            | Self::Time { digits, .. }
            | Self::Duration { digits }
                if digits != DEFAULT_DIGITS =>
            {
                write!(f, "{}({digits})", self.with_digits(DEFAULT_DIGITS))
            }
            Self::List(element) => write!(f, "{element}[]"),
            Self::Struct(fields) => {
                write!(f, "STRUCT({})", fmt::from_fn(|f| format_columns(fields, f)))
            }
            Self::Map { key, value } => write!(f, "MAP({key}, {value})"),
            _ => match TYPE_NAMES.iter().find(|(data_type, _)| data_type == self) {
                Some((_, names)) => f.write_str(names[0]),
                None => write!(f, "{self:?}"),
            },
        }
    }
}

impl Type {
    /// Replaces the fractional-second digits of a temporal type.
    pub(super) fn with_digits(self, digits: u8) -> Self {
        match self {
            Self::Timestamp { utc, .. } => Self::Timestamp { digits, utc },
            Self::Time { utc, .. } => Self::Time { digits, utc },
            Self::Duration { .. } => Self::Duration { digits },
            other => other,
        }
    }
}

fn format_columns(columns: &[Column], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (index, Column { name, data_type, .. }) in columns.iter().enumerate() {
        let is_plain = name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let name = if is_plain { Ident::new(name) } else { Ident::with_quote('"', name) };
        write!(f, "{}{name} {data_type}", if index > 0 { ", " } else { "" })?;
    }
    Ok(())
}

/// A recursive-descent parser. Its tokens are in reverse order.
struct TypeParser(Vec<Token>);

impl TypeParser {
    fn parse_all<T>(text: &str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let tokens = Tokenizer::new(&GenericDialect, text).tokenize().map_err(Error::usage)?;
        let split_token = |token| match token {
            Token::Whitespace(_) => vec![],
            Token::ShiftRight => vec![Token::Gt; 2],
            other => vec![other],
        };
        let mut parser = Self(tokens.into_iter().rev().flat_map(split_token).collect());
        let parsed = parse(&mut parser)?;
        if parser.0.is_empty() { Ok(parsed) } else { Err(parser.create_error("a comma")) }
    }

    fn create_error(&self, expected: &str) -> Error {
        let found = self.0.last().map_or("the end".to_owned(), |token| format!("`{token}`"));
        Error::usage(format_args!("expected {expected}, found {found}"))
    }

    fn consume_token(&mut self, expected: &Token) -> bool {
        self.0.pop_if(|token| token == expected).is_some()
    }

    fn expect_token(&mut self, expected: &Token) -> Result {
        let is_found = self.consume_token(expected);
        if is_found { Ok(()) } else { Err(self.create_error(&format!("`{expected}`"))) }
    }

    /// Consumes all of the space-separated `words`, or none.
    fn consume_words(&mut self, words: &str) -> bool {
        let mut tokens = self.0.iter().rev();
        let is_found = words.split(' ').all(|word| {
            matches!(tokens.next(), Some(Token::Word(it)) if it.value.eq_ignore_ascii_case(word))
        });
        if is_found {
            self.0.truncate(tokens.len());
        }
        is_found
    }

    fn parse_columns(&mut self, depth: usize) -> Result<Vec<Column>> {
        let mut columns = Vec::<Column>::new();
        while columns.is_empty() || self.consume_token(&Token::Comma) {
            let name = self.parse_name()?;
            if columns.iter().any(|column| column.name == name) {
                return Err(Error::usage(format_args!("column {name:?} is declared twice")));
            }
            self.consume_token(&Token::Colon);
            let data_type = self.parse_type(depth).map_err(|error| error.in_column(&name))?;
            columns.push(Column::new(name, data_type));
        }
        Ok(columns)
    }

    fn parse_name(&mut self) -> Result<String> {
        let mut segments = Vec::new();
        while segments.is_empty() || self.consume_token(&Token::Period) {
            segments.push(match self.0.last() {
                Some(Token::Word(word)) => word.value.clone(),
                Some(Token::Number(text, _) | Token::SingleQuotedString(text)) => text.clone(),
                _ => return Err(self.create_error("a column name")),
            });
            self.0.pop();
        }
        Ok(segments.join("."))
    }

    fn parse_type(&mut self, mut depth: usize) -> Result<Type> {
        let check_depth = |depth| match depth {
            ..=MAX_DEPTH => Ok(()),
            _ => Err(Error::usage(format_args!("a type has more than {MAX_DEPTH} levels"))),
        };
        check_depth(depth)?;
        let mut data_type = if self.consume_words("STRUCT") {
            Type::structure(self.parse_bracketed(|parser| parser.parse_columns(depth + 1))?)
        } else if self.consume_words("ARRAY") || self.consume_words("LIST") {
            Type::list(self.parse_bracketed(|parser| parser.parse_type(depth + 1))?)
        } else if self.consume_words("MAP") {
            self.parse_bracketed(|parser| {
                let key = parser.parse_type(depth + 1)?;
                parser.expect_token(&Token::Comma)?;
                Ok(Type::map(key, parser.parse_type(depth + 1)?))
            })?
        } else {
            self.parse_scalar_type()?
        };
        while self.consume_token(&Token::LBracket) {
            depth += 1;
            check_depth(depth)?;
            self.expect_token(&Token::RBracket)?;
            data_type = Type::list(data_type);
        }
        Ok(data_type)
    }

    /// Calls `parse` between `(` and `)`, or between `<` and `>`.
    fn parse_bracketed<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let closing = match self.consume_token(&Token::Lt) {
            true => Token::Gt,
            false => self.expect_token(&Token::LParen).map(|()| Token::RParen)?,
        };
        let parsed = parse(self)?;
        self.expect_token(&closing).map(|()| parsed)
    }

    fn parse_scalar_type(&mut self) -> Result<Type> {
        // In reverse, `DOUBLE PRECISION` is tried before `DOUBLE`.
        let found =
            TYPE_NAMES.iter().find(|it| it.1.iter().rev().any(|name| self.consume_words(name)));
        let Some(&(base_type, names)) = found else {
            return Err(self.create_error(
                "a type such as VARCHAR, BIGINT, DOUBLE, DECIMAL(9,2), BOOLEAN, DATE or TIMESTAMP",
            ));
        };
        let is_temporal = base_type.with_digits(0) != base_type.with_digits(9);
        let mut data_type = match (base_type, &self.parse_parameters()?[..]) {
            // A length is not enforced, as in DuckDB.
            (_, []) | (Type::Text | Type::Bytes, [_]) => base_type,
            (Type::Decimal { .. }, &[precision @ 1..=76]) => {
                Type::Decimal { precision: precision as u8, scale: 0 }
            }
            (Type::Decimal { .. }, &[precision @ 1..=76, scale]) if scale <= precision => {
                Type::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            (_, &[digits @ ..=9]) if is_temporal => {
                base_type.with_digits(digits.next_multiple_of(3) as u8)
            }
            _ => {
                let expected = match base_type {
                    Type::Decimal { .. } => "a precision of 1 to 76, and a scale of at most that",
                    Type::Text | Type::Bytes => "one length",
                    _ if is_temporal => "a precision of 0 to 9",
                    _ => "no parameters",
                };
                return Err(Error::usage(format_args!("{} takes {expected}", names[0])));
            }
        };
        if let Type::Timestamp { utc, .. } | Type::Time { utc, .. } = &mut data_type {
            *utc |= self.consume_words("WITH TIME ZONE");
            *utc &= !self.consume_words("WITHOUT TIME ZONE");
        }
        Ok(data_type)
    }

    fn parse_parameters(&mut self) -> Result<Vec<u32>> {
        let mut parameters = Vec::new();
        while self.consume_token(if parameters.is_empty() { &Token::LParen } else { &Token::Comma })
        {
            let number = self.0.last().and_then(|token| token.to_string().parse().ok());
            parameters.push(number.ok_or_else(|| self.create_error("an integer"))?);
            self.0.pop();
        }
        if !parameters.is_empty() {
            self.expect_token(&Token::RParen)?;
        }
        Ok(parameters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duckdb_and_spark_text_forms_parse_and_round_trip() {
        for (text, expected) in [
            ("long", "BIGINT"),
            ("double precision", "DOUBLE"),
            ("character varying(20)", "VARCHAR"),
            ("numeric(9)", "DECIMAL(9,0)"),
            ("timestamp(2) with time zone", "TIMESTAMPTZ(3)"),
            ("timestamp_ns", "TIMESTAMP(9)"),
            ("time without time zone", "TIME"),
            ("int[][]", "INTEGER[][]"),
            ("array<map<string,array<decimal(9,2)>>>", "MAP(VARCHAR, DECIMAL(9,2)[])[]"),
            ("struct<a:int,`b \"c`: date>", r#"STRUCT(a INTEGER, "b ""c" DATE)"#),
        ] {
            let parsed: Type = text.parse().unwrap();
            assert_eq!(parsed.to_string(), expected);
            assert_eq!(expected.parse::<Type>().unwrap(), parsed);
        }
        let schema: Schema = "1 int, user.age tinyint, date date".parse().unwrap();
        assert_eq!(schema.to_string(), r#""1" INTEGER, "user.age" TINYINT, date DATE"#);
    }

    #[test]
    fn invalid_schemas_name_the_cause() {
        for (text, expected) in [
            ("", "expected a column name, found the end"),
            ("a", "column \"a\": expected a type"),
            ("a integr", "found `integr`"),
            ("a int b int", "expected a comma, found `b`"),
            ("a int, a date", "declared twice"),
            ("a decimal(2,3)", "DECIMAL takes a precision of 1 to 76"),
            ("a map<int>", "expected `,`"),
            (&format!("a {}", "array<".repeat(10_000)), "more than 32 levels"),
        ] {
            let message = text.parse::<Schema>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
