//! Double-double arithmetic with an exponent of its own.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// A number of about 104 bits that neither overflows nor underflows: `(high + low) · 2^exponent`.
///
/// `|high|` is in [1, 2), unless the number is zero, infinite or NaN.
#[derive(Clone, Copy, Debug)]
pub struct Wide {
    high: f64,
    low: f64,
    exponent: i32,
}

/// An addend further down than this is moved up to here, so that comparisons still see it.
const WIDEST_GAP: i32 = 900;

impl Wide {
    /// `high + low`, where `low` is the smaller.
    pub(super) fn from_parts(high: f64, low: f64) -> Self {
        if !high.is_normal() {
            return Self::from_unusual(high);
        }
        let sum = high + low;
        let exponent = (sum.abs().to_bits() >> 52) as i32 - 1023;
        // In two steps, since 2⁻¹⁰²³ is not a normal number.
        let scale = power_of_two(1 - exponent) * 0.5;
        Self { high: sum * scale, low: (low - (sum - high)) * scale, exponent }
    }

    #[cold]
    fn from_unusual(value: f64) -> Self {
        if value.is_subnormal() {
            Self::from_parts(value * power_of_two(64), 0.0).times_power_of_two(-64)
        } else {
            Self { high: value, low: 0.0, exponent: 0 }
        }
    }

    pub(super) fn times_power_of_two(self, power: i32) -> Self {
        Self { exponent: self.exponent + power, ..self }
    }

    pub(super) fn rounded(self) -> f64 {
        libm::scalbn(self.high, self.exponent)
    }

    /// An `f64` in [1, 4) and a power, such that the number is about the first times 4 to the second.
    pub(super) fn base_four(self) -> (f64, i32) {
        (self.high * power_of_two(self.exponent & 1), self.exponent >> 1)
    }
}

fn power_of_two(power: i32) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

/// The rounded sum and its rounding error.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

impl Add for Wide {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if !(self.high + other.high).is_finite() {
            return Self::from_unusual(self.high + other.high);
        }
        if other.high == 0.0 {
            return self;
        }
        if self.high == 0.0 {
            return other;
        }
        let (big, small) = if self.exponent < other.exponent { (other, self) } else { (self, other) };
        let scale = power_of_two((small.exponent - big.exponent).max(-WIDEST_GAP));
        let (high, high_error) = two_sum(big.high, small.high * scale);
        let (low, low_error) = two_sum(big.low, small.low * scale);
        let (high, low) = two_sum(high, high_error + low);
        let (high, low) = two_sum(high, low + low_error);
        Self::from_parts(high, low).times_power_of_two(big.exponent)
    }
}

impl Sub for Wide {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Wide {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let cross = self.high * other.low + self.low * other.high;
        Self::from_parts(high, self.high.mul_add(other.high, -high) + cross)
            .times_power_of_two(self.exponent + other.exponent)
    }
}

impl Div for Wide {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let high = self.high / other.high;
        let remainder = high.mul_add(-other.high, self.high) + (self.low - high * other.low);
        Self::from_parts(high, remainder / other.high).times_power_of_two(self.exponent - other.exponent)
    }
}

impl Neg for Wide {
    type Output = Self;

    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low, ..self }
    }
}

impl PartialEq for Wide {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Wide {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (*self - *other).high.partial_cmp(&0.0)
    }
}
