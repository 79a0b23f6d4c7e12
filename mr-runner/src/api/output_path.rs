//! The options that the path of the output implies.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mr_core::output::Compression;
use mr_core::{Error, Message, Result, Setting, message};

use crate::driver::Driver;
use crate::plan::output_settings::OwnDestination;
use crate::runtime::options::Options;
use crate::sink::options::WriteOptions;
use crate::storage::hive;
use crate::storage::location::{check_scheme, is_url, refuse_url};

/// Extensions of compression and archive formats that cannot be written.
const UNSUPPORTED_COMPRESSIONS: [&str; 12] =
    ["bz2", "bzip2", "xz", "lzma", "lz4", "lzo", "snappy", "deflate", "zip", "7z", "tar", "tgz"];

/// Rejects unsupported URLs, replaces the output `-` with standard output, and applies the output's extension.
pub(crate) fn resolve_paths(mut options: Options) -> Result<Options> {
    options.output.iter().try_for_each(|output| check_output_scheme(output))?;
    options.cache_dir.iter().try_for_each(|path| refuse_url(path))?;
    check_work_directories(&options.work_dirs)?;
    if options.output.take_if(|output| output.as_os_str() == "-").is_some() {
        refuse_directory_flags(&options)?;
    }
    check_output_mode(&options)?;
    if let Some(output) = &options.output {
        apply_extension(output, Setting::Output.into(), &mut options.write)?;
    }
    Ok(options)
}

/// Checks and reserves `path` for a result of the run, and applies its extension.
pub(super) fn open_destination(driver: &Driver, path: &Path) -> Result<OwnDestination> {
    check_output_scheme(path)?;
    if path.as_os_str() == "-" {
        return Err(Error::usage(
            "a job's own output must be a directory: only the run's result goes to standard output",
        ));
    }
    let mut write = WriteOptions::default();
    apply_extension(path, "the output".into(), &mut write)?;
    driver.reserve_destination(path)?;
    Ok(OwnDestination { path: path.to_owned(), write })
}

fn check_output_scheme(output: &Path) -> Result {
    if is_url(output) && output.as_os_str().as_bytes().starts_with(b"http") {
        // The rest of the URL may contain a signature.
        return Err(Error::usage("an HTTP URL cannot be an output: use s3://, gs:// or az://"));
    }
    check_scheme(output)
}

fn check_work_directories(directories: &[PathBuf]) -> Result {
    directories.iter().try_for_each(|path| check_scheme(path))?;
    let requirement = match directories.iter().find(|path| is_url(path)) {
        Some(url) if url.as_os_str().as_bytes().starts_with(b"http") => "s3://, gs:// or az://",
        Some(_) if directories.len() > 1 => "its only value",
        _ => return Ok(()),
    };
    Err(Error::usage(message!("a URL for {} must be {requirement}", Setting::WorkDir)))
}

fn check_output_mode(options: &Options) -> Result {
    let flags = [
        (Setting::Append, options.append),
        (Setting::OverwritePartitions, options.overwrite_partitions),
        (Setting::SingleFile, options.write.single_file),
        (Setting::Overwrite, options.overwrite && options.updates_table()),
    ];
    let settings = Vec::from_iter(flags.into_iter().filter(|it| it.1).map(|it| it.0));
    match settings[..] {
        [first, second, ..] => Err(Error::usage(message!("{} conflicts with {}", first, second))),
        [setting] if options.output.is_none() => Err(Error::usage(message!(
            "{} needs an output path: {}",
            setting,
            Setting::Output.enable()
        ))),
        _ => Ok(()),
    }
}

fn refuse_directory_flags(options: &Options) -> Result {
    let flags = [
        (Setting::Overwrite, options.overwrite),
        (Setting::Resume, options.resume),
        (Setting::PartitionBy, !options.write.partition_by.is_empty()),
        (Setting::MaxFileSize, options.write.max_file_size.is_some()),
        (Setting::MaxFileRows, options.write.max_file_rows.is_some()),
    ];
    match flags.into_iter().find(|(_, is_set)| *is_set) {
        Some((setting, _)) => Err(Error::usage(message!(
            "{} needs an output directory, but {} - is standard output; {}",
            setting,
            Setting::Output,
            Setting::Output.set_to("DIR")
        ))),
        None => Ok(()),
    }
}

/// Sets the format and compression that a name such as `out.csv.gz` implies, unless they are set.
/// Errors call `output` by `label`.
fn apply_extension(output: &Path, label: Message, write: &mut WriteOptions) -> Result {
    let name = output.file_name().unwrap_or_default();
    if hive::split_name(name.as_bytes()).is_some() {
        // In the partition directory `file=a.csv`, the extension is part of the value.
        return Ok(());
    }
    let name = name.to_string_lossy().to_lowercase();
    let mut extensions = name.trim_start_matches('.').split('.').skip(1).collect::<Vec<_>>();
    let is_compression = |extension: &mut &str| {
        extension.parse::<Compression>().is_ok() || UNSUPPORTED_COMPRESSIONS.contains(extension)
    };
    if let Some(extension) = extensions.pop_if(is_compression)
        && write.compress.is_none()
    {
        write.compress = Some(extension.parse().map_err(|_| {
            Error::usage(message!(
                "{} {}: cannot write .{extension} files; use .gz or .zst",
                label,
                output.display()
            ))
        })?);
    }
    let format = match extensions.last().copied() {
        Some(format @ ("csv" | "tsv" | "parquet")) => format,
        Some("jsonl" | "ndjson" | "json") => "jsonl",
        Some("mrr") => "records",
        _ => return Ok(()),
    };
    write.format.get_or_insert_with(|| format.to_owned());
    Ok(())
}
