//! Maps directories to the manifests of earlier outputs, and verifies files against them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use mr_core::format::InputFile;
use mr_core::{Error, IoContext, Result};

use super::replace_empty_path;
use crate::storage::commit_tag::CommitTag;
use crate::storage::location::is_url;
use crate::storage::manifest::{Manifest, REPORT_FILE};
use crate::storage::{EntryKind, Storage, hive};

/// An earlier job's output.
pub(super) struct PublishedOutput {
    pub manifest: Manifest,
    /// Indexes into `manifest.parts`, by relative directory and file name.
    part_indexes: HashMap<PathBuf, BTreeMap<OsString, usize>>,
    /// The relative paths of the files that an unfinished update has added or superseded.
    excluded_files: HashSet<PathBuf>,
}

impl PublishedOutput {
    fn new(manifest: Manifest) -> Self {
        let mut part_indexes = HashMap::<PathBuf, BTreeMap<_, _>>::new();
        for (index, part) in manifest.parts.iter().enumerate() {
            let (directory, name) = part.file.rsplit_once('/').unwrap_or(("", &part.file));
            part_indexes.entry(directory.into()).or_default().insert(name.into(), index);
        }
        let excluded_files = manifest.iter_excluded_files().map(PathBuf::from).collect();
        Self { manifest, part_indexes, excluded_files }
    }
}

/// The root directory of an output, one of its partition directories, or a named output.
#[derive(Clone)]
pub(super) struct OutputDirectory {
    pub output: Rc<PublishedOutput>,
    /// The path from the output's root; empty for the root itself.
    pub relative_path: PathBuf,
}

impl OutputDirectory {
    pub fn is_named_output(&self) -> bool {
        self.get_named_output().is_some()
    }

    /// Returns the name of the named output that this is.
    pub fn get_named_output(&self) -> Option<&OsStr> {
        self.relative_path.iter().next().filter(|name| !is_partition(name))
    }

    /// Whether this is a named output of the job whose main output includes `other`.
    pub fn is_named_output_of(&self, other: &Self) -> bool {
        self.is_named_output()
            && !other.is_named_output()
            && Rc::ptr_eq(&self.output, &other.output)
    }

    /// Whether the manifest excludes the entry of this directory at `path` from the table.
    fn excludes_file(&self, path: &Path) -> bool {
        let files = &self.output.excluded_files;
        !files.is_empty()
            && path.file_name().is_some_and(|name| files.contains(&self.relative_path.join(name)))
    }

    fn lists_file(&self, path: &Path) -> bool {
        self.get_part_indexes()
            .zip(path.file_name())
            .is_some_and(|(it, name)| it.contains_key(name))
    }

    /// Fails if a part whose name satisfies `is_selected` is missing from `directory`. Only
    /// existing directories are checked, so deleting a whole partition is not an error.
    pub fn check_parts_exist(
        &self,
        storage: &dyn Storage,
        directory: &Path,
        is_selected: impl Fn(&OsStr) -> bool,
    ) -> Result {
        let names = self.get_part_indexes().into_iter().flat_map(BTreeMap::keys);
        for path in names.filter(|name| is_selected(name)).map(|name| directory.join(name)) {
            match storage.read_metadata(&path) {
                Ok(metadata) if metadata.kind != EntryKind::Directory => {}
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(error).io_context("read", &path)?
                }
                _ => {
                    return Err(Error::new(format_args!(
                        "incomplete output: {} is listed in {} but is missing",
                        path.display(),
                        Manifest::FILE
                    )));
                }
            }
        }
        Ok(())
    }

    /// If the manifest lists `file`, checks its size and sets its dialect.
    pub fn apply_manifest(&self, file: &mut InputFile) -> Result {
        let index = self.get_part_indexes().and_then(|it| it.get(file.name.file_name()?));
        let manifest = &self.output.manifest;
        let Some(part) = index.map(|&index| &manifest.parts[index]) else { return Ok(()) };
        if file.len != part.bytes {
            return Err(Error::new(format_args!(
                "{} has {} bytes, but {} lists {}: it changed after the job wrote it",
                file.name.display(),
                file.len,
                Manifest::FILE,
                part.bytes
            )));
        }
        file.dialect = Some(manifest.get_dialect(part));
        Ok(())
    }

    fn get_part_indexes(&self) -> Option<&BTreeMap<OsString, usize>> {
        self.output.part_indexes.get(&self.relative_path)
    }
}

