//! The exponential over a core range, with no care for underflow.

use std::f64::consts::{LN_2, LOG2_E};

use super::exp::{ln_2_parts, rounder};
use super::scaled_polynomial;
use crate::fitted::polynomials::*;
use crate::fitted::tables::SIXTEENTHS;
use crate::simd::{Lookup, Vectors};
use crate::{Dtype, Lanes};

/// How much of an error budget the polynomial may take.
#[derive(Clone, Copy)]
pub enum Grade {
    /// 3e-6, enough for a 16-bit result.
    Half,
    /// 1e-7.
    Single,
    /// Next to nothing beside f32's own rounding.
    Fine,
}

impl Grade {
    /// `Half` for the 16-bit types, and otherwise `self`.
    pub const fn or_half(self, dtype: Dtype) -> Self {
        if dtype.size() == 2 { Self::Half } else { self }
    }
}

/// Splits `rate * x` into a rounded multiple n of ln 2 and a remainder, which is still to be scaled by
/// `rate`. In f32 it takes one step, which costs 2e-9·n of relative error.
#[inline(always)]
pub fn reduce<V: Lanes>(x: V, rate: f64, rounder: f64) -> (V, V) {
    let rounded = x.mul_add(rate * LOG2_E, rounder).in_step();
    let n = (rounded - rounder).in_step();
    if const { V::DOUBLE } {
        let (ln_2, ln_2_rest) = ln_2_parts::<V>();
        (rounded, n.mul_add(-ln_2_rest / rate, n.mul_add(-ln_2 / rate, x)))
    } else {
        (rounded, n.mul_add(-LN_2 / rate, x).in_step())
    }
}

/// An exponential as two factors, so that a sum with it is rounded only once.
#[derive(Clone, Copy)]
pub struct Growth<V> {
    scale: V,
    near_one: V,
}

impl<V: Vectors> Growth<V> {
    /// Where a table is cheap the exponent is rounded to sixteenths, which shortens the polynomial.
    const TABLED: bool = matches!(V::LOOKUP, Lookup::Columns);
    const ROUNDER: f64 = if Self::TABLED { (3u64 << 18) as f64 } else { rounder::<V>() };

    /// e^(`rate`·x), where `rate` is ±1, ±2 or, for a 16-bit result, ln 2.
    #[inline(always)]
    pub fn new(x: V, rate: f64, grade: Grade) -> Self {
        let (rounded, r) = reduce(x, rate, Self::ROUNDER);
        Self::from_reduced(rounded, r, rate, grade)
    }

    /// e^−(z + `error`).
    #[inline(always)]
    pub fn falling(z: V, error: V, grade: Grade) -> Self {
        let (rounded, r) = reduce(z, -1.0, Self::ROUNDER);
        // The sum below is one rounding more, so the reduction's own error is taken out to pay for it.
        let ln_2_rest = if V::WIDE { 0.0 } else { LN_2 - f64::from(LN_2 as f32) };
        Self::from_reduced(rounded, r + (rounded - Self::ROUNDER).mul_add(ln_2_rest, error), -1.0, grade)
    }

    /// 2^(x·(`factor` + `factor_error`)), with the product never rounded.
    #[inline(always)]
    pub fn power_of_two(x: V, factor: V, factor_error: Option<V>, grade: Grade) -> Self {
        let rounded = x.mul_add(factor, Self::ROUNDER);
        let r = x.fused_multiply_add(factor, x.splat(Self::ROUNDER) - rounded);
        let r = match factor_error {
            Some(error) => x.mul_add(error, r),
            None => r,
        };
        Self::from_reduced(rounded, r, LN_2, grade)
    }

    #[inline(always)]
    fn from_reduced(rounded: V, r: V, rate: f64, grade: Grade) -> Self {
        let coefficients = match grade {
            _ if V::DOUBLE => EXPM1_F64,
            Grade::Half if Self::TABLED => EXP_SIXTEENTH_HALF,
            _ if Self::TABLED => EXP_SIXTEENTH_F32,
            Grade::Half => EXP_HALF,
            Grade::Single => EXP_F32,
            Grade::Fine => EXPM1_F32,
        };
        let scale = if const { Self::TABLED } {
            rounded.add_shifted_bits(19, rounded.lookup(SIXTEENTHS))
        } else {
            rounded.shift_into_exponent()
        };
        Self { scale, near_one: scaled_polynomial(r, coefficients, rate, 1).mul_add(r, 1.0).in_step() }
    }

    /// The exponential itself.
    #[inline(always)]
    pub fn value(self) -> V {
        self.scale * self.near_one
    }

    /// The exponential plus `addend`.
    #[inline(always)]
    pub fn plus(self, addend: impl crate::Operand<V>) -> V {
        self.scale.mul_add(self.near_one, addend)
    }

    /// With the exponential as e^−z: `x`·σ(z).
    #[inline(always)]
    pub fn logistic_times(self, x: V) -> V {
        // Dividing a subnormal stalls for several times the whole function's cost.
        x.flush_subnormal() / self.plus(1.0)
    }

    /// With the exponential as e^−z: σ′(z).
    #[inline(always)]
    pub fn logistic_slope(self) -> V {
        let sum = self.plus(1.0);
        self.value() / (sum * sum)
    }

    /// With the exponential as e^−z: the derivative of x·σ(z), where `stretch` is x·dz/dx.
    #[inline(always)]
    pub fn swish_slope(self, stretch: V) -> V {
        let sum = self.plus(1.0);
        stretch.mul_add(self.value(), sum) / (sum * sum)
    }
}
