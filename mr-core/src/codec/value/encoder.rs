//! Selects the encoding of a type's values.

use serde::{Deserialize, Serialize};

use super::trace::{Requirement, trace_requirement};
use super::{encode, encode_self_describing, encode_with_bincode, is_raw};
use crate::serde_support::cast::is_same_type;
use crate::{Buffer, Result};

/// The number of values that are decoded as a check, even if the type was traced completely. That
/// detects a `Serialize` implementation that writes other fields than `Deserialize` reads.
const MIN_VERIFIED_COUNT: u64 = 8;

/// Encodes the values of any serde type so that [`decode`](super::decode) restores them.
///
/// Only a type's `Deserialize` implementation shows whether it needs names and types in its
/// encoding, as `#[serde(untagged)]` and `serde_json::Value` do. The encoder traces it once.
///
/// ```
/// use mr_core::{Buffer, value};
/// use serde_json::{Value, json};
///
/// let mut encoder = value::Encoder::new::<Value>(|bytes| value::decode::<Value>(bytes).is_ok());
/// let mut bytes = Buffer::default();
/// encoder.encode(&json!({"id": 7}), &mut bytes)?;
/// assert_eq!(value::decode::<Value>(&bytes)?, json!({"id": 7}));
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Encoder {
    /// Whether values are passed to [`encode`] without verification.
    is_plain: bool,
    /// `None` until the first value.
    requirement: Option<Requirement>,
    verified_count: u64,
    trace: fn() -> Requirement,
    is_decodable: fn(&[u8]) -> bool,
}

impl Encoder {
    /// Creates an encoder of values that will be decoded as `V`. `is_decodable` returns whether
    /// [`decode`](super::decode) succeeds for `V`, with the lifetime of its argument.
    pub fn new<'a, V: Deserialize<'a>>(is_decodable: fn(&[u8]) -> bool) -> Self {
        let trace = trace_requirement::<V>;
        Self { is_plain: false, requirement: None, verified_count: 0, trace, is_decodable }
    }

    /// Appends the encoding of `value`. After an error, a part of it may be left in `out`.
    #[inline(always)]
    pub fn encode<V: Serialize>(&mut self, value: &V, out: &mut Buffer) -> Result {
        if is_raw::<V>() || is_same_type::<V, ()>() || self.is_plain {
            return encode(value, out);
        }
        self.encode_verified(value, out)
    }

    #[cold]
    #[inline(never)]
    fn encode_verified<V: Serialize>(&mut self, value: &V, out: &mut Buffer) -> Result {
        let (start, requirement) = (out.len(), *self.requirement.get_or_insert_with(self.trace));
        if requirement != Requirement::SelfDescribing {
            encode_with_bincode(value, out)?;
            if (self.is_decodable)(&out[start..]) {
                self.verified_count += 1;
                self.is_plain = requirement == Requirement::Bincode
                    && self.verified_count >= MIN_VERIFIED_COUNT;
                return Ok(());
            }
            self.requirement = Some(Requirement::SelfDescribing);
            out.truncate(start);
        }
        encode_self_describing(value, out)
    }
}

/// Creates an encoder that is equivalent to [`encode`].
impl Default for Encoder {
    fn default() -> Self {
        Self { is_plain: true, ..Self::new::<()>(|_| true) }
    }
}
