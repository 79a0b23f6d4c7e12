//! `_SUCCESS`: the manifest of a published output.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path};

use mr_core::format::Dialect;
use mr_core::output::Compression;
use mr_core::{Column, Error, Result, Type};
use serde::{Deserialize, Serialize};

use super::commit_tag::CommitTag;
use super::key_layout::KeyLayout;
use super::routing::create_storage;
use super::{Storage, metadata_file};

/// The name of the file of rejected records, which has one JSON object on each line. Its extension
/// keeps globs such as `OUT/**/*.jsonl` from matching it.
pub(crate) const REJECTED_FILE: &str = "_rejected.log";
/// The name of the run report.
pub(crate) const REPORT_FILE: &str = "_report.json";
/// The files that a job writes beside its parts. Version 0.1.0 wrote `_rejected.jsonl`.
pub(crate) const METADATA_FILES: [&str; 4] =
    [Manifest::FILE, REPORT_FILE, REJECTED_FILE, "_rejected.jsonl"];

const DESCRIPTION: &str = "the manifest of an mr job";

/// The contents of an output's `_SUCCESS`, which is JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of this file's format. Version 1 lacks all optional members.
    pub version: u32,
    /// The name of the parts' format.
    pub format: String,
    /// The delimiter of CSV parts.
    pub delimiter: Option<u8>,
    /// How the parts are compressed.
    pub compression: Option<Compression>,
    /// The columns that became directories.
    pub partition_by: Vec<String>,
    /// The columns in the files of the main output, without `partition_by`. Empty if they are
    /// unknown, or if rows may have different keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schema: Vec<SchemaColumn>,
    /// The format of each named output that differs from the main output's, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub named_formats: BTreeMap<String, PartFormat>,
    /// The buckets or the order of the main output.
    #[serde(default, skip_serializing_if = "KeyLayout::is_empty")]
    pub key_layout: KeyLayout,
    /// An ID for each run that has appended to the table or overwritten partitions, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<String>,
    /// In an object store, the generation of the table and the ID of the run that published it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_tag: Option<String>,
    /// Every `commit_tag` that the table has had in an object store. An unlisted part with one of
    /// these was moved, copied or restored by a user, so it is data and not garbage.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub published_tags: BTreeSet<String>,
    /// Set while a run that adds to the table commits, and after it was killed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<PendingCommit>,
    /// Every part, by directory and then in the order of the rows.
    pub parts: Vec<PartEntry>,
}

/// One column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaColumn {
    /// The column's name.
    pub name: String,
    /// The SQL name of its [`Type`], or `ANY` if its values have no one type.
    #[serde(rename = "type")]
    pub data_type: String,
}

impl From<&Column> for SchemaColumn {
    fn from(Column { name, data_type, .. }: &Column) -> Self {
        let data_type = if data_type.is_incomplete() { Type::Any } else { *data_type };
        Self { name: name.clone(), data_type: data_type.to_string() }
    }
}

/// An update of a table that has not finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingCommit {
    /// Whether [`Manifest::parts`] are those after the update.
    pub is_committed: bool,
    /// Files that may be in the directory, but not in the table: the update's new parts until it is
    /// committed, and then those that it supersedes. The paths are relative to the output.
    pub excluded_files: Vec<String>,
}

impl PendingCommit {
    /// Returns `excluded_files`. Fails unless each is the path of a part inside `table`.
    pub(crate) fn list_removable_files(&self, table: &Path) -> Result<Vec<&Path>> {
        let paths = Vec::from_iter(self.excluded_files.iter().map(Path::new));
        let is_part = |path: &Path| {
            path.components().all(|component| matches!(component, Component::Normal(_)))
                && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"part-"))
        };
        match paths.iter().find(|path| !is_part(path)) {
            Some(path) => Err(Error::new(format_args!(
                "{} is corrupt: the excluded file {} is not a part of the table",
                table.join(Manifest::FILE).display(),
                path.display()
            ))),
            None => Ok(paths),
        }
    }
}

/// The format of the parts of a named output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartFormat {
    /// The name of the format.
    pub format: String,
    /// The delimiter of CSV parts.
    pub delimiter: Option<u8>,
    /// How the parts are compressed.
    pub compression: Option<Compression>,
}

