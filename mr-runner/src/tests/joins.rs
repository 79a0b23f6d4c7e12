//! Tests every join type under every strategy against a nested-loop join.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use mr_core::{Buffer, Counters, Error, Output, Result, Row, key};
use proptest::collection::vec;
use proptest::prelude::{Strategy as Generator, *};
use proptest::sample::select;
use proptest::test_runner::Config;
use walkdir::WalkDir;

use super::{TestEnvironment, create_seeded_config};
use crate::api::run::Run;
use crate::operators::join::options::{How, Strategy, Validate};
use crate::operators::join::{Join, Keys, RawJoiner};

/// The two-column key of each row. A row's index is its id.
type KeyTable = Vec<[Option<u8>; 2]>;
/// A hot key, and the number of shards of each input.
type HotKeyGrid = ([u8; 2], Vec<usize>);

const HOT_KEY: [Option<u8>; 2] = [Some(0), Some(0)];
const KEY_A: [Option<u8>; 2] = [Some(1), Some(0)];
const KEY_B: [Option<u8>; 2] = [Some(1), Some(1)];
const KEY_C: [Option<u8>; 2] = [Some(2), Some(0)];

/// Makes some keys longer than the mapper's marker cache accepts.
fn encode_key(a: &[u8], b: &[u8], encoded: &mut Buffer) -> Result {
    key::encode(&(a, &*b.repeat(if b == b"1" { 300 } else { 1 })), encoded)
}

/// Writes the ids of the joined rows. If the flag is set, it fails once and clears the flag.
#[derive(Clone, Default)]
struct IdJoiner<'t>(Option<&'t AtomicBool>);

impl Keys for IdJoiner<'_> {
    fn split(
        &mut self,
        _: usize,
        row: Row,
        encoded: &mut Buffer,
        id: Option<&mut Buffer>,
    ) -> Result<bool> {
        id.into_iter().for_each(|id| id.append(row.field(2).bytes));
        let (Some(a), Some(b)) = (row.field(0).get(), row.field(1).get()) else { return Ok(false) };
        encode_key(a, b, encoded).map(|()| true)
    }

    fn describe(&self, key: &[u8]) -> String {
        key.escape_ascii().to_string()
    }
}

impl RawJoiner for IdJoiner<'_> {
    fn join(&mut self, ids: &[Option<&[u8]>], out: &mut Output) -> Result {
        if ids[0] == Some(b"99")
            && self.0.is_some_and(|should_fail| should_fail.swap(false, Ordering::Relaxed))
        {
            return Err(Error::new("injected failure"));
        }
        let ids: Vec<_> = ids.iter().map(|id| id.unwrap_or(b"-")).collect();
        out.write(&&*ids.join(&b' '))
    }
}

#[derive(Clone, Debug, Default)]
struct JoinCase {
    tables: Vec<KeyTable>,
    how: How,
    strategy: Strategy,
    salt: Option<usize>,
    hot: Vec<HotKeyGrid>,
    validate: Option<Validate>,
    reducers: Option<usize>,
    split_size: Option<u64>,
    working_memory: Option<usize>,
}

impl JoinCase {
    fn create_environment(&self) -> TestEnvironment {
        let mut environment =
            TestEnvironment { working_memory: self.working_memory, ..TestEnvironment::new() };
        (environment.options.reducers, environment.options.split_size) =
            (self.reducers, self.split_size);
        for (input_index, table) in self.tables.iter().enumerate() {
            let text = |part: Option<u8>| part.map_or(String::new(), |part| part.to_string());
            let is_merge = self.strategy == Strategy::Merge;
            let row = |(id, [a, b]): (usize, &[_; 2])| {
                // A bucket is chosen by the key that `encode_key` derives.
                let b = text(*b).repeat(if is_merge && *b == Some(1) { 300 } else { 1 });
                format!("{},{b},{id}\n", text(*a))
            };
            let rows: String = table.iter().enumerate().map(row).collect();
            environment.write_file(&format!("{input_index}.csv"), format!("a,b,id\n{rows}"));
            // The salt, which a merge does not use, selects an input that has no buckets.
            if is_merge && self.salt != Some(input_index + 1) {
                let bucket_count = self.reducers.unwrap_or(2) * (1 + input_index % 2);
                environment.convert_to_buckets(
                    &format!("{input_index}.csv"),
                    &["a", "b"],
                    bucket_count,
                );
            }
        }
        environment
    }

