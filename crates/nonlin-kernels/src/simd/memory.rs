//! Loading and storing each element type.

use fearless_simd::prelude::*;
use half::bf16;

use super::{Pair, Unit, Vector, Vectors};
use crate::Element;

/// The four registers that one turn of a loop works on.
pub(crate) type Block<U> = Pair<Pair<Vector<U>>>;

/// How to store a result.
#[derive(Clone, Copy)]
pub(crate) struct Store {
    /// Bypass the cache. The address must be aligned to a register.
    pub streamed: bool,
    /// The lanes only approximate the result, so a tie in them may round either way.
    pub inexact: bool,
}

/// A unit that computes on elements of type `E`.
///
/// Lanes may hold the elements in any order, so long as a store undoes what a load did.
///
/// # Safety
/// For every method, the pointer must be valid for as many elements as there are lanes.
pub(crate) trait Access<E: Element>: Unit {
    unsafe fn load_pair(simd: Self::Simd, from: *const E) -> Pair<Vector<Self>>;
    unsafe fn store_pair(to: *mut E, x: Pair<Vector<Self>>, how: Store);

    #[inline(always)]
    unsafe fn load(simd: Self::Simd, from: *const E) -> Block<Self> {
        let half = <Block<Self>>::LEN / 2;
        // SAFETY: both halves lie within the block.
        unsafe { Pair(Self::load_pair(simd, from), Self::load_pair(simd, from.add(half))) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut E, x: Block<Self>, how: Store) {
        // SAFETY: both halves lie within the block.
        unsafe {
            Self::store_pair(to, x.0, how);
            Self::store_pair(to.add(<Block<Self>>::LEN / 2), x.1, how);
        }
    }
}

/// Reads the `index`th register at `from`.
///
/// # Safety
/// It must be valid to read.
#[inline(always)]
pub(super) unsafe fn read<U: Unit, E>(_: U::Simd, from: *const E, index: usize) -> Vector<U> {
    // SAFETY: any bits are a valid vector, and the token in it is one that the caller holds.
    Vector(unsafe { from.cast::<U::Float>().add(index).read_unaligned() })
}

/// Writes the `index`th register at `to`.
///
/// # Safety
/// It must be valid to write, and aligned as `how` requires.
#[inline(always)]
pub(super) unsafe fn write<U: Unit, E>(to: *mut E, index: usize, x: Vector<U>, how: Store) {
    // SAFETY: the caller vouches for the address.
    unsafe {
        let to = to.cast::<U::Float>().add(index);
        if how.streamed { U::stream(to.cast(), x.0) } else { to.write_unaligned(x.0) }
    }
}

/// Implements [`Access`] for the type that the unit's lanes already have.
macro_rules! native_access {
    ($($unit:ty: $element:ty),*) => {$(
        impl $crate::simd::Access<$element> for $unit {
            #[inline(always)]
            unsafe fn load_pair(simd: Self::Simd, from: *const $element) -> Pair<Vector<Self>> {
                // SAFETY: the caller vouches for two registers.
                unsafe { Pair(memory::read(simd, from, 0), memory::read(simd, from, 1)) }
            }

            #[inline(always)]
            unsafe fn store_pair(to: *mut $element, x: Pair<Vector<Self>>, how: Store) {
                // SAFETY: the caller vouches for two registers.
                unsafe {
                    memory::write(to, 0, x.0, how);
                    memory::write(to, 1, x.1, how);
                }
            }
        }
    )*};
}
pub(super) use native_access;

/// Even elements go to one register and odd ones to the other, which takes no shuffle.
impl<U: Unit<Float: SimdBase<U::Simd, Element = f32>>> Access<bf16> for U {
    #[inline(always)]
    unsafe fn load_pair(simd: U::Simd, from: *const bf16) -> Pair<Vector<U>> {
        // SAFETY: the caller vouches for two registers' lanes, which are one register of bf16.
        let both = unsafe { read::<U, _>(simd, from, 0) }.0.to_bits();
        let (even, odd) = (both << 16u32, both & 0xffff_0000);
        Pair(Vector(SimdFloat::from_bits(even)), Vector(SimdFloat::from_bits(odd)))
    }

    // A NaN here is the default one or came from a bf16, so its low half is zero and never carries.
    #[inline(always)]
    unsafe fn store_pair(to: *mut bf16, x: Pair<Vector<U>>, how: Store) {
        let (mut even, mut odd) = (x.0.0.to_bits(), x.1.0.to_bits());
        if how.inexact {
            (even, odd) = (even + 0x8000, odd + 0x8000);
        } else {
            even += ((even >> 16u32) & 1) + 0x7fff;
            odd += ((odd >> 16u32) & 1) + 0x7fff;
        }
        let both = SimdFloat::from_bits((even >> 16u32) | (odd & 0xffff_0000));
        // SAFETY: as for the load.
        unsafe { write(to, 0, Vector::<U>(both), how) }
    }
}
