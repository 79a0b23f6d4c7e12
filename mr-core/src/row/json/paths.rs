//! Finds the value at a dotted path in JSON text.

use std::cmp::Ordering;
use std::ops::Range;

use super::syntax::{self, Member, ScanResult};
use crate::row::batch::Cell;
use crate::schema::names;
use crate::schema::resolver::eq_folded;
use crate::{Batch, Buffer, ColumnPath, Field, Kind, Row};

/// How well a key matches the start of a path. A longer prefix wins, and then an exact one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MatchRank {
    pub prefix_len: usize,
    pub is_exact: bool,
}

/// The value at a path.
pub(crate) struct PathMatch {
    pub value: Range<usize>,
    /// Whether two keys of one object match equally well.
    pub is_duplicate: bool,
}

/// Matches `key` with all of `path`, or with a prefix of it that a dot follows.
fn match_key(key: &[u8], path: &str) -> Option<MatchRank> {
    if let Some([] | [b'.', ..]) = path.as_bytes().strip_prefix(key) {
        return Some(MatchRank { prefix_len: key.len(), is_exact: true });
    }
    if let (Some(left), Some(right)) = (key.first(), path.as_bytes().first())
        && left.is_ascii_graphic()
        && right.is_ascii_graphic()
        && !left.eq_ignore_ascii_case(right)
    {
        return None;
    }
    let key = str::from_utf8(key).ok()?;
    let mut prefix_lens = path.match_indices('.').map(|(index, _)| index).chain([path.len()]);
    let prefix_len = prefix_lens.find(|&len| eq_folded(key, &path[..len]))?;
    Some(MatchRank { prefix_len, is_exact: false })
}

/// Finds `path` below the value at `start`.
pub(crate) fn find_path(text: &[u8], start: usize, path: &str) -> ScanResult<Option<PathMatch>> {
    let mut best: Option<(MatchRank, PathMatch)> = None;
    syntax::visit_members(text, start, |Member { key, value, .. }| {
        let Some(rank) = key.and_then(|key| match_key(key, path)) else { return Ok(()) };
        let found = match path.get(rank.prefix_len + 1..) {
            Some(rest) => find_path(text, value.start, rest)?,
            None => Some(PathMatch { value, is_duplicate: false }),
        };
        let Some(found) = found else { return Ok(()) };
        match best.as_mut().map(|(best_rank, best)| (rank.cmp(best_rank), best)) {
            None | Some((Ordering::Greater, _)) => best = Some((rank, found)),
            Some((Ordering::Equal, best)) => best.is_duplicate = true,
            Some((Ordering::Less, _)) => {}
        }
        Ok(())
    })?;
    Ok(best.map(|(_, found)| found))
}

/// Whether `name` has a value, even `null`, in the JSON record of `row`.
pub(crate) fn has_member(row: Row, name: &str) -> bool {
    let (text, start) = row.locate_raw();
    matches!(find_path(text, syntax::skip_whitespace(text, start), name), Ok(Some(_)))
}

/// If `cell`, which is one of the batch's, is a string of a JSON record, returns its JSON text.
pub(crate) fn find_string_source<'a>(batch: &'a Batch, cell: &Cell) -> Option<&'a [u8]> {
    let layout = &batch.layout;
    let index =
        batch.cells.element_offset(cell).filter(|_| layout.is_json && cell.kind == Kind::Text)?;
    let (text, start) = batch.row(index / layout.stride).locate_raw();
    let name = &layout.columns.get(index % layout.stride)?.name;
    let found = find_path(text, syntax::skip_whitespace(text, start), name).ok()??;
    Some(&text[found.value])
}

/// Replaces the JSON text in `slot` of each row with the value at `path`, whose name is `name`.
/// `has_followed_steps` says that the reader has applied [`ColumnPath::steps`]. A row whose text is
/// not valid JSON becomes a bad record.
pub(crate) fn extract_path(
    batch: &mut Batch,
    slot: usize,
    name: &str,
    path: &ColumnPath,
    has_followed_steps: bool,
) {
    let steps = path.steps.iter().filter(|_| !has_followed_steps).map(|step| step.name());
    let dotted_path = steps.chain(path.json_path.as_deref()).collect::<Vec<_>>().join(".");
    let (mut line, mut value) = (Buffer::default(), Buffer::default());
    let mut failures = Vec::new();
    for row in 0..batch.len() {
        let index = row * batch.layout.stride + slot;
        let cell = std::mem::replace(&mut batch.cells[index], Cell::MISSING);
        let field = cell.field(batch.text());
        if field.kind != Kind::Json {
            continue;
        }
        match extract_value(field.bytes, &dotted_path, &mut line, &mut value) {
            Ok(Some(kind)) => batch.set(row, slot, Field { kind, bytes: &value }),
            Ok(None) => {}
            Err(cause) => {
                let reason = format!("column {name:?}: {cause} in {}", names::quote(field.bytes));
                failures.push((batch.spans[row].offset, reason, field.bytes.to_vec()));
            }
        }
    }
    if !failures.is_empty() {
        batch.remove_records(|_, offset| failures.binary_search_by_key(&offset, |it| it.0).is_ok());
        failures.into_iter().for_each(|(offset, reason, text)| batch.reject(offset, reason, text));
    }
}

/// Puts the field text of the value at `path` of `json` in `value`. `line` is a scratch buffer.
fn extract_value(
    json: &[u8],
    path: &str,
    line: &mut Buffer,
    value: &mut Buffer,
) -> Result<Option<Kind>, &'static str> {
    const INVALID: &str = "invalid JSON";
    let start = load_json(json, line).or(Err(INVALID))?;
    let text = line.padded();
    let Some(found) = find_path(text, start, path).or(Err(INVALID))? else { return Ok(None) };
    if found.is_duplicate {
        return Err("two keys have that name");
    }
    value.clear();
    syntax::append_field(text, found.value, value).map(Some).ok_or("an unpaired surrogate")
}

/// Copies `json` to `line` as the tokenizer requires it, validates it, and returns the index of its
/// value.
pub(crate) fn load_json(json: &[u8], line: &mut Buffer) -> ScanResult {
    line.clear();
    for part in json.split(|&byte| byte == b'\n') {
        line.append(part);
        // Like a line feed, a tab is white space between tokens and invalid in a string.
        line.push(b'\t');
    }
    line.push(b'\n');
    let text = line.padded();
    let start = syntax::skip_whitespace(text, 0);
    let end = syntax::skip_whitespace(text, syntax::skip_value(text, start, 0)?);
    syntax::expect_byte(text, end, b'\n').map(|_| start)
}
