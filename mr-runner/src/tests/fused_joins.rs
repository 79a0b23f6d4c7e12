//! Tests joins that feed a reducer against a nested-loop join and a group-by in a `BTreeMap`.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use proptest::collection::vec;
use proptest::prelude::{Strategy as Generator, *};
use proptest::sample::select;
use proptest::test_runner::Config;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{TestEnvironment, create_seeded_config};
use crate::{
    Chained, ChainedJob, ChainedReducer, Emit, Error, How, Join, Joiner, Mapper, Output, Reducer,
    Report, Result, Run, Strategy, Task, Typed, Values,
};

const HOT_KEY: u8 = 0;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    key: Option<u8>,
    id: u32,
}

#[derive(Clone)]
struct ByKey;

impl Joiner for ByKey {
    type Left<'a> = Entry;
    type Right<'a> = Entry;
    type Key<'a> = u8;

    fn left_key(&self, left: &Entry) -> Option<u8> {
        left.key
    }

    fn right_key(&self, right: &Entry) -> Option<u8> {
        right.key
    }
}

fn format_row(left: Option<Entry>, right: Option<Entry>) -> String {
    [left, right].map(|side| side.map_or("-".into(), |entry| entry.id.to_string())).join(":")
}

fn list_row(left: Option<Entry>, right: Option<Entry>) -> Result<Vec<String>> {
    Ok(vec![format_row(left, right)])
}

fn append_rows(total: &mut Vec<String>, mut rows: Vec<String>) {
    total.append(&mut rows);
}

fn get_other_key(left: Option<Entry>) -> Option<u8> {
    left.map(|entry| (entry.id % 3) as u8)
}

#[derive(Clone)]
struct OtherKeyMapper;

impl Mapper for OtherKeyMapper {
    type In<'a> = (Option<Entry>, Option<Entry>);
    type Key<'a> = Option<u8>;
    type Value<'a> = Vec<String>;

    fn map(&mut self, (left, right): Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        out.emit(get_other_key(left), list_row(left, right)?)
    }
}

/// Regroups the rows by the parity of their key.
#[derive(Clone)]
struct ParityReducer;

impl ChainedReducer for ParityReducer {
    type Key<'a> = Option<u8>;
    type Value<'a> = Vec<String>;
    type NextKey<'a> = Option<u8>;
    type NextValue<'a> = Vec<String>;

    fn reduce(
        &mut self,
        key: Option<u8>,
        mut lists: Values<Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        lists.try_for_each(|rows| out.emit(key.map(|key| key % 2), rows))
    }
}

/// Writes each group's sorted rows. If the flag is set, it fails on the NULL key and clears the flag.
#[derive(Clone, Default)]
struct ListReducer<'t, const SORT_VALUES: bool>(Option<&'t AtomicBool>);

