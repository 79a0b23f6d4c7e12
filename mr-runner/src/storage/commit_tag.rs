//! The tag in the name of each object that a run writes to a table in an object store.
//!
//! ```text
//! part-c00000007-5f3a9c01d2e47b66-0000012-0000000.csv    a part
//!     .c00000007-5f3a9c01d2e47b66._report.json           a staged metadata file
//!       |        |       |        |       the part's index in its task
//!       |        |       run_id   the task's sequence number
//!       |        table_hash
//!       generation
//! ```
//!
//! All numbers have a fixed width, so name order is row order.

use std::fmt;
use std::hash::Hasher;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::location::is_url;
use super::path_prefix::generate_random_id;

/// Identifies one run's attempt to publish one generation of one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommitTag {
    /// One more than the generation of the manifest that the run replaces. The first is 1.
    pub generation: u64,
    /// Distinguishes the table's own objects from those of a nested table, and from copies.
    table_hash: u32,
    run_id: u32,
}

impl CommitTag {
    /// Creates a unique tag for `generation` of the table at `table`.
    pub fn generate(table: &Path, generation: u64) -> Self {
        Self { generation, table_hash: hash_location(table), run_id: generate_random_id() as u32 }
    }

    /// Parses the tag at the start of `text`, and returns it with the rest.
    pub fn parse_prefix(text: &str) -> Option<(Self, &str)> {
        let (generation, rest) = text.strip_prefix('c')?.split_once('-')?;
        let parse_hex = |range| u32::from_str_radix(rest.get(range)?, 16).ok();
        let (table_hash, run_id) = (parse_hex(0..8)?, parse_hex(8..16)?);
        Some((Self { generation: generation.parse().ok()?, table_hash, run_id }, &rest[16..]))
    }

    /// Returns the tag in the name of the part or staged file at `path`.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (tag, _) = Self::parse_prefix(name.strip_prefix("part-").or(name.strip_prefix('.'))?)?;
        Some(tag)
    }

    /// Whether the tag is for a table at exactly this URL.
    pub fn is_for_table(&self, table: &Path) -> bool {
        is_url(table) && self.table_hash == hash_location(table)
    }

    /// Returns the name of a part. Its `sequence_number` and `index` order it in its directory.
    pub fn format_part_name(&self, sequence_number: usize, index: u32, extension: &str) -> String {
        format!("part-{self}-{sequence_number:07}-{index:07}.{extension}")
    }

    /// Returns the name under which the metadata file `name` is staged. All engines skip it.
    pub fn format_staged_name(&self, name: &str) -> String {
        format!(".{self}.{name}")
    }
}

impl fmt::Display for CommitTag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "c{:08}-{:08x}{:08x}", self.generation, self.table_hash, self.run_id)
    }
}

/// Hashes the components of a URL after its scheme.
fn hash_location(table: &Path) -> u32 {
    let mut hasher = XxHash3_64::new();
    for component in table.iter().skip(1) {
        hasher.write(component.as_encoded_bytes());
        hasher.write(b"/");
    }
    hasher.finish() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_identify_their_run_and_only_their_own_table() {
        let tag = CommitTag::generate("s3://bucket/sales/".as_ref(), 7);
        for name in [tag.format_part_name(12, 0, "csv.gz"), tag.format_staged_name("_report.json")]
        {
            assert_eq!(CommitTag::from_path(&Path::new("day=1").join(name)), Some(tag));
        }
        assert!(tag.is_for_table("s3://bucket/sales".as_ref()));
        for other in ["s3://other/sales", "s3://bucket/sales/day=1", "x/bucket/sales"] {
            assert!(!tag.is_for_table(other.as_ref()), "{other}");
        }
        for name in ["part-00000.csv", "part-c1-5f3a9c01d2e47b6é.csv", "part-c-", ".c1-"] {
            assert_eq!(CommitTag::from_path(name.as_ref()), None, "{name}");
        }
    }
}
