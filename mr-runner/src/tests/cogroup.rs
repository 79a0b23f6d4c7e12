//! Compares cogroups and repeated passes with a `BTreeMap` oracle.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use mr_core::{Cogrouped, Emit, Mapper, Output, Reducer, Result, Task, Values};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::oracle::KeyValueMapper;
use super::{TestEnvironment, create_seeded_config};
use crate::task::job::Job;
use crate::testing::{self, Test};
use crate::{map_fn, reduce_fn, signature};

/// Defines a mapper of lines `KEY VALUE`.
macro_rules! define_mapper {
    ($name:ident, $type:ty, |$text:ident| $value:expr) => {
        #[derive(Clone)]
        struct $name;

        impl Mapper for $name {
            type In<'a> = &'a str;
            type Key<'a> = &'a str;
            type Value<'a> = $type;

            fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
                let (key, $text) = line.split_once(' ').unwrap();
                out.emit(key, $value)
            }
        }
    };
}

define_mapper!(TextMapper, &'a str, |text| text);
define_mapper!(BytesMapper, &'a [u8], |text| text.as_bytes());
define_mapper!(JsonMapper, Value, |text| json!({ "text": text }));
define_mapper!(BothSidesMapper, Cogrouped<&'a str, String>, |text| match text.len() % 2 {
    0 => Cogrouped::Left(text),
    _ => Cogrouped::Right(format!("{text};")),
});

/// A call on a stream.
#[derive(Clone, Copy, Debug)]
enum Operation {
    /// Reads this many times.
    Read(usize),
    /// Calls `rewindable` the first time, and `rewind` after that.
    Rewind,
    Drop,
}

/// Operations, each with whether it applies to the right stream.
type Script = [(bool, Operation)];

enum Stream<P, R> {
    Plain(P),
    Rewindable(R),
    Dropped,
}

/// Applies a [`Script`] to two streams, and returns the result of each read. It is a macro, because
/// no trait has the `next` of a borrowed value.
macro_rules! run_script {
    ($script:expr, $streams:expr) => {{
        let (lefts, rights) = $streams;
        let (mut lefts, mut rights) = (Stream::Plain(lefts), Stream::Plain(rights));
        let mut trace = String::new();
        for &(is_right, operation) in $script {
            match is_right {
                false => lefts = run_script!(lefts, operation, trace),
                true => rights = run_script!(rights, operation, trace),
            }
        }
        trace
    }};
    ($stream:ident, $operation:ident, $trace:ident) => {
        match ($operation, $stream) {
            (Operation::Read(count), Stream::Plain(mut values)) => {
                (0..count).for_each(|_| $trace += &format!("{:?}", values.next()));
                Stream::Plain(values)
            }
            (Operation::Rewind, Stream::Plain(values)) => Stream::Rewindable(values.rewindable()),
            (Operation::Read(count), Stream::Rewindable(mut values)) => {
                (0..count).for_each(|_| $trace += &format!("{:?}", values.next()));
                Stream::Rewindable(values)
            }
            (Operation::Rewind, Stream::Rewindable(mut values)) => {
                values.rewind();
                Stream::Rewindable(values)
            }
            (Operation::Drop, _) | (_, Stream::Dropped) => Stream::Dropped,
        }
    };
}

/// The oracle of a stream.
struct VecStream<'v> {
    values: &'v [String],
    index: usize,
}

impl VecStream<'_> {
    fn next(&mut self) -> Option<&String> {
        self.values.get(self.index).inspect(|_| self.index += 1)
    }

    fn rewindable(self) -> Self {
        Self { values: &self.values[self.index..], index: 0 }
    }

    fn rewind(&mut self) {
        self.index = 0;
    }
}

/// Returns the number of scratch files that the task's value buffers have created.
fn count_buffer_files(task: &Task) -> usize {
    ["values-0", "values-1"].into_iter().filter(|name| task.scratch(name).exists()).count()
}

#[derive(Clone)]
struct ScriptReducer<'s, const SORTED: bool>(&'s Script, Task);

impl<const SORTED: bool> Reducer for ScriptReducer<'_, SORTED> {
    type Key<'a> = &'a str;
    type Value<'a> = Cogrouped<&'a str, String>;
    const SORT_VALUES: bool = SORTED;

    fn start(&mut self, task: &Task) -> Result {
        self.1 = task.clone();
        Ok(())
    }

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        let trace = run_script!(self.0, values.split());
        out.count("buffer files", count_buffer_files(&self.1) as u64);
        out.write(&(key, trace))
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        assert_eq!(count_buffer_files(&self.1), 0);
        Ok(())
    }
}

