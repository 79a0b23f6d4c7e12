//! The same result as `mr wordcount`.

use std::process::ExitCode;

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values};

#[derive(Clone)]
struct Words;

impl Mapper for Words {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        mr_runner::words(line).try_for_each(|word| out.emit(word, 1))
    }
}

#[derive(Clone)]
struct Total;

impl Reducer for Total {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, word: &str, counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(word, counts.sum::<u64>()))
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let add = |total: &mut u64, count| *total += count;
        Job::new(Total).map_combine(run.input(&inputs.paths)?, Words, add).run(run).map(drop)
    })
}
