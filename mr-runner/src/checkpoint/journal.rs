//! The journal: an append-only file of the events that a replay of `main` must not repeat.
//!
//! ```text
//! entry | body length: u32 | XXH3 of the body, seeded with the entry's offset: u32 | body |
//! ```
//!
//! It is not fsynced. The first invalid entry ends it, and any prefix is a state that the run was in.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use mr_core::{Buffer, IoContext, Result, value};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::released_step::ReleasedStep;
use crate::storage::location::is_url;
use crate::storage::{PutMode, Storage};

const FILE_NAME: &str = "journal";
const HEADER_LEN: usize = 8;

/// Identifies an event of `main`. Its text is the name of the event's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventId {
    /// The position among the run's events, from 1.
    pub sequence: usize,
    /// The hash of this event's parameters and of all earlier events.
    pub fingerprint: u64,
}

impl EventId {
    /// Returns the sequence number in the name of an event's directory.
    pub fn parse_sequence(path: &Path) -> Option<usize> {
        path.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{:016x}", self.sequence, self.fingerprint)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalEntry {
    /// An encoded result of `Run::remember`.
    Memoized(EventId, Vec<u8>),
    /// A step has committed.
    Finished(EventId),
    /// The files of the step with this sequence number are about to be deleted.
    Released(usize, ReleasedStep),
    /// `main` listed files while it held an intermediate result. `None` if it read data that a
    /// resumed run cannot verify in advance, such as a pipe.
    Dependency(Option<Listing>),
}

impl JournalEntry {
    /// Returns the event whose result this entry is.
    pub fn get_event(&self) -> Option<EventId> {
        match self {
            Self::Memoized(event, _) | Self::Finished(event) => Some(*event),
            Self::Released(..) | Self::Dependency(_) => None,
        }
    }
}

/// The arguments of a listing, and the fingerprint of the files that it found.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub paths: Vec<OsString>,
    pub include_hidden: bool,
    pub fingerprint: u64,
}

/// The journal of a work directory. Each operation reopens it, because NFS shows a write to other
/// hosts only after the file is closed. An object cannot be appended to, so it is replaced.
pub struct Journal<'j> {
    storage: &'j dyn Storage,
    path: PathBuf,
}

impl<'j> Journal<'j> {
    pub fn new(storage: &'j dyn Storage, work_directory: &Path) -> Self {
        Self { storage, path: work_directory.join(FILE_NAME) }
    }

    /// Returns the valid entries, each with the offset of its end.
    pub fn read_entries(&self) -> Result<Vec<(JournalEntry, u64)>> {
        let bytes = self.read_bytes()?;
        let mut offset = 0;
        let decode_entry = || {
            let (header, rest) = bytes[offset..].split_first_chunk::<HEADER_LEN>()?;
            let body = rest.get(..u32::from_le_bytes(*header.first_chunk()?) as usize)?;
            if *header != encode_header(body, offset as u64) {
                return None;
            }
            offset += HEADER_LEN + body.len();
            Some((value::decode(body).ok()?, offset as u64))
        };
        Ok(std::iter::from_fn(decode_entry).collect())
    }

    /// Writes `entry` at `offset`, discards all that followed, and returns the offset of its end.
    pub fn write_entry(&self, offset: u64, entry: &JournalEntry) -> Result<u64> {
        let mut body = Buffer::default();
        value::encode(entry, &mut body)?;
        let bytes = [&encode_header(&body, offset)[..], &body].concat();
        let write = || {
            let mut file = File::options().append(true).create(true).open(&self.path)?;
            if file.metadata()?.len() != offset {
                file.set_len(offset)?;
            }
            file.write_all(&bytes)
        };
        match is_url(&self.path) {
            true => self.replace_suffix(offset, &bytes)?,
            false => write().io_context("write", &self.path)?,
        }
        Ok(offset + bytes.len() as u64)
    }

    /// Discards the entries after the first `len` bytes.
    pub fn truncate(&self, len: u64) -> Result {
        if is_url(&self.path) {
            return self.replace_suffix(len, &[]);
        }
        match File::options().write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file.and_then(|file| file.set_len(len)).io_context("write", &self.path),
        }
    }

    /// Rewrites the journal as its first `offset` bytes, followed by `suffix`.
    fn replace_suffix(&self, offset: u64, suffix: &[u8]) -> Result {
        let mut bytes = self.read_bytes()?;
        bytes.resize(offset as usize, 0);
        bytes.extend(suffix);
        let result = self.storage.put(&self.path, PutMode::Overwrite, &|out| out.write_all(&bytes));
        result.io_context("write", &self.path)
    }

    fn read_bytes(&self) -> Result<Vec<u8>> {
        match self.storage.read_file(&self.path) {
            Err(error)
                if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound) =>
            {
                Ok(Vec::new())
            }
            bytes => bytes,
        }
    }
}

fn encode_header(body: &[u8], offset: u64) -> [u8; HEADER_LEN] {
    let checksum = XxHash3_64::oneshot_with_seed(offset, body);
    (checksum << 32 | u64::from(body.len() as u32)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::storage::local::LOCAL;

    #[test]
    fn damage_at_any_byte_leaves_the_preceding_entries() -> Result {
        let directory = tempfile::tempdir()?;
        let (journal, mut ends) = (Journal::new(LOCAL, directory.path()), vec![0]);
        let create_entry = |sequence| {
            JournalEntry::Memoized(EventId { sequence, fingerprint: 7 }, vec![1; sequence])
        };
        for sequence in 0..3 {
            ends.push(journal.write_entry(ends[sequence], &create_entry(sequence))?);
        }
        let bytes = fs::read(&journal.path)?;
        for offset in 0..bytes.len() {
            let valid_ends = ends[1..].iter().take_while(|&&end| end <= offset as u64);
            let expected = Vec::from_iter((0..).map(create_entry).zip(valid_ends.copied()));
            let mut corrupt = bytes.clone();
            corrupt[offset] ^= 1;
            for damaged in [&corrupt, &bytes[..offset]] {
                fs::write(&journal.path, damaged)?;
                assert_eq!(journal.read_entries()?, expected);
            }
        }
        Ok(())
    }
}
