//! Keeps secrets out of what a run stores and prints.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use mr_core::Error;

use crate::storage::location::UrlParts;
use crate::sys::threads::lock_ignoring_poison;

/// What is shown instead of a secret.
pub const MASK: &str = "***";
/// The flag whose value is never stored, because any part of it may be a credential.
pub const EXECUTOR_ARGS_FLAG: &str = "--executor-args";
/// Shorter values are masked as arguments and in a job's own text, but not in the framework's
/// messages, where the `1` of `DEBUG=1` would match a line number.
const MIN_SEARCHED_LEN: usize = 3;
/// Shorter secrets are masked only where they are not part of a longer word.
const MIN_SUBSTRING_LEN: usize = 6;
/// An executor option whose lowercase name contains one of these has a secret value.
const CREDENTIAL_NAMES: [&str; 8] =
    ["auth", "bearer", "credential", "env", "key", "pass", "secret", "token"];

/// The sensitive parts of this process's command line.
struct SensitiveArguments {
    /// Indexes into [`std::env::args_os`].
    indexes: BTreeSet<usize>,
    values: BTreeSet<String>,
}

fn lock_sensitive_arguments() -> MutexGuard<'static, SensitiveArguments> {
    static ARGUMENTS: Mutex<SensitiveArguments> =
        Mutex::new(SensitiveArguments { indexes: BTreeSet::new(), values: BTreeSet::new() });
    lock_ignoring_poison(&ARGUMENTS)
}

/// Marks the arguments of this process that hold `value`: alone, attached to a flag, or in a list
/// separated by `delimiter`.
pub fn mark_sensitive(value: &OsStr, delimiter: Option<char>) {
    let value = value.to_string_lossy();
    let holds_value =
        |item: &str| item == value || item.starts_with('-') && item.ends_with(&*value);
    let mut sensitive = lock_sensitive_arguments();
    for (index, argument) in std::env::args_os().enumerate().skip(1) {
        let argument = argument.to_string_lossy();
        if !value.is_empty() && argument.split(|it| Some(it) == delimiter).any(holds_value) {
            sensitive.indexes.insert(index);
            let assigned_value = value.split_once('=').map(|(_, it)| it);
            sensitive.values.extend(assigned_value.into_iter().chain([&*value]).map(Into::into));
        }
    }
}

/// One argument of this process.
pub struct Argument {
    /// The argument, or a mask for the value of `Options::executor_args`.
    pub value: OsString,
    /// What may be stored instead, if `value` holds a secret.
    pub redacted: Option<String>,
}

/// Lists the arguments of this process, from the program's name on.
pub fn list_arguments() -> Vec<Argument> {
    let redactor = Redactor::new(&[]);
    let mut arguments: Vec<_> = std::env::args_os().collect();
    mask_flag_values(&mut arguments, EXECUTOR_ARGS_FLAG);
    let sensitive = lock_sensitive_arguments();
    let classify = |(index, value): (usize, OsString)| {
        let text = value.to_string_lossy();
        let redacted = match sensitive.indexes.contains(&index) {
            true => Some(MASK.to_owned()),
            false => Some(redactor.redact(&text)).filter(|redacted| *redacted != text),
        };
        Argument { value, redacted }
    };
    arguments.into_iter().enumerate().map(classify).collect()
}

/// Masks the value in each `FLAG VALUE` and `FLAG=VALUE`.
pub fn mask_flag_values<A: AsRef<OsStr> + From<String>>(arguments: &mut [A], flag: &str) {
    let mut arguments = arguments.iter_mut();
    while let Some(argument) = arguments.next() {
        match argument.as_ref().as_bytes().strip_prefix(flag.as_bytes()) {
            Some([]) => arguments.by_ref().take(1).for_each(|it| *it = MASK.to_owned().into()),
            Some([b'=', ..]) => *argument = format!("{flag}={MASK}").into(),
            _ => {}
        }
    }
}

/// Replaces secrets inside text.
#[derive(Clone)]
pub struct Redactor {
    /// The longest first, because one may contain another.
    secrets: Vec<String>,
}

