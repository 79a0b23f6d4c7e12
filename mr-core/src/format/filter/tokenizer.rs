//! Splits a filter into the tokens of `sqlparser`.
//!
//! SQL's own tokenizer cannot be used: a filter may name columns such as `unit-price`, `#id`, `1st`
//! or `a/*b` without quotes. Here a word is any run of characters other than white space, quotes,
//! parentheses and comparison operators. A comma ends a word only in the list after `in`.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use crate::{Error, Result};

/// Each symbol precedes those that are its prefixes.
const SYMBOLS: [(&str, Token); 10] = [
    ("<=", Token::LtEq),
    (">=", Token::GtEq),
    ("<>", Token::Neq),
    ("!=", Token::Neq),
    ("==", Token::Eq),
    ("=", Token::Eq),
    ("<", Token::Lt),
    (">", Token::Gt),
    ("(", Token::LParen),
    (")", Token::RParen),
];

/// The parser sees no other keyword of SQL.
const KEYWORDS: [(&str, Keyword); 12] = [
    ("and", Keyword::AND),
    ("between", Keyword::BETWEEN),
    ("escape", Keyword::ESCAPE),
    ("false", Keyword::FALSE),
    ("ilike", Keyword::ILIKE),
    ("in", Keyword::IN),
    ("is", Keyword::IS),
    ("like", Keyword::LIKE),
    ("not", Keyword::NOT),
    ("null", Keyword::NULL),
    ("or", Keyword::OR),
    ("true", Keyword::TRUE),
];

/// Returns the keyword of an unquoted word, and `NoKeyword` for any other token.
pub(super) fn get_keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

pub(super) fn tokenize_filter(text: &str) -> Result<Vec<Token>> {
    let (mut tokens, mut rest, mut is_in_list) = (Vec::new(), text.trim(), false);
    while let Some(first) = rest.chars().next() {
        let symbol = SYMBOLS.iter().find(|(symbol, _)| rest.starts_with(symbol));
        let (token, after) = match (first, symbol) {
            ('(', _) if is_in_list => return Err(create_error("a value", rest)),
            (_, Some((symbol, token))) => (token.clone(), &rest[symbol.len()..]),
            (',', _) if is_in_list => (Token::Comma, &rest[1..]),
            ('!', _) => return Err(create_error("\"!=\" or \"not\"", rest)),
            ('\'' | '"' | '`', _) => split_quoted(rest, first)?,
            _ => split_word(rest, is_in_list),
        };
        is_in_list = match token {
            Token::LParen => tokens.last().map(get_keyword) == Some(Keyword::IN),
            Token::RParen => false,
            _ => is_in_list,
        };
        tokens.push(token);
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn split_word(text: &str, is_in_list: bool) -> (Token, &str) {
    let is_end = |c: char| c.is_whitespace() || "<>=!'\"`()".contains(c) || is_in_list && c == ',';
    let (word, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
    let found = KEYWORDS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
    let keyword = found.map_or(Keyword::NoKeyword, |found| found.1);
    (Token::Word(Word { value: word.to_owned(), quote_style: None, keyword }), rest)
}

/// Splits off a string or a quoted name. A quote is escaped by doubling it.
fn split_quoted(text: &str, quote: char) -> Result<(Token, &str)> {
    let (mut segments, mut rest) = (Vec::new(), text);
    while let Some(inside) = rest.strip_prefix(quote) {
        let segment;
        (segment, rest) =
            inside.split_once(quote).ok_or_else(|| create_error("a closing quote", text))?;
        segments.push(segment);
    }
    let value = segments.join(&quote.to_string());
    let token = match quote {
        '\'' => Token::SingleQuotedString(value),
        _ => Token::Word(Word { value, quote_style: Some(quote), keyword: Keyword::NoKeyword }),
    };
    Ok((token, rest))
}

fn create_error(expected: &str, rest: &str) -> Error {
    Error::usage(format_args!("expected {expected} at: {rest}"))
}
