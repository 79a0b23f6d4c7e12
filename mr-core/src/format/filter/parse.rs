//! Converts a SQL expression to conditions in negation normal form.

use std::collections::HashMap;
use std::str::FromStr;

use sqlparser::ast::{BinaryOperator, Expr, Ident, InTarget, UnaryOperator, Value};

use super::dialect::parse_sql_expression;
use super::expression::Expression;
use super::syntax::{Literal, Operator, Term, Test};
use super::{Condition, Filter};
use crate::number::grammar::scan_number;
use crate::row::comparison::comparand::Domain;
use crate::{Error, Result};

/// Maximum depth of alternating `and` and `or`. It keeps a stored plan within the 128 levels that
/// `serde_json` reads.
const MAX_OPERATOR_DEPTH: usize = 48;

/// The type names that may precede a string.
const LITERAL_TYPES: [(&str, Domain); 7] = [
    ("date", Domain::Instant),
    ("timestamp", Domain::Instant),
    ("timestamptz", Domain::Instant),
    ("time", Domain::Time),
    ("interval", Domain::Duration),
    ("uuid", Domain::Uuid),
    ("text", Domain::Text),
];

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut columns = ColumnList::default();
        let conjuncts = match columns.convert_expression(&parse_sql_expression(text)?, false)? {
            expression if expression.compute_depth() > MAX_OPERATOR_DEPTH => {
                return Err(Error::usage(format_args!(
                    "the filter nests \"and\" and \"or\" more than {MAX_OPERATOR_DEPTH} levels deep"
                )));
            }
            Expression::And(conjuncts) => conjuncts,
            expression => vec![expression],
        };
        conjuncts.iter().map(|conjunct| columns.create_condition(conjunct)).collect()
    }
}

/// One side of a comparison.
#[derive(Clone)]
enum Operand<'a> {
    Column(&'a str),
    Literal(Literal),
}

/// The distinct column names of an expression, in the order of their first use.
#[derive(Default)]
struct ColumnList {
    names: Vec<String>,
    indices: HashMap<String, usize>,
}

impl ColumnList {
    fn intern_name(&mut self, name: &str) -> usize {
        *self.indices.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    /// Creates a condition that lists only the columns of `conjunct`.
    fn create_condition(&self, conjunct: &Expression<Term>) -> Result<Condition> {
        let mut own = Self::default();
        let expression = conjunct.substitute(&mut |term| {
            let column = own.intern_name(&self.names[term.column]);
            let mut test = term.test.clone();
            if let Test::CompareColumn(_, other) = &mut test {
                *other = own.intern_name(&self.names[*other]);
            }
            Expression::Leaf(Term { column, test })
        });
        Condition::new(own.names, expression)
    }

    /// Converts `expression`, or its negation if `is_negated`.
    fn convert_expression(
        &mut self,
        expression: &Expr,
        is_negated: bool,
    ) -> Result<Expression<Term>> {
        match expression {
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                self.convert_expression(expr, !is_negated)
            }
            Expr::BinaryOp { left, op, right } if let Expr::Tuple(others) = &**right => {
                let operands = std::iter::once(&**left).chain(others);
                let operands = operands.map(|operand| self.convert_expression(operand, is_negated));
                let is_and = (*op == BinaryOperator::And) != is_negated;
                Ok(Expression::combine(is_and, operands.collect::<Result<Vec<_>>>()?))
            }
            _ => self.convert_predicate(expression, is_negated),
        }
    }

