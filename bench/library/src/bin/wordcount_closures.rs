//! `wordcount.rs` with closures.

use std::process::ExitCode;

use mr_runner::{Inputs, Job, Run, map_fn, reduce_fn, words};

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let split = map_fn(|line: &str, out| words(line).try_for_each(|word| out.emit(word, 1)));
        let add = |total: &mut u64, count| *total += count;
        let sum = reduce_fn(|word: &str, counts, out| out.write(&(word, counts.sum::<u64>())));
        Job::new(sum).map_combine(run.input(inputs.paths)?, split, add).run(run)
    })
}
