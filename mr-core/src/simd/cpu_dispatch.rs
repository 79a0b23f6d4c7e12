//! Run-time CPU dispatch: compiles a closure once per instruction set, so that one binary runs on
//! any processor and uses the extensions of recent ones.
//!
//! Only code that is inlined into the closure is compiled with the extensions. Mark the closure,
//! and the functions that its loop calls, `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
use std::sync::LazyLock;

/// Instruction sets, each a superset of the previous one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum InstructionSet {
    Baseline,
    /// AVX2, BMI1, BMI2, LZCNT and POPCNT.
    #[cfg(target_arch = "x86_64")]
    X86_64V3,
    /// AVX-512 BW and VBMI2.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Proof that the processor supports an instruction set. Only this module constructs it.
#[derive(Clone, Copy, Debug)]
pub struct CpuFeatures {
    instruction_set: InstructionSet,
    #[cfg(target_arch = "x86_64")]
    has_fast_pext: bool,
}

#[cfg(target_arch = "x86_64")]
static DETECTED: LazyLock<CpuFeatures> = LazyLock::new(|| {
    use std::is_x86_feature_detected as has;
    let has_v3 = has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
    let instruction_set = match (has_v3, has!("avx512bw") && has!("avx512vbmi2")) {
        (true, true) => InstructionSet::Avx512,
        (true, false) => InstructionSet::X86_64V3,
        (false, _) => InstructionSet::Baseline,
    };
    // PEXT is microcoded on AMD processors before Zen 3, which is also the first with VAES.
    CpuFeatures { instruction_set, has_fast_pext: has_v3 && has!("vaes") }
});

impl CpuFeatures {
    /// The features that every processor of the target architecture has.
    pub const BASELINE: Self = Self {
        instruction_set: InstructionSet::Baseline,
        #[cfg(target_arch = "x86_64")]
        has_fast_pext: false,
    };

    #[inline]
    pub(super) fn instruction_set(self) -> InstructionSet {
        self.instruction_set
    }

    /// Packs the bits of `word` that `mask` selects into the low bits (PEXT). Returns `None` if
    /// the processor has no fast instruction for it.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn extract_bits(self, word: u64, mask: u64) -> Option<u64> {
        #[cfg(target_arch = "x86_64")]
        if self.instruction_set >= InstructionSet::X86_64V3 && self.has_fast_pext {
            // SAFETY: `X86_64V3` includes BMI2.
            return Some(unsafe { std::arch::x86_64::_pext_u64(word, mask) });
        }
        None
    }
}

/// Calls `kernel`, compiled for x86-64-v3 if the processor supports it.
#[inline(always)]
pub fn dispatch_x86_64_v3<T>(kernel: impl FnOnce(CpuFeatures) -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if DETECTED.instruction_set >= InstructionSet::X86_64V3 {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn call_v3<T>(kernel: impl FnOnce(CpuFeatures) -> T) -> T {
            kernel(CpuFeatures { instruction_set: InstructionSet::X86_64V3, ..*DETECTED })
        }
        // SAFETY: the processor has every feature that `call_v3` enables.
        return unsafe { call_v3(kernel) };
    }
    kernel(CpuFeatures::BASELINE)
}

/// Calls `kernel`, compiled for the widest vectors that the processor supports.
#[inline(always)]
pub(super) fn dispatch_widest<T>(kernel: impl FnOnce(CpuFeatures) -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if DETECTED.instruction_set == InstructionSet::Avx512 {
        #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt")]
        fn call_avx512<T>(kernel: impl FnOnce(CpuFeatures) -> T) -> T {
            kernel(CpuFeatures { instruction_set: InstructionSet::Avx512, ..*DETECTED })
        }
        // SAFETY: the processor has every feature that `call_avx512` enables.
        return unsafe { call_avx512(kernel) };
    }
    dispatch_x86_64_v3(kernel)
}
