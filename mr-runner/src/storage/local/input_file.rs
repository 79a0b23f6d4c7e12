//! Versions of local input files. A local file cannot be pinned to a version, so its metadata is
//! compared when it is opened and after each split.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, thread};

use mr_core::format::{FileVersion, InputFile, RangeReader};
use mr_core::{Error, IoContext, Result};
use twox_hash::XxHash3_64;

use super::LOCAL;
use crate::storage::listing::report_unreadable;
use crate::sys::cancellation;

/// An append updates the mtime before the length, so it briefly looks like a rewrite.
const MAX_METADATA_POLLS: u32 = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// After this many bytes, a reader checks for cancellation, which stops any scan of a whole file.
/// Format detection reads less: it may ignore a read error, and its result is kept for a resume.
const MIN_CANCELLABLE_BYTES: u64 = 16 << 20;

/// A fingerprint covers this many evenly spaced blocks, including the first and the last.
const SAMPLE_COUNT: u64 = 8;
const SAMPLE_LEN: u64 = 8 << 10;
/// The fingerprint of a file of up to this length covers all of its bytes.
pub const MAX_FINGERPRINTED_LEN: u64 = SAMPLE_COUNT * SAMPLE_LEN;

/// Describes the current version of the regular file at `path`.
pub(super) fn describe_file(path: &Path) -> Result<InputFile> {
    let metadata = fs::metadata(path).or_else(|cause| report_unreadable(LOCAL, path, cause))?;
    if !metadata.is_file() {
        return Err(Error::new(format!(
            "{} is not a regular file; a pipe is read only when it is named outright",
            path.display()
        )));
    }
    // Fails now instead of in a task, which may start hours later.
    let file = File::open(path).io_context("read", path)?;
    let version = FileVersion {
        id: metadata.ino(),
        modified: get_mtime(&metadata),
        changed: get_ctime(&metadata),
        fingerprint: compute_fingerprint(&file, metadata.len()).ok(),
    };
    Ok(InputFile { version, ..InputFile::new(path.to_owned(), metadata.len()) })
}

/// An open input file, with the version that was listed.
pub(super) struct InputReader {
    file: File,
    /// The inode number of `file`. On FUSE and CIFS it may differ from the listed one.
    inode: u64,
    path: PathBuf,
    len: u64,
    version: FileVersion,
    read_bytes: AtomicU64,
}

impl InputReader {
    pub fn open(listed: &InputFile) -> Result<Self> {
        let file = with_read_context(File::open(&listed.path))?;
        let (path, version) = (listed.path.clone(), listed.version.clone());
        let (inode, len) = (with_read_context(file.metadata())?.ino(), listed.len);
        let reader = Self { file, inode, path, len, version, read_bytes: AtomicU64::new(0) };
        reader.check_version(|| reader.file.metadata())?;
        Ok(reader)
    }

