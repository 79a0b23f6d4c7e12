use std::error::Error as StdError;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Context;

use crate::{Error, ErrorKind, InputPosition, IoContext, Remedy, Result, Setting, message};

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Transparent(#[from] Error),
    #[error("import failed")]
    Import(#[source] Error),
    #[error("cannot load the model")]
    Model(#[from] io::Error),
}

const EXPECTED_MESSAGE: &str =
    r#"a.csv, line 4: column "price": "NA" is not a number; set `ReadOptions::nulls` to `NA`"#;

fn fail_with_bad_record() -> Result {
    let value = "NA";
    let reason = message!("{value:?} is not a number; {}", Setting::Null.set_to(value));
    let position = InputPosition::from_offset(30).with_line(4).with_file("a.csv");
    Err(Error::bad_record(reason).in_column("price").at(position))
}

/// Converts the error of `fail_with_bad_record` with `?`.
fn propagate<E: From<Error>>() -> Result<(), E> {
    Ok(fail_with_bad_record()?)
}

#[track_caller]
fn assert_preserved(error: Error, prefix: &str) {
    assert_eq!(error.to_string(), format!("{prefix}{EXPECTED_MESSAGE}"));
    assert_eq!(error.kind(), &ErrorKind::BadRecord);
    let expected = InputPosition {
        file: Some("a.csv".into()),
        offset: Some(30),
        line: Some(4),
        column: Some("price".into()),
        ..InputPosition::default()
    };
    assert_eq!(error.position(), &expected);
    assert_eq!(error.remedies().collect::<Vec<_>>(), [&Setting::Null.set_to("NA")]);
}

fn list_sources(error: &Error) -> Vec<String> {
    std::iter::successors(error.source(), |&it| it.source()).map(ToString::to_string).collect()
}

#[test]
fn result_is_one_word_and_thread_safe() {
    fn assert_auto_traits<T: Send + Sync + UnwindSafe + RefUnwindSafe + Clone>() {}
    assert_auto_traits::<Error>();
    assert_eq!(size_of::<Result>(), size_of::<usize>());
}

#[test]
fn round_trips_through_anyhow() {
    assert_eq!(propagate::<anyhow::Error>().unwrap_err().to_string(), EXPECTED_MESSAGE);
    assert_preserved(Error::from_source(propagate::<anyhow::Error>().unwrap_err()), "");
    let with_context = propagate::<anyhow::Error>().context("import failed").unwrap_err();
    assert_preserved(Error::from_source(with_context), "import failed: ");
}

#[test]
fn round_trips_through_thiserror() {
    assert_preserved(propagate::<AppError>().unwrap_err().into(), "");
    let wrapped = fail_with_bad_record().map_err(AppError::Import).unwrap_err();
    assert_preserved(wrapped.into(), "import failed: ");
}

#[test]
fn round_trips_through_boxes_and_io_errors() {
    let boxed = propagate::<Box<dyn StdError + Send + Sync>>().unwrap_err();
    assert_preserved(Error::from_source(boxed), "");
    assert_preserved(Error::from_dyn(&*propagate::<Box<dyn StdError>>().unwrap_err()), "");
    assert_preserved(io::Error::other(fail_with_bad_record().unwrap_err()).into(), "");
}

#[test]
fn downcasts_to_the_original_error() {
    let create_error = || AppError::Model(io::ErrorKind::TimedOut.into());
    let boxed: Box<dyn StdError + Send + Sync> = create_error().into();
    for error in [
        Error::from_source(create_error()),
        Error::from_source(boxed),
        Error::from_source(anyhow::Error::new(create_error())),
    ] {
        assert_eq!(error.to_string(), "cannot load the model: timed out");
        assert_eq!(error.kind(), &ErrorKind::Passing);
        assert!(matches!(error.clone().downcast_ref(), Some(AppError::Model(_))));
        assert_eq!(error.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::TimedOut));
    }
    let missing = Err::<(), _>(io::Error::from(io::ErrorKind::NotFound));
    let error = missing.io_context("open", Path::new("a.csv")).unwrap_err();
    assert_eq!(error.to_string(), "cannot open a.csv: entity not found");
    assert_eq!(error.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::NotFound));
}

#[test]
fn converts_an_error_that_borrows_and_is_not_send() {
    let mutex = Mutex::new(());
    let poisoned = PoisonError::new(mutex.lock().unwrap());
    let expected = poisoned.to_string();
    assert_eq!(list_sources(&poisoned.into()), [expected]);
}

#[test]
fn serialization_keeps_data_and_source_messages() {
    let copy = |error: Error| -> Error {
        serde_json::from_str(&serde_json::to_string(&error).unwrap()).unwrap()
    };
    assert_preserved(copy(fail_with_bad_record().unwrap_err()), "");
    let error = copy(Error::from_source(AppError::Model(io::ErrorKind::TimedOut.into())));
    assert_eq!(list_sources(&error), ["cannot load the model", "timed out"]);
}

#[test]
fn redaction_covers_the_sources() {
    let error = Error::from_source(AppError::Model(io::Error::other("token abc")));
    let error = error.redact(|text| text.replace("abc", "***"));
    assert_eq!(error.to_string(), "cannot load the model: token ***");
    assert_eq!(list_sources(&error), ["cannot load the model", "token ***"]);
}

#[test]
fn text_is_never_a_remedy() {
    let limit = Error::new(message!("raise {}", Setting::Memory)).context("map task 1");
    assert!(limit.is_memory_limit());
    assert_eq!(limit.message().render(|_: &Remedy| "X".into()), "map task 1: raise X");
    assert!(!Error::new(limit.to_string()).is_memory_limit());
}

#[test]
fn position_in_another_file_is_not_merged() {
    let outer = InputPosition::from_offset(9).with_line(2).with_file("main.csv");
    let error = Error::new("is empty").in_file("side.csv").at(outer);
    assert_eq!(error.to_string(), "main.csv, line 2: side.csv: is empty");
    assert_eq!(error.position(), &InputPosition::default().with_file("side.csv"));
}

/// Only the command line names flags. The library names a [`Setting`], or its field in a comment.
#[test]
fn no_source_file_names_a_command_line_flag() {
    let is_flag =
        |bytes: &[u8; 4]| matches!(bytes, [b' ' | b'`' | b'"' | b'(', b'-', b'-', b'a'..=b'z']);
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    let mut violations = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.lines().filter(|line| line.as_bytes().array_windows().any(is_flag));
            violations.extend(lines.map(|line| format!("{}: {line}", path.display())));
        }
    }
    assert_eq!(violations, [""; 0]);
}
