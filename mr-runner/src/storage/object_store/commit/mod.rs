//! Commits outputs to object stores, with no rename and no lock.
//!
//! A run reads the table's generation when it starts, and names its objects with a
//! [`CommitTag`] for the next one. Readers skip parts whose tag the manifest has not published.
//!
//! ```text
//! 1  tasks upload large parts, and leave the uploads incomplete
//! 2  the intent: the metadata files are written under staged names
//! 3  the uploads are completed, and small parts are written
//! 4  a conditional put replaces _SUCCESS                            the commit point
//! 5  the metadata files get their names; superseded parts go, as do the objects and uploads
//!    of the runs that have lost a generation
//! ```
//!
//! Only one run can win a generation. No run removes another's objects until that generation has a
//! winner, so recovery cannot race with a live commit, and needs no timeout to tell it from a dead
//! one. Any run may repeat step 5.

mod chunks;
pub(crate) mod incomplete_uploads;
mod part;
mod probe;
mod requests;
mod single_file;
mod table;
mod transaction;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{IoContext, Result};

use self::chunks::UploadBudget;
use self::part::{ObjectUploader, ScratchPart, UploadRecord};
use self::probe::{PROBE_FILE, check_conditional_writes};
use self::table::{Table, get_next_generation};
use self::transaction::Transaction;
use super::runtime::block_on;
use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::{
    JobCommit, OutputCommitter, PartOptions, PartUpload, ReplacePolicy,
};
use crate::storage::local::LOCAL;
use crate::storage::local::committer::commit_local_jobs;
use crate::storage::location::is_url;
use crate::storage::metadata_file;
use crate::storage::routing::create_storage;
use crate::storage::uploads::{PartUploader, UploadCommitter};

/// Commits outputs whose paths are URLs, and passes all others to the local committer.
pub struct ObjectCommitter;

impl OutputCommitter for ObjectCommitter {
    fn check_destination(&self, output: &Path, policy: ReplacePolicy) -> Result {
        if !is_url(output) {
            return LOCAL.get_committer().check_destination(output, policy);
        } else if policy.is_file {
            return single_file::check_file(&*create_storage(), output, policy);
        }
        let table = Table::new(output)?;
        let snapshot = table.take_snapshot()?;
        if snapshot.stored.is_none() {
            table.refuse_file()?;
        }
        table.collect_garbage(&snapshot)?;
        table.check_replaceable(&snapshot, policy)
    }

    /// In an object store, [`check_destination`](Self::check_destination) has done that.
    fn recover_table(&self, table: &Path) -> Result {
        if is_url(table) { Ok(()) } else { LOCAL.get_committer().recover_table(table) }
    }

    fn create_part(&self, path: &Path, options: PartOptions) -> io::Result<Box<dyn PartUpload>> {
        match is_url(path) {
            true => Ok(Box::new(ScratchPart::new(create_storage().create(path)?, options))),
            false => LOCAL.get_committer().create_part(path, options),
        }
    }

    fn commit_jobs(&self, jobs: &[JobCommit]) -> Result {
        let (storage, has_siblings) = (create_storage(), jobs.len() > 1);
        let mut uploads = Vec::from_iter(jobs.iter().filter_map(|job| Some((job, job.upload?))));
        // A rerun can replace a table that was committed, but would repeat an update.
        uploads.sort_by_key(|(job, _)| job.update.is_some());
        let transactions = uploads
            .into_iter()
            .map(|(job, upload)| Transaction::new(&*storage, job, upload, has_siblings));
        let mut transactions: Vec<_> = transactions.collect::<Result<_>>()?;
        let local_jobs = Vec::from_iter(jobs.iter().filter(|job| job.upload.is_none()).copied());
        let result = transactions.iter_mut().try_for_each(Transaction::stage).and_then(|()| {
            let mut commit = || transactions.iter_mut().try_for_each(Transaction::commit);
            commit_local_jobs(&local_jobs, has_siblings, &mut commit)
        });
        for transaction in &transactions {
            // The manifest determines the table's rows, and the next run repeats a failed cleanup.
            if let Err(error) = transaction.clean_up(result.is_ok()) {
                tracing::warn!(%error, "the table still has objects that its manifest excludes");
            }
        }
        result
    }

