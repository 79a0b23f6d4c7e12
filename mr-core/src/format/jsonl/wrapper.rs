//! Detects a JSON document whose records are inside one object, as in `{"data": [...]}`.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::sniffer::HEAD_LEN;
use crate::format::reader::Query;
use crate::format::scan::blocks::BOM;
use crate::format::source::Source;
use crate::{Error, Result, Setting, message};

/// Maximum number of keys in the path of the array, as in `hits.hits`.
const MAX_PATH_LEN: usize = 3;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Fails if the file is one object that contains an array of objects. Either may be the records.
pub(in crate::format) fn reject_wrapped_records(source: &mut Source, query: &Query) -> Result {
    let mut read_len = HEAD_LEN;
    loop {
        let text = source.bytes_at(0, read_len)?;
        let is_complete = text.len() < read_len;
        // A truncated number, as in `1e`, is a syntax error for serde_json.
        let number_len = text.iter().rev().take_while(|it| b"0123456789+-.eE".contains(it)).count();
        let parsed = &text[..text.len() - if is_complete { 0 } else { number_len }];
        let members = serde_json::from_slice::<Members>(parsed.trim_prefix(BOM));
        let may_continue = members.as_ref().err().is_none_or(serde_json::Error::is_eof);
        if is_complete || !may_continue || read_len >= query.record_limit {
            let path = members.ok().and_then(|it| find_object_array(&it, MAX_PATH_LEN));
            return path.filter(|_| is_complete).map_or(Ok(()), |path| {
                Err(Error::new(message!(
                    "the file is one JSON object with an array of objects at {path}; if those are \
                     the records, extract them, as jq -c does with the filter {path}[], or {} if \
                     the outer object is the only record",
                    Setting::Format.set_to("jsonl")
                )))
            });
        }
        read_len = (4 * read_len).min(query.record_limit);
    }
}

/// Returns the jq path, of at most `max_len` keys, of an array whose first element is an object.
fn find_object_array(members: &Members, max_len: usize) -> Option<String> {
    members.iter().find_map(|(key, value)| {
        let suffix = match value.get().strip_prefix('[') {
            Some(elements) => elements.trim_ascii_start().starts_with('{').then(String::new)?,
            None if max_len == 1 => return None,
            None => find_object_array(&serde_json::from_str(value.get()).ok()?, max_len - 1)?,
        };
        Some(format!(".{}{suffix}", Value::from(key.as_str())))
    })
}
