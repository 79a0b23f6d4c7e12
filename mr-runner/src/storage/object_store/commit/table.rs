//! The contents of an output's prefix: whether a run may replace them, and which are garbage.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use futures_util::future;
use mr_core::{IoContext, Result};
use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};

use super::incomplete_uploads::{IncompleteUpload, list_uploads};
use super::probe::PROBE_FILE;
use super::requests::{
    abort_upload, delete_objects, find_object, ignore_not_found, list_objects, put_object,
    read_object, run_concurrently, send_with_retries,
};
use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::ReplacePolicy;
use crate::storage::manifest::{METADATA_FILES, Manifest, REPORT_FILE};
use crate::storage::object_store::error::convert_error;
use crate::storage::object_store::runtime::block_on;
use crate::storage::object_store::url::ObjectUrl;
use crate::storage::refusal::Refusal;

/// The start of the name of a staged file that marks a table as one of several results of a run.
const RUN_MARKER_PREFIX: &str = "run-";

/// Returns the name of the file that lets a run with `policy` replace the table that has `tag`.
pub fn format_run_marker(tag: CommitTag, policy: ReplacePolicy) -> String {
    tag.format_staged_name(&format!("{RUN_MARKER_PREFIX}{:016x}", policy.run_key))
}

/// An output in an object store.
pub struct Table<'a> {
    pub output: &'a Path,
    pub url: ObjectUrl,
}

/// One version of `_SUCCESS`.
pub struct StoredManifest {
    pub manifest: Manifest,
    pub version: UpdateVersion,
}

/// The objects and uploads below a table's prefix, and a manifest that is at least as recent.
pub struct TableSnapshot {
    /// The relative path and the size of each object.
    pub objects: Vec<(String, u64)>,
    /// `None` if uploads cannot be listed.
    pub uploads: Option<Vec<IncompleteUpload>>,
    pub stored: Option<StoredManifest>,
}

/// Returns the generation that a run publishes if it replaces `stored`.
pub fn get_next_generation(stored: Option<&StoredManifest>) -> u64 {
    stored.map_or(0, |it| it.manifest.get_generation()).saturating_add(1)
}

impl<'a> Table<'a> {
    pub fn new(output: &'a Path) -> Result<Self> {
        Ok(Self { output, url: ObjectUrl::parse(output).io_context("write to", output)? })
    }

    /// Resolves `file`, which is relative to the table.
    pub fn resolve_file(&self, file: &str) -> io::Result<ObjectUrl> {
        ObjectUrl::parse(&self.output.join(file))
    }

    /// Returns the tag of `file` if a run wrote it for this table.
    pub fn find_tag(&self, file: &str) -> Option<CommitTag> {
        CommitTag::from_path(file.as_ref()).filter(|tag| tag.is_for_table(self.output))
    }

    pub fn read_manifest(&self) -> Result<Option<StoredManifest>> {
        let path = self.output.join(Manifest::FILE);
        let object = block_on(async { read_object(&self.resolve_file(Manifest::FILE)?).await });
        let Some((json, version)) = object.io_context("read", &path)? else { return Ok(None) };
        let manifest = Manifest::parse(&json, &path)
            .map_err(|error| Refusal::IsNotOutput(&error).into_error(self.output))?;
        Ok(Some(StoredManifest { manifest, version }))
    }

    pub fn take_snapshot(&self) -> Result<TableSnapshot> {
        let prefix = self.url.format_prefix();
        let listings =
            future::join(list_objects(&self.url), list_uploads(&self.url.bucket, &prefix));
        let listings = block_on(async {
            let (objects, uploads) = listings.await;
            Ok((objects?, uploads?))
        });
        let (objects, uploads) = listings.io_context("write to", self.output)?;
        Ok(TableSnapshot { objects, uploads, stored: self.read_manifest()? })
    }

    /// Fails if the table's own key is an object. An empty one may be a directory marker.
    pub fn refuse_file(&self) -> Result {
        if self.url.key.is_root() {
            return Ok(());
        }
        // The credentials may be limited to the keys below the prefix.
        match block_on(find_object(&self.url)) {
            Ok(Some(object)) if object.size > 0 => Err(Refusal::IsFile.into_error(self.output)),
            _ => Ok(()),
        }
    }

    /// Fails unless a run with `policy` may replace or extend what `snapshot` shows.
    pub fn check_replaceable(&self, snapshot: &TableSnapshot, policy: ReplacePolicy) -> Result {
        let names = snapshot.objects.iter().map(|(name, _)| &**name);
        let names: HashSet<&str> = names.collect();
        let manifest = snapshot.stored.as_ref().map(|it| &it.manifest);
        let mut job_files = HashSet::from([PROBE_FILE]);
        if let Some(manifest) = manifest {
            let has_marker = |tag| names.contains(&*format_run_marker(tag, policy));
            if policy.is_update {
                return Ok(());
            } else if !policy.overwrite && !manifest.get_commit_tag().is_some_and(has_marker) {
                return Err(Refusal::HasOutput.into_error(self.output));
            }
            job_files.extend(manifest.parts.iter().map(|part| &*part.file).chain(METADATA_FILES));
            job_files.extend(manifest.iter_excluded_files());
        }
        // Without an intent, parts belong to a table whose manifest was deleted.
        let is_garbage = |name: &str, tag: CommitTag| {
            let has_intent = || names.contains(&*tag.format_staged_name(REPORT_FILE));
            name.starts_with('.') || manifest.map_or_else(has_intent, |it| !it.has_published(tag))
        };
        let directories = names.iter().flat_map(|name| Path::new(name).ancestors().skip(1));
        let directories: HashSet<&Path> = directories.collect();
        let foreign_file = snapshot.objects.iter().find(|(name, len)| {
            let is_directory_marker = *len == 0 && directories.contains(Path::new(name));
            !(job_files.contains(&**name)
                || is_directory_marker
                || self.find_tag(name).is_some_and(|tag| is_garbage(name, tag)))
        });
        let Some((name, _)) = foreign_file else { return Ok(()) };
        Err(match manifest {
            Some(_) => Refusal::HasUnlistedFile(&self.output.join(name)).into_error(self.output),
            None => Refusal::IsNotOutput(&format_args!("it has {name} and no {}", Manifest::FILE))
                .into_error(self.output),
        })
    }

