//! Closures in place of the traits, and the marker types that give them their signatures.
//!
//! The traits' associated types have a lifetime parameter, which Rust cannot infer from a closure.
//! So there are two forms. [`map_fn`], [`reduce_fn`], [`chain_fn`] and [`join_fn`] infer owned types,
//! `str` and `[u8]`. [`signature!`](crate::signature) names types that borrow.

mod chain;
mod emitter;
mod family;
mod join;
mod map;
mod reduce;
mod signature;

pub use self::chain::{ChainFn, chain_fn};
pub use self::emitter::Emitter;
pub use self::family::{Borrowed, ByRef, Family, KeyReferent, Owned, Referent, Returns};
pub use self::join::{JoinFn, join_fn};
pub use self::map::{MapFn, map_fn};
pub use self::reduce::{ReduceFn, reduce_fn};
pub use self::signature::{KeyValue, Signature};
