//! Runs the steps of a join: sampling, building cached tables, and the job that writes the result.

use bytesize::ByteSize;
use mr_core::output::Layout;
use mr_core::{Counters, Error, Result, Setting, message};

use super::broadcast::{ProbeMapper, UnmatchedRowReducer};
use super::explanation::explain_join;
use super::extract::{KeyExtractor, NULL_KEY_COUNT, require_unique};
use super::merge::MergeChoice;
use super::options::{How, Strategy};
use super::planner::JoinPlanner;
use super::repartition::direct_merge::DirectMerge;
use super::repartition::mapper::{RepartitionMapper, ShuffleMode};
use super::repartition::reducer::JoinReducer;
use super::repartition::routes::{Grid, RoutingTable, partition_cell_key};
use super::semantics::{CachedTables, JoinSemantics, add_key_context, create_duplicate_key_error};
use super::{
    Join, MAX_INPUTS, ROW_BUFFER_MEMORY_FRACTION, RawJoiner, format_counter_name, format_input_name,
};
use crate::driver::{Driver, Kept};
use crate::operators::cache::table::{
    MappedTable, TableBuildResult, build_cached_table, create_cache_size_error,
};
use crate::operators::chain::job::run_job;
use crate::plan::input::{Input, JobInput};
use crate::plan::output_layout::OutputSpec;
use crate::plan::output_settings::OwnDestination;
use crate::plan::table_schema::adopt_table_schema;
use crate::sink::options::Target;
use crate::task::job::{Job, create_cloner};
use crate::task::sorted_source::MERGED_FILES_COUNTER;

/// An input, with its table if it is cached.
struct PreparedInput<'r> {
    input: Input,
    table: Option<MappedTable<'r>>,
    /// The number of rows that the table omits because their key is NULL.
    null_count: u64,
}

/// The last job of a join.
struct JoinStage<'a, J> {
    join: &'a Join<J>,
    driver: &'a Driver,
    semantics: JoinSemantics,
    prepared_inputs: &'a [PreparedInput<'a>],
    tables: CachedTables<'a>,
    grids: &'a RoutingTable<Grid>,
    streamed: usize,
    /// The inputs that skip the shuffle.
    merged_inputs: &'a [usize],
    layout: Layout,
    is_last: bool,
}

impl<J: RawJoiner> Join<J> {
    /// Makes the join publish its rows to `destination`, and not as the run's result.
    pub(crate) fn with_destination(mut self, destination: OwnDestination) -> Self {
        self.output.destination = Some(destination);
        self
    }

    pub(crate) fn execute_join(mut self, driver: &Driver, is_last: bool) -> Result<Kept> {
        let requested = self.validate_options()?;
        for (input_index, input) in self.inputs.iter_mut().enumerate() {
            let (shape, record_type) =
                (self.joiner.shape(input_index), self.joiner.get_record_type(input_index));
            *input = input.clone().with_record_type(record_type).with_shape(shape);
            // The join keeps clones to its end. Its steps that precede another read declare that.
            input.read_intent = None;
            if input.producer.is_some() && record_type.is_some() {
                let max_bad_records = driver.context.options().max_bad_records;
                driver.remember(|| input.check_record_type(shape, max_bad_records))?;
            }
        }
        let layout = self.resolve_layout(driver, is_last)?;
        self.joiner.prepare(&layout.encoder())?;

        match self.try_strategy(driver, requested, &layout, is_last) {
            Err(error) if requested == Strategy::Auto && is_memory_limit(driver, &error) => {
                // Cached tables lower the record limit, and only shuffled rows must fit a spill.
                for strategy in [Strategy::Repartition, Strategy::Replicated] {
                    match self.try_strategy(driver, strategy, &layout, is_last) {
                        Err(error) if is_memory_limit(driver, &error) => {}
                        result => return result,
                    }
                }
                Err(error)
            }
            result => result,
        }
    }

    /// Resolves the output layout before any table is built, because cached rows are stored in its
    /// encoding. It follows the left input, even if the last job does not read that input.
    fn resolve_layout(&self, driver: &Driver, is_last: bool) -> Result<Layout> {
        let dialect = driver.remember(|| {
            let first = self.inputs.iter().find_map(|it| Some((it, it.find_first_file()?)));
            let scan = first.map(|(input, file)| input.open_as_rows(file, input.record_limit));
            Ok(scan.transpose()?.map(|scan| scan.dialect()))
        })?;
        let output = OutputSpec {
            settings: &self.output,
            first_input: Some(&JobInput {
                input: self.inputs[0].clone(),
                shape: self.joiner.shape(0),
            }),
            input_dialect: dialect.as_ref(),
        };
        let options = driver.context.options();
        let target = if is_last { self.output.get_result_target(options) } else { Target::Scratch };
        let layout =
            output.resolve_layout(&self.output.get_write_options(options, target), target)?;
        adopt_table_schema(&driver.context, &self.output, target, layout)
    }

