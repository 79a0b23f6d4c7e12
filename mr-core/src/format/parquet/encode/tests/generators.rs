//! Generates Arrow arrays of every type, layout and distribution.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer, i256};
use arrow_schema::{DataType, Field};
use proptest::prelude::*;
use twox_hash::XxHash3_64;

/// Builds an array with a value for each word.
pub type Generator = fn(&[Option<u64>]) -> ArrayRef;

pub fn hash(word: u64) -> u64 {
    XxHash3_64::oneshot(&word.to_le_bytes())
}

fn collect<A, T>(words: &[Option<u64>], convert: impl Fn(u64) -> T) -> A
where
    A: FromIterator<Option<T>>,
{
    words.iter().map(|word| word.map(&convert)).collect()
}

pub fn generate<A, T>(words: &[Option<u64>], convert: impl Fn(u64) -> T) -> ArrayRef
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    Arc::new(collect::<A, T>(words, convert))
}

fn generate_decimals(words: &[Option<u64>], precision: u8) -> ArrayRef {
    let to_mantissa = |word| (i128::from(word as i64) << 62) % 10_i128.pow(precision.into());
    let array: Decimal128Array = collect(words, to_mantissa);
    Arc::new(array.with_precision_and_scale(precision, 2).unwrap())
}

fn generate_fixed<const LEN: usize>(words: &[Option<u64>]) -> ArrayRef {
    let to_bytes = |word: u64| std::array::from_fn::<_, LEN, _>(|it| word.to_le_bytes()[it % 8]);
    let values = words.iter().map(|word| word.map(to_bytes));
    Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, LEN as i32).unwrap())
}

pub fn create_text(word: u64) -> String {
    let prefix = ["", "\0", "same prefix ", "é", "\u{d7ff}", "\u{10ffff}"][word as usize % 6];
    prefix.repeat([0, 1, 2, 40][word as usize / 6 % 4]) + &word.to_string()[1..]
}

fn create_bytes(word: u64) -> Vec<u8> {
    [&[[0, 0x7f, 0xfe][word as usize % 3]].repeat(word as usize % 80), &word.to_be_bytes()[6..]]
        .concat()
}

pub fn wrap_in_lists(elements: ArrayRef) -> ArrayRef {
    let lengths =
        (0..elements.len()).map(|index| [2, 0, 0, 2][index % 4].min(elements.len() - index));
    let lengths: Vec<_> = lengths.collect();
    let nulls = NullBuffer::from_iter((0..lengths.len()).map(|index| index % 4 != 1));
    let field = Field::new("element", elements.data_type().clone(), true);
    Arc::new(ListArray::new(
        field.into(),
        OffsetBuffer::from_lengths(lengths),
        elements,
        Some(nulls),
    ))
}

/// Returns maps from text to nullable structs with a required field.
fn generate_maps(words: &[Option<u64>]) -> ArrayRef {
    let keys = StringArray::from_iter_values(words.iter().map(|it| create_text(it.unwrap_or(0))));
    let numbers = FLAT_GENERATORS[3](words);
    let nulls = numbers.nulls().cloned();
    let fields = vec![create_field("a", &numbers).with_nullable(false)];
    let values: ArrayRef = Arc::new(StructArray::new(fields.into(), vec![numbers], nulls));
    let fields = vec![Field::new("key", DataType::Utf8, false), create_field("value", &values)];
    let entries = StructArray::new(fields.into(), vec![Arc::new(keys), values], None);
    let entry = Field::new("key_value", entries.data_type().clone(), false);
    let (_, offsets, _, nulls) =
        wrap_in_lists(Arc::new(entries.clone())).as_list::<i32>().clone().into_parts();
    Arc::new(MapArray::new(entry.into(), offsets, entries, nulls, false))
}

pub const FLAT_GENERATORS: &[Generator] = &[
    |words| generate::<BooleanArray, _>(words, |it| it % 3 == 0),
    |words| generate::<Int8Array, _>(words, |it| it as i8),
    |words| generate::<UInt16Array, _>(words, |it| it as u16),
    |words| generate::<Int32Array, _>(words, |it| it as i32),
    |words| generate::<UInt32Array, _>(words, |it| (it as u32).wrapping_add(i32::MAX as u32 - 9)),
    |words| generate::<Int64Array, _>(words, |it| (it as i64).wrapping_sub(100)),
    |words| generate::<Int64Array, _>(words, |it| it as i64 >> 18),
    |words| generate::<UInt64Array, _>(words, |it| it.wrapping_add(i64::MAX as u64 - 9)),
    |words| generate::<Float32Array, _>(words, |it| f32::from_bits(it as u32)),
    |words| generate::<Float32Array, _>(words, |it| it as i16 as f32 / -8.0),
    |words| generate::<Float64Array, _>(words, f64::from_bits),
    |words| generate::<Float64Array, _>(words, |it| -(it as f64)),
    |words| generate::<Date32Array, _>(words, |it| it as i32),
    |words| generate::<Date64Array, _>(words, |it| i64::from(it as i16) * 86_400_000),
    |words| generate::<Time64NanosecondArray, _>(words, |it| (it % 86_400) as i64),
    |words| {
        Arc::new(
            collect::<TimestampMicrosecondArray, _>(words, |it| it as i64).with_timezone("+02:00"),
        )
    },
    |words| generate_decimals(words, 9),
    |words| generate_decimals(words, 18),
    |words| generate_decimals(words, 21),
    |words| generate_decimals(words, 38),
    |words| generate::<StringArray, _>(words, create_text),
    |words| generate::<LargeStringArray, _>(words, |it| it.to_string()),
    |words| generate::<StringViewArray, _>(words, create_text),
    |words| generate::<BinaryArray, _>(words, create_bytes),
    generate_fixed::<3>,
    generate_fixed::<16>,
];

