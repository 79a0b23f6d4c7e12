//! Decompresses a file ahead of its reader, on an otherwise idle thread. A large compressed file is
//! one task, about half of whose time is decompression.

use std::io::{self, Read};
use std::mem::DropGuard;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{Receiver, Sender, unbounded};
use mr_core::Buffer;
use mr_core::format::Decoder;

/// Maximum number of decompressed chunks that the reader has not consumed.
const QUEUE_DEPTH: usize = 4;
const CHUNK_BYTES: usize = 256 << 10;

struct ReadAhead {
    chunk: Buffer,
    position: usize,
    empty_sender: Sender<Buffer>,
    filled_receiver: Receiver<io::Result<Buffer>>,
    /// Declared last, so that the channels close before the thread is joined.
    _thread: DropGuard<JoinHandle<()>, fn(JoinHandle<()>)>,
}

/// Runs `decoder` on a new thread, and returns a reader of its output.
pub fn spawn_read_ahead(mut decoder: Decoder) -> io::Result<Decoder> {
    let ((empty_sender, empty_receiver), (filled_sender, filled_receiver)) =
        (unbounded::<Buffer>(), unbounded());
    (0..QUEUE_DEPTH).for_each(|_| _ = empty_sender.send(Buffer::default()));
    let thread = thread::Builder::new().spawn(move || {
        for mut chunk in empty_receiver {
            chunk.clear();
            let read = decoder.read(chunk.room(CHUNK_BYTES)).map(|len| chunk.advance(len));
            if filled_sender.send(read.map(|()| chunk)).is_err() {
                return;
            }
        }
    })?;
    let _thread = DropGuard::<_, fn(_)>::new(thread, |thread| _ = thread.join());
    Ok(Box::new(ReadAhead {
        chunk: Buffer::default(),
        position: 0,
        empty_sender,
        filled_receiver,
        _thread,
    }))
}

impl Read for ReadAhead {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position == self.chunk.len() {
            let next = self.filled_receiver.recv().map_err(io::Error::other)??;
            _ = self.empty_sender.send(std::mem::replace(&mut self.chunk, next));
            self.position = 0;
        }
        (&self.chunk[self.position..]).read(out).inspect(|len| self.position += len)
    }
}
