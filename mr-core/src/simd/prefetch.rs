//! Software prefetching.

/// Prefetches `items[index]` into the CPU cache. An out-of-range `index` is allowed.
#[inline]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index).cast::<u8>();
    prefetch_cache_line(address);
    if size_of::<T>() > align_of::<T>() {
        // The item may span two cache lines.
        prefetch_cache_line(address.wrapping_add(size_of::<T>() - 1));
    }
}

#[inline]
fn prefetch_cache_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state and cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes no state and cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly));
    }
}
