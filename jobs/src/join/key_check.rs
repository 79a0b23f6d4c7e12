//! Detects text keys that would match as numbers and do not match as text, such as `1` and `1.0`.

use std::collections::{BTreeMap, BTreeSet};

use mr_runner::format::Filter;
use mr_runner::{Buffer, Error, Input, Kind, Result, Type, ValueRef};

use crate::key_type::KeyNormalizer;

/// Number of leading rows of each input that are compared.
const SAMPLE_ROW_COUNT: usize = 2048;
/// Longer keys count as text.
const MAX_NUMBER_BYTES: usize = 64;
/// Samples with this many distinct numbers show how their inputs format numbers.
const MIN_REPRESENTATIVE_COUNT: usize = 100;

/// The values of one key column in the first rows of an input.
#[derive(Default)]
struct LeadingKeys {
    /// Each is truncated to one byte more than [`MAX_NUMBER_BYTES`].
    keys: Vec<Vec<u8>>,
    has_numbers: bool,
    has_noncanonical_numbers: bool,
}

/// The distinct values of [`LeadingKeys`].
#[derive(Default)]
struct KeySample {
    /// The text forms of each number, by its canonical text.
    numbers: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    /// The other keys, truncated to [`MAX_NUMBER_BYTES`].
    texts: BTreeSet<Vec<u8>>,
}

/// Fails if the first rows of the left input and of another one suggest that a key column is
/// numeric, with another text form in each. Each input is given with the column's name in it.
pub fn reject_numeric_mismatch(inputs: &[(&Input, &str)]) -> Result {
    let [(left_input, left_name), others @ ..] = inputs else { return Ok(()) };
    let left = LeadingKeys::read(left_input, left_name);
    for (index, (input, name)) in others.iter().enumerate().filter(|_| left.has_numbers) {
        let other = LeadingKeys::read(input, name);
        if !left.has_noncanonical_numbers && !other.has_noncanonical_numbers {
            continue;
        }
        if let Some(examples) = KeySample::new(&left).find_mismatch(&KeySample::new(&other)) {
            let [left_text, text] = examples.map(String::from_utf8_lossy);
            let mut names: Vec<_> = inputs.iter().map(|input| input.1).collect();
            names.truncate(if names.iter().all(|name| name == left_name) { 1 } else { usize::MAX });
            let names = names.join("=");
            return Err(Error::new(format!(
                "the key {left_name:?} has numbers such as {left_text:?} in input 1 and {text:?} in \
                 input {}, which do not match as text; write --on {names}:num to compare numbers, \
                 or --on {names}:text to compare text",
                index + 2
            )));
        }
    }
    Ok(())
}

impl LeadingKeys {
    fn read(input: &Input, column: &str) -> Self {
        // A filter could make this read the whole input.
        let input = input.clone().configure(|options| options.filter = Filter::default());
        let (mut sample, mut normalizer, mut row_count) =
            (Self::default(), KeyNormalizer::default(), 0);
        let mut canonicalizer = NumberCanonicalizer::default();
        // The join itself reports an unreadable input.
        _ = input.columns([column]).visit_rows(|row| {
            if let Ok(Some(text)) = normalizer.canonicalize_field(row.field(0)) {
                let number = canonicalizer.canonicalize_number(text);
                sample.has_numbers |= number.is_some();
                sample.has_noncanonical_numbers |= number.is_some_and(|number| number != text);
                sample.keys.push(text[..text.len().min(MAX_NUMBER_BYTES + 1)].to_vec());
            }
            row_count += 1;
            row_count < SAMPLE_ROW_COUNT
        });
        sample
    }
}

impl KeySample {
    fn new(LeadingKeys { keys, .. }: &LeadingKeys) -> Self {
        let (mut sample, mut canonicalizer) = (Self::default(), NumberCanonicalizer::default());
        for text in keys {
            match canonicalizer.canonicalize_number(text) {
                Some(number) => {
                    sample.numbers.entry(number.into()).or_default().insert(text.clone())
                }
                None => sample.texts.insert(text[..text.len().min(MAX_NUMBER_BYTES)].to_vec()),
            };
        }
        sample
    }

    /// Returns a number from each sample, if their text forms would lose matches.
    fn find_mismatch<'a>(&'a self, other: &'a Self) -> Option<[&'a [u8]; 2]> {
        let shared =
            self.numbers.iter().filter_map(|(number, it)| Some((it, other.numbers.get(number)?)));
        let (mismatches, matches): (Vec<_>, Vec<_>) = shared.partition(|(a, b)| a.is_disjoint(b));
        let match_count = matches.len() + self.texts.intersection(&other.texts).count();
        let is_numeric = self.texts.is_empty() && other.texts.is_empty();
        let (left, right) = match mismatches.first() {
            // Among other text, such as hexadecimal IDs, a few keys look like numbers by chance.
            Some(&pair) if is_numeric || mismatches.len() > match_count => pair,
            // The samples may have no number in common, although the inputs do.
            None if is_numeric
                && self.find_uniform_text_form()? != other.find_uniform_text_form()? =>
            {
                (self.numbers.values().next()?, other.numbers.values().next()?)
            }
            _ => return None,
        };
        Some([left.first()?, right.first()?])
    }

    /// Returns true if every number of a large sample has its canonical text, and false if none has.
    fn find_uniform_text_form(&self) -> Option<bool> {
        let mut is_canonical = self.numbers.iter().map(|(number, texts)| texts.contains(number));
        let first =
            is_canonical.next().filter(|_| self.numbers.len() >= MIN_REPRESENTATIVE_COUNT)?;
        is_canonical.all(|other| other == first).then_some(first)
    }
}

/// Holds the buffers that are reused for each key.
#[derive(Default)]
struct NumberCanonicalizer {
    normalizer: KeyNormalizer,
    scratch: Buffer,
    canonical: Buffer,
}

impl NumberCanonicalizer {
    /// Returns the canonical text of a number. `0042` is no number.
    fn canonicalize_number(&mut self, text: &[u8]) -> Option<&[u8]> {
        let Self { normalizer, scratch, canonical } = self;
        let text = Some(text).filter(|text| text.len() <= MAX_NUMBER_BYTES)?;
        let mut key = normalizer.encode_value(ValueRef::Text(text), Type::Int(64));
        canonical.clear();
        let kind = ValueRef::decode_key(&mut key, Type::Any, scratch).ok()?.format(canonical);
        // The words `inf` and `NaN` are more likely names.
        (kind == Kind::Number && text.iter().any(u8::is_ascii_digit)).then_some(&canonical[..])
    }
}
