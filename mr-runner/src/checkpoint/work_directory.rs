//! The private directories of a run.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use mr_core::{Error, IoContext, Message, Result, Setting, message};

use super::cleanup;
use super::lease::{ContentionPolicy, DirectoryLease};
use super::remote_directory::{self, RemoteDirectory, RemoteReference};
use crate::storage::local::committer::resolve_output_path;
use crate::storage::location::is_url;
use crate::storage::{EntryKind, Storage, metadata_file};
use crate::sys::console::format_message;

/// The file in the root that lists the scratch directories.
const SCRATCH_LIST_FILE: &str = "disks.json";
/// The scratch directories in use, and those of earlier runs that still hold committed files.
type ScratchList = [Vec<OsString>; 2];

/// The options that determine a [`WorkDirectory`].
pub struct WorkDirectoryOptions<'a> {
    /// The output beside which the root is created. For a URL, the root is in the first scratch
    /// parent or the temporary directory, and is named after it. Without one, it has a unique name.
    pub output: Option<&'a Path>,
    /// The parents of the scratch directories: the values of `Options::work_dirs`. A URL is the
    /// only one.
    pub scratch_parents: &'a [PathBuf],
    /// Whether committed work is kept after a failure. It requires `output`.
    pub is_resumable: bool,
    /// Whether the committed work of an earlier run is reused.
    pub resume: bool,
}

/// A run's private directories, and the storage that they are on.
#[derive(Clone)]
pub struct WorkDirectory {
    pub storage: Arc<dyn Storage>,
    /// Holds plans, commit records and finished parts. It is beside the output, so that parts are
    /// published without a copy and `Options::resume` finds it. It is the remote directory, if there
    /// is one and the output is not local.
    pub root: PathBuf,
    /// Hold spills and intermediate results: one directory per `Options::work_dirs`, or else
    /// `root`.
    pub scratch_directories: Vec<PathBuf>,
    is_resumable: bool,
    /// The lease of the local root is last. A worker has none.
    leases: Arc<Vec<DirectoryLease>>,
    /// The lease of the scratch directory, if that is in an object store. A worker has none.
    remote: Option<Arc<RemoteDirectory>>,
}

impl WorkDirectory {
    /// Leases the directories, and clears them unless the run resumes.
    pub fn acquire(storage: Arc<dyn Storage>, options: &WorkDirectoryOptions) -> Result<Self> {
        let prepare_parent = |parent: &PathBuf| -> Result<PathBuf> {
            let parent = create_and_canonicalize(&*storage, parent)?;
            cleanup::remove_stale_directories(&*storage, &parent);
            Ok(parent)
        };
        let local_parents = options.scratch_parents.iter().filter(|parent| !is_url(parent));
        let parents: Vec<_> = local_parents.map(prepare_parent).collect::<Result<_>>()?;
        let root_lease = match (options.output, parents.first()) {
            (Some(output), parent) if is_url(output) => {
                let parent = parent.cloned();
                let parent =
                    parent.map_or_else(|| prepare_parent(&get_temporary_directory()), Ok)?;
                DirectoryLease::acquire(&parent.join(format_root_name(output)?))?
            }
            (Some(output), _) => DirectoryLease::acquire(&get_root_path(&*storage, output)?)?,
            (None, Some(parent)) => cleanup::create_leased_directory(&*storage, parent, None)?,
            (None, None) => {
                let parent = prepare_parent(&get_temporary_directory())?;
                cleanup::create_leased_directory(&*storage, &parent, None)?
            }
        };
        let mut directory = Self {
            storage,
            root: root_lease.path().to_owned(),
            scratch_directories: Vec::new(),
            is_resumable: options.output.is_some() && options.is_resumable,
            leases: Arc::default(),
            remote: None,
        };
        let mut leases = Vec::new();
        let result = directory.acquire_all(&root_lease, &parents, options, &mut leases);
        leases.push(root_lease);
        directory.leases = Arc::new(leases);
        result.map_err(|error| directory.handle_failure(error))?;
        Ok(directory)
    }

    /// Opens the work directory at `root` for a worker. It takes no lease, so
    /// [`leased_directories`](Self::leased_directories) is empty and nothing is ever removed.
    pub fn attach(storage: Arc<dyn Storage>, root: &Path) -> Result<Self> {
        storage.read_metadata(root).io_context("find the run's directory", root)?;
        let [in_use, _] = read_scratch_list(&*storage, root)?;
        let mut scratch_directories: Vec<PathBuf> = in_use.into_iter().map(Into::into).collect();
        if let Some(reference) = RemoteReference::load(&*storage, root)? {
            scratch_directories = vec![reference.path];
        } else if scratch_directories.is_empty() {
            scratch_directories.push(root.to_owned());
        }
        let (root, leases) = (root.to_owned(), Arc::default());
        Ok(Self { storage, root, scratch_directories, is_resumable: false, leases, remote: None })
    }

