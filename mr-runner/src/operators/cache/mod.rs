//! The distributed cache: files and keyed tables that are copied to each machine for its tasks.

pub(crate) mod files;
pub(crate) mod table;
