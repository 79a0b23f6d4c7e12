//! Recognizes other crates' types by [`type_name`], without a dependency on those crates. The
//! optimizer folds each comparison to a constant.

use std::any::type_name;

pub(crate) const RUST_DECIMAL: &str = "rust_decimal::decimal::Decimal";

/// The serde name of `serde_json::value::RawValue`, and the name of its only field.
pub(crate) const RAW_JSON: &str = "$serde_json::private::RawValue";

/// Whether `T` is `rust_decimal::Decimal`.
#[inline(always)]
pub(crate) fn is_rust_decimal<T: ?Sized>() -> bool {
    type_name::<T>() == RUST_DECIMAL
}

/// Whether `T` is `rust_decimal::Decimal`, or a reference or a smart pointer to one.
#[inline(always)]
pub(crate) fn is_rust_decimal_or_pointer<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with(RUST_DECIMAL)
        || name.ends_with("::Box<rust_decimal::decimal::Decimal>")
        || name.ends_with("::Rc<rust_decimal::decimal::Decimal>")
        || name.ends_with("::Arc<rust_decimal::decimal::Decimal>")
}

/// Whether `T` is a time of day without a time zone, from chrono or jiff.
#[cfg(feature = "parquet")]
#[inline(always)]
pub(crate) fn is_local_time<T: ?Sized>() -> bool {
    matches!(type_name::<T>(), "chrono::naive::time::NaiveTime" | "jiff::civil::time::Time")
}

/// Whether `T` is `jiff::ZonedDateTime`, which jiff 0.2 names `Zoned`.
#[cfg(feature = "parquet")]
#[inline(always)]
pub(crate) fn is_zoned<T: ?Sized>() -> bool {
    matches!(type_name::<T>(), "jiff::zoned::ZonedDateTime" | "jiff::zoned::Zoned")
}
