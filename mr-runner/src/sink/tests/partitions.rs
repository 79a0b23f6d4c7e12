//! `WriteOptions::partition_by`.

use mr_core::Field;
use proptest::prelude::*;

use super::*;
use crate::storage::hive;
use crate::tests::create_seeded_config;

#[test]
fn every_value_has_a_distinct_directory_inside_the_output() {
    let mut job = TestJob::new("csv");
    job.layout.partition_by = vec!["K".into()];
    job.declare_outputs(&["errors", "unused"]);
    let keys = ["__HIVE_DEFAULT_PARTITION__", "a/b", "a%2Fb", "..", "NULL", "é"];
    for v in 1..=2 {
        job.run_task(|out| {
            out.write(&Pair { k: None, v })?;
            out.named("errors")?.write(&create_pair("a/b", v))?;
            keys.iter().try_for_each(|key| out.write(&create_pair(key, v)))
        })
        .unwrap();
    }
    let rows = "v\n1\n2\n";
    job.assert_files(&[
        ("errors/part-00000.csv", "k,v\na/b,1\na/b,2\n"),
        ("k=%4EULL/part-00000.csv", rows),
        ("k=%5F_HIVE_DEFAULT_PARTITION__/part-00000.csv", rows),
        ("k=../part-00000.csv", rows),
        ("k=__HIVE_DEFAULT_PARTITION__/part-00000.csv", rows),
        ("k=a%252Fb/part-00000.csv", rows),
        ("k=a%2Fb/part-00000.csv", rows),
        ("k=é/part-00000.csv", rows),
        ("unused/part-00000.csv", ""),
    ]);
}

#[test]
fn file_count_is_independent_of_task_count() {
    let mut job = TestJob::new("jsonl");
    job.layout.partition_by = vec!["2".into(), "1".into()];
    for task in 0..200 {
        job.run_task(|out| out.write(&(task % 50, "x", task))).unwrap();
    }
    let files = job.publish_and_read();
    assert_eq!(files.len(), 50);
    let rows = b"{\"3\":0}\n{\"3\":50}\n{\"3\":100}\n{\"3\":150}\n";
    assert_eq!(files[0], ("2=x/1=0/part-00000.jsonl".into(), rows.into()));
}

#[test]
fn only_the_rows_of_infrequent_directories_are_shuffled() {
    let mut job = TestJob::new("csv");
    job.layout.partition_by = vec!["1".into()];
    job.limits = WriterLimits { task: 0, files: 64, min_fraction: 0.2, memory: 1 << 20 };
    let (padding, get_key) =
        ("x".repeat(1000), |row| if row % 10 == 0 { "rare" } else { "common" });
    for _ in 0..17 {
        job.run_task(|out| (0..1000).try_for_each(|row| out.write(&(get_key(row), &padding))))
            .unwrap();
    }
    assert!(job.shuffled.keys().all(|key| key.starts_with(b"1=rare\0")));
    let files = job.publish_and_read();
    for (directory, file_count, row_count) in [("1=common/", 17, 15_300), ("1=rare/", 1, 1700)] {
        let files = Vec::from_iter(files.iter().filter(|file| file.0.starts_with(directory)));
        let lines = files.iter().flat_map(|file| file.1.split(|&byte| byte == b'\n'));
        let actual_row_count = lines.filter(|line| *line == padding.as_bytes()).count();
        assert_eq!((files.len(), actual_row_count), (file_count, row_count), "{directory}");
    }
}

#[test]
fn invalid_partitioning_is_rejected() {
    for (by, key, expected) in [
        (&["x"][..], "a", "the output's columns are k, v"),
        (&["k", "v"], "a", "leaves none"),
        (&["k", "K"], "a", "twice"),
        (&["k"], &"a".repeat(254), "limit of 255"),
    ] {
        let mut job = TestJob::new("csv");
        job.layout.partition_by = by.iter().map(|&name| name.into()).collect();
        assert_error_contains(job.run_task(|out| out.write(&create_pair(key, 1))), expected);
        assert_error_contains(
            job.options.check(&job.layout, Target::Stdout),
            "set `Options::output`",
        );
    }
    let mut job = TestJob::new("csv");
    job.declare_outputs(&["../up"]);
    assert_error_contains(
        job.options.check(&job.layout, Target::Directory),
        "cannot name an output",
    );
}

