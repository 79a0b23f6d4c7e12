//! Reading files as the engine does, at every split size.

mod compression;
mod csv_files;
mod csv_rows;
mod csv_syntax;
mod csv_totals;
mod dialect_detection;
mod driver;
mod filters;
mod json_documents;
mod json_lines;
mod json_paths;
mod number_grammar;
mod oracles;
#[cfg(feature = "parquet")]
mod parquet;
mod range_reader;
mod records;
mod sources;
mod text_records;
#[cfg(feature = "parquet")]
mod typed_fields;
mod values;
mod whole_files;
