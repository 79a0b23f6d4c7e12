//! Parallel bit extraction (PEXT) from a 128-bit window, which the sort uses to pack the key bits
//! that differ between records.

use mr_core::simd::CpuFeatures;

/// Packs the bits that a fixed 128-bit mask selects into a `u64`, preserving their order.
pub struct BitExtractor {
    high: WordExtractor,
    low: WordExtractor,
    low_bit_count: u32,
}

impl BitExtractor {
    /// Creates an extractor for `mask`, which must have fewer than 64 set bits.
    pub fn new(cpu: CpuFeatures, mask: u128) -> Self {
        let (high, low) = ((mask >> 64) as u64, mask as u64);
        Self {
            high: WordExtractor::new(cpu, high),
            low: WordExtractor::new(cpu, low),
            low_bit_count: low.count_ones(),
        }
    }

    /// Returns the selected bits of `window`. `cpu` must be the value that was passed to `new`.
    #[inline(always)]
    pub fn extract(&self, cpu: CpuFeatures, window: u128) -> u64 {
        self.high.extract(cpu, (window >> 64) as u64) << self.low_bit_count
            | self.low.extract(cpu, window as u64)
    }
}

/// PEXT on 64 bits, with a logarithmic shift network as the software fallback: each selected bit
/// moves right by the number of unselected bits below it.
struct WordExtractor {
    mask: u64,
    /// `stages[n]` selects the bits that move by `2^n`. Unused if the processor has a fast PEXT.
    stages: [u64; 6],
}

impl WordExtractor {
    fn new(cpu: CpuFeatures, mask: u64) -> Self {
        let mut stages = [0; 6];
        if cpu.extract_bits(0, mask).is_some() {
            return Self { mask, stages };
        }
        let (mut remaining, mut target) = (mask, 0);
        while remaining != 0 {
            let distance = remaining.trailing_zeros() - target;
            for (n, stage) in stages.iter_mut().enumerate() {
                let position = target + (distance >> n << n);
                *stage |= u64::from(distance >> n & 1) << position;
            }
            (remaining, target) = (remaining & (remaining - 1), target + 1);
        }
        Self { mask, stages }
    }

    #[inline(always)]
    fn extract(&self, cpu: CpuFeatures, word: u64) -> u64 {
        if let Some(bits) = cpu.extract_bits(word, self.mask) {
            return bits;
        }
        self.stages.iter().enumerate().fold(word & self.mask, |word, (n, stage)| {
            let moving = word & stage;
            word ^ moving | moving >> (1 << n)
        })
    }
}

#[cfg(test)]
mod tests {
    use mr_core::simd::dispatch_x86_64_v3;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::create_seeded_config(256))]

        #[test]
        fn extraction_matches_a_bitwise_loop(word: u64, mask: u64, filter: u64) {
            for mask in [mask, mask & filter] {
                let selected = (0..64).rev().filter(|bit| mask >> bit & 1 == 1);
                let expected = selected.fold(0, |bits, bit| bits << 1 | word >> bit & 1);
                for cpu in [CpuFeatures::BASELINE, dispatch_x86_64_v3(|cpu| cpu)] {
                    prop_assert_eq!(WordExtractor::new(cpu, mask).extract(cpu, word), expected);
                }
            }
        }
    }
}
