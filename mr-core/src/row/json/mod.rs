//! Scans the JSON text of records and fields, for the JSON reader and for outputs that copy it.

pub(crate) mod copier;
pub(crate) mod paths;
pub(crate) mod strings;
pub(crate) mod syntax;
