//! Recognises a compression by a file's first bytes. The extension only breaks ties.

use std::path::{Path, PathBuf};

use crate::format::coding::Compression;

/// The number of leading bytes that detection examines.
pub const HEAD_LEN: usize = 4 << 10;

/// Each compression with its extensions and its usual first bytes.
const SIGNATURES: [(Compression, &[&str], &[u8]); 7] = [
    (Compression::Gzip, &["gz", "gzip", "bgz"], b"\x1F\x8B\x08"),
    (Compression::Zstd, &["zst", "zstd"], b"\x28\xB5\x2F\xFD"),
    (Compression::Bzip2, &["bz2", "bzip2"], b"BZh"),
    (Compression::Xz, &["xz"], b"\xFD7zXZ\0"),
    (Compression::Lzma, &["lzma"], b"\x5D\0\0"),
    (Compression::Lz4, &["lz4"], b"\x04\x22\x4D\x18"),
    (Compression::Zip, &["zip"], b"PK\x03\x04"),
];

impl Compression {
    /// The compression that the last extension of `name` declares.
    pub(in crate::format) fn from_extension(name: &Path) -> Option<Self> {
        let extension = name.extension()?.to_str()?.to_ascii_lowercase();
        let signature = SIGNATURES.iter().find(|signature| signature.1.contains(&&*extension))?;
        Some(signature.0)
    }

    /// The compression of the file `name` that starts with `head`.
    pub(in crate::format) fn detect(name: &Path, head: &[u8]) -> Option<Self> {
        let declared = Self::from_extension(name);
        let mut matches = SIGNATURES.iter().filter(|&&(compression, _, magic)| match compression {
            // Truncated within its header.
            _ if declared == Some(compression) && magic.starts_with(head) => true,
            // Its header is printable ASCII.
            Self::Bzip2 if head.starts_with(magic) => match &head[magic.len()..] {
                [b'1'..=b'9', block @ ..] => {
                    let is_declared = declared == Some(compression);
                    [b"1AY&SY", b"\x17rE8P\x90"].iter().any(|&block_magic| {
                        is_declared && block_magic.starts_with(block)
                            || block.starts_with(block_magic)
                                && (is_declared && head.len() < 32 || !is_text(head))
                    })
                }
                _ => false,
            },
            Self::Lzma => match declared {
                Some(Self::Lzma) => head.starts_with(magic) || is_lzma_header(head),
                _ => head.starts_with(magic) && is_lzma_header(head),
            },
            _ => head.starts_with(magic),
        });
        matches.next().map(|signature| signature.0).or_else(|| match head {
            // An archive without entries, and the first segment of a split one.
            [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] => Some(Self::Zip),
            // The legacy frame format.
            [0x02, 0x21, 0x4C, 0x18, ..] => Some(Self::Lz4),
            // LZ4 and zstd have the same skippable frames.
            [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(match skip_skippable_frames(head) {
                Some([0x04, ..]) => Self::Lz4,
                Some([]) | None if declared == Some(Self::Lz4) => Self::Lz4,
                _ => Self::Zstd,
            }),
            _ => None,
        })
    }
}

/// `name` without its last extension, if that declares a compression.
pub fn strip_extension(name: &Path) -> Option<PathBuf> {
    Compression::from_extension(name).map(|_| name.with_extension(""))
}

/// The .lzma format has no magic bytes, so this checks the fields of its header.
fn is_lzma_header(head: &[u8]) -> bool {
    let Some(&[properties, a, b, c, d, decoded_len @ .., first_byte]) = head.first_chunk::<14>()
    else {
        return false;
    };
    let (dictionary_len, decoded_len) =
        (u32::from_le_bytes([a, b, c, d]), u64::from_le_bytes(decoded_len));
    properties < 225
        && dictionary_len >= 4096
        && dictionary_len >> dictionary_len.trailing_zeros() <= 3
        && (decoded_len == u64::MAX || decoded_len < 1 << 48)
        && first_byte == 0
}

/// The payload length of the skippable frame that `header` starts, if it starts one.
pub(super) fn parse_skippable_frame_len(header: &[u8]) -> Option<u32> {
    let [0x50..=0x5F, 0x2A, 0x4D, 0x18, rest @ ..] = header else { return None };
    rest.first_chunk().copied().map(u32::from_le_bytes)
}

/// The rest of `head` after its leading skippable frames, unless they extend beyond it.
pub(super) fn skip_skippable_frames(mut head: &[u8]) -> Option<&[u8]> {
    while let Some(len) = parse_skippable_frame_len(head) {
        head = head.get(8 + len as usize..)?;
    }
    Some(head)
}

/// Whether `head` is text in UTF-8, in UTF-16 with a byte-order mark, or in an 8-bit encoding.
pub fn is_text(head: &[u8]) -> bool {
    /// Shorter compressed data may lack control bytes by chance.
    const MIN_8_BIT_LEN: usize = 128;
    if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = head {
        return true;
    }
    let is_utf8 = match std::str::from_utf8(head) {
        Ok(_) => true,
        Err(error) => error.error_len().is_none() && head.len() >= HEAD_LEN,
    };
    let is_control = |byte: &u8| matches!(byte, 0..=8 | 14..=31);
    let is_8_bit_text =
        || (head.len() >= MIN_8_BIT_LEN || head.ends_with(b"\n")) && !head.iter().any(is_control);
    is_utf8 && !head.contains(&0) || is_8_bit_text()
}
