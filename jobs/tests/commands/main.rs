//! End-to-end tests of the `mr` binary: its output files, streams and exit status.

mod aggregate;
mod buckets;
mod cat;
mod declared_types;
mod dialects;
mod docs;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod faults;
mod inputs;
mod join;
mod json;
mod listing;
mod manifests;
mod output_delimiter;
#[cfg(feature = "parquet")]
mod output_types;
mod outputs;
mod publishing;
mod quantiles;
mod released;
mod round_trip;
mod sales;
mod sample;
mod select;
mod sessionize;
mod single_file;
mod sort;
mod stream;
mod support;
mod tables;
mod text_records;
mod time_units;
mod top;
mod typed_keys;
mod usage;
mod whole_files;
mod wordcount;
mod workers;
