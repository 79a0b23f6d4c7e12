//! Requests ahead of time, and concurrently, the metadata that the listing of a URL will ask for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mr_core::Result;

use super::glob::has_wildcard;
use super::skip::NameFilter;
use super::table_formats::{ICEBERG_METADATA, TABLE_LOGS};
use super::{MemoryCheck, get_parent};
use crate::storage::location::is_bucket_url;
use crate::storage::manifest::Manifest;
use crate::storage::{ListingScope, Storage};

/// Prefetches what is needed to expand the user's `paths`, and to find the tables around them.
pub(super) fn prefetch_paths(storage: &dyn Storage, paths: &[PathBuf]) {
    let Some(cache) = storage.get_listing_cache() else { return };
    let mut probes = BTreeSet::new();
    for path in paths.iter().filter(|path| is_bucket_url(path)) {
        probes.insert(path.clone());
        for directory in path.ancestors().skip(1).take_while(|it| is_bucket_url(it)) {
            match has_wildcard(directory.as_os_str()) {
                true => probes.extend([directory.to_owned()]),
                false => probes.extend(iterate_markers(directory)),
            }
        }
        if has_wildcard(path.as_os_str()) {
            probes
                .extend(path.ancestors().find(|it| !has_wildcard(it.as_os_str())).map(Into::into));
        } else if path.extension().is_none() || paths.len() == 1 {
            // A manifest that is seen before the listing proves that no commit came in between.
            probes.insert(path.join(Manifest::FILE));
        }
    }
    cache.prefetch_metadata(&Vec::from_iter(probes));
}

/// Prefetches all that lies below the directories among `roots`, and the markers beside the files.
pub(super) fn prefetch_roots(
    storage: &dyn Storage,
    base: &Path,
    roots: &[PathBuf],
    filter: &NameFilter,
    check_memory: MemoryCheck,
) -> Result {
    let Some(cache) = storage.get_listing_cache().filter(|_| is_bucket_url(base)) else {
        return Ok(());
    };
    let (mut directories, mut parents) = (Vec::new(), BTreeSet::new());
    for root in roots {
        if storage.is_directory(root)? {
            directories.push(root.clone());
        } else if root != base {
            parents.insert(get_parent(root));
        }
    }
    let markers = parents
        .into_iter()
        .flat_map(|parent| iterate_markers(parent).chain([parent.join(ICEBERG_METADATA).join("")]));
    cache.prefetch_metadata(&Vec::from_iter(markers));
    prefetch_trees(storage, base, &directories, filter, check_memory)
}

/// Prefetches all that lies below `directories`, except the partitions that `filter` excludes.
pub(super) fn prefetch_trees(
    storage: &dyn Storage,
    base: &Path,
    directories: &[PathBuf],
    filter: &NameFilter,
    check_memory: MemoryCheck,
) -> Result {
    let Some(cache) = storage.get_listing_cache() else { return Ok(()) };
    let is_pruned = |directory: &Path| filter.is_partition_pruned(base, directory);
    let is_pruned = filter.partition_filter.is_some().then_some(&is_pruned as _);
    let scope = ListingScope { name_prefix: "", is_recursive: true, is_pruned, check_memory };
    cache.prefetch_directories(directories, &scope)
}

/// Iterates over the paths whose existence makes `directory` the root of a table.
fn iterate_markers(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let logs = TABLE_LOGS.map(|(_, name)| directory.join(name).join(""));
    logs.into_iter().chain([directory.join(Manifest::FILE)])
}
