//! A word count whose tasks a test can block.
//!
//! At a line `hold PATH`, the first attempt writes its process id to that file, and waits while
//! the file is there. Each map task records in `copies` which copy of a cached file it read.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::Duration;

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Task, Values, words};

#[derive(Clone)]
struct Words<'c> {
    cached: &'c Path,
}

impl Mapper for Words<'_> {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn start(&mut self, _: &Task) -> Result {
        let copy = fs::metadata(self.cached)?;
        let line = format!("{}-{}{:09}\n", copy.ino(), copy.mtime(), copy.mtime_nsec());
        Ok(File::options().create(true).append(true).open("copies")?.write_all(line.as_bytes())?)
    }

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        out.count("lines", 1);
        match line.split_once(' ') {
            Some(("hold", path)) => hold(path.as_ref()),
            Some(("panic", message)) => panic!("{message}"),
            _ => words(line).try_for_each(|word| out.emit(word, 1)),
        }
    }
}

fn hold(path: &Path) -> Result {
    if let Ok(mut file) = File::create_new(path) {
        file.write_all(process::id().to_string().as_bytes())?;
        while path.exists() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Total;

impl Reducer for Total {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, word: &str, counts: Values<Self>, out: &mut Output) -> Result {
        out.count("words", 1);
        out.write(&(word, counts.sum::<u64>()))
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run, inputs: Inputs| {
        let users = run.cache_file("users", "users.csv")?;
        let mut job =
            Job::new(Total).map(run.input(&inputs.paths)?, Words { cached: users.path() });
        if Path::new("fickle").exists() {
            job = job.name(process::id().to_string());
        }
        job.run(run).map(drop)
    })
}
