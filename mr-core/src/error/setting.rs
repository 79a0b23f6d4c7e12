//! The options that an error message can name, as data.

use serde::{Deserialize, Serialize};

macro_rules! define_settings {
    ($($variant:ident => $field:literal,)*) => {
        /// An option of a run. In a [`message!`](crate::message!), the library prints the name of
        /// its field, and the command line prints its flag.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Setting {
            $(#[doc = concat!("`", $field, "`")] $variant,)*
        }

        impl Setting {
            /// All settings.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the field or method that holds the option, such as `Options::memory`.
            pub fn field_name(self) -> &'static str {
                match self {
                    $(Self::$variant => $field,)*
                }
            }
        }
    };
}

define_settings! {
    Executor => "Options::executor",
    Workers => "Options::workers",
    ExecutorArgs => "Options::executor_args",
    Threads => "Options::threads",
    Memory => "Options::memory",
    WorkDir => "Options::work_dirs",
    CacheDir => "Options::cache_dir",
    Reducers => "Options::reducers",
    SplitSize => "Options::split_size",
    Resume => "Options::resume",
    MaxBadRecords => "Options::max_bad_records",
    Output => "Options::output",
    Overwrite => "Options::overwrite",
    Append => "Options::append",
    OverwritePartitions => "Options::overwrite_partitions",
    Format => "ReadOptions::format",
    RecordDelimiter => "ReadOptions::record_delimiter",
    RecordStart => "ReadOptions::record_start",
    Delimiter => "ReadOptions::delimiter",
    NoHeader => "ReadOptions::no_header",
    Header => "ReadOptions::header",
    Quote => "ReadOptions::quote",
    Escape => "ReadOptions::escape",
    Comment => "ReadOptions::comment",
    SkipLines => "ReadOptions::skip_lines",
    PadRows => "ReadOptions::pad_rows",
    TotalsRow => "ReadOptions::skip_totals_row",
    DecimalComma => "ReadOptions::decimal_comma",
    UnionByName => "ReadOptions::union_by_name",
    IncludeHidden => "ReadOptions::include_hidden",
    Null => "ReadOptions::nulls",
    Encoding => "ReadOptions::encoding",
    Schema => "ReadOptions::schema",
    Filter => "ReadOptions::filter",
    OutputFormat => "WriteOptions::format",
    OutputDelimiter => "WriteOptions::delimiter",
    Compress => "WriteOptions::compress",
    PartitionBy => "WriteOptions::partition_by",
    BucketBy => "WriteOptions::bucket_by",
    SingleFile => "WriteOptions::single_file",
    MaxFileSize => "WriteOptions::max_file_size",
    MaxFileRows => "WriteOptions::max_file_rows",
    RecordType => "Mapper::In",
    Using => "Join::using",
    Salt => "Join::salt",
    Hot => "Join::hot",
    Validate => "Join::validate",
}

impl Setting {
    /// Returns the advice to set this option to `value`.
    pub fn set_to(self, value: impl Into<String>) -> Remedy {
        Remedy { setting: self, action: RemedyAction::Set(value.into()) }
    }

    /// Returns the advice to turn this option on, or to give it a value of the user's choice.
    pub fn enable(self) -> Remedy {
        Remedy { setting: self, action: RemedyAction::Enable }
    }
}

/// A reference to an option in an error message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remedy {
    /// The option.
    pub setting: Setting,
    /// The change that the message advises.
    pub action: RemedyAction,
}

/// The change that a [`Remedy`] advises.
///
/// | Variant | Library | Command line |
/// |---|---|---|
/// | `Mention` | ``` `Options::memory` ``` | The flag |
/// | `Enable` | ``` set `ReadOptions::pad_rows` ``` | `add` and the flag |
/// | `Set` | ``` set `ReadOptions::format` to `jsonl` ``` | `add`, the flag and the value |
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemedyAction {
    /// None: the surrounding text states how the option is involved.
    Mention,
    /// Turn the option on, or give it a value of the user's choice.
    Enable,
    /// Set the option to this value.
    Set(String),
}

impl Remedy {
    /// Formats the remedy in terms of the library's API.
    pub fn format_as_field(&self) -> String {
        let field = self.setting.field_name();
        match &self.action {
            RemedyAction::Mention => format!("`{field}`"),
            RemedyAction::Enable => format!("set `{field}`"),
            RemedyAction::Set(value) if value.is_empty() => format!("set `{field}` to `\"\"`"),
            RemedyAction::Set(value) => format!("set `{field}` to `{value}`"),
        }
    }
}