/// The function that adds an input.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Left,
    Right,
    BothSides,
}

/// Runs a [`ScriptReducer`] on `sources`.
fn run_script_job<const SORTED: bool>(
    environment: &TestEnvironment,
    script: &Script,
    sources: &[(Source, PathBuf)],
    partitioning: u8,
) -> u64 {
    let report = environment.run(|run| {
        let mut job = Job::new(ScriptReducer::<SORTED>(script, Task::default()));
        for (source, path) in sources {
            let input = run.input([path])?;
            job = match source {
                Source::Left => job.map_left(input, TextMapper),
                Source::Right => job.map_right(input, KeyValueMapper),
                Source::BothSides => job.map(input, BothSidesMapper),
            };
        }
        match partitioning {
            0 => job,
            1 => job.total_order(),
            _ => job.partitioner(|key: &str, count: usize| key.len() % count),
        }
        .run(run)
        .map(drop)
    });
    report.unwrap().counters.get("buffer files")
}

#[test]
fn any_order_of_reads_agrees_with_a_btree_map() {
    let operation = prop_oneof![
        6 => (1..4usize).prop_map(Operation::Read),
        6 => Just(Operation::Read(50)),
        6 => Just(Operation::Rewind),
        1 => Just(Operation::Drop),
    ];
    let script = prop::collection::vec((any::<bool>(), operation), 0..16);
    let source = prop_oneof![
        3 => Just(Source::Left), 3 => Just(Source::Right), 1 => Just(Source::BothSides)
    ];
    let pairs = prop::collection::vec(("a|a|a|[b-e]{1,3}", "[x-z\x01]{0,3}|v{299,300}"), 0..80);
    let engine = (1..4000usize, 500..9000u64, 1..4usize, any::<bool>(), 0..3u8);
    let spilled_case_count = Cell::new(0);
    type Files = Vec<(Source, Vec<(String, String)>)>;
    let check = |(script, files, engine): (Vec<_>, Files, _)| {
        let (memory, split_size, reducer_count, is_sorted, partitioning) = engine;
        let mut environment = TestEnvironment::new();
        environment.working_memory = Some(memory);
        environment.options.split_size = Some(split_size);
        environment.options.reducers = Some(reducer_count);

        let mut sources = Vec::new();
        for (index, (source, pairs)) in files.iter().enumerate() {
            let lines =
                String::from_iter(pairs.iter().map(|(key, text)| format!("{key} {text}\n")));
            sources.push((*source, environment.write_file(&format!("{index}.txt"), lines)));
        }
        let mut groups = BTreeMap::<&str, [Vec<String>; 2]>::new();
        let (left_files, other_files): (Vec<_>, Vec<_>) =
            files.iter().partition(|(source, _)| *source == Source::Left);
        for (source, pairs) in left_files.into_iter().chain(other_files) {
            for (key, text) in pairs {
                let [lefts, rights] = groups.entry(key).or_default();
                match (source, text.len() % 2) {
                    (Source::Left, _) | (Source::BothSides, 0) => lefts.push(text.clone()),
                    _ => rights.push(format!("{text};")),
                }
            }
        }
        let run_job = if is_sorted { run_script_job::<true> } else { run_script_job::<false> };
        let file_count = run_job(&environment, &script, &sources, partitioning);
        spilled_case_count.update(|count| count + file_count.min(1));

        let expected = groups.iter_mut().map(|(key, sides)| {
            sides.iter_mut().filter(|_| is_sorted).for_each(|values| values.sort());
            let streams = sides.each_ref().map(|values| VecStream { values, index: 0 });
            format!("{key}\t{}", run_script!(&script, <(_, _)>::from(streams)))
        });
        let actual = if partitioning == 1 {
            environment.read_lines()
        } else {
            environment.read_sorted_lines()
        };
        prop_assert_eq!(actual, Vec::from_iter(expected));
        Ok(())
    };
    let strategy = (script, prop::collection::vec((source, pairs), 1..5), engine);
    TestRunner::new(create_seeded_config(96)).run(&strategy, check).unwrap();
    assert!(spilled_case_count.get() >= 24, "{spilled_case_count:?}");
}

