//! `mr sessionize`.

mod burst_cache;
mod time_column;

use burst_cache::{Burst, BurstCache};
use mr_runner::{
    Column, Emit, Field, Input, Job, Kind, Mapper, Output, Reducer, Result, Row, RowWriter, Run,
    Type, Values,
};
use serde::{Deserialize, Serialize};
use time_column::{TimeParser, restore_time};

use crate::bucket::BucketPartitioner;
use crate::derived_columns::DerivedColumns;
use crate::group::{GroupKey, GroupKeyDecoder, GroupKeyEncoder, KeySpelling};
use crate::key_type::{KeyType, resolve_key_types};
use crate::time::{self, NANOS_PER_SECOND, TimeFormat};

/// Splits each group's events into sessions. Writes the group's columns, `start`, `end` and
/// `count`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Sessionize {
    /// The column that identifies an event's user, or COL:day or the like to also end sessions
    /// there; may be repeated
    #[arg(long, value_name = "COL", required = true)]
    pub by: Vec<String>,
    /// The column with each event's time
    #[arg(long, value_name = "COL")]
    pub time: String,
    /// A longer gap between events starts a new session
    #[arg(long = "gap", value_name = "SECONDS", value_parser = parse_gap)]
    pub gap_nanos: i128,
    /// epoch-s, epoch-ms, epoch-us, epoch-ns, spreadsheet, or a strftime pattern [default: epoch
    /// seconds or ISO 8601]
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
}

fn parse_gap(seconds: &str) -> Result<i128, &'static str> {
    let nanos = time::parse_nanos(seconds.as_bytes(), NANOS_PER_SECOND);
    nanos.filter(|nanos| *nanos >= 0).ok_or("expected a number of seconds")
}

impl Sessionize {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        let by = DerivedColumns::resolve(run, &input, &self.by)?;
        let input = input.columns(by.sources.iter().chain([&self.time]));
        let mut columns = run.columns(&input)?;
        let time = columns.pop().unwrap_or_else(|| self.time.as_str().into());
        let is_temporal = matches!(time.data_type, Type::Date | Type::Timestamp { .. });
        if self.time_format.is_none() && !is_temporal {
            let advise = |formats: &str| {
                format!("add --time-format {formats} for dates, or --time-format epoch-s")
            };
            run.remember(|| {
                time::require_epoch_seconds(&input, self.by.len(), &self.time, advise)
            })?;
        }
        by.derive_columns(&mut columns);
        let key_types = resolve_key_types(run, &[(&input, &columns)])?;
        columns.extend(["start", "end"].map(|name| Column { name: name.into(), ..time.clone() }));
        columns.push(Column::new("count", Type::Int(64)));

        let (first, last, texts) = Default::default();
        let reducer = SessionReducer {
            key_decoder: GroupKeyDecoder::new(&key_types)?,
            gap_nanos: self.gap_nanos,
            time_type: time.data_type,
            first,
            last,
            texts,
        };
        let format = self.time_format.clone().unwrap_or_default();
        let is_epoch_seconds =
            matches!(format, TimeFormat::Standard | TimeFormat::Epoch(1_000_000_000));
        let plain_kind = if input.has_types() { Kind::Number } else { Kind::Text };
        let is_bucketed = by.are_buckets_of(run, &input)?;
        let mapper = EventMapper {
            job: self,
            has_fast_path: is_epoch_seconds
                && time.data_type == Type::Any
                && key_types.iter().all(|&key_type| key_type == KeyType::Text),
            time_parser: TimeParser { format, is_temporal, is_epoch_seconds, plain_kind },
            key_encoder: GroupKeyEncoder::new(&key_types, &by.units, 0),
            burst_cache: (!is_bucketed)
                .then(|| BurstCache::new((self.gap_nanos / NANOS_PER_SECOND) as i64)),
        };
        let job = match is_bucketed {
            true => Job::new(reducer)
                .map_sorted(input, mapper)
                .partitioner(BucketPartitioner(&key_types)),
            false => Job::new(reducer).map(input, mapper),
        };
        job.columns(columns).name("sessionize").run(run).map(drop)
    }
}

/// One or more events, ordered by the first one's time: whole seconds, then the detail. A plain
/// event, whose time is restored from whole seconds and whose key has the default spelling, needs no
/// detail.
type Event<'a> = (i64, Option<EventDetail<'a>>);

#[derive(Serialize, Deserialize)]
enum EventDetail<'a> {
    /// `count` plain events, of which the latest is at `last`.
    Burst { last: i64, count: u32 },
    Single {
        nanos: u32,
        spelling: KeySpelling<'a>,
        is_number: bool,
        /// Empty if the time is restored from the seconds and `nanos`.
        text: &'a [u8],
    },
}

#[derive(Clone)]
struct EventMapper<'j> {
    job: &'j Sessionize,
    /// Whether the key is text, and the time may be text in epoch seconds.
    has_fast_path: bool,
    time_parser: TimeParser,
    key_encoder: GroupKeyEncoder<'j>,
    /// `None` for bucketed input, whose keys it would reorder.
    burst_cache: Option<BurstCache>,
}

impl Mapper for EventMapper<'_> {
    type In<'a> = Row<'a>;
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = Event<'a>;

    #[inline]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        let by = self.job.by.len();
        if self.has_fast_path
            && let Some(seconds) = self.time_parser.parse_plain(row.field(by))
        {
            return add_plain_event(&mut self.burst_cache, GroupKey::Fields(row, by), seconds, out);
        }
        self.map_general(row, out)
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        let Some(burst_cache) = &mut self.burst_cache else { return Ok(()) };
        burst_cache.flush(|key, burst| emit_burst(key, burst, out))?;
        burst_cache.iter_bursts().try_for_each(|(key, burst)| emit_burst(key, burst, out))
    }
}