    fn commit_file(&self, part: &Path, output: &Path, policy: ReplacePolicy) -> Result {
        LOCAL.get_committer().commit_file(part, output, policy)
    }

    /// In an object store, [`commit_jobs`](Self::commit_jobs) has done that.
    fn abort_job(&self, job: &JobCommit) -> Result {
        if is_url(job.output) { Ok(()) } else { LOCAL.get_committer().abort_job(job) }
    }

    fn as_upload_committer(&self) -> Option<&dyn UploadCommitter> {
        Some(self)
    }
}

impl UploadCommitter for ObjectCommitter {
    fn prepare_destination(&self, output: &Path, policy: ReplacePolicy) -> Result<u64> {
        if policy.is_file {
            let name = output.file_name().unwrap_or_default().to_string_lossy();
            let probe = output.with_file_name(format!(".{name}{PROBE_FILE}"));
            return check_conditional_writes(&probe, output).map(|()| 0);
        }
        check_conditional_writes(&output.join(PROBE_FILE), output)?;
        Ok(get_next_generation(Table::new(output)?.read_manifest()?.as_ref()))
    }

    fn create_uploader(
        &self,
        output: &Path,
        tag: CommitTag,
        buffer_bytes: usize,
    ) -> Arc<dyn PartUploader> {
        let (storage, budget) = (create_storage(), UploadBudget::new(buffer_bytes));
        Arc::new(ObjectUploader { storage, output: output.to_owned(), tag, budget })
    }

    fn upload_file(
        &self,
        part: &Path,
        output: &Path,
        policy: ReplacePolicy,
        buffer_bytes: usize,
    ) -> Result {
        single_file::upload_file(&*create_storage(), part, output, policy, buffer_bytes)
    }

    fn remove_lost_uploads(&self, records: &[PathBuf]) -> Result {
        let (storage, mut tables) = (create_storage(), HashMap::new());
        for path in records {
            let is_valid = match metadata_file::load::<UploadRecord>(&*storage, path)? {
                Some(record) => match tables.entry(record.output.clone()) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(LiveUploads::list(&record.output)?),
                }
                .contains(record),
                None => false,
            };
            if !is_valid {
                storage.remove_if_exists(path)?;
            }
        }
        Ok(())
    }

    fn abort_uploads(&self, output: &Path, tag: Option<CommitTag>) -> Result {
        let table = Table::new(output)?;
        let snapshot = table.take_snapshot()?;
        let generation = get_next_generation(snapshot.stored.as_ref());
        let is_selected = |other: CommitTag| Some(other) == tag || other.generation != generation;
        block_on(table.abort_uploads(&snapshot, is_selected)).io_context("clean up", output)
    }
}

/// The parts that a resumed run can still publish in one table.
struct LiveUploads {
    generation: u64,
    /// `None` if uploads cannot be listed.
    upload_ids: Option<HashSet<String>>,
    /// The relative paths and sizes of the objects, which a killed commit may have completed.
    objects: HashSet<(String, u64)>,
}

impl LiveUploads {
    fn list(output: &Path) -> Result<Self> {
        let snapshot = Table::new(output)?.take_snapshot()?;
        Ok(Self {
            generation: get_next_generation(snapshot.stored.as_ref()),
            upload_ids: snapshot.uploads.map(|it| it.into_iter().map(|it| it.upload_id).collect()),
            objects: snapshot.objects.into_iter().collect(),
        })
    }

    fn contains(&self, UploadRecord { file, upload, .. }: UploadRecord) -> bool {
        CommitTag::from_path(file.as_ref()).is_some_and(|tag| tag.generation == self.generation)
            && (self.upload_ids.as_ref().is_none_or(|ids| ids.contains(&upload.upload_id))
                || self.objects.contains(&(file, upload.len)))
    }
}
