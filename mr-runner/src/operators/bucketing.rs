//! `WriteOptions::bucket_by`: publishes a job's rows hash-partitioned and sorted by some columns.
//!
//! The job first writes its rows to scratch files of the final format, and a second job shuffles
//! those. The keys therefore have the types that a reader will see, inferred ones included.
//!
//! ```text
//! sort key   | each column: text as an `Option`, or `ValueRef::encode_key` | bucket: u16 BE |
//! hashed     the same columns without the `Option`'s tag, which is the key of a join
//! ```

use mr_core::key::{self, Encoded};
use mr_core::output::{Encoding, JsonCopier, Layout};
use mr_core::{
    Buffer, Counters, Emit, Error, Kind, Mapper, Output, Reducer, Result, Row, Setting, Type,
    ValueRef, Values, hash_partition, message,
};

use super::key_types::resolve_key_types;
use crate::driver::Driver;
use crate::driver::columns::get_all_columns;
use crate::plan::check_reducer_count;
use crate::plan::input::Input;
use crate::plan::merged_sources::SortedInput;
use crate::plan::output_layout::OutputSpec;
use crate::plan::output_settings::{OutputSettings, OwnDestination};
use crate::plan::table_schema::adopt_table_schema;
use crate::sink::options::Target;
use crate::storage::key_layout::{Bucketing, KeyLayout, SortColumn};
use crate::task::definition::JobDefinition;
use crate::task::job::Job;

/// Runs `job` as a result of the run, and buckets its rows if it or the options ask for that.
pub fn run_final_job<R>(
    driver: &Driver,
    mut job: Job<'_, R>,
    destination: Option<OwnDestination>,
) -> Result<Counters> {
    job.definition.output.destination = destination.clone();
    let (settings, options) = (&job.definition.output, driver.context.options());
    let write = settings.get_write_options(options, Target::Directory);
    let names = if write.bucket_by.is_empty() { &settings.bucket_by } else { &write.bucket_by };
    if names.is_empty() {
        return driver.run_final_job(job, destination);
    }
    let names = names.clone();
    let bucket_count = write.buckets.or(settings.bucket_count).unwrap_or(Bucketing::DEFAULT_COUNT);
    check_reducer_count(bucket_count).map_err(|error| error.context("the bucket count"))?;
    if settings.get_result_target(options) == Target::Stdout || !settings.named_outputs.is_empty() {
        let setting = Setting::BucketBy;
        return Err(Error::usage(message!(
            "{} needs an output directory, and a job without named outputs",
            setting
        )));
    }
    let mut layout = resolve_layout(driver, &job.definition)?;
    if let Some(columns) = layout.columns.as_ref().filter(|it| !it.is_empty()) {
        // Fail before the job runs. The reader resolves a path into a column.
        let resolver = mr_core::ColumnResolver::from_columns(columns);
        if let Some(name) = names.iter().find(|it| !resolver.contains(it) && !it.contains('.')) {
            let setting = Setting::BucketBy;
            return Err(Error::usage(message!("{}: the output has no column {name:?}", setting)));
        }
    }
    let mut settings = OutputSettings { key_layout: KeyLayout::default(), ..settings.clone() };
    driver.explainer.print_line(&format!(
        "the result is shuffled into {bucket_count} buckets by {}",
        names.join(", ")
    ));
    let (input, counters) = write_scratch_rows(driver, job, &layout)?;

    let key_types = resolve_key_types(driver, &[input.clone().columns(&names)])?;
    let type_names = key_types.iter().map(Type::to_string).collect();
    settings.key_layout.bucketing = Some(Bucketing::new(names.clone(), type_names, bucket_count));
    let copies_json = layout.encoding() == Encoding::Json;
    let mut columns = Vec::new();
    if !copies_json && input.has_files() {
        columns = get_all_columns(driver, &input.clone().require_columns(&names))?;
        if input.has_types() || layout.columns.is_none() {
            layout.columns = Some(columns.clone());
        }
    }
    let input = input.columns(columns.iter().map(|column| &column.name).chain(&names));
    let (key, hashed_key, row, scratch) = Default::default();
    let copier = copies_json.then(JsonCopier::default);
    let mapper = BucketMapper { key_types, bucket_count, copier, key, hashed_key, row, scratch };
    let job = Job::new(BucketReducer { copies_json }).map(input, mapper).partitioner(read_bucket);
    let job = job.reducers(bucket_count).name("bucket").with_layout(settings, layout);
    driver.run_final_job(job, destination).map(|_| counters)
}

/// Returns the layout in which `job` would be published.
fn resolve_layout(driver: &Driver, job: &JobDefinition) -> Result<Layout> {
    if let Some(layout) = &job.layout {
        return Ok(layout.clone());
    }
    for source in &job.sources {
        source.input.register_columns(&source.request(source.input.record_limit));
    }
    let dialect = driver.remember(|| {
        let first = job.sources.iter().find_map(|it| Some((it, it.input.find_first_file()?)));
        let scan = first.map(|(it, file)| it.input.open(file, &it.request(it.input.record_limit)));
        Ok(scan.transpose()?.map(|scan| scan.dialect()))
    })?;
    let (settings, first_input) = (&job.output, job.sources.first());
    let write = settings.get_write_options(driver.context.options(), Target::Directory);
    let layout = OutputSpec { settings, first_input, input_dialect: dialect.as_ref() }
        .resolve_layout(&write, Target::Directory)?;
    adopt_table_schema(&driver.context, settings, Target::Directory, layout)
}

