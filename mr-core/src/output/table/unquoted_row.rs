//! The fast path for a serde value that is written as a row of CSV or lines.

use std::mem::take;

use crate::output::encoder::Encoder;
use crate::output::field_sink::{FieldSink, RowSerializeError};
use crate::output::unquoted_field::{SHORT_FIELD_CAPACITY, UnquotedFieldWriter};
use crate::{Buffer, Field, Kind, Type};

/// Writes into the spare capacity of the output's buffer. It never grows the buffer, so its cursor
/// stays in registers. If it abandons a row, [`RowWriter`](crate::RowWriter) writes that row.
pub struct UnquotedRowWriter<'a> {
    pub encoder: &'a Encoder,
    pub unquoted: &'a UnquotedFieldWriter,
    /// The unused capacity. Empty once the row is abandoned.
    pub remaining: &'a mut [u8],
    pub column: usize,
    /// For each column, the struct field name that is known to match it.
    pub verified_names: &'a [&'static str],
    pub quoted_scratch: &'a mut Buffer,
    pub value_scratch: &'a mut Vec<u8>,
}

impl UnquotedRowWriter<'_> {
    #[inline]
    fn advance(&mut self, len: usize) {
        self.remaining = &mut take(&mut self.remaining)[len..];
        self.column += 1;
    }
}

/// Writes a field that is long or needs quotes. Returns its length, or `None` if it does not fit.
#[inline(never)]
fn write_general_text(
    encoder: &Encoder,
    text: &[u8],
    quoted_scratch: &mut Buffer,
    remaining: &mut [u8],
) -> Option<usize> {
    if let len @ Some(_) = encoder.unquoted.as_ref()?.write_long_text(text, remaining) {
        return len;
    }
    remaining.get(..text.len())?;
    quoted_scratch.clear();
    encoder.append_general_field(Kind::Text, text, 0, quoted_scratch).ok()?;
    remaining.get_mut(..quoted_scratch.len())?.copy_from_slice(quoted_scratch);
    Some(quoted_scratch.len())
}

impl FieldSink for UnquotedRowWriter<'_> {
    #[inline]
    fn set_next_name(&mut self, name: &'static str) -> Result<(), RowSerializeError> {
        let verified = self
            .verified_names
            .get(self.column)
            .is_some_and(|verified| std::ptr::eq(*verified, name));
        if !verified {
            // An early return would force every field to store the cursor to memory first.
            std::hint::cold_path();
            self.remaining = &mut [];
        }
        Ok(())
    }

    #[inline(always)]
    fn add_field(&mut self, Field { bytes, .. }: Field<'_>, _: Type) {
        if let Some(remaining) = self.remaining.get_mut(..SHORT_FIELD_CAPACITY)
            && let Some(len) = self.unquoted.write_text(bytes, remaining)
        {
            return self.advance(len);
        }
        std::hint::cold_path();
        let len = write_general_text(self.encoder, bytes, self.quoted_scratch, self.remaining);
        self.advance(len.unwrap_or(self.remaining.len()));
    }

    #[inline(always)]
    fn add_integer(&mut self, negative: bool, magnitude: u64, _: Type) {
        let len = match self.remaining.get_mut(..SHORT_FIELD_CAPACITY) {
            Some(remaining) => self.unquoted.write_integer(negative, magnitude, remaining),
            None => self.remaining.len(),
        };
        self.advance(len);
    }

    #[inline]
    fn get_scratch(&mut self) -> &mut Vec<u8> {
        self.value_scratch
    }
}
