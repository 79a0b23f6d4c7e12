//! Decodes a concatenation of gzip members, bzip2 or xz streams, or LZ4 frames.

use std::io::{self, BufRead, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lz4_flex::frame::FrameDecoder;
use lzma_rust2::{LzmaReader, XzReader};

use super::Input;
use super::signature::parse_skippable_frame_len;
use crate::format::coding::Compression;

/// The decoder of one member.
trait Member: Read + Send {
    /// The input that follows the member.
    fn into_input(self: Box<Self>) -> Input;
}

macro_rules! impl_member {
    ($($decoder:ident),*) => {$(
        impl Member for $decoder<Input> {
            fn into_input(self: Box<Self>) -> Input {
                self.into_inner()
            }
        }
    )*};
}

impl_member!(GzDecoder, BzDecoder, XzReader, FrameDecoder);

impl Member for LzmaReader<Input> {
    fn into_input(self: Box<Self>) -> Input {
        let (input, unused) = self.into_parts();
        Box::new(Cursor::new(unused).chain(input))
    }
}

enum State {
    BeforeMember(Input),
    InMember(Box<dyn Member>),
    Failed,
}

/// Decodes members until the input ends. Zero bytes after a member are padding, as tape and block
/// devices add it. Any other bytes must be another member.
pub(super) struct Members {
    compression: Compression,
    window_limit_kib: u32,
    finished_count: u64,
    state: State,
}

impl Members {
    pub fn new(compression: Compression, input: Input, window_limit: u64) -> Self {
        // The limit of the LZMA decoders also covers their probability tables.
        let window_limit_kib = u32::try_from((window_limit >> 10) + 8192).unwrap_or(u32::MAX);
        Self { compression, window_limit_kib, finished_count: 0, state: State::BeforeMember(input) }
    }

    /// Starts the next member, or stays before the end of the input.
    fn start_member(&self, mut input: Input) -> io::Result<State> {
        if self.finished_count > 0 {
            skip_zeros(&mut input)?;
        }
        if self.compression == Compression::Lz4 {
            skip_skippable_frames(&mut input)?;
        }
        if input.fill_buf()?.is_empty() {
            return match self.finished_count {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(State::BeforeMember(input)),
            };
        }
        let limit = self.window_limit_kib;
        Ok(State::InMember(match self.compression {
            Compression::Gzip => Box::new(GzDecoder::new(input)),
            Compression::Bzip2 => Box::new(BzDecoder::new(input)),
            Compression::Xz => Box::new(XzReader::new_mem_limit(input, false, limit)),
            Compression::Lz4 => Box::new(FrameDecoder::new(input)),
            Compression::Lzma if self.finished_count == 0 => {
                Box::new(LzmaReader::new_mem_limit(input, limit, None)?)
            }
            _ => return Err(io::Error::other("unexpected bytes after the end of the stream")),
        }))
    }
}

impl Read for Members {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            if let State::InMember(member) = &mut self.state
                && let len @ 1.. = member.read(out)?
            {
                return Ok(len);
            }
            let input = match std::mem::replace(&mut self.state, State::Failed) {
                State::BeforeMember(input) => input,
                State::InMember(member) => {
                    self.finished_count += 1;
                    member.into_input()
                }
                State::Failed => return Err(io::Error::other("an earlier read failed")),
            };
            self.state = self.start_member(input)?;
            if matches!(self.state, State::BeforeMember(_)) {
                return Ok(0);
            }
        }
    }
}

fn skip_zeros(input: &mut Input) -> io::Result<()> {
    while let len @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        input.consume(len);
    }
    Ok(())
}

fn skip_skippable_frames(input: &mut Input) -> io::Result<()> {
    while let [0x50..=0x5F, ..] = input.fill_buf()? {
        let mut header = [0; 8];
        input.read_exact(&mut header)?;
        let len = parse_skippable_frame_len(&header)
            .ok_or_else(|| io::Error::other("invalid frame header"))?;
        if io::copy(&mut input.by_ref().take(len.into()), &mut io::sink())? < len.into() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}