/// One file of an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartEntry {
    /// The path of the part, relative to the output.
    pub file: String,
    /// The number of rows, not counting a header.
    pub rows: u64,
    /// The size of the file, in bytes.
    pub bytes: u64,
    /// Whether the first row is a header.
    pub header: bool,
    /// The index of the part's bucket, in a bucketed output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<usize>,
}

impl Manifest {
    /// The manifest's name in an output.
    pub const FILE: &str = "_SUCCESS";
    pub(crate) const VERSION: u32 = 2;

    /// Creates the manifest of a new output, without a schema.
    pub(crate) fn new(
        main_format: PartFormat,
        mut named_formats: BTreeMap<String, PartFormat>,
        partition_by: Vec<String>,
        key_layout: KeyLayout,
        parts: Vec<PartEntry>,
    ) -> Self {
        named_formats.retain(|_, format| *format != main_format);
        let PartFormat { format, delimiter, compression } = main_format;
        Self {
            version: Self::VERSION,
            schema: Vec::new(),
            commits: Vec::new(),
            commit_tag: None,
            published_tags: BTreeSet::new(),
            pending: None,
            format,
            delimiter,
            compression,
            partition_by,
            named_formats,
            key_layout,
            parts,
        }
    }

    /// Reads the manifest of the output at `directory`.
    pub fn read(directory: &Path) -> Result<Self> {
        metadata_file::read_versioned(
            &*create_storage(),
            &directory.join(Self::FILE),
            DESCRIPTION,
            Self::VERSION,
        )
    }

    /// Reads the manifest of `directory`, if it has one. Hadoop and Spark also write a `_SUCCESS`,
    /// which is empty or has other contents. A corrupt manifest is an error.
    pub(crate) fn find(storage: &dyn Storage, directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(Self::FILE);
        if !storage.is_file(&path)? {
            return Ok(None);
        }
        let text = storage.read_file(&path)?;
        let has_key = |key: &str| text.windows(key.len()).any(|window| window == key.as_bytes());
        // mr writes the report with every manifest, so it identifies a truncated manifest too.
        let is_manifest = has_key("\"version\"") && has_key("\"parts\"")
            || has_key("\"partition_by\"")
            || !text.is_empty() && storage.exists(&directory.join(REPORT_FILE))?;
        is_manifest.then(|| Self::parse(&text, &path)).transpose()
    }

    /// Parses the contents of the file at `path`.
    pub(crate) fn parse(json: &[u8], path: &Path) -> Result<Self> {
        metadata_file::parse_versioned(json, path.display(), DESCRIPTION, Self::VERSION)
    }

    pub(crate) fn get_commit_tag(&self) -> Option<CommitTag> {
        CommitTag::parse_prefix(self.commit_tag.as_ref()?).map(|(tag, _)| tag)
    }

    /// Whether the run with `tag` has published a version of this table.
    pub(crate) fn has_published(&self, tag: CommitTag) -> bool {
        self.published_tags.contains(&tag.to_string())
    }

    /// Returns the highest generation that the name of one of the table's parts may have.
    pub(crate) fn get_generation(&self) -> u64 {
        self.get_commit_tag().map_or(self.commits.len() as u64, |tag| tag.generation)
    }

    /// Writes the contents of the file.
    pub(crate) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out).and_then(|()| out.flush())
    }

    /// Iterates over the relative paths of the files that readers must skip.
    pub(crate) fn iter_excluded_files(&self) -> impl Iterator<Item = &str> {
        self.pending.iter().flat_map(|pending| &pending.excluded_files).map(String::as_str)
    }

    /// Returns the format of the parts of `named_output`, or of the main output for `None`.
    pub(crate) fn get_format(&self, named_output: Option<&str>) -> PartFormat {
        let Self { format, delimiter, compression, .. } = self;
        named_output.and_then(|name| self.named_formats.get(name)).cloned().unwrap_or_else(|| {
            PartFormat { format: format.clone(), delimiter: *delimiter, compression: *compression }
        })
    }

    /// The dialect in which `part` was written.
    pub(crate) fn get_dialect(&self, part: &PartEntry) -> Dialect {
        let PartFormat { format, delimiter, .. } = self.get_format(part.get_named_output());
        Dialect { format, delimiter, header: part.header }
    }
}

impl PartEntry {
    /// The named output that the part belongs to. Other directories are partitions, `column=value`.
    pub(crate) fn get_named_output(&self) -> Option<&str> {
        let (directory, _) = self.file.split_once('/')?;
        (!directory.contains('=')).then_some(directory)
    }
}
