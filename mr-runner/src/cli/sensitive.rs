//! Flags whose values must not be stored or printed.

use std::error::Error as _;
use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};

use crate::report::secrets;
use crate::report::secrets::{MASK, Redactor};

/// Wraps the value parser of a flag that takes a secret. The value is then masked in
/// `_report.json` and in error messages, and reaches workers without being written to a file.
///
/// ```
/// use mr_runner::clap::{self, builder::StringValueParser};
///
/// #[derive(clap::Args)]
/// struct Arguments {
///     #[arg(long, value_parser = mr_runner::cli::sensitive(StringValueParser::new()))]
///     token: String,
/// }
/// ```
pub fn sensitive<P: TypedValueParser>(parser: P) -> impl TypedValueParser<Value = P::Value> {
    RedactingParser { parser, is_sensitive: true }
}

/// Masks the values of [`sensitive`] flags in `text`, for a job that prints text of its own.
/// A value shorter than 6 bytes is masked where it is not part of a longer word.
pub fn redact(text: &str) -> String {
    Redactor::for_job_text().redact(text)
}

/// A value parser whose errors omit the invalid value.
#[derive(Clone)]
pub(super) struct RedactingParser<P> {
    pub parser: P,
    /// Whether the value is also marked as a secret that workers need.
    pub is_sensitive: bool,
}

impl<P: TypedValueParser> TypedValueParser for RedactingParser<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        if self.is_sensitive {
            secrets::mark_sensitive(value, arg.and_then(Arg::get_value_delimiter));
        }
        self.parser.parse_ref(command, arg, value).map_err(|error| {
            let mut cause = error.source().map_or_default(|cause| format!(": {cause}"));
            if !value.is_empty() {
                cause = cause.replace(&*value.to_string_lossy(), MASK);
            }
            let flag = arg.map_or_default(Arg::to_string);
            let message = format!("invalid value for '{flag}'{cause}");
            command.clone().error(ErrorKind::ValueValidation, message)
        })
    }
}
