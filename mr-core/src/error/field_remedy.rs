//! Suggests the read option that makes a rejected field valid.

use crate::{Message, Setting, message};

/// How spreadsheets, databases and programming languages write a missing value, in lower case.
#[rustfmt::skip]
const NULL_MARKERS: [&str; 24] = [
    "", "na", "n/a", "n.a.", "n/d", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "<null>",
    "\\n", "none", "nil", "undefined", "missing", "unknown", "-", "--", ".", "?", "\u{2014}",
];

/// Returns the suffix for an error message about `field`, which does not parse as a number or a
/// time. It advises [`Setting::Null`] for a null marker and [`Setting::DecimalComma`] for a number
/// such as `1,5`, and is empty for any other field.
///
/// ```
/// use mr_core::{Setting, suggest_remedy};
///
/// assert!(suggest_remedy(b"NA").remedies().eq([&Setting::Null.set_to("NA")]));
/// assert!(suggest_remedy(b"twelve").is_empty());
/// ```
#[cold]
pub fn suggest_remedy(field: &[u8]) -> Message {
    let text = String::from_utf8_lossy(field);
    if NULL_MARKERS.contains(&&*text.trim().to_lowercase()) {
        message!("; if it marks a missing value, {}", Setting::Null.set_to(text))
    } else if text.contains(',') && text.trim().replacen(',', ".", 1).parse::<f64>().is_ok() {
        message!("; if the comma is a decimal separator, {}", Setting::DecimalComma.enable())
    } else {
        Message::default()
    }
}
