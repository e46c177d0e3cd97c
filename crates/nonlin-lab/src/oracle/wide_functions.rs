//! Elementary functions of [`Wide`] numbers, good to more than 80 bits.

use std::f64::consts::{LN_2, PI};

use super::{Scalar, Wide};

/// Beyond this, `exp` saturates.
const LARGEST_EXPONENT: f64 = 1e6;

fn wide(value: f64) -> Wide {
    Wide::from_parts(value, 0.0)
}

impl Wide {
    pub(super) fn pi() -> Self {
        Self::from_parts(PI, 1.224_646_799_147_353_2e-16)
    }

    /// eˣ − 1 for |x| ≤ ½: a Taylor series at x/32, then five doublings of the argument.
    fn exp_m1_near_zero(self) -> Self {
        const HALVINGS: i32 = 5;
        let x = self.times_power_of_two(-HALVINGS);
        // Scaled by 12!, the coefficients are whole numbers.
        let (mut sum, mut coefficient) = (x, 1.0);
        for n in (2..=12).rev() {
            coefficient *= f64::from(n);
            sum = (sum + wide(coefficient)) * x;
        }
        (0..HALVINGS).fold(sum / wide(coefficient), |m, _| m * (m + wide(2.0)))
    }

    /// √π e^(x²) erf x, by its series of terms of one sign.
    fn scaled_erf(self) -> Self {
        let ratio = (self * self).times_power_of_two(1);
        let (mut sum, mut term, mut odd) = (self, self, 1.0);
        while term.rounded().abs() > 1e-32 * sum.rounded().abs() {
            odd += 2.0;
            term = term * (ratio / wide(odd));
            sum = sum + term;
        }
        sum.times_power_of_two(1)
    }

    /// √π e^(x²) erfc x for x ≥ 3, by Laplace's continued fraction.
    fn scaled_erfc(self) -> Self {
        let depth = 20 + (600.0 / self.rounded().powi(2)) as u32;
        let step = |tail, n| self + wide(0.5 * f64::from(n)) / tail;
        wide(1.0) / (1..=depth).rev().fold(self, step)
    }
}

impl Scalar for Wide {
    fn from_f64(value: f64) -> Self {
        wide(value)
    }

    fn from_wide(value: Wide) -> Self {
        value
    }

    fn to_f64(self) -> f64 {
        self.rounded()
    }

    fn sqrt(self) -> Self {
        let (mantissa, power) = self.base_four();
        let guess = wide(mantissa.sqrt()).times_power_of_two(power);
        (guess + self / guess).times_power_of_two(-1)
    }

    fn exp(self) -> Self {
        let x = self.rounded();
        let twos = (x.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT) / LN_2).round();
        let rest = if x.abs() < LARGEST_EXPONENT {
            let ln_2 = Self::from_parts(LN_2, 2.319_046_813_846_299_6e-17);
            (self - ln_2 * wide(twos)).exp_m1_near_zero()
        } else {
            wide(0.0)
        };
        (wide(1.0) + rest).times_power_of_two(twos as i32)
    }

    fn exp_m1(self) -> Self {
        if self.rounded().abs() <= 0.5 { self.exp_m1_near_zero() } else { self.exp() - wide(1.0) }
    }

    fn ln_1p(self) -> Self {
        // One Newton step doubles the bits of the f64 answer.
        let guess = wide(libm::log1p(self.rounded()));
        let back = guess.exp_m1();
        guess + (self - back) / (wide(1.0) + back)
    }

    fn erfc(self) -> Self {
        let scale = (-self * self).exp() / Self::pi().sqrt();
        match self.rounded() {
            x if x >= 3.0 => scale * self.scaled_erfc(),
            x if x <= -3.0 => wide(2.0) - scale * (-self).scaled_erfc(),
            _ => wide(1.0) - scale * self.scaled_erf(),
        }
    }
}
