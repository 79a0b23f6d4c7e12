//! [`Kept`], the result of an intermediate job.

use std::sync::Arc;

use mr_core::output::create_undeclared_output_error;
use mr_core::{Counters, Result};

use crate::plan::input::{Input, Producer};
use crate::plan::output_settings::NamedOutput;
use crate::plan::sorted_runs::SortedRuns;
use crate::sink::part::Part;

/// The result of an intermediate job. Its files are deleted once `rows`, its clones and the inputs
/// from [`named`](Self::named) are dropped, and the jobs that read them have finished.
#[doc(alias = "Materialized")]
pub struct Kept {
    /// The job's rows, as typed records.
    pub rows: Input,
    /// The job's counters.
    pub counters: Counters,
}

impl Kept {
    /// Groups the `parts` of a job by output, and calls `create_input` for each group.
    pub(super) fn new(
        job_name: &str,
        declared_outputs: &[NamedOutput],
        parts: &[Part],
        counters: Counters,
        sorted_runs: Option<SortedRuns>,
        create_input: impl Fn(&[&Part]) -> Result<Input>,
    ) -> Result<Self> {
        let create_output = |name: &str, named_outputs| -> Result<Input> {
            let parts = Vec::from_iter(parts.iter().filter(|part| part.output() == name));
            let row_type = parts.iter().find_map(|part| part.row_type.clone());
            let (job_name, output_name) = (job_name.to_owned(), name.to_owned());
            let mut input = create_input(&parts)?;
            input.set_intermediate();
            input.producer = Some(Arc::new(Producer {
                job_name,
                output_name,
                row_type,
                named_outputs,
                sorted_runs: sorted_runs.clone(),
            }));
            Ok(input)
        };
        let names = declared_outputs.iter().map(|output| &output.name);
        let named_outputs = names.map(|name| Ok((name.clone(), create_output(name, Vec::new())?)));
        Ok(Self { rows: create_output("", named_outputs.collect::<Result<_>>()?)?, counters })
    }

    /// Returns the rows of the job's [named output](crate::Job::named_output) `name`. It fails if the
    /// job does not declare that name. Call it before `rows` is moved.
    pub fn named(&self, name: &str) -> Result<Input> {
        let producer = self.rows.producer.as_deref();
        let outputs = producer.map_or(&[][..], |it| &it.named_outputs);
        let found = outputs.iter().find(|(declared_name, _)| declared_name == name);
        found.map(|(_, input)| input.clone()).ok_or_else(|| {
            let job = producer.map_or("the job".into(), |it| format!("the job {}", it.job_name));
            create_undeclared_output_error(&job, name, outputs.iter().map(|(name, _)| &**name))
        })
    }
}