    /// Fails unless the file that `read_metadata` describes is the listed one, or has only grown.
    fn check_version(&self, mut read_metadata: impl FnMut() -> io::Result<Metadata>) -> Result {
        let listed = &self.version;
        let report_change = |change| Err(Error::new(format!("the file {change} during the run")));
        for _ in 0..MAX_METADATA_POLLS {
            let current = with_read_context(read_metadata())?;
            let (has_grown, has_same_mtime) =
                (current.len() > self.len, get_mtime(&current) == listed.modified);
            let has_same_times = has_same_mtime && get_ctime(&current) == listed.changed;
            // A copy has another ctime, so the times and the contents identify a renumbered file.
            let is_renumbered = || {
                (has_grown || has_same_times)
                    && compute_fingerprint(&self.file, self.len).ok() == listed.fingerprint
            };
            if current.ino() != self.inode || (self.inode != listed.id && !is_renumbered()) {
                return report_change("was replaced");
            } else if current.len() < self.len {
                return report_change("shrank");
            } else if !has_grown && has_same_times {
                return Ok(());
            } else if has_grown || has_same_mtime {
                match compute_fingerprint(&self.file, self.len) {
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                    result => match Some(with_read_context(result)?) {
                        fingerprint if fingerprint == listed.fingerprint => return Ok(()),
                        _ => break,
                    },
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
        report_change("was rewritten")
    }
}

impl RangeReader for InputReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.read_bytes.load(Ordering::Relaxed) >= MIN_CANCELLABLE_BYTES {
            cancellation::check_token_in_reader()?;
        }
        let len = self.file.read_at(buffer, offset)?;
        self.read_bytes.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }

    fn check_unchanged(&self) -> Result {
        self.check_version(|| fs::metadata(&self.path))
    }

    fn as_file(&self) -> Option<&File> {
        Some(&self.file)
    }
}

/// Classifies an I/O error. The caller adds the file's name.
fn with_read_context<T>(result: io::Result<T>) -> Result<T> {
    result.io_context("read", Path::new("the file"))
}

/// Hashes the first `len` bytes of `file`, or samples of them if there are many.
fn compute_fingerprint(file: &File, len: u64) -> io::Result<u64> {
    let mut bytes = vec![0; len.min(MAX_FINGERPRINTED_LEN) as usize];
    if bytes.len() as u64 == len {
        file.read_exact_at(&mut bytes, 0)?;
    } else {
        for (index, sample) in bytes.chunks_mut(SAMPLE_LEN as usize).enumerate() {
            let offset =
                u128::from(len - SAMPLE_LEN) * index as u128 / u128::from(SAMPLE_COUNT - 1);
            file.read_exact_at(sample, offset as u64)?;
        }
    }
    Ok(XxHash3_64::oneshot(&bytes))
}

/// Returns the status change time in seconds and nanoseconds.
pub fn get_ctime(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn get_mtime(metadata: &Metadata) -> i128 {
    i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::SystemTime;

    use mr_core::format::{Formats, Request, Scan, Source, Split};
    use mr_core::{Batch, Shape};
    use tempfile::TempDir;

    use super::*;

    /// A listed file of numbered lines.
    struct LogFile {
        file: InputFile,
        text: String,
        _directory: TempDir,
    }

    impl LogFile {
        fn create(line_count: usize) -> Self {
            let directory = TempDir::new().unwrap();
            let path = directory.path().join("log");
            let text: String = (0..line_count).map(|index| format!("{index}\n")).collect();
            fs::write(&path, &text).unwrap();
            Self { file: describe_file(&path).unwrap(), text, _directory: directory }
        }

        fn append(&self, bytes: &[u8]) {
            File::options().append(true).open(&self.file.path).unwrap().write_all(bytes).unwrap();
        }

        fn open_scan(&self) -> Result<Scan> {
            let request = Request::new(Shape::Line);
            let mut scan = Scan::open(LOCAL, &Formats::default(), &self.file, &request)?;
            scan.select(Split { start: 0, end: self.file.len, exact: true })?;
            Ok(scan)
        }

        /// Asserts that `change` fails a scan that is open and one that is opened afterwards.
        #[track_caller]
        fn assert_change_fails(&self, change: impl FnOnce(&Path), expected: &str) {
            let open_scan = self.open_scan();
            change(&self.file.path);
            for scan in [open_scan, self.open_scan()] {
                let message = scan.and_then(read_text).unwrap_err().to_string();
                assert!(message.contains(&format!("log: the file {expected}")), "{message}");
            }
        }
    }

    fn read_text(mut scan: Scan) -> Result<String> {
        let (mut batch, mut text) = (Batch::default(), String::new());
        while scan.read(&mut batch)? {
            text.extend(batch.rows().map(|row| String::from_utf8_lossy(row.raw()) + "\n"));
        }
        Ok(text)
    }

    #[test]
    fn a_longer_rewrite_fails() {
        let rewrites: [fn(&str) -> String; 3] = [
            |text| format!("new\n{text}"),
            |text| format!("x{}more\n", &text[1..]),
            |text| format!("{}0\n", text.trim_end()),
        ];
        for line_count in [2, 100_000] {
            for rewrite in rewrites {
                let log = LogFile::create(line_count);
                let change = |path: &Path| fs::write(path, rewrite(&log.text)).unwrap();
                log.assert_change_fails(change, "was rewritten");
            }
        }
    }

    #[test]
    fn a_truncation_or_replacement_fails() {
        LogFile::create(2).assert_change_fails(|path| fs::write(path, "a\n").unwrap(), "shrank");
        let replace = |path: &Path| {
            fs::write(path.with_extension("new"), "c\nd\n").unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        };
        LogFile::create(2).assert_change_fails(replace, "was replaced");
    }

    #[test]
    fn another_inode_number_alone_is_no_replacement() {
        let mut log = LogFile::create(2);
        log.file.version.id += 1;
        assert_eq!(log.open_scan().and_then(read_text).unwrap(), log.text);
        log.file.version.changed.0 -= 1;
        let message = log.open_scan().and_then(read_text).unwrap_err().to_string();
        assert!(message.contains("the file was replaced"), "{message}");
    }

    #[test]
    fn a_rewrite_that_restores_the_length_and_mtime_fails() {
        let rewrite = |path: &Path| {
            let mtime = path.metadata().unwrap().modified().unwrap();
            // File timestamps may be as coarse as a scheduler tick.
            thread::sleep(Duration::from_millis(20));
            fs::write(path, "8\n9\n").unwrap();
            File::open(path).unwrap().set_modified(mtime).unwrap();
        };
        LogFile::create(2).assert_change_fails(rewrite, "was rewritten");
    }

    #[test]
    fn an_append_or_a_new_link_is_ignored() {
        for line_count in [0, 2, 100_000] {
            let log = LogFile::create(line_count);
            fs::hard_link(&log.file.path, log.file.path.with_extension("link")).unwrap();
            assert!(log.open_scan().and_then(read_text).unwrap() == log.text);
            log.append(b"x\n");
            assert!(log.open_scan().and_then(read_text).unwrap() == log.text);
        }
    }

    #[test]
    fn a_new_mtime_is_a_rewrite_unless_the_file_then_grows() {
        let log = LogFile::create(0);
        let reader = InputReader::open(&log.file).unwrap();
        reader.file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let error = reader.check_unchanged().unwrap_err();
        assert_eq!(error.to_string(), "the file was rewritten during the run");
        reader.check_version(|| reader.file.metadata().inspect(|_| log.append(b"more"))).unwrap();
    }

    #[test]
    fn a_custom_format_gets_the_open_file() {
        let log = LogFile::create(2);
        let source = Source::open(LOCAL, &log.file).unwrap();
        let (file, len) = source.plain().unwrap();
        assert_eq!((io::read_to_string(file).unwrap(), len), (log.text, 4));
    }
}
