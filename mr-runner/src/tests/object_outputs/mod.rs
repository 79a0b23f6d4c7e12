//! Outputs in an in-memory object store.

mod faults;
mod store;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard};

use mr_core::Result;

use self::store::{ConditionSupport, State, TestStore};
use super::{CopyMapper, TestEnvironment};
use crate::api::run::Run;
use crate::runtime::options::Options;
use crate::storage::PutMode;
use crate::storage::listing::list_regular_files;
use crate::storage::manifest::{Manifest, REJECTED_FILE, REPORT_FILE};
use crate::storage::object_store::memory::serve_bucket;
use crate::storage::routing::create_storage;
use crate::task::job::{Job, MapOnly};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Create,
    Overwrite,
    Append,
    OverwritePartitions,
}

/// Returns the rows of `ids` in the partitions `day`. A few rows make a part that is not uploaded by
/// its task.
fn format_rows(day: &str, ids: Range<usize>) -> String {
    ids.map(|id| format!("{day},row-{id:06}\n")).collect()
}

#[derive(Clone)]
struct TestBucket {
    store: TestStore,
    url: PathBuf,
}

impl TestBucket {
    fn new() -> Self {
        let store = TestStore::default();
        let url = serve_bucket(Arc::new(store.clone()), Some(Arc::new(store.clone())));
        Self { store, url: url.into() }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.store.state.lock().unwrap()
    }

    /// Creates a machine that publishes `rows` to the table `out`, partitioned by day.
    fn create_writer(&self, mode: Mode, rows: &str) -> TestEnvironment {
        let mut writer = TestEnvironment { storage: create_storage(), ..TestEnvironment::new() };
        writer.write_file("in.csv", format!("day,name\n{rows}"));
        writer.options = Options {
            output: Some(self.url.join("out")),
            work_dirs: vec![writer.get_path("work")],
            overwrite: mode == Mode::Overwrite,
            append: mode == Mode::Append,
            overwrite_partitions: mode == Mode::OverwritePartitions,
            ..writer.options.clone()
        };
        writer.options.write.partition_by = vec!["day".into()];
        writer
    }

    fn publish(&self, mode: Mode, rows: &str) -> Result {
        copy_input(&self.create_writer(mode, rows))
    }

    /// Returns the rows that mr's readers list at `name`, in order.
    fn read_rows(&self, name: &str) -> Result<String> {
        let (storage, mut rows) = (create_storage(), String::new());
        for file in list_regular_files(&*storage, &[self.url.join(name)], false)? {
            let text = String::from_utf8(storage.read_file(&file.path)?)?;
            let directory = file.path.parent().and_then(Path::file_name).unwrap().to_str().unwrap();
            let day =
                directory.strip_prefix("day=").map(|day| format!("{day},")).unwrap_or_default();
            rows.extend(text.lines().skip(1).map(|line| format!("{day}{line}\n")));
        }
        Ok(rows)
    }

    fn write_object(&self, name: &str, bytes: &[u8]) {
        let path = self.url.join(name);
        create_storage().put(&path, PutMode::Overwrite, &|out| out.write_all(bytes)).unwrap();
    }

    /// Asserts that the bucket has no upload, and no object but those of the published `tables`.
    #[track_caller]
    fn assert_clean(&self, tables: &[&str]) {
        let mut expected = BTreeSet::new();
        for table in tables {
            let manifest =
                Manifest::find(&*create_storage(), &self.url.join(table)).unwrap().unwrap();
            assert_eq!(manifest.pending, None);
            let files =
                manifest.parts.iter().map(|part| &*part.file).chain([Manifest::FILE, REPORT_FILE]);
            expected.extend(files.map(|file| format!("{table}/{file}")));
        }
        assert_eq!(BTreeSet::from_iter(self.store.list_keys()), expected);
        assert_eq!(self.lock_state().uploads.len(), 0);
    }
}

fn create_copy_job(run: &Run, input: &Path) -> Result<Job<'static, MapOnly>> {
    let input = run.input(input)?;
    Ok(Job::map_only().columns(run.columns(&input)?).map(input, CopyMapper))
}

fn copy_input(writer: &TestEnvironment) -> Result {
    writer.run(|run| create_copy_job(run, &writer.get_path("in.csv"))?.run(run).map(drop)).map(drop)
}

#[track_caller]
fn assert_fails_with<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn name_order_is_row_order_across_tasks_files_and_appends() {
    let (bucket, mut expected) = (TestBucket::new(), String::new());
    for (start, max_file_rows) in [(0, Some(7)), (900, Some(100)), (1800, None)] {
        let rows = format_rows("a", start..start + 900);
        let mut writer = bucket.create_writer(Mode::Append, &rows);
        writer.options.write.partition_by.clear();
        (writer.options.split_size, writer.options.write.max_file_rows) =
            (Some(1100), max_file_rows);
        copy_input(&writer).unwrap();
        expected += &rows;
        assert_eq!(bucket.read_rows("out").unwrap(), expected);
    }
    bucket.assert_clean(&["out"]);
}

#[test]
fn a_large_result_is_uploaded_in_chunks_as_a_table_and_as_one_file() {
    let rows = format!("a,{}\n", "x".repeat(4000)).repeat(2700);
    for single_file in [false, true] {
        let bucket = TestBucket::new();
        let mut writer = bucket.create_writer(Mode::Create, &rows);
        writer.options.write.partition_by.clear();
        (writer.options.threads, writer.options.memory) = (Some(1), Some(48 << 20));
        writer.options.write.single_file = single_file;
        copy_input(&writer).unwrap();
        assert!(bucket.read_rows("out").unwrap() == rows);
        assert_eq!(bucket.lock_state().max_chunk_count, 3);
        assert_eq!(bucket.lock_state().uploads.len(), 0);
        assert_fails_with(copy_input(&writer), "already");
    }
}

