//! The commit of one result to its table.

use std::collections::HashSet;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use mr_core::format::RangeCursor;
use mr_core::{Error, IoContext, Result};
use object_store::PutMode;

use super::chunks::{ChunkSender, UploadBudget};
use super::part::{UploadRecord, create_spool_file};
use super::requests::{Backoff, MAX_CONCURRENT_REQUESTS, put_object};
use super::table::{StoredManifest, Table, TableSnapshot, format_run_marker, get_next_generation};
use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::{JobCommit, MetadataFile};
use crate::storage::manifest::{METADATA_FILES, Manifest, PendingCommit, REPORT_FILE};
use crate::storage::object_store::runtime::block_on;
use crate::storage::uploads::{UploadCommit, is_upload_record};
use crate::storage::{Storage, metadata_file};
use crate::sys::signals;
use crate::sys::threads::{lock_ignoring_poison, map_in_parallel};

/// The error of a run that has lost its generation to another.
fn create_conflict_error(output: &Path) -> Error {
    let output = output.display();
    Error::new(format_args!(
        "another run has published {output} since this one started; this one published nothing"
    ))
}

pub struct Transaction<'a> {
    job: &'a JobCommit<'a>,
    table: Table<'a>,
    tag: CommitTag,
    manifest: Manifest,
    stager: Stager<'a>,
    /// Whether the run has other results, so that a rerun may have to replace this one.
    has_siblings: bool,
    /// The manifest that is replaced.
    base: Option<StoredManifest>,
    /// Whether a request to replace the manifest was sent. It may take effect at any later time.
    may_be_committed: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(
        storage: &'a dyn Storage,
        job: &'a JobCommit<'a>,
        UploadCommit { tag, manifest, buffer_bytes }: UploadCommit,
        has_siblings: bool,
    ) -> Result<Self> {
        Ok(Self {
            job,
            table: Table::new(job.output)?,
            tag,
            manifest: manifest.clone(),
            stager: Stager {
                storage,
                table: Table::new(job.output)?,
                budget: UploadBudget::new(buffer_bytes),
                consumed_records: Mutex::default(),
            },
            has_siblings,
            base: None,
            may_be_committed: false,
        })
    }

    /// Makes all objects of the result exist. mr's readers skip them.
    pub fn stage(&mut self) -> Result {
        let snapshot = self.table.take_snapshot()?;
        self.check_generation(snapshot.stored.as_ref())?;
        self.table.collect_garbage(&snapshot)?;
        self.table.check_replaceable(&snapshot, self.job.policy)?;
        self.stage_metadata(&snapshot)?;
        self.base = snapshot.stored;
        self.remove_expired_parts(&snapshot.objects)?;
        self.record_history(&snapshot.objects);
        let stage_part = |&(path, file): &(&'a Path, &Path)| self.stager.stage_part(path, file);
        let result = map_in_parallel(MAX_CONCURRENT_REQUESTS, self.job.parts, stage_part);
        // The winner of the generation aborts this run's uploads.
        result.map(drop).map_err(|error| match self.table.read_manifest() {
            Ok(current) => self.check_generation(current.as_ref()).err().unwrap_or(error),
            Err(_) => error,
        })
    }

    /// Replaces the manifest, which is the commit point.
    pub fn commit(&mut self) -> Result {
        self.may_be_committed = true;
        self.swap_manifest(&self.manifest)
    }

    /// Removes the objects that the outcome has made garbage. `is_complete` is whether all results
    /// of the run are committed.
    pub fn clean_up(&self, is_complete: bool) -> Result {
        let snapshot = self.table.take_snapshot()?;
        self.table.collect_garbage(&snapshot)?;
        let delete_files = |files: Vec<&str>| {
            block_on(self.table.delete_files(files)).io_context("clean up", self.job.output)
        };
        if is_complete && self.has_siblings {
            delete_files(vec![&format_run_marker(self.tag, self.job.policy)])?;
        }
        if self.may_be_committed || self.check_generation(snapshot.stored.as_ref()).is_err() {
            return Ok(());
        }
        let records = lock_ignoring_poison(&self.stager.consumed_records);
        records.iter().try_for_each(|path| self.stager.storage.remove_if_exists(path))?;
        let files = snapshot.objects.iter().map(|(name, _)| &**name);
        let files = files.filter(|name| self.table.find_tag(name) == Some(self.tag));
        // The intent outlasts the parts.
        let (staged_files, parts) = files.partition(|name| name.starts_with('.'));
        delete_files(parts).and_then(|()| delete_files(staged_files))
    }

    fn check_generation(&self, current: Option<&StoredManifest>) -> Result {
        match get_next_generation(current) == self.tag.generation {
            true => Ok(()),
            false => Err(create_conflict_error(self.job.output)),
        }
    }

    /// Adds this run's tag to those that were published, and excludes the parts that the result
    /// replaces. So it does any of `objects` that only a killed attempt of this run has staged.
    fn record_history(&mut self, objects: &[(String, u64)]) {
        let (base, manifest) = (self.base.as_ref().map(|it| &it.manifest), &mut self.manifest);
        manifest.published_tags = base.map(|it| it.published_tags.clone()).unwrap_or_default();
        manifest.published_tags.insert(self.tag.to_string());

        let mut excluded_files = Vec::from_iter(manifest.iter_excluded_files().map(str::to_owned));
        let replaced = base.filter(|_| self.job.update.is_none()).into_iter();
        excluded_files.extend(replaced.flat_map(|it| &it.parts).map(|part| part.file.clone()));
        let listed: HashSet<&String> = manifest.parts.iter().map(|part| &part.file).collect();
        let is_stale = |name: &&String| {
            self.table.find_tag(name) == Some(self.tag)
                && !name.starts_with('.')
                && !listed.contains(name)
        };
        excluded_files.extend(objects.iter().map(|(name, _)| name).filter(is_stale).cloned());
        manifest.pending = Some(PendingCommit { is_committed: true, excluded_files })
            .filter(|pending| !pending.excluded_files.is_empty());
    }

    /// Removes from the stored manifest the parts of directories that have none of `objects`. Readers
    /// would report them as missing once a new part recreates the directory.
    fn remove_expired_parts(&mut self, objects: &[(String, u64)]) -> Result {
        let Some(base) = &self.base else { return Ok(()) };
        let directories = objects.iter().flat_map(|(name, _)| Path::new(name).ancestors().skip(1));
        let directories: HashSet<&Path> = directories.collect();
        let mut manifest = Manifest { pending: None, ..base.manifest.clone() };
        manifest.parts.retain(|part| {
            Path::new(&part.file).parent().is_some_and(|directory| directories.contains(directory))
        });
        if manifest.parts.len() == base.manifest.parts.len() {
            return Ok(());
        }
        self.swap_manifest(&manifest)?;
        self.base = self.table.read_manifest()?;
        self.check_generation(self.base.as_ref())
    }

    /// Writes the metadata files under their staged names. The report doubles as the intent.
    fn stage_metadata(&self, snapshot: &TableSnapshot) -> Result {
        let mut files: Vec<MetadataFile> = self.job.metadata_files.to_vec();
        for name in METADATA_FILES {
            let exists = snapshot.objects.iter().any(|(other, _)| other == name);
            if (exists && self.job.update.is_none() || name == REPORT_FILE)
                && files.iter().all(|(other, _)| *other != name)
            {
                files.push((name, &|_| Ok(())));
            }
        }
        files.retain(|(name, _)| *name != Manifest::FILE);
        let names = files.iter().map(|(name, write)| (self.tag.format_staged_name(name), *write));
        let mut files = Vec::from_iter(names);
        if self.has_siblings {
            files.push((format_run_marker(self.tag, self.job.policy), &|_| Ok(())));
        }
        for (name, write_contents) in files {
            let upload = || {
                let mut spool = BufWriter::new(create_spool_file(self.job.staging)?);
                write_contents(&mut spool).and_then(|()| spool.flush())?;
                let len = spool.stream_position()?;
                spool.rewind().and_then(|()| self.stager.upload_file(&name, spool.get_mut(), len))
            };
            upload().io_context("write", &self.job.output.join(&name))?;
        }
        Ok(())
    }

    /// Replaces the manifest of the base's generation. No failure of the request is conclusive,
    /// because the response to an earlier attempt may have been lost: the stored manifest decides.
    fn swap_manifest(&self, manifest: &Manifest) -> Result {
        let (mut backoff, mut reread) = (Backoff::new(), None::<Option<StoredManifest>>);
        let cause = loop {
            let expected = reread.as_ref().unwrap_or(&self.base).as_ref();
            let Err(error) = block_on(self.table.put_manifest(manifest, expected)) else {
                return Ok(());
            };
            let Ok(current) = self.table.read_manifest() else { break error };
            if current.as_ref().is_some_and(|it| it.manifest.has_published(self.tag)) {
                return Ok(());
            }
            self.check_generation(current.as_ref())?;
            // S3 responds 409 while another conditional write is in progress, and cleanup rewrites
            // a manifest within its generation.
            if error.kind() != ErrorKind::AlreadyExists
                || !block_on(async { Ok(backoff.wait_for_retry().await) })?
            {
                break error;
            }
            reread = Some(current);
        };
        let path = self.job.output.join(Manifest::FILE);
        let context = format!("it is unknown whether {} is published", self.job.output.display());
        Err(cause).io_context("write", &path).map_err(|error| error.context(context))
    }
}

