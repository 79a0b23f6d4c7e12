//! Compares job results with a `BTreeMap` oracle.

use std::cell::Cell;
use std::collections::BTreeMap;

use mr_core::{Desc, Emit, Mapper, Output, Reducer, Result, Values};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde::Deserialize;

use super::{TestEnvironment, create_seeded_config};
use crate::report::model::Report;
use crate::task::job::Job;

/// Splits each line at its first space into a key and a value.
#[derive(Clone)]
pub struct KeyValueMapper;

impl Mapper for KeyValueMapper {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = String;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        let (key, value) = line.split_once(' ').unwrap_or((line, ""));
        out.emit(key, format!("{value};"))
    }
}

/// Concatenates values: an associative operation whose result depends on their order.
#[derive(Clone)]
pub struct ConcatReducer<const SORTED: bool>;

impl<const SORTED: bool> Reducer for ConcatReducer<SORTED> {
    type Key<'a> = &'a str;
    type Value<'a> = String;
    const SORT_VALUES: bool = SORTED;

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        out.count("groups", 1);
        out.write(&(key, values.collect::<String>()))
    }
}

fn sum_task_metric(report: &Report, get_metric: fn(&crate::TaskReport) -> u64) -> u64 {
    report.steps.iter().flat_map(|step| &step.phases).flat_map(|p| &p.tasks).map(get_metric).sum()
}

#[test]
fn any_job_agrees_with_a_btree_map() {
    let key = "(|shared/prefix/of/some/length/|k{250})[ab\0\x01é]{0,3}(|x{14}[yz])";
    let files =
        prop::collection::vec(prop::collection::vec((key, "[a-c]{0,3}|v{300}"), 0..60), 1..4);
    let engine =
        (1..4000usize, 200..5000u64, prop::option::of(1..8usize), any::<[bool; 2]>(), 0..3);
    let (spills, passes) = (Cell::new(0), Cell::new(0));
    let check = |(files, engine): (Vec<Vec<(String, String)>>, _)| {
        let (memory, split_size, reducers, [ordered, compressed], kind) = engine;
        let mut environment = TestEnvironment::new();
        environment.working_memory = Some(memory);
        (environment.options.split_size, environment.options.reducers) =
            (Some(split_size), reducers);
        environment.options.compress_spills = compressed;
        let mut groups = BTreeMap::<&str, Vec<String>>::new();
        for (index, pairs) in files.iter().enumerate() {
            let lines = pairs.iter().map(|(key, value)| format!("{key} {value}\n"));
            environment.write_file(&format!("in/{index}"), lines.collect::<String>());
            for (key, value) in pairs {
                groups.entry(key).or_default().push(format!("{value};"));
            }
        }
        if kind == 2 {
            groups.values_mut().for_each(|values| values.sort());
        }

        let report = environment.run(|run| {
            fn run_job<R: Reducer>(job: Job<R>, ordered: bool, run: &crate::Run) -> Result {
                if ordered { job.total_order() } else { job }.run(run).map(drop)
            }
            let input = run.input([environment.get_path("in")])?;
            let append = |total: &mut String, value: String| *total += &value;
            match kind {
                0 => run_job(
                    Job::new(ConcatReducer::<false>).map(input, KeyValueMapper),
                    ordered,
                    run,
                ),
                1 => run_job(
                    Job::new(ConcatReducer::<false>).map_combine(input, KeyValueMapper, append),
                    ordered,
                    run,
                ),
                _ => run_job(
                    Job::new(ConcatReducer::<true>).map(input, KeyValueMapper),
                    ordered,
                    run,
                ),
            }
        });
        let report = report.unwrap();
        let mut expected: Vec<_> =
            groups.iter().map(|(k, v)| format!("{k}\t{}", v.concat())).collect();
        if ordered {
            prop_assert_eq!(environment.read_lines(), expected);
        } else {
            expected.sort();
            prop_assert_eq!(environment.read_sorted_lines(), expected);
        }
        prop_assert_eq!(report.counters.get("groups"), groups.len() as u64);
        spills.set(spills.get() + sum_task_metric(&report, |task| task.spills.saturating_sub(1)));
        passes.set(passes.get() + sum_task_metric(&report, |task| task.merge_passes));
        Ok(())
    };
    TestRunner::new(create_seeded_config(96)).run(&(files, engine), check).unwrap();
    assert!(spills.get() > 500 && passes.get() > 500, "{spills:?} spills, {passes:?} passes");
}

#[test]
fn values_arrive_in_the_order_of_inputs_paths_and_offsets() {
    let mut environment = TestEnvironment::new();
    let second_input = environment.write_file("0", "k 5\n");
    for (name, text) in [("in/b", "k 3\n"), ("in/a", "k 1\nk 2\n"), ("in/c/a", "k 4\n")] {
        environment.write_file(name, text);
    }
    for split_size in [None, Some(1), Some(5)] {
        environment.options.split_size = split_size;
        let job = |run: &crate::Run| {
            let job = Job::new(ConcatReducer::<false>)
                .map(run.input([environment.get_path("in")])?, KeyValueMapper);
            job.map(run.input([&second_input])?, KeyValueMapper).run(run).map(drop)
        };
        environment.run(job).unwrap();
        assert_eq!(environment.read_lines(), ["k\t1;2;3;4;5;"]);
    }
}

