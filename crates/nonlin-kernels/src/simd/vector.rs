//! One register as [`Lanes`].

use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::prelude::*;

use super::{Column, Lookup, Notes, Rows, Unit, Vectors};
use crate::Lanes;

#[derive(Clone, Copy)]
pub(crate) struct Vector<U: Unit>(pub U::Float);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<U: Unit> $operator for Vector<U> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self($operator::$method(self.0, other.0))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
crate::constant_operators!([U: Unit] Vector<U>);

impl<U: Unit> Neg for Vector<U> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl<U: Unit> Lanes for Vector<U> {
    type Mask = <U::Float as SimdBase<U::Simd>>::Mask;

    const WIDE: bool = U::WIDE;
    const DOUBLE: bool = U::DOUBLE;

    #[inline(always)]
    fn splat(self, constant: f64) -> Self {
        Self(U::splat(self.0.token(), constant))
    }

    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0))
    }

    #[inline(always)]
    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self {
        // The product of two f32 is exact in f64 anyway.
        if const { U::WIDE && !U::DOUBLE } {
            self.multiply_add(factor, addend)
        } else {
            Self(self.0.mul_add_precise(factor.0, addend.0))
        }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        Self(self.0.copysign(sign.0))
    }

    #[inline(always)]
    fn lesser(self, bound: Self) -> Self {
        if U::BOUNDS_KEEP_NAN { Self(bound.0.min(self.0)) } else { bound.select(bound.is_less(self), self) }
    }

    #[inline(always)]
    fn greater(self, bound: Self) -> Self {
        if U::BOUNDS_KEEP_NAN { Self(bound.0.max(self.0)) } else { bound.select(self.is_less(bound), self) }
    }

    #[inline(always)]
    fn is_less(self, other: Self) -> Self::Mask {
        self.0.simd_lt(other.0)
    }

    #[inline(always)]
    fn is_less_or_equal(self, other: Self) -> Self::Mask {
        self.0.simd_le(other.0)
    }

    #[inline(always)]
    fn is_equal(self, other: Self) -> Self::Mask {
        self.0.simd_eq(other.0)
    }

    #[inline(always)]
    fn is_sign_negative(self) -> Self::Mask {
        self.0.is_sign_negative()
    }

    #[inline(always)]
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self {
        Self(mask.select(self.0, otherwise.0))
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        let fraction_bits: u32 = if U::WIDE { 52 } else { 23 };
        Self(SimdFloat::from_bits(self.0.to_bits() << fraction_bits))
    }
}

impl<U: Unit> Vectors for Vector<U> {
    type Register = Self;

    const LEN: usize = U::Float::LEN;
    const LOOKUP: Lookup = U::LOOKUP;

    #[inline(always)]
    fn peak(self) -> Self {
        self.abs()
    }

    // Magnitudes order as their bits do, and as integers a NaN cannot hide.
    #[inline(always)]
    fn higher(self, other: Self) -> Self {
        let bits = self.0.to_bits().cast_signed();
        let higher = bits.max(other.0.to_bits().cast_signed());
        Self(SimdFloat::from_bits(higher.cast_unsigned()))
    }

    #[inline(always)]
    fn any_above(self, bound: Self) -> bool {
        let bits = self.0.to_bits().cast_signed();
        bits.simd_gt(bound.0.to_bits().cast_signed()).any_true()
    }

    #[inline(always)]
    fn first(self) -> Self {
        self
    }

    #[inline(always)]
    fn flush_subnormal(self) -> Self {
        Self(U::flush_subnormal(self.0))
    }

    #[inline(always)]
    fn lookup(self, column: &Column) -> Self {
        Self(U::lookup(self.0, column))
    }

    #[inline(always)]
    fn add_shifted_bits(self, shift: u32, other: Self) -> Self {
        let sum = (self.0.to_bits() << shift) + other.0.to_bits();
        Self(SimdFloat::from_bits(sum))
    }

    #[inline(always)]
    fn note_rows(self, notes: &mut Notes, first: usize) {
        assert!(!U::WIDE);
        let last_row = const { f32::from_bits(((Rows::COUNT - 1) * Rows::BYTES) as u32) as f64 };
        let offsets = (self.0.to_bits() << Rows::BYTES.ilog2()) & self.splat(last_row).0.to_bits();
        let slots: *mut _ = &mut notes.0[first..][..Self::LEN];
        // SAFETY: the slots hold one register of 32-bit lanes, and the mask keeps each in bounds.
        unsafe { slots.cast::<<U::Float as SimdFloat<_>>::Bits>().write_unaligned(offsets) }
    }

    #[inline(always)]
    fn fetch_rows(self, rows: &Rows, notes: &Notes, first: usize) -> [Self; 4] {
        let [c0, c1, c2, c3] = U::fetch_rows(self.0.token(), rows, notes, first);
        [Self(c0), Self(c1), Self(c2), Self(c3)]
    }
}