impl Redactor {
    /// Covers the sensitive arguments of this process, and the credentials in `executor_args`.
    pub fn new(executor_args: &[String]) -> Self {
        Self::with_min_len(find_credentials(executor_args), MIN_SEARCHED_LEN)
    }

    /// Covers the sensitive arguments of any length, for text that a job or its programs print.
    pub fn for_job_text() -> Self {
        Self::with_min_len(Vec::new(), 1)
    }

    fn with_min_len(mut secrets: Vec<String>, min_len: usize) -> Self {
        secrets.extend(lock_sensitive_arguments().values.iter().cloned());
        secrets.extend(std::env::args_os().flat_map(|it| find_url_secrets(&it.to_string_lossy())));
        // Logs are redacted line by line.
        let mut secrets: Vec<_> =
            secrets.iter().flat_map(|secret| secret.lines()).map(String::from).collect();
        secrets.retain(|secret| secret.len() >= min_len);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| mask_secret(&text, secret))
    }

    pub fn redact_error(&self, error: Error) -> Error {
        error.redact(|text| self.redact(text))
    }
}

/// Finds the values of environment variables and of options named like credentials, and the
/// passwords in URLs. Other values stay readable in a scheduler's error messages.
fn find_credentials(executor_args: &[String]) -> Vec<String> {
    let is_credential = |name: &str| {
        let lowercase = name.to_ascii_lowercase();
        let is_variable = name.len() > 1 && !name.starts_with('-') && name == name.to_uppercase();
        is_variable || CREDENTIAL_NAMES.iter().any(|part| lowercase.contains(part))
    };
    let is_separator = |it: char| it.is_whitespace() || ",;'\"".contains(it);
    let items = executor_args.iter().flat_map(|argument| argument.split(is_separator));
    let (mut credentials, mut previous) = (Vec::new(), "");
    for item in items.filter(|item| !item.is_empty()) {
        let follows_name = previous.starts_with('-') || previous.eq_ignore_ascii_case("bearer");
        if follows_name && !previous.contains('=') && is_credential(previous) {
            credentials.push(item);
        }
        let mut rest = item;
        while let Some((name, value)) = rest.split_once('=') {
            credentials.extend(is_credential(name).then_some(value));
            rest = value;
        }
        let user_info = item.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        credentials.extend(user_info.and_then(|(user_info, _)| user_info.rsplit(':').next()));
        previous = item;
    }
    credentials.into_iter().map(String::from).collect()
}

/// Returns the userinfo and the query of an argument that is a URL, or `--flag=URL`.
fn find_url_secrets(argument: &str) -> Vec<String> {
    let flag_value = argument.strip_prefix("--").and_then(|flag| flag.split_once('='));
    let url = UrlParts::parse(Path::new(flag_value.map_or(argument, |(_, value)| value)));
    url.iter().flat_map(|url| [url.userinfo, url.query]).flatten().map(String::from).collect()
}

/// Returns `text` with [`MASK`] in place of each occurrence of `secret`.
fn mask_secret(text: &str, secret: &str) -> String {
    let (mut masked, mut copied_len) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_inside_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= MIN_SUBSTRING_LEN || !is_inside_word {
            masked.extend([&text[copied_len..start], MASK]);
            copied_len = end;
        }
    }
    masked + &text[copied_len..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_in_executor_args_are_redacted() {
        let line = "--partition=largest --export=ALL,DB=aaaaaa --conf spark.x.secret.key=bbbbbb \
                    --token cccccc --master spark://me:dddddd@head --conf spark.executorEnv.a=eeeeee";
        let redactor = Redactor::new(&shlex::split(line).unwrap());
        let expected = "--partition=largest --export=ALL,DB=*** --conf spark.x.secret.key=*** \
                        --token *** --master spark://me:***@head --conf spark.executorEnv.a=***";
        assert_eq!(redactor.redact(line), expected);
    }

    #[test]
    fn a_short_secret_is_masked_only_as_a_whole_word() {
        let redactor = Redactor::new(&["--token=ab1".into()]);
        assert_eq!(redactor.redact("ab1 crab1 ab12 pin=ab1."), "*** crab1 ab12 pin=***.");
    }
}
