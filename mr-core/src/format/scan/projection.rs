//! The columns that a reader supplies.

use crate::ColumnPath;
use crate::format::filter::Condition;
use crate::format::filter::bound::BoundFilter;

/// The columns that a [`Reader`](crate::format::reader::Reader) puts in each row. A slot is an
/// index in the row.
#[derive(Clone, Debug, Default)]
pub struct Projection {
    /// For each slot, which of the file's columns goes there, if any. A column may repeat.
    pub columns: Vec<Option<usize>>,
    /// For each slot, the path to its value inside that column, if it is not the whole column.
    /// A reader of text fields ignores it and supplies the whole column. A reader of Arrow arrays
    /// supplies [`ColumnPath::target`].
    pub paths: Vec<Option<ColumnPath>>,
    /// For each slot, the name that the job or the filter gave.
    pub names: Vec<String>,
    /// For each slot, whether a reader of JSON keeps its strings as JSON text.
    #[doc(hidden)]
    pub is_verbatim: Vec<bool>,
    /// How many slots the job sees. The others are for the filter.
    pub visible: usize,
    /// Conditions on single columns of the file. A reader may leave out rows that cannot meet one.
    pub conditions: Vec<(usize, Condition)>,
    /// The part of the filter that needs only slots that the reader fills.
    #[doc(hidden)]
    pub filter: BoundFilter,
}

impl Projection {
    /// The slots to fill, each with its column of the file.
    pub fn slots(&self) -> impl Iterator<Item = (usize, usize)> {
        self.columns.iter().enumerate().filter_map(|(slot, column)| Some((slot, (*column)?)))
    }
}
