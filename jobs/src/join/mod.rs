//! `mr join`.

mod filters;
mod joiner;
mod json;
pub(crate) mod key;
mod key_check;
mod residual;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use filters::InputFilter;
use joiner::{EncodedRowJoiner, Side};
use key::{JoinKeyCodec, On};
use mr_runner::format::{Condition, Filter};
use mr_runner::{
    Column, ColumnResolver, Error, How, Input, JsonCopier, Result, Run, Sample, Strategy, Validate,
};
use residual::ResidualFilter;

use crate::row_copy::append_partition_paths;

/// Appended to the name of a column that an earlier input also has.
const CLASH_SUFFIX: &str = "_right";
/// After this many suffixes, the column's number is appended, which bounds the length of a name.
const MAX_CLASH_SUFFIXES: usize = 8;

/// Joins tables on equal keys. Writes the left columns, then the others' without their keys.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Join {
    /// A key column, or LEFT=RIGHT where the names differ. Typed values match by value and text by
    /// its bytes, unless :num or :text is added; may be repeated
    #[arg(long, value_name = "COL[=COL][:num|:text]", required = true)]
    pub on: Vec<On>,
    /// Which rows to write
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub how: How,
    /// Join only matching rows of the left input; may be repeated
    #[arg(long, value_name = "CONDITION")]
    pub left_where: Vec<Filter>,
    /// Join only matching rows of the right input, whose columns have their own names here; may be
    /// repeated
    #[arg(long, value_name = "CONDITION")]
    pub right_where: Vec<Filter>,
    /// How to run the join; all strategies give the same rows
    #[arg(long, value_enum, value_name = "STRATEGY", default_value_t, ignore_case = true)]
    pub using: Strategy,
    /// Spread every key over K reducers [default for salted: from a sample]
    #[arg(long, value_name = "K")]
    pub salt: Option<usize>,
    /// A key that is hot on the larger side, as a CSV row if it has several columns; may be
    /// repeated, and skips the sample
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    pub hot: Vec<String>,
    /// Take hot keys from this output of `mr sample`; may be repeated for other inputs
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub plan: Vec<PathBuf>,
    /// Fail if a key repeats on a side marked 1
    #[arg(long, value_enum, value_name = "KIND", ignore_case = true)]
    pub validate: Option<Validate>,
}