    /// Finishes the commit of the snapshot's manifest, and removes what can never be published. That
    /// is safe beside any other run: a later manifest lists only this one's parts, and parts of later
    /// generations.
    pub fn collect_garbage(&self, snapshot: &TableSnapshot) -> Result {
        let next_generation = get_next_generation(snapshot.stored.as_ref());
        let manifest = snapshot.stored.as_ref().map(|it| &it.manifest);
        let current_prefix =
            manifest.and_then(Manifest::get_commit_tag).map(|tag| tag.format_staged_name(""));
        let parts = manifest.iter().flat_map(|manifest| &manifest.parts);
        let parts: HashSet<&str> = parts.map(|part| &*part.file).collect();
        let mut garbage = HashSet::<&str>::new();
        if let Some(pending) = manifest.and_then(|manifest| manifest.pending.as_ref()) {
            garbage.extend(
                pending.list_removable_files(self.output)?.into_iter().flat_map(Path::to_str),
            );
        }
        let is_abandoned = |name: &str, tag: CommitTag| {
            tag.generation < next_generation
                && (name.starts_with('.') || manifest.is_none_or(|it| !it.has_published(tag)))
        };
        let mut promotions = Vec::new();
        for (name, len) in &snapshot.objects {
            match current_prefix.as_ref().and_then(|prefix| name.strip_prefix(prefix)) {
                Some(file) if file.starts_with(RUN_MARKER_PREFIX) => {}
                Some(file) => promotions.push(self.promote_file(name, file, *len)),
                None if name == PROBE_FILE
                    || self.find_tag(name).is_some_and(|tag| is_abandoned(name, tag)) =>
                {
                    garbage.insert(name);
                }
                None => {}
            }
        }
        garbage.retain(|name| !parts.contains(name));
        let result = block_on(async {
            future::try_join3(
                run_concurrently(promotions),
                self.delete_files(garbage),
                self.abort_uploads(snapshot, |tag| tag.generation != next_generation),
            )
            .await?;
            self.clear_pending(snapshot.stored.as_ref()).await
        });
        result.io_context("clean up", self.output)
    }

    /// Aborts the table's uploads in `snapshot` whose tag satisfies `is_selected`.
    pub async fn abort_uploads(
        &self,
        snapshot: &TableSnapshot,
        is_selected: impl Fn(CommitTag) -> bool,
    ) -> io::Result<()> {
        let uploads = snapshot.uploads.iter().flatten();
        let uploads = uploads.filter(|it| self.find_tag(&it.key).is_some_and(&is_selected));
        run_concurrently(uploads.map(async |upload| {
            let key = Key::parse(&upload.key).map_err(|error| convert_error(error.into()))?;
            abort_upload(&ObjectUrl { key, ..self.url.clone() }, &upload.upload_id).await
        }))
        .await
    }

    pub async fn delete_files(&self, files: impl IntoIterator<Item = &str>) -> io::Result<()> {
        let keys = files.into_iter().map(|file| Ok(self.resolve_file(file)?.key));
        delete_objects(&self.url.bucket, &keys.collect::<io::Result<Vec<_>>>()?).await
    }

    /// Moves the `staged` file of `len` bytes to `file`. An empty one deletes `file` instead.
    async fn promote_file(&self, staged: &str, file: &str, len: u64) -> io::Result<()> {
        if len == 0 {
            self.delete_files([file]).await?;
        } else {
            let (source, target) = (self.resolve_file(staged)?, self.resolve_file(file)?);
            let result = send_with_retries(|| source.bucket.store.copy(&source.key, &target.key));
            // Another run may have moved it. Not every store then responds 404.
            if let Err(error) = ignore_not_found(result.await)
                && find_object(&source).await?.is_some()
            {
                return Err(error);
            }
        }
        self.delete_files([staged]).await
    }

    async fn clear_pending(&self, stored: Option<&StoredManifest>) -> io::Result<()> {
        let Some(stored) = stored.filter(|it| it.manifest.pending.is_some()) else { return Ok(()) };
        let manifest = Manifest { pending: None, ..stored.manifest.clone() };
        match self.put_manifest(&manifest, Some(stored)).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Writes `manifest` if `_SUCCESS` is still `expected`, or else fails with `AlreadyExists`.
    pub async fn put_manifest(
        &self,
        manifest: &Manifest,
        expected: Option<&StoredManifest>,
    ) -> io::Result<()> {
        let mut json = Vec::new();
        manifest.write_json(&mut json)?;
        let mode = expected.map_or(PutMode::Create, |it| PutMode::Update(it.version.clone()));
        put_object(&self.resolve_file(Manifest::FILE)?, mode, json.into()).await
    }
}