    /// Leases the local and the remote scratch directories, and removes unfinished work. A resumed
    /// run keeps the remote directory that it had.
    fn acquire_all(
        &mut self,
        root_lease: &DirectoryLease,
        local_parents: &[PathBuf],
        options: &WorkDirectoryOptions,
        leases: &mut Vec<DirectoryLease>,
    ) -> Result {
        let storage = self.storage.clone();
        let earlier = RemoteReference::load(&*storage, root_lease.path())?;
        self.acquire_scratch(root_lease, local_parents, options.resume, leases)?;
        let parent = options.scratch_parents.iter().find(|parent| is_url(parent));
        let reference = match earlier {
            Some(it) if options.resume || it.path.parent() == parent.map(|it| &**it) => Some(it),
            earlier => {
                // The store of an earlier run may be unreachable, and this run does not need it.
                _ = earlier.map(|it| RemoteDirectory::discard(&storage, it));
                let output = options.output.filter(|output| is_url(output));
                parent.map(|parent| RemoteReference::new(parent, output)).transpose()?
            }
        };
        if let Some(reference) = reference {
            reference.save(&*storage, root_lease.path())?;
            let (is_resumable, policy) = (self.is_resumable, ContentionPolicy::Wait);
            let remote = RemoteDirectory::acquire(&storage, reference, is_resumable, policy)?;
            self.scratch_directories = vec![remote.path().to_owned()];
            if options.output.is_none_or(is_url) {
                self.root = remote.path().to_owned();
            }
            let remote = self.remote.insert(Arc::new(remote));
            if !options.resume {
                remote.clear_directory()?;
            }
            remote_directory::remove_stale_directories(&storage, remote.path());
        }
        if options.resume {
            let leased = leases.iter().chain([root_lease]).map(DirectoryLease::path);
            let directories = leased.chain(self.remote.iter().map(|remote| remote.path()));
            cleanup::remove_unfinished_work(&*storage, &self.root, directories)?;
        }
        Ok(())
    }

    /// Leases a scratch directory in each of `parents`. Those of earlier runs are kept if `resume`
    /// is set, and else removed.
    fn acquire_scratch(
        &mut self,
        root_lease: &DirectoryLease,
        parents: &[PathBuf],
        resume: bool,
        leases: &mut Vec<DirectoryLease>,
    ) -> Result {
        let storage = &*self.storage;
        for earlier in read_scratch_directories(storage, &self.root)? {
            if storage.exists(&earlier)? {
                match DirectoryLease::acquire(&earlier)? {
                    lease if resume => leases.push(lease),
                    lease => lease.remove_directory()?,
                }
            }
        }
        if !resume {
            root_lease.clear_directory()?;
        }
        for parent in parents {
            let is_in_parent = |lease: &&DirectoryLease| lease.path().parent() == Some(parent);
            let root = self.is_resumable.then_some(&*self.root);
            let lease = match leases.iter().find(is_in_parent) {
                Some(lease) => lease,
                None => leases.push_mut(cleanup::create_leased_directory(storage, parent, root)?),
            };
            self.scratch_directories.push(lease.path().to_owned());
        }
        let leased = leases.iter().map(DirectoryLease::path);
        if !leases.is_empty() {
            let in_use = &self.scratch_directories;
            let earlier = leased.filter(|path| !in_use.iter().any(|it| it == path));
            let list: ScratchList =
                [in_use.iter().map(Into::into).collect(), earlier.map(Into::into).collect()];
            metadata_file::save(storage, &self.root.join(SCRATCH_LIST_FILE), &list)?;
        }
        if self.scratch_directories.is_empty() {
            self.scratch_directories.push(self.root.clone());
        }
        Ok(())
    }

    /// Returns each leased directory once.
    pub fn leased_directories(&self) -> impl Iterator<Item = &Path> {
        let remote = self.remote.iter().map(|remote| remote.path());
        remote.chain(self.leases.iter().map(DirectoryLease::path))
    }

    /// Whether the scratch directory is in an object store.
    pub fn is_remote(&self) -> bool {
        self.scratch_directories.first().is_some_and(|directory| is_url(directory))
    }

    /// Returns the driver's directory for files that must be on a filesystem.
    pub fn get_local_directory(&self) -> &Path {
        match self.leases.last() {
            Some(lease) if self.is_remote() => lease.path(),
            _ => &self.scratch_directories[0],
        }
    }

