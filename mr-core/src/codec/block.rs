//! The checksummed block of record files, spills and scratch files.
//!
//! ```text
//! | sync marker | first item | item count | body length | body checksum | header checksum | body |
//! ```
//!
//! Each header field is a little-endian `u64`, and the checksums are XXH3. The header checksum is
//! seeded with the block's file offset, so a block is valid only where it was written.
//!
//! The layout is part of version 1 of the record format.

use twox_hash::XxHash3_64;

/// The first bytes of every header. A reader that starts at an arbitrary offset searches for them.
pub const SYNC_MARKER: [u8; 8] = *b"\xf5\x9c\xe1mr\xfe\xb7\x8d";

/// The header of a block. The file's format defines what an item is: a row in a record file, an
/// uncompressed byte in a spill.
#[derive(Clone, Copy, Debug)]
pub struct BlockHeader {
    /// Index of the block's first item; 0 in formats that do not number their items.
    pub first_item: u64,
    /// Number of items in the body.
    pub item_count: u64,
    /// Stored size of the body, in bytes.
    pub body_len: u64,
    body_checksum: u64,
}

impl BlockHeader {
    /// Encoded size of a header, in bytes.
    pub const LEN: usize = 48;

    /// Creates the header of `body`, and computes its checksum.
    pub fn new(first_item: u64, item_count: u64, body: &[u8]) -> Self {
        let (body_len, body_checksum) = (body.len() as u64, XxHash3_64::oneshot(body));
        Self { first_item, item_count, body_len, body_checksum }
    }

    /// Encodes the header of a block that starts at file offset `offset`.
    pub fn encode(self, offset: u64) -> [u8; Self::LEN] {
        let Self { first_item, item_count, body_len, body_checksum } = self;
        let words =
            [u64::from_le_bytes(SYNC_MARKER), first_item, item_count, body_len, body_checksum];
        let mut bytes = [0; Self::LEN];
        let (fields, checksum) = bytes.split_at_mut(size_of_val(&words));
        fields.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        checksum.copy_from_slice(&XxHash3_64::oneshot_with_seed(offset, fields).to_le_bytes());
        bytes
    }

    /// Decodes the header at the start of `bytes`, which were read from file offset `offset`.
    /// `None` if it is truncated or corrupt, or was written at another offset.
    pub fn decode(bytes: &[u8], offset: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<{ Self::LEN }>()?;
        let [first_item, item_count, body_len, body_checksum] =
            [1, 2, 3, 4].map(|index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let header = Self { first_item, item_count, body_len, body_checksum };
        (header.encode(offset) == *bytes).then_some(header)
    }

    /// Whether `body` has the length and the checksum that the header records.
    pub fn matches_body(&self, body: &[u8]) -> bool {
        body.len() as u64 == self.body_len && XxHash3_64::oneshot(body) == self.body_checksum
    }
}
