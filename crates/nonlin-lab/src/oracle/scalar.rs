//! The arithmetic under the oracle, and its `f64` form.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Wide;

/// A number far more precise than the type under test.
///
/// `exp`, `exp_m1` and `erfc` saturate well outside that type's range. Their results so keep
/// their sign, and the product rule never meets 0 · ∞.
pub trait Scalar:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// Exactly `value`.
    fn from_f64(value: f64) -> Self;
    /// The nearest number to `value`.
    fn from_wide(value: Wide) -> Self;
    /// The nearest `f64`.
    fn to_f64(self) -> f64;
    /// The square root of a positive number.
    fn sqrt(self) -> Self;
    /// eˣ.
    fn exp(self) -> Self;
    /// eˣ − 1.
    fn exp_m1(self) -> Self;
    /// ln(1 + x), for x in [0, 1].
    fn ln_1p(self) -> Self;
    /// 1 − erf x.
    fn erfc(self) -> Self;

    /// The magnitude.
    fn abs(self) -> Self {
        if self.to_f64().is_sign_negative() { -self } else { self }
    }
}

// No product of f32 inputs and parameters brings e⁻⁶⁰⁰ or e⁴⁵⁰ back into f32's range.
const LOWEST_EXPONENT: f64 = -600.0;
const HIGHEST_EXPONENT: f64 = 450.0;

impl Scalar for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }

    fn from_wide(value: Wide) -> Self {
        value.to_f64()
    }

    fn to_f64(self) -> f64 {
        self
    }

    fn sqrt(self) -> Self {
        f64::sqrt(self)
    }

    fn exp(self) -> Self {
        libm::exp(self.clamp(LOWEST_EXPONENT, HIGHEST_EXPONENT))
    }

    fn exp_m1(self) -> Self {
        libm::expm1(self.min(HIGHEST_EXPONENT))
    }

    fn ln_1p(self) -> Self {
        libm::log1p(self)
    }

    fn erfc(self) -> Self {
        libm::erfc(self.min(f64::sqrt(-LOWEST_EXPONENT)))
    }
}
