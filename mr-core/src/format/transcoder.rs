//! Strict conversion of text to UTF-8.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{DecoderResult, Encoding};

use super::source::Decoder;

const BUFFER_LEN: usize = 16 << 10;

/// Reads text of any encoding as UTF-8. An invalid sequence is an error, which is returned after
/// all text that precedes it.
pub(super) struct Transcoder {
    input: BufReader<Decoder>,
    decoder: encoding_rs::Decoder,
    output: Box<[u8]>,
    /// The part of `output` that has not been returned.
    unread: Range<usize>,
    /// Number of input bytes consumed.
    input_offset: u64,
    /// The 1-based line number at the end of `output`.
    line_number: u64,
    state: State,
}

enum State {
    Decoding,
    Finished,
    /// The input has an invalid sequence at this offset.
    Malformed(u64),
}

impl Transcoder {
    /// Decodes `input` from `encoding`, without its byte-order mark.
    pub fn new(input: Decoder, encoding: &'static Encoding) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_LEN, input),
            decoder: encoding.new_decoder_with_bom_removal(),
            output: vec![0; BUFFER_LEN].into(),
            unread: 0..0,
            input_offset: 0,
            line_number: 1,
            state: State::Decoding,
        }
    }

    fn decode_block(&mut self) -> io::Result<()> {
        let input = self.input.fill_buf()?;
        let is_last = input.is_empty();
        let (result, read_len, written_len) =
            self.decoder.decode_to_utf8_without_replacement(input, &mut self.output, is_last);
        self.input.consume(read_len);
        self.input_offset += read_len as u64;
        self.unread = 0..written_len;
        self.line_number += memchr::memchr_iter(b'\n', &self.output[..written_len]).count() as u64;
        self.state = match result {
            DecoderResult::Malformed(invalid_len, following_len) => {
                let distance = u64::from(invalid_len) + u64::from(following_len);
                State::Malformed(self.input_offset.saturating_sub(distance))
            }
            DecoderResult::InputEmpty if is_last => State::Finished,
            _ => State::Decoding,
        };
        Ok(())
    }
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.state {
                State::Decoding => self.decode_block()?,
                State::Finished => return Ok(0),
                State::Malformed(offset) => {
                    let (line, name) = (self.line_number, self.decoder.encoding().name());
                    let cause = format!(
                        "line {line}: invalid or truncated {name} character at byte {offset}; \
                         the file is damaged or has another encoding"
                    );
                    return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
                }
            }
        }
        let len = (&self.output[self.unread.clone()]).read(out)?;
        self.unread.start += len;
        Ok(len)
    }
}