    /// Runs the jobs of the `requested` strategy. An input that a finished job has read in full
    /// then ignores its bad records, so that another attempt does not count them again.
    fn try_strategy(
        &mut self,
        driver: &Driver,
        requested: Strategy,
        layout: &Layout,
        is_last: bool,
    ) -> Result<Kept> {
        let semantics = JoinSemantics::new(self.how, self.inputs.len(), self.validate);
        let mut prepared_inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|it| PreparedInput { input: it.clone(), table: None, null_count: 0 })
            .collect();
        let result = self.run_jobs(
            driver,
            requested,
            semantics,
            &mut prepared_inputs,
            layout.clone(),
            is_last,
        );
        self.inputs = prepared_inputs.into_iter().map(|prepared| prepared.input).collect();
        result
    }

    fn run_jobs<'r>(
        &self,
        driver: &'r Driver,
        requested: Strategy,
        semantics: JoinSemantics,
        prepared_inputs: &mut [PreparedInput<'r>],
        layout: Layout,
        is_last: bool,
    ) -> Result<Kept> {
        let mut planner = JoinPlanner::new(self, driver, semantics)?;
        let merge = self.plan_merge(driver, requested)?;
        let is_all_merged = merge.merged_inputs.len() == semantics.input_count;
        let planned = if is_all_merged { Strategy::Merge } else { requested };
        let cached = planner.choose_cached_inputs(planned)?;
        let mut shuffled: Vec<_> = (0..semantics.input_count).collect();
        for &(input, bytes) in &cached {
            // `Options::explain` builds no table, and uses the estimated size.
            let (fits, bytes) =
                match driver.remember(|| Ok(driver.context.pool.can_reserve(bytes)))? {
                    true if !driver.context.options().explain => {
                        self.build_table(driver, semantics, input, &mut prepared_inputs[input])?
                    }
                    fits => (fits, bytes),
                };
            let name = format_input_name(input);
            if fits {
                shuffled.retain(|&other| other != input);
            } else if requested == Strategy::Auto {
                planner.reasons.push(format!("but the {name} side took {}", ByteSize(bytes)));
            } else {
                let what = format!(
                    "the {name} side ({} stored)",
                    ByteSize(prepared_inputs[input].input.bytes())
                );
                let error = create_cache_size_error(driver, &what, bytes);
                return Err(Error::new(message!(
                    "{}, or {}",
                    error,
                    Setting::Using.set_to("auto")
                )));
            }
        }

        let is_broadcast = shuffled.len() == 1 && requested != Strategy::ReducerReplicated;
        let routing = planner
            .plan_routing(if is_broadcast { Strategy::Repartition } else { planned }, &shuffled)?;
        let may_merge = !merge.merged_inputs.is_empty() && shuffled.len() == semantics.input_count;
        let strategy = match requested {
            Strategy::Auto if is_broadcast => Strategy::Replicated,
            Strategy::Auto if may_merge && routing.hot.is_empty() => Strategy::Merge,
            Strategy::Auto if routing.hot.is_empty() => Strategy::Repartition,
            Strategy::Auto => Strategy::Skewed,
            requested => requested,
        };
        let merged_inputs =
            if strategy == Strategy::Merge { &merge.merged_inputs[..] } else { &[] };
        if self.inputs.iter().any(Input::has_published_files) {
            planner.reasons.splice(..0, merge.reasons);
        }
        let strategies = (self.strategy, requested, strategy);
        let mut report =
            explain_join(driver, &planner, strategies, &routing, &shuffled, merged_inputs);
        if driver.context.options().explain && shuffled.len() < semantics.input_count {
            return Err(driver.explainer.stop_at_job(&self.name));
        }

        let grids = routing.hot.iter().map(|(key, grid, _)| (&key[..], *grid));
        let grids = &RoutingTable::new(grids, routing.others);
        let tables =
            &prepared_inputs.iter().map(|prepared| prepared.table.as_deref()).collect::<Vec<_>>();
        let with_rows = shuffled.iter().copied().filter(|&input| semantics.needs_rows(input));
        let streamed = match with_rows.clone().next() {
            Some(_) => planner.find_largest(with_rows),
            None => shuffled[0],
        };
        let prepared_inputs = &prepared_inputs[..];
        let stage = JoinStage {
            join: self,
            driver,
            semantics,
            prepared_inputs,
            tables,
            grids,
            streamed,
            merged_inputs,
            layout,
            is_last,
        };
        let mut kept = if is_broadcast { stage.run_broadcast() } else { stage.run_repartition() }?;

        if strategy == Strategy::Merge && kept.counters.get(MERGED_FILES_COUNTER) == 0 {
            report.strategy = Strategy::Repartition.to_string();
            report.reason += "; but the files could not be merged";
        }
        let table_counters = count_cached_rows(prepared_inputs, &kept.counters);
        driver.report.add_counters(&table_counters);
        kept.counters.merge(&table_counters);
        [report.left_null_share, report.right_null_share] = [0, 1].map(|input| {
            let rows = ["null", "matched", "unmatched"]
                .map(|it| kept.counters.get(&format_counter_name(input, it)));
            rows[0] as f64 / rows.iter().sum::<u64>().max(1) as f64
        });
        driver.report.add_note("join", &report)?;
        Ok(kept)
    }

    /// Returns the inputs that the `requested` strategy could merge.
    fn plan_merge(&self, driver: &Driver, requested: Strategy) -> Result<MergeChoice> {
        let is_required = requested == Strategy::Merge;
        if !is_required && requested != Strategy::Auto {
            return Ok(MergeChoice::default());
        }
        let choice = self.choose_merged_inputs(driver, is_required)?;
        if is_required && choice.merged_inputs.is_empty() {
            return Err(Error::new(message!(
                "{}; to write a table that can be merged, {}, or else {}",
                choice.reasons.join("; "),
                Setting::BucketBy.set_to("KEY"),
                Setting::Using.set_to("auto")
            )));
        }
        Ok(choice)
    }

    /// Rejects incompatible options, and returns the strategy that they select.
    fn validate_options(&self) -> Result<Strategy> {
        let count = self.inputs.len();
        if !(2..=MAX_INPUTS).contains(&count) {
            return Err(Error::usage(format!(
                "a join takes 2 to {MAX_INPUTS} inputs, not {count}"
            )));
        }
        if count > 2 && !matches!(self.how, How::Inner | How::Left) {
            return Err(Error::usage("a join of more than two inputs is inner or left"));
        }
        if let Some((input, _)) = self.samples.iter().find(|(input, _)| *input >= count) {
            return Err(Error::usage(format!("a plan is for input {} of {count}", input + 1)));
        }
        Grid::new(&[self.salt.unwrap_or(1)])?;
        match (self.strategy, self.salt) {
            (Strategy::Auto | Strategy::Salted, Some(_)) => Ok(Strategy::Salted),
            (other, Some(_)) => {
                Err(Error::usage(message!("{} does not go with {other}", Setting::Salt)))
            }
            (Strategy::Auto, _) if !(self.hot.is_empty() && self.samples.is_empty()) => {
                Ok(Strategy::Skewed)
            }
            (strategy, _) => Ok(strategy),
        }
    }

    /// Builds an input's table. Returns whether it fits, and its size.
    fn build_table<'r>(
        &self,
        driver: &'r Driver,
        semantics: JoinSemantics,
        input: usize,
        prepared: &mut PreparedInput<'r>,
    ) -> Result<(bool, u64)> {
        // The input is read again for its NULL keys, or if the table does not fit.
        let _read_intent = prepared.input.declare_read();
        let rows = KeyExtractor::new(&self.joiner, input, semantics.needs_rows(input));
        let TableBuildResult { table, bytes, counters } = build_cached_table(
            driver,
            &format_input_name(input),
            prepared.input.clone(),
            rows,
            Default::default(),
        )?;
        if let Some(table) = table.as_ref().filter(|it| it.key_count < it.value_count)
            && semantics.requires_unique(input)
        {
            table.handle.record_read()?;
            let groups = table.groups(0..table.slots()).map(|group| group.read());
            if let Some((key, rows)) = groups.into_iter().find(|it| it.1.count() > 1) {
                return Err(add_key_context(
                    create_duplicate_key_error(input, rows.count() as u64),
                    &self.joiner,
                    key,
                ));
            }
        }
        *prepared = PreparedInput {
            input: prepared.input.clone().ignore_bad_records(),
            table,
            null_count: counters.get(NULL_KEY_COUNT),
        };
        Ok((prepared.table.is_some(), bytes))
    }
}

