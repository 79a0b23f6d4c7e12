//! Ready-made jobs, written on the public API of `mr-runner` alone. Each is a struct of settings,
//! which is also its command line, with a `run` method.

mod aggregate;
mod bucket;
mod derived_columns;
mod group;
mod group_index;
mod join;
mod key_type;
mod row_copy;
mod sample;
mod select;
mod sessionize;
mod sort;
mod sort_key;
mod stream;
mod text_records;
mod time;
mod top;
mod wordcount;

pub use aggregate::{Aggregate, Function, Measure, Measures};
pub use join::Join;
pub use join::key::On;
pub use sample::Sample;
pub use select::Select;
pub use sessionize::Sessionize;
pub use sort::Sort;
pub use sort_key::SortKey;
pub use stream::{ShippedFile, Stream};
pub use time::TimeFormat;
pub use top::Top;
pub use wordcount::WordCount;

/// Removes UTF-8 byte-order marks from the start of a line. Concatenated files have them on lines
/// other than the first.
#[inline(always)]
fn strip_bom(mut line: &[u8]) -> &[u8] {
    while let [0xef, 0xbb, 0xbf, rest @ ..] = line {
        line = rest;
    }
    line
}
