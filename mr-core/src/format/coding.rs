//! The compression and text encoding of an input file, as the plan stores them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Setting, message};

/// The transformations between the bytes of a file and the bytes that its format reads.
/// The default is an uncompressed file that is not transcoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Coding {
    /// The compression layers, outermost first.
    pub compression: Vec<Compression>,
    /// The WHATWG name of the text encoding, unless it is UTF-8.
    pub encoding: Option<String>,
    /// Whether lines end in a bare CR, which is converted to LF.
    pub has_cr_line_ends: bool,
}

impl Coding {
    /// Whether the format reads the bytes of the file unchanged.
    pub fn is_plain(&self) -> bool {
        self.compression.is_empty() && self.encoding.is_none() && !self.has_cr_line_ends
    }
}

/// For example `uncompressed`, `gzip` or `gzip in zip, UTF-16LE`.
impl fmt::Display for Coding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers: Vec<_> = self.compression.iter().rev().map(Compression::to_string).collect();
        f.write_str(&if layers.is_empty() { "uncompressed".into() } else { layers.join(" in ") })?;
        self.encoding.iter().try_for_each(|encoding| write!(f, ", {encoding}"))?;
        f.write_str(if self.has_cr_line_ends { ", CR line ends" } else { "" })
    }
}

/// A compression format of input files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// gzip, with any number of members.
    Gzip,
    /// Zstandard, with any number of frames.
    Zstd,
    /// bzip2, with any number of streams.
    Bzip2,
    /// xz, with any number of streams.
    Xz,
    /// The legacy `.lzma` format.
    Lzma,
    /// The LZ4 frame format, with any number of frames.
    Lz4,
    /// A zip archive of one file.
    Zip,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Lzma => "lzma",
            Self::Lz4 => "LZ4",
            Self::Zip => "zip",
        })
    }
}

/// Fails if `head` is Latin text in UTF-16 without a byte-order mark.
pub(super) fn reject_unmarked_utf16(head: &[u8]) -> Result {
    const MIN_CODE_UNITS: usize = 4;
    let (code_units, _) = head.as_chunks::<2>();
    for (label, high_index) in [("utf-16le", 1), ("utf-16be", 0)] {
        let is_latin = |unit: &[u8; 2]| unit[high_index] == 0 && unit[1 - high_index] != 0;
        if code_units.len() >= MIN_CODE_UNITS && code_units.iter().all(is_latin) {
            return Err(Error::new(message!(
                "every second byte is NUL, as in UTF-16 without a byte-order mark; {}, or {} if \
                 the NULs are data",
                Setting::Encoding.set_to(label),
                Setting::Encoding.set_to("utf-8")
            )));
        }
    }
    Ok(())
}
