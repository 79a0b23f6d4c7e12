//! Writes a part to a local file: through the page cache first, then by direct I/O.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::direct_io;
use super::direct_io::DirectWriter;
use super::sync::{defer_sync, evict_pages, start_write_back};
use crate::storage::committer::{FinishedPart, PART_BUFFER_BYTES, PartOptions, PartUpload};

const WRITE_BACK_INTERVAL_BYTES: u64 = 1 << 20;
/// Pages this many bytes behind the end are probably clean. Evicting dirty pages interrupts all CPUs.
const EVICTION_LAG_BYTES: u64 = 8 << 20;
/// Number of blocks before the switch to direct I/O, whose thread and buffers slow a small file.
const CACHED_BLOCK_COUNT: usize = 3;

/// A new part file. A durable one is written back incrementally.
pub struct FileWriter {
    path: PathBuf,
    file: BufWriter<Arc<File>>,
    /// Set only for a part that is not durable.
    checksum: Option<Box<XxHash3_64>>,
    len: u64,
    /// Bytes of buffers for direct I/O; `None` after the switch.
    direct_memory: Option<usize>,
    direct: Option<DirectWriter>,
}

impl FileWriter {
    pub fn create(path: &Path, options: PartOptions) -> io::Result<Self> {
        let file = BufWriter::with_capacity(PART_BUFFER_BYTES, Arc::new(File::create_new(path)?));
        Ok(Self {
            path: path.to_owned(),
            file,
            checksum: (!options.is_durable).then(Box::default),
            len: 0,
            direct_memory: options.buffer_memory.filter(|_| options.is_durable),
            direct: None,
        })
    }

    /// Starts the write-back of the first `len` bytes, which shortens the final fsync, and evicts
    /// clean pages. Later writes reuse those: on a virtual machine, faulting in an idle page can
    /// cost ten times as much as the write.
    fn write_back(&self, len: u64) {
        start_write_back(self.file.get_ref(), Some(len));
        if len > EVICTION_LAG_BYTES {
            evict_pages(self.file.get_ref(), Some(len - EVICTION_LAG_BYTES));
        }
    }
}

impl PartUpload for FileWriter {
    fn get_len(&self) -> u64 {
        self.len
    }

    fn finish(mut self: Box<Self>) -> io::Result<FinishedPart> {
        self.direct.take().map_or_else(|| self.file.flush(), DirectWriter::finish)?;
        Ok(match self.checksum {
            Some(checksum) => FinishedPart::Checksum(checksum.finish()),
            None => FinishedPart::Unsynced(defer_sync(self.path, self.file.get_ref().clone())),
        })
    }
}

impl Write for FileWriter {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let cached_capacity = self
            .direct_memory
            .map(|it| CACHED_BLOCK_COUNT * direct_io::get_block_size(it) - self.len as usize);
        if let Some(memory) = self.direct_memory.take_if(|_| cached_capacity == Some(0)) {
            self.file.flush()?;
            self.write_back(self.len);
            self.direct = DirectWriter::start(self.file.get_ref(), memory)?;
        }
        if let Some(direct) = &mut self.direct {
            return direct.write(bytes).inspect(|&len| self.len += len as u64);
        }
        if let Some(capacity @ 1..) = cached_capacity {
            bytes = &bytes[..bytes.len().min(capacity)];
        }
        self.file.write_all(bytes)?;
        let interval_index = self.len / WRITE_BACK_INTERVAL_BYTES;
        self.len += bytes.len() as u64;
        if let Some(checksum) = &mut self.checksum {
            checksum.write(bytes);
        } else if self.len / WRITE_BACK_INTERVAL_BYTES > interval_index {
            self.write_back(self.len - self.len % WRITE_BACK_INTERVAL_BYTES);
        }
        Ok(bytes.len())
    }

    /// Callers flush only to measure the length, which needs no system call.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::budget::MAX_DIRECT_IO_BYTES;

    #[test]
    fn buffered_and_direct_writes_give_the_same_bytes() {
        // Beside the build, since the temporary directory may be in memory.
        let directory =
            tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let block = direct_io::get_block_size(MAX_DIRECT_IO_BYTES);
        let cached = CACHED_BLOCK_COUNT * block;
        let bytes: Vec<u8> = (0..=250).cycle().take(cached + 6 * block + 5).collect();
        for len in [cached, cached + 1, cached + 2 * block, bytes.len()] {
            let path = directory.path().join(len.to_string());
            let options =
                PartOptions { is_durable: true, buffer_memory: Some(MAX_DIRECT_IO_BYTES) };
            let mut writer = Box::new(FileWriter::create(&path, options).unwrap());
            bytes[..len].chunks(300_007).for_each(|chunk| writer.write_all(chunk).unwrap());
            assert_eq!(writer.get_len(), len as u64);
            writer.finish().unwrap();
            assert!(std::fs::read(path).unwrap() == bytes[..len]);
        }
    }
}