impl<const SORT_VALUES: bool> Reducer for ListReducer<'_, SORT_VALUES> {
    type Key<'a> = Option<u8>;
    type Value<'a> = Vec<String>;

    const SORT_VALUES: bool = SORT_VALUES;

    fn reduce(&mut self, key: Option<u8>, lists: Values<Self>, out: &mut Output) -> Result {
        if key.is_none() && self.0.is_some_and(|flag| flag.swap(false, Ordering::Relaxed)) {
            return Err(Error::new("injected failure"));
        }
        let mut rows: Vec<_> = lists.flatten().collect();
        if !SORT_VALUES {
            rows.sort();
        }
        out.write(&format!("{key:?} {}", rows.join(" ")))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Grouping {
    #[default]
    SameKey,
    SameKeyCombined,
    SameKeySorted,
    SameKeyThenParity,
    OtherKey,
    OtherKeyCombined,
}

#[derive(Clone, Debug, Default)]
struct FusedCase {
    /// The key of each left and right row. A row's index is its id.
    tables: [Vec<Option<u8>>; 2],
    how: How,
    strategy: Strategy,
    grouping: Grouping,
    reducers: Option<usize>,
    split_size: Option<u64>,
    working_memory: Option<usize>,
}

impl FusedCase {
    fn create_environment(&self) -> TestEnvironment {
        let mut environment =
            TestEnvironment { working_memory: self.working_memory, ..TestEnvironment::new() };
        (environment.options.reducers, environment.options.split_size) =
            (self.reducers, self.split_size);
        for (name, keys) in ["left.csv", "right.csv"].into_iter().zip(&self.tables) {
            let format_line = |(id, key): (usize, &Option<u8>)| {
                format!("{},{id}\n", key.map_or_default(|key| key.to_string()))
            };
            let lines: String = keys.iter().enumerate().map(format_line).collect();
            environment.write_file(name, format!("key,id\n{lines}"));
        }
        environment
    }

    fn create_join<J>(
        &self,
        environment: &TestEnvironment,
        run: &Run,
        joiner: J,
    ) -> Result<Join<Typed<J>>>
    where
        J: for<'a> Joiner<Key<'a> = u8>,
    {
        let open = |name| run.input([environment.get_path(name)]);
        let join = Join::new(joiner, open("left.csv")?, open("right.csv")?);
        let join = join.how(self.how).using(self.strategy);
        match self.strategy {
            Strategy::Skewed => join.hot(HOT_KEY),
            Strategy::Salted => Ok(join.salt(3)),
            _ => Ok(join),
        }
    }

    fn create_job<'t>(
        &self,
        environment: &TestEnvironment,
        run: &Run,
        should_fail: Option<&'t AtomicBool>,
    ) -> Result<ChainedJob<'t>> {
        let (join, list) =
            (self.create_join(environment, run, ByKey)?, ListReducer::<false>(should_fail));
        let job = match self.grouping {
            Grouping::SameKey => join.map_values(list_row).reduce(list),
            Grouping::SameKeyCombined => {
                join.map_values(list_row).combine(append_rows).reduce(list)
            }
            Grouping::SameKeySorted => join.map_values(list_row).reduce(ListReducer::<true>(None)),
            Grouping::SameKeyThenParity => {
                join.map_values(list_row).chain(ParityReducer).combine(append_rows).reduce(list)
            }
            Grouping::OtherKey => join.map(OtherKeyMapper).reduce(list),
            Grouping::OtherKeyCombined => {
                join.map(OtherKeyMapper).combine(append_rows).reduce(list)
            }
        };
        Ok(job.output_format(crate::output_format("lines")?))
    }

    fn compute_nested_loop_join(&self) -> Vec<(Option<Entry>, Option<Entry>)> {
        let [left_rows, right_rows] = self
            .tables
            .each_ref()
            .map(|keys| Vec::from_iter(keys.iter().zip(0..).map(|(&key, id)| Entry { key, id })));
        let is_match = |left: &Entry, right: &Entry| left.key.is_some() && left.key == right.key;
        let mut rows = Vec::new();
        for left in &left_rows {
            let matches = Vec::from_iter(right_rows.iter().filter(|right| is_match(left, right)));
            match (self.how, matches.is_empty()) {
                (How::Left | How::Full | How::Anti, true) | (How::Semi, false) => {
                    rows.push((Some(*left), None));
                }
                (How::Anti, false) => {}
                _ => rows.extend(matches.into_iter().map(|right| (Some(*left), Some(*right)))),
            }
        }
        for right in right_rows.iter().filter(|_| matches!(self.how, How::Right | How::Full)) {
            if !left_rows.iter().any(|left| is_match(left, right)) {
                rows.push((None, Some(*right)));
            }
        }
        rows
    }

    fn compute_expected_lines(&self) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (left, right) in self.compute_nested_loop_join() {
            let join_key = left.or(right).unwrap().key;
            let key = match self.grouping {
                Grouping::OtherKey | Grouping::OtherKeyCombined => get_other_key(left),
                Grouping::SameKeyThenParity => join_key.map(|key| key % 2),
                _ => join_key,
            };
            groups.entry(format!("{key:?}")).or_default().push(format_row(left, right));
        }
        groups.values_mut().for_each(|rows| rows.sort());
        groups.into_iter().map(|(key, rows)| format!("{key} {}", rows.join(" "))).collect()
    }

    #[track_caller]
    fn check(&self) -> Report {
        let environment = self.create_environment();
        let report =
            environment.run(|run| self.create_job(&environment, run, None)?.run(run).map(drop));
        let report = report.unwrap_or_else(|error| panic!("{error}: {self:?}"));
        assert_eq!(environment.read_sorted_lines(), self.compute_expected_lines(), "{self:?}");
        report
    }
}

