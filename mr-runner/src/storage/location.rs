//! Distinguishes URLs from local paths. A URL is stored in a [`Path`], as `s3://bucket/key`.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use mr_core::{Error, Result};
use twox_hash::XxHash3_64;

use crate::sys::threads::lock_ignoring_poison;

/// The original of each result of [`conceal_url`] that lacks a secret.
static CONCEALED_URLS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
/// Precedes the hash in a concealed URL.
const CONCEALED_FRAGMENT: &str = "#mr-";

/// The schemes that the feature `object-store` reads.
const SUPPORTED_SCHEMES: [&str; 5] = ["s3", "gs", "az", "https", "http"];

/// Whether `path` is a URL with a supported scheme.
pub fn is_url(path: &Path) -> bool {
    let text = path.as_os_str().as_bytes();
    let mut suffixes = SUPPORTED_SCHEMES.iter().filter_map(|it| text.strip_prefix(it.as_bytes()));
    suffixes.any(|suffix| suffix.starts_with(b"://"))
}

/// Whether `path` is the URL of a file on a web server.
pub fn is_http_url(path: &Path) -> bool {
    is_url(path) && path.as_os_str().as_bytes().starts_with(b"http")
}

/// Whether `path` is the URL of an object or a prefix in an object store.
pub fn is_bucket_url(path: &Path) -> bool {
    is_url(path) && !is_http_url(path)
}

/// The parts of a supported URL. The key of an object is literal, so it has no query.
pub struct UrlParts<'a> {
    pub scheme: &'a str,
    pub userinfo: Option<&'a str>,
    /// The host and the port, or the bucket.
    pub host: &'a str,
    /// Empty, or starts with a slash.
    pub path: &'a str,
    pub query: Option<&'a str>,
}

impl<'a> UrlParts<'a> {
    pub fn parse(url: &'a Path) -> Option<Self> {
        let (scheme, mut rest) = url.to_str().filter(|_| is_url(url))?.split_once("://")?;
        let mut query = None;
        if is_http_url(url) {
            rest = rest.split('#').next()?;
            (rest, query) = rest.split_once('?').map_or((rest, None), |it| (it.0, Some(it.1)));
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (userinfo, host) =
            authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        Some(Self { scheme, userinfo, host, path, query })
    }

    /// Formats the URL without its userinfo and its query.
    pub fn format_public_url(&self) -> String {
        format!("{}://{}{}", self.scheme, self.host, self.path)
    }
}

/// Checks the scheme of `path`, and returns a path that may be stored and printed. The userinfo and
/// the query of a web URL stay in this process, and a hash of the query takes their place.
pub fn conceal_url(path: &Path) -> Result<PathBuf> {
    check_scheme(path)?;
    let url = UrlParts::parse(path).filter(|url| url.userinfo.or(url.query).is_some());
    let Some(url) = url else { return Ok(path.to_owned()) };
    let hash = XxHash3_64::oneshot(url.query.unwrap_or_default().as_bytes());
    let concealed = format!("{}{CONCEALED_FRAGMENT}{hash:016x}", url.format_public_url());
    lock_ignoring_poison(&CONCEALED_URLS).insert(concealed.clone(), path.to_string_lossy().into());
    Ok(concealed.into())
}

/// Reverses [`conceal_url`]. Returns `None` if another process has concealed `url`.
#[cfg(feature = "object-store")]
pub fn reveal_url(url: &str) -> Option<String> {
    match url.contains(CONCEALED_FRAGMENT) {
        true => lock_ignoring_poison(&CONCEALED_URLS).get(url).cloned(),
        false => Some(url.to_owned()),
    }
}

/// Fails unless `url` is well-formed. The message omits it, because it may contain credentials.
pub fn check_url(url: &Path) -> Result<UrlParts<'_>> {
    let parts = UrlParts::parse(url).ok_or_else(|| Error::usage("a URL must be UTF-8"))?;
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_bucket_name = !parts.host.is_empty() && parts.host.bytes().all(is_name_byte);
    if is_bucket_url(url) && (parts.userinfo.is_some() || !is_bucket_name) {
        return Err(Error::usage(format_args!(
            "invalid bucket name after {}://: expected letters, digits, '-', '.' and '_'; \
             credentials are taken from environment variables",
            parts.scheme
        )));
    }
    Ok(parts)
}

/// Fails if `path` is a URL that this build cannot read.
pub fn check_scheme(path: &Path) -> Result {
    match find_scheme(path) {
        None => Ok(()),
        Some(_) if is_url(path) && cfg!(feature = "object-store") => check_url(path).map(drop),
        Some(scheme) if is_url(path) => Err(Error::usage(format_args!(
            "the URL scheme {scheme:?} requires the feature `object-store` of mr-runner"
        ))),
        Some(_) => refuse_url(path),
    }
}

/// Fails if `path` is a URL, which the filesystem would treat as a relative path. The message
/// names only the scheme, because the rest may contain credentials.
pub fn refuse_url(path: &Path) -> Result {
    find_scheme(path).map_or(Ok(()), |scheme| {
        Err(Error::usage(format_args!(
            "unsupported URL scheme {scheme:?}: use a path on a mounted filesystem"
        )))
    })
}

/// Returns the scheme of `path` if it is a URL of any kind.
fn find_scheme(path: &Path) -> Option<&str> {
    let text = path.as_os_str().as_bytes();
    let is_scheme_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) = text.split_at(text.iter().take_while(is_scheme_byte).count());
    let scheme = str::from_utf8(scheme).ok()?;
    // Hadoop also accepts `hdfs:/path`, which is ambiguous with a directory named `hdfs:`.
    let is_url = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && (rest.starts_with(b"://")
            || rest.starts_with(b":/") && !Path::new(&format!("{scheme}:")).is_dir());
    is_url.then_some(scheme)
}
