//! The numbers that reference formulas are written over.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// A real number of any precision, or one that carries its derivatives along.
///
/// Implement it to evaluate an activation's textbook formula, which shares nothing with the kernels.
pub trait Real:
    Clone + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// A constant with exactly this value.
    fn exact(value: f64) -> Self;
    /// π.
    fn pi() -> Self;
    /// `self > other`.
    fn exceeds(&self, other: &Self) -> bool;
    /// √x.
    fn sqrt(self) -> Self;
    /// eˣ.
    fn exp(self) -> Self;
    /// eˣ − 1.
    fn exp_m1(self) -> Self;
    /// tanh x.
    fn tanh(self) -> Self;
    /// 1 − erf x.
    fn erfc(self) -> Self;
    /// 1 / (1 + e⁻ˣ).
    fn sigmoid(self) -> Self;
    /// ln(1 + eˣ).
    fn softplus(self) -> Self;
    /// x / (1 + |x|).
    fn softsign(self) -> Self;
}

/// x, but the constant `low` from there down.
pub(crate) fn above<R: Real>(x: R, low: f64) -> R {
    let low = R::exact(low);
    if x.exceeds(&low) { x } else { low }
}

/// x, but the constant `high` from there up.
pub(crate) fn below<R: Real>(x: R, high: f64) -> R {
    let high = R::exact(high);
    if high.exceeds(&x) { x } else { high }
}

pub(crate) fn is_positive<R: Real>(x: &R) -> bool {
    x.exceeds(&R::exact(0.0))
}