/// Writes the objects of a transaction, on any number of threads.
struct Stager<'a> {
    /// The storage of the work directory.
    storage: &'a dyn Storage,
    table: Table<'a>,
    budget: Arc<UploadBudget>,
    /// The upload records that are invalid if the transaction is rolled back.
    consumed_records: Mutex<Vec<&'a Path>>,
}

impl<'a> Stager<'a> {
    fn stage_part(&self, path: &'a Path, file: &Path) -> Result {
        signals::check()?;
        let (target, file) = (self.table.output.join(file), file.to_string_lossy());
        if !is_upload_record(path) {
            let len = self.storage.read_metadata(path).io_context("read", path)?.len;
            let mut source =
                RangeCursor::new(self.storage.open(path).io_context("open", path)?, 0..len);
            return self.upload_file(&file, &mut source, len).io_context("write", &target);
        }
        lock_ignoring_poison(&self.consumed_records).push(path);
        let record: UploadRecord = metadata_file::read(self.storage, path)?;
        if record.file != file {
            let uploaded = record.file;
            return Err(Error::new(format_args!("cannot publish {file}: it is named {uploaded}")));
        }
        block_on(async { record.upload.complete(&self.table.resolve_file(&file)?, None).await })
            .io_context("write", &target)
    }

    fn upload_file(&self, file: &str, source: &mut dyn Read, len: u64) -> io::Result<()> {
        let url = self.table.resolve_file(file)?;
        if len <= self.budget.get_chunk_size(0) as u64 {
            let body = self.budget.read_body(source, len as usize)?;
            return block_on(put_object(&url, PutMode::Overwrite, body.bytes.clone()));
        }
        let upload = ChunkSender::new(self.budget.clone(), url.clone()).send_all(source, len)?;
        block_on(upload.complete(&url, None))
    }
}
