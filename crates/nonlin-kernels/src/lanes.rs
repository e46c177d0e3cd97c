//! The trait that all maths is written over.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

/// Some floating-point numbers that are operated on together.
///
/// Vectors implement it, and so can anything that records the operations instead of doing them. Maths
/// over it therefore selects and never branches on a value. Comparisons are false for NaN.
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// One truth value for each lane.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask>;

    /// Whether the lanes are f64, not f32.
    const WIDE: bool;
    /// Whether results are wanted to f64's precision. Wide lanes may stand in for f32 ones.
    const DOUBLE: bool;
    /// Whether [`exp2`](Self::exp2) exists, and results are wanted to 16 bits only.
    const ROUGH: bool = false;

    /// The constant, rounded to the lanes' type, in every lane. `self` only lends its context.
    fn splat(self, constant: f64) -> Self;
    /// `self * factor + addend`, fused unless the lanes have precision to spare or the CPU cannot.
    fn multiply_add(self, factor: Self, addend: Self) -> Self;
    /// `self * factor + addend` with an exact product, for sums that cancel.
    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// The magnitude of `self` with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;
    /// The lesser of the two. A NaN in `self` stays.
    fn lesser(self, bound: Self) -> Self;
    /// The greater of the two. A NaN in `self` stays.
    fn greater(self, bound: Self) -> Self;
    /// `self < other`.
    fn is_less(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn is_less_or_equal(self, other: Self) -> Self::Mask;
    /// `self == other`.
    fn is_equal(self, other: Self) -> Self::Mask;
    /// Whether the sign bit is set.
    fn is_sign_negative(self) -> Self::Mask;
    /// `self` where the mask is set, and `otherwise` elsewhere.
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self;
    /// Moves the lowest bits into the exponent field, above a zero fraction.
    fn shift_into_exponent(self) -> Self;

    /// The same lanes, after the work on all of them has got this far. Left alone, the compiler finishes
    /// one register's chain of dependent steps before it starts the next, and the CPU then stalls.
    #[inline(always)]
    fn in_step(self) -> Self {
        self
    }

    /// The hardware's approximate power of two. Called only if [`ROUGH`](Self::ROUGH).
    fn exp2(self) -> Self {
        unreachable!("these lanes have no exp2")
    }

    /// [`multiply_add`](Self::multiply_add) that also takes constants.
    #[inline(always)]
    fn mul_add(self, factor: impl Operand<Self>, addend: impl Operand<Self>) -> Self {
        self.multiply_add(factor.like(self), addend.like(self))
    }

    /// `self * factor - product`, where `product` is their rounded product.
    #[inline(always)]
    fn product_error(self, factor: Self, product: Self) -> Self {
        self.fused_multiply_add(factor, -product)
    }

    /// [`lesser`](Self::lesser) that also takes a constant.
    #[inline(always)]
    fn at_most(self, bound: impl Operand<Self>) -> Self {
        self.lesser(bound.like(self))
    }

    /// [`greater`](Self::greater) that also takes a constant.
    #[inline(always)]
    fn at_least(self, bound: impl Operand<Self>) -> Self {
        self.greater(bound.like(self))
    }

    /// `self`, held within `±bound`.
    #[inline(always)]
    fn within(self, bound: impl Operand<Self>) -> Self {
        let bound = bound.like(self);
        self.lesser(bound).greater(-bound)
    }

    /// `self < other`.
    #[inline(always)]
    fn below(self, other: impl Operand<Self>) -> Self::Mask {
        self.is_less(other.like(self))
    }

    /// `self > other`.
    #[inline(always)]
    fn above(self, other: impl Operand<Self>) -> Self::Mask {
        other.like(self).is_less(self)
    }

    /// `self <= other`.
    #[inline(always)]
    fn up_to(self, other: impl Operand<Self>) -> Self::Mask {
        self.is_less_or_equal(other.like(self))
    }

    /// `self >= other`.
    #[inline(always)]
    fn reaches(self, other: impl Operand<Self>) -> Self::Mask {
        other.like(self).is_less_or_equal(self)
    }

    /// `self == 0`.
    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        self.is_equal(self.splat(0.0))
    }

    /// `self`, but `replacement` where the mask is set.
    #[inline(always)]
    fn unless(self, mask: Self::Mask, replacement: impl Operand<Self>) -> Self {
        replacement.like(self).select(mask, self)
    }

    /// As [`unless`](Self::unless), for a costly replacement that is skipped if no lane needs it. The closure
    /// must be `#[inline(always)]`.
    fn unless_rarely(self, mask: Self::Mask, replacement: impl FnOnce() -> Self) -> Self;

    /// `self`, but NaN where `source` is.
    #[inline(always)]
    fn with_nan_of(self, source: Self) -> Self {
        self.select(source.is_equal(source), source)
    }
}

/// Lanes, or a constant that stands for them.
pub trait Operand<V>: Copy {
    /// The operand as lanes in the same context as `other`.
    fn like(self, other: V) -> V;
}

impl<V: Lanes> Operand<V> for V {
    #[inline(always)]
    fn like(self, _: V) -> V {
        self
    }
}

impl<V: Lanes> Operand<V> for f64 {
    #[inline(always)]
    fn like(self, other: V) -> V {
        other.splat(self)
    }
}

/// Implements the operators that take a constant, given those that take lanes.
#[doc(hidden)]
#[macro_export]
macro_rules! constant_operators {
    ([$($generics:tt)*] $type:ty) => {
        $crate::constant_operators!(@one [$($generics)*] $type, Add, add);
        $crate::constant_operators!(@one [$($generics)*] $type, Sub, sub);
        $crate::constant_operators!(@one [$($generics)*] $type, Mul, mul);
    };
    (@one [$($generics:tt)*] $type:ty, $operator:ident, $method:ident) => {
        impl<$($generics)*> ::std::ops::$operator<f64> for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, constant: f64) -> Self {
                ::std::ops::$operator::$method(self, $crate::Lanes::splat(self, constant))
            }
        }
    };
}
