//! `mr sample`.

use mr_runner::{Buffer, Column, Input, Keys, Result, Row, Run, Type};

use crate::join::key::JoinKeyCodec;
use crate::key_type::Comparison;

/// Finds an input's hot keys by block sampling. The output is a plan for `mr join --plan`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Sample {
    /// A key column, compared as in `mr join`; may be repeated
    #[arg(long, value_name = "COL[:num|:text]", required = true)]
    pub on: Vec<String>,
    /// Read all of the input, for exact figures
    #[arg(long)]
    pub full: bool,
}

impl Sample {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        if run.options().explain {
            let read = if self.full { "all of it" } else { "blocks from all over it" };
            run.explain(&format!("job sample\n  input 1: {} B; reads {read}", input.bytes()));
            return Ok(());
        }
        let (names, comparisons): (Vec<_>, Vec<_>) =
            self.on.iter().map(|on| Comparison::split_suffix(on)).unzip();
        let input = input.columns(names);
        let codec = JoinKeyCodec::new(run, &[(&input, &run.columns(&input)?)], &comparisons)?;
        let keys = KeyColumns { indices: (0..self.on.len()).collect(), codec };
        let sample = mr_runner::Sample::take(run, &input, &keys, 0, self.full)?;
        let sample = keys.codec.convert_to_plan(sample)?;
        sample.publish(run)?;

        let create_row = |kind, key: Option<String>, fraction: f64| {
            let rows = (sample.rows as f64 * fraction).round() as u64;
            (kind, key, rows, (fraction * 1e6).round() / 1e6)
        };
        let mut rows =
            vec![create_row("all", None, 1.0), create_row("null", None, sample.null_share)];
        let largest_partition = format!("{} of {}", sample.fullest_reducer, sample.reducers);
        rows.push(create_row("fullest partition", Some(largest_partition), sample.fullest_share));
        rows.extend(
            sample.hot_keys().map(|key| create_row("hot key", Some(key.text.clone()), key.share)),
        );
        let columns = [
            ("what", Type::Text),
            ("key", Type::Text),
            ("rows", Type::UInt(64)),
            ("share", Type::Float(64)),
        ];
        run.write_result(columns.map(|(name, kind)| Column::new(name, kind)), &rows)
    }
}

/// Extracts the key from the fields at `indices`.
#[derive(Clone)]
struct KeyColumns {
    indices: Vec<usize>,
    codec: JoinKeyCodec,
}

impl Keys for KeyColumns {
    #[inline]
    fn split(
        &mut self,
        _: usize,
        row: Row,
        out: &mut Buffer,
        _: Option<&mut Buffer>,
    ) -> Result<bool> {
        self.codec.encode(row, &self.indices, out)
    }

    fn describe(&self, key: &[u8]) -> String {
        self.codec.describe(key)
    }
}
