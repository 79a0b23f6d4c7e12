//! Computes the manifests with which a result is added to an existing table.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use mr_core::{Buffer, Error, Result, Setting, Type, ValueRef, message};

use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::TableUpdate;
use crate::storage::location::is_url;
use crate::storage::manifest::{Manifest, PartEntry, PendingCommit, SchemaColumn};
use crate::storage::refusal::Refusal;
use crate::storage::{Storage, hive};
use crate::sys::threads::map_in_parallel;

/// How a result is added to a table.
#[derive(Clone)]
pub(crate) struct UpdateRequest {
    /// Whether the result replaces the partitions in which it has rows.
    pub overwrites_partitions: bool,
    /// The entry for [`Manifest::commits`].
    pub commit_id: String,
}

/// The states of a table that precede the commit of an update.
pub(super) struct UpdatePlan {
    base: Manifest,
    intent: Manifest,
}

impl UpdatePlan {
    /// Replaces `manifest`, which describes a result, with that of the updated `table`, and returns
    /// the plan. Each of the result's `files` gets a name that is unique in the table; one without
    /// rows is dropped. Returns `None` if there is no table yet.
    pub fn create(
        storage: &dyn Storage,
        table: &Path,
        request: &UpdateRequest,
        manifest: &mut Manifest,
        files: &mut Vec<(PathBuf, String)>,
    ) -> Result<Option<Self>> {
        let Some(base) = Manifest::find(storage, table)? else {
            manifest.commits.push(request.commit_id.clone());
            return Ok(None);
        };
        let mut added = std::mem::take(&mut manifest.parts);
        // Name order is commit order, and `c` sorts after the digits of the first parts.
        let tag = CommitTag::generate(table, base.get_generation().saturating_add(1));
        // The parts for an object store have such names already.
        if manifest.commit_tag.is_none() {
            for (part, (_, name)) in added.iter_mut().zip(&mut *files) {
                let (directory, number) = name.rsplit_once("part-").unwrap_or_default();
                part.file = format!("{directory}part-{tag}-{number}");
                name.clone_from(&part.file);
            }
        }
        let mut has_rows = added.iter().map(|part| part.rows > 0);
        files.retain(|_| has_rows.next() == Some(true));
        added.retain(|part| part.rows > 0);
        check_directories(storage, table, &base, &added)?;

        let mut intent = Manifest { version: Manifest::VERSION, ..base.clone() };
        intent.parts = remove_expired_parts(storage, table, intent.parts)?;
        let mut committed = intent.clone();
        let is_main = |part: &PartEntry| part.get_named_output().is_none();
        let had_rows = intent.parts.iter().any(|part| is_main(part) && part.rows > 0);
        let replaced = added.iter().filter(|_| request.overwrites_partitions);
        let replaced: HashSet<_> = replaced.map(parse_partition).collect();
        let is_superseded = |part: &mut PartEntry| {
            // A table without rows has one part, which only holds its columns.
            let is_placeholder = is_main(part) && part.rows == 0 && !added.is_empty();
            is_placeholder || !replaced.is_empty() && replaced.contains(&parse_partition(part))
        };
        let superseded = Vec::from_iter(committed.parts.extract_if(.., is_superseded));
        if request.overwrites_partitions {
            refuse_unlisted_files(storage, table, &base, &superseded, &added)?;
            refuse_equal_partitions(table, &committed.parts, &superseded, &added)?;
        }
        if !added.is_empty() {
            merge_metadata(&mut committed, manifest, had_rows, base.version);
        }

        let create_pending = |is_committed, parts: &[PartEntry]| PendingCommit {
            is_committed,
            excluded_files: parts.iter().map(|part| part.file.clone()).collect(),
        };
        intent.pending = Some(create_pending(false, &added));
        committed.pending = Some(create_pending(true, &superseded));
        committed.commits.push(request.commit_id.clone());
        let local_tag = base.commit_tag.as_ref().map(|_| tag.to_string());
        committed.commit_tag = manifest.commit_tag.take().or(local_tag);
        committed.parts.append(&mut added);
        committed.parts.sort_by(|first, second| get_directory(first).cmp(get_directory(second)));
        *manifest = committed;
        Ok(Some(Self { base, intent }))
    }

    pub fn as_update(&self) -> TableUpdate<'_> {
        TableUpdate { base: &self.base, intent: &self.intent }
    }
}

/// Keeps in `table` only the claims that also hold for the rows of `result`.
fn merge_metadata(table: &mut Manifest, result: &Manifest, had_rows: bool, base_version: u32) {
    let get_names = |it: &Manifest| Vec::from_iter(it.schema.iter().map(|it| it.name.clone()));
    // Version 1 has no schema, but the result has been checked against the table's files.
    if !had_rows || base_version == 1 && table.format != "jsonl" {
        table.schema.clone_from(&result.schema);
    } else if get_names(table) == get_names(result) {
        let pairs = table.schema.iter_mut().zip(&result.schema);
        for (column, _) in pairs.filter(|(column, other)| column != other) {
            *column = SchemaColumn::from(&column.name.as_str().into());
        }
    } else {
        table.schema.clear();
    }
    if !had_rows {
        table.key_layout.clone_from(&result.key_layout);
    } else if table.key_layout != result.key_layout || table.key_layout.bucketing.is_none() {
        // Each part of a bucket is sorted on its own, whereas an order spans all parts.
        table.key_layout = Default::default();
    }
}

