//! Writes a large part by direct I/O, which bypasses the page cache.
//!
//! A part must be synced and is not read soon, and caching it takes a third of a join's CPU time.
//! A direct write blocks on the disk, so a background thread issues it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::sys::filesystem;
use crate::sys::mmap_vec::MmapVec;

/// Minimum size of a block. A writer needs memory for two.
const MIN_BLOCK_BYTES: usize = 512 << 10;

/// Returns the size of each block of `memory`. One block is filled while the others are written.
pub fn get_block_size(memory: usize) -> usize {
    (memory / 4).max(MIN_BLOCK_BYTES)
}

pub struct DirectWriter {
    block: MmapVec<u8>,
    filled_len: usize,
    /// Number of blocks that may still be allocated when no written block is free.
    unallocated_count: usize,
    full_blocks: Sender<MmapVec<u8>>,
    free_blocks: Receiver<io::Result<MmapVec<u8>>>,
    writer: JoinHandle<io::Result<Arc<File>>>,
}

impl DirectWriter {
    /// Appends to `file`, whose length is a multiple of the block size. Returns `None` if its
    /// filesystem does not support direct I/O or does not benefit from it.
    pub fn start(file: &Arc<File>, memory: usize) -> io::Result<Option<Self>> {
        if !filesystem::is_ext4_or_xfs(file) || set_direct(file, true).is_err() {
            return Ok(None);
        }
        let ((full_blocks, to_write), (written, free_blocks)) =
            (unbounded::<MmapVec<u8>>(), unbounded());
        let block = get_block_size(memory);
        let unallocated_count = memory / block - 1;
        let mut file = file.clone();
        let writer = thread::Builder::new().spawn(move || {
            for block in to_write {
                // The error goes to whichever of `write` and `finish` comes next.
                if let Err(error) = file.write_all(&block) {
                    _ = written.send(Err(error));
                    break;
                }
                _ = written.send(Ok(block));
            }
            set_direct(&file, false).map(|()| file)
        })?;
        Ok(Some(Self {
            block: allocate_block(block)?,
            filled_len: 0,
            unallocated_count,
            full_blocks,
            free_blocks,
            writer,
        }))
    }

    /// Buffers a prefix of `bytes`, and returns its length.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled_len == self.block.len() {
            let next = if self.unallocated_count > 0 && self.free_blocks.is_empty() {
                self.unallocated_count -= 1;
                allocate_block(self.filled_len)?
            } else {
                self.free_blocks.recv().map_err(io::Error::other)??
            };
            _ = self.full_blocks.send(std::mem::replace(&mut self.block, next));
            self.filled_len = 0;
        }
        let len = bytes.len().min(self.block.len() - self.filled_len);
        self.block[self.filled_len..][..len].copy_from_slice(&bytes[..len]);
        self.filled_len += len;
        Ok(len)
    }

    /// Waits until the full blocks are written, and writes the rest through the page cache.
    pub fn finish(self) -> io::Result<()> {
        drop(self.full_blocks);
        let file = self.writer.join().map_err(|_| io::Error::other("the writer panicked"))?;
        self.free_blocks.iter().try_for_each(|block| block.map(drop))?;
        file?.write_all(&self.block[..self.filled_len])
    }
}

fn allocate_block(len: usize) -> io::Result<MmapVec<u8>> {
    MmapVec::resident(len).map_err(io::Error::other)
}

fn set_direct(file: &File, _is_enabled: bool) -> io::Result<()> {
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut flags: OFlags = fcntl_getfl(file)?;
    #[cfg(target_os = "linux")]
    flags.set(OFlags::DIRECT, _is_enabled);
    Ok(fcntl_setfl(file, flags)?)
}
