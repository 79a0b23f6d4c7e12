//! Turns the values of an [`ArrayBuilder`] into an array in any of Arrow's memory layouts.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float16Type;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BinaryViewArray, LargeBinaryArray, StringViewArray,
    make_array,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer, i256,
};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::builder::{ArrayBuilder, BuilderValues};
use crate::row::arrow::column::MILLIS_PER_DAY;
use crate::{Error, Result, Type};

type Float16 = <Float16Type as ArrowPrimitiveType>::Native;

impl ArrayBuilder {
    /// Returns the values as an array, and clears the builder. Fails if text is not UTF-8, or if a
    /// nested field that is not nullable has a NULL.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let array = self.build_array();
        self.clear();
        array
    }

    fn build_array(&self) -> Result<ArrayRef> {
        let (arrow_type, nulls) = (&self.arrow_type, self.build_nulls());
        let data = ArrayData::builder(arrow_type.clone()).len(self.len());
        let data = match &self.values {
            BuilderValues::Words(_) if *arrow_type == DataType::Null => {
                return Ok(make_array(data.build()?));
            }
            BuilderValues::Words(words) => data.add_buffer(convert_words(words, arrow_type)?),
            BuilderValues::WideMantissas(mantissas) => data.add_buffer(match arrow_type {
                DataType::Decimal256(..) => Buffer::from_slice_ref(mantissas),
                _ => collect_buffer(mantissas, i256::as_i128),
            }),
            BuilderValues::Strings { ends, bytes } => {
                if *arrow_type == DataType::Binary && self.data_type != Type::Bytes {
                    require_utf8(bytes, ends)?;
                }
                let bytes = Buffer::from_slice_ref(&**bytes);
                match arrow_type {
                    DataType::Binary => {
                        let offsets = OffsetBuffer::new(build_offsets(ends, arrow_type)?.into());
                        return Ok(Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?));
                    }
                    DataType::Utf8View | DataType::BinaryView => {
                        return build_views(arrow_type, ends, bytes, nulls);
                    }
                    DataType::FixedSizeBinary(_) => data.add_buffer(bytes),
                    _ => data.add_buffer(build_offsets(ends, arrow_type)?).add_buffer(bytes),
                }
            }
            BuilderValues::List { ends, elements } => {
                let data = data.add_child_data(elements.build_array()?.to_data());
                match arrow_type {
                    DataType::FixedSizeList(..) => data,
                    DataType::ListView(_) | DataType::LargeListView(_) => {
                        let starts = [0].iter().chain(ends);
                        let lens: Vec<_> =
                            starts.zip(ends).map(|(start, end)| end - start).collect();
                        let (offsets, lens) =
                            (build_offsets(ends, arrow_type)?, build_offsets(&lens, arrow_type)?);
                        let offset_len = offsets.len() / (ends.len() + 1);
                        data.add_buffer(offsets).add_buffer(lens.slice(offset_len))
                    }
                    _ => data.add_buffer(build_offsets(ends, arrow_type)?),
                }
            }
            BuilderValues::Struct { children, .. } => {
                let children = children.iter().map(|child| Ok(child.build_array()?.to_data()));
                data.child_data(children.collect::<Result<_>>()?)
            }
        };
        Ok(make_array(data.nulls(nulls).build()?))
    }

    fn build_nulls(&self) -> Option<NullBuffer> {
        self.null_indices.first()?;
        let mut validity = BooleanBufferBuilder::new(self.len());
        validity.append_n(self.len(), true);
        self.null_indices.iter().for_each(|&index| validity.set_bit(index, false));
        Some(validity.finish().into())
    }
}

/// Fails unless each of the strings that end at `ends` is UTF-8.
fn require_utf8(bytes: &[u8], ends: &[usize]) -> Result {
    let has_whole_characters = |text: &str| ends.iter().all(|&end| text.is_char_boundary(end));
    match bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok_and(has_whole_characters) {
        true => Ok(()),
        false => {
            let mut values =
                [0].iter().chain(ends).zip(ends).map(|(&start, &end)| &bytes[start..end]);
            let value = values.find(|value| str::from_utf8(value).is_err()).unwrap_or_default();
            Err(Error::new("a value is not UTF-8").with_output_value(value))
        }
    }
}

fn collect_buffer<S: Copy, T: ArrowNativeType>(values: &[S], convert: impl Fn(S) -> T) -> Buffer {
    Buffer::from_vec(values.iter().copied().map(convert).collect())
}

fn convert_words(words: &[i64], arrow_type: &DataType) -> Result<Buffer> {
    Ok(match (arrow_type, arrow_type.primitive_width()) {
        (DataType::Boolean, _) => {
            BooleanBuffer::collect_bool(words.len(), |index| words[index] != 0).into_inner()
        }
        (DataType::Float16, _) => {
            collect_buffer(words, |bits| Float16::from_f32(f32::from_bits(bits as u32)))
        }
        (DataType::Date64, _) => collect_buffer(words, |days| days * MILLIS_PER_DAY),
        (_, Some(1)) => collect_buffer(words, |word| word as i8),
        (_, Some(2)) => collect_buffer(words, |word| word as i16),
        (_, Some(4)) => collect_buffer(words, |word| word as i32),
        (_, Some(16)) => collect_buffer(words, i128::from),
        (_, Some(32)) => collect_buffer(words, i256::from),
        _ => Buffer::from_slice_ref(words),
    })
}

/// Returns 0 and then `ends`, as integers of the width that `arrow_type` requires.
fn build_offsets(ends: &[usize], arrow_type: &DataType) -> Result<Buffer> {
    let offsets = [0].iter().chain(ends);
    match arrow_type {
        DataType::LargeUtf8
        | DataType::LargeBinary
        | DataType::LargeList(_)
        | DataType::LargeListView(_) => {
            Ok(Buffer::from_vec(offsets.map(|&it| it as i64).collect()))
        }
        _ if ends.last().is_some_and(|&end| end > i32::MAX as usize) => {
            Err(Error::new("the values of one batch exceed 2 GiB"))
        }
        _ => Ok(Buffer::from_vec(offsets.map(|&it| it as i32).collect())),
    }
}

fn build_views(
    arrow_type: &DataType,
    ends: &[usize],
    bytes: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::new(build_offsets(ends, &DataType::LargeBinary)?.into());
    let strings: ArrayRef = Arc::new(LargeBinaryArray::try_new(offsets, bytes, nulls)?);
    let views = BinaryViewArray::from(strings.as_binary::<i64>());
    Ok(match arrow_type {
        DataType::Utf8View => Arc::<StringViewArray>::new(views.to_string_view()?),
        _ => Arc::new(views),
    })
}
