//! Writes whole batches to an [`Output`].

use super::Output;
use crate::{Batch, Result};

impl Output {
    /// Writes all rows of `batch` a column at a time, and returns true. The batch's columns must
    /// be the job's declared columns, in their order.
    ///
    /// Returns false, having written nothing, if the output takes only rows or a value does not fit
    /// its column. The caller then writes each row, as [`Mapper::map_batch`](crate::Mapper::map_batch)
    /// arranges.
    pub fn try_write_batch(&mut self, batch: &Batch) -> Result<bool> {
        if !self.encoder.is_columnar()
            || self.partitioning.is_some()
            || batch.columns().len() != self.columns.len()
            || batch.is_empty()
        {
            return Ok(false);
        }
        self.flush()?;
        self.sink.borrow_mut().try_write_batch(&self.name, &self.columns, batch)
    }

    /// Writes the rows of an Arrow record batch. Each of its columns goes to the output column of
    /// the same name. Unless the job declares its columns, the first batch determines them.
    #[cfg(feature = "parquet")]
    pub fn write_record_batch(&mut self, arrays: &arrow_array::RecordBatch) -> Result {
        let mut batch = Batch::from_record_batch(arrays)?;
        if self.columns.is_empty() {
            self.set_columns(batch.columns().to_vec(), true, false);
        } else if !batch
            .columns()
            .iter()
            .map(|it| &it.name)
            .eq(self.columns.iter().map(|it| &it.name))
        {
            batch = Batch::from_record_batch(&arrays.project(&self.find_columns(&batch)?)?)?;
        }
        self.write_batch(&batch)
    }

    /// Writes a batch that has the output's columns: whole if possible, and otherwise by rows.
    #[cfg(feature = "parquet")]
    pub(super) fn write_batch(&mut self, batch: &Batch) -> Result {
        if self.try_write_batch(batch)? {
            return Ok(());
        }
        batch.rows().try_for_each(|row| self.row().copy(row, 0..row.len()).end())
    }

    /// Returns the index in `batch` of each of the output's columns.
    #[cfg(feature = "parquet")]
    fn find_columns(&self, batch: &Batch) -> Result<Vec<usize>> {
        use crate::output::layout::join_column_names;

        let resolver = crate::ColumnResolver::from_columns(batch.columns());
        let indices = self.columns.iter().map(|column| resolver.find(&column.name));
        let indices = indices.collect::<Option<Vec<_>>>();
        indices.filter(|indices| indices.len() == batch.columns().len()).ok_or_else(|| {
            let (actual, expected) =
                (join_column_names(batch.columns()), join_column_names(&self.columns));
            crate::Error::new(format_args!(
                "a record batch has the columns {actual}, but the output has {expected}"
            ))
        })
    }
}
