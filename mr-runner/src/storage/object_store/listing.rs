//! The requests that list keys and describe objects.

use std::io;

use futures_util::future;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::{ListResult, ObjectStoreExt};

use super::block::{ObjectVersion, retry_transient};
use super::error::convert_error;
use super::url::ObjectUrl;

/// What a key names. Unlike a path in a filesystem, it may name both or neither.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub object: Option<ObjectVersion>,
    /// Whether it is the prefix of other keys, or of a directory marker.
    pub is_directory: bool,
}

impl Entry {
    /// Returns the object, unless it is an empty one that marks the directory.
    pub fn get_file(self) -> Option<ObjectVersion> {
        self.object.filter(|object| object.len > 0 || !self.is_directory)
    }
}

/// Describes `url` in one round trip. With `is_prefix`, an object of that name is ignored.
pub async fn find_entry(url: &ObjectUrl, is_prefix: bool) -> io::Result<Entry> {
    let has_keys = async {
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let page = list_page(url, "", options).await?;
        Ok(url.key.is_root() || !page.result.objects.is_empty() || page.page_token.is_some())
    };
    if is_prefix || url.key.is_root() {
        return Ok(Entry { object: None, is_directory: has_keys.await? });
    }
    match future::join(find_object(url), has_keys).await {
        // The permission to read does not imply the permission to list.
        (Ok(object @ Some(_)), has_keys) => {
            Ok(Entry { object, is_directory: has_keys.unwrap_or(false) })
        }
        // The response to a HEAD request has no body, and so states no cause.
        (_, Err(error)) => Err(error),
        (Err(error), Ok(true)) if error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(Entry { object: None, is_directory: true })
        }
        (object, Ok(is_directory)) => Ok(Entry { object: object?, is_directory }),
    }
}

pub async fn find_object(url: &ObjectUrl) -> io::Result<Option<ObjectVersion>> {
    let request = || async { url.bucket.store.head(&url.key).await.map_err(convert_error) };
    match retry_transient(request).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(|object| Some(ObjectVersion::new(&object))),
    }
}

/// Iterates over the pages of a listing.
pub struct Pages<'a> {
    directory: &'a ObjectUrl,
    name_prefix: &'a str,
    /// The options of the next request. `None` after the last page.
    options: Option<PaginatedListOptions>,
}

impl<'a> Pages<'a> {
    /// Lists the names in `directory` that start with `name_prefix`, and with `is_recursive` all
    /// keys below them.
    pub fn new(directory: &'a ObjectUrl, name_prefix: &'a str, is_recursive: bool) -> Self {
        let delimiter = (!is_recursive).then_some("/".into());
        let options = Some(PaginatedListOptions { delimiter, ..Default::default() });
        Self { directory, name_prefix, options }
    }

    pub fn has_next(&self) -> bool {
        self.options.is_some()
    }

    /// Returns the entries of the next page, by their paths relative to the directory.
    pub async fn fetch_next(&mut self) -> io::Result<Vec<(String, Entry)>> {
        let Some(options) = self.options.take() else { return Ok(Vec::new()) };
        let page = list_page(self.directory, self.name_prefix, options.clone()).await?;
        let page_token = page.page_token.filter(|token| !token.is_empty());
        self.options = page_token.is_some().then(|| PaginatedListOptions { page_token, ..options });
        let ListResult { common_prefixes, objects, .. } = page.result;
        let directories =
            common_prefixes.iter().map(|key| (key, Entry { object: None, is_directory: true }));
        let objects = objects.iter().map(|object| {
            (
                &object.location,
                Entry { object: Some(ObjectVersion::new(object)), is_directory: false },
            )
        });
        let prefix = self.directory.format_prefix();
        // The crate strips a key's trailing slash, so the directory's own marker lacks the prefix.
        let entries = directories.chain(objects).filter_map(|(key, entry)| {
            Some((key.as_ref().strip_prefix(&prefix)?.to_owned(), entry))
        });
        Ok(entries.collect())
    }
}

async fn list_page(
    directory: &ObjectUrl,
    name_prefix: &str,
    options: PaginatedListOptions,
) -> io::Result<PaginatedListResult> {
    let prefix = directory.format_prefix() + name_prefix;
    let prefix = Some(&*prefix).filter(|prefix| !prefix.is_empty());
    let request = || async {
        directory.bucket.pages.list_paginated(prefix, options.clone()).await.map_err(convert_error)
    };
    retry_transient(request).await
}

/// Returns the entries in the directory `url` whose names start with `name_prefix`.
pub async fn list_shallow(url: &ObjectUrl, name_prefix: &str) -> io::Result<Vec<(String, Entry)>> {
    let (mut pages, mut entries) = (Pages::new(url, name_prefix, false), Vec::new());
    while pages.has_next() {
        entries.append(&mut pages.fetch_next().await?);
    }
    Ok(entries)
}