#[test]
fn only_unread_left_values_are_buffered() {
    let mut environment = TestEnvironment::new();
    environment.working_memory = Some(1000);
    let path = environment.write_file("in.txt", "key value\n".repeat(500));
    let sources = [(Source::Right, path.clone()), (Source::Left, path)];
    let (read_lefts, read_rights) = ((false, Operation::Read(501)), (true, Operation::Read(501)));
    for (script, expected_file_count) in [
        ([read_lefts, read_rights], 0),
        ([(false, Operation::Drop), read_rights], 0),
        ([read_rights, read_lefts], 1),
    ] {
        let file_count = run_script_job::<false>(&environment, &script, &sources, 0);
        assert_eq!(file_count, expected_file_count, "{script:?}");
    }
}

/// Writes each pair of a left and a right value.
#[derive(Clone)]
struct NestedLoopReducer;

impl Reducer for NestedLoopReducer {
    type Key<'a> = &'a str;
    type Value<'a> = Cogrouped<&'a [u8], Value>;

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        let (mut lefts, rights) = values.split();
        let mut rights = rights.rewindable();
        while let Some(left) = lefts.next() {
            for right in rights.rewind() {
                out.write(&(key, left.escape_ascii().to_string(), right["text"].as_str()))?;
            }
        }
        Ok(())
    }
}

#[test]
fn borrowed_and_self_describing_values_join_under_the_test_harness() {
    let test = Test::new().file("left.txt", "a 1\nb 2\na 3\n").file("right.txt", "a x\nc y\na z\n");
    let outcome = test.check_job(|run, inputs| {
        Job::new(NestedLoopReducer)
            .map_right(run.input([&inputs.paths[1]])?, JsonMapper)
            .map_left(run.input([&inputs.paths[0]])?, BytesMapper)
            .run(run)
            .map(drop)
    });
    let expected = ["a,1,x", "a,1,z", "a,3,x", "a,3,z"];
    assert_eq!(outcome.unwrap().lines().unwrap(), expected);

    let [x, z] = ["x", "z"].map(|text| ("a", Cogrouped::Right(json!({ "text": text }))));
    let pairs = [x, ("a", Cogrouped::Left(&b"1"[..])), z, ("a", Cogrouped::Left(b"3"))];
    assert_eq!(testing::reduce(NestedLoopReducer, &pairs).unwrap().lines().unwrap(), expected);
}

#[derive(Clone)]
struct ConcatSidesReducer;

impl Reducer for ConcatSidesReducer {
    type Key<'a> = &'a str;
    type Value<'a> = Cogrouped<String, String>;

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        let (lefts, rights) = values.split();
        out.write(&(key, String::from_iter(lefts), String::from_iter(rights)))
    }
}

#[test]
fn each_side_has_its_own_combiner() {
    let environment = TestEnvironment::new();
    let path = environment.write_file("in.txt", "a 1\nb 2\na 3\n");
    let append = |total: &mut String, value: String| *total += &value;
    let mark = |total: &mut String, value: String| *total += &format!("+{value}");
    let result = environment.run(|run| {
        Job::new(ConcatSidesReducer)
            .map_combine_right(run.input([&path])?, KeyValueMapper, mark)
            .map_combine_left(run.input([&path])?, KeyValueMapper, append)
            .run(run)
            .map(drop)
    });
    result.unwrap();
    assert_eq!(environment.read_sorted_lines(), ["a\t1;3;\t1;+3;", "b\t2;\t2;"]);
}

#[test]
fn each_side_of_a_chain_has_its_own_combiner() -> Result {
    let outcome = Test::new().file("in.txt", "a 1\nb 2\na 3\n").run(|run, inputs| {
        let append = |total: &mut String, value: String| *total += &value;
        let mark = |total: &mut String, value: String| *total += &format!("+{value}");
        let concat_sides = crate::chain_fn(|key: &str, values, out| {
            let (lefts, rights) = values.split::<String, String>();
            out.emit(key, String::from_iter(lefts) + &String::from_iter(rights))
        });
        let write_text =
            reduce_fn(|key: &str, texts, out| out.write(&(key, texts.collect::<String>())));
        let input = run.input(inputs.paths)?;
        Job::chain(concat_sides)
            .map_combine_right(input.clone(), KeyValueMapper, mark)
            .map_combine_left(input, KeyValueMapper, append)
            .reduce(write_text)
            .run(run)
    })?;
    assert_eq!(outcome.lines()?, ["a,1;3;1;+3;", "b,2;2;"]);
    Ok(())
}

