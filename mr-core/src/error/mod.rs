//! The error type of the framework and of the jobs written against it.

mod convert;
pub(crate) mod field_remedy;
pub(crate) mod message;
pub(crate) mod position;
pub(crate) mod setting;
#[cfg(test)]
mod tests;

use std::error::Error as StdError;
use std::fmt::{self, Debug, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::convert::IoContext;
pub(crate) use self::convert::SerdeError;
use self::convert::{ErrorData, ErrorSource, StdView};
use self::message::Message;
use self::position::InputPosition;
use self::setting::{Remedy, Setting};
use crate::message;

/// The result of every fallible operation of a job.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The reason why a job failed: a [kind](Self::kind), a message, a [source](Self::source) chain,
/// an [input position](Self::position), and the [options](Self::remedies) that the message names.
///
/// `Display` prints all of these. An error that a worker process sends to the driver keeps them,
/// but only the messages of its sources.
///
/// A message names an option by its field, as in ``set `ReadOptions::format` to `jsonl` ``.
/// `mr_runner::main` and `mr_runner::cli::exit` print its flag instead. To name an option in a job's
/// own error, use [`message!`].
///
/// # Conversions
///
/// | From | To | By |
/// |---|---|---|
/// | Any [`std::error::Error`] | `Error` | `?`, or [`Error::from_source`] to downcast it later |
/// | `anyhow::Error`, `Box<dyn Error + Send + Sync>` | `Error` | [`Error::from_source`] |
/// | `Box<dyn Error>` | `Error` | [`Error::from_dyn`] |
/// | `Error` | `anyhow::Error`, `Box<dyn Error>`, `Box<dyn Error + Send + Sync>` | `?` |
/// | `Error` | A `thiserror` variant with `#[from] Error` | `?` |
///
/// A round trip keeps the kind, the position and the remedies.
///
/// `?` also accepts errors that borrow or are not `Send`, such as a `PoisonError`, so it stores
/// only their messages. It stores an [`io::Error`](std::io::Error) itself.
///
/// ```
/// # use mr_core::{Error, ErrorKind, Result};
/// fn validate(amount: i64) -> Result {
///     if amount < 0 { Err(Error::bad_record("is negative").in_column("amount")) } else { Ok(()) }
/// }
/// fn validate_with_anyhow(amount: i64) -> anyhow::Result<()> {
///     Ok(validate(amount)?)
/// }
///
/// let error = validate_with_anyhow(-1).map_err(Error::from_source).unwrap_err();
/// assert_eq!(error.to_string(), r#"column "amount": is negative"#);
/// assert_eq!(error.kind(), &ErrorKind::BadRecord);
/// assert_eq!(error.position().column.as_deref(), Some("amount"));
/// ```
#[derive(Clone, Serialize, Deserialize)]
pub struct Error(Box<StdView>);

/// The category of an [`Error`], which determines how the engine handles it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A fatal error. The run fails.
    Failed,
    /// An invalid record. It is skipped and logged within `Options::max_bad_records`; beyond that,
    /// the run fails.
    BadRecord,
    /// Invalid options or arguments. The run fails with exit status 2.
    Usage,
    /// A transient error. The task is retried.
    #[doc(alias = "Transient")]
    Passing,
    /// This spill file is missing or corrupt. The task that wrote it runs again.
    LostSpill(#[serde(with = "crate::serde_support::any_path")] PathBuf),
    /// The task was cancelled, by a signal or because another task failed.
    #[doc(alias = "Cancelled")]
    Interrupted,
}

impl Error {
    /// Creates an error of `kind`. `message` is any `Display` value, or a [`message!`].
    #[cold]
    pub fn of(kind: ErrorKind, message: impl Into<Message>) -> Self {
        let (message, position) = (message.into(), InputPosition::default());
        Self(Box::new(StdView(ErrorData {
            kind,
            message,
            position,
            source: None,
            output_value: None,
        })))
    }

    /// Creates a fatal error.
    pub fn new(message: impl Into<Message>) -> Self {
        Self::of(ErrorKind::Failed, message)
    }

    /// Creates an error that, returned from [`Mapper::map`](crate::Mapper::map), rejects the current
    /// record. Pairs already emitted for that record are kept, so validate before emitting.
    pub fn bad_record(reason: impl Into<Message>) -> Self {
        Self::of(ErrorKind::BadRecord, reason)
    }

    /// Creates an error for invalid options or arguments.
    pub fn usage(message: impl Into<Message>) -> Self {
        Self::of(ErrorKind::Usage, message)
    }

    /// Returns the kind, which determines how the engine handles the error.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.0.kind
    }

    /// Returns the message, including its context and remedies.
    pub fn message(&self) -> &Message {
        &self.0.0.message
    }

    /// Returns the position in the input. Each field is `None` if it is unknown or does not apply.
    pub fn position(&self) -> &InputPosition {
        &self.0.0.position
    }

    /// Iterates over the options that the message names.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.message().remedies()
    }

    /// Whether the error is a limit that derives from the memory budget, which is the case if its
    /// message names [`Setting::Memory`].
    pub fn is_memory_limit(&self) -> bool {
        self.remedies().any(|remedy| remedy.setting == Setting::Memory)
    }

    /// Returns the error that caused this one.
    pub fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.0.source()
    }

    /// Returns the first error of type `E` in the source chain.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        convert::iterate_chain(self.source()?).find_map(|cause| cause.downcast_ref())
    }

    /// Replaces the kind.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.0.kind = kind;
        self
    }

    /// Replaces the message, and keeps the kind, the position and the source.
    #[cold]
    pub fn map_message(mut self, replace: impl FnOnce(Message) -> Message) -> Self {
        self.0.0.message = replace(std::mem::take(&mut self.0.0.message));
        self
    }

    /// Prefixes the message with `context` and a colon.
    #[cold]
    pub fn context(self, context: impl Into<Message>) -> Self {
        self.map_message(|message| message!("{}: {}", context.into(), message))
    }

    /// Records the known fields of `position`, and prefixes the message with them.
    #[cold]
    pub fn at(self, position: InputPosition) -> Self {
        self.context(&position).with_position(position)
    }

    /// Records the known fields of `position`, for a message that already states them.
    #[cold]
    pub fn with_position(mut self, position: InputPosition) -> Self {
        self.0.0.position.fill_from(position);
        self
    }

    /// Records the input file, and prefixes the message with its path.
    pub fn in_file(self, path: impl AsRef<Path>) -> Self {
        self.at(InputPosition::default().with_file(path))
    }

    /// Records the input column, and prefixes the message with its name.
    pub fn in_column(self, name: impl Into<String>) -> Self {
        self.at(InputPosition::default().with_column(name))
    }

    /// Records the text of a value that an output column cannot hold.
    pub(crate) fn with_output_value(mut self, text: &[u8]) -> Self {
        self.0.0.output_value = Some(text.to_vec());
        self
    }

    /// Returns the text of a value that the output column in the [position](Self::position) cannot
    /// hold, for the driver to search the input for.
    #[doc(hidden)]
    pub fn get_output_value(&self) -> Option<&[u8]> {
        self.0.0.output_value.as_deref()
    }

    /// Applies `redact` to the message and to the sources' messages. If it changes one of the
    /// latter, the sources are replaced by their redacted messages.
    #[doc(hidden)]
    pub fn redact(mut self, redact: impl Fn(&str) -> String) -> Self {
        let messages = self.0.0.source.as_ref().map(ErrorSource::list_messages).unwrap_or_default();
        let redacted: Vec<_> = messages.iter().map(|message| redact(message)).collect();
        if redacted != messages {
            self.0.0.source = Some(redacted.into());
        }
        self.map_message(|message| message.map_text(redact))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
