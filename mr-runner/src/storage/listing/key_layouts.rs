//! Looks up the bucket and the key layout of listed files in their manifests.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use mr_core::Result;
use mr_core::format::InputFile;

use super::outputs::OutputFinder;
use crate::storage::Storage;
use crate::storage::key_layout::KeyLayout;
use crate::storage::manifest::Manifest;

/// What a manifest states about the keys of one part.
#[derive(Clone)]
pub struct FileLayout {
    pub layout: Rc<KeyLayout>,
    /// 0 in a sorted output, which counts as one bucket.
    pub bucket: usize,
    pub bucket_count: usize,
}

/// Returns the layout of each of `files`, or `None` for one that is neither bucketed nor sorted.
pub fn read_file_layouts(
    storage: &dyn Storage,
    files: &[InputFile],
) -> Result<Vec<Option<FileLayout>>> {
    let (mut finder, mut parts_by_output) = (OutputFinder::new(storage), HashMap::new());
    let mut layouts = Vec::new();
    for siblings in files.chunk_by(|a, b| a.name.parent() == b.name.parent()) {
        // Only a file that a manifest lists has a dialect.
        let is_listed = siblings.iter().any(|file| file.dialect.is_some());
        let parent = siblings[0].name.parent().filter(|_| is_listed);
        let Some(directory) = parent.map(|it| finder.find_output(it)).transpose()?.flatten() else {
            layouts.extend(siblings.iter().map(|_| None));
            continue;
        };
        let parts = parts_by_output
            .entry(Rc::as_ptr(&directory.output))
            .or_insert_with(|| index_parts(&directory.output.manifest));
        layouts.extend(
            siblings.iter().map(|file| {
                parts.get(&directory.relative_path.join(file.name.file_name()?)).cloned()
            }),
        );
    }
    Ok(layouts)
}

/// Returns the layout of each part that has one, by its relative path.
fn index_parts(manifest: &Manifest) -> HashMap<PathBuf, FileLayout> {
    let layout = Rc::new(manifest.key_layout.clone());
    let parts = manifest.parts.iter().filter(|part| part.get_named_output().is_none());
    let entries = parts.filter_map(|part| {
        let (bucket, bucket_count) = match &layout.bucketing {
            // A table without rows has one part, which belongs to no bucket.
            Some(it) if it.is_supported() => {
                (part.bucket.or((part.rows == 0).then_some(0))?, it.bucket_count)
            }
            None if !layout.order.is_empty() => (0, 1),
            _ => return None,
        };
        let file_layout = FileLayout { layout: Rc::clone(&layout), bucket, bucket_count };
        (bucket < bucket_count).then(|| (PathBuf::from(&part.file), file_layout))
    });
    entries.collect()
}