/// Runs `job` as an intermediate step in the format of `layout`, and returns its rows.
fn write_scratch_rows<R>(
    driver: &Driver,
    job: Job<'_, R>,
    layout: &Layout,
) -> Result<(Input, Counters)> {
    let settings = OutputSettings { columns: layout.columns.clone(), ..OutputSettings::default() };
    let mut scratch_layout = Layout { partition_by: Vec::new(), ..layout.clone() };
    if !layout.format.is_columnar() {
        // The rows keep the declared column order, which the second job changes to the table's.
        scratch_layout.table_columns = Default::default();
    }
    let kept = driver.run_intermediate_job(job.with_layout(settings, scratch_layout))?;
    Ok((kept.rows, kept.counters))
}

/// Emits each row under its sort key, in the output's encoding. The key columns are selected last.
#[derive(Clone)]
struct BucketMapper {
    key_types: Vec<Type>,
    bucket_count: usize,
    /// Set if the value is a whole JSON record.
    copier: Option<JsonCopier>,
    key: Buffer,
    hashed_key: Buffer,
    row: Buffer,
    scratch: Buffer,
}

impl BucketMapper {
    /// Appends one column to `key` and `hashed_key`.
    fn encode_column(&mut self, row: Row, index: usize, key_type: Type) -> Result {
        let mut canonical = Buffer::default();
        let text = match key_type {
            Type::Text | Type::Bytes => row.field(index).get(),
            // Values of any kind are compared by their canonical text.
            Type::Any | Type::Json | Type::Null => match row.field(index) {
                field if matches!(field.kind, Kind::Number | Kind::Json) => {
                    let mut encoded = Buffer::default();
                    ValueRef::from_field(field, Type::Any).encode_key(Type::Any, &mut encoded);
                    ValueRef::decode_key(&mut &encoded[..], Type::Any, &mut self.scratch)?
                        .format(&mut canonical);
                    Some(&canonical[..])
                }
                field => field.get(),
            },
            _ => {
                let start = self.key.len();
                row.value(index).encode_key(key_type, &mut self.key);
                self.hashed_key.append(&self.key[start..]);
                return Ok(());
            }
        };
        key::encode(&text, &mut self.key)?;
        text.map_or(Ok(()), |text| key::encode(&text, &mut self.hashed_key))
    }
}

impl Mapper for BucketMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        let column_count = row.len() - self.key_types.len();
        self.key.clear();
        self.hashed_key.clear();
        for index in 0..self.key_types.len() {
            self.encode_column(row, column_count + index, self.key_types[index])?;
        }
        let bucket = hash_partition(&self.hashed_key, self.bucket_count);
        self.key.append(&(bucket as u16).to_be_bytes());
        let value = match &mut self.copier {
            Some(copier) => copier.copy_record(row)?,
            None => {
                self.row.clear();
                out.output().encoder().encode_row(row, 0..column_count, 0, &mut self.row)?;
                &self.row
            }
        };
        out.emit(Encoded(&self.key), value)
    }
}

fn read_bucket(key: Encoded, _: usize) -> usize {
    key.0.last_chunk().map_or(0, |bucket| u16::from_be_bytes(*bucket).into())
}

#[derive(Clone)]
struct BucketReducer {
    copies_json: bool,
}

impl Reducer for BucketReducer {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn reduce(&mut self, _: Encoded, mut rows: Values<Self>, out: &mut Output) -> Result {
        while let Some(row) = Values::next(&mut rows) {
            if self.copies_json { out.write_json(row) } else { out.write_encoded(&[row]) }?;
        }
        Ok(())
    }
}

/// Implements [`Input::is_bucketed_by`].
pub fn is_bucketed_by(driver: &Driver, input: &Input, names: &[String]) -> Result<bool> {
    let Some(layout) = read_key_layout(driver, input)? else { return Ok(false) };
    let fold = |names: &[String]| Vec::from_iter(names.iter().map(|it| mr_core::Column::fold(it)));
    let reason = match &layout.bucketing {
        Some(bucketing) if fold(&bucketing.columns) == fold(names) => {
            let key_types = resolve_key_types(driver, &[input.clone().columns(names)])?;
            if key_types.iter().map(Type::to_string).eq(bucketing.key_types.iter().cloned()) {
                return Ok(true);
            }
            format!("{layout} as {}", bucketing.key_types.join(", "))
        }
        _ => layout.to_string(),
    };
    driver.explainer.print_line(&format!("no merge: the input has another key: it is {reason}"));
    Ok(false)
}

/// Implements [`Input::is_sorted_by`].
pub fn is_sorted_by(driver: &Driver, input: &Input, order: &[SortColumn]) -> Result<bool> {
    let Some(layout) = read_key_layout(driver, input)? else { return Ok(false) };
    let is_sorted = layout.order.starts_with(order);
    if !is_sorted {
        driver
            .explainer
            .print_line(&format!("no merge: the input has another order: it is {layout}"));
    }
    Ok(is_sorted)
}

/// Returns the layout that all files of `input` share, if they do.
fn read_key_layout(driver: &Driver, input: &Input) -> Result<Option<KeyLayout>> {
    if !input.has_published_files() {
        return Ok(None);
    }
    let layout =
        driver.remember(|| Ok(SortedInput::read(&driver.context, input)?.map(|it| it.layout)))?;
    let explain = |reason: &String| driver.explainer.print_line(&format!("no merge: {reason}"));
    Ok(layout.inspect_err(explain).ok())
}
