//! Binary encodings: order-preserving keys, values, length prefixes and checksummed blocks.

pub mod block;
pub mod key;
pub mod length_prefix;
pub mod value;
