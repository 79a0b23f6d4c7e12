//! The `sqlparser` dialect of filters, in which every word can name a column.

use std::cell::Cell;

use sqlparser::ast::{BinaryOperator, Expr, Ident, UnaryOperator, Value};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::tokenizer::{get_keyword, tokenize_filter};
use crate::{Error, Result};

/// Maximum nesting depth of parentheses and `not`.
const MAX_DEPTH: usize = 64;

const EXPECTED_OPERATOR: &str = "=, !=, <, <=, >, >=, in, between, like, ilike, is null, and, or \
     (put a name with spaces in \"quotes\"; arithmetic and other SQL are not supported)";

/// Parses `text`. Numbers, `true`, `false` and `null` are identifiers, a typed literal is
/// [`Expr::Prefixed`], and the right side of `and` and `or` is a tuple of all further operands.
pub(super) fn parse_sql_expression(text: &str) -> Result<Expr> {
    let dialect = FilterDialect::default();
    let parser = Parser::new(&dialect).with_recursion_limit(MAX_DEPTH);
    let mut parser = parser.with_tokens(tokenize_filter(text)?);
    let parsed = dialect.parse_group(&mut parser, Token::EOF);
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => Error::usage(format_args!(
            "the filter nests parentheses and \"not\" more than {MAX_DEPTH} levels deep"
        )),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            let message = message.replacen("Expected:", "expected", 1);
            Error::usage(message.replace("found: EOF", "found the end of the filter"))
        }
    })
}

/// Bounds the stack that any filter needs: chains of `and` and `or` are lists instead of left-deep
/// trees, and comparisons, whose stack frames are large, do not nest.
#[derive(Debug, Default)]
struct FilterDialect {
    /// Whether the parser is past the operator of a comparison.
    is_in_comparison: Cell<bool>,
}

impl Dialect for FilterDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        self.is_identifier_part(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        !character.is_whitespace()
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        Some(self.parse_operand(parser))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        matches!(peek_keyword(parser, 0), Keyword::AND | Keyword::OR)
            .then_some(Ok(self.prec_unknown()))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        _: &Expr,
        _: u8,
    ) -> Option<Result<Expr, ParserError>> {
        if self.is_in_comparison.replace(true) {
            return Some(parser.expected("and, or", parser.peek_token()));
        }
        let index = 1 + usize::from(peek_keyword(parser, 1) == Keyword::NOT);
        let is_supported = peek_keyword(parser, 0) != Keyword::IS
            || matches!(
                peek_keyword(parser, index),
                Keyword::NULL | Keyword::TRUE | Keyword::FALSE
            );
        (!is_supported)
            .then(|| parser.expected("null, true or false", parser.peek_nth_token(index)))
    }
}

impl FilterDialect {
    /// Parses a condition and the token `end` that follows it.
    fn parse_group(&self, parser: &mut Parser, end: Token) -> Result<Expr, ParserError> {
        let parse_conjunct = |parser: &mut Parser| {
            let conjunct = parser.parse_expr();
            self.is_in_comparison.set(false);
            conjunct
        };
        let group =
            parse_chain(parser, Keyword::OR, |it| parse_chain(it, Keyword::AND, parse_conjunct))?;
        match parser.next_token() {
            token if token.token == end => Ok(group),
            token if token.token == Token::EOF => parser.expected(")", token),
            token => parser.expected(EXPECTED_OPERATOR, token),
        }
    }

    fn parse_operand(&self, parser: &mut Parser) -> Result<Expr, ParserError> {
        let (token, may_nest) = (parser.next_token(), !self.is_in_comparison.get());
        let word = match token.token {
            Token::Word(word) => word,
            Token::SingleQuotedString(text) => {
                return Ok(Expr::value(Value::SingleQuotedString(text)));
            }
            Token::LParen if may_nest => return self.parse_group(parser, Token::RParen),
            _ => return parser.expected("a column's name or a value", token),
        };
        if word.keyword == Keyword::NOT && may_nest && !is_at_operator(parser) {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::UnaryNot))?;
            return Ok(Expr::UnaryOp { op: UnaryOperator::Not, expr: operand.into() });
        }
        let mut name = Ident::new(word.value);
        name.quote_style = word.quote_style;
        match parser.peek_token_ref().token {
            Token::LParen => {
                Err(ParserError::ParserError(format!("functions are not supported: {name}(...)")))
            }
            Token::SingleQuotedString(_) => Ok(Expr::Prefixed {
                prefix: name,
                value: Expr::Value(parser.parse_value()?).into(),
            }),
            _ => Ok(Expr::Identifier(name)),
        }
    }
}

/// Parses one or more operands that `keyword`, `and` or `or`, separates.
fn parse_chain(
    parser: &mut Parser,
    keyword: Keyword,
    parse_operand: impl Fn(&mut Parser) -> Result<Expr, ParserError>,
) -> Result<Expr, ParserError> {
    let (first, mut others) = (parse_operand(parser)?, Vec::new());
    while parser.parse_keyword(keyword) {
        others.push(parse_operand(parser)?);
    }
    let op = if keyword == Keyword::AND { BinaryOperator::And } else { BinaryOperator::Or };
    Ok(match others.is_empty() {
        true => first,
        false => Expr::BinaryOp { left: first.into(), op, right: Expr::Tuple(others).into() },
    })
}

fn peek_keyword(parser: &Parser, index: usize) -> Keyword {
    get_keyword(&parser.peek_nth_token_ref(index).token)
}

/// Whether a comparison operator or a NULL test follows, so that a preceding `not` is a column.
fn is_at_operator(parser: &Parser) -> bool {
    use Token::{Eq, Gt, GtEq, Lt, LtEq, Neq};
    matches!(parser.peek_token_ref().token, Eq | Neq | Lt | LtEq | Gt | GtEq)
        || peek_keyword(parser, 0) == Keyword::IS
            && matches!(peek_keyword(parser, 1), Keyword::NULL | Keyword::NOT)
}
