//! Resolves a URL to a client and a key.

use std::io;
use std::path::Path;
use std::sync::Arc;

use object_store::path::Path as Key;

use super::client::{Bucket, get_bucket};
use super::error::convert_error;
use crate::storage::location::{UrlParts, check_url};

/// An object, or a prefix of keys, in a bucket.
#[derive(Clone)]
pub struct ObjectUrl {
    pub bucket: Arc<Bucket>,
    /// Empty for the root of the bucket.
    pub key: Key,
}

impl ObjectUrl {
    /// Parses `scheme://bucket/key`. The key is literal: `%`, `+`, `?` and `#` have no meaning.
    /// The first call for a bucket creates its client.
    pub fn parse(url: &Path) -> io::Result<Self> {
        let UrlParts { scheme, host, path, .. } = check_url(url)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error.to_string()))?;
        let key = Key::parse(path).map_err(|error| convert_error(error.into()))?;
        Ok(Self { bucket: get_bucket(scheme, host)?, key })
    }

    /// Returns the prefix that the keys in this directory share.
    pub fn format_prefix(&self) -> String {
        if self.key.is_root() { String::new() } else { format!("{}/", self.key) }
    }
}
