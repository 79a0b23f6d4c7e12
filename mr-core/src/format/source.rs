//! Reads an input file, decompressing it and transcoding it to UTF-8.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use encoding_rs::{Encoding, UTF_8};

use super::coding::{Coding, Compression, reject_unmarked_utf16};
use super::compression::zip::ZipMember;
use super::compression::{Layer, parse_decoded_len};
use super::file::InputFile;
use super::range_reader::{InputOpener, RangeReader, ReadError};
use super::registry::Formats;
use super::request::ReadOptions;
use super::transcoder::Transcoder;
use crate::{Batch, Buffer, Error, IoContext, Result};

/// A sequential reader of a file's decoded bytes.
pub type Decoder = Box<dyn Read + Send>;

/// The contents of an input file, up to its planned length. Offsets count decoded bytes.
/// A plain file is read at any offset; for others, a long backward seek restarts the decoder.
pub struct Source {
    reader: Arc<dyn RangeReader>,
    /// The planned length of the file, before decoding.
    stored_len: u64,
    coding: Coding,
    /// The file to decode, if the outermost compression layer is a zip archive.
    zip_member: Option<ZipMember>,
    stream: Option<DecodedWindow>,
    /// The offset in the stored bytes at which the latest read ended.
    read_offset: Arc<AtomicU64>,
    /// The cursor that counts lines: a second source, its offset, and the line number there.
    lines: Option<Box<(Source, u64, u64)>>,
}

/// Classifies an I/O error. The file's name is added by [`Scan`](crate::format::scan::Scan).
fn with_read_context<T>(result: io::Result<T>) -> Result<T> {
    result.io_context("read", Path::new("the file"))
}

/// Fills `buffer` with stored bytes that are within the file's planned length.
pub(super) fn read_planned_bytes(
    reader: &dyn RangeReader,
    buffer: &mut [u8],
    offset: u64,
) -> Result {
    match reader.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(Error::new("the file shrank during the run"))
        }
        result => with_read_context(result),
    }
}

impl Source {
    /// Opens a file and detects its compression. It fails on an unsupported archive or codec.
    /// Errors do not name the file.
    pub fn open(opener: &dyn InputOpener, file: &InputFile) -> Result<Self> {
        Ok(Formats::default().open_source(opener, file, &ReadOptions::default(), None)?.0)
    }

    /// Opens a file without detection, given the [`coding`](Self::coding) of an earlier open.
    pub fn open_with_coding(
        opener: &dyn InputOpener,
        file: &InputFile,
        coding: &Coding,
    ) -> Result<Self> {
        let mut source = Self {
            reader: opener.open_input(file)?,
            stored_len: file.len,
            coding: Coding { compression: Vec::new(), ..coding.clone() },
            zip_member: None,
            stream: None,
            read_offset: Arc::default(),
            lines: None,
        };
        coding.compression.iter().try_for_each(|&layer| source.add_layer(layer))?;
        Ok(source)
    }

    /// The compression and text encoding that this source decodes.
    pub fn coding(&self) -> &Coding {
        &self.coding
    }

    /// Adds a `compression` layer inside the layers added so far.
    pub(super) fn add_layer(&mut self, compression: Compression) -> Result {
        /// Bounds the work on a file that decompresses to itself.
        const MAX_LAYERS: usize = 4;
        let depth = self.coding.compression.len();
        if depth == MAX_LAYERS || depth > 0 && compression == Compression::Zip {
            return Err(Error::new(format_args!(
                "cannot read {compression} data nested in {}; decompress the file first",
                self.coding
            )));
        }
        if compression == Compression::Zip {
            self.zip_member = Some(ZipMember::locate(&*self.reader, self.stored_len)?);
        }
        self.coding.compression.push(compression);
        self.stream = None;
        Ok(())
    }

    /// The name of the file inside a zip archive.
    pub(super) fn get_member_name(&self) -> Option<&Path> {
        self.zip_member.as_ref().map(|member| &*member.name)
    }

