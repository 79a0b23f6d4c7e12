//! Runs whose work directory is in an object store.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use mr_core::{Emit, Error, Mapper, Output, Reducer, Result, Values};

use super::{CopyMapper, TestEnvironment};
use crate::api::run::{Run, run};
use crate::checkpoint::lease::ContentionPolicy;
use crate::checkpoint::remote_directory::{RemoteDirectory, RemoteReference};
use crate::runtime::options::Options;
use crate::storage::object_store::memory::create_memory_bucket;
use crate::storage::routing::create_storage;
use crate::storage::{listing, metadata_file};
use crate::task::job::Job;

/// Sums the values of each key, and counts the records that it maps.
#[derive(Clone)]
struct SumByKey<'c>(&'c AtomicUsize);

impl Mapper for SumByKey<'_> {
    type In<'a> = (u32, u32);
    type Key<'a> = u32;
    type Value<'a> = u32;

    fn map(&mut self, (key, value): (u32, u32), out: &mut impl Emit<Self>) -> Result {
        self.0.fetch_add(1, Ordering::Relaxed);
        out.emit(key, value)
    }
}

impl Reducer for SumByKey<'_> {
    type Key<'a> = u32;
    type Value<'a> = u32;

    fn reduce(&mut self, key: u32, values: Values<Self>, out: &mut Output) -> Result {
        out.write(&(key, values.sum::<u32>()))
    }
}

/// Returns an environment with the input `in.csv`, and its work directory in a new bucket.
fn create_environment() -> (TestEnvironment, PathBuf) {
    let (mut environment, bucket) = (TestEnvironment::new(), PathBuf::from(create_memory_bucket()));
    environment.storage = create_storage();
    environment.options.work_dirs = vec![bucket.join("work")];
    environment.options.split_size = Some(100);
    let rows = (0..90).map(|index| format!("{},{index}\n", index % 3));
    environment.write_file("in.csv", "k,v\n".to_owned() + &rows.collect::<String>());
    (environment, bucket)
}

fn list_work_directories(environment: &TestEnvironment) -> Vec<PathBuf> {
    environment.storage.list(&environment.options.work_dirs[0]).unwrap()
}

fn read_sorted_rows(environment: &TestEnvironment) -> Result<Vec<String>> {
    let (storage, mut text) = (&*environment.storage, Vec::new());
    for file in listing::list_output(storage, environment.options.output.as_ref().unwrap())?.1 {
        text.extend(storage.read_file(&file.path)?);
    }
    let mut rows = Vec::from_iter(str::from_utf8(&text)?.lines().map(String::from));
    rows.sort();
    Ok(rows)
}

#[test]
fn a_pipeline_resumes_from_the_store_and_leaves_no_object() -> Result {
    for has_remote_output in [false, true] {
        let (mut environment, bucket) = create_environment();
        if has_remote_output {
            environment.options.output = Some(bucket.join("out"));
        }
        let (input, mapped_count) = (environment.get_path("in.csv"), AtomicUsize::new(0));
        let script = environment.write_file("run.sh", "true");
        fs::set_permissions(&script, Permissions::from_mode(0o755))?;
        let run_pipeline = |run: &Run, is_first_run: bool| {
            assert!(run.remember(|| Ok(is_first_run))?);
            let file = run.cache_file("script", &script)?;
            let mode = file.path().metadata()?.permissions().mode();
            assert_eq!((file.bytes(), mode & 0o777), (&b"true"[..], 0o500));
            let sum = SumByKey(&mapped_count);
            let job = Job::new(sum.clone()).map(run.input([&input])?, sum.clone());
            let sums = job.total_order().reducers(2).keep(run)?.rows;
            let table = run.cache_table("sums", sums.clone(), sum)?;
            assert_eq!(table.first(2)?, Some(1365));
            if is_first_run {
                return Err(Error::new("stop"));
            }
            Job::map_only().map(sums, CopyMapper).run(run).map(drop)
        };
        let message = environment.run(|run| run_pipeline(run, true)).unwrap_err().to_string();
        let directory = list_work_directories(&environment).remove(0);
        let (_, rest) = message.split_once(&format!("{} and ", directory.display())).unwrap();
        let local_root = Path::new(rest.split_once(". To continue").unwrap().0);
        assert_eq!(local_root.join("journal").exists(), !has_remote_output);
        assert_eq!(environment.storage.exists(&directory.join("journal"))?, has_remote_output);
        if has_remote_output {
            // As on another machine.
            fs::remove_dir_all(local_root)?;
        }

        environment.options.resume = true;
        mapped_count.store(0, Ordering::Relaxed);
        environment.run(|run| run_pipeline(run, false))?;
        assert_eq!(mapped_count.load(Ordering::Relaxed), 0);
        assert_eq!(read_sorted_rows(&environment)?, ["0,1305", "1,1335", "2,1365"]);
        assert!(list_work_directories(&environment).is_empty() && !local_root.exists());
    }
    Ok(())
}

