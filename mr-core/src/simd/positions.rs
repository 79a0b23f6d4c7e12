//! Finds the positions of delimiter bytes in two passes, as simdjson does: compute a bitmask for
//! each 64-byte chunk, then expand the bitmasks to indices.

use super::bitmask::{MAX_WRITTEN_INDICES, match_bytes, write_indices};
use super::cpu_dispatch::{CpuFeatures, dispatch_widest};
use crate::Buffer;

/// Number of chunks per pass. It bounds the memory for bitmasks when a record is long.
const CHUNKS_PER_PASS: usize = 1024;

/// A 64-byte chunk of the scanned text.
#[derive(Clone, Copy)]
pub(crate) struct SimdChunk<'a> {
    /// Offset of the chunk in the text, in bytes.
    pub base: usize,
    bytes: &'a [u8; 64],
    /// Mask of the bytes that are text and not padding.
    valid_mask: u64,
    cpu: CpuFeatures,
}

impl SimdChunk<'_> {
    /// Returns the mask of the bytes that are one of `needles`.
    #[inline(always)]
    pub fn find<const N: usize>(self, needles: [u8; N]) -> u64 {
        match_bytes(self.cpu, self.bytes, needles) & self.valid_mask
    }

    /// Appends the text offset of each set bit of `mask` to `positions`. Suits sparse masks.
    #[inline]
    pub fn push_positions(self, mut mask: u64, positions: &mut Vec<u32>) {
        while mask != 0 {
            positions.push(self.base as u32 + mask.trailing_zeros());
            mask &= mask - 1;
        }
    }
}

/// Sorted text offsets of `N` classes of bytes.
pub(crate) struct Positions<const N: usize> {
    masks: Vec<[u64; N]>,
    /// The offsets of each class, followed by spare elements for `write_indices` to overwrite.
    offsets: [Vec<u32>; N],
    lens: [usize; N],
}

impl<const N: usize> Default for Positions<N> {
    fn default() -> Self {
        Self { masks: Vec::new(), offsets: [const { Vec::new() }; N], lens: [0; N] }
    }
}

impl<const N: usize> Positions<N> {
    /// Collects the offsets of the bytes that `classify` selects in each chunk of `text`. Mark
    /// `classify` `#[inline(always)]`, so that it is compiled for the dispatched instruction set.
    #[inline(always)]
    pub fn scan(&mut self, text: &Buffer, classify: impl FnMut(SimdChunk) -> [u64; N]) {
        dispatch_widest(
            #[inline(always)]
            |cpu| self.scan_with(cpu, text, classify),
        );
    }

    #[inline(always)]
    fn scan_with(
        &mut self,
        cpu: CpuFeatures,
        text: &Buffer,
        mut classify: impl FnMut(SimdChunk) -> [u64; N],
    ) {
        let chunks = &text.padded().as_chunks().0[..text.len().div_ceil(64)];
        let last_valid_mask = u64::MAX >> (64 * chunks.len() - text.len());
        self.lens = [0; N];
        for (first_chunk_index, window) in
            (0..).step_by(CHUNKS_PER_PASS).zip(chunks.chunks(CHUNKS_PER_PASS))
        {
            let mut counts = [0; N];
            self.masks.resize(window.len(), [0; N]);
            for (index, (masks, bytes)) in self.masks.iter_mut().zip(window).enumerate() {
                let index = first_chunk_index + index;
                let valid_mask = if index + 1 == chunks.len() { last_valid_mask } else { u64::MAX };
                *masks = classify(SimdChunk { base: 64 * index, bytes, valid_mask, cpu });
                counts =
                    std::array::from_fn(|class| counts[class] + masks[class].count_ones() as usize);
            }
            let base = 64 * first_chunk_index as u32;
            for (class, count) in counts.into_iter().enumerate() {
                // Choose the unroll factor so that most chunks take one iteration.
                match count.div_ceil(window.len()) {
                    0..=1 => self.append_offsets::<2>(class, count, base, cpu),
                    2..=3 => self.append_offsets::<4>(class, count, base, cpu),
                    4..=6 => self.append_offsets::<7>(class, count, base, cpu),
                    _ => self.append_offsets::<10>(class, count, base, cpu),
                }
            }
        }
    }

    /// Appends the offsets of the `count` set bits of `class` in `masks`, whose first chunk is at
    /// offset `base`.
    #[inline(always)]
    fn append_offsets<const UNROLL: usize>(
        &mut self,
        class: usize,
        count: usize,
        mut base: u32,
        cpu: CpuFeatures,
    ) {
        let (offsets, start) = (&mut self.offsets[class], self.lens[class]);
        self.lens[class] += count;
        offsets.resize(offsets.len().max(start + count + MAX_WRITTEN_INDICES), 0);
        let mut unwritten = &mut offsets[start..];
        for masks in &self.masks {
            let indices =
                unwritten.first_chunk_mut().expect("`offsets` was resized for `count` bits");
            let mask = masks[class];
            write_indices::<UNROLL>(cpu, mask, base, indices);
            (unwritten, base) = (&mut unwritten[mask.count_ones() as usize..], base + 64);
        }
    }

    /// Returns the offsets of `class` in ascending order.
    #[inline]
    pub fn of(&self, class: usize) -> &[u32] {
        &self.offsets[class][..self.lens[class]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::cpu_dispatch::dispatch_x86_64_v3;

    #[test]
    fn offsets_match_a_scalar_scan_for_every_instruction_set_and_density() {
        let mut positions = Positions::default();
        for gap in [0, 1, 3, 8, 30, 200] {
            let mut text = Buffer::default();
            for repeat_count in 0..70 {
                text.append(
                    &[b",;".repeat(repeat_count / 2), b"x".repeat(repeat_count * gap)].concat(),
                );
            }
            // Fill the padding with delimiters, which the scan must ignore.
            text.append(&[b','; 64]);
            text.truncate(text.len() - 64);
            let find_offsets = |needles: &[u8]| -> Vec<u32> {
                (0..)
                    .zip(&*text)
                    .filter(|(_, byte)| needles.contains(byte))
                    .map(|(offset, _)| offset)
                    .collect()
            };
            for cpu in
                [CpuFeatures::BASELINE, dispatch_x86_64_v3(|cpu| cpu), dispatch_widest(|cpu| cpu)]
            {
                positions.scan_with(cpu, &text, |chunk| [chunk.find(*b",;"), chunk.find(*b";")]);
                assert_eq!(
                    [positions.of(0), positions.of(1)],
                    [find_offsets(b",;"), find_offsets(b";")]
                );
            }
        }
    }
}
