//! Jobs whose inputs are in an in-memory bucket, against the same jobs on local files.

use std::io::Write;

use flate2::write::GzEncoder;
use twox_hash::XxHash3_64;

use super::*;
use crate::api::cat::cat;
use crate::storage::PutMode;
use crate::storage::object_store::memory::create_memory_bucket;
use crate::storage::routing::create_storage;

/// Copies the files below the local `directory` to a new bucket, and returns its URL.
fn upload_directory(directory: &Path) -> PathBuf {
    let (storage, url) = (create_storage(), PathBuf::from(create_memory_bucket()));
    for entry in walkdir::WalkDir::new(directory).into_iter().map(Result::unwrap) {
        if let Ok(bytes) = fs::read(entry.path()) {
            let path = url.join(entry.path().strip_prefix(directory).unwrap());
            storage.put(&path, PutMode::Overwrite, &|out| out.write_all(&bytes)).unwrap();
        }
    }
    url
}

/// Returns a table of 16 columns, `c0` to `c15`. The first is the row's index.
fn generate_csv(rows: std::ops::Range<u64>) -> String {
    let header = Vec::from_iter((0..16).map(|column| format!("c{column}"))).join(",");
    let format_row = |row: u64| {
        let get_value = |column| XxHash3_64::oneshot_with_seed(column, &row.to_le_bytes()) >> 20;
        format!("{row}{}\n", String::from_iter((1..16).map(|it| format!(",{}", get_value(it)))))
    };
    format!("{header}\n{}", String::from_iter(rows.map(format_row)))
}

/// Selects `c0` and `c9` from `path`. Returns the lines, and the bytes that it has downloaded.
fn select_rows(path: &Path, filter: &str, split_size: Option<u64>) -> (Vec<String>, u64) {
    let mut environment = TestEnvironment { storage: create_storage(), ..TestEnvironment::new() };
    environment.options.split_size = split_size;
    environment.options.read.filter = filter.parse().unwrap();
    environment.options.write.format = Some("jsonl".into());
    let report = environment.run(|run| {
        let input = run.input(path)?.columns(["c0", "c9"]);
        Job::map_only().columns(["c0", "c9"]).map(input, CopyMapper).run(run).map(drop)
    });
    (environment.read_lines(), report.unwrap().counters.get("storage.bytes_read"))
}

#[test]
fn text_gives_the_same_rows_and_is_downloaded_about_once() {
    let files = TestEnvironment::new();
    let large_len =
        fs::metadata(files.write_file("large.csv", generate_csv(0..30_000))).unwrap().len();
    for index in 0..40 {
        files.write_file(
            &format!("small/k={}/a b+%{index}.csv", index % 3),
            generate_csv(index..index + 2),
        );
    }
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(generate_csv(0..8000).as_bytes()).unwrap();
    files.write_file("large.csv.gz", encoder.finish().unwrap());
    let url = upload_directory(files.directory.path());
    for (name, filter, split_size) in [
        ("large.csv", "c0 > 5", None),
        ("large.csv", "c0 > 5", Some(300_001)),
        ("large.csv.gz", "c0 > 5", None),
        ("small", "k = 1", Some(100)),
        ("small", "k = 7", None),
        ("small/*/*1.csv", "c0 > 5", None),
    ] {
        let (actual, bytes_read) = select_rows(&url.join(name), filter, split_size);
        assert!(actual == select_rows(&files.get_path(name), filter, split_size).0, "{name}");
        assert_eq!(actual.is_empty(), filter == "k = 7");
        assert!(bytes_read < large_len + large_len / 4, "{name}: {bytes_read} bytes");
    }
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_downloads_only_the_selected_columns() {
    let mut files = TestEnvironment::new();
    (files.options.write.format, files.options.threads) = (Some("parquet".into()), Some(1));
    let path = files.write_file("in.csv", generate_csv(0..40_000));
    let result = files.run(|run| {
        let input = run.input(&path)?;
        Job::map_only().columns(run.columns(&input)?).map(input, CopyMapper).run(run).map(drop)
    });
    result.unwrap();
    let (directory, url) = (files.get_path("out"), upload_directory(&files.get_path("out")));
    let total_len: u64 = Manifest::read(&url).unwrap().parts.iter().map(|part| part.bytes).sum();
    for (filter, split_size) in [("c0 >= 0", None), ("c0 = 39000", Some(100_000))] {
        let (actual, bytes_read) = select_rows(&url, filter, split_size);
        assert!(!actual.is_empty() && actual == select_rows(&directory, filter, None).0);
        assert!(bytes_read < total_len / 4, "{filter}: {bytes_read} of {total_len} bytes");
    }
}

#[test]
fn an_output_is_printed_and_cached_from_a_bucket() {
    let mut files = TestEnvironment::new();
    files.options.write.partition_by = vec!["c0".into()];
    let path = files.write_file("in.csv", generate_csv(0..12));
    let result = files.run(|run| {
        let input = run.input(&path)?;
        Job::map_only().columns(run.columns(&input)?).map(input, CopyMapper).run(run).map(drop)
    });
    result.unwrap();
    let directories = [upload_directory(&files.get_path("out")), files.get_path("out")];
    let [actual, expected] = directories.each_ref().map(|directory| {
        let mut text = Vec::new();
        cat(directory, &mut text).map(|()| String::from_utf8(text).unwrap()).unwrap()
    });
    assert_eq!((actual.lines().count(), &actual), (13, &expected));

    let environment = TestEnvironment { storage: create_storage(), ..TestEnvironment::new() };
    let result = environment.run(|run| {
        let manifest = fs::read(directories[1].join(Manifest::FILE))?;
        let cached_file = run.cache_file("file", directories[0].join(Manifest::FILE))?;
        assert_eq!(cached_file.bytes(), manifest);
        let cached_directory = run.cache_file("directory", &directories[0])?;
        assert_eq!(fs::read(cached_directory.path().join(Manifest::FILE))?, manifest);
        run.write_result(["a"], &[(1,)])
    });
    result.unwrap();
}
