//! Buckets for tests, which need no server.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::memory::InMemory;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ListResult, ObjectStore};

use super::client::{BUCKETS, Bucket};
use super::commit::incomplete_uploads::UploadLister;
use crate::storage::path_prefix::generate_unique_name;
use crate::sys::threads::lock_ignoring_poison;

/// Maximum number of entries in a page of a listing. It is small, so that tests cross pages.
const PAGE_LEN: usize = 7;

/// Creates an empty bucket in this process's memory, and returns its unique URL, `s3://test-...`.
pub fn create_memory_bucket() -> String {
    serve_bucket(Arc::new(InMemory::new()), None)
}

/// Serves a new bucket from `store`, and returns its unique URL.
pub fn serve_bucket(
    store: Arc<impl ObjectStore + MultipartStore>,
    upload_lister: Option<Arc<dyn UploadLister>>,
) -> String {
    let url = generate_unique_name("s3://test-");
    let pages = Arc::new(Paginator(store.clone()));
    let bucket = Bucket { multipart: store.clone(), store, pages, upload_lister };
    lock_ignoring_poison(&BUCKETS).insert(url.clone(), Arc::new(bucket));
    url
}

/// Lists a store in the way of `ListObjectsV2`.
struct Paginator(Arc<dyn ObjectStore>);

#[async_trait]
impl PaginatedListStore for Paginator {
    async fn list_paginated(
        &self,
        prefix: Option<&str>,
        options: PaginatedListOptions,
    ) -> object_store::Result<PaginatedListResult> {
        let prefix = prefix.unwrap_or_default();
        let directory = Key::parse(prefix.rsplit_once('/').unwrap_or_default().0)?;
        let mut objects: Vec<_> = self.0.list(Some(&directory)).try_collect().await?;
        objects.sort_by(|left, right| left.location.cmp(&right.location));
        let (common_prefixes, extensions) = Default::default();
        let mut result = ListResult { common_prefixes, objects: Vec::new(), extensions };
        let mut last_name = options.page_token.unwrap_or_default();
        let mut free_count = options.max_keys.unwrap_or(PAGE_LEN).min(PAGE_LEN);
        for object in objects {
            let key = object.location.as_ref();
            let Some(suffix) = key.strip_prefix(prefix) else { continue };
            let slash_index = suffix.find('/').filter(|_| options.delimiter.is_some());
            let name = slash_index.map_or(key, |index| &key[..=prefix.len() + index]);
            if name <= last_name.as_str() {
                continue;
            } else if free_count == 0 {
                return Ok(PaginatedListResult { result, page_token: Some(last_name) });
            }
            (last_name, free_count) = (name.to_owned(), free_count - 1);
            match slash_index {
                Some(_) => result.common_prefixes.push(Key::parse(&last_name)?),
                None => result.objects.push(object),
            }
        }
        Ok(PaginatedListResult { result, page_token: None })
    }
}