    fn convert_predicate(
        &mut self,
        predicate: &Expr,
        is_negated: bool,
    ) -> Result<Expression<Term>> {
        match predicate {
            Expr::BinaryOp { left, op, right } => {
                let operator = match op {
                    BinaryOperator::Eq => Operator::EQUAL,
                    BinaryOperator::NotEq => Operator::EQUAL.negate_if(true),
                    BinaryOperator::Lt => Operator::LESS,
                    BinaryOperator::GtEq => Operator::LESS.negate_if(true),
                    BinaryOperator::Gt => Operator::GREATER,
                    BinaryOperator::LtEq => Operator::GREATER.negate_if(true),
                    _ => return Err(create_error("a comparison", predicate)),
                };
                let right = convert_operand(right)?;
                let left = convert_left_operand(left, std::slice::from_ref(&right))?;
                self.create_comparison(left, operator.negate_if(is_negated), right)
            }
            Expr::Between { expr, negated, low, high } => {
                let bounds = [convert_operand(low)?, convert_operand(high)?];
                let (left, is_inside) =
                    (convert_left_operand(expr, &bounds)?, *negated == is_negated);
                let [low, high] = bounds;
                let comparisons = [
                    self.create_comparison(left.clone(), Operator::LESS.negate_if(is_inside), low)?,
                    self.create_comparison(left, Operator::GREATER.negate_if(is_inside), high)?,
                ];
                Ok(Expression::combine(is_inside, comparisons))
            }
            Expr::In { expr, target: InTarget::List(items), negated, .. } => {
                self.convert_list(expr, items, *negated != is_negated)
            }
            Expr::Like { negated, expr, pattern, escape_char, .. }
            | Expr::ILike { negated, expr, pattern, escape_char, .. } => {
                let test = Test::Like {
                    pattern: get_string(pattern)?.to_owned(),
                    escape: escape_char.as_deref().map(get_escape_character).transpose()?,
                    ignores_case: matches!(predicate, Expr::ILike { .. }),
                    is_negated: *negated != is_negated,
                };
                Ok(self.create_term(get_column_name(expr)?, test))
            }
            Expr::IsNull(column) | Expr::IsNotNull(column) => {
                let is_negated = matches!(predicate, Expr::IsNotNull(_)) != is_negated;
                Ok(self.create_term(get_column_name(column)?, Test::IsNull { is_negated }))
            }
            Expr::IsTrue(column) => self.convert_truth_test(column, true, is_negated),
            Expr::IsFalse(column) => self.convert_truth_test(column, false, is_negated),
            Expr::IsNotTrue(column) => self.convert_truth_test(column, true, !is_negated),
            Expr::IsNotFalse(column) => self.convert_truth_test(column, false, !is_negated),
            Expr::Identifier(name) => {
                Ok(self.create_term(&name.value, create_boolean_test(!is_negated)))
            }
            _ => Err(create_error("a condition", predicate)),
        }
    }

    /// Converts `column is [not] true` or `false`, which is never unknown.
    fn convert_truth_test(
        &mut self,
        column: &Expr,
        expected: bool,
        is_negated: bool,
    ) -> Result<Expression<Term>> {
        let name = get_column_name(column)?;
        let comparison = self.create_term(name, create_boolean_test(expected != is_negated));
        let is_null =
            is_negated.then(|| self.create_term(name, Test::IsNull { is_negated: false }));
        Ok(Expression::combine(false, is_null.into_iter().chain([comparison])))
    }

    fn convert_list(
        &mut self,
        left: &Expr,
        items: &[Expr],
        is_negated: bool,
    ) -> Result<Expression<Term>> {
        let items = items.iter().map(convert_operand).collect::<Result<Vec<_>>>()?;
        let left = convert_left_operand(left, &items)?;
        let (mut literals, mut terms) = (Vec::new(), Vec::new());
        for item in items {
            match (&left, item) {
                (Operand::Column(_), Operand::Literal(literal)) => literals.push(literal),
                (_, item) => {
                    let operator = Operator::EQUAL.negate_if(is_negated);
                    terms.push(self.create_comparison(left.clone(), operator, item)?);
                }
            }
        }
        if let (Operand::Column(name), false) = (left, literals.is_empty()) {
            terms.insert(0, self.create_term(name, Test::In { literals, is_negated }));
        }
        Ok(Expression::combine(is_negated, terms))
    }

    fn create_comparison(
        &mut self,
        left: Operand,
        operator: Operator,
        right: Operand,
    ) -> Result<Expression<Term>> {
        let (name, test) = match (left, right) {
            (Operand::Column(name), Operand::Literal(it)) => (name, Test::Compare(operator, it)),
            (Operand::Literal(it), Operand::Column(name)) => {
                (name, Test::Compare(operator.reverse(), it))
            }
            (Operand::Column(name), Operand::Column(other)) => {
                (name, Test::CompareColumn(operator, self.intern_name(other)))
            }
            (Operand::Literal(left), Operand::Literal(right)) => {
                return Err(Error::usage(format_args!(
                    "expected a column in the comparison of {:?} with {:?}: put a column's name \
                     in \"double quotes\"",
                    left.text, right.text
                )));
            }
        };
        Ok(self.create_term(name, test))
    }

