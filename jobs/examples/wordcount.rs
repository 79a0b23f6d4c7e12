//! Counts words: `cargo run --example wordcount -- testdata/books`

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values, words};

#[derive(Clone)]
struct WordCount;

impl Mapper for WordCount {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        words(line).try_for_each(|word| out.emit(word, 1))
    }
}

impl Reducer for WordCount {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, word: &str, counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(word, counts.sum::<u64>()))
    }
}

fn job(run: &Run, inputs: Inputs) -> Result {
    let add = |total: &mut u64, count: u64| *total += count;
    Job::new(WordCount).map_combine(run.input(inputs.paths)?, WordCount, add).run(run)?;
    Ok(())
}

fn main() -> std::process::ExitCode {
    mr_runner::main(job)
}