/// A merge needs bucketed input. `buckets.rs` tests it.
fn list_strategies() -> impl Iterator<Item = &'static Strategy> {
    Strategy::value_variants().iter().filter(|&&it| it != Strategy::Merge)
}

fn generate_cases() -> impl Generator<Value = FusedCase> {
    let table = || vec(prop::option::weighted(0.9, prop_oneof![Just(HOT_KEY), 0..8u8]), 0..24);
    let sizes = (select(&[None, Some(2), Some(3)]), prop::option::of(60..200u64));
    let working_memory = select(&[None, Some(64), Some(2000)]);
    ([table(), table()], sizes, working_memory).prop_map(
        |(tables, (reducers, split_size), working_memory)| FusedCase {
            tables,
            reducers,
            split_size,
            working_memory,
            ..FusedCase::default()
        },
    )
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 20, ..create_seeded_config(3) })]

    #[test]
    fn every_join_type_and_strategy_groups_as_the_oracle_does(case in generate_cases()) {
        use Grouping::*;
        for &how in How::value_variants() {
            for &strategy in list_strategies() {
                for grouping in
                    [SameKey, SameKeyCombined, SameKeySorted, SameKeyThenParity, OtherKey, OtherKeyCombined]
                {
                    FusedCase { how, strategy, grouping, ..case.clone() }.check();
                }
            }
        }
    }
}

/// A left join with 40 rows of the hot key, 7 of the NULL key, and 2 of each of 50 other keys.
fn create_skewed_case(strategy: Strategy) -> FusedCase {
    let other_keys = (1..=50).flat_map(|key| [Some(key); 2]);
    let left = [Some(HOT_KEY); 40].into_iter().chain([None; 7]).chain(other_keys).collect();
    let tables = [left, (0..45).map(Some).collect()];
    FusedCase { tables, how: How::Left, strategy, reducers: Some(4), ..FusedCase::default() }
}

/// Returns the number of records that a phase of the last step read.
fn count_records(report: &Report, phase_index: usize) -> u64 {
    report.steps.last().unwrap().phases[phase_index].tasks.iter().map(|task| task.records_in).sum()
}

fn count_reshuffled_records(report: &Report) -> u64 {
    count_records(report, 2)
}

#[test]
fn only_hot_salted_and_null_keys_are_shuffled_again() {
    for (strategy, expected) in
        [(Strategy::Repartition, 7), (Strategy::Skewed, 7 + 40), (Strategy::Salted, 7 + 40 + 100)]
    {
        let report = create_skewed_case(strategy).check();
        assert_eq!(count_reshuffled_records(&report), expected, "{strategy}");
        assert_eq!(report.steps.len(), 1);
    }
}

#[test]
fn a_broadcast_join_shuffles_only_combined_values() {
    let grouping = Grouping::SameKeyCombined;
    let report = FusedCase { grouping, ..create_skewed_case(Strategy::Replicated) }.check();
    assert_eq!(count_reshuffled_records(&report), 52);
    // The first shuffle has only the bitmap of the cached table.
    assert_eq!(count_records(&report, 1), 1);
}

#[test]
fn a_group_that_exceeds_the_buffer_is_shuffled() {
    for grouping in [Grouping::SameKey, Grouping::SameKeySorted] {
        let (case, working_memory) = (create_skewed_case(Strategy::Repartition), Some(4000));
        let report = FusedCase { grouping, working_memory, ..case }.check();
        assert_eq!(count_reshuffled_records(&report), 7 + 40);
    }
}

#[test]
fn a_fixed_reducer_count_shuffles_every_key() {
    let case = create_skewed_case(Strategy::Repartition);
    let environment = case.create_environment();
    let run_with = |count| {
        environment
            .run(|run| case.create_job(&environment, run, None)?.reducers(count).run(run).map(drop))
    };
    assert_eq!(count_reshuffled_records(&run_with(1).unwrap()), 147);
    assert_eq!(environment.read_parts().len(), 1);
    assert_eq!(environment.read_sorted_lines(), case.compute_expected_lines());
    assert!(run_with(0).unwrap_err().to_string().contains("1 to 65536 reducers"));
}

