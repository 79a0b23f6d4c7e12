//! Copies JSON records, or some of their members, without decoding their values.

use std::ops::Range;

use super::paths::has_member;
use super::syntax::{self, ScanResult};
use crate::schema::resolver::search_names;
use crate::{Buffer, ColumnResolver, Error, Result, Row, Setting, message};

/// Copies the records of JSON files byte for byte, and appends the directory columns that a record
/// lacks. The rows need no columns for this.
#[derive(Clone, Debug, Default)]
pub struct JsonCopier {
    /// Keys, each with its replacement in JSON syntax. `None` removes the member.
    renames: Vec<(String, Option<String>)>,
    record: Buffer,
}

impl JsonCopier {
    /// Creates a copier that renames members. `names` pairs each column of the input with its new
    /// name, or with `None` to leave it out.
    pub fn with_names<'a>(names: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let names: Vec<_> = names.into_iter().collect();
        let changed = names.iter().filter(|(old, new)| Some(*old) != *new);
        let changed = ColumnResolver::new(changed.map(|(old, _)| old));
        // An unchanged name is kept if it would otherwise match a changed one in another case.
        let renames = names.into_iter().filter(|(old, _)| changed.contains(old));
        let renames = renames.map(|(old, new)| (old.to_owned(), new.map(quote_string)));
        Self { renames: renames.collect(), record: Buffer::default() }
    }

    /// Returns the object of `row`, for [`Output::write_json`](crate::Output::write_json).
    #[inline]
    pub fn copy_record<'a>(&'a mut self, row: Row<'a>) -> Result<&'a [u8]> {
        if self.is_unchanged(row) {
            return get_object(row);
        }
        let mut record = std::mem::take(&mut self.record);
        record.clear();
        record.push(b'{');
        self.append_members(row, &mut record)?;
        close_object(0, &mut record);
        self.record = record;
        Ok(&self.record)
    }

    /// Appends the members of `row` as a piece for
    /// [`Output::write_encoded`](crate::Output::write_encoded), if that takes
    /// [`Encoding::Json`](crate::output::Encoding::Json).
    pub fn append_members(&self, row: Row<'_>, out: &mut Buffer) -> Result {
        let object = get_object(row)?;
        let (text, start) = row.locate_raw();
        let start = syntax::skip_whitespace(text, start);
        let create_error = |_| Error::bad_record("invalid JSON");
        if !self.renames.is_empty() {
            copy_members(text, start, out, |key, _| self.find_action(key)).map_err(create_error)?;
        } else if let members = &object[1..object.len() - 1]
            && !members.trim_ascii_start().is_empty()
        {
            out.append(members);
            out.push(b',');
        }
        for (name, value) in &row.get_layout().directories {
            let key = match self.find_action(name.as_bytes()) {
                _ if has_member(row, name) => continue,
                MemberAction::Remove => continue,
                MemberAction::Rename(key) => key,
                MemberAction::Keep => &quote_string(name),
            };
            let value = value.as_deref().map(str::from_utf8).transpose().map_err(|_| {
                Error::new("the directory's value is not UTF-8, which JSON requires")
                    .in_column(name)
            })?;
            out.append(key.as_bytes());
            out.push(b':');
            serde_json::to_writer(&mut *out, &value)?;
            out.push(b',');
        }
        Ok(())
    }

    #[inline]
    fn is_unchanged(&self, row: Row) -> bool {
        self.renames.is_empty() && row.get_layout().directories.is_empty()
    }

    fn find_action(&self, key: &[u8]) -> MemberAction<'_> {
        let names = self.renames.iter().map(|(name, _)| name.as_str());
        let index = str::from_utf8(key).ok().and_then(|key| search_names(names, key));
        match index.map(|index| &self.renames[index].1) {
            None => MemberAction::Keep,
            Some(None) => MemberAction::Remove,
            Some(Some(key)) => MemberAction::Rename(key),
        }
    }
}

fn quote_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns the text of the row's object, without the white space around it.
#[inline]
fn get_object(row: Row<'_>) -> Result<&[u8]> {
    let object = row.raw().trim_ascii();
    if !row.get_layout().is_json {
        return Err(Error::usage("a JsonCopier copies only the records of JSON files"));
    }
    if simdutf8::basic::from_utf8(object).is_err() {
        return Err(Error::bad_record(message!(
            "the record has bytes that are not UTF-8; name its encoding with {}",
            Setting::Encoding
        )));
    }
    Ok(object)
}

/// What [`copy_members`] does with one member.
pub(crate) enum MemberAction<'a> {
    Keep,
    Remove,
    /// Replaces the key with this JSON string.
    Rename(&'a str),
}

/// Appends the members of the object at `start`, each followed by a comma. `choose_action` receives
/// each unescaped key, and the range of its value.
pub(crate) fn copy_members<'a>(
    text: &[u8],
    start: usize,
    out: &mut Buffer,
    choose_action: impl Fn(&[u8], &Range<usize>) -> MemberAction<'a>,
) -> ScanResult<()> {
    let out_start = out.len();
    syntax::visit_members(text, start, |member| {
        let action = member.key.map_or(MemberAction::Keep, |it| choose_action(it, &member.value));
        let key = match action {
            MemberAction::Remove => return Ok(()),
            MemberAction::Rename(key) => key.as_bytes(),
            MemberAction::Keep => &text[member.raw_key.clone()],
        };
        if out.len() > out_start {
            let before_key = &text[start..member.raw_key.start];
            out.append(&before_key[before_key.trim_ascii_end().len()..]);
        }
        out.append(key);
        out.append(&text[member.raw_key.end..member.value.end]);
        out.push(b',');
        Ok(())
    })
}

/// Closes the object that starts at `start` of `out`, and whose members each end with a comma.
#[inline]
pub(crate) fn close_object(start: usize, out: &mut Buffer) {
    out.truncate((start + 1).max(out.len() - 1));
    out.push(b'}');
}
