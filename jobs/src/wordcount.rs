//! `mr wordcount`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use mr_runner::{
    Column, Desc, Emit, Input, Job, Mapper, Output, Reducer, Result, Run, Type, Values,
    output_format, words,
};

use crate::strip_bom;

/// Maximum `--top` for which mappers keep a heap of counts to shuffle fewer words.
const MAX_TRACKED_COUNTS: usize = 1 << 16;

/// Counts words: runs of bytes between ASCII white space. Writes `word<TAB>count`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct WordCount {
    /// Write only the N most frequent words, the most frequent first
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
}

impl WordCount {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        let columns = [Column::new("word", Type::Any), Column::new("count", Type::UInt(64))];
        let input = input.configure(|options| {
            // Whole files are transcoded only with an encoding, which a byte-order mark overrides.
            if options.reads_whole_files() {
                options.encoding.get_or_insert("utf-8".into());
            }
        });
        let add = |total: &mut u64, count| *total += count;
        let count = Job::new(SumReducer).map_combine_commutative(input, WordMapper, add);
        let count = count.name("wordcount").columns(columns.clone());
        match self.top {
            None => count.output_format(output_format("lines")?).run(run)?,
            Some(top) => Job::new(LimitReducer(top))
                .map(
                    count.keep(run)?.rows,
                    TopCandidateMapper { top, top_counts: BinaryHeap::new() },
                )
                .reducers(1)
                .name("top")
                .columns(columns)
                .output_format(output_format("lines")?)
                .run(run)?,
        };
        Ok(())
    }
}

#[derive(Clone)]
struct WordMapper;

impl Mapper for WordMapper {
    type In<'a> = &'a [u8];
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    fn map(&mut self, line: &[u8], out: &mut impl Emit<Self>) -> Result {
        words(strip_bom(line)).try_for_each(|word| out.emit(word, 1))
    }
}

#[derive(Clone)]
struct SumReducer;

impl Reducer for SumReducer {
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    fn reduce(&mut self, word: &[u8], counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(word, counts.sum::<u64>()))
    }
}

/// Emits each word that can still be among the `top` most frequent, using a min-heap of counts.
#[derive(Clone)]
struct TopCandidateMapper {
    top: usize,
    top_counts: BinaryHeap<Reverse<u64>>,
}

impl Mapper for TopCandidateMapper {
    type In<'a> = (&'a [u8], u64);
    type Key<'a> = (Desc<u64>, &'a [u8]);
    type Value<'a> = ();

    fn map(&mut self, (word, count): (&[u8], u64), out: &mut impl Emit<Self>) -> Result {
        if self.top_counts.len() < self.top.min(MAX_TRACKED_COUNTS) {
            self.top_counts.push(Reverse(count));
        } else if self.top <= MAX_TRACKED_COUNTS {
            match self.top_counts.peek_mut() {
                Some(mut minimum) if count >= minimum.0 => *minimum = Reverse(count),
                _ => return Ok(()),
            }
        }
        out.emit((Desc(count), word), ())
    }
}

/// Writes the first words. The field is the number that remain to be written.
#[derive(Clone)]
struct LimitReducer(usize);

impl Reducer for LimitReducer {
    type Key<'a> = (Desc<u64>, &'a [u8]);
    type Value<'a> = ();

    fn reduce(
        &mut self,
        (count, word): Self::Key<'_>,
        _: Values<Self>,
        out: &mut Output,
    ) -> Result {
        if self.0 > 0 {
            self.0 -= 1;
            out.write(&(word, count.0))?;
        }
        Ok(())
    }
}
