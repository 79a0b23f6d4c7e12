//! What a manifest states about the partitioning and the order of its rows.
//!
//! Readers use it only to choose a plan. They verify every row, so wrong metadata costs a shuffle.

use serde::{Deserialize, Serialize};

/// How the rows of an output are arranged by their key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyLayout {
    /// Set if each part holds one bucket, sorted by the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucketing: Option<Bucketing>,
    /// The columns by which the concatenation of each directory's parts is sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<SortColumn>,
}

/// The hash partitioning of an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucketing {
    /// The key columns.
    pub columns: Vec<String>,
    /// The SQL type as which each column was encoded, or the Rust type of a job's whole key.
    pub key_types: Vec<String>,
    /// The name of the function that [`hash_partition`](crate::hash_partition) applies to a key.
    pub hash: String,
    /// The version of the key encoding.
    pub key_encoding: u32,
    /// The number of buckets. An empty one has no part.
    pub bucket_count: usize,
}

/// One column of a sort order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortColumn {
    /// The column's name.
    pub column: String,
    /// How values were compared: `value`, `number` or `text`, or the Rust type of a job's whole key.
    pub comparison: String,
    /// Whether the order is descending.
    pub descending: bool,
}

impl KeyLayout {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether both have the same key, whatever their bucket counts.
    pub(crate) fn has_same_key(&self, other: &Self) -> bool {
        let [key, other_key] =
            [self, other].map(|it| it.bucketing.as_ref().map(|it| (&it.columns, &it.key_types)));
        key == other_key && self.order == other.order
    }
}

/// Formats the key, as in `bucketed by id`.
impl std::fmt::Display for KeyLayout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sort_columns = Vec::from_iter(self.order.iter().map(|it| &*it.column));
        match &self.bucketing {
            Some(bucketing) => write!(f, "bucketed by {}", bucketing.columns.join(", ")),
            None => write!(f, "sorted by {}", sort_columns.join(", ")),
        }
    }
}

impl Bucketing {
    /// It is a constant, so that tables which are written on different machines can be merged.
    pub(crate) const DEFAULT_COUNT: usize = 32;
    const HASH: &str = "xxh3-64";
    const KEY_ENCODING: u32 = 1;

    pub(crate) fn new(columns: Vec<String>, key_types: Vec<String>, bucket_count: usize) -> Self {
        let (hash, key_encoding) = (Self::HASH.to_owned(), Self::KEY_ENCODING);
        Self { columns, key_types, hash, key_encoding, bucket_count }
    }

    /// Whether this version of mr assigns keys to the same buckets.
    pub(crate) fn is_supported(&self) -> bool {
        self.hash == Self::HASH && self.key_encoding == Self::KEY_ENCODING
    }
}