/// Types that have one layout, or whose statistics the reader does not convert.
pub const OTHER_GENERATORS: &[Generator] = &[
    |words| generate::<DurationSecondArray, _>(words, |it| it as i64),
    |words| Arc::new(NullArray::new(words.len())),
    |words| generate::<Decimal256Array, _>(words, |it| i256::from_parts(it.into(), 7)),
    |words| {
        generate::<Float16Array, _>(words, |it| {
            <Float16Type as ArrowPrimitiveType>::Native::from_bits(it as u16)
        })
    },
    |words| {
        let decimals: Decimal256Array = collect(words, |it| i256::from(it as i32 >> 4));
        Arc::new(decimals.with_precision_and_scale(9, 0).unwrap())
    },
    generate_fixed::<70>,
    |words| wrap_in_lists(wrap_in_lists(FLAT_GENERATORS[6](words))),
    |words| {
        let to_list = |word: u64| (0..word % 5).map(move |index| Some(hash(word ^ index) as i64));
        let lists = words.iter().map(|word| word.map(to_list));
        let lists = LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        let (_, offsets, values, nulls) = lists.into_parts();
        Arc::new(LargeListArray::new(
            create_field("element", &values).into(),
            offsets,
            values,
            nulls,
        ))
    },
    |words| {
        let pairs = words.iter().map(|word| word.map(|it| [Some(it as f32), None]));
        let lists = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(pairs, 2);
        let (_, len, values, nulls) = lists.into_parts();
        Arc::new(FixedSizeListArray::new(
            create_field("element", &values).into(),
            len,
            values,
            nulls,
        ))
    },
    generate_maps,
    |words| wrap_in_lists(generate::<StringArray, _>(words, create_text)),
    |words| {
        let fields =
            [("a", FLAT_GENERATORS[5](words)), ("b", wrap_in_lists(FLAT_GENERATORS[8](words)))];
        let fields = fields.map(|(name, array)| (Arc::new(create_field(name, &array)), array));
        Arc::new(StructArray::from(fields.to_vec()))
    },
];

pub fn create_field(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

/// Returns the values of `array` in another memory layout.
pub fn change_layout(array: &ArrayRef) -> ArrayRef {
    match *array.data_type() {
        DataType::Utf8 => {
            Arc::new(BinaryViewArray::from(&BinaryArray::from(array.as_string().clone())))
        }
        DataType::Timestamp(..) => Arc::new(
            array.as_primitive::<TimestampMicrosecondType>().reinterpret_cast::<Int64Type>(),
        ),
        DataType::Decimal128(precision @ ..=18, scale) => {
            let array =
                array.as_primitive::<Decimal128Type>().unary::<_, Decimal64Type>(|it| it as i64);
            Arc::new(array.with_precision_and_scale(precision, scale).unwrap())
        }
        _ => array.clone(),
    }
}

/// Returns the values of `array` as a dictionary, whose entries may repeat or be NULL.
pub fn encode_as_dictionary(array: &ArrayRef, words: &[Option<u64>]) -> ArrayRef {
    let mut first_indices = std::collections::HashMap::new();
    let codes = words.iter().zip(0..).map(|(word, index)| {
        (word.is_some() || index % 2 == 0).then(|| *first_indices.entry(word).or_insert(index))
    });
    Arc::new(Int32DictionaryArray::new(codes.collect(), array.clone()))
}

/// Segments with different distributions, so that encodings change within a chunk.
pub fn generate_words(max_len: u64) -> impl Strategy<Value = Vec<Option<u64>>> {
    let segment = (1..max_len, 0..6_u8, prop::sample::select(&[0, 0, 1, 50, 100]), any::<u64>());
    let expand = |(len, distribution, null_percent, seed): (u64, u8, u64, u64)| {
        (0..len).map(move |index| {
            let random = hash(seed ^ index);
            let word = match distribution {
                0 => random,
                1 => random % 3,
                2 => hash(random % 3000),
                3 => index,
                4 => len - index / 2,
                _ => hash(index / 50),
            };
            (hash(random) % 100 >= null_percent).then_some(word)
        })
    };
    prop::collection::vec(segment, 1..4)
        .prop_map(move |it| it.into_iter().flat_map(expand).collect())
}