#[test]
fn objects_that_no_job_wrote_are_never_replaced() {
    let (bucket, rows) = (TestBucket::new(), format_rows("a", 0..3));
    bucket.publish(Mode::Create, &rows).unwrap();
    assert_fails_with(bucket.publish(Mode::Create, &rows), "already holds an output");
    bucket.write_object("out/day=a/notes.csv", b"name\nnote\n");
    let keys = bucket.store.list_keys();
    for mode in [Mode::Overwrite, Mode::OverwritePartitions] {
        assert_fails_with(bucket.publish(mode, &rows), "no job wrote");
        assert_eq!(bucket.store.list_keys(), keys);
    }
    for name in ["out/day=a/notes.csv", "out/_SUCCESS", "out/_report.json"] {
        create_storage().remove(&bucket.url.join(name)).unwrap();
    }
    assert_fails_with(bucket.publish(Mode::Overwrite, &rows), "neither empty nor");
    assert_fails_with(bucket.read_rows("out"), "has no _SUCCESS");
}

#[test]
fn a_part_that_a_user_has_moved_or_copied_is_read_and_never_deleted() {
    let (bucket, storage) = (TestBucket::new(), create_storage());
    bucket.publish(Mode::Create, &format_rows("a", 0..3)).unwrap();
    let part = bucket.store.list_keys().into_iter().find(|key| key.contains("day=a")).unwrap();
    let bytes = storage.read_file(&bucket.url.join(&part)).unwrap();
    let copies = ["day=z", "_backup"].map(|directory| part.replace("day=a", directory));
    copies.iter().for_each(|name| bucket.write_object(name, &bytes));
    storage.remove(&bucket.url.join(&part)).unwrap();
    assert_eq!(bucket.read_rows("out").unwrap(), format_rows("z", 0..3));

    let rows = format_rows("z", 3..5);
    assert_fails_with(bucket.publish(Mode::Create, &rows), "already holds an output");
    assert_fails_with(bucket.publish(Mode::Overwrite, &rows), "no job wrote");
    assert_fails_with(bucket.publish(Mode::OverwritePartitions, &rows), "no job wrote");
    bucket.publish(Mode::Append, &rows).unwrap();
    assert_eq!(bucket.read_rows("out").unwrap(), format_rows("z", 0..5));
    assert!(copies.iter().all(|name| bucket.store.list_keys().contains(name)));
}

#[test]
fn a_store_without_conditional_writes_is_refused_before_any_job() {
    for (conditions, cause) in
        [(ConditionSupport::Ignored, "ignores"), (ConditionSupport::Rejected, "rejects")]
    {
        let bucket = TestBucket::new();
        bucket.lock_state().conditions = conditions;
        let result = bucket.create_writer(Mode::Create, "").run(|_| panic!("the run started"));
        assert_fails_with(result, &format!("and the store {cause} them"));
        bucket.assert_clean(&[]);
    }
}

#[test]
fn a_table_that_was_copied_from_disk_can_be_extended_and_replaced() {
    let [old, new] = [format_rows("a", 0..3), format_rows("a", 3..200)];
    for (mode, expected) in [(Mode::Append, format!("{old}{new}")), (Mode::Overwrite, new.clone())]
    {
        let bucket = TestBucket::new();
        let mut writer = bucket.create_writer(Mode::Create, &old);
        writer.options.output = Some(writer.get_path("out"));
        copy_input(&writer).unwrap();
        for name in ["out/_SUCCESS", "out/_report.json", "out/day=a/part-00000.csv"] {
            bucket.write_object(name, &std::fs::read(writer.get_path(name)).unwrap());
        }
        bucket.publish(mode, &new).unwrap();
        assert_eq!(bucket.read_rows("out").unwrap(), expected);
        bucket.assert_clean(&["out"]);
    }
}

#[test]
fn bad_records_accumulate_in_appends_and_go_with_an_overwrite() {
    let bucket = TestBucket::new();
    for count in 1..=2 {
        let rows = format!("{}a,b,c\n", format_rows("a", 0..50));
        let mut writer = bucket.create_writer(Mode::Append, &rows);
        writer.options.max_bad_records = 1;
        copy_input(&writer).unwrap();
        let log = create_storage().read_file(&bucket.url.join("out").join(REJECTED_FILE)).unwrap();
        assert_eq!(String::from_utf8(log).unwrap().lines().count(), count);
    }
    bucket.publish(Mode::Overwrite, "").unwrap();
    assert_eq!(bucket.read_rows("out").unwrap(), "");
    bucket.assert_clean(&["out"]);
}

#[test]
fn a_failed_run_that_cannot_be_resumed_aborts_its_uploads() {
    let bucket = TestBucket::new();
    let mut writer = bucket.create_writer(Mode::Create, &format_rows("a", 0..200));
    writer.options.resume_key = None;
    let result = writer.run(|run| {
        create_copy_job(run, &writer.get_path("in.csv"))?.run(run)?;
        assert_eq!(bucket.lock_state().uploads.len(), 1);
        Err(mr_core::Error::new("main failed"))
    });
    assert_fails_with(result, "main failed");
    bucket.assert_clean(&[]);
}
