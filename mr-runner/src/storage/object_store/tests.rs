//! The backend on an in-memory bucket, against the same files in a local directory.

use std::io::Write;

use mr_core::format::ReadOptions;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::memory::create_memory_bucket;
use super::*;
use crate::storage::listing::list_files;
use crate::storage::local::spool::Spool;
use crate::storage::location::{conceal_url, reveal_url};
use crate::storage::routing::create_storage;

fn put_file(storage: &dyn Storage, path: &Path, bytes: &[u8]) {
    storage.create_directory(path.parent().unwrap()).unwrap();
    storage.put(path, PutMode::Overwrite, &|out| out.write_all(bytes)).unwrap();
}

/// A bucket and a directory with the same files.
struct MirroredFiles {
    storage: Arc<dyn Storage>,
    roots: [PathBuf; 2],
    _directory: TempDir,
}

impl MirroredFiles {
    fn create(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (storage, directory) = (create_storage(), TempDir::new().unwrap());
        let roots = [create_memory_bucket().into(), directory.path().to_owned()];
        for name in names {
            let name = name.as_ref();
            let bytes = if name.contains("empty") { "" } else { name }.as_bytes();
            roots.iter().for_each(|root: &PathBuf| put_file(&*storage, &root.join(name), bytes));
        }
        Self { storage, roots, _directory: directory }
    }

    /// Describes each file that `pattern` selects below `root`, with its contents.
    fn list(&self, root: &Path, pattern: &str, options: &ReadOptions) -> Result<Vec<String>> {
        let (paths, spool) = ([root.join(pattern)], Spool::new(PathBuf::new()));
        let (files, _) =
            list_files(&*self.storage, &paths, options, &spool, 1, &|_| Ok(()), &|_, _| Ok(()))?;
        let describe = |file: &InputFile| {
            let mut bytes = vec![0; file.len as usize];
            self.storage.open_input(file)?.read_exact_at(&mut bytes, 0)?;
            Ok(format!("{:?} {:?} {bytes:?}", file.name.strip_prefix(root)?, file.partitions))
        };
        files.iter().map(describe).collect()
    }
}

#[test]
fn directories_and_globs_select_the_same_files_as_on_disk() {
    let literal_names = ["a b+c.csv", "100%25.csv", "#1?.csv", "naïve.csv", "[x].csv", "empty"];
    let names = (0..20).map(|index| format!("t/k={}/j=a%2Fb/{index}.csv", index % 3));
    let names = names.chain(literal_names.map(|name| format!("d/{name}")));
    let others = ["d/_hidden/x.csv", "d/.y.csv", "d/e/f/g.csv", "d.csv", "d-2/z.csv"];
    let files = MirroredFiles::create(names.chain(others.map(String::from)));
    let literal_patterns = literal_names.map(|name| format!("d/{name}"));
    let patterns = [
        "",
        "d",
        "d/",
        "t",
        "t/k=1",
        "*",
        "d*",
        "*/",
        "d/*.csv",
        "d/na*",
        "**/*.csv",
        "t/**",
        "t/k=*/*/1*.csv",
        "t/k=[12]",
        "*/e/f",
        "d/_*",
        "{d,d-2}/*.csv",
    ];
    for pattern in patterns.into_iter().chain(literal_patterns.iter().map(String::as_str)) {
        let list = |root: &PathBuf| files.list(root, pattern, &ReadOptions::default()).unwrap();
        let [actual, expected] = files.roots.each_ref().map(list);
        assert!(!expected.is_empty(), "{pattern}");
        assert_eq!(actual, expected, "{pattern}");
    }
}

#[test]
fn unreadable_prefixes_are_errors() {
    let files = MirroredFiles::create(["delta/_delta_log/0.json", "delta/k=1/a.csv", "both/a"]);
    put_file(&*files.storage, &files.roots[0].join("both"), b"text");
    for (pattern, expected) in [
        ("missing", "no such object or prefix"),
        ("missing/*.csv", "no file matches"),
        ("delta", "is a Delta Lake table"),
        ("delta/k=1", "is a Delta Lake table"),
        ("delta/*/*.csv", "is a Delta Lake table"),
        ("both", "both an object and the prefix"),
        ("both//a", "unsupported key"),
    ] {
        let error = files.list(&files.roots[0], pattern, &ReadOptions::default()).unwrap_err();
        assert!(error.to_string().contains(expected), "{pattern}: {error}");
    }
}

#[test]
fn an_empty_object_with_keys_below_it_is_no_file() {
    let files = MirroredFiles::create(["d/e/a.csv"]);
    ["d", "d/e"].iter().for_each(|key| put_file(&*files.storage, &files.roots[0].join(key), b""));
    let list = |root: &PathBuf| files.list(root, "d", &ReadOptions::default()).unwrap();
    assert_eq!(list(&files.roots[0]), list(&files.roots[1]));
}

