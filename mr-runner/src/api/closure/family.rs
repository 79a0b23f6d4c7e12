//! Marker types that stand for a type with a lifetime parameter.

use std::marker::PhantomData;

/// One type for each lifetime, such as `&'a str`.
pub trait Family {
    /// The type that borrows for `'a`.
    type Member<'a>;
}

/// The [`Family`] of a type that does not borrow.
pub struct Owned<T>(PhantomData<fn() -> T>);

impl<T> Family for Owned<T> {
    type Member<'a> = T;
}

/// The [`Family`] of `T<'a>`, where `F` is `for<'a> fn(&'a ()) -> T<'a>`.
pub struct Borrowed<F>(PhantomData<F>);

impl<F: for<'a> Returns<'a>> Family for Borrowed<F> {
    type Member<'a> = <F as Returns<'a>>::Output;
}

/// Names the return type of a function pointer, which stable Rust cannot do with `FnOnce` alone.
pub trait Returns<'a> {
    /// The return type for an argument that lives for `'a`.
    type Output;
}

impl<'a, T, F: FnOnce(&'a ()) -> T> Returns<'a> for F {
    // With `T` here, the compiler would infer closures for one lifetime only.
    type Output = F::Output;
}

/// The [`Family`] of a [`Referent`].
pub struct ByRef<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: Referent + ?Sized> Family for ByRef<T> {
    type Member<'a> = T::Member<'a>;
}

/// A record or key type that a closure takes by reference: `str`, `[u8]`, or any owned type.
pub trait Referent {
    /// The corresponding type in the traits: `&str`, `&[u8]`, or the owned type itself.
    type Member<'a>;

    /// Returns a reference to the contents of `member`.
    fn from_member<'r>(member: &'r Self::Member<'_>) -> &'r Self;
}

/// A [`Referent`] that a closure can emit as a key.
pub trait KeyReferent: Referent {
    /// Returns the reference itself for `str` and `[u8]`, and a clone of any other type.
    fn to_member(&self) -> Self::Member<'_>;
}

impl<T> Referent for T {
    type Member<'a> = T;

    #[inline]
    fn from_member(member: &T) -> &T {
        member
    }
}

impl<T: Clone> KeyReferent for T {
    #[inline]
    fn to_member(&self) -> T {
        self.clone()
    }
}

macro_rules! implement_for_slices {
    ($($slice:ty),*) => {$(
        impl Referent for $slice {
            type Member<'a> = &'a $slice;

            #[inline]
            fn from_member<'r>(member: &'r &$slice) -> &'r $slice {
                member
            }
        }

        impl KeyReferent for $slice {
            #[inline]
            fn to_member(&self) -> &$slice {
                self
            }
        }
    )*};
}

implement_for_slices!(str, [u8]);