#[test]
fn task_local_files_preserve_row_order() {
    let mut job = TestJob::new("csv");
    job.layout.partition_by = vec!["k".into()];
    job.limits.files = 1;
    // Each task's rows for the directories a and b, in this order.
    let tasks = [[1, 1], [1, 1], [9000, 9000], [1, 9000], [1, 1]];
    let mut next = [0.., 0..];
    for counts in tasks {
        let mut rows = (0..2).flat_map(|index| vec![index; counts[index]]);
        let mut row = |index: usize| create_pair(["a", "b"][index], next[index].next().unwrap());
        job.run_task(|out| rows.try_for_each(|index| out.write(&row(index)))).unwrap();
    }
    let file =
        |rows: std::ops::Range<u64>| rows.fold("v\n".to_owned(), |all, v| all + &format!("{v}\n"));
    job.assert_files(&[
        ("k=a/part-00000.csv", &file(0..2)),
        ("k=a/part-00001.csv", &file(2..9002)),
        ("k=a/part-00002.csv", &file(9002..9004)),
        ("k=b/part-00000.csv", &file(0..9002)),
        ("k=b/part-00001.csv", &file(9002..18002)),
        ("k=b/part-00002.csv", &file(18002..18003)),
    ]);
}

proptest! {
    #![proptest_config(create_seeded_config(32))]

    /// The oracle writes each directory's rows without partitioning them.
    #[test]
    fn each_directory_equals_the_unpartitioned_output_of_its_rows(
        rows in prop::collection::vec(prop::array::uniform4(0..8usize), 1..30),
        by in prop::sample::select(vec![&[0][..], &[3], &[2, 0], &[1, 2, 3]]),
        format in prop::sample::select(vec!["csv", "tsv", "jsonl"]),
        files in 0..3usize,
        memory in prop::sample::select(vec![0, 5000, 1 << 20]),
    ) {
        let long = "long,".repeat(5000);
        let field = |column: usize, value_index: usize| match value_index {
            0 => Field::NULL,
            7 if !by.contains(&column) => Field::text(long.as_bytes()),
            _ => Field::text(["a", " ", "b,\t", "\"\"c", "d\n", "seventeen-letters", "a"][value_index - 1].as_bytes()),
        };
        let data_columns = || (0..4).filter(|column| !by.contains(column));
        let name = |column: usize| format!("c{column}");

        let mut job = TestJob::new(format);
        job.layout.columns = Some((0..4).map(|column| name(column).as_str().into()).collect());
        job.layout.partition_by = by.iter().copied().map(name).collect();
        job.limits = WriterLimits { task: 0, files, min_fraction: 0.0, memory };
        for rows in rows.chunks(12) {
            let fields = |row: [usize; 4]| (0..4).map(move |column| field(column, row[column]));
            // Rows are written field by field or pre-encoded, depending on their values.
            job.run_task(|out| rows.iter().try_for_each(|&row| {
                out.row().text(b"abandoned");
                if row.iter().sum::<usize>() % 2 == 0 {
                    return out.row().fields(fields(row)).end();
                }
                let mut piece = Buffer::default();
                out.encoder().encode(fields(row), 0, &mut piece)?;
                out.write_encoded(&[&piece])
            })).unwrap();
        }
        let mut actual = BTreeMap::<String, Vec<u8>>::new();
        for (name, bytes) in job.publish_and_read() {
            let header = if format == "jsonl" { 0 } else { 3 * data_columns().count() };
            actual.entry(name.rsplit_once("part-").unwrap().0.into()).or_default().extend(&bytes[header..]);
        }

        let columns: Vec<_> = data_columns().map(|column| name(column).as_str().into()).collect();
        let encoder = mr_core::output::Encoder::new(job.layout.encoding(), &columns);
        let mut expected = BTreeMap::<String, Vec<u8>>::new();
        for row in rows {
            let (mut path, mut line) = (Vec::new(), Buffer::default());
            for &column in by {
                hive::push_directory(&name(column), field(column, row[column]).get(), &mut path).unwrap();
                path.push(b'/');
            }
            encoder.encode_whole(data_columns().map(|column| field(column, row[column])), &mut line).unwrap();
            expected.entry(String::from_utf8(path).unwrap()).or_default().extend(&*line);
        }
        prop_assert!(actual == expected);
    }
}