#[test]
fn a_run_without_resume_discards_the_objects_of_a_failed_run() -> Result {
    let (mut environment, _) = create_environment();
    let (input, mapped_count) = (environment.get_path("in.csv"), AtomicUsize::new(0));
    let sum = SumByKey(&mapped_count);
    let sum_values =
        |run: &Run| Job::new(sum.clone()).map(run.input([&input])?, sum.clone()).run(run);
    environment.run(|run| sum_values(run).and(Err(Error::new("stop")))).unwrap_err();
    assert_eq!(list_work_directories(&environment).len(), 1);
    let work_dirs = std::mem::take(&mut environment.options.work_dirs);
    environment.run(|run| sum_values(run).map(drop))?;
    assert_eq!(mapped_count.load(Ordering::Relaxed), 2 * 90);
    assert!(environment.storage.list(&work_dirs[0])?.is_empty());
    Ok(())
}

#[test]
fn a_lease_excludes_other_machines_until_it_expires() -> Result {
    let (storage, parent) = (create_storage(), PathBuf::from(create_memory_bucket()));
    let create_reference = || RemoteReference::new(&parent, Some("s3://bucket/out".as_ref()));
    let acquire =
        |reference| RemoteDirectory::acquire(&storage, reference, true, ContentionPolicy::Skip);
    let reference = create_reference()?;
    let first = acquire(reference.clone())?;
    let message = acquire(create_reference()?).err().unwrap().to_string();
    assert!(message.contains(&format!("another run (process {}", std::process::id())), "{message}");

    expire_lease(first.path())?;
    let second = acquire(create_reference()?)?;
    first.remove_directory()?;
    assert!(!first.is_held() && second.is_held());
    drop(second);
    // After a kill, the next run on the same machine has the same reference.
    std::mem::forget(acquire(reference.clone())?);
    acquire(reference)?.remove_directory()?;
    assert!(storage.list(&parent)?.is_empty());
    Ok(())
}

/// Dates the lease of `directory` back to 1970.
fn expire_lease(directory: &Path) -> Result {
    let (storage, path) = (create_storage(), directory.join("owner.json"));
    let mut owner: serde_json::Value = metadata_file::read(&*storage, &path)?;
    owner["started"] = 0.into();
    metadata_file::save(&*storage, &path, &owner)?;
    storage.remove_if_exists(&directory.join("heartbeat.json"))
}

#[test]
fn a_run_removes_only_the_directories_that_no_run_can_use() -> Result {
    let (mut environment, _) = create_environment();
    environment.options.output = None;
    let (storage, parent) = (&environment.storage, &environment.options.work_dirs[0]);
    let acquire = |is_resumable| {
        let reference = RemoteReference::new(parent, None)?;
        RemoteDirectory::acquire(storage, reference, is_resumable, ContentionPolicy::Skip)
    };
    let (running, killed, resumable) = (acquire(false)?, acquire(false)?, acquire(true)?);
    [&killed, &resumable].iter().try_for_each(|it| expire_lease(it.path()))?;
    let (released, other) = (acquire(true)?.path().to_owned(), parent.join("_mr-work-notes"));
    for directory in [&other, &parent.join("_mr-work-0123456789abcdef")] {
        metadata_file::save(&**storage, &directory.join("late.spill"), &())?;
    }
    environment.run(|_| Ok(()))?;
    let mut expected = [running.path(), resumable.path(), &released, &other];
    let mut actual = list_work_directories(&environment);
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
    Ok(())
}

#[test]
fn unsupported_work_directories_are_refused() {
    for (work_dirs, phrase) in [
        (&["s3://a/work", "disk"][..], "its only value"),
        (&["https://127.0.0.1/work"], "s3://, gs:// or az://"),
    ] {
        let work_dirs = work_dirs.iter().map(PathBuf::from).collect();
        let error = run(Options { work_dirs, ..Options::default() }, |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(phrase), "{error}");
    }
}
