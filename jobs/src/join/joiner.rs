//! The joiner of `mr join`. It encodes each input row as a fragment of the output row, so that
//! joining is a concatenation.
//!
//! ```text
//! value: | filter status | key fields, packed | fragment |
//! ```
//!
//! The status is present only with a [`ResidualFilter`], and the key fields only in the right rows
//! of a right or full join. While a batch of left rows is pinned in the output, a left
//! value is only the row's index in it.

use std::ops::Range;

use mr_runner::format::{Encoder, Encoding, Fields};
use mr_runner::{Buffer, Field, JsonCopier, Keys, Output, RawJoiner, Result, Row};

use super::key::JoinKeyCodec;
use super::residual::ResidualFilter;

/// The mapping of one input's columns to the output.
#[derive(Clone)]
pub struct Side {
    /// Indices of the key columns in the input's rows.
    pub keys: Vec<usize>,
    /// The output columns that the leading fields of the input's rows fill.
    pub columns: Range<usize>,
    /// If set, the fragment is the members of a JSON record instead of those fields.
    pub copier: Option<JsonCopier>,
}

#[derive(Clone, Copy, PartialEq)]
enum ValueForm {
    Fragment,
    /// A value may have a prefix, because of a right join or a residual filter, or be the members
    /// of a JSON record.
    General,
    /// A left value is an index into the pinned batch.
    #[cfg(feature = "parquet")]
    RowIndex,
}

#[derive(Clone)]
pub struct EncodedRowJoiner {
    sides: Vec<Side>,
    key_codec: JoinKeyCodec,
    /// Whether unmatched right rows are written, in which case right values include their key.
    keeps_right: bool,
    filter: Option<ResidualFilter>,
    /// One branch on this keeps the other forms out of an ordinary join's per-row path.
    value_form: ValueForm,
    encoder: Encoder,
    key_encoder: Encoder,
    /// For each input, the fragment of NULLs that replaces a missing row.
    paddings: Vec<Buffer>,
    row_buffer: Buffer,
}

impl EncodedRowJoiner {
    pub fn new(
        sides: Vec<Side>,
        key_codec: JoinKeyCodec,
        keeps_right: bool,
        filter: Option<ResidualFilter>,
    ) -> Self {
        let has_copier = sides.iter().any(|side| side.copier.is_some());
        let is_general = keeps_right || filter.is_some() || has_copier;
        let value_form = if is_general { ValueForm::General } else { ValueForm::Fragment };
        let key_encoder = Encoder::new(Encoding::Packed, &[]);
        let (paddings, row_buffer) = Default::default();
        Self {
            sides,
            key_codec,
            keeps_right,
            filter,
            value_form,
            encoder: key_encoder.clone(),
            key_encoder,
            paddings,
            row_buffer,
        }
    }

    #[inline(always)]
    fn append_fragment(&self, input: usize, row: Row, value: &mut Buffer) -> Result {
        let columns = &self.sides[input].columns;
        self.encoder.encode_row(row, 0..columns.len(), columns.start, value)
    }

    /// Appends the value of `row` in any [`ValueForm`].
    #[inline(never)]
    fn append_general_value(&mut self, input: usize, row: Row, value: &mut Buffer) -> Result {
        #[cfg(feature = "parquet")]
        if self.value_form == ValueForm::RowIndex {
            value.append(&row.index().to_ne_bytes());
            return Ok(());
        }
        if let Some(filter) = &self.filter {
            filter.write_status(input, row, value)?;
        }
        let Side { keys, copier, .. } = &self.sides[input];
        if input == 1 && self.keeps_right {
            self.key_encoder.encode(keys.iter().map(move |&key| row.field(key)), 0, value)?;
        }
        match copier {
            Some(copier) => copier.append_members(row, value),
            None => self.append_fragment(input, row, value),
        }
    }

    /// Writes the result row of `values` if it passes the residual filter.
    #[inline(never)]
    fn write_filtered(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        match self.filter.as_ref().map(|filter| filter.filter_values(values)).transpose()?.flatten()
        {
            Some(values) => self.write_row(&values, out),
            None => Ok(()),
        }
    }

