//! Four registers as one set of [`Lanes`], so that independent instructions hide each other's latency.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use fearless_simd::prelude::*;

use super::{Column, Lookup, Notes, Rows, Unit, Vectors};
use crate::Lanes;

/// What one turn of a loop works on.
#[derive(Clone, Copy)]
pub struct Block<U: Unit>(pub [U::Float; 4]);

#[derive(Clone, Copy)]
pub struct Masks<U: Unit>([<U::Float as SimdBase<U::Simd>>::Mask; 4]);

macro_rules! operators {
    ($type:ident: $($operator:ident $method:ident),*) => {$(
        impl<U: Unit> $operator for $type<U> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(each!(a in self, b in other => $operator::$method(a, b)))
            }
        }
    )*};
}

operators!(Block: Add add, Sub sub, Mul mul, Div div);
operators!(Masks: BitAnd bitand, BitOr bitor);
crate::constant_operators!([U: Unit] Block<U>);

impl<U: Unit> Neg for Block<U> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(each!(x in self => -x))
    }
}

impl<U: Unit> Lanes for Block<U> {
    type Mask = Masks<U>;

    const WIDE: bool = U::WIDE;
    const DOUBLE: bool = U::DOUBLE;

    #[inline(always)]
    fn splat(self, constant: f64) -> Self {
        let x = U::splat(self.0[0].token(), constant);
        Self([x, x, x, x])
    }

    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        Self(each!(a in self, b in factor, c in addend => a.mul_add(b, c)))
    }

    #[inline(always)]
    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self {
        // The product of two f32 is exact in f64 anyway.
        if const { U::WIDE && !U::DOUBLE } {
            self.multiply_add(factor, addend)
        } else {
            Self(each!(a in self, b in factor, c in addend => a.mul_add_precise(b, c)))
        }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(each!(x in self => x.sqrt()))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(each!(x in self => x.abs()))
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        Self(each!(x in self, sign in sign => x.copysign(sign)))
    }

    #[inline(always)]
    fn lesser(self, bound: Self) -> Self {
        if U::BOUNDS_KEEP_NAN {
            Self(each!(x in self, bound in bound => bound.min(x)))
        } else {
            bound.select(bound.is_less(self), self)
        }
    }

    #[inline(always)]
    fn greater(self, bound: Self) -> Self {
        if U::BOUNDS_KEEP_NAN {
            Self(each!(x in self, bound in bound => bound.max(x)))
        } else {
            bound.select(self.is_less(bound), self)
        }
    }

    #[inline(always)]
    fn is_less(self, other: Self) -> Masks<U> {
        Masks(each!(a in self, b in other => a.simd_lt(b)))
    }

    #[inline(always)]
    fn is_less_or_equal(self, other: Self) -> Masks<U> {
        Masks(each!(a in self, b in other => a.simd_le(b)))
    }

    #[inline(always)]
    fn is_equal(self, other: Self) -> Masks<U> {
        Masks(each!(a in self, b in other => a.simd_eq(b)))
    }

    #[inline(always)]
    fn is_sign_negative(self) -> Masks<U> {
        Masks(each!(x in self => x.is_sign_negative()))
    }

    #[inline(always)]
    fn select(self, mask: Masks<U>, otherwise: Self) -> Self {
        Self(each!(a in self, mask in mask, b in otherwise => mask.select(a, b)))
    }

    #[inline(always)]
    fn unless_rarely(self, mask: Masks<U>, replacement: impl FnOnce() -> Self) -> Self {
        if mask.any() { replacement().select(mask, self) } else { self }
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        let fraction_bits: u32 = if U::WIDE { 52 } else { 23 };
        Self(each!(x in self => SimdFloat::from_bits(x.to_bits() << fraction_bits)))
    }

    #[inline(always)]
    fn in_step(self) -> Self {
        Self(U::in_step(self.0))
    }
}

impl<U: Unit> Block<U> {
    pub const REGISTER: usize = U::Float::LEN;
    pub const LEN: usize = 4 * Self::REGISTER;

    /// Whether any lane is NaN or larger in magnitude than the bound, which is the same in all lanes.
    #[inline(always)]
    pub fn any_beyond(self, bound: Self) -> bool {
        // Magnitudes order as their bits do, and as an integer a NaN cannot hide.
        let [a, b, c, d] = each!(x in self => x.abs().to_bits().cast_signed());
        a.max(b).max(c.max(d)).simd_gt(bound.0[0].to_bits().cast_signed()).any_true()
    }
}

impl<U: Unit> Masks<U> {
    #[inline(always)]
    pub fn any(self) -> bool {
        let [a, b, c, d] = self.0;
        (a | b | c | d).any_true()
    }
}

impl<U: Unit> Vectors for Block<U> {
    const LOOKUP: Lookup = U::LOOKUP;

    #[inline(always)]
    fn flush_subnormal(self) -> Self {
        Self(each!(x in self => U::flush_subnormal(x)))
    }

    #[inline(always)]
    fn lookup(self, column: &Column) -> Self {
        Self(each!(index in self => U::lookup(index, column)))
    }

    #[inline(always)]
    fn add_shifted_bits(self, shift: u32, other: Self) -> Self {
        Self(each!(a in self, b in other => SimdFloat::from_bits((a.to_bits() << shift) + b.to_bits())))
    }

    #[inline(always)]
    fn note_rows(self, notes: &mut Notes) {
        assert!(!U::WIDE && Self::LEN <= notes.0.len());
        let last_row = const { f32::from_bits(((Rows::COUNT - 1) * Rows::BYTES) as u32) as f64 };
        let last_row = self.splat(last_row).0[0].to_bits();
        let offsets = each!(x in self => (x.to_bits() << Rows::BYTES.ilog2()) & last_row);
        // SAFETY: the notes have room for these 32-bit lanes, and the mask keeps each offset in bounds.
        unsafe { notes.0.as_mut_ptr().cast::<[<U::Float as SimdFloat<_>>::Bits; 4]>().write(offsets) }
    }

    #[inline(always)]
    fn fetch_rows(self, rows: &Rows, notes: &Notes) -> [Self; 4] {
        let (simd, firsts) = (self.0[0].token(), ([0, 1, 2, 3],));
        let rows = rows.0.as_ptr();
        // SAFETY: a formula's notes are blank or come from `note_rows`.
        let fetched =
            unsafe { (each!(first in firsts => U::fetch_rows(simd, rows, notes, first * Self::REGISTER)),) };
        [
            Self(each!(powers in fetched => powers[0])),
            Self(each!(powers in fetched => powers[1])),
            Self(each!(powers in fetched => powers[2])),
            Self(each!(powers in fetched => powers[3])),
        ]
    }
}
