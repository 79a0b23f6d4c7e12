//! Keys, sorting and extremes by value.

#[cfg(feature = "parquet")]
mod aggregate;
#[cfg(feature = "parquet")]
mod drift;
mod encoding;
#[cfg(feature = "parquet")]
mod extremes;
#[cfg(feature = "parquet")]
mod join;
mod oracle;
#[cfg(feature = "parquet")]
mod sort;
#[cfg(feature = "parquet")]
mod tables;
