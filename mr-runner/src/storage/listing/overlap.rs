//! Rejects an output that overlaps an input or contains one of the run's own directories.

use std::collections::HashSet;
use std::path::{self, Component, Path, PathBuf};

use mr_core::{Error, IoContext, Result, Setting, message};

use super::skip::NameFilter;
use super::{MemoryCheck, glob};
use crate::storage::Storage;
use crate::storage::local::committer::resolve_output_path;
use crate::storage::local::spool::STDIN;
use crate::storage::location::is_url;

/// Fails if the output is inside an input or an input is inside the output, also through links.
pub(crate) fn refuse_overlap(
    storage: &dyn Storage,
    inputs: &[PathBuf],
    output: &Path,
    include_hidden: bool,
    check_memory: MemoryCheck,
) -> Result {
    let mut filter = NameFilter::new(storage, include_hidden);
    let canonical_output = resolve_links(storage, output)?;
    let refuse = |relation: &str, input: &Path| {
        let (output, input) = (output.display(), input.display());
        Err(Error::usage(format!(
            "the output {output} {relation} the input {input}; choose another output directory"
        )))
    };
    let check = |input: &Path| match resolve_links(storage, input)? {
        canonical if canonical == canonical_output => refuse("is", input),
        canonical if canonical.starts_with(&canonical_output) => refuse("holds", input),
        canonical if canonical_output.starts_with(&canonical) => refuse("is inside", input),
        _ => Ok(()),
    };
    let mut parents = HashSet::new();
    let cached_storage = storage.with_listing_cache();
    for input in inputs.iter().filter(|input| *input != Path::new(STDIN)) {
        if is_url(input) || is_url(output) {
            // There are no links, so only a glob in the output's bucket can hide an overlap.
            let base = input.ancestors().find(|path| !glob::has_wildcard(path.as_os_str()));
            if is_url(input)
                && base.is_some_and(|it| it.starts_with(output) || output.starts_with(it))
            {
                let storage = cached_storage.as_deref().unwrap_or(storage);
                let roots = glob::expand_path(storage, input, &mut filter, check_memory)?.roots;
                roots.iter().try_for_each(|root| check(root))?;
            }
            continue;
        }
        for root in glob::expand_path(storage, input, &mut filter, check_memory)?.roots {
            check(&root)?;
            // A link that leads out of the output would still be deleted with it.
            for link in root.ancestors().filter(|path| storage.read_link(path).is_some()) {
                let parent = link.with_file_name(".");
                if parents.insert(parent.clone())
                    && resolve_links(storage, &parent)?.starts_with(&canonical_output)
                {
                    return refuse("holds", &root);
                }
            }
            if storage.is_directory(&root)? {
                storage.walk(&root, &mut |path| filter.skip_entry(path, None), &mut |entry| {
                    if entry.is_link {
                        check(entry.path)?;
                    }
                    Ok(true)
                })?;
            }
        }
    }
    Ok(())
}

/// Fails if the directory that a flag names lies in the output, which could then not be published.
pub(crate) fn refuse_inside(
    storage: &dyn Storage,
    output: &Path,
    setting: Setting,
    directory: &Path,
) -> Result {
    if resolve_links(storage, directory)?.starts_with(resolve_links(storage, output)?) {
        let (directory, output) = (directory.display(), output.display());
        return Err(Error::usage(message!(
            "{} {directory} is in the output {output}, which has to appear all at once; \
             choose another directory",
            setting
        )));
    }
    Ok(())
}

/// Fails if `output` is, contains or lies in `other`, which messages call `other_kind`.
pub(crate) fn refuse_nesting(
    storage: &dyn Storage,
    output: &Path,
    other_kind: &str,
    other: &Path,
) -> Result {
    let resolve = |path| resolve_links(storage, &resolve_output_path(path)?);
    let (canonical_output, canonical_other) = (resolve(output)?, resolve(other)?);
    let relation = match () {
        () if canonical_output == canonical_other => "is",
        () if canonical_other.starts_with(&canonical_output) => "holds",
        () if canonical_output.starts_with(&canonical_other) => "is inside",
        () => return Ok(()),
    };
    let (output, other) = (output.display(), other.display());
    Err(Error::usage(format!(
        "the output {output} {relation} {other_kind} {other}; choose another output directory"
    )))
}

/// Returns the absolute path without symbolic links. Its last components need not exist.
fn resolve_links(storage: &dyn Storage, path: &Path) -> Result<PathBuf> {
    if let Ok(canonical) = storage.canonicalize(path) {
        return Ok(canonical);
    }
    let mut canonical = PathBuf::new();
    for component in path::absolute(path).io_context("find", path)?.components() {
        match component {
            Component::ParentDir => drop(canonical.pop()),
            _ => canonical.push(component),
        }
        canonical = storage.canonicalize(&canonical).unwrap_or(canonical);
    }
    Ok(canonical)
}