#[inline(always)]
fn add_plain_event<'j>(
    burst_cache: &mut Option<BurstCache>,
    key: GroupKey,
    seconds: i64,
    out: &mut impl Emit<EventMapper<'j>>,
) -> Result {
    let Some(burst_cache) = burst_cache else { return out.emit(key, (seconds, None)) };
    match burst_cache.add(key, seconds)? {
        true => burst_cache.flush(
            #[inline(always)]
            |key, burst| emit_burst(key, burst, out),
        ),
        false => Ok(()),
    }
}

#[inline(always)]
fn emit_burst<'j>(
    key: &[u8],
    Burst { first, last, count }: Burst,
    out: &mut impl Emit<EventMapper<'j>>,
) -> Result {
    match count {
        1 => out.emit(GroupKey::Encoded(key), (first, None)),
        _ => out.emit(GroupKey::Encoded(key), (first, Some(EventDetail::Burst { last, count }))),
    }
}

impl EventMapper<'_> {
    #[inline(never)]
    fn map_general(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        let (seconds, nanos, time) = self.time_parser.parse_column(row, self.job.by.len())?;
        let (key, spelling) = self.key_encoder.encode(row)?;
        if nanos == 0 && time.bytes.is_empty() && spelling == KeySpelling::default() {
            return add_plain_event(&mut self.burst_cache, key, seconds, out);
        }
        let is_number = time.kind == Kind::Number;
        let detail = EventDetail::Single { nanos, spelling, is_number, text: time.bytes };
        out.emit(key, (seconds, Some(detail)))
    }
}

/// The time of the current session's first or last event.
#[derive(Clone, Default)]
struct EventTime {
    seconds: i64,
    nanos: u32,
    /// `None` if the time is written from `seconds` and `nanos`, and not from `text`.
    kind: Option<Kind>,
    text: Vec<u8>,
}

impl EventTime {
    #[inline]
    fn set(&mut self, seconds: i64, detail: &Option<EventDetail>) {
        (self.seconds, self.nanos, self.kind) = (seconds, 0, None);
        if let &Some(EventDetail::Single { nanos, is_number, text, .. }) = detail {
            let kind = if is_number { Kind::Number } else { Kind::Text };
            (self.nanos, self.kind) = (nanos, (!text.is_empty()).then_some(kind));
            text.clone_into(&mut self.text);
        }
    }

    /// Returns the nanoseconds from this time to the given one.
    #[inline]
    fn nanos_until(&self, seconds: i64, nanos: u32) -> i128 {
        i128::from(seconds - self.seconds) * NANOS_PER_SECOND
            + i128::from(i64::from(nanos) - i64::from(self.nanos))
    }

    #[inline(always)]
    fn write(&self, time_type: Type, row: &mut RowWriter) -> Result {
        match (self.kind, time_type) {
            (Some(kind), _) => _ = row.field(Field { kind, bytes: &self.text }),
            (None, Type::Date | Type::Timestamp { .. }) => {
                row.value(restore_time(self.seconds, self.nanos, time_type)?);
            }
            (None, _) => _ = row.int(self.seconds),
        }
        Ok(())
    }
}

#[derive(Clone)]
struct SessionReducer<'j> {
    key_decoder: GroupKeyDecoder<'j>,
    time_type: Type,
    /// The [`KeySpelling::texts`] of the current session's first event.
    texts: Vec<u8>,
    gap_nanos: i128,
    first: EventTime,
    last: EventTime,
}

impl Reducer for SessionReducer<'_> {
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = Event<'a>;
    const SORT_VALUES: bool = true;

    #[inline]
    fn reduce(&mut self, group: GroupKey, mut events: Values<Self>, out: &mut Output) -> Result {
        let (mut event_count, mut first_kinds) = (0, 0);
        while let Some((seconds, detail)) = Values::next(&mut events) {
            let (last, count, nanos) = match detail {
                None => (seconds, 1, 0),
                Some(EventDetail::Burst { last, count }) => (last, count, 0),
                Some(EventDetail::Single { nanos, .. }) => (seconds, 1, nanos),
            };
            if event_count > 0 && self.last.nanos_until(seconds, nanos) > self.gap_nanos {
                self.write_session(
                    group.as_bytes(),
                    first_kinds,
                    std::mem::take(&mut event_count),
                    out,
                )?;
            }
            if event_count == 0 {
                self.first.set(seconds, &detail);
                first_kinds = 0;
                self.texts.clear();
                if let Some(EventDetail::Single { spelling, .. }) = detail {
                    first_kinds = spelling.kinds;
                    self.texts.extend_from_slice(spelling.texts);
                }
            }
            // An earlier burst may end after this one.
            if event_count == 0 || (last, nanos) >= (self.last.seconds, self.last.nanos) {
                self.last.set(last, &detail);
            }
            event_count += u64::from(count);
        }
        self.write_session(group.as_bytes(), first_kinds, event_count, out)
    }
}

impl SessionReducer<'_> {
    fn write_session(&mut self, group: &[u8], kinds: u64, count: u64, out: &mut Output) -> Result {
        let mut row = out.row();
        self.key_decoder.write(group, KeySpelling { kinds, texts: &self.texts }, &mut row)?;
        self.first.write(self.time_type, &mut row)?;
        self.last.write(self.time_type, &mut row)?;
        row.uint(count).end()
    }
}
