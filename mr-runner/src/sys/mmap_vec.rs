//! Fixed-capacity vectors in anonymous memory maps, which are resident only where they were
//! written.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use bytemuck::Pod;
use memmap2::MmapMut;
use mr_core::{Error, Result, Setting, message};

/// Size of a transparent huge page. Huge pages reduce page faults and TLB misses.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Number of leading bytes that use base pages, so that a small job's resident set stays small.
const BASE_PAGE_PREFIX_BYTES: usize = 128 << 10;

/// A fixed-capacity vector that bypasses the allocator. The allocator may keep freed memory
/// resident, which the next phase's budget would not account for.
pub struct MmapVec<T> {
    map: MmapMut,
    /// Byte offset of the first item in `map`. The first `len` items are initialized.
    start: usize,
    len: usize,
    capacity: usize,
    item: PhantomData<T>,
}

impl<T> MmapVec<T> {
    /// Reserves address space for `capacity` items. Beyond its start, it is backed by huge pages.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        Self::with_alignment(capacity, BASE_PAGE_PREFIX_BYTES)
    }

    /// Maps `capacity` items, aligned so that the first huge page starts after `base_page_bytes`.
    fn with_alignment(capacity: usize, base_page_bytes: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        let bytes = capacity.saturating_mul(size_of::<T>());
        let huge_page_bytes =
            bytes.saturating_sub(base_page_bytes) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        let alignment_bytes = if huge_page_bytes > 0 { HUGE_PAGE_BYTES } else { 0 };
        let map =
            MmapMut::map_anon(bytes.saturating_add(alignment_bytes).max(1)).map_err(|error| {
                Error::new(message!("cannot map {bytes} bytes: {error}; lower {}", Setting::Memory))
            })?;
        let start = (map.as_ptr().addr() + base_page_bytes).wrapping_neg() % alignment_bytes.max(1);
        #[cfg(target_os = "linux")]
        if huge_page_bytes > 0 {
            _ = map.advise_range(
                memmap2::Advice::HugePage,
                start + base_page_bytes,
                huge_page_bytes,
            );
        }
        Ok(Self { map, start, len: 0, capacity, item: PhantomData })
    }

    /// Appends the result of `item`, constructed in place to avoid a store-forwarding stall. Panics
    /// if the vector is full.
    #[inline(always)]
    pub fn push(&mut self, item: impl FnOnce() -> T) {
        assert!(self.len < self.capacity, "MmapVec capacity exceeded");
        // SAFETY: `len < capacity`, so the pointer is in bounds. Its item is uninitialized.
        unsafe { self.item_ptr(self.len).write(item()) };
        self.len += 1;
    }

    /// Calls `consume` on each item in order, then releases the memory. An error leaks the
    /// remaining items.
    #[inline(always)]
    pub fn drain(&mut self, mut consume: impl FnMut(T) -> Result) -> Result {
        for index in 0..std::mem::take(&mut self.len) {
            // SAFETY: the item is initialized, and `len` is 0, so it is not dropped again.
            consume(unsafe { self.item_ptr(index).read() })?;
        }
        self.release()
    }

    /// Drops all items and returns the memory to the kernel.
    pub fn release(&mut self) -> Result {
        *self = Self::with_capacity(self.capacity)?;
        Ok(())
    }

    #[inline]
    fn item_ptr(&mut self, index: usize) -> *mut T {
        self.map.as_mut_ptr().wrapping_add(self.start).cast::<T>().wrapping_add(index)
    }
}

impl<T: Pod> MmapVec<T> {
    /// Creates `len` zeroed items, whose pages are faulted in on first use.
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut vector = Self::with_capacity(len)?;
        // Anonymous pages are zero-filled.
        vector.len = len;
        Ok(vector)
    }

    /// Creates `len` zeroed items, and faults all of their pages in.
    pub fn resident(len: usize) -> Result<Self> {
        let mut vector = Self::with_alignment(len, 0)?;
        vector.grow_zeroed(len);
        Ok(vector)
    }

    /// Zeroes the items and extends the vector to `len`. Panics if `len` is outside
    /// `self.len()..=capacity`.
    pub fn grow_zeroed(&mut self, len: usize) {
        assert!((self.len..=self.capacity).contains(&len), "MmapVec capacity exceeded");
        self.fill(T::zeroed());
        // Memory past the items is still zero, because removing items replaces the map.
        self.len = len;
        // Reading a page before writing it causes a second, copy-on-write fault, whose TLB
        // shootdown interrupts every other thread.
        #[cfg(target_os = "linux")]
        let _ =
            self.map.advise_range(memmap2::Advice::PopulateWrite, self.start, size_of_val(&**self));
    }

    /// Appends `items`. Panics if they exceed the capacity.
    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) {
        assert!(items.len() <= self.capacity - self.len, "MmapVec capacity exceeded");
        // SAFETY: the range is within the capacity, and `items` cannot alias `&mut self`.
        unsafe { self.item_ptr(self.len).copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        self.len += items.len();
    }
}

impl<T> Deref for MmapVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `start` is page-aligned, and `len` initialized items begin there.
        unsafe { slice::from_raw_parts(self.map.as_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T> DerefMut for MmapVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T> Drop for MmapVec<T> {
    fn drop(&mut self) {
        // SAFETY: the items are initialized and are not used again.
        unsafe { ptr::drop_in_place(&mut **self) };
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn stores_items_up_to_the_capacity_and_drops_them() {
        let shared = Rc::new(());
        for capacity in [0, 1, BASE_PAGE_PREFIX_BYTES / 16 + HUGE_PAGE_BYTES / 16 + 1] {
            let mut vector = MmapVec::with_capacity(capacity).unwrap();
            (0..capacity).for_each(|index| vector.push(|| (index, shared.clone())));
            assert!(vector.iter().map(|item| item.0).eq(0..capacity));
            assert_eq!(Rc::strong_count(&shared), 1 + capacity);
        }
        assert_eq!(Rc::strong_count(&shared), 1);
    }
}