    /// Returns a source of the same bytes with an independent position.
    fn fork(&self) -> Self {
        Self {
            reader: Arc::clone(&self.reader),
            stored_len: self.stored_len,
            coding: self.coding.clone(),
            zip_member: self.zip_member.clone(),
            stream: None,
            read_offset: Arc::default(),
            lines: None,
        }
    }

    /// Enables transcoding to UTF-8 from the encoding `label`, or from that of a byte-order mark.
    pub(super) fn transcode(&mut self, label: Option<&str>) -> Result {
        let named = label.map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Error::usage(format_args!("no encoding {label:?}; try windows-1252 or utf-16le"))
            })
        });
        let head = self.bytes_at(0, 64)?;
        let marked = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        if label.is_none() {
            reject_unmarked_utf16(&head)?;
        }
        if let Some(encoding) = marked.or(named.transpose()?).filter(|&it| it != UTF_8) {
            (self.coding.encoding, self.stream) = (Some(encoding.name().to_owned()), None);
        }
        Ok(())
    }

    /// Enables the conversion of CR to LF, if the start of the text has bare CRs and no LF.
    pub(super) fn detect_cr_line_ends(&mut self) -> Result {
        // The short read is sufficient for most files.
        for head_len in [1 << 10, 64 << 10] {
            let head = self.bytes_at(0, head_len)?;
            if head.contains(&b'\n') {
                break;
            }
            if head_len > 1 << 10 && head.trim_suffix(b"\r").contains(&b'\r') {
                (self.coding.has_cr_line_ends, self.stream) = (true, None);
            }
        }
        Ok(())
    }

    /// Returns the open file and its planned length, if it is a local file that is neither
    /// compressed nor transcoded. [`get_range_reader`](Self::get_range_reader) works on any storage.
    pub fn plain(&self) -> Option<(&File, u64)> {
        self.reader.as_file().filter(|_| self.coding.is_plain()).zip(Some(self.stored_len))
    }

    /// Returns a reader of the file and its planned length, unless it is compressed or transcoded.
    /// The reader may outlive this source.
    pub fn get_range_reader(&self) -> Option<(Arc<dyn RangeReader>, u64)> {
        self.coding.is_plain().then(|| (Arc::clone(&self.reader), self.stored_len))
    }

    /// Hints that `range` of the stored bytes is about to be read sequentially.
    pub(super) fn prefetch(&self, range: Range<u64>) {
        self.reader.prefetch(range.start..range.end.min(self.stored_len));
    }

    /// Appends `len` bytes from `offset` to `out`, or fewer at the end. Returns their number.
    pub fn read_at(&mut self, offset: u64, len: usize, out: &mut Buffer) -> Result<usize> {
        if !self.coding.is_plain() {
            let stream = self.take_stream(offset)?;
            let bytes = self.stream.insert(stream).bytes_at(offset, len);
            return match bytes {
                Ok(bytes) => {
                    out.append(bytes);
                    Ok(bytes.len())
                }
                Err(error) => {
                    self.stream = None;
                    Err(self.convert_stream_error(error))
                }
            };
        }
        let len = self.stored_len.saturating_sub(offset).min(len as u64) as usize;
        read_planned_bytes(&*self.reader, out.room(len), offset)?;
        out.advance(len);
        self.read_offset.store(offset + len as u64, Relaxed);
        Ok(len)
    }

    /// Like [`read_at`](Self::read_at), into a new buffer.
    pub fn bytes_at(&mut self, offset: u64, len: usize) -> Result<Buffer> {
        let mut bytes = Buffer::default();
        self.read_at(offset, len, &mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn wrap_decoder(&mut self, wrap: fn(Decoder) -> io::Result<Decoder>) -> Result {
        if !self.coding.is_plain() {
            let stream = self.take_stream(u64::MAX)?;
            let decoder = with_read_context(wrap(stream.decoder))?;
            self.stream = Some(DecodedWindow { decoder, ..stream });
        }
        Ok(())
    }

    /// A stream whose window does not start after `offset`.
    fn take_stream(&mut self, offset: u64) -> Result<DecodedWindow> {
        if let Some(stream) = self.stream.take().filter(|stream| stream.start <= offset) {
            return Ok(stream);
        }
        let layer = self.open_layers().map_err(|error| self.convert_stream_error(error))?;
        let mut decoder = layer.decoder;
        if let Some(name) = &self.coding.encoding {
            let encoding = Encoding::for_label(name.as_bytes())
                .ok_or_else(|| Error::usage(format_args!("no encoding {name:?}")))?;
            decoder = Box::new(Transcoder::new(decoder, encoding));
        }
        if self.coding.has_cr_line_ends {
            decoder = Box::new(CrConverter { decoder, follows_cr: false });
        }
        Ok(DecodedWindow { decoder, window: Buffer::default(), start: 0 })
    }

    /// A decoder of all compression layers from the start of the file, with their total window.
    fn open_layers(&self) -> io::Result<Layer> {
        let range = self.zip_member.as_ref().map_or(0..self.stored_len, |it| it.range.clone());
        self.read_offset.store(range.start, Relaxed);
        let (reader, position) = (Arc::clone(&self.reader), Arc::clone(&self.read_offset));
        let raw = Layer {
            decoder: Box::new(StoredRange { reader, position, end: range.end }),
            window_len: 0,
        };
        self.coding.compression.iter().try_fold(raw, |outer, &compression| {
            let inner = match &self.zip_member {
                Some(member) if compression == Compression::Zip => member.open_layer(outer.decoder),
                _ => Layer::open(compression, outer.decoder),
            }?;
            Ok(Layer { window_len: outer.window_len.saturating_add(inner.window_len), ..inner })
        })
    }

    /// A change of the file takes precedence over the decoding error that it caused.
    #[cold]
    fn convert_stream_error(&self, error: io::Error) -> Error {
        let cause = match ReadError::is_cause_of(&error) {
            true => with_read_context::<()>(Err(error)),
            false => Err(Error::new(format_args!(
                "{error} (within the first {} bytes of the file)",
                self.get_read_offset()
            ))),
        };
        self.check_unchanged().and(cause).expect_err("the cause is an error")
    }

    /// Fails if the file shrank, or was replaced or rewritten.
    pub(super) fn check_unchanged(&self) -> Result {
        self.reader.check_unchanged()
    }

    pub(super) fn get_read_offset(&self) -> u64 {
        self.read_offset.load(Relaxed)
    }

    /// An estimate of the decoded length.
    pub(super) fn decoded_len(&self) -> u64 {
        /// The typical compression ratio of text.
        const RATIO: u64 = 4;
        let len = self.stored_len;
        let declared_len = match (&*self.coding.compression, &self.zip_member) {
            ([], _) => return len,
            ([_], Some(member)) => return member.decoded_len,
            ([compression, ..], _) => {
                let (mut head, mut tail) = ([0; 18], [0; 4]);
                let head_len = self.reader.read_at(&mut head, 0).unwrap_or(0);
                let tail_len = self.reader.read_at(&mut tail, len.saturating_sub(4)).unwrap_or(0);
                parse_decoded_len(*compression, &head[..head_len], &tail[..tail_len])
            }
        };
        declared_len.unwrap_or(0).max(len.saturating_mul(RATIO))
    }

    /// An estimate of the memory that decoding takes, in bytes.
    pub(super) fn estimate_memory(&self) -> usize {
        /// The largest window that is budgeted regardless of the decoded length.
        const SMALL_WINDOW_LEN: u64 = 4 << 20;
        if self.coding.is_plain() {
            return 0;
        }
        // An error here recurs on the first read, which reports it.
        let window_len = self.fork().open_layers().map_or(0, |layer| {
            let mut probe = layer.decoder.take(SMALL_WINDOW_LEN);
            // A small file uses only a part of the window that `xz -9` or zstd's long mode declare.
            let is_candidate = layer.window_len > SMALL_WINDOW_LEN && self.stored_len < 256 << 10;
            let is_small = is_candidate
                && io::copy(&mut probe, &mut io::sink()).is_ok_and(|len| len < SMALL_WINDOW_LEN);
            if is_small { SMALL_WINDOW_LEN } else { layer.window_len }
        });
        (window_len.min(1 << 40) + 7 * DecodedWindow::HISTORY_BYTES) as usize
    }

    /// Returns the 1-based number of the line at `offset`. Counting resumes from the previous call.
    pub(super) fn find_line_number(&mut self, offset: u64, cr_ends_lines: bool) -> Result<u64> {
        let lines = self.lines.take().filter(|lines| lines.1 <= offset);
        let lines = lines.unwrap_or_else(|| Box::new((self.fork(), 0, 1)));
        let (source, position, line) = &mut **self.lines.insert(lines);
        let mut text = Buffer::default();
        while *position < offset {
            text.clear();
            let read_len = (offset - *position).min(Batch::SIZE as u64) as usize;
            let len = source.read_at(*position, read_len + 1, &mut text)?.min(read_len);
            if len == 0 {
                break;
            }
            *line += memchr::memchr_iter(b'\n', &text[..len]).count() as u64;
            if cr_ends_lines {
                let returns = memchr::memchr_iter(b'\r', &text[..len]);
                *line += returns.filter(|index| text.get(index + 1) != Some(&b'\n')).count() as u64;
            }
            *position += len as u64;
        }
        Ok(*line)
    }
}

/// The stored bytes from `position` to `end`.
struct StoredRange {
    reader: Arc<dyn RangeReader>,
    position: Arc<AtomicU64>,
    end: u64,
}

impl Read for StoredRange {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let position = self.position.load(Relaxed);
        let len = (self.end - position).min(out.len() as u64);
        self.reader.read_exact_at(&mut out[..len as usize], position).map_err(
            |error| match error.kind() {
                // The file shrank, which `convert_stream_error` detects.
                io::ErrorKind::UnexpectedEof => error,
                _ => ReadError::wrap(error),
            },
        )?;
        self.position.store(position + len, Relaxed);
        Ok(len as usize)
    }
}

