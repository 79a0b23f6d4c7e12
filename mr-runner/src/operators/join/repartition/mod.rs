//! The repartition join: mappers route rows to a grid of reducers, which join them.

pub(crate) mod direct_merge;
pub(crate) mod mapper;
pub(crate) mod reducer;
pub(crate) mod routes;
mod run_cursor;
