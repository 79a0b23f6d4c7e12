//! Small JSON files, such as plans and commit records, that a run's processes and its resumptions
//! share.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use mr_core::{Error, IoContext, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::location::conceal_url;
use super::{PutMode, Storage};

/// A path that can be serialized even if it is not UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyPath(#[serde(with = "mr_core::any_path")] pub PathBuf);

impl From<PathBuf> for AnyPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl Deref for AnyPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Reads the file at `path`, if it exists. These files are not fsynced, so one that does not parse
/// was torn by a power failure and counts as missing.
pub fn load<T: DeserializeOwned>(storage: &dyn Storage, path: &Path) -> Result<Option<T>> {
    let reader = match storage.open_buffered(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        reader => reader.io_context("open", path)?,
    };
    match serde_json::from_reader(reader) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_io() => Err(io::Error::from(error)).io_context("read", path),
        Err(_) => Ok(None),
    }
}

/// Like [`load`], but a missing file is an error.
pub fn read<T: DeserializeOwned>(storage: &dyn Storage, path: &Path) -> Result<T> {
    let create_error = || Error::new(format!("{} is missing or corrupt", path.display()));
    load(storage, path)?.ok_or_else(create_error)
}

/// Reads a published file with a `version` field of at most `max_version`. `description` names the
/// expected kind of file in errors.
pub fn read_versioned<T: DeserializeOwned>(
    storage: &dyn Storage,
    path: &Path,
    description: &str,
    max_version: u32,
) -> Result<T> {
    let path = &*conceal_url(path)?;
    parse_versioned(&storage.read_file(path)?, path.display(), description, max_version)
}

/// Like [`read_versioned`], for `json` in memory, which errors call `name`.
pub fn parse_versioned<T: DeserializeOwned>(
    json: &[u8],
    name: impl Display,
    description: &str,
    max_version: u32,
) -> Result<T> {
    #[derive(Deserialize)]
    struct VersionHeader {
        version: u32,
    }
    let convert_error = |cause| Error::new(format!("{name} is not {description}: {cause}"));
    let version = serde_json::from_slice::<VersionHeader>(json).map_err(convert_error)?.version;
    if !(1..=max_version).contains(&version) {
        return Err(Error::new(format!(
            "{name} has version {version}, and this program reads version {max_version}"
        )));
    }
    serde_json::from_slice(json).map_err(convert_error)
}

/// Creates or replaces the file at `path` atomically.
pub fn save(storage: &dyn Storage, path: &Path, value: &impl Serialize) -> Result {
    storage.put(path, PutMode::Overwrite, &|out| write_json(out, value)).io_context("write", path)
}

/// Creates the file at `path` atomically, unless it exists: the first of several writers wins.
pub fn save_if_absent(storage: &dyn Storage, path: &Path, value: &impl Serialize) -> Result {
    match storage.put(path, PutMode::CreateNew, &|out| write_json(out, value)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other.io_context("write", path),
    }
}

/// Hashes the JSON form of `value`. Pass an earlier fingerprint as `seed` to chain them.
pub fn compute_fingerprint(seed: u64, value: &impl Serialize) -> Result<u64> {
    Ok(XxHash3_64::oneshot_with_seed(seed, &serde_json::to_vec(value)?))
}

fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(out, value)?)
}
