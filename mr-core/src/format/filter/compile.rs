//! Converts the literals of a parsed filter for the types of its columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::errors::create_literal_error;
use super::expression::{Expression, Outcome};
use super::like::LikePattern;
use super::predicate::{Check, LiteralSet, Predicate};
use super::syntax::{Literal, Operator, Term, Test};
use crate::row::comparison::comparand::{Comparand, Domain};
use crate::row::value::temporal::{parse_time, parse_timestamp};
use crate::{Result, Type, ValueRef, parse_int};

/// The columns of a condition, and how it treats invalid fields.
pub(super) struct Compiler<'a> {
    pub names: &'a [String],
    pub types: &'a [Type],
    pub on_invalid: Outcome,
}

impl Compiler<'_> {
    pub fn compile_expression(&self, terms: &Expression<Term>) -> Result<Expression<Predicate>> {
        let mut result = Ok(());
        let predicates = terms.substitute(&mut |term| {
            self.compile_term(term).map_err(|error| result = Err(error)).unwrap_or_default()
        });
        result.map(|()| predicates)
    }

    fn compile_term(&self, &Term { column, ref test }: &Term) -> Result<Expression<Predicate>> {
        let predicate = match *test {
            Test::IsNull { is_negated } => {
                self.create_predicate(column, Domain::Text, Check::IsNull { is_negated })
            }
            Test::Compare(operator, ref literal) => {
                self.compile_comparison(column, operator, literal)?
            }
            Test::CompareColumn(operator, other) => {
                let types = [self.types[column], self.types[other]];
                let domain = types.map(Domain::from_type).into_iter().fold(Domain::Text, Ord::max);
                let check = Check::CompareColumn { operator, other, types };
                let nested_type = find_nested_type(&types);
                Predicate { nested_type, ..self.create_predicate(column, domain, check) }
            }
            Test::In { ref literals, is_negated } => {
                return self.compile_list(column, literals, is_negated);
            }
            Test::Like { ref pattern, escape, ignores_case, is_negated } => {
                let pattern = Arc::new(LikePattern::new(pattern, escape, ignores_case)?);
                self.create_predicate(column, Domain::Text, Check::Like { pattern, is_negated })
            }
        };
        Ok(Expression::Leaf(predicate))
    }

    fn compile_comparison(
        &self,
        column: usize,
        operator: Operator,
        literal: &Literal,
    ) -> Result<Predicate> {
        let create_comparison = |domain, value| {
            let integer = parse_int(literal.text.as_bytes()).filter(|_| domain == Domain::Number);
            self.create_predicate(
                column,
                domain,
                Check::Compare { operator, literal: value, integer },
            )
        };
        let (domain, value) = self.convert_literal(column, literal)?;
        let number = self.convert_for_json_numbers(column, literal);
        let for_numbers = number.map(|number| Arc::new(create_comparison(Domain::Number, number)));
        let key = self.convert_for_nested_values(column, literal);
        let for_nested = key.map(|key| Arc::new(create_comparison(Domain::Text, key)));
        Ok(Predicate { for_numbers, for_nested, ..create_comparison(domain, value) })
    }

    /// Creates one predicate for each domain among `literals`.
    fn compile_list(
        &self,
        column: usize,
        literals: &[Literal],
        is_negated: bool,
    ) -> Result<Expression<Predicate>> {
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>, Vec<_>)>::new();
        for literal in literals {
            let (domain, value) = self.convert_literal(column, literal)?;
            // `text '...'` is compared by its bytes even with a number or a nested value.
            let is_verbatim = literal.domain == Some(Domain::Text);
            let (values, numbers, keys) = groups.entry((domain, is_verbatim)).or_default();
            values.push(value);
            numbers.extend(self.convert_for_json_numbers(column, literal));
            keys.extend(self.convert_for_nested_values(column, literal));
        }
        let create_lookup = |domain, values| {
            let set = Arc::new(LiteralSet::new(values));
            self.create_predicate(column, domain, Check::In { set, is_negated })
        };
        let predicates = groups.into_iter().map(|((domain, _), (values, numbers, keys))| {
            let for_numbers =
                (!numbers.is_empty()).then(|| Arc::new(create_lookup(Domain::Number, numbers)));
            let for_nested =
                (!keys.is_empty()).then(|| Arc::new(create_lookup(Domain::Text, keys)));
            Expression::Leaf(Predicate { for_numbers, for_nested, ..create_lookup(domain, values) })
        });
        Ok(Expression::combine(is_negated, predicates))
    }

    fn create_predicate(&self, column: usize, domain: Domain, check: Check) -> Predicate {
        Predicate {
            column,
            domain,
            check,
            for_numbers: None,
            for_nested: None,
            nested_type: find_nested_type(&[self.types[column]]),
            on_invalid: self.on_invalid,
            #[cfg(feature = "parquet")]
            key_cache: Default::default(),
        }
    }

    /// Returns the domain in which `literal` is compared with `column`, and its value there.
    fn convert_literal(
        &self,
        column: usize,
        literal: &Literal,
    ) -> Result<(Domain, Comparand<'static>)> {
        let text = literal.text.as_str();
        let domain =
            literal.domain.unwrap_or_else(|| match Domain::from_type(self.types[column]) {
                Domain::Text => infer_domain(text),
                domain => domain,
            });
        let is_hour = domain == Domain::Time && text.trim().len() == 2;
        let completed: Cow<str> =
            if is_hour { format!("{}:00", text.trim()).into() } else { text.into() };
        let fallback = match (domain, domain.parse(completed.as_bytes())) {
            (_, Some(value)) => return Ok((domain, value.into_owned())),
            // A bound such as `2027-02-31` is no date, but has a position among ISO 8601 texts.
            (Domain::Instant | Domain::Time, None) if has_iso_layout(text.trim(), domain) => {
                text.trim().replacen(' ', "T", 1)
            }
            (Domain::Instant | Domain::Time, None) => {
                return Err(create_literal_error(&self.names[column], text, domain));
            }
            _ => text.to_owned(),
        };
        Ok((Domain::Text, Comparand::Text(fallback.into_bytes().into())))
    }

    /// Returns the number in a string literal, if `column` may hold both strings and numbers.
    fn convert_for_json_numbers(
        &self,
        column: usize,
        literal: &Literal,
    ) -> Option<Comparand<'static>> {
        let applies = self.types[column] == Type::Any && literal.domain.is_none();
        applies.then(|| Domain::Number.parse(literal.text.as_bytes()))?.map(Comparand::into_owned)
    }

    /// Returns the key of a string literal that represents a nested value, if `column` may hold one.
    fn convert_for_nested_values(
        &self,
        column: usize,
        literal: &Literal,
    ) -> Option<Comparand<'static>> {
        let data_type = self.types[column];
        let applies = find_nested_type(&[data_type]) == data_type && literal.domain.is_none();
        let key = applies
            .then(|| ValueRef::Json(literal.text.as_bytes()).encode_nested_key(data_type))??;
        Some(Comparand::Text(key.to_vec().into()))
    }
}

/// Returns the type as which the nested values in columns of `types` are compared, or [`Type::Any`]
/// if no column is declared to have any.
fn find_nested_type(types: &[Type]) -> Type {
    let nested_types = types.iter().copied().filter(|it| it.is_nested());
    let fallback = if types.contains(&Type::Json) { Type::Json } else { Type::Any };
    nested_types.reduce(Type::widen).unwrap_or(fallback)
}

/// Returns the domain of a string that is compared with text: only ISO 8601 is not text itself.
fn infer_domain(text: &str) -> Domain {
    match text.as_bytes() {
        text @ [b'0'..=b'9', ..] if parse_timestamp(text).is_some() => Domain::Instant,
        text if parse_time(text).is_some() => Domain::Time,
        _ => Domain::Text,
    }
}

/// Whether `text` starts with the digits and separators of a date, or of a time of day.
fn has_iso_layout(text: &str, domain: Domain) -> bool {
    let template: &[u8] = if domain == Domain::Time { b"00:00" } else { b"0000-00-00" };
    let mut masked = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    masked.by_ref().take(template.len()).eq(template.iter().copied())
        && masked.all(|byte| b"0:. TZ".contains(&byte))
}