    /// Fails if the run has lost the lease of its root, and so must not publish.
    pub fn check_lease(&self) -> Result {
        if self.leases.last().is_some_and(|lease| !lease.is_held())
            || self.remote.as_ref().is_some_and(|remote| !remote.is_held())
        {
            let root = self.root.display();
            return Err(Error::new(format!("{root} was deleted, or taken over by another run")));
        }
        Ok(())
    }

    /// Keeps committed work and adds to `error` how to resume, or else removes the directories.
    pub fn handle_failure(&self, error: Error) -> Error {
        match self.keep_or_remove() {
            Some(advice) => error.map_message(|message| message!("{}\n{}", message, advice)),
            None => error,
        }
    }

    /// Returns a hook that does the same when a signal ends the process without unwinding.
    pub fn create_exit_hook(&self) -> impl FnOnce() + Send + 'static {
        let directory = self.clone();
        move || {
            if let Some(advice) = directory.keep_or_remove() {
                _ = writeln!(io::stderr(), "{}", format_message(advice));
            }
            directory.remote.iter().for_each(|remote| remote.release());
            directory.leases.iter().for_each(DirectoryLease::release);
        }
    }

    /// Whether the directories are kept after a failure.
    pub fn has_resumable_work(&self) -> bool {
        let has_work = || cleanup::has_finished_work(&*self.storage, &self.root).unwrap_or(true);
        self.is_resumable && self.check_lease().is_ok() && has_work()
    }

    /// Returns the advice for the user if work is kept.
    fn keep_or_remove(&self) -> Option<Message> {
        if !self.has_resumable_work() {
            _ = self.remove();
            return None;
        }
        let sizes = self.leased_directories().map(|it| compute_size(&*self.storage, it));
        // In an object store, that would take a request for each file.
        let size = (!self.is_remote()).then(|| format!(" ({})", ByteSize(sizes.sum())));
        let paths: Vec<_> = self.leased_directories().map(|it| it.display().to_string()).collect();
        Some(message!(
            "Finished work{} is kept in {}. To continue from there, {}; \
             to discard it, run without {} or delete it.",
            size.unwrap_or_default(),
            paths.join(" and "),
            Setting::Resume.enable(),
            Setting::Resume
        ))
    }

    /// Removes all leased directories.
    pub fn remove(&self) -> Result {
        let remote_result = self.remote.iter().try_for_each(|remote| remote.remove_directory());
        self.leases.iter().try_for_each(DirectoryLease::remove_directory).and(remote_result)
    }
}

/// Returns all scratch directories that the work directory at `root` lists.
pub fn read_scratch_directories(storage: &dyn Storage, root: &Path) -> Result<Vec<PathBuf>> {
    Ok(read_scratch_list(storage, root)?.into_iter().flatten().map(Into::into).collect())
}

fn read_scratch_list(storage: &dyn Storage, root: &Path) -> Result<ScratchList> {
    Ok(metadata_file::load(storage, &root.join(SCRATCH_LIST_FILE))?.unwrap_or_default())
}

/// Returns the total size of the readable files at or below `path`, in bytes.
fn compute_size(storage: &dyn Storage, path: &Path) -> u64 {
    match storage.read_metadata(path).ok().filter(|_| storage.read_link(path).is_none()) {
        Some(metadata) if metadata.kind == EntryKind::Directory => {
            storage.list(path).iter().flatten().map(|it| compute_size(storage, it)).sum()
        }
        metadata => metadata.map_or(0, |it| it.len),
    }
}

fn create_and_canonicalize(storage: &dyn Storage, directory: &Path) -> Result<PathBuf> {
    storage.create_directory(directory).io_context("create", directory)?;
    storage.canonicalize(directory).io_context("find", directory)
}

/// Returns the path `.NAME.mr-work` beside `output`, and creates its parent.
fn get_root_path(storage: &dyn Storage, output: &Path) -> Result<PathBuf> {
    let output = resolve_output_path(output)?;
    let name = output.file_name().unwrap_or_default();
    let hidden_name = OsString::from_iter([".".as_ref(), name, ".mr-work".as_ref()]);
    Ok(create_and_canonicalize(storage, output.parent().unwrap_or(&output))?.join(hidden_name))
}

/// Returns the name of this user's root for the URL `output`.
fn format_root_name(output: &Path) -> Result<String> {
    let hash = metadata_file::compute_fingerprint(0, &Vec::from_iter(output))?;
    Ok(format!("_mr-work-{}-{hash:016x}", rustix::process::geteuid().as_raw()))
}

/// Returns `$TMPDIR`, or else `/var/tmp`, because `/tmp` is often in memory.
pub fn get_temporary_directory() -> PathBuf {
    std::env::var_os("TMPDIR").filter(|it| !it.is_empty()).unwrap_or("/var/tmp".into()).into()
}
