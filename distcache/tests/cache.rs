//! Tests of tables against a `BTreeMap`, and of the cache under races, corruption and stale
//! directories.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use mr_distcache::{Cache, Entry, Member, ShardWriter, ShardedTable, shard_of};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

type Contents = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

/// Builds `count` shards, without their trailing checksums.
fn build_shards(contents: &Contents, count: usize) -> Vec<Vec<u8>> {
    let write = |shard| {
        let (mut writer, mut bytes) = (ShardWriter::new(0), Vec::new());
        let mut out = |chunk: &[u8]| {
            bytes.extend_from_slice(chunk);
            Ok(())
        };
        for (key, values) in contents.iter().filter(|(key, _)| shard_of(key, count) == shard) {
            writer.key(key);
            values.iter().for_each(|value| writer.value(value, &mut out).unwrap());
        }
        writer.finish(out).unwrap();
        bytes[..bytes.len() - 8].to_vec()
    };
    (0..count).map(write).collect()
}

fn assert_table_matches(contents: &Contents, count: usize) {
    let table = ShardedTable::new(build_shards(contents, count)).unwrap();
    for (key, values) in contents {
        assert_eq!(table.get(key).collect::<Vec<_>>(), *values);
        let longer = [key, &[7][..]].concat();
        assert_eq!(table.get(&longer).is_empty(), !contents.contains_key(&longer));
    }
    let (half, all) = (table.slots() / 2, table.slots());
    let groups = table.groups(0..half).chain(table.groups(half..all)).map(|group| group.read());
    let mut actual: Vec<_> =
        groups.map(|it| (it.0.to_vec(), it.1.map(Vec::from).collect())).collect();
    actual.sort();
    assert_eq!(actual, Vec::from_iter(contents.clone()));
    assert_eq!(table.keys(), contents.len() as u64);
    assert_eq!(table.values(), contents.values().flatten().count() as u64);
}

fn generate_contents() -> impl Strategy<Value = Contents> {
    let bytes = || prop_oneof![9 => vec(0..9u8, 0..20), 1 => vec(any::<u8>(), 250..260)];
    btree_map(bytes(), vec(bytes(), 1..4), 0..40)
}

proptest! {
    #![proptest_config(Config {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn table_matches_btree_map(contents in generate_contents(), count in 1..5usize) {
        assert_table_matches(&contents, count);
    }

    #[test]
    fn corrupt_table_returns_at_most_its_own_size(
        contents in generate_contents(),
        corruptions in vec((prop_oneof![0..48usize, 0..5000usize], any::<u8>()), 1..8),
    ) {
        let mut shard = build_shards(&contents, 1).remove(0);
        for (from_end, byte) in corruptions {
            let index = shard.len() - 1 - from_end % shard.len();
            shard[index] = byte;
        }
        if let Ok(table) = ShardedTable::new([&shard[..]]) {
            let groups = table.groups(0..table.slots()).map(|group| group.read().1);
            for values in groups.chain(contents.keys().map(|key| table.get(key))) {
                prop_assert!(values.flatten().count() < shard.len());
            }
        }
    }
}

#[test]
fn shard_can_exceed_the_write_buffer() {
    let entry =
        |n: u32| (n.to_be_bytes().to_vec(), vec![vec![n as u8; if n == 9 { 5 << 20 } else { 9 }]]);
    assert_table_matches(&(0..140_000).map(entry).collect(), 1);
}

#[test]
fn unsupported_version_is_rejected() {
    let mut shard = build_shards(&Contents::new(), 1).remove(0);
    *shard.last_mut().unwrap() += 1;
    assert!(ShardedTable::new([shard]).err().unwrap().to_string().contains("version"));
}

fn create_entry(directory: &Path, text: &str) -> Entry {
    let (original, source) = (directory.join("original"), directory.join("source"));
    fs::write(&original, text).unwrap();
    _ = fs::remove_file(&source);
    let members = vec![Member::snapshot("".as_ref(), &original, &source).unwrap()];
    Entry { name: "side".into(), members }
}

fn open_cache(directory: &TempDir, run: &str) -> Cache {
    Cache::new(&directory.path().join("cache"), run.as_ref())
}

#[test]
fn a_stopped_process_that_holds_the_copy_lock_blocks_no_other() {
    let directory = TempDir::new().unwrap();
    let (entry, cache) = (create_entry(directory.path(), "text"), open_cache(&directory, "run"));
    let copy = cache.localize(&entry).unwrap().path().parent().unwrap().to_owned();
    fs::remove_dir_all(&copy).unwrap();
    let lock = fs::File::open(copy.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(cache.localize(&entry).unwrap().bytes(), b"text");
}

#[test]
fn concurrent_callers_share_one_copy() {
    let directory = TempDir::new().unwrap();
    let entry = create_entry(directory.path(), "text");
    let localize = || {
        let files = open_cache(&directory, "run").localize(&entry).unwrap();
        assert_eq!(files.bytes(), b"text");
        files.path().parent().unwrap().metadata().unwrap().ino()
    };
    let inodes =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(localize)).map(|it| it.join()));
    assert_eq!(inodes.map(Result::unwrap), [localize(); 8]);
    // The original is no longer needed.
    fs::remove_file(directory.path().join("source")).unwrap();
    localize();
}

#[test]
fn stale_or_corrupt_copy_is_never_used() {
    let directory = TempDir::new().unwrap();
    open_cache(&directory, "run").localize(&create_entry(directory.path(), "old")).unwrap();
    let entry = create_entry(directory.path(), "new");
    let copy = open_cache(&directory, "run").localize(&entry).unwrap().path().to_owned();
    let overwrite = |path: &Path, text| fs::remove_file(path).and_then(|()| fs::write(path, text));
    for text in ["bad", ""] {
        overwrite(&copy, text).unwrap();
        assert_eq!(open_cache(&directory, "run").localize(&entry).unwrap().bytes(), b"new");
    }
    overwrite(&copy, "bad").and(overwrite(&directory.path().join("source"), "bad")).unwrap();
    let error = open_cache(&directory, "run").localize(&entry).err().unwrap().to_string();
    assert!(error.contains("does not match its checksum"), "{error}");
}

#[test]
fn only_unlocked_cache_directories_are_removed() {
    let directory = TempDir::new().unwrap();
    let entry = create_entry(directory.path(), "text");
    let live_files = open_cache(&directory, "live").localize(&entry).unwrap();
    let stale_path = open_cache(&directory, "dead").localize(&entry).unwrap().path().to_owned();
    let unrelated_path = directory.path().join("cache/_mr-cache-notes");
    fs::create_dir(&unrelated_path).unwrap();
    let own_files = open_cache(&directory, "next").localize(&entry).unwrap();
    assert_eq!(
        [live_files.path(), &stale_path, &unrelated_path].map(Path::exists),
        [true, false, true]
    );
    open_cache(&directory, "next").clear().unwrap();
    assert_eq!([live_files.path(), own_files.path()].map(Path::exists), [true, false]);
}

#[test]
fn directory_accessible_to_other_users_is_rejected() {
    let directory = TempDir::new().unwrap();
    let entry = create_entry(directory.path(), "text");
    let files = open_cache(&directory, "run").localize(&entry).unwrap();
    let run_directory = files.path().ancestors().nth(2).unwrap();
    fs::set_permissions(run_directory, Permissions::from_mode(0o777)).unwrap();
    assert!(
        open_cache(&directory, "run")
            .localize(&entry)
            .err()
            .unwrap()
            .to_string()
            .contains("private")
    );
}
