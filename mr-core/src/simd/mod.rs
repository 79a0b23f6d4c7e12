//! SIMD building blocks of the per-record paths. Every load stays inside an allocation.
//!
//! Field lengths are unpredictable, so a loop over a field's bytes or a call to `memcpy` costs a
//! branch misprediction. Two techniques avoid it:
//!
//! - A field inside a [`PaddedSlice`] is read with one 16-byte load, which may extend into the
//!   padding, and then masked.
//! - Any other slice is read with a fixed number of overlapping loads (`load`, `copy`). They branch
//!   only on wide length classes, such as 8 to 16 bytes.

pub(crate) mod bitmask;
pub(crate) mod buffer;
pub(crate) mod copy;
pub(crate) mod cpu_dispatch;
pub(crate) mod load;
pub(crate) mod padded_slice;
pub(crate) mod positions;
pub(crate) mod prefetch;
pub(crate) mod words;

pub use self::buffer::Buffer;
pub use self::cpu_dispatch::{CpuFeatures, dispatch_x86_64_v3};
pub use self::load::{load_short, same_bytes};
pub use self::padded_slice::PaddedSlice;
pub use self::prefetch::prefetch;
pub use self::words::{AsText, Text, Words, words};
