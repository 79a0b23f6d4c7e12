//! The description of an input file at the time that it was listed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::request::Dialect;
use crate::serde_support::any_path;

/// One file of an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    /// The path to open.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// The name for messages, whose extension selects the format. It differs from `path` for a
    /// spooled pipe.
    #[serde(with = "any_path")]
    pub name: PathBuf,
    /// The number of bytes to read. Bytes that are appended after the listing are ignored.
    pub len: u64,
    /// The version that was listed.
    pub version: FileVersion,
    /// The values of the `name=value` directories above the file, outermost first. A value need
    /// not be UTF-8.
    pub partitions: Vec<(String, Option<Vec<u8>>)>,
    /// The dialect that the manifest of an earlier output states. It overrides detection.
    pub dialect: Option<Dialect>,
}

impl InputFile {
    /// Describes a file of `len` bytes without a version, partition values or a dialect.
    pub fn new(path: PathBuf, len: u64) -> Self {
        let (version, partitions, dialect) = Default::default();
        Self { name: path.clone(), path, len, version, partitions, dialect }
    }
}

/// Identifies one version of a file. Only the storage backend sets and interprets the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// Distinguishes the file from one that replaces it: the inode number of a local file.
    pub id: u64,
    /// The modification time, in nanoseconds since 1970.
    pub modified: i128,
    /// The status change time (ctime), in seconds and nanoseconds. No program can reset it, so it
    /// reveals a rewrite that restored `modified`.
    pub changed: (i64, i64),
    /// A hash of sampled blocks, which distinguishes an append from a rewrite. If it is `None`,
    /// every change counts as a rewrite.
    pub fingerprint: Option<u64>,
}
