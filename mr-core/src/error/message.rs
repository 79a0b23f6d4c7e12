//! Error messages that refer to options as data.

use std::cell::RefCell;
use std::fmt::{self, Debug, Display};

use serde::{Deserialize, Serialize};

use super::Error;
use super::setting::{Remedy, RemedyAction, Setting};
use crate::serde_support::cast;

/// Formats a [`Message`], like `format!`. A positional argument may also be a [`Setting`], a
/// [`Remedy`], another `Message`, or an [`Error`](crate::Error), whose remedies are kept.
///
/// ```
/// # use mr_core::{Error, Setting, message};
/// let error = Error::new(message!("for JSON Lines, {}", Setting::Format.set_to("jsonl")));
/// assert_eq!(error.to_string(), "for JSON Lines, set `ReadOptions::format` to `jsonl`");
/// ```
#[macro_export]
macro_rules! message {
    ($template:literal $(, $argument:expr)* $(,)?) => {{
        let builder = $crate::MessageBuilder::default();
        builder.append_format(format_args!($template $(, builder.wrap_argument(&$argument))*));
        builder.finish()
    }};
}

/// The text of an [`Error`](crate::Error), with [remedies](Remedy) embedded as data. Every
/// `Display` value converts to it. It is not `Display` itself, so that `format!` cannot silently
/// turn its remedies into text: combine messages with [`message!`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Segment {
    Text(String),
    Remedy(Remedy),
}

impl Message {
    /// Iterates over the remedies, in the order of the text.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Text(_) => None,
            Segment::Remedy(remedy) => Some(remedy),
        })
    }

    /// Returns the text, with each remedy formatted by `format_remedy`.
    pub fn render(&self, format_remedy: impl Fn(&Remedy) -> String) -> String {
        let render_segment = |segment: &Segment| match segment {
            Segment::Text(text) => text.clone(),
            Segment::Remedy(remedy) => format_remedy(remedy),
        };
        self.0.iter().map(render_segment).collect()
    }

    /// Applies `replace` to each run of text, and to each remedy's value.
    pub(super) fn map_text(mut self, replace: impl Fn(&str) -> String) -> Self {
        for segment in &mut self.0 {
            if let Segment::Text(text)
            | Segment::Remedy(Remedy { action: RemedyAction::Set(text), .. }) = segment
            {
                *text = replace(text);
            }
        }
        self
    }

    /// Whether the message has neither text nor remedies.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|segment| *segment == Segment::Text(String::new()))
    }

    /// Appends `segment`. Adjacent text is merged, so that `map_text` sees all of a secret.
    fn push(&mut self, segment: Segment) {
        match (self.0.last_mut(), segment) {
            (Some(Segment::Text(last)), Segment::Text(text)) => last.push_str(&text),
            (_, segment) => self.0.push(segment),
        }
    }
}

/// Returns the message of `value`, if it is an `Error` or a reference to one.
fn downcast_message<T: ?Sized>(value: &T) -> Option<Message> {
    let error = cast::as_ref::<Error, _>(&value).or_else(|| cast::as_ref(value));
    error.map(|error| error.message().clone())
}

impl<T: Display> From<T> for Message {
    fn from(text: T) -> Self {
        downcast_message(&text).unwrap_or_else(|| Self(vec![Segment::Text(text.to_string())]))
    }
}

impl From<&Message> for Message {
    fn from(message: &Message) -> Self {
        message.clone()
    }
}

impl From<Remedy> for Message {
    fn from(remedy: Remedy) -> Self {
        Self(vec![Segment::Remedy(remedy)])
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Remedy { setting, action: RemedyAction::Mention }.into()
    }
}

/// The implementation of [`message!`]. The template's text and the arguments' segments are
/// appended to one message in the order in which `fmt::write` visits them.
#[derive(Default)]
pub struct MessageBuilder(RefCell<Message>);

impl MessageBuilder {
    /// Returns a value that appends `argument` to the message when it is formatted.
    pub fn wrap_argument<'a, T: ?Sized>(&'a self, argument: &'a T) -> BoundArgument<'a, T> {
        BoundArgument { builder: self, argument }
    }

    /// Appends formatted text.
    #[cold]
    pub fn append_format(&self, arguments: fmt::Arguments) {
        // Only a faulty `Display` implementation fails, and the text so far is still useful.
        let _ = fmt::write(&mut &*self, arguments);
    }

    /// Returns the message.
    pub fn finish(self) -> Message {
        self.0.into_inner()
    }
}

impl fmt::Write for &MessageBuilder {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.borrow_mut().push(Segment::Text(text.to_owned()));
        Ok(())
    }
}

/// A positional argument of [`message!`], with the builder that it is appended to.
pub struct BoundArgument<'a, T: ?Sized> {
    builder: &'a MessageBuilder,
    argument: &'a T,
}

impl<T: Argument + ?Sized> Display for BoundArgument<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments = self.argument.format_or_convert(f)?.0;
        segments.into_iter().for_each(|segment| self.builder.0.borrow_mut().push(segment));
        Ok(())
    }
}

impl<T: Debug + ?Sized> Debug for BoundArgument<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.argument.fmt(f)
    }
}

/// A type that `{}` accepts in [`message!`].
pub trait Argument {
    /// Writes plain text to `f` and returns an empty message, or returns a message with remedies.
    fn format_or_convert(&self, f: &mut fmt::Formatter<'_>) -> Result<Message, fmt::Error>;
}

impl<T: Display + ?Sized> Argument for T {
    fn format_or_convert(&self, f: &mut fmt::Formatter<'_>) -> Result<Message, fmt::Error> {
        downcast_message(self).map_or_else(|| self.fmt(f).map(|()| Message::default()), Ok)
    }
}

macro_rules! impl_argument {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn format_or_convert(&self, _: &mut fmt::Formatter<'_>) -> Result<Message, fmt::Error> {
                Ok(Clone::clone(self).into())
            }
        }
    )*};
}

impl_argument!(Message, &Message, Remedy, Setting);
