//! Converts the errors of the `object_store` crate. Its own messages contain the URL of the request
//! and the body of the response, and either may contain credentials.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::iter;

use object_store::client::{HttpError, HttpErrorKind};
use object_store::{Error, RetryError};

/// The kind of a failure that persisted through the client's retries. mr retries the task.
pub const TRANSIENT: ErrorKind = ErrorKind::TimedOut;

/// Codes of a 403 or 404 response that concern every key. Callers treat `NotFound` and
/// `PermissionDenied` as a property of one path, and may continue.
const BUCKET_ERROR_CODES: [&str; 9] = [
    "AuthenticationFailed",
    "ContainerNotFound",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidSecurity",
    "InvalidToken",
    "NoSuchBucket",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
];

/// Converts `error`, with a message that names neither the path nor a secret.
///
/// | Cause | Kind |
/// |---|---|
/// | A missing key or upload | `NotFound` |
/// | A failed condition of a request | `AlreadyExists` |
/// | No permission for the key | `PermissionDenied` |
/// | An operation that the store lacks | `Unsupported` |
/// | A 5xx, 408 or 429 status, a timeout or a lost connection | [`TRANSIENT`] |
/// | Wrong credentials, a missing bucket, an unreachable endpoint, and all else | `Other` |
pub fn convert_error(error: Error) -> io::Error {
    let request = find_cause::<RetryError>(&error);
    let status = request.and_then(RetryError::status);
    let get_element = |name| find_xml_element(request?.body()?, name);
    let code = get_element("Code");
    let is_transient = match status {
        Some(status) => matches!(status.as_u16(), 200 | 408 | 429 | 500 | 502..),
        None => find_cause::<HttpError>(&error)
            .is_some_and(|it| it.kind() != HttpErrorKind::InvalidRequest),
    };
    let kind = match &error {
        _ if code.is_some_and(|code| BUCKET_ERROR_CODES.contains(&code)) => ErrorKind::Other,
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::AlreadyExists { .. } | Error::Precondition { .. } => ErrorKind::AlreadyExists,
        Error::PermissionDenied { .. } => ErrorKind::PermissionDenied,
        Error::NotSupported { .. } | Error::NotImplemented { .. } => ErrorKind::Unsupported,
        _ if status.is_some_and(|it| it == 501) => ErrorKind::Unsupported,
        _ if is_transient => TRANSIENT,
        _ => ErrorKind::Other,
    };
    let message = match (status, &error) {
        (Some(status), _) => {
            let explanation = get_element("Message").and_then(|text| text.lines().next());
            let details = code.into_iter().chain(explanation).map(|text| format!(": {text}"));
            format!("the server responded {status}{}", details.collect::<String>())
        }
        (None, Error::InvalidPath { source }) => format!(
            "unsupported key: a segment is empty, is `.` or `..`, or has a control character \
             ({})",
            source.to_string().escape_debug().to_string().replace("\\\"", "\"")
        ),
        (None, Error::NotFound { .. }) => "no such object".to_owned(),
        (None, _) if describe_root_cause(&error).starts_with("Range request not supported") => {
            "the server does not support range requests; download the file, or pipe it".to_owned()
        }
        (None, _) => describe_root_cause(&error),
    };
    io::Error::new(kind, message)
}

/// Returns the message of the last error in the source chain of `error`.
pub fn describe_root_cause(error: &(dyn StdError + 'static)) -> String {
    iterate_causes(error).last().unwrap_or(error).to_string()
}

fn find_cause<E: StdError + 'static>(error: &Error) -> Option<&E> {
    iterate_causes(error).find_map(|cause| cause.downcast_ref())
}

fn iterate_causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn find_xml_element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
}