fn get_directory(part: &PartEntry) -> &str {
    part.file.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// Returns the decoded columns and values of the part's directory, which has several spellings.
fn parse_partition(part: &PartEntry) -> Vec<(String, Option<Vec<u8>>)> {
    hive::parse_partitions("".as_ref(), part.file.as_ref())
}

/// Returns a key that is equal for partitions whose values are equal as numbers or as instants.
fn encode_partition_values(part: &PartEntry) -> Vec<u8> {
    let mut key = Buffer::default();
    for (_, value) in parse_partition(part) {
        let value = value.as_deref().map_or(ValueRef::Null, |text| {
            let parse_instant = || ValueRef::parse(text, Type::Timestamp { digits: 6, utc: true });
            ValueRef::parse_number(text).or_else(parse_instant).unwrap_or(ValueRef::Text(text))
        });
        value.encode_key(Type::Any, &mut key);
    }
    key.to_vec()
}

/// Fails if a new partition, such as `month=1`, has the values of a `retained` one in another
/// notation, such as `month=01`. It is ambiguous whether the one replaces the other.
fn refuse_equal_partitions(
    table: &Path,
    retained: &[PartEntry],
    superseded: &[PartEntry],
    added: &[PartEntry],
) -> Result {
    let replaced: HashSet<_> = superseded.iter().map(parse_partition).collect();
    let new_parts = added.iter().filter(|part| !replaced.contains(&parse_partition(part)));
    let new_parts: HashMap<_, _> = new_parts.map(|it| (encode_partition_values(it), it)).collect();
    for old in retained {
        if let Some(new) = new_parts.get(&encode_partition_values(old)) {
            let (table, new, old) = (table.display(), get_directory(new), get_directory(old));
            return Err(Error::new(format_args!(
                "cannot overwrite partitions of {table}: {new} has the value of the existing {old} \
                 in another notation; delete that directory to replace it, or append to keep both"
            )));
        }
    }
    Ok(())
}

/// Omits the parts of deleted directories, which would be missing if an update recreated one.
fn remove_expired_parts(
    storage: &dyn Storage,
    table: &Path,
    parts: Vec<PartEntry>,
) -> Result<Vec<PartEntry>> {
    let directories = parts.chunk_by(|first, second| get_directory(first) == get_directory(second));
    let remaining = map_directories(table, directories, |&siblings| {
        Ok(match storage.read_metadata(&table.join(get_directory(&siblings[0]))) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => &[],
            _ => siblings,
        })
    });
    Ok(remaining?.concat())
}

/// Calls `inspect` for each of the `directories` of `table`: concurrently in an object store, where
/// each call takes a round trip.
fn map_directories<D: Sync, T: Send>(
    table: &Path,
    directories: impl IntoIterator<Item = D>,
    inspect: impl Fn(&D) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const MAX_CONCURRENT_REQUESTS: usize = 32;
    let thread_count = if is_url(table) { MAX_CONCURRENT_REQUESTS } else { 1 };
    map_in_parallel(thread_count, &Vec::from_iter(directories), inspect)
}

/// Fails unless the directories of the `added` parts are partitions that `base` governs.
fn check_directories(
    storage: &dyn Storage,
    table: &Path,
    base: &Manifest,
    added: &[PartEntry],
) -> Result {
    let get_columns = |part| Vec::from_iter(parse_partition(part).into_iter().map(|it| it.0));
    let expected = base.parts.iter().map(get_columns).find(|columns| !columns.is_empty());
    if let Some((expected, actual)) = expected.zip(added.first().map(get_columns))
        && expected != actual
    {
        let (table, expected, actual) = (table.display(), expected.join(", "), actual.join(", "));
        return Err(Error::new(format_args!(
            "cannot add to {table}: its partition columns are {expected}, and the result's {actual}"
        )));
    }
    let directories = added.iter().flat_map(|part| Path::new(get_directory(part)).ancestors());
    let directories = BTreeSet::from_iter(directories.filter(|it| !it.is_empty()));
    map_directories(table, directories, |directory| {
        let directory = table.join(directory);
        if Manifest::find(storage, &directory)?.is_some() {
            return Err(Error::new(message!(
                "cannot add to {}: the partition {} is a separate output, with its own {}; \
                 name it in {} instead",
                table.display(),
                directory.display(),
                Manifest::FILE,
                Setting::Output
            )));
        }
        Ok(())
    })
    .map(drop)
}

/// Fails if a partition that is overwritten has a file that no job wrote. It would keep its rows.
fn refuse_unlisted_files(
    storage: &dyn Storage,
    table: &Path,
    base: &Manifest,
    superseded: &[PartEntry],
    added: &[PartEntry],
) -> Result {
    let listed = superseded.iter().map(|part| &*part.file).chain(base.iter_excluded_files());
    let listed: HashSet<_> = listed.map(|file| table.join(file)).collect();
    let directories = superseded.iter().chain(added).map(get_directory);
    let directories = BTreeSet::from_iter(directories.filter(|it| !it.is_empty()));
    map_directories(table, directories, |directory| {
        let directory = table.join(directory);
        if !storage.exists(&directory)? {
            return Ok(());
        }
        let paths = storage.list_directory(&directory)?;
        // In an object store, the parts of other runs are not in the table until they commit.
        let is_pending = |tag: CommitTag| tag.is_for_table(table) && !base.has_published(tag);
        let is_tagged = |path| CommitTag::from_path(path).is_some_and(is_pending);
        if let Some(path) = paths.iter().filter(|&it| !listed.contains(it) && !is_tagged(it)).min()
        {
            return Err(Refusal::HasUnlistedFile(path).into_error(&directory));
        }
        Ok(())
    })
    .map(drop)
}
