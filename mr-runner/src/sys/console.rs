//! The process-wide wording of messages that are printed or logged.

use std::sync::OnceLock;

use mr_core::{Message, Remedy};

/// Set by the command line, which owns the process.
static REMEDY_FORMATTER: OnceLock<fn(&Remedy) -> String> = OnceLock::new();

/// Sets how [`format_message`] names options. Only the first call has an effect.
pub(crate) fn set_remedy_formatter(formatter: fn(&Remedy) -> String) {
    REMEDY_FORMATTER.get_or_init(|| formatter);
}

/// Formats `message`. Options are named by flag under the command line, and otherwise by field.
pub(crate) fn format_message(message: impl Into<Message>) -> String {
    message.into().render(REMEDY_FORMATTER.get().copied().unwrap_or(Remedy::format_as_field))
}