/// Whether the commit protocol assigns the file at `path` to another version of its table. `output`
/// describes its directory, and `base` is the directory that is being read.
pub(super) fn is_excluded_file(
    storage: &dyn Storage,
    base: &Path,
    output: Option<&OutputDirectory>,
    path: &Path,
) -> Result<bool> {
    if output.is_some_and(|output| output.excludes_file(path)) {
        return Ok(true);
    } else if !is_url(path) || output.is_some_and(|output| output.lists_file(path)) {
        return Ok(false);
    }
    let Some(tag) = CommitTag::from_path(path) else { return Ok(false) };
    let Some(table) = path.ancestors().find(|it| tag.is_for_table(it)) else { return Ok(false) };
    let is_published = match output {
        Some(directory) => directory.output.manifest.has_published(tag),
        None => Manifest::find(storage, table)?.is_some_and(|it| it.has_published(tag)),
    };
    if is_published {
        return Ok(false);
    }
    // A table below `base` whose first commit has not finished is omitted, as if it did not exist.
    if base.starts_with(table)
        || !storage.exists(&table.join(tag.format_staged_name(REPORT_FILE)))?
    {
        require_success_marker(storage, table)?;
    }
    Ok(true)
}

/// Fails unless the prefix `table` has a `_SUCCESS`, of any engine.
pub(super) fn require_success_marker(storage: &dyn Storage, table: &Path) -> Result {
    if storage.exists(&table.join(Manifest::FILE))? {
        return Ok(());
    }
    Err(Error::new(format_args!(
        "{} has no {}: its first commit is in progress or was interrupted, or the file was deleted",
        table.display(),
        Manifest::FILE
    )))
}

/// Finds the outputs that directories belong to, reading each manifest once.
pub(super) struct OutputFinder<'a> {
    storage: &'a dyn Storage,
    /// By canonical path, so that all aliases of a directory share one [`PublishedOutput`].
    roots: HashMap<PathBuf, Option<Rc<PublishedOutput>>>,
    /// Of the outputs that were found, the first in path order, with its root.
    pub first_output: Option<(PathBuf, Rc<PublishedOutput>)>,
}

impl<'a> OutputFinder<'a> {
    pub fn new(storage: &'a dyn Storage) -> Self {
        Self { storage, roots: HashMap::new(), first_output: None }
    }

    /// The innermost output that `directory` belongs to. A partition that another job wrote has its
    /// own manifest, which supersedes the entries in the parent's.
    pub fn find_output(&mut self, directory: &Path) -> Result<Option<OutputDirectory>> {
        let directory = replace_empty_path(directory);
        if let Some(output) = self.load_output(directory)? {
            return Ok(Some(OutputDirectory { output, relative_path: PathBuf::new() }));
        }
        if let Some((parent, name)) = directory.parent().zip(directory.file_name()) {
            let found = self.find_in_parent(replace_empty_path(parent), name)?;
            if found.is_some() || self.storage.read_link(directory).is_none() {
                return Ok(found);
            }
        }
        // The path is a symbolic link, `/` or `.`, or ends in `..`.
        let canonical = self.storage.canonicalize(directory).io_context("read", directory)?;
        let parent_and_name = canonical.parent().zip(canonical.file_name());
        parent_and_name.map_or(Ok(None), |(parent, name)| self.find_in_parent(parent, name))
    }

    /// Whether any output that was found is a table that runs have added to.
    pub fn has_updated_table(&self) -> bool {
        let mut manifests = self.roots.values().flatten().map(|output| &output.manifest);
        manifests.any(|manifest| manifest.get_generation() > 0 || manifest.pending.is_some())
    }

    /// Whether the manifest of any output that was found has changed since.
    pub fn has_changed_manifest(&self) -> Result<bool> {
        for (root, output) in self.roots.iter().filter_map(|(root, it)| Some((root, it.as_ref()?)))
        {
            if Manifest::find(self.storage, root)?.as_ref() != Some(&output.manifest) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn find_in_parent(&mut self, parent: &Path, name: &OsStr) -> Result<Option<OutputDirectory>> {
        Ok(if is_partition(name) {
            let found = self.find_output(parent)?;
            found.map(|it| OutputDirectory { relative_path: it.relative_path.join(name), ..it })
        } else {
            let output = self.load_output(parent)?;
            let output = output.filter(|it| it.part_indexes.contains_key(Path::new(name)));
            output.map(|output| OutputDirectory { output, relative_path: name.into() })
        })
    }

    fn load_output(&mut self, root: &Path) -> Result<Option<Rc<PublishedOutput>>> {
        if !self.storage.exists(&root.join(Manifest::FILE))? {
            return Ok(None);
        }
        let canonical = self.storage.canonicalize(root).io_context("read", root)?;
        if let Some(output) = self.roots.get(&canonical) {
            return Ok(output.clone());
        }
        let output = Manifest::find(self.storage, root)?.map(PublishedOutput::new).map(Rc::new);
        self.roots.insert(canonical, output.clone());
        if let Some(output) = &output
            && self.first_output.as_ref().is_none_or(|(first_root, _)| root < first_root)
        {
            self.first_output = Some((root.to_owned(), output.clone()));
        }
        Ok(output)
    }
}

fn is_partition(name: &OsStr) -> bool {
    hive::split_name(name.as_bytes()).is_some()
}