    fn create_term(&mut self, name: &str, test: Test) -> Expression<Term> {
        Expression::Leaf(Term { column: self.intern_name(name), test })
    }
}

fn create_boolean_test(expected: bool) -> Test {
    let literal = Literal { text: expected.to_string(), domain: Some(Domain::Bool) };
    Test::Compare(Operator::EQUAL, literal)
}

/// Converts the operand that is compared with `others`. If they are all literals, any word names a
/// column: `3 > 10` tests the third column of a file without a header.
fn convert_left_operand<'a>(operand: &'a Expr, others: &[Operand]) -> Result<Operand<'a>> {
    let Expr::Identifier(Ident { value: word, quote_style: None, .. }) = operand else {
        return convert_operand(operand);
    };
    let is_index = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    let other_name =
        others.iter().find_map(|it| if let Operand::Column(name) = it { Some(name) } else { None });
    match (other_name, convert_word(word)) {
        (Some(name), _) if is_index(word) && is_index(name) => Err(Error::usage(format_args!(
            "{word} may be a number or a column: write \"{word}\" for the column, or put the \
             number to the right of \"{name}\""
        ))),
        (Some(_), Some(literal)) => Ok(Operand::Literal(literal)),
        _ => Ok(Operand::Column(word)),
    }
}

fn convert_operand(operand: &Expr) -> Result<Operand<'_>> {
    const EXPECTED: &str = "a column's name, a number, or text in 'single quotes'";
    let literal = match operand {
        Expr::Identifier(Ident { value: word, quote_style: None, .. }) => {
            match convert_word(word) {
                Some(literal) => literal,
                None if word.eq_ignore_ascii_case("null") => {
                    return Err(Error::usage(
                        "nothing compares with NULL; write \"is null\" or \"is not null\"",
                    ));
                }
                None if word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
                    return Err(create_error(EXPECTED, operand));
                }
                None => return Ok(Operand::Column(word)),
            }
        }
        Expr::Identifier(name) => return Ok(Operand::Column(&name.value)),
        Expr::Value(_) => Literal { text: get_string(operand)?.to_owned(), domain: None },
        Expr::Prefixed { prefix, value } => {
            let found = LITERAL_TYPES.iter().find(|it| prefix.value.eq_ignore_ascii_case(it.0));
            let &(_, domain) = found.ok_or_else(|| create_error(EXPECTED, operand))?;
            let text = get_string(value)?.to_owned();
            if domain.parse(text.as_bytes()).is_none() {
                return Err(create_error(super::errors::describe_domain(domain), operand));
            }
            Literal { text, domain: Some(domain) }
        }
        _ => return Err(create_error(EXPECTED, operand)),
    };
    Ok(Operand::Literal(literal))
}

/// Returns the literal if `word` is a number, `true` or `false`.
fn convert_word(word: &str) -> Option<Literal> {
    let is_boolean = word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
    let domain = match scan_number(word.as_bytes()) {
        Some(_) => Domain::Number,
        None => is_boolean.then_some(Domain::Bool)?,
    };
    Some(Literal { text: word.to_owned(), domain: Some(domain) })
}

fn get_column_name(operand: &Expr) -> Result<&str> {
    match operand {
        Expr::Identifier(name) => Ok(&name.value),
        _ => Err(create_error("a column's name", operand)),
    }
}

fn get_string(operand: &Expr) -> Result<&str> {
    match operand {
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => Ok(text),
        _ => Err(create_error("text in 'single quotes'", operand)),
    }
}

fn get_escape_character(operand: &Expr) -> Result<char> {
    get_string(operand)?.parse().map_err(|_| create_error("one character after escape", operand))
}

fn create_error(expected: &str, found: &Expr) -> Error {
    match found {
        Expr::Identifier(_) | Expr::Value(_) | Expr::Prefixed { .. } => {
            Error::usage(format_args!("expected {expected}, found: {found}"))
        }
        _ => Error::usage(format_args!("expected {expected}, found a nested condition")),
    }
}
