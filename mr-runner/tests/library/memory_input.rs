//! `Run::input_from_rows`.

use std::collections::BTreeMap;

use mr_runner::testing::Test;
use mr_runner::{Error, Job, Join, Joiner, Options, Output, Result, map_fn, run};
use serde::{Deserialize, Serialize};

use crate::{build_options, read_output};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct City {
    id: u32,
    name: Option<String>,
}

fn create_city(id: u32) -> City {
    City { id, name: (id > 0).then(|| format!("city\n{id}")) }
}

#[test]
fn rows_of_any_shape_and_count_read_back() -> Result {
    let test = Test::new().configure(|options| options.read.filter = "id < 0".parse().unwrap());
    test.run(|run, _| {
        for count in [0, 1, 30_000] {
            let cities = Vec::from_iter((0..count).map(create_city));
            assert!(run.input_from_rows(&cities)?.read::<City>()? == cities, "{count}");
        }
        assert_eq!(run.input_from_rows(["", "a\nb"])?.read::<String>()?, ["", "a\nb"]);
        let ragged = [BTreeMap::from([("a", 1)]), BTreeMap::from([("b", 2)])];
        let error = run.input_from_rows(ragged).err().unwrap().to_string();
        assert!(error.starts_with("in-memory rows, row 2: "), "{error}");
        run.write_result(["n"], &[0])
    })
    .map(drop)
}

#[derive(Clone)]
struct CountByCity;

impl Joiner for CountByCity {
    type Left<'a> = (u32, u64);
    type Right<'a> = City;
    type Key<'a> = u32;

    fn left_key(&self, count: &(u32, u64)) -> Option<u32> {
        Some(count.0)
    }

    fn right_key(&self, city: &City) -> Option<u32> {
        Some(city.id)
    }

    fn join(&mut self, count: Option<(u32, u64)>, city: Option<City>, out: &mut Output) -> Result {
        out.write(&(city.and_then(|it| it.name), count.map(|it| it.1)))
    }
}

#[test]
fn rows_feed_joins_and_cached_tables() -> Result {
    let outcome = Test::new().run(|run, _| {
        let cities = run.input_from_rows((0..3).map(create_city))?;
        let by_id = map_fn(|city: &City, out| out.emit(&city.id, city.name.clone()));
        let names = run.cache_table("names", cities.clone(), by_id)?;
        assert_eq!(names.first(2)?, Some(create_city(2).name));
        Join::new(CountByCity, run.input_from_rows([(0, 5), (2, 7), (9, 1)])?, cities)
            .run(run)
            .map(drop)
    })?;
    assert_eq!(outcome.lines()?, [",5", "city\n2,7"]);
    Ok(())
}

#[test]
fn a_resumed_run_repeats_a_job_only_if_its_rows_changed() -> Result {
    for (value, is_resumed, expected) in [(1, true, "n\n2\n"), (4, false, "n\n8\n")] {
        let directory = tempfile::tempdir()?;
        let double = |value: u64, outcome: Result| {
            let resume_key = Some("key".to_owned());
            run(Options { resume: true, resume_key, ..build_options(directory.path()) }, |run| {
                let mapper = map_fn(|n: &u64, out| out.emit(&(), 2 * n));
                Job::map_only()
                    .map(run.input_from_rows([value])?, mapper)
                    .columns(["n"])
                    .run(run)?;
                outcome
            })
        };
        double(1, Err(Error::new("cancelled"))).unwrap_err();
        assert_eq!(double(value, Ok(()))?.steps[0].resumed, is_resumed);
        assert_eq!(read_output(directory.path())?, expected);
    }
    Ok(())
}

#[test]
fn rows_that_change_after_a_deleted_result_are_never_mixed_with_stale_work() -> Result {
    let directory = tempfile::tempdir()?;
    let append_row = |value: u64, outcome: Result| {
        let resume_key = Some("key".to_owned());
        run(Options { resume: true, resume_key, ..build_options(directory.path()) }, |run| {
            let copy = || map_fn(|n: &u64, out| out.emit(&(), *n));
            let first = Job::map_only().map(run.input_from_rows([1])?, copy()).keep(run)?.rows;
            let added = run.input_from_rows([value])?;
            let both = Job::map_only().map(first, copy()).map(added, copy()).keep(run)?.rows;
            Job::map_only().map(both, copy()).columns(["n"]).run(run).and(outcome)
        })
    };
    append_row(2, Err(Error::new("cancelled"))).unwrap_err();
    // The changed step needs `first`, which the first run has deleted.
    let error = append_row(3, Ok(())).unwrap_err().to_string();
    assert!(error.contains("The next run computes it again"), "{error}");
    append_row(3, Ok(()))?;
    assert_eq!(read_output(directory.path())?, "n\n1\n3\n");
    Ok(())
}
