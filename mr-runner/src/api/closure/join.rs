//! Closures as the key functions of a join.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::family::{Family, Owned};
use super::signature::Signature;
use crate::operators::join::typed::Joiner;

/// Makes a [`Joiner`] of the key functions of two owned record types. A key of `None` is NULL.
///
/// The join writes the columns of both records, unless [`Join::map`](crate::Join::map) or
/// [`Join::map_values`](crate::Join::map_values) follows. For records or keys that borrow, use
/// [`signature!`](crate::signature).
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// #[derive(Serialize, Deserialize)]
/// struct Order {
///     customer: Option<u64>,
/// }
///
/// #[derive(Serialize, Deserialize)]
/// struct Customer {
///     id: u64,
/// }
///
/// let joiner = mr_runner::join_fn(|order: &Order| order.customer, |it: &Customer| Some(it.id));
/// ```
pub fn join_fn<L, R, K>(
    left_key: impl Fn(&L) -> Option<K> + Clone + Send,
    right_key: impl Fn(&R) -> Option<K> + Clone + Send,
) -> impl for<'a> Joiner<Left<'a> = L, Right<'a> = R, Key<'a> = K>
where
    L: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
    K: Serialize + DeserializeOwned + Debug,
{
    Signature::<(Owned<L>, Owned<R>), (Owned<K>,)>::default().join_fn(left_key, right_key)
}

impl<L: Family, R: Family, K: Family> Signature<(L, R), (K,)> {
    /// Makes a [`Joiner`] of closures for [`Joiner::left_key`] and [`Joiner::right_key`].
    pub fn join_fn<F, G>(self, left_key: F, right_key: G) -> JoinFn<F, G, Self>
    where
        F: for<'a> Fn(&'a L::Member<'_>) -> Option<K::Member<'a>>,
        G: for<'a> Fn(&'a R::Member<'_>) -> Option<K::Member<'a>>,
    {
        JoinFn(left_key, right_key, self)
    }
}

/// The key functions `F` and `G` with the signature `S`, as a [`Joiner`].
#[derive(Clone)]
pub struct JoinFn<F, G, S>(F, G, S);

impl<F, G, L, R, K> Joiner for JoinFn<F, G, Signature<(L, R), (K,)>>
where
    F: for<'a> Fn(&'a L::Member<'_>) -> Option<K::Member<'a>> + Clone + Send,
    G: for<'a> Fn(&'a R::Member<'_>) -> Option<K::Member<'a>> + Clone + Send,
    L: for<'a> Family<Member<'a>: Serialize + Deserialize<'a>>,
    R: for<'a> Family<Member<'a>: Serialize + Deserialize<'a>>,
    K: for<'a> Family<Member<'a>: Serialize + Deserialize<'a> + Debug>,
{
    type Left<'a> = L::Member<'a>;
    type Right<'a> = R::Member<'a>;
    type Key<'a> = K::Member<'a>;

    #[inline(always)]
    fn left_key<'a>(&self, left: &'a Self::Left<'_>) -> Option<Self::Key<'a>> {
        self.0(left)
    }

    #[inline(always)]
    fn right_key<'a>(&self, right: &'a Self::Right<'_>) -> Option<Self::Key<'a>> {
        self.1(right)
    }
}