    fn create_join<'t>(
        &self,
        environment: &TestEnvironment,
        run: &Run,
        ids: IdJoiner<'t>,
    ) -> Result<Join<IdJoiner<'t>>> {
        let input = |input_index| run.input([environment.get_path(&format!("{input_index}.csv"))]);
        let inputs: Vec<_> = (0..self.tables.len()).map(input).collect::<Result<_>>()?;
        let mut join = Join::raw(ids, inputs).how(self.how).using(self.strategy);
        for ([a, b], shard_counts) in &self.hot {
            let mut encoded = Buffer::default();
            encode_key(a.to_string().as_bytes(), b.to_string().as_bytes(), &mut encoded)?;
            join = join.hot_encoded(&encoded, Some(shard_counts));
        }
        if let Some(salt) = self.salt.filter(|_| self.strategy == Strategy::Salted) {
            join = join.salt(salt);
        }
        Ok(self.validate.into_iter().fold(join, Join::validate))
    }

    fn run(&self) -> Result<(Vec<String>, Counters)> {
        let (mut environment, mut rows) = (self.create_environment(), Vec::new());
        (environment.options.output, environment.options.work_dirs) =
            (None, vec![environment.get_path("work")]);
        let report = environment.run(|run| {
            let kept = self.create_join(&environment, run, IdJoiner::default())?.keep(run)?;
            rows = kept.rows.read::<(String,)>()?.into_iter().map(|row| row.0).collect();
            Ok(())
        })?;
        rows.sort();
        Ok((rows, report.counters))
    }

    /// Returns the ids of the rows of `table` that match `key`.
    fn find_matches(&self, table: usize, key: &[Option<u8>; 2]) -> Vec<String> {
        let rows = self.tables[table].iter().enumerate();
        let equal = rows.filter(|(_, other)| *other == key && !key.contains(&None));
        equal.map(|(id, _)| id.to_string()).collect()
    }

    fn compute_nested_loop_join(&self) -> Vec<String> {
        let mut result = Vec::new();
        for (id, key) in self.tables[0].iter().enumerate() {
            let mut rows = vec![id.to_string()];
            for table in 1..self.tables.len() {
                let matches = self.find_matches(table, key);
                let matches = match (self.how, matches.is_empty()) {
                    (How::Left | How::Full | How::Anti, true) | (How::Semi, false) => {
                        vec!["-".into()]
                    }
                    (How::Anti, false) => Vec::new(),
                    _ => matches,
                };
                let extend = |row| matches.iter().map(move |other| format!("{row} {other}"));
                rows = rows.into_iter().flat_map(extend).collect();
            }
            result.extend(rows);
        }
        if matches!(self.how, How::Right | How::Full) {
            let unmatched = self.tables[1]
                .iter()
                .enumerate()
                .filter(|it| self.find_matches(0, it.1).is_empty());
            result.extend(unmatched.map(|(id, _)| format!("- {id}")));
        }
        result.sort();
        result
    }

    fn classify_row(&self, table: usize, key: &[Option<u8>; 2]) -> &'static str {
        let has_match = |table| !self.find_matches(table, key).is_empty();
        let matched = match (self.how, table) {
            (How::Left, 0) => (1..self.tables.len()).any(has_match),
            (How::Left, _) => has_match(0),
            _ => (0..self.tables.len()).all(has_match),
        };
        [["unmatched", "matched"][usize::from(matched)], "null"][usize::from(key.contains(&None))]
    }

    #[track_caller]
    fn check(&self) -> usize {
        let (rows, counters) = self.run().unwrap();
        assert_eq!(rows, self.compute_nested_loop_join(), "{self:?}");
        for ((input_index, table), side) in
            self.tables.iter().enumerate().zip(["left", "right", "input3", "input4"])
        {
            for state in ["matched", "unmatched", "null"] {
                let expected =
                    table.iter().filter(|key| self.classify_row(input_index, key) == state).count();
                let name = format!("join.{side}.{state}");
                assert_eq!(counters.get(&name), expected as u64, "{name} of {self:?}");
            }
        }
        rows.len()
    }

    fn iter_strategies(&self) -> impl Iterator<Item = Self> {
        Strategy::value_variants().iter().map(|&strategy| Self { strategy, ..self.clone() })
    }
}

