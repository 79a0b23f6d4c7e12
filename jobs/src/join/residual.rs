//! Evaluates the part of `--where` that is not pushed down. Until a row is joined, its status
//! precedes its value:
//!
//! ```text
//! | FAIL | value |
//! | PASS | carried fields | value |
//! | LOCATED | path, offset, error | carried fields | value |
//! ```
//!
//! All fields are packed. A row is `LOCATED` if it may cause an error: its own, which is stored, or
//! that of a spanning condition. Either is reported only if the row reaches the result.

use mr_runner::format::{Encoder, Encoding, Fields};
use mr_runner::{Buffer, Error, ErrorKind, Field, Input, Result, Row};
use smallvec::SmallVec;

use super::filters::{InputFilter, SpanningCondition};

const PASS: u8 = 0;
const FAIL: u8 = 1;
const LOCATED: u8 = 2;

/// The residual conditions of all inputs.
#[derive(Clone)]
pub struct ResidualFilter {
    pub filters: Vec<InputFilter>,
    pub spanning: Vec<SpanningCondition>,
    /// The inputs, which format the positions in error messages.
    pub inputs: Vec<Input>,
    /// Whether an invalid row is a bad record immediately. Only a map task can reject a record.
    pub rejects_invalid_rows: bool,
}

/// The packed fields in front of a value.
#[derive(Clone, Copy)]
struct RowPrefix<'a> {
    location: Option<&'a [u8]>,
    carried: &'a [u8],
}

impl ResidualFilter {
    /// Appends to `value` the status of `row`, which is a row of `input`.
    #[inline(never)]
    pub fn write_status(&self, input: usize, row: Row, value: &mut Buffer) -> Result {
        let InputFilter { residual, carried_fields, .. } = &self.filters[input];
        let mut error = None;
        for (fields, condition) in residual {
            match condition.evaluate(|index| row.field(fields[index])) {
                Ok(true) => {}
                Ok(false) => {
                    value.push(FAIL);
                    return Ok(());
                }
                Err(cause) => error = Some(cause),
            }
        }
        if let Some(error) = error.take_if(|_| self.rejects_invalid_rows) {
            return Err(error);
        }
        if self.check_carried_fields(input, row)? || error.is_some() {
            value.push(LOCATED);
            let error = error.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
            let details =
                [row.path().to_string_lossy(), row.offset().to_string().into(), error.into()];
            let fields = details.iter().map(|text| Field::text(text.as_bytes()));
            Encoder::new(Encoding::Packed, &[]).encode(fields, 0, value)?;
        } else {
            value.push(PASS);
        }
        if !carried_fields.is_empty() {
            let fields = carried_fields.iter().map(|&field| row.field(field));
            Encoder::new(Encoding::Packed, &[]).encode(fields, 0, value)?;
        }
        Ok(())
    }

    /// Returns whether a spanning condition may fail because of `row`. With `rejects_invalid_rows`,
    /// returns the error that `row` causes on its own.
    fn check_carried_fields(&self, input: usize, row: Row) -> Result<bool> {
        let mut may_fail = false;
        for SpanningCondition { condition, sources } in &self.spanning {
            let get_field = |index: usize| match sources[index].iter().find(|it| it.0 == input) {
                Some(&(_, carried)) => row.field(self.filters[input].carried_fields[carried]),
                None => Field::NULL,
            };
            if (0..sources.len()).any(|index| condition.may_reject(index, get_field(index))) {
                may_fail = true;
                if self.rejects_invalid_rows {
                    condition.evaluate(get_field)?;
                }
            }
        }
        Ok(may_fail)
    }

    /// Strips the status from each of `values`. Returns `None` if the result row is filtered out.
    #[inline]
    pub fn filter_values<'v>(
        &self,
        values: &[Option<&'v [u8]>],
    ) -> Result<Option<SmallVec<Option<&'v [u8]>, 8>>> {
        let mut rows = SmallVec::<Option<&[u8]>, 8>::new();
        let mut prefixes = SmallVec::<Option<RowPrefix>, 8>::new();
        for (filter, value) in self.filters.iter().zip(values) {
            let prefix = match value.and_then(<[u8]>::split_first) {
                None if filter.rejects_padding => return Ok(None),
                None => None,
                Some((&FAIL, _)) => return Ok(None),
                Some((&PASS, carried)) => Some(RowPrefix { location: None, carried }),
                Some((_, rest)) => {
                    Some(RowPrefix { location: Some(rest), carried: skip_fields(rest, 3) })
                }
            };
            rows.push(prefix.map(|it| skip_fields(it.carried, filter.carried_fields.len())));
            prefixes.push(prefix);
        }
        let mut failure = None;
        for spanning in &self.spanning {
            let find_field =
                |&(input, index): &(usize, usize)| Fields::new(prefixes[input]?.carried).nth(index);
            let get_field = |index: usize| spanning.sources[index].iter().find_map(find_field);
            match spanning.condition.evaluate(|index| get_field(index).unwrap_or(Field::NULL)) {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(error) => failure = Some((spanning, error)),
            }
        }
        if failure.is_some() || prefixes.iter().flatten().any(|it| it.location.is_some()) {
            self.report_error(&prefixes, failure)?;
        }
        Ok(Some(rows))
    }

    /// Returns the stored error of a row, or else `failure`, with the position of the row.
    #[inline(never)]
    fn report_error(
        &self,
        prefixes: &[Option<RowPrefix>],
        failure: Option<(&SpanningCondition, Error)>,
    ) -> Result {
        let get_details = |input: usize| {
            let mut fields = Fields::new(prefixes[input]?.location?);
            let take_text = |_| String::from_utf8_lossy(fields.next().unwrap_or(Field::NULL).bytes);
            Some((input, std::array::from_fn::<_, 3, _>(take_text)))
        };
        let stored = (0..prefixes.len()).filter_map(get_details).find(|it| !it.1[2].is_empty());
        let (error, details) = match (stored, failure) {
            (Some(details), _) => (serde_json::from_str::<Error>(&details.1[2])?, Some(details)),
            (None, Some((SpanningCondition { condition, sources }, error))) => {
                let mut columns: Vec<_> = condition.columns().iter().zip(sources).collect();
                columns.sort_by_key(|(name, _)| error.position().column.as_ref() != Some(name));
                (error, columns.iter().flat_map(|it| it.1).find_map(|it| get_details(it.0)))
            }
            (None, None) => return Ok(()),
        };
        let error = error.with_kind(ErrorKind::Failed);
        let Some((input, [path, offset, _])) = details else { return Err(error) };
        Err(error.at(self.inputs[input].locate_row((*path).as_ref(), offset.parse()?)))
    }
}

/// Returns the bytes after the first `count` packed fields.
#[inline]
fn skip_fields(bytes: &[u8], count: usize) -> &[u8] {
    let mut fields = Fields::new(bytes);
    fields.by_ref().take(count).for_each(drop);
    fields.rest()
}
