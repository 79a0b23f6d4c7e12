//! Error messages for fields and literals that a filter cannot compare.

use super::predicate::{Check, Predicate};
use crate::error::field_remedy::suggest_remedy;
use crate::row::comparison::comparand::Domain;
use crate::schema::names::quote;
use crate::{Error, Field, Message, Setting, message};

pub(super) fn describe_domain(domain: Domain) -> &'static str {
    match domain {
        Domain::Text => "text",
        Domain::Number => "a number such as -1234.5",
        Domain::Bool => "a boolean such as true",
        Domain::Instant => "a date such as '2027-01-02' or '2027-01-02 09:30:00'",
        Domain::Time => "a time such as '09:30:00'",
        Domain::Duration => "a duration such as 'PT1M30S' or '90s'",
        Domain::Uuid => "a UUID",
    }
}

/// Creates the error for a literal that is not a value of its column's temporal `domain`.
pub(super) fn create_literal_error(column: &str, literal: &str, domain: Domain) -> Error {
    Error::new(message!(
        "column {column:?} holds dates or times, and {} compares it with {literal:?}: write {}",
        Setting::Filter,
        describe_domain(domain)
    ))
}

/// Creates the bad record for a row that makes `predicate` invalid.
#[cold]
pub(super) fn create_invalid_field_error<'a>(
    predicate: &Predicate,
    names: &[String],
    get_field: impl Fn(usize) -> Field<'a>,
) -> Error {
    let text = get_field(predicate.column).bytes;
    let (field, advice) = (quote(text), suggest_remedy(text));
    let message = match &predicate.check {
        Check::CompareColumn { other, .. } => {
            let other_text = get_field(*other).bytes;
            message!(
                "{} cannot compare {field} with {} in column {:?}: their types differ{}",
                Setting::Filter,
                quote(other_text),
                names[*other],
                if advice.is_empty() { suggest_remedy(other_text) } else { advice }
            )
        }
        _ if predicate.domain == Domain::Instant && is_ambiguous_date(text) => message!(
            "{field} is an ambiguous date: the order of day, month and year is unknown, and {} \
             compares only dates that start with a four-digit year or name their month",
            Setting::Filter
        ),
        _ => message!(
            "{field} is not {}, which {} compares it with{}{}",
            describe_domain(predicate.domain),
            Setting::Filter,
            advice,
            suggest_text_literal(predicate.domain)
        ),
    };
    Error::bad_record(message).in_column(&names[predicate.column])
}

fn suggest_text_literal(domain: Domain) -> Message {
    match domain {
        Domain::Instant | Domain::Time => "; a literal written as text '...' compares bytes".into(),
        _ => Message::default(),
    }
}

/// Whether `text` starts with three numbers of which the first is no year, as in `01/02/2027`.
fn is_ambiguous_date(text: &[u8]) -> bool {
    let date = text.trim_ascii().split(|&byte| byte == b' ').next().unwrap_or_default();
    let parts: Vec<_> = date.split(|byte| b"/-.".contains(byte)).collect();
    matches!(parts[..], [[_] | [_, _], [_] | [_, _], [_, _] | [_, _, _, _]])
        && parts.concat().iter().all(u8::is_ascii_digit)
}
