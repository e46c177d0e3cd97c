//! About 104 bits from pairs of f64 lanes, for terms that cancel.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, Mul};

use super::exp::rounder;
use crate::Lanes;

/// The unrounded sum of two numbers. An operation errs by about 2⁻¹⁰⁵ of its larger operand.
#[derive(Clone, Copy)]
pub struct DoubleDouble<V> {
    pub high: V,
    pub low: V,
}

impl<V: Lanes> DoubleDouble<V> {
    #[inline(always)]
    pub fn exact(high: V) -> Self {
        Self { high, low: high.splat(0.0) }
    }

    /// `a + b`, exactly.
    #[inline(always)]
    pub fn sum(a: V, b: V) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// The quotient of two constants. `like` only lends its context.
    #[inline(always)]
    pub fn ratio(like: V, dividend: f64, divisor: f64) -> Self {
        let high = dividend / divisor;
        Self { high: like.splat(high), low: like.splat(high.mul_add(-divisor, dividend) / divisor) }
    }

    #[inline(always)]
    pub fn rounded(self) -> V {
        self.high + self.low
    }

    /// e^`self`, from where that is a normal number up to 0.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Times 22!, the last factorial that f64 holds exactly, Taylor's coefficients are whole numbers.
        const DEGREE: u32 = 22;
        const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
        let like = self.high;
        let rounded = like.mul_add(LOG2_E, rounder::<V>());
        let minus_ln_2 = Self { high: like.splat(-LN_2), low: like.splat(-LN_2_REST) };
        let r = self + minus_ln_2 * Self::exact(rounded - rounder::<V>());
        let r = Self::sum(r.high, r.low);
        let (mut sum, mut coefficient) = (Self::exact(like.splat(1.0)), 1.0);
        for power in (1..=DEGREE).rev() {
            coefficient *= f64::from(power);
            sum = sum * r + Self::exact(like.splat(coefficient));
        }
        let (near_one, scale) = (sum * Self::ratio(like, 1.0, coefficient), rounded.shift_into_exponent());
        Self { high: near_one.high * scale, low: near_one.low * scale }
    }
}

impl<V: Lanes> Add for DoubleDouble<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, other.high);
        Self { high, low: low + (self.low + other.low) }
    }
}

impl<V: Lanes> Mul for DoubleDouble<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let error = self.high.product_error(other.high, high);
        Self { high, low: self.low.mul_add(other.high, self.high.mul_add(other.low, error)) }
    }
}
