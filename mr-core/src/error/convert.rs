//! Conversions between [`Error`] and other error types.
//!
//! `Error` cannot implement `std::error::Error`, because every such type converts to it. It boxes
//! [`ErrorData`], which does, and which a conversion back finds in the source chain.

use std::error::Error as StdError;
use std::fmt::{self, Debug, Display};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::{io, iter};

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::position::InputPosition;
use super::setting::Remedy;
use super::{Error, ErrorKind, Result};
use crate::message;
use crate::serde_support::cast;

type BoxedError = Box<dyn StdError + Send + Sync>;

/// The contents of an [`Error`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ErrorData {
    pub kind: ErrorKind,
    pub message: Message,
    pub position: InputPosition,
    pub source: Option<ErrorSource>,
    /// The text of a value that the output column in `position` cannot hold.
    #[serde(default)]
    pub output_value: Option<Vec<u8>>,
}

impl Display for ErrorData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message.render(Remedy::format_as_field))
    }
}

impl Debug for ErrorData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A `main` that returns a boxed error prints it with `Debug`.
        Display::fmt(self, f)
    }
}

impl StdError for ErrorData {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// The target of `Error`'s `Deref`. Its source is the [`ErrorData`], because thiserror's
/// `#[error(transparent)]` exposes only the `Display` and the source of a field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StdView(pub ErrorData);

impl Display for StdView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl StdError for StdView {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

/// A source chain. It is serialized as its messages.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(super) struct ErrorSource(Arc<dyn StdError + Send + Sync>);

// A source is only read, so a panic cannot leave it in an inconsistent state.
impl UnwindSafe for ErrorSource {}
impl RefUnwindSafe for ErrorSource {}

impl ErrorSource {
    pub fn list_messages(&self) -> Vec<String> {
        list_messages(&*self.0)
    }
}

impl From<ErrorSource> for Vec<String> {
    fn from(source: ErrorSource) -> Self {
        source.list_messages()
    }
}

impl From<Vec<String>> for ErrorSource {
    fn from(messages: Vec<String>) -> Self {
        let link = |source: Option<_>, text| Some(TextError { text, source: source.map(Box::new) });
        Self(Arc::new(messages.into_iter().rfold(None, link).unwrap_or_default()))
    }
}

/// A source of which only the message is known.
#[derive(Debug, Default)]
struct TextError {
    text: String,
    source: Option<Box<TextError>>,
}

impl Display for TextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for TextError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Iterates over `error` and its sources, including the payloads that `io::Error::source` skips.
pub(super) fn iterate_chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        let payload = error.downcast_ref().and_then(io::Error::get_ref);
        payload.map(|payload| payload as _).or_else(|| error.source())
    })
}

fn list_messages(error: &dyn StdError) -> Vec<String> {
    let sources = iter::successors(error.source(), |&source| source.source());
    iter::once(error.to_string()).chain(sources.map(ToString::to_string)).collect()
}

impl Error {
    /// Converts an `anyhow::Error`, a `Box<dyn Error + Send + Sync>` or any error that can be boxed
    /// as one, and keeps it for [`downcast_ref`](Self::downcast_ref). If its chain contains an
    /// `Error`, the result has that error's kind, position and remedies.
    #[cold]
    pub fn from_source(error: impl Into<Box<dyn StdError + Send + Sync>> + 'static) -> Self {
        let boxed = match cast::downcast::<anyhow::Error, _>(error) {
            // anyhow's `Into` hides the type of the outermost error.
            Ok(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
            Err(error) => error.into(),
        };
        let mut error = Self::from_dyn(&*boxed);
        if !boxed.is::<ErrorData>() {
            error.0.0.source = Some(ErrorSource(boxed.into()));
        }
        error
    }

    /// Converts an error that is borrowed or not `Send`, such as the `&*error` of a
    /// `Box<dyn Error>`. Unlike [`from_source`](Self::from_source), it stores only the messages.
    #[cold]
    pub fn from_dyn(error: &(dyn StdError + 'static)) -> Self {
        match error.downcast_ref::<ErrorData>() {
            Some(data) => Self(Box::new(StdView(data.clone()))),
            None => Self::from_chain(list_messages(error), Some(error)),
        }
    }

    /// Creates an error from the `messages` of a chain, and from the part of it that is `'static`.
    fn from_chain(messages: Vec<String>, chain: Option<&(dyn StdError + 'static)>) -> Self {
        let text = messages.iter().cloned().reduce(|text, cause| match text.contains(&cause) {
            true => text,
            false => format!("{text}: {cause}"),
        });
        let text = text.unwrap_or_default();
        let causes = || chain.into_iter().flat_map(iterate_chain);
        let mut error = match causes().find_map(|cause| cause.downcast_ref::<ErrorData>()) {
            Some(data) => {
                let message = match text.split_once(&data.to_string()) {
                    Some((prefix, suffix)) => message!("{prefix}{}{suffix}", &data.message),
                    None => text.into(),
                };
                Self(Box::new(StdView(ErrorData { message, ..data.clone() })))
            }
            None if causes().any(|cause| cause.downcast_ref().is_some_and(is_transient)) => {
                Self::of(ErrorKind::Passing, text)
            }
            None => Self::new(text),
        };
        error.0.0.source.get_or_insert_with(|| messages.into());
        error
    }
}

impl<E: StdError> From<E> for Error {
    #[cold]
    fn from(error: E) -> Self {
        match cast::downcast::<io::Error, E>(error) {
            Ok(error) => Self::from_source(error),
            Err(error) => Self::from_chain(list_messages(&error), error.source()),
        }
    }
}

impl From<Error> for BoxedError {
    fn from(error: Error) -> Self {
        Box::new(error.0.0)
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        Box::new(error.0.0)
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::new(error.0.0)
    }
}

/// Lets an `Error` be the `#[from]` or `#[source]` field of a thiserror type.
impl Deref for Error {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Adds the operation and the path to an I/O error.
pub trait IoContext<T> {
    /// Converts the error, with the message "cannot `verb` `path`: cause".
    fn io_context(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn io_context(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            Error::from(error).context(format_args!("cannot {verb} {}", path.display()))
        })
    }
}

/// Whether a retry may succeed.
fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    // EIO, ENFILE and EMFILE have no `io::ErrorKind`, and the same numbers on every Unix.
    matches!(error.raw_os_error(), Some(5 | 23 | 24))
        || matches!(
            error.kind(),
            TimedOut | Interrupted | WouldBlock | OutOfMemory | StaleNetworkFileHandle
        )
}

/// An [`Error`] that implements serde's error traits.
#[derive(Debug)]
pub(crate) struct SerdeError(pub Error);

impl Display for SerdeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl StdError for SerdeError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0.0.0)
    }
}

impl serde::ser::Error for SerdeError {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::new(message))
    }
}

impl serde::de::Error for SerdeError {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::new(message))
    }
}
