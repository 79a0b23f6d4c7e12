//! The output format of a job or join that reads an intermediate result.

use std::fs;

use mr_core::{Emit, Mapper, Output, Result};

use crate::api::run::Run;
use crate::operators::join::Join;
use crate::operators::join::typed::Joiner;
use crate::plan::input::Input;
use crate::task::job::Job;
use crate::testing::Test;

#[derive(Clone)]
struct Identity;

impl Mapper for Identity {
    type In<'a> = (u8, u8);
    type Key<'a> = u8;
    type Value<'a> = u8;

    fn map(&mut self, (key, value): (u8, u8), out: &mut impl Emit<Self>) -> Result {
        out.emit(key, value)
    }
}

impl Joiner for Identity {
    type Left<'a> = (u8, u8);
    type Right<'a> = (u8, u8);
    type Key<'a> = u8;

    fn left_key(&self, left: &(u8, u8)) -> Option<u8> {
        Some(left.0)
    }

    fn right_key(&self, right: &(u8, u8)) -> Option<u8> {
        Some(right.0)
    }

    fn join(&mut self, left: Option<(u8, u8)>, _: Option<(u8, u8)>, out: &mut Output) -> Result {
        out.write(&left.unwrap())
    }
}

#[test]
fn last_step_of_a_pipeline_defaults_to_csv() -> Result {
    let job = |run: &Run, rows| Job::map_only().map(rows, Identity).columns(["k", "v"]).run(run);
    let join = |run: &Run, rows: Input| {
        Join::new(Identity, rows.clone(), rows).columns(["k", "v"]).run(run)
    };
    let test = Test::new().file("a.tsv", "a\tb\n1\t2\n").configure(|it| it.write.format = None);
    for run_last_step in [job, join] {
        let outcome = test.run(|run, inputs| {
            let kept = Job::map_only().map(run.input(inputs.paths)?, Identity).keep(run)?;
            run_last_step(run, kept.rows).map(drop)
        })?;
        assert_eq!(fs::read_to_string(outcome.path().join("part-00000.csv"))?, "k,v\n1,2\n");
    }
    Ok(())
}
