//! A task's temporary file: a sequence of [checksummed blocks](mr_core::block).

use std::path::PathBuf;

use mr_core::block::BlockHeader;
use mr_core::{Buffer, Error, IoContext, Result};

use crate::storage::local::{LOCAL, write_slices_at};

/// Blocks of bytes on the scratch disk, for a mapper or reducer whose state exceeds its memory.
/// Blocks are checksummed, so corruption is an error. No file descriptor is held between calls.
#[derive(Clone, Debug, Default)]
pub struct ScratchFile {
    path: PathBuf,
    len: u64,
}

impl ScratchFile {
    /// Creates an empty file at a `path` from [`Task::scratch`](crate::Task::scratch).
    pub fn new(path: PathBuf) -> Self {
        Self { path, len: 0 }
    }

    /// Whether the file has no blocks.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Discards all blocks. Later blocks overwrite them.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Appends `block` to the file.
    pub fn push(&mut self, block: &[u8]) -> Result {
        let header = BlockHeader::new(0, 1, block);
        let start = self.len + BlockHeader::LEN as u64;
        write_slices_at(&self.path, self.len, &[&header.encode(self.len), block])
            .io_context("write", &self.path)?;
        self.len = start + header.body_len;
        Ok(())
    }

    /// Calls `each` with every block in order. Fails if the file is corrupt or missing.
    pub fn read(&self, mut each: impl FnMut(&[u8]) -> Result) -> Result {
        let (mut buffer, mut offset) = (Buffer::default(), 0);
        while offset < self.len {
            offset = self.read_block(offset, &mut buffer)?;
            each(&buffer)?;
        }
        Ok(())
    }

    /// Returns the offset of the next block that is appended.
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Replaces `buffer` with the block at `offset`, and returns the offset of the next block.
    pub(crate) fn read_block(&self, offset: u64, buffer: &mut Buffer) -> Result<u64> {
        let create_corrupt_block_error = || {
            let path = self.path.display();
            Error::new(format!("corrupt block at byte {offset} of the scratch file {path}"))
        };
        let mut header = [0; BlockHeader::LEN];
        self.read_at(&mut header, offset)?;
        let header = BlockHeader::decode(&header, offset).ok_or_else(create_corrupt_block_error)?;
        let (start, len) = (offset + BlockHeader::LEN as u64, header.body_len as usize);
        buffer.clear();
        self.read_at(buffer.room(len), start)?;
        buffer.advance(len);
        if !header.matches_body(buffer) {
            return Err(create_corrupt_block_error());
        }
        Ok(start + header.body_len)
    }

    /// Deletes the file, to free its disk space before the run ends.
    pub fn remove(self) -> Result {
        LOCAL.remove_if_exists(&self.path)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result {
        let read = LOCAL.open(&self.path).and_then(|file| file.read_exact_at(bytes, offset));
        read.io_context("read", &self.path)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read_blocks(file: &ScratchFile) -> Result<Vec<Vec<u8>>> {
        let mut blocks = Vec::new();
        file.read(|block| {
            blocks.push(block.to_vec());
            Ok(())
        })?;
        Ok(blocks)
    }

    #[test]
    fn blocks_round_trip_and_corruption_is_detected() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let (mut file, written) = (ScratchFile::new(path.clone()), [&b"one"[..], b"", b"three"]);
        file.push(b"forgotten").unwrap();
        file.clear();
        written.iter().for_each(|block| file.push(block).unwrap());
        assert_eq!(read_blocks(&file).unwrap(), written);

        let original = fs::read(&path).unwrap();
        for index in 0..original.len() {
            let flipped =
                [&original[..index], &[!original[index]], &original[index + 1..]].concat();
            for corrupt in [&flipped, &original[..index]] {
                fs::write(&path, corrupt).unwrap();
                assert!(read_blocks(&file).is_err(), "byte {index}");
            }
        }
        fs::remove_file(&path).unwrap();
        file.push(b"after the loss").unwrap();
        assert!(read_blocks(&file).is_err());
    }
}