#[test]
fn a_filter_prunes_a_long_listing() {
    let names = (0..90).map(|index| format!("t/k={}/j={}/{index}", index / 30, index / 10 % 3));
    let files = MirroredFiles::create(names);
    let options = ReadOptions { filter: "k = 2 and j = 1".parse().unwrap(), ..Default::default() };
    let [actual, all] = files.roots.each_ref().map(|root| files.list(root, "t", &options).unwrap());
    // The first partition of each directory is always listed.
    let is_listed = |it: &&String| ["k=0/j=0", "k=2/j=0", "k=2/j=1"].iter().any(|p| it.contains(p));
    assert_eq!(Vec::from_iter(&actual), Vec::from_iter(all.iter().filter(is_listed)));
}

#[test]
fn a_repeated_partition_column_is_not_pruned_by_its_outer_value() {
    let names = (0..90).map(|index| format!("t/k={}/k={}/{index}", index / 30, index / 10 % 3));
    let files = MirroredFiles::create(names);
    let options = ReadOptions { filter: "k = 2".parse().unwrap(), ..Default::default() };
    let [actual, all] = files.roots.each_ref().map(|root| files.list(root, "t", &options).unwrap());
    assert_eq!(actual, all);
}

#[test]
fn a_replaced_or_deleted_object_fails_the_read() {
    let (storage, path) = (create_storage(), Path::new(&create_memory_bucket()).join("a"));
    for (replacement, expected) in
        [(Some(1 << 20), "was replaced"), (Some(1), "was replaced"), (None, "was deleted")]
    {
        put_file(&*storage, &path, &[1; 1 << 20]);
        let file = storage.describe_input(&path).unwrap();
        let reader = storage.open_input(&file).unwrap();
        match replacement {
            Some(len) => put_file(&*storage, &path, &vec![2; len]),
            None => storage.remove(&path).unwrap(),
        }
        let error = reader.read_at(&mut [0], 500_000).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_ne!(storage.describe_input(&path).ok(), Some(file));
    }
}

#[test]
fn objects_are_written_and_removed_from_inside_another_runtime() {
    let (storage, root) = (create_storage(), PathBuf::from(create_memory_bucket()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        for len in [0, 5, 9 << 20] {
            let (path, bytes) = (root.join(format!("d/{len}")), generate_bytes(len));
            let mut writer = storage.create(&path).unwrap();
            writer.write_all(&bytes).unwrap();
            assert!(!storage.exists(&path).unwrap());
            writer.finish().unwrap();
            assert!(storage.read_file(&path).unwrap() == bytes);
            let error = storage.put(&path, PutMode::CreateNew, &|_| Ok(())).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
        }
        let mut bytes = [0; 3];
        storage.read_range(&root.join("d/5"), &mut bytes, 2).unwrap();
        assert_eq!(bytes, generate_bytes(5)[2..]);
        storage.remove(&root.join("d")).unwrap();
        assert_eq!(storage.list(&root).unwrap(), [] as [PathBuf; 0]);
    });
}

#[test]
fn a_concealed_url_has_no_secret() {
    let urls = ["https://me:pw@host/a.csv?sig=1", "https://host/a.csv?sig=2"];
    let concealed = urls.map(|url| conceal_url(url.as_ref()).unwrap().display().to_string());
    for (url, concealed) in urls.iter().zip(&concealed) {
        assert!(concealed.starts_with("https://host/a.csv#") && !concealed.contains("sig"));
        assert_eq!(reveal_url(concealed).unwrap(), *url);
    }
    for url in ["s3://me:secret@bucket/a", "az://container?sig=secret"] {
        assert!(!conceal_url(url.as_ref()).unwrap_err().to_string().contains("secret"));
    }
}

fn generate_bytes(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

const OBJECT_LEN: u64 = 3 << 20;

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    /// Each round announces some ranges, and reads sequentially from several offsets in turn.
    #[test]
    fn any_hints_and_reads_give_the_stored_bytes(
        budget_len in prop_oneof![Just(0), 0..8_u64 << 20],
        rounds in vec((vec((0..OBJECT_LEN, 0..OBJECT_LEN), 0..4), vec((0..OBJECT_LEN, 1..200_000_usize), 1..7)), 1..4),
    ) {
        let (storage, path) = (ObjectStorage::default(), Path::new(&create_memory_bucket()).join("a"));
        let [cache_bytes, read_ahead_bytes, window_len] = [budget_len; 3];
        let budget = ReadAheadBudget { cache_bytes, read_ahead_bytes, window_len, ..Default::default() };
        storage.raise_read_ahead_budget(budget);
        let bytes = generate_bytes(OBJECT_LEN as usize);
        put_file(&storage, &path, &bytes);
        let reader = storage.open_input(&storage.describe_input(&path).unwrap()).unwrap();
        for (hints, reads) in rounds {
            reader.prefetch_ranges(&Vec::from_iter(hints.iter().map(|&(start, len)| start..start + len)));
            for (step, &(start, len)) in (0..6).flat_map(|step| reads.iter().map(move |it| (step, it))) {
                let (offset, mut buffer) = (start as usize + step * len, vec![0; len]);
                let read_len = reader.read_at(&mut buffer, offset as u64).unwrap();
                let remaining = bytes.get(offset..).unwrap_or_default();
                prop_assert!(buffer[..read_len] == remaining[..len.min(remaining.len())]);
            }
        }
        drop(reader);
        prop_assert!(storage.blocks.can_read_ahead(budget_len));
    }
}
