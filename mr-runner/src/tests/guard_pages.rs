//! Passes slices that border on inaccessible pages to every function that takes a user's bytes. A
//! load outside the slice terminates the test process with SIGSEGV or SIGBUS.

use std::collections::BTreeMap;
use std::fs;
use std::ops::{Deref, Range};

use memmap2::MmapMut;
use mr_core::{
    Buffer, Column, Decimal, Emit, Field, Mapper, Output, Reducer, Result, Type, Values,
    hash_partition, key, load_short, parse_int, same_bytes, value, words,
};
use rustix::mm::{MprotectFlags, mprotect};

use crate::format::{Encoder, Encoding};
use crate::storage::manifest::Manifest;
use crate::task::job::Job;
use crate::testing::Test;

/// Size of the accessible region and of each guard region: a multiple of every common page size.
const REGION_BYTES: usize = 64 << 10;
/// Covers every length class, and two 64-byte blocks.
const MAX_LEN: usize = 130;
/// Repeated to fill a slice. Together they reach the numeric, escaping, quoting and UTF-8 paths.
const PATTERNS: [&str; 6] = ["a", "1", "-1.5", "ab c\t", "a\0\u{1}", "é,\""];

/// A copy of some bytes that starts or ends at a `PROT_NONE` page.
struct GuardedSlice {
    map: MmapMut,
    range: Range<usize>,
}

impl GuardedSlice {
    /// Returns one copy that follows a guard page and one that precedes a guard page.
    fn create_pair(bytes: &[u8]) -> [Self; 2] {
        [REGION_BYTES, 2 * REGION_BYTES - bytes.len()].map(|start| {
            let mut map = MmapMut::map_anon(3 * REGION_BYTES).unwrap();
            let range = start..start + bytes.len();
            map[range.clone()].copy_from_slice(bytes);
            for offset in [0, 2 * REGION_BYTES] {
                let page = map.as_mut_ptr().wrapping_add(offset).cast();
                // SAFETY: the page belongs to `map`, of which only `range` is used afterwards.
                unsafe { mprotect(page, REGION_BYTES, MprotectFlags::empty()) }.unwrap();
            }
            Self { map, range }
        })
    }
}

impl Deref for GuardedSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

/// Returns guarded copies of each pattern at each length.
fn create_slices() -> Vec<GuardedSlice> {
    let fill = |pattern: &str, len| pattern.bytes().cycle().take(len).collect::<Vec<u8>>();
    let contents = PATTERNS.iter().flat_map(|pattern| (0..=MAX_LEN).map(|len| fill(pattern, len)));
    contents.flat_map(|bytes| GuardedSlice::create_pair(&bytes)).collect()
}

#[test]
fn byte_functions_stay_in_bounds() {
    for slice in create_slices() {
        let (bytes, copy) = (&*slice, slice.to_vec());
        let zero_padded = [bytes, &[0; 16]].concat();
        assert_eq!(load_short(bytes), zero_padded[..16]);
        assert!(same_bytes(bytes, &copy) && same_bytes(&copy, bytes));

        let expected_words = copy.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        assert!(words(bytes).eq(expected_words));
        assert_eq!(parse_int(bytes), String::from_utf8_lossy(bytes).parse().ok());
        assert_eq!(Decimal::parse(bytes).ok(), Decimal::parse(&copy).ok());
        assert_eq!(hash_partition(bytes, 97), hash_partition(&copy, 97));

        let mut buffer = Buffer::default();
        buffer.append(bytes);
        buffer.append_prefix(bytes, bytes.len());
        assert_eq!(*buffer, copy.repeat(2));
    }
}

/// Encodes `input` as a key and as a value, and decodes guarded copies of both encodings.
macro_rules! assert_round_trip {
    ($input:expr, $type:ty) => {{
        let input: $type = $input;
        let (mut encoded_key, mut encoded_value) = (Buffer::default(), Buffer::default());
        key::encode(&input, &mut encoded_key).unwrap();
        for encoded in GuardedSlice::create_pair(&encoded_key) {
            let mut scratch = vec![0; encoded.len()];
            assert_eq!(key::decode::<$type>(&encoded, &mut scratch).unwrap(), input);
        }
        value::encode(&input, &mut encoded_value).unwrap();
        for encoded in GuardedSlice::create_pair(&encoded_value) {
            assert_eq!(value::decode::<$type>(&encoded).unwrap(), input);
        }
    }};
}

