//! Drives a `Scan` as the engine does: speculative splits first, and exact splits if those misalign.

use std::fmt::Debug;

use mr_core::format::*;
use mr_core::{Batch, Counters, Record, Result, Row, Shape};
use proptest::test_runner::{Config, RngSeed};

/// A temporary input file and the request to read it with.
pub struct Input {
    pub file: InputFile,
    pub request: Request,
    pub contents: MemoryFile,
}

/// The records of a scan. A row is its fields joined by bars, with `∅` for NULL.
#[derive(Debug, Default, PartialEq)]
pub struct ReadResult {
    pub rows: Vec<String>,
    pub offsets: Vec<u64>,
    /// Each formatted as "position: reason".
    pub rejects: Vec<String>,
    pub counters: Counters,
}

pub fn format_field(field: Option<&[u8]>) -> String {
    field.map_or("∅".into(), |bytes| String::from_utf8_lossy(bytes).into_owned())
}

fn format_row(row: Row) -> String {
    row.fields().map(|field| format_field(field.get())).collect::<Vec<_>>().join("|")
}

pub fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn assert_contains(message: impl Debug + ToString, part: &str) {
    assert!(message.to_string().contains(part), "{message:?} does not contain {part:?}");
}

impl Input {
    pub fn new(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let contents = MemoryFile::new(bytes);
        let file = contents.describe(name);
        Self { file, request: Request::new(Shape::Any), contents }
    }

    pub fn csv(bytes: impl AsRef<[u8]>) -> Self {
        Self::new("data.csv", bytes)
    }

    pub fn jsonl(bytes: impl AsRef<[u8]>) -> Self {
        Self::new("data.jsonl", bytes)
    }

    pub fn columns(mut self, names: &[&str]) -> Self {
        self.request.columns = Some(names.iter().map(|name| name.to_string()).collect());
        self
    }

    pub fn shape(mut self, shape: Shape) -> Self {
        self.request.shape = shape;
        self
    }

    pub fn with_record_limit(mut self, bytes: usize) -> Self {
        self.request.record_limit = bytes;
        self
    }

    pub fn with_options(mut self, change: impl FnOnce(&mut ReadOptions)) -> Self {
        change(&mut self.request.options);
        self
    }

    pub fn filter(self, text: &str) -> Self {
        self.with_options(|options| options.filter = text.parse().unwrap())
    }

    pub fn with_partition(mut self, name: &str, value: Option<&str>) -> Self {
        self.file.partitions.push((name.into(), value.map(Into::into)));
        self
    }

    pub fn open(&self) -> Result<Scan> {
        Scan::open(&self.contents, &Formats::default(), &self.file, &self.request)
    }

    pub fn names(&self) -> Vec<String> {
        self.open().unwrap().columns().unwrap().into_iter().map(|column| column.name).collect()
    }

    /// The file's first batch.
    pub fn read_batch(&self) -> Batch {
        let (mut scan, mut batch) = (self.open().unwrap(), Batch::default());
        scan.select(Split { start: 0, end: self.file.len, exact: true }).unwrap();
        assert!(scan.read(&mut batch).unwrap());
        batch
    }

    /// The file's first batch, read for records of type `T`.
    pub fn read_batch_for<'a, T: Record<'a>>(self) -> Batch {
        self.shape(T::shape()).read_batch()
    }

    /// Reads the file at every split size, and asserts that the results are equal.
    #[track_caller]
    pub fn read(&self) -> ReadResult {
        let whole = self.read_with_split_size(u64::MAX).unwrap();
        for size in 1..self.file.len {
            assert_eq!(self.read_with_split_size(size).unwrap(), whole, "in splits of {size}");
        }
        whole
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<String> {
        let outcome = self.read();
        assert_eq!(outcome.rejects, [""; 0]);
        outcome.rows
    }

    #[track_caller]
    pub fn error(&self) -> String {
        self.read_with_split_size(u64::MAX).unwrap_err().to_string()
    }

    pub fn read_with_split_size(&self, size: u64) -> Result<ReadResult> {
        let (mut scan, len) = (self.open()?, self.file.len);
        let size = if scan.cut() == Cut::Whole { len } else { size.min(len) }.max(1);
        let split = |start| Split { start, end: len.min(start + size), exact: start == 0 };
        let splits: Vec<_> = (0..len.max(1)).step_by(size as usize).map(split).collect();
        match (scan.cut(), self.read_splits(&splits)) {
            (Cut::Whole | Cut::Anywhere, outcome) => {
                return Ok(outcome?.expect("splits are contiguous"));
            }
            (_, Ok(Some(outcome))) => return Ok(outcome),
            _ => {}
        }
        let crossings: Result<Vec<_>> = splits.iter().map(|&split| scan.crossing(split)).collect();
        Ok(self
            .read_splits(&exact_splits(&splits, &crossings?))?
            .expect("exact splits are contiguous"))
    }

    /// Returns `None` if a speculative split start is not a record boundary.
    fn read_splits(&self, splits: &[Split]) -> Result<Option<ReadResult>> {
        let (mut scan, mut batch, mut outcome) =
            (self.open()?, Batch::default(), ReadResult::default());
        let mut expected = None;
        for &split in splits {
            scan.select(split)?;
            while scan.read(&mut batch)? {
                outcome.rows.extend(batch.rows().map(format_row));
                outcome.offsets.extend(batch.rows().map(Row::offset));
                assert!(batch.rejects().is_sorted_by_key(|reject| reject.offset));
                for reject in batch.rejects() {
                    outcome.rejects.push(format!(
                        "{}: {}",
                        scan.locate(reject.offset),
                        reject.reason
                    ));
                }
            }
            let (began, ended) = scan.edges();
            if expected.is_some_and(|expected| began.min(expected) >= split.end) {
                // The split is inside one long record, whose end its reader does not search for.
                continue;
            }
            if expected.replace(ended).is_some_and(|expected| expected != began) {
                return Ok(None);
            }
        }
        assert_eq!(scan.progress(), self.file.len);
        scan.finish(&mut outcome.counters);
        Ok(Some(outcome))
    }
}
