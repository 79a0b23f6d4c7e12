//! Appends the directory columns to a JSON record that is deserialized as a map.

use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};

use super::json::paths::has_member;
use super::view::Row;

/// Wraps the visitor of a record, and then the access to the record's members.
pub(super) struct WithDirectoryColumns<'a, T, D> {
    inner: T,
    row: Row<'a>,
    /// The fields of `row`, which are its directory columns.
    directories: D,
    /// The index of the next directory column. `None` until the record's members have ended.
    next_column: Option<usize>,
}

impl<'a, T, D> WithDirectoryColumns<'a, T, D> {
    pub fn new(inner: T, row: Row<'a>, directories: D) -> Self {
        Self { inner, row, directories, next_column: None }
    }
}

impl<'a, V: Visitor<'a>, D: MapAccess<'a>> Visitor<'a> for WithDirectoryColumns<'a, V, D> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_map<A: MapAccess<'a>>(self, members: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(WithDirectoryColumns::new(members, self.row, self.directories))
    }
}

impl<'a, A: MapAccess<'a>, D: MapAccess<'a>> MapAccess<'a> for WithDirectoryColumns<'a, A, D> {
    type Error = A::Error;

    fn next_key_seed<K>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error>
    where
        K: DeserializeSeed<'a>,
    {
        let mut seed = Some(seed);
        if self.next_column.is_none()
            && let Some(key) = self.inner.next_key_seed(TakenSeed(&mut seed))?
        {
            return Ok(Some(key));
        }
        let next_column = self.next_column.get_or_insert(0);
        // A member of the record takes precedence over a directory.
        while self.row.columns().get(*next_column).is_some_and(|it| has_member(self.row, &it.name))
        {
            self.directories.next_entry::<IgnoredAny, IgnoredAny>().map_err(Error::custom)?;
            *next_column += 1;
        }
        *next_column += 1;
        self.directories.next_key_seed(TakenSeed(&mut seed)).map_err(Error::custom)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        match self.next_column {
            None => self.inner.next_value_seed(seed),
            Some(_) => self.directories.next_value_seed(seed).map_err(Error::custom),
        }
    }
}

/// Takes its seed on use, so that an access without further keys does not consume the seed.
struct TakenSeed<'s, K>(&'s mut Option<K>);

impl<'a, K: DeserializeSeed<'a>> DeserializeSeed<'a> for TakenSeed<'_, K> {
    type Value = K::Value;

    fn deserialize<D: serde::Deserializer<'a>>(self, key: D) -> Result<K::Value, D::Error> {
        self.0.take().expect("a seed deserializes one key").deserialize(key)
    }
}
