//! For each word, the files that have it and how often: a record's position, scratch state in a
//! mapper, and borrowed values.
//!
//! ```text
//! cargo run --example inverted_index -- testdata/books --output-format jsonl
//! ```

use std::process::ExitCode;

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values};

#[derive(Clone, Default)]
struct OccurrenceMapper {
    file: String,
}

impl Mapper for OccurrenceMapper {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = &'a str;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        self.file.clear();
        self.file += &out.position().path.to_string_lossy();
        let line = line.to_lowercase();
        let mut words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.try_for_each(|word| out.emit(word, &self.file))
    }
}

#[derive(Clone)]
struct PostingsReducer;

impl Reducer for PostingsReducer {
    type Key<'a> = &'a str;
    type Value<'a> = &'a str;

    fn reduce(&mut self, word: &str, mut files: Values<Self>, out: &mut Output) -> Result {
        let mut postings: Vec<(String, u64)> = Vec::new();
        // Values arrive in input order, so those of one file are together.
        while let Some(file) = files.next() {
            match postings.last_mut() {
                Some((last, count)) if last == file => *count += 1,
                _ => postings.push((file.to_owned(), 1)),
            }
        }
        out.write(&(word, postings))
    }
}

fn build_index(run: &Run, inputs: Inputs) -> Result {
    let job = Job::new(PostingsReducer).map(run.input(inputs.paths)?, OccurrenceMapper::default());
    job.columns(["word", "files"]).total_order().run(run).map(drop)
}

fn main() -> ExitCode {
    mr_runner::main(build_index)
}

#[test]
fn each_word_lists_its_files_in_order() -> Result {
    let test = mr_runner::testing::Test::new();
    let test = test.file("a.txt", "To be,\nor not\nto be\n").file("b.txt", "Be quick!");
    let rows: Vec<(String, Vec<(std::path::PathBuf, u64)>)> =
        test.check_job(build_index)?.rows()?;
    let mut actual = Vec::new();
    for (word, files) in rows {
        for (path, count) in files {
            actual.push(format!("{word} {} {count}", path.file_name().unwrap().display()));
        }
    }
    let expected =
        ["be a.txt 2", "be b.txt 1", "not a.txt 1", "or a.txt 1", "quick b.txt 1", "to a.txt 2"];
    assert_eq!(actual, expected);
    Ok(())
}