impl Join {
    /// Lists each path as one input for [`run`](Self::run), with the run's reading flags.
    pub fn list_inputs(
        &self,
        run: &Run,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Vec<Input>> {
        let list_input = |(index, path)| {
            let mut options = run.options().read.clone();
            // `--where` may prune directories this early only where a name is certain to be this
            // input's, and dropping its rows drops the result's.
            if index > 0 || self.keeps_right() || self.validate.is_some() {
                options.filter = Filter::default();
            }
            run.input_with([path], options)
        };
        paths.into_iter().enumerate().map(list_input).collect()
    }

    /// Runs the job as the run's result. The first input is the left one.
    pub fn run(&self, run: &Run, inputs: Vec<Input>) -> Result {
        if self.on.is_empty()
            || self.on.iter().any(|on| !(1..=inputs.len()).contains(&on.names.len()))
        {
            return Err(Error::usage("--on takes a column's name, or one name for each input"));
        }
        let conditions = run.options().read.filter.conditions();
        let (mut output, mut sides, mut schemas) =
            (Vec::<Column>::new(), Vec::<Side>::new(), Vec::new());
        let mut input_columns = Vec::new();
        let probes = self.create_probes(&inputs);
        let is_copied = json::find_copied_inputs(run, &probes)?;
        let (mut input_schemas, mut widths) = (Vec::new(), Vec::new());
        for (index, columns) in
            self.read_schemas(run, &probes, conditions, is_copied[0])?.into_iter().enumerate()
        {
            // The keys that are paths follow these columns, and are no columns of the result.
            widths.push(columns.len());
            input_schemas.push(resolve_keys(
                run,
                &probes[index],
                columns,
                &self.list_key_names(index),
            )?);
        }
        // A step checksums an input of which a clone is alive, other than a sample.
        drop(probes);
        let key_codec = JoinKeyCodec::for_join(run, &self.on, &inputs, &input_schemas)?;
        let is_text_key = JoinKeyCodec::find_text_keys(&self.on, &inputs, &input_schemas);
        for (index, (mut columns, mut keys)) in input_schemas.into_iter().enumerate() {
            self.reject_expanded_glob(&input_columns, &columns, inputs.len())?;
            input_columns.push(columns.clone());
            let start = output.len();
            if index == 0 {
                output = columns[..if widths[0] > 0 { widths[0] } else { columns.len() }].to_vec();
            } else {
                let key_columns: Vec<_> = keys.iter().map(|&key| columns[key].clone()).collect();
                let is_key_omitted = |column: usize| {
                    let mut pairs = sides[0].keys.iter().zip(&keys);
                    pairs.any(|(&left, &right)| right == column && self.merges_key(&sides[0], left))
                };
                let is_written = |column: &usize| !is_key_omitted(*column) && !self.how.filters();
                columns =
                    (0..widths[index]).filter(is_written).map(|it| columns[it].clone()).collect();
                output.extend(rename_clashing_columns(&output, &columns));
                keys = (columns.len()..columns.len() + keys.len()).collect();
                self.widen_key_types(&mut output, &sides[0], &key_columns);
                columns.extend(key_columns);
            }
            let mut side = Side { keys, columns: start..output.len(), copier: None };
            side.copier = match index {
                _ if !is_copied[index] => None,
                0 => Some(JsonCopier::default()),
                _ => (!self.how.filters())
                    .then(|| json::create_right_copier(&side, &columns, &output)),
            };
            sides.push(side);
            schemas.push(columns);
        }

        let (filters, spanning) =
            self.plan_filters(conditions, &output, &sides, &is_text_key, &mut schemas)?;
        let resolvers: Vec<_> =
            input_columns.iter().map(|it| ColumnResolver::from_columns(it)).collect();
        let mut tables = Vec::new();
        for (index, mut input) in inputs.into_iter().enumerate() {
            if is_copied[index] {
                let (side, filter) = (&sides[index], &filters[index]);
                input = input.verbatim_columns(json::list_unread_columns(
                    side,
                    filter,
                    &schemas[index],
                ));
            }
            let input = input.configure(|options| {
                let own = options.filter.conditions().iter().filter(|it| !conditions.contains(it));
                let all = own.chain(self.select_input_conditions(index, &resolvers));
                options.filter = all.chain(&filters[index].pushed_down).cloned().collect();
                // `read_schemas` has checked the key: a file without it would silently match nothing.
                options.union_by_name = true;
            });
            tables.push(input.pruned().columns(schemas[index].iter().map(|column| &column.name)));
        }

        let filter = filters.iter().any(InputFilter::has_residual).then(|| ResidualFilter {
            filters,
            spanning,
            // These only locate rows.
            inputs: tables.iter().map(|table| table.clone().sample(0)).collect(),
            rejects_invalid_rows: run.options().max_bad_records > 0,
        });
        let joiner = EncodedRowJoiner::new(sides, key_codec.clone(), self.keeps_right(), filter);
        self.execute_join(run, joiner, &key_codec, tables, output)
    }

    fn list_key_names(&self, input: usize) -> Vec<&str> {
        self.on.iter().map(|on| on.get_name(input)).collect()
    }

    /// Returns `inputs` as their columns are read: with the keys required, and without `--where`,
    /// which names columns of the result.
    fn create_probes(&self, inputs: &[Input]) -> Vec<Input> {
        let create_probe = |(index, input): (usize, &Input)| {
            let input = input.clone().configure(|options| options.filter = Filter::default());
            input.require_columns(self.list_key_names(index))
        };
        inputs.iter().enumerate().map(create_probe).collect()
    }

    /// Returns the columns of each input. A column that `conditions` test and no input has may be
    /// in the left input's pruned partitions.
    fn read_schemas(
        &self,
        run: &Run,
        probes: &[Input],
        conditions: &[Condition],
        copies_left: bool,
    ) -> Result<Vec<Vec<Column>>> {
        let mut schemas: Vec<Vec<Column>> = Vec::new();
        for (index, input) in probes.iter().enumerate() {
            // Listing the columns of JSON reads it all. Only the keys matter to a semi or anti join.
            let needs_only_keys = self.how.filters()
                && conditions.is_empty()
                && if index == 0 { copies_left } else { run.is_json(input)? };
            let own = if needs_only_keys { Vec::new() } else { run.columns(input)? };
            let (own_count, mut columns) = (own.len(), append_partition_paths(run, input, own)?);
            // A path of `--partition-by` belongs to the first input that has it.
            let is_earlier =
                |path: &mut Column| schemas.iter().flatten().any(|it| it.name == path.name);
            columns.extract_if(own_count.., is_earlier).for_each(drop);
            schemas.push(columns);
        }
        let all_columns = schemas.iter().flatten();
        let known = ColumnResolver::new(all_columns.map(|column| &column.name));
        let is_known = |name: &str| {
            known.contains(Column::fold(name).trim_end_matches(CLASH_SUFFIX))
                || known.contains(name)
        };
        let is_missing = |name: &&str| !iterate_root_names(name).any(is_known);
        let names = conditions.iter().flat_map(Condition::columns).map(String::as_str);
        let missing: Vec<_> = names.filter(is_missing).collect();
        if !missing.is_empty() {
            let left = probes[0].clone().configure(|options| options.union_by_name = true);
            let missing_names = ColumnResolver::new(&missing);
            let columns = run.all_columns(&left.require_columns(missing))?;
            schemas[0].extend(columns.into_iter().filter(|it| missing_names.contains(&it.name)));
        }
        Ok(schemas)
    }

    /// The conditions of `--left-where` or `--right-where` for one input. Of several right inputs,
    /// a condition skips those that lack one of its columns, unless all do: the reader reports that.
    fn select_input_conditions(
        &self,
        input: usize,
        resolvers: &[ColumnResolver],
    ) -> Vec<&Condition> {
        let filter = if input == 0 { &self.left_where } else { &self.right_where };
        let applies = |condition: &&Condition| {
            let has_column = |resolver: &ColumnResolver| {
                let mut names = condition.columns().iter();
                names.all(|name| iterate_root_names(name).any(|root| resolver.contains(root)))
            };
            input == 0 || has_column(&resolvers[input]) || !resolvers[1..].iter().any(has_column)
        };
        filter.iter().flat_map(Filter::conditions).filter(applies).collect()
    }

    /// Fails if an input of a multi-way join has the same `columns` as an `earlier` one, as the
    /// files of an unquoted glob do, unless `--on` has a name for each input.
    fn reject_expanded_glob(
        &self,
        earlier: &[Vec<Column>],
        columns: &[Column],
        input_count: usize,
    ) -> Result {
        let is_multi_way = input_count > 2 && matches!(self.how, How::Inner | How::Left);
        if !is_multi_way || self.on.iter().any(|on| on.names.len() == input_count) {
            return Ok(());
        }
        let collect_names = |columns: &[Column]| -> BTreeSet<_> {
            columns.iter().map(|column| Column::fold(&column.name)).collect()
        };
        let names = collect_names(columns);
        let Some(index) = earlier.iter().position(|it| collect_names(it) == names) else {
            return Ok(());
        };
        let key_names = self.on[0].names.iter().chain(self.on[0].names.last().into_iter().cycle());
        Err(Error::usage(format!(
            "inputs {} and {} have the same columns: if they are parts of one table, quote the \
             glob or name their directory; to join them to each other, write --on {}",
            index + 1,
            earlier.len() + 1,
            key_names.take(input_count).map(String::as_str).collect::<Vec<_>>().join("=")
        )))
    }

    fn execute_join(
        &self,
        run: &Run,
        joiner: EncodedRowJoiner,
        key_codec: &JoinKeyCodec,
        tables: Vec<Input>,
        output: Vec<Column>,
    ) -> Result {
        let mut join = mr_runner::Join::raw(joiner, tables.clone()).how(self.how).using(self.using);
        for hot in &self.hot {
            join = join.hot_encoded(&key_codec.parse(hot)?, None);
        }
        for (index, directory) in self.plan.iter().enumerate() {
            let Some(sample) = key_codec.convert_from_plan(Sample::load(run, directory)?) else {
                let path = directory.display();
                return Err(Error::usage(format!("the plan {path} is for other key columns")));
            };
            join =
                join.plan(tables.iter().position(|it| sample.is_of(it)).unwrap_or(index), sample);
        }
        // The join would checksum an input of which a clone is alive.
        drop(tables);
        if let Some(salt) = self.salt {
            join = join.salt(salt);
        }
        if let Some(validate) = self.validate {
            join = join.validate(validate);
        }
        join.columns(output).run(run).map(drop)
    }

    fn keeps_right(&self) -> bool {
        matches!(self.how, How::Right | How::Full)
    }

    /// Whether the key in field `key` of the `left` rows also represents the right's. A path cannot
    /// hold the key of an unmatched right row, so the right then keeps its own key column.
    fn merges_key(&self, left: &Side, key: usize) -> bool {
        !self.keeps_right() || left.columns.contains(&key)
    }

    /// Widens the left's key columns where they will hold the keys of both sides.
    fn widen_key_types(&self, output: &mut [Column], left: &Side, keys: &[Column]) {
        for (&index, key) in left.keys.iter().zip(keys) {
            if self.keeps_right() && self.merges_key(left, index) {
                output[index].widen(key);
            }
        }
    }
}

/// Iterates over the names of the columns that `name` may refer to: as a dotted path, or as a whole.
fn iterate_root_names(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(end, _)| &name[..end]).chain([name])
}

