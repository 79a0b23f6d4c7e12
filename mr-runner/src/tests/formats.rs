//! A custom input format that uses only the public API.

use mr_core::{Column, Emit, Error, Kind, Mapper, Result};

use crate::api::run::Run;
use crate::cli::Inputs;
use crate::format::{Batch, InputFormat, Projection, Query, Reader, Source, Split};
use crate::task::job::Job;
use crate::testing::Test;

/// Fixed-width records of two digits, without a separator.
#[derive(Default)]
struct DigitPairFormat {
    slots: Vec<(usize, usize)>,
    offset: u64,
}

impl InputFormat for DigitPairFormat {
    fn name(&self) -> &str {
        "pairs"
    }

    fn open(&self, _: &mut Source, _: &Query) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Self::default()))
    }
}

impl Reader for DigitPairFormat {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(vec!["tens".into(), "ones".into()])
    }

    fn project(&mut self, projection: &Projection) -> Result {
        self.slots = projection.slots().collect();
        Ok(())
    }

    fn select(&mut self, _: &mut Source, _: Split) -> Result {
        Ok(())
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        let len = source.read_at(self.offset, 2 * batch.room(), batch.text_mut())?;
        for start in (0..len).step_by(2) {
            let row = batch.add_row(self.offset + start as u64);
            batch.set_raw(row, start..start + 2);
            for &(slot, column) in &self.slots {
                batch.set_range(row, slot, Kind::Number, start + column..start + column + 1);
            }
        }
        self.offset += len as u64;
        Ok(len > 0)
    }
}

#[derive(serde::Deserialize)]
struct OnesDigit {
    ones: u8,
}

#[derive(Clone)]
struct OddDigitMapper;

impl Mapper for OddDigitMapper {
    type In<'a> = OnesDigit;
    type Key<'a> = u8;
    type Value<'a> = ();

    fn map(&mut self, OnesDigit { ones }: OnesDigit, out: &mut impl Emit<Self>) -> Result {
        if ones % 2 == 1 { out.emit(ones, ()) } else { Err(Error::bad_record("it is even")) }
    }
}

#[test]
fn an_added_format_is_projected_filtered_and_rejected_like_a_built_in_one() -> Result {
    let job = |run: &Run, inputs: Inputs| {
        let input = run.input(inputs.paths)?.add_format(DigitPairFormat::default());
        Job::map_only().map(input, OddDigitMapper).run(run).map(drop)
    };
    let filter = "tens > 1".parse()?;
    let test = Test::new().file("a.pairs", "13254789").file("b.pairs", "96");
    let test = test.configure(|options| options.read.filter = filter);
    let error = test.run(job).unwrap_err().to_string();
    assert!(
        error.contains("of OddDigitMapper: ") && error.contains("b.pairs, byte 0: it is even"),
        "{error}"
    );

    let outcome = test.configure(|options| options.max_bad_records = 1).run(job)?;
    assert_eq!(outcome.lines()?, ["5", "7", "9"]);
    let rejected = std::fs::read_to_string(outcome.path().join("_rejected.log"))?;
    assert!(rejected.contains(r#""text":"96""#), "{rejected}");
    Ok(())
}

#[test]
fn an_added_format_reads_files_that_no_other_format_identifies() -> Result {
    Test::new().file("a.dat", "1325").run(|run: &Run, inputs: Inputs| {
        let input = run.input(inputs.paths)?.add_format(DigitPairFormat::default());
        assert_eq!(input.read::<(u8, u8)>()?, [(1, 3), (2, 5)]);
        Job::map_only().map(input, OddDigitMapper).run(run).map(drop)
    })?;
    Ok(())
}

#[test]
fn an_added_format_is_not_silently_replaced_by_lines() {
    let outcome = Test::new().file("a.csv", "1325").run(|run: &Run, inputs: Inputs| {
        run.input(inputs.paths)?.add_format(DigitPairFormat::default()).read::<String>().map(drop)
    });
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("`ReadOptions::format` to `pairs`"), "{error}");
}

#[test]
fn clones_of_an_input_share_the_header_that_the_first_request_identified() -> Result {
    Test::new().file("a.csv", "Report,\nones,2027\n1,5\n").run(|run: &Run, inputs: Inputs| {
        let input = run.input(inputs.paths)?;
        assert_eq!(input.read::<OnesDigit>()?.len(), 1);
        assert_eq!(input.read::<(u8, u8)>()?, [(1, 5)]);
        Job::map_only().map(input, OddDigitMapper).run(run).map(drop)
    })?;
    Ok(())
}