fn generate_cases(tables: std::ops::Range<usize>, rows: usize) -> impl Generator<Value = JoinCase> {
    let part = |limit| prop::option::weighted(0.9, prop_oneof![Just(0), 0..limit]);
    let table = prop_oneof![1 => Just(Vec::new()), 6 => vec([part(4u8), part(2u8)], 0..rows)];
    let hot = vec(([0..5u8, 0..2u8], vec(1..4usize, 4)), 0..4);
    let sizes = (select(&[None, Some(1), Some(2), Some(7)]), prop::option::of(30..200u64));
    let settings = (prop::option::of(1..5usize), sizes, prop::option::of(Just(64)));
    (vec(table, tables), hot, settings).prop_map(|(tables, hot, (salt, sizes, working_memory))| {
        let (reducers, split_size) = sizes;
        JoinCase { tables, hot, salt, reducers, split_size, working_memory, ..JoinCase::default() }
    })
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 50, ..create_seeded_config(16) })]

    #[test]
    fn two_inputs_join_as_a_nested_loop_does(case in generate_cases(2..3, 30)) {
        for &how in How::value_variants() {
            JoinCase { how, ..case.clone() }.iter_strategies().for_each(|case| _ = case.check());
        }
    }

    #[test]
    fn more_inputs_join_as_a_nested_loop_does(case in generate_cases(3..5, 14)) {
        for how in [How::Inner, How::Left] {
            JoinCase { how, ..case.clone() }.iter_strategies().for_each(|case| _ = case.check());
        }
    }

    #[test]
    fn validation_fails_if_and_only_if_a_key_repeats(
        case in generate_cases(2..3, 5),
        how in select(How::value_variants()),
    ) {
        let has_duplicates = |table: usize| case.tables[table].iter().any(|key| case.find_matches(table, key).len() > 1);
        for (validate, fails) in [
            (Validate::OneToOne, has_duplicates(0) || has_duplicates(1)),
            (Validate::OneToMany, has_duplicates(0)),
            (Validate::ManyToOne, has_duplicates(1)),
        ] {
            for case in (JoinCase { how, validate: Some(validate), ..case.clone() }).iter_strategies() {
                if fails {
                    prop_assert!(case.run().unwrap_err().to_string().contains("`Join::validate` allows one"));
                } else {
                    case.check();
                }
            }
        }
    }
}

/// Checks the row count under every strategy: with `HOT_KEY` sharded on either or both sides, with
/// a hot key that does not occur, and with no hot key.
#[track_caller]
fn assert_rows(left: &[[Option<u8>; 2]], right: &[[Option<u8>; 2]], how: How, expected: usize) {
    let hot_key_lists = [([0, 0], [4, 1]), ([0, 0], [1, 4]), ([0, 0], [2, 2]), ([9, 9], [4, 1])];
    let hot_key_lists = hot_key_lists.map(|(key, shard_counts)| vec![(key, shard_counts.to_vec())]);
    for hot in hot_key_lists.into_iter().chain([Vec::new()]) {
        for reducers in [1, 2, 7].map(Some) {
            let (tables, hot) = (vec![left.to_vec(), right.to_vec()], hot.clone());
            let case =
                JoinCase { tables, how, hot, reducers, salt: Some(4), ..JoinCase::default() };
            case.iter_strategies().for_each(|case| assert_eq!(case.check(), expected));
        }
    }
}

#[test]
fn a_reducer_without_a_left_row_does_not_pad_its_copy_of_the_right_one() {
    assert_rows(&[HOT_KEY], &[HOT_KEY], How::Right, 1);
}

