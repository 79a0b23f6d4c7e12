//! The column type of a Rust type that is known by its name. Unlike a value, the name also gives the
//! type of a `None` and of an empty collection.

use std::any::type_name;

use crate::serde_support::type_names::RUST_DECIMAL;
use crate::{Decimal, Type};

const LISTS: [&str; 4] = ["VecDeque", "LinkedList", "BTreeSet", "HashSet"];
const MAPS: [&str; 2] = ["BTreeMap", "HashMap"];
/// Types that serialize as their first type argument does.
const WRAPPERS: [&str; 5] = ["Option", "Box", "Rc", "Arc", "Cow"];

/// The durations that serialize as two numbers, which a tuple row flattens into two columns.
pub(super) const COMPOUND_DURATIONS: [&str; 2] =
    ["core::time::Duration", "chrono::time_delta::TimeDelta"];

/// Returns the type of all values of the Rust type `name`, if the name determines it.
pub(super) fn parse_type_name(name: &str) -> Option<Type> {
    let name = name.trim_start_matches('&').trim_prefix("mut ");
    if let Some(slice) = name.strip_prefix('[').filter(|it| !it.contains(';')) {
        return parse_slice(slice.strip_suffix(']')?);
    }
    let Some((path, arguments)) = name.split_once('<') else { return parse_scalar(name) };
    if path == "chrono::datetime::DateTime" {
        return Some(Type::Timestamp { digits: Type::INFERRED_DIGITS, utc: true });
    }
    let mut arguments = split_arguments(arguments.strip_suffix('>')?);
    match (path.split_once("::")?.0, path.rsplit_once("::")?.1) {
        ("core" | "alloc" | "std", name) if WRAPPERS.contains(&name) => {
            parse_type_name(arguments.next()?)
        }
        ("alloc", "Vec") => parse_slice(arguments.next()?),
        ("alloc" | "std", name) if LISTS.contains(&name) => {
            parse_type_name(arguments.next()?).map(Type::list)
        }
        ("alloc" | "std", name) if MAPS.contains(&name) => {
            let mut parse_next = || parse_type_name(arguments.next()?);
            Some(Type::map(parse_next()?, parse_next()?))
        }
        _ => None,
    }
}

fn parse_slice(element: &str) -> Option<Type> {
    if element == "u8" { Some(Type::Bytes) } else { parse_type_name(element).map(Type::list) }
}

fn parse_scalar(name: &str) -> Option<Type> {
    let digits = Type::INFERRED_DIGITS;
    Some(match name {
        "bool" => Type::Bool,
        "char" | "str" | "alloc::string::String" => Type::Text,
        "isize" => Type::Int(64),
        "usize" => Type::UInt(64),
        "chrono::naive::date::NaiveDate" | "jiff::civil::date::Date" => Type::Date,
        "chrono::naive::time::NaiveTime" | "jiff::civil::time::Time" => {
            Type::Time { digits, utc: false }
        }
        "chrono::naive::datetime::NaiveDateTime" | "jiff::civil::datetime::DateTime" => {
            Type::Timestamp { digits, utc: false }
        }
        "jiff::timestamp::Timestamp" => Type::Timestamp { digits, utc: true },
        "jiff::signed_duration::SignedDuration" => Type::Duration { digits: 9 },
        _ if COMPOUND_DURATIONS.contains(&name) => Type::Duration { digits: 9 },
        _ if name == RUST_DECIMAL || name == type_name::<Decimal>() => Type::INFERRED_DECIMAL,
        "uuid::Uuid" => Type::Uuid,
        "serde_json::raw::RawValue" => Type::Json,
        "serde_json::value::Value" => Type::Any,
        _ => match name.split_at_checked(1)? {
            ("i", bits) => Type::Int(bits.parse().ok()?),
            ("u", bits) => Type::UInt(bits.parse().ok()?),
            ("f", bits) => Type::Float(bits.parse().ok()?),
            _ => return None,
        },
    })
}

/// Splits a list of generic arguments, and omits the lifetimes.
fn split_arguments(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from("<([".contains(character)) - i32::from(">)]".contains(character));
        depth == 0 && character == ','
    };
    list.split(is_separator).map(str::trim).filter(|argument| !argument.starts_with('\''))
}