/// Returns `columns` with `_right` appended to each name that `earlier` already has.
fn rename_clashing_columns(earlier: &[Column], columns: &[Column]) -> Vec<Column> {
    let earlier_names = ColumnResolver::from_columns(earlier);
    let mut used_names = ColumnResolver::from_columns(columns);
    let rename_column = |(index, column): (usize, &Column)| {
        let mut name = column.name.clone();
        if earlier_names.contains(&name) {
            while earlier_names.contains(&name) || used_names.contains(&name) {
                match name.len() < column.name.len() + MAX_CLASH_SUFFIXES * CLASH_SUFFIX.len() {
                    true => name += CLASH_SUFFIX,
                    false => name += &format!("_{}", index + 1),
                }
            }
            used_names.push(&name);
        }
        Column { name, ..column.clone() }
    };
    columns.iter().enumerate().map(rename_column).collect()
}

/// Returns `columns` followed by those `keys` that are not among them, and the index of each key.
/// Such a key is a path, or belongs to an input without columns. The reader reports any other.
fn resolve_keys(
    run: &Run,
    input: &Input,
    mut columns: Vec<Column>,
    keys: &[&str],
) -> Result<(Vec<Column>, Vec<usize>)> {
    let (mut resolver, mut indices) = (ColumnResolver::from_columns(&columns), Vec::new());
    for &key in keys {
        indices.push(resolver.find(key).unwrap_or(columns.len()));
        if !resolver.contains(key) {
            resolver.push(key);
            let input = input.clone().configure(|options| options.union_by_name = true);
            let column = run.columns(&input.columns([key]))?.pop();
            columns.push(column.unwrap_or_else(|| key.into()));
        }
    }
    Ok((columns, indices))
}