#[test]
fn closures_have_inferred_or_borrowed_side_types() {
    let test = Test::new().file("in.txt", "bb\na\nbb\n");
    let inferred = test.run(|run, inputs| {
        let input = run.input(inputs.paths)?;
        let reducer = reduce_fn(|key: &str, values, out| {
            let (lefts, rights) = values.split();
            out.write(&(key, lefts.count(), rights.last()))
        });
        let job = Job::new(reducer)
            .map_left(input.clone(), map_fn(|line: &str, out| out.emit(line, ())))
            .map_right(input, map_fn(|line: &str, out| out.emit(line, line.to_uppercase())));
        job.run(run).map(drop)
    });
    assert_eq!(inferred.unwrap().lines().unwrap(), ["a,1,A", "bb,2,BB"]);

    let borrowed = test.run(|run, inputs| {
        let input = run.input(inputs.paths)?;
        let signature = signature!((), Cogrouped<&str, usize>).sort_values();
        let reducer = signature.reduce_fn(|(), values, out| {
            let (mut lines, mut lens) = values.split();
            while let (Some(line), Some(len)) = (lines.next(), lens.next()) {
                out.write(&(line, len))?;
            }
            Ok(())
        });
        let lines = signature!(&str => (), &str).map_fn(|line, out| out.emit((), line));
        let lens = map_fn(|line: &str, out| out.emit(&(), line.len()));
        Job::new(reducer).map_right(input.clone(), lens).map_left(input, lines).run(run).map(drop)
    });
    assert_eq!(borrowed.unwrap().lines().unwrap(), ["a,1", "bb,2", "bb,2"]);
}

/// Reads a group twice, and calls a function between the passes. It ignores a short second pass.
#[derive(Clone)]
struct TwoPassReducer<'f>(&'f (dyn Fn(&Task) + Sync), Task);

impl Reducer for TwoPassReducer<'_> {
    type Key<'a> = &'a str;
    type Value<'a> = String;

    fn start(&mut self, task: &Task) -> Result {
        self.1 = task.clone();
        Ok(())
    }

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        let mut values = values.rewindable();
        let max_len = values.by_ref().map(|value| value.len()).max();
        self.0(&self.1);
        let longest = values.rewind().enumerate().filter(|(_, it)| Some(it.len()) == max_len);
        out.write(&(key, format!("{:?}", Vec::from_iter(longest.map(|(index, _)| index)))))
    }
}

fn run_two_passes(environment: &TestEnvironment, between: &(dyn Fn(&Task) + Sync)) -> Result {
    let result = environment.run(|run| {
        let input = run.input([environment.get_path("in.txt")])?;
        let reducer = TwoPassReducer(between, Task::default());
        Job::new(reducer).map(input, KeyValueMapper).reducers(1).run(run).map(drop)
    });
    result.map(drop)
}

#[test]
fn a_group_larger_than_the_memory_budget_is_read_twice() {
    let mut environment = TestEnvironment::new();
    environment.options.memory = Some(20 << 20);
    let get_len = |index| if index % 9999 == 0 { 400_000 } else { 1000 };
    let lines = (0..24_000).map(|index| format!("a {}\n", "x".repeat(get_len(index))));
    environment.write_file("in.txt", String::from_iter(lines) + "b 1\nb 22\n");
    run_two_passes(&environment, &|_| {}).unwrap();
    assert_eq!(environment.read_lines(), ["a\t[0, 9999, 19998]", "b\t[1]"]);
}

#[test]
fn a_scratch_file_error_fails_the_task_although_the_reducer_succeeds() {
    let mut environment = TestEnvironment::new();
    environment.working_memory = Some(1000);
    environment.write_file("in.txt", format!("a 1\n{}", "b value\n".repeat(500)));
    let corrupt_file = |task: &Task| fs::write(task.scratch("values-0"), [0; 100]).unwrap();
    let remove_file = |task: &Task| _ = fs::remove_file(task.scratch("values-0"));
    let block_file = |task: &Task| _ = fs::create_dir(task.scratch("values-0"));
    type InjectFault<'f> = &'f (dyn Fn(&Task) + Sync);
    let faults: [(InjectFault, &str); 3] = [
        (&remove_file, "cannot read"),
        (&block_file, "cannot write"),
        (&|task| _ = (count_buffer_files(task) > 0).then(|| corrupt_file(task)), "corrupt block"),
    ];
    for (fault, expected) in faults {
        let message = run_two_passes(&environment, fault).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("values-0"), "{message}");
    }
}
