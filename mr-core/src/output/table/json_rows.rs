//! Writes rows that are JSON objects with keys of their own.

use super::Output;
use crate::output::buffered_row::BufferedRow;
use crate::output::encoder::{Encoding, NOT_UTF8, append_json_value, create_unencodable_error};
use crate::output::field_sink::FieldSink;
use crate::row::json::copier::close_object;
use crate::row::json::paths::load_json;
use crate::row::json::syntax;
use crate::schema::names;
use crate::{Buffer, Error, Field, Result, Type};

impl Output {
    /// Writes the text of a JSON object as one row, such as the [raw](crate::Row::raw) text of a
    /// JSON record.
    ///
    /// JSON Lines output gets it byte for byte, without the keys that become partition directories.
    /// It is not validated there, except that it must be one line that starts with `{` and ends
    /// with `}`. In other formats its members are the row's fields, as those of a map are.
    #[inline]
    pub fn write_json(&mut self, object: &[u8]) -> Result {
        let object = object.trim_ascii();
        if !matches!(object, [b'{', .., b'}']) || memchr::memchr(b'\n', object).is_some() {
            return Err(create_invalid_object_error(object));
        }
        self.write_object(object, true)
    }

    /// `allows_missing_keys` says whether a partition key that `object` lacks is NULL.
    fn write_object(&mut self, object: &[u8], allows_missing_keys: bool) -> Result {
        if self.encoder.encoding() == Encoding::Json {
            self.buffer.discard_open_row();
            self.buffer.bytes.append(object);
            self.buffer.bytes.push(b'\n');
            return self.commit_row();
        }
        let mut line = std::mem::take(&mut self.json_scratch);
        line.clear();
        line.append(object);
        line.push(b'\n');
        let result = match self.is_json {
            true => self.write_partitioned_object(&line, allows_missing_keys),
            false => self.write_members(object, &mut line),
        };
        self.json_scratch = line;
        result
    }

    /// Writes the members of `object` as named fields. `line` is a scratch buffer.
    fn write_members(&mut self, object: &[u8], line: &mut Buffer) -> Result {
        let mut row = std::mem::take(&mut self.buffered_row);
        row.fill(&())?;
        row.open_map().map_err(Error::new)?;
        let mut value = std::mem::take(&mut self.quoted_scratch);
        let result = load_json(object, line).and_then(|start| {
            syntax::visit_members(line.padded(), start, |member| {
                let error_index = member.value.start;
                row.add_field(Field::text(member.key.ok_or(error_index)?), Type::Any);
                row.use_last_field_as_name().or(Err(error_index))?;
                value.clear();
                let kind = syntax::append_field(line.padded(), member.value, &mut value);
                row.add_field(Field { kind: kind.ok_or(error_index)?, bytes: &value }, Type::Any);
                Ok(())
            })
        });
        let result = result.map_err(|_| create_invalid_object_error(object));
        let result = result.and_then(|()| self.write_buffered_row(&mut row));
        (self.buffered_row, self.quoted_scratch) = (row, value);
        result
    }

    /// Whether `row` is written with its own keys, in its own order, and not by the columns.
    pub(super) fn keeps_own_keys(&self, row: &BufferedRow) -> bool {
        if !self.has_free_keys || !row.has_all_names() {
            return false;
        }
        match (self.columns.is_empty(), row.is_from_map()) {
            (false, is_from_map) => is_from_map || !row.has_columns(&self.columns),
            // The first row sets the columns, whose names are checked for duplicates.
            (true, true) => self.partitioning.is_some() || !row.has_names(),
            (true, false) => self.has_partitioner(),
        }
    }

    /// Writes `row` as a JSON object with the names of its fields as keys.
    pub(super) fn write_own_keys(&mut self, row: &BufferedRow) -> Result {
        let mut object = std::mem::take(&mut self.quoted_scratch);
        object.clear();
        object.push(b'{');
        for (name, field) in row.iterate_names().zip(row.iterate_fields()) {
            let create_error = || create_unencodable_error(&names::quote(name), NOT_UTF8);
            append_json_value(Field::text(name), &mut object).ok_or_else(create_error)?;
            object.push(b':');
            append_json_value(field, &mut object).ok_or_else(create_error)?;
            object.push(b',');
        }
        close_object(0, &mut object);
        let result = self.write_object(&object, false);
        self.quoted_scratch = object;
        result
    }
}

#[cold]
pub(in crate::output) fn create_invalid_object_error(object: &[u8]) -> Error {
    Error::new(format_args!("cannot write {}: not a JSON object on one line", names::quote(object)))
}
