//! The combiner, the sort and the merge. Spill files stay in the page cache.

use divan::Bencher;
use divan::counter::ItemsCount;
use mr_runner::internals::{combine_and_spill, merge_spills, sort_and_spill};

use crate::data::{KeyKind, RECORD_COUNT, split_keys};

/// Returns an empty directory for one iteration's spill files.
fn create_directory() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

#[divan::bench(args = KeyKind::ALL)]
fn combine(bencher: Bencher, kind: KeyKind) {
    let text = kind.generate_text();
    let keys = split_keys(&text);
    bencher.counter(ItemsCount::new(RECORD_COUNT)).with_inputs(create_directory).bench_refs(
        |directory| combine_and_spill(&keys, &text, &directory.path().join("run")).unwrap(),
    );
}

#[divan::bench(args = KeyKind::ALL)]
fn sort(bencher: Bencher, kind: KeyKind) {
    let text = kind.generate_text();
    let keys = split_keys(&text);
    bencher
        .counter(ItemsCount::new(RECORD_COUNT))
        .with_inputs(create_directory)
        .bench_refs(|directory| sort_and_spill(&keys, &directory.path().join("run")).unwrap());
}

#[divan::bench(args = KeyKind::ALL, consts = [2, 16, 128])]
fn merge<const RUN_COUNT: usize>(bencher: Bencher, kind: KeyKind) {
    let (text, directory, mut spills) = (kind.generate_text(), create_directory(), Vec::new());
    for (index, keys) in split_keys(&text).chunks(RECORD_COUNT.div_ceil(RUN_COUNT)).enumerate() {
        let path_prefix = directory.path().join(format!("run-{index}"));
        spills.extend(sort_and_spill(keys, &path_prefix).unwrap().spills);
    }
    bencher
        .counter(ItemsCount::new(RECORD_COUNT))
        .bench(|| assert_eq!(merge_spills(&spills).unwrap(), RECORD_COUNT));
}