/// Converts CR and CRLF to LF.
struct CrConverter {
    decoder: Decoder,
    follows_cr: bool,
}

impl Read for CrConverter {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read_len, mut len) = (self.decoder.read(out)?, 0);
            for index in 0..read_len {
                let byte = out[index];
                out[len] = if byte == b'\r' { b'\n' } else { byte };
                len += usize::from(byte != b'\n' || !self.follows_cr);
                self.follows_cr = byte == b'\r';
            }
            if len > 0 || read_len == 0 {
                return Ok(len);
            }
        }
    }
}

/// A decoder with a sliding window of its output, because readers seek back to a record's start.
struct DecodedWindow {
    decoder: Decoder,
    window: Buffer,
    /// The offset of the window.
    start: u64,
}

impl DecodedWindow {
    const HISTORY_BYTES: u64 = Batch::SIZE as u64;

    fn bytes_at(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        if offset - self.start > 3 * Self::HISTORY_BYTES {
            let surplus = offset - self.start - Self::HISTORY_BYTES;
            let discarded_len = surplus.min(self.window.len() as u64);
            self.window.copy_within(discarded_len as usize.., 0);
            self.window.truncate(self.window.len() - discarded_len as usize);
            io::copy(&mut self.decoder.by_ref().take(surplus - discarded_len), &mut io::sink())?;
            self.start += surplus;
        }
        let from = (offset - self.start) as usize;
        while let missing_len @ 1.. = from.saturating_add(len).saturating_sub(self.window.len()) {
            // Long reads decode faster, but detection needs only the first bytes.
            let read_len = missing_len.max(self.window.len()).min(Self::HISTORY_BYTES as usize);
            match self.decoder.read(self.window.room(read_len))? {
                0 => break,
                len => self.window.advance(len),
            }
        }
        let bytes = self.window.get(from..).unwrap_or_default();
        Ok(&bytes[..len.min(bytes.len())])
    }
}