/// The first run shuffles a large group again, and commits its reducer. The second has the memory
/// to reduce that group in the join's task, and must not publish both rows.
#[test]
fn a_rerun_with_more_memory_does_not_duplicate_a_group() {
    for is_shuffled_first in [true, false] {
        let case = create_skewed_case(Strategy::Repartition);
        let (mut environment, should_fail) = (case.create_environment(), AtomicBool::new(false));
        let get_memory = |is_shuffled: bool| is_shuffled.then_some(4000);
        environment.working_memory = get_memory(is_shuffled_first);
        // With one thread, the longer task of the large group commits before that of the NULL key.
        environment.options.threads = Some(1);
        should_fail.store(true, Ordering::Relaxed);
        let attempt = |environment: &TestEnvironment| {
            environment.run(|run| {
                case.create_job(environment, run, Some(&should_fail))?.run(run).map(drop)
            })
        };
        assert!(attempt(&environment).unwrap_err().to_string().contains("injected failure"));

        let work_directory = WalkDir::new(environment.get_path(".out.mr-work"));
        let paths = Vec::from_iter(work_directory.into_iter().flatten().map(|it| it.into_path()));
        for task_index in 0..4 {
            let record = paths.iter().find(|it| it.ends_with(format!("reduce.{task_index}.json")));
            fs::remove_file(record.unwrap()).unwrap();
        }
        (environment.working_memory, environment.options.resume) =
            (get_memory(!is_shuffled_first), true);
        attempt(&environment).unwrap();
        assert_eq!(environment.read_sorted_lines(), case.compute_expected_lines());
    }
}

#[test]
fn the_default_row_has_the_fields_of_both_records() {
    let tables = [vec![Some(1), None], vec![Some(2), Some(1)]];
    let case = FusedCase { tables, how: How::Full, ..FusedCase::default() };
    let environment = case.create_environment();
    environment.run(|run| case.create_join(&environment, run, ByKey)?.run(run).map(drop)).unwrap();
    let mut lines = environment.read_sorted_lines();
    lines.dedup();
    assert_eq!(lines, [",,2,0", ",1,,", "1,0,1,1", "key,id,key_right,id_right"]);
}

/// Counts the rows of its task, and writes the count to a named output.
#[derive(Clone, Default)]
struct CountingJoiner {
    row_count: Option<u64>,
}

impl Joiner for CountingJoiner {
    type Left<'a> = Entry;
    type Right<'a> = Entry;
    type Key<'a> = u8;

    fn left_key(&self, left: &Entry) -> Option<u8> {
        left.key
    }

    fn right_key(&self, right: &Entry) -> Option<u8> {
        right.key
    }

    fn start(&mut self, task: &Task) -> Result {
        assert!(task.memory > 0);
        assert_eq!(self.row_count.replace(0), None);
        Ok(())
    }

    fn join(&mut self, _: Option<Entry>, _: Option<Entry>, _: &mut Output) -> Result {
        *self.row_count.as_mut().unwrap() += 1;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        out.named("counts")?.write(&(self.row_count.unwrap(),))
    }
}

#[test]
fn start_and_finish_enclose_every_row_of_a_join() {
    for &strategy in list_strategies() {
        let mut case = FusedCase { how: How::Full, ..create_skewed_case(strategy) };
        case.tables[1].extend([None, Some(99)]);
        let mut environment = case.create_environment();
        (environment.options.output, environment.options.work_dirs) =
            (None, vec![environment.get_path("work")]);
        let report = environment.run(|run| {
            let join = case.create_join(&environment, run, CountingJoiner::default())?;
            let kept = join.name("count").reserve_memory(0.1).named_output("counts").keep(run)?;
            let counts = kept.named("counts")?.read::<(u64,)>()?;
            assert_eq!(counts.iter().map(|row| row.0).sum::<u64>(), 149, "{strategy}");
            Ok(())
        });
        assert_eq!(report.unwrap().steps.last().unwrap().name, "count");
    }
}