impl<J: RawJoiner> JoinStage<'_, J> {
    fn run_broadcast(self) -> Result<Kept> {
        let Self {
            join: Join { joiner, .. },
            driver,
            semantics,
            prepared_inputs,
            tables,
            streamed,
            ..
        } = self;
        let input = &prepared_inputs[streamed].input;
        if semantics.requires_unique(streamed) {
            require_unique(driver, joiner, streamed, input)?;
        }
        let _bitmap_memory = driver.context.pool.reserve(
            ProbeMapper::<J>::compute_bitmap_bytes(tables)
                * driver.context.pool.compute_driver_budget()?.threads as u64,
        );
        let mut job = Job::new(UnmatchedRowReducer { joiner: joiner.clone(), semantics, tables });
        job = job.map(input.clone(), ProbeMapper::new(joiner, semantics, streamed, tables));
        for (input, prepared) in prepared_inputs.iter().enumerate() {
            if prepared.table.is_some() && prepared.null_count > 0 && semantics.is_preserved(input)
            {
                job = job.map_untyped(
                    prepared.input.clone(),
                    self.create_mapper(input, ShuffleMode::NullKeysOnly),
                );
            }
        }
        self.run_job(job.reserve_memory(self.join.state_fraction), false)
    }

    fn run_repartition(self) -> Result<Kept> {
        let Self { join, semantics, prepared_inputs, tables, grids, streamed, .. } = self;
        let reserved_fraction = ROW_BUFFER_MEMORY_FRACTION + join.state_fraction;
        let mut reducer = JoinReducer::new(&join.joiner, semantics, streamed, tables, grids);
        reducer.row_buffer_fraction = ROW_BUFFER_MEMORY_FRACTION / reserved_fraction;
        let mut job = Job::new(reducer.clone());
        job.definition.requires_merge = join.strategy == Strategy::Merge;
        let mut inputs = Vec::from_iter((0..semantics.input_count).filter(|&it| it != streamed));
        // The shuffled inputs must be adjacent.
        let is_merged = |input: &usize| self.merged_inputs.contains(input);
        inputs.sort_by_key(|input| !is_merged(input));
        inputs.push(streamed);
        if inputs.iter().all(is_merged) {
            let (joiner, inputs) = (join.joiner.clone(), inputs.clone());
            let create_merge = create_cloner(DirectMerge { reducer, joiner, semantics, inputs });
            job.definition.direct_reducer = Some(Box::new(move |attempt, opener, output| {
                create_merge().run_task(attempt, opener, output)
            }));
        }
        for input in inputs {
            let mode = match tables[input] {
                None if semantics.needs_rows(input) => ShuffleMode::Rows,
                None => ShuffleMode::Keys,
                Some(_) if semantics.is_preserved(input) => ShuffleMode::CachedKeys,
                Some(_) => continue,
            };
            job = job
                .map_untyped(prepared_inputs[input].input.clone(), self.create_mapper(input, mode));
            if is_merged(&input) {
                let mode = if mode == ShuffleMode::Keys { ShuffleMode::SortedKeys } else { mode };
                job = job.allow_merge(self.create_mapper(input, mode));
            }
        }
        self.run_job(
            job.partitioner(partition_cell_key).reserve_memory(reserved_fraction),
            J::IS_GROUPED,
        )
    }

    fn create_mapper(&self, input: usize, mode: ShuffleMode) -> RepartitionMapper<J> {
        RepartitionMapper::new(&self.join.joiner, self.semantics, input, mode, self.grids)
    }

    /// `is_grouped` is whether the job's reducers have whole groups of the first chained stage.
    fn run_job<R>(&self, job: Job<R>, is_grouped: bool) -> Result<Kept> {
        let Join { joiner, name, output, .. } = self.join;
        let mut stages = joiner.get_chained_stages().to_vec();
        if let Some(first) = stages.first_mut() {
            first.is_colocated = is_grouped && first.reducer_count.is_none() && !first.is_kept;
        }
        let job = job.name(name).set_chained_stages(stages);
        run_job(
            self.driver,
            job.with_layout(output.clone(), self.layout.clone()),
            output.destination.clone(),
            self.is_last,
        )
    }
}

/// Whether a job failed on a limit that derives from the memory budget, which its message then
/// names. The answer is remembered: in a worker's replay, that job only lacks a stored result.
fn is_memory_limit(driver: &Driver, error: &Error) -> bool {
    // No event is recorded for other errors, and a worker fails to replay one that is missing.
    (error.is_memory_limit() || driver.is_worker()) && driver.remember(|| Ok(true)).is_ok()
}

/// Derives the counters of the cached inputs, of which tasks count only the matched rows.
fn count_cached_rows(prepared_inputs: &[PreparedInput], task_counters: &Counters) -> Counters {
    let mut counters = Counters::default();
    for (input, prepared) in prepared_inputs.iter().enumerate() {
        let matched = task_counters.get(&format_counter_name(input, "matched"));
        let (rows, null_count) =
            prepared.table.as_ref().map_or((0, 0), |it| (it.value_count, prepared.null_count));
        counters.add(&format_counter_name(input, "matched"), 0);
        counters.add(&format_counter_name(input, "unmatched"), rows.saturating_sub(matched));
        counters.add(&format_counter_name(input, "null"), null_count);
    }
    counters
}