#[test]
fn a_mean_is_the_same_however_often_the_combiner_ran() {
    #[derive(Clone)]
    struct Mean;
    impl Mapper for Mean {
        type In<'a> = &'a str;
        type Key<'a> = ();
        type Value<'a> = (u64, u64);
        fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
            out.emit((), (line.parse()?, 1))
        }
    }
    impl Reducer for Mean {
        type Key<'a> = ();
        type Value<'a> = (u64, u64);
        fn reduce(&mut self, (): (), parts: Values<Self>, out: &mut Output) -> Result {
            let (sum, count) = parts.fold((0, 0), |(a, b), (c, d)| (a + c, b + d));
            out.write(&(sum / count))
        }
    }
    let mut environment = TestEnvironment::new();
    let path = environment.write_file("in", "1\n2\n6\n");
    for (split_size, shuffled) in [(2, 3), (4, 2), (6, 1)] {
        environment.options.split_size = Some(split_size);
        let add = |total: &mut (u64, u64), (sum, count)| *total = (total.0 + sum, total.1 + count);
        let job =
            |run: &crate::Run| Job::new(Mean).map_combine(run.input([&path])?, Mean, add).run(run);
        let report = environment.run(|run| job(run).map(drop)).unwrap();
        assert_eq!(environment.read_lines(), ["3"]);
        assert_eq!(sum_task_metric(&report, |task| task.records_out), shuffled);
    }
}

#[test]
fn equal_floats_form_one_group() {
    #[derive(Clone)]
    struct FloatKeys;
    impl Mapper for FloatKeys {
        type In<'a> = &'a str;
        type Key<'a> = f64;
        type Value<'a> = ();
        fn map(&mut self, _: &str, out: &mut impl Emit<Self>) -> Result {
            let other_nan = f64::from_bits(0xfff8_0000_0000_0007);
            [0.0, -0.0, f64::NAN, other_nan, -1.5].into_iter().try_for_each(|key| out.emit(key, ()))
        }
    }
    impl Reducer for FloatKeys {
        type Key<'a> = f64;
        type Value<'a> = ();
        fn reduce(&mut self, key: f64, values: Values<Self>, out: &mut Output) -> Result {
            out.write(&(key.to_string(), values.count()))
        }
    }
    let environment = TestEnvironment::new();
    let path = environment.write_file("in", "once");
    environment
        .run(|run| Job::new(FloatKeys).map(run.input([&path])?, FloatKeys).run(run).map(drop))
        .unwrap();
    assert_eq!(environment.read_lines(), ["-1.5\t1", "0\t2", "NaN\t2"]);
}

#[test]
fn secondary_sort_borrows_values_and_skips_unread_ones() {
    #[derive(Clone)]
    struct MaxValue;
    impl Mapper for MaxValue {
        type In<'a> = &'a str;
        type Key<'a> = &'a str;
        type Value<'a> = Desc<&'a str>;
        fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
            out.emit(&line[..1], Desc(line))
        }
    }
    impl Reducer for MaxValue {
        type Key<'a> = &'a str;
        type Value<'a> = Desc<&'a str>;
        const SORT_VALUES: bool = true;
        fn reduce(&mut self, _: &str, mut values: Values<Self>, out: &mut Output) -> Result {
            out.write(&Values::next(&mut values).unwrap().0)
        }
    }
    let environment = TestEnvironment::new();
    let path = environment.write_file("in", "ant\nbee\napp\napple\nbat\n");
    environment
        .run(|run| Job::new(MaxValue).map(run.input([&path])?, MaxValue).run(run).map(drop))
        .unwrap();
    assert_eq!(environment.read_lines(), ["apple", "bee"]);
}

#[test]
fn a_total_order_is_balanced_on_sorted_and_on_repetitive_input() {
    let sorted = (0..80_000).map(|n| format!("{n:09}\n"));
    let half_equal = (0..80_000).map(|n| format!("{:09}\n", n % 2 * n));
    for (text, max_rows) in [(sorted.collect::<String>(), 25_000), (half_equal.collect(), 16_000)] {
        let mut environment = TestEnvironment::new();
        environment.options.reducers = Some(4);
        let path = environment.write_file("in", text);
        let job = |run: &crate::Run| {
            Job::new(ConcatReducer::<false>)
                .map(run.input([&path])?, KeyValueMapper)
                .total_order()
                .run(run)
        };
        let report = environment.run(|run| job(run).map(drop)).unwrap();
        let sampled = report.steps[0].phase("sample").unwrap().tasks.iter().map(|t| t.records_in);
        assert!(sampled.sum::<u64>() < 60_000);
        assert!(environment.read_lines().is_sorted());
        let rows: Vec<_> =
            environment.read_parts().iter().map(|part| part.lines().count()).collect();
        assert!(rows.len() == 4 && rows.iter().all(|&rows| rows < max_rows), "{rows:?}");
    }
}