#[test]
fn unmatched_left_rows_are_padded_in_every_cell() {
    assert_rows(&[HOT_KEY; 8], &[KEY_A], How::Left, 8);
}

#[test]
fn full_join_with_an_empty_input_preserves_the_other() {
    assert_rows(&[], &[KEY_A, KEY_B], How::Full, 2);
    assert_rows(&[KEY_A, KEY_B], &[], How::Full, 2);
}

#[test]
fn only_one_copy_of_a_preserved_row_is_padded() {
    assert_rows(&[HOT_KEY], &[], How::Left, 1);
}

#[test]
fn both_inputs_use_the_same_grid_for_a_key() {
    let (tables, reducers) = (vec![vec![HOT_KEY; 1000], vec![HOT_KEY]], Some(4));
    // One row is too few for the right side's sample to list its key.
    let case = JoinCase { tables, reducers, ..JoinCase::default() };
    case.iter_strategies().for_each(|case| assert_eq!(case.check(), 1000));
}

#[test]
fn keys_with_a_null_part_do_not_match() {
    let rows = [[Some(1), None], [Some(1), Some(2)]];
    assert_rows(&rows, &rows, How::Inner, 1);
    assert_rows(&rows, &rows, How::Full, 3);
}

#[test]
fn a_cached_row_is_unmatched_only_if_no_task_matched_it() {
    // The right side is the longer one, and each of its rows has a task of its own.
    let tables = vec![vec![KEY_A, KEY_B], vec![KEY_A, KEY_C, KEY_C]];
    let case = JoinCase { tables, how: How::Left, split_size: Some(1), ..JoinCase::default() };
    for case in case.iter_strategies() {
        assert_eq!(case.run().unwrap().0, ["0 0", "1 -"]);
    }
}

#[test]
fn null_keys_are_not_shuffled() {
    let tables = vec![vec![[None; 2]; 50], vec![[None; 2]; 5]];
    for case in (JoinCase { tables, how: How::Full, ..JoinCase::default() }).iter_strategies() {
        let environment = case.create_environment();
        let report = environment.run(|run| {
            case.create_join(&environment, run, IdJoiner::default())?.run(run).map(drop)
        });
        for step in report.unwrap().steps {
            for (index, phase) in step.phases.iter().enumerate() {
                // A sampling map task sends two totals, whatever it reads.
                let totals = if step.name == "sample" && index == 0 { 2 } else { 0 };
                phase.tasks.iter().for_each(|task| assert_eq!(task.records_out, totals));
            }
        }
        assert_eq!(environment.read_lines().len(), 55);
    }
}

#[test]
fn retried_salted_task_routes_rows_deterministically() {
    let (tables, strategy) = (vec![vec![HOT_KEY; 100], vec![HOT_KEY]], Strategy::Salted);
    let case =
        JoinCase { tables, strategy, salt: Some(4), reducers: Some(4), ..JoinCase::default() };
    let (mut environment, should_fail) = (case.create_environment(), AtomicBool::new(true));
    environment.options.threads = Some(1);
    let attempt = |environment: &TestEnvironment| {
        environment.run(|run| {
            case.create_join(environment, run, IdJoiner(Some(&should_fail)))?.run(run).map(drop)
        })
    };
    assert!(attempt(&environment).unwrap_err().to_string().contains("injected failure"));

    let files: Vec<_> =
        WalkDir::new(environment.get_path(".out.mr-work")).into_iter().flatten().collect();
    let is_commit = |it: &&walkdir::DirEntry| it.path().file_prefix().unwrap() == "reduce";
    assert!(files.iter().filter(is_commit).count() > 0, "no reducer had committed");
    let spills = files.iter().filter(|it| it.path().extension().is_some_and(|it| it == "spill"));
    assert_eq!(spills.map(|spill| fs::remove_file(spill.path()).unwrap()).count(), 2);
    environment.options.resume = true;
    assert_eq!(attempt(&environment).unwrap().counters.get("join.left.matched"), 100);
    assert_eq!(environment.read_sorted_lines(), case.compute_nested_loop_join());
}