    /// Writes the result row of `values`, which have no filter status.
    #[inline]
    fn write_row(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        match *values {
            [Some(left), right] => {
                let right =
                    right.map_or(&*self.paddings[1], |right| self.get_right_fragment(right));
                out.write_encoded(&[left, right])
            }
            [None, Some(right)] => self.write_unmatched_right(right, out),
            _ => self.write_multi_way(values, out),
        }
    }

    #[cfg(feature = "parquet")]
    #[inline(never)]
    fn write_pinned_row(&self, index: &[u8], right: Option<&[u8]>, out: &mut Output) -> Result {
        out.write_pinned_row(
            usize::from_ne_bytes(index.try_into()?),
            right.unwrap_or(&self.paddings[1]),
        )
    }

    /// Writes a right row, with its key in the left's key columns.
    #[inline(never)]
    fn write_unmatched_right(&mut self, value: &[u8], out: &mut Output) -> Result {
        let Side { keys, columns, .. } = &self.sides[0];
        let field = |column| {
            let key = keys.iter().position(|&key| key == column);
            key.and_then(|key| Fields::new(value).nth(key)).unwrap_or(Field::NULL)
        };
        self.row_buffer.clear();
        self.encoder.encode(columns.clone().map(field), 0, &mut self.row_buffer)?;
        out.write_encoded(&[&self.row_buffer, self.get_right_fragment(value)])
    }

    #[inline]
    fn get_right_fragment<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        let mut fields = Fields::new(value);
        if self.keeps_right {
            fields.nth(self.sides[0].keys.len() - 1);
        }
        fields.rest()
    }

    fn write_multi_way(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        self.row_buffer.clear();
        for (value, padding) in values.iter().zip(&self.paddings) {
            self.row_buffer.append(value.unwrap_or(padding));
        }
        out.write_encoded(&[&self.row_buffer])
    }
}

impl Keys for EncodedRowJoiner {
    #[inline(always)]
    fn split(
        &mut self,
        input: usize,
        row: Row,
        key: &mut Buffer,
        value: Option<&mut Buffer>,
    ) -> Result<bool> {
        if let Some(value) = value {
            match self.value_form {
                ValueForm::Fragment => self.append_fragment(input, row, value)?,
                _ => self.append_general_value(input, row, value)?,
            }
        }
        self.key_codec.encode(row, &self.sides[input].keys, key)
    }

    fn describe(&self, key: &[u8]) -> String {
        self.key_codec.describe(key)
    }
}

impl RawJoiner for EncodedRowJoiner {
    fn prepare(&mut self, encoder: &Encoder) -> Result {
        self.encoder = encoder.clone();
        for Side { columns, .. } in &self.sides {
            let mut padding = Buffer::default();
            encoder.encode(columns.clone().map(|_| Field::NULL), columns.start, &mut padding)?;
            self.paddings.push(padding);
        }
        Ok(())
    }

    #[inline(always)]
    fn join(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        match *values {
            [Some(left), right] if self.value_form == ValueForm::Fragment => {
                out.write_encoded(&[left, right.unwrap_or_else(|| &self.paddings[1])])
            }
            #[cfg(feature = "parquet")]
            [Some(left), right] if self.value_form == ValueForm::RowIndex => {
                self.write_pinned_row(left, right, out)
            }
            _ if self.filter.is_some() => self.write_filtered(values, out),
            _ => self.write_row(values, out),
        }
    }

    #[cfg(feature = "parquet")]
    fn start_batch(
        &mut self,
        input: usize,
        batch: &mr_runner::format::Batch,
        out: &mut Output,
    ) -> Result<bool> {
        let is_pinned = (input, self.sides.len(), self.value_form) == (0, 2, ValueForm::Fragment)
            && self.key_codec.accepts_every_row()
            && out.try_pin_batch(batch, self.sides[0].columns.len())?;
        if is_pinned {
            self.value_form = ValueForm::RowIndex;
        }
        Ok(is_pinned)
    }

    #[cfg(feature = "parquet")]
    fn finish_batch(&mut self, out: &mut Output) -> Result {
        self.value_form = ValueForm::Fragment;
        out.unpin_batch()
    }
}