#[test]
fn custom_partitioner_assigns_partitions() {
    let mut environment = TestEnvironment::new();
    environment.options.reducers = Some(3);
    let path = environment.write_file("in", "ccc\na\nbb\nd\n");
    let job = |offset: usize| {
        environment.run(|run| {
            let by_length = move |key: &str, _: usize| key.len() - offset;
            let job = Job::new(ConcatReducer::<false>).map(run.input([&path])?, KeyValueMapper);
            job.partitioner(by_length).run(run).map(drop)
        })
    };
    job(1).unwrap();
    assert_eq!(environment.read_parts(), ["a\t;\nd\t;\n", "bb\t;\n", "ccc\t;\n"]);
    assert!(job(0).unwrap_err().to_string().contains("returned partition 3"));
}

/// Writes each record with its offset.
#[derive(Clone)]
struct OffsetMapper;

impl Mapper for OffsetMapper {
    type In<'a> = &'a str;
    type Key<'a> = u64;
    type Value<'a> = &'a str;

    fn start(&mut self, task: &crate::Task) -> Result {
        assert!(task.index < task.count);
        std::fs::create_dir(task.scratch("own"))?;
        Ok(())
    }

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        out.emit(out.position().offset, line)
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        out.count("finished", 1);
        Ok(())
    }
}

#[test]
fn lines_are_read_once_at_every_split_size() {
    let long = "x".repeat(100);
    let cases = [
        ("a\r\nb\r\n\r\nc", vec!["0\ta".into(), "3\tb".into(), "6\t".into(), "8\tc".into()]),
        (&long, vec![format!("0\t{long}")]),
    ];
    for (text, expected) in cases {
        let mut environment = TestEnvironment::new();
        let path = environment.write_file("in", text);
        for split_size in 1..=text.len() {
            environment.options.split_size = Some(split_size as u64);
            let job =
                |run: &crate::Run| Job::map_only().map(run.input([&path])?, OffsetMapper).run(run);
            let report = environment.run(|run| job(run).map(drop)).unwrap();
            assert_eq!(environment.read_lines(), expected);
            assert_eq!(report.counters.get("finished"), text.len().div_ceil(split_size) as u64);
        }
    }
}

#[test]
fn misaligned_speculative_csv_split_does_not_affect_the_output() {
    #[derive(Deserialize)]
    struct Id {
        id: u32,
    }
    #[derive(Clone)]
    struct IdMapper;
    impl Mapper for IdMapper {
        type In<'a> = Id;
        type Key<'a> = u32;
        type Value<'a> = ();
        fn map(&mut self, Id { id }: Id, out: &mut impl Emit<Self>) -> Result {
            assert_ne!(id, 3, "only a misaligned split reads this id");
            out.count("rows", 1);
            out.emit(id, ())
        }
    }
    let tail = "1,\"x\n2,y\n3,z\"\n4,w\n";
    // In the second case, the quoted newline is beyond the sample that the sniffer reads.
    let padding = format!("0,{}\n", "p".repeat(300_000));
    for (padding, rows) in [("", vec!["1", "4"]), (&padding, vec!["0", "1", "4"])] {
        let mut environment = TestEnvironment::new();
        let text = format!("id,t\n{padding}{tail}");
        let path = environment.write_file("in.csv", &text);
        for split_size in padding.len() + 1..=text.len() {
            environment.options.split_size = Some(split_size as u64);
            let job =
                |run: &crate::Run| Job::map_only().map(run.input([&path])?, IdMapper).run(run);
            let report = environment.run(|run| job(run).map(drop)).unwrap();
            assert_eq!(environment.read_lines(), rows);
            assert_eq!(report.counters.get("rows"), rows.len() as u64);
        }
    }
}

#[test]
fn pipeline_reads_intermediate_results_and_removes_them() {
    let environment = TestEnvironment::new();
    let path = environment.write_file("in", "b 1\na 2\nb 3\n");
    #[derive(Clone)]
    struct SwapMapper;
    impl Mapper for SwapMapper {
        type In<'a> = (&'a str, &'a str);
        type Key<'a> = &'a str;
        type Value<'a> = &'a str;
        fn map(&mut self, (key, value): (&str, &str), out: &mut impl Emit<Self>) -> Result {
            out.emit(value, key)
        }
    }
    let jobs = |run: &crate::Run| {
        let kept =
            Job::new(ConcatReducer::<false>).map(run.input([&path])?, KeyValueMapper).keep(run)?;
        let rows: Vec<(String, String)> = kept.rows.read()?;
        assert_eq!(rows, [("a".into(), "2;".into()), ("b".into(), "1;3;".into())]);
        let job = Job::map_only().map(kept.rows, SwapMapper);
        job.output_format(mr_core::format::get_output_format("lines")?).run(run).map(drop)
    };
    environment.run(jobs).unwrap();
    assert_eq!(environment.read_lines(), ["2;\ta", "1;3;\tb"]);
    assert_eq!(std::fs::read_dir(environment.get_path("")).unwrap().count(), 2);
}