#[test]
fn key_and_value_codecs_stay_in_bounds() {
    for slice in create_slices() {
        assert_round_trip!(&slice, &[u8]);
        if let Ok(text) = str::from_utf8(&slice) {
            assert_round_trip!((Some(text), text), (Option<&str>, &str));
        }
    }
    for shift in 0..64 {
        assert_round_trip!(1 << shift, u64);
        assert_round_trip!(-1 << shift, i64);
    }
}

#[test]
fn field_encoders_stay_in_bounds() {
    let slices = create_slices();
    for encoding in [Encoding::Delimited(b','), Encoding::Lines, Encoding::Json, Encoding::Packed] {
        let encoder = Encoder::new(encoding, &[Column::new("text", Type::Text)]);
        let encode = |bytes: &[u8]| {
            let mut encoded = Buffer::default();
            let result = encoder.encode([Field::text(bytes)], 0, &mut encoded);
            result.map(|()| encoded.to_vec()).ok()
        };
        for slice in &slices {
            let copy = slice.to_vec();
            assert_eq!(encode(slice), encode(&copy));
        }
    }
}

/// Emits each slice with the value 1.
#[derive(Clone)]
struct EmitSlices<'s>(&'s [GuardedSlice]);

impl Mapper for EmitSlices<'_> {
    type In<'a> = &'a str;
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    fn map(&mut self, _: &str, out: &mut impl Emit<Self>) -> Result {
        self.0.iter().try_for_each(|slice| out.emit(slice, 1))
    }
}

#[derive(Clone)]
struct SumCounts;

impl Reducer for SumCounts {
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    fn reduce(&mut self, key: &[u8], counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(key.escape_ascii().to_string(), counts.sum::<u64>()))
    }
}

#[test]
fn shuffle_and_combiner_stay_in_bounds() {
    let slices = create_slices();
    let mut expected = BTreeMap::new();
    for slice in &slices {
        *expected.entry(slice.escape_ascii().to_string()).or_insert(0) += 1;
    }
    for use_combiner in [false, true] {
        let outcome = Test::new().file("input.txt", "line\n").run(|run, inputs| {
            let (job, input) = (Job::new(SumCounts), run.input(inputs.paths)?);
            let add = |sum: &mut u64, count| *sum += count;
            let job = match use_combiner {
                true => job.map_combine(input, EmitSlices(&slices), add),
                false => job.map(input, EmitSlices(&slices)),
            };
            job.run(run).map(drop)
        });
        let rows: Vec<(String, u64)> = outcome.unwrap().rows().unwrap();
        assert_eq!(BTreeMap::from_iter(rows), expected);
    }
}

/// Writes each slice as a serialized row, as a row of fields, and as an encoded row.
#[derive(Clone)]
struct WriteSlices<'s>(&'s [&'s [u8]]);

impl Mapper for WriteSlices<'_> {
    type In<'a> = &'a str;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: &str, out: &mut impl Emit<Self>) -> Result {
        let output = out.output();
        for &bytes in self.0 {
            output.write(&(bytes,))?;
            let mut row = output.row();
            row.field(Field::text(bytes));
            row.end()?;
            let mut encoded = Buffer::default();
            output.encoder().encode([Field::text(bytes)], 0, &mut encoded)?;
            for copy in GuardedSlice::create_pair(&encoded) {
                output.write_encoded(&[&copy])?;
            }
        }
        Ok(())
    }
}

#[test]
fn row_writers_stay_in_bounds() {
    let slices = create_slices();
    let guarded: Vec<&[u8]> =
        slices.iter().map(|slice| &**slice).filter(|bytes| str::from_utf8(bytes).is_ok()).collect();
    let copies: Vec<Vec<u8>> = guarded.iter().map(|bytes| bytes.to_vec()).collect();
    let unguarded: Vec<&[u8]> = copies.iter().map(Vec::as_slice).collect();
    for format in ["csv", "lines", "jsonl", "records"] {
        let write_part = |rows: &[&[u8]]| {
            let test = Test::new().configure(|options| options.write.format = Some(format.into()));
            let outcome = test.file("input.txt", "line\n").run(|run, inputs| {
                let job = Job::map_only().map(run.input(inputs.paths)?, WriteSlices(rows));
                job.columns([Column::new("text", Type::Text)]).run(run).map(drop)
            });
            let outcome = outcome.unwrap();
            let manifest = Manifest::read(outcome.path()).unwrap();
            fs::read(outcome.path().join(&manifest.parts[0].file)).unwrap()
        };
        let part = write_part(&guarded);
        assert!(part.len() > copies.concat().len() && part == write_part(&unguarded), "{format}");
    }
}
