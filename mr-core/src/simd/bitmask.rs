//! Kernels that turn 64 bytes into a bitmask of matches, and a bitmask into a list of indices.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::atomic::{Ordering, compiler_fence};

#[cfg(target_arch = "x86_64")]
use wide::bytemuck::cast;
use wide::u8x16;

use super::cpu_dispatch::{CpuFeatures, InstructionSet};

/// Maximum number of elements that [`write_indices`] writes: 64, rounded up to any unroll factor.
pub(super) const MAX_WRITTEN_INDICES: usize = 80;

/// Returns a mask with bit `i` set if `chunk[i]` is one of `needles`.
#[inline(always)]
pub(crate) fn match_bytes<const N: usize>(
    cpu: CpuFeatures,
    chunk: &[u8; 64],
    needles: [u8; N],
) -> u64 {
    let mut mask = 0;
    match cpu.instruction_set() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `cpu` proves that the processor supports AVX-512 BW.
        InstructionSet::Avx512 => unsafe {
            for needle in needles {
                mask |= _mm512_cmpeq_epi8_mask(cast(*chunk), _mm512_set1_epi8(needle as i8));
            }
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `cpu` proves that the processor supports AVX2.
        InstructionSet::X86_64V3 => unsafe {
            for (index, &half) in chunk.as_chunks::<32>().0.iter().enumerate() {
                let mut matches = _mm256_setzero_si256();
                for needle in needles {
                    let equal = _mm256_cmpeq_epi8(cast(half), _mm256_set1_epi8(needle as i8));
                    matches = _mm256_or_si256(matches, equal);
                }
                mask |= u64::from(_mm256_movemask_epi8(matches) as u32) << (32 * index);
            }
        },
        InstructionSet::Baseline => {
            for (index, &quarter) in chunk.as_chunks().0.iter().enumerate() {
                let equal = |&needle| u8x16::from_array(quarter).simd_eq(u8x16::splat(needle));
                let matches = needles.iter().fold(u8x16::ZERO, |all, needle| all | equal(needle));
                mask |= u64::from(matches.to_bitmask()) << (16 * index);
            }
        }
    }
    mask
}

/// Returns a mask with bit `i` set if `chunk[i]` is in one of the inclusive `ranges`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn match_ranges<const N: usize>(
    cpu: CpuFeatures,
    chunk: &[u8; 64],
    ranges: [(u8, u8); N],
) -> u64 {
    let mut mask = 0;
    #[cfg(target_arch = "x86_64")]
    if cpu.instruction_set() >= InstructionSet::X86_64V3 {
        for (index, &half) in chunk.as_chunks::<32>().0.iter().enumerate() {
            // SAFETY: `cpu` proves that the processor supports AVX2.
            unsafe {
                let mut matches = _mm256_setzero_si256();
                for (low, high) in ranges {
                    let offset = _mm256_sub_epi8(cast(half), _mm256_set1_epi8(low as i8));
                    let clamped = _mm256_min_epu8(offset, _mm256_set1_epi8((high - low) as i8));
                    matches = _mm256_or_si256(matches, _mm256_cmpeq_epi8(offset, clamped));
                }
                mask |= u64::from(_mm256_movemask_epi8(matches) as u32) << (32 * index);
            }
        }
        return mask;
    }
    for (index, &quarter) in chunk.as_chunks().0.iter().enumerate() {
        let matches = ranges.iter().fold(u8x16::ZERO, |all, &(low, high)| {
            let offset = u8x16::from_array(quarter) - u8x16::splat(low);
            all | offset.min(u8x16::splat(high - low)).simd_eq(offset)
        });
        mask |= u64::from(matches.to_bitmask()) << (16 * index);
    }
    mask
}

/// Writes `base + i` to `indices` for each set bit `i` of `mask`. Later elements are unspecified.
///
/// It writes `UNROLL` elements per iteration, because the exit of a loop over single bits would
/// usually be mispredicted.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn write_indices<const UNROLL: usize>(
    cpu: CpuFeatures,
    mut mask: u64,
    base: u32,
    indices: &mut [u32; MAX_WRITTEN_INDICES],
) {
    #[cfg(target_arch = "x86_64")]
    if cpu.instruction_set() == InstructionSet::Avx512 {
        let identity: [u8; 64] = std::array::from_fn(|index| index as u8);
        // SAFETY: `cpu` proves that the processor supports AVX-512 VBMI2.
        unsafe {
            let mut compressed = _mm512_maskz_compress_epi8(mask, cast(identity));
            for (group_count, group) in (1..).zip(indices.as_chunks_mut::<16>().0) {
                let widened = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(compressed));
                *group = cast(_mm512_add_epi32(widened, _mm512_set1_epi32(base as i32)));
                if mask.count_ones() <= 16 * group_count {
                    return;
                }
                compressed = _mm512_alignr_epi32::<4>(compressed, compressed);
            }
        }
    }
    for group in indices.as_chunks_mut::<UNROLL>().0 {
        for index in group {
            *index = base + mask.trailing_zeros();
            mask &= mask.wrapping_sub(1);
            // Prevents auto-vectorization of `trailing_zeros`, which doubles the cost.
            compiler_fence(Ordering::Release);
        }
        if mask == 0 {
            return;
        }
    }
}
