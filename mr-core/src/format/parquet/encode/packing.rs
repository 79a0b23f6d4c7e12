//! Parquet's integer encodings: the hybrid of RLE and bit-packing, and DELTA_BINARY_PACKED.

use crate::Buffer;

/// Values are tested for a run in groups of this size. Bit-packing requires a multiple of 8.
const RUN_GROUP_LEN: usize = 16;
/// A run that takes fewer bits when it is bit-packed does not pay for its header.
const MIN_RUN_BITS: usize = 64;
const DELTA_BLOCK_LEN: usize = 256;
const DELTA_MINIBLOCK_LEN: usize = 64;
/// Values whose range is less than `1 << MAX_DELTA_RANGE_BITS` can be delta-encoded.
pub const MAX_DELTA_RANGE_BITS: u32 = 55;

/// Writes `value` as unsigned LEB128.
pub fn write_varint(mut value: u64, out: &mut Buffer) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes `value` as zigzag LEB128.
pub fn write_signed_varint(value: i64, out: &mut Buffer) {
    write_varint((value << 1 ^ value >> 63) as u64, out);
}

/// Writes an RLE run of `count` times `value`.
pub fn write_run(value: u16, count: usize, bit_width: usize, out: &mut Buffer) {
    write_varint((count as u64) << 1, out);
    out.append(&value.to_le_bytes()[..bit_width.div_ceil(8)]);
}

/// Writes the header of a bit-packed run of `count` values.
pub fn write_bit_packed_header(count: usize, out: &mut Buffer) {
    write_varint((count.div_ceil(8) as u64) << 1 | 1, out);
}

/// Writes `codes` as RLE runs and bit-packed runs. `bit_width` is from 1 to 16.
pub fn write_hybrid(codes: &[u16], bit_width: usize, out: &mut Buffer) {
    let groups = codes.as_chunks::<RUN_GROUP_LEN>().0;
    let (mut written_len, mut group_index) = (0, 0);
    while let Some(&[first, ..]) = groups.get(group_index) {
        let is_in_run = |group: &&[u16; RUN_GROUP_LEN]| **group == [first; RUN_GROUP_LEN];
        let group_count = groups[group_index..].iter().take_while(is_in_run).count();
        let (start, len) = (group_index * RUN_GROUP_LEN, group_count * RUN_GROUP_LEN);
        if len * bit_width >= MIN_RUN_BITS {
            write_bit_packed_run(&codes[written_len..start], bit_width, out);
            write_run(first, len, bit_width, out);
            written_len = start + len;
        }
        group_index += group_count.max(1);
    }
    write_bit_packed_run(&codes[written_len..], bit_width, out);
}

fn write_bit_packed_run(codes: &[u16], bit_width: usize, out: &mut Buffer) {
    if codes.is_empty() {
        return;
    }
    write_bit_packed_header(codes.len(), out);
    let len = codes.len().div_ceil(8) * bit_width;
    let target = out.room(len + size_of::<u128>());
    let pack_four = |codes: &[u16]| {
        let pack_two = |low, high| u64::from(codes[low]) | u64::from(codes[high]) << bit_width;
        u128::from(pack_two(0_usize, 1_usize) | pack_two(2, 3) << (2 * bit_width))
    };
    let mut write_group = |index: usize, group: &[u16; 8]| {
        let packed = pack_four(&group[..4]) | pack_four(&group[4..]) << (4 * bit_width);
        target[index * bit_width..][..size_of::<u128>()].copy_from_slice(&packed.to_le_bytes());
    };
    let (groups, rest) = codes.as_chunks();
    for (index, group) in groups.iter().enumerate() {
        write_group(index, group);
    }
    write_group(groups.len(), &std::array::from_fn(|index| rest.get(index).map_or(0, |it| *it)));
    out.advance(len);
}

/// Writes `values`, which are not empty, as DELTA_BINARY_PACKED. `first` is the first value in the
/// column's physical type. See [`MAX_DELTA_RANGE_BITS`].
#[inline(always)]
pub fn write_deltas(first: i64, values: &[i64], out: &mut Buffer) {
    const MINIBLOCK_COUNT: usize = DELTA_BLOCK_LEN / DELTA_MINIBLOCK_LEN;
    for header_field in [DELTA_BLOCK_LEN, MINIBLOCK_COUNT, values.len()] {
        write_varint(header_field as u64, out);
    }
    write_signed_varint(first, out);
    let mut deltas = [0; DELTA_BLOCK_LEN];
    for (block, previous) in values[1..].chunks(DELTA_BLOCK_LEN).zip(values.chunks(DELTA_BLOCK_LEN))
    {
        let mut min_delta = i64::MAX;
        for ((delta, value), previous) in deltas.iter_mut().zip(block).zip(previous) {
            *delta = value.wrapping_sub(*previous);
            min_delta = min_delta.min(*delta);
        }
        deltas[block.len()..].fill(min_delta);
        let miniblocks = deltas.as_chunks_mut::<DELTA_MINIBLOCK_LEN>().0;
        let mut bit_widths = [0; MINIBLOCK_COUNT];
        for (miniblock, bit_width) in miniblocks.iter_mut().zip(&mut bit_widths) {
            let mut set_bits = 0;
            for delta in miniblock {
                *delta -= min_delta;
                set_bits |= *delta;
            }
            *bit_width = (i64::BITS - set_bits.leading_zeros()) as u8;
        }
        write_signed_varint(min_delta, out);
        out.append(&bit_widths);
        for (miniblock, bit_width) in miniblocks.iter().zip(bit_widths) {
            pack_miniblock(miniblock, bit_width.into(), out);
        }
    }
}

/// `bit_width` is at most 56, so that a value fits in a word after a partial byte.
#[inline(always)]
fn pack_miniblock(values: &[i64; DELTA_MINIBLOCK_LEN], bit_width: usize, out: &mut Buffer) {
    let target = out.room(size_of_val(values));
    // Eight values fill whole bytes, so the groups do not depend on each other.
    for (index, group) in values.as_chunks::<8>().0.iter().enumerate() {
        let (mut offset, mut word, mut bit_count) = (index * bit_width, 0, 0);
        for &value in group {
            word |= (value as u64) << bit_count;
            target[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
            bit_count += bit_width;
            offset += bit_count / 8;
            word >>= bit_count & !7;
            bit_count &= 7;
        }
    }
    out.advance(DELTA_MINIBLOCK_LEN / 8 * bit_width);
}
