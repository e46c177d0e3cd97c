//! The building blocks that activations share.
//!
//! Each comes in two forms. The *general* one takes any input and is written over [`Lanes`]. The *core*
//! one is quicker, takes a limited range, and spends only the precision that the element type needs.

pub mod curve;
pub(crate) mod double_double;
pub mod exp;
pub mod growth;
pub mod logarithm;
pub mod logistic;

use crate::Lanes;

/// The polynomial with these coefficients, constant first, at `x`.
#[inline(always)]
pub fn polynomial<V: Lanes>(x: V, coefficients: &[f64]) -> V {
    scaled_polynomial(x, coefficients, 1.0, 0)
}

/// The terms from `first` up of the polynomial at `rate * x`, divided by `x^first`.
#[inline(always)]
fn scaled_polynomial<V: Lanes>(x: V, coefficients: &[f64], rate: f64, first: usize) -> V {
    const LONG: usize = 7;
    if coefficients.len() - first < LONG {
        return horner(x, coefficients, rate, first, 1);
    }
    // Odd and even terms apart cost one product more and halve the chain of dependent steps. The lowest
    // term comes last, so that only one rounding is of its size.
    let square = x * x;
    let odd = horner(square, coefficients, rate, first + 1, 2);
    let even = horner(square, coefficients, rate, first + 2, 2);
    even.mul_add(x, odd).mul_add(x, scaled(coefficients, rate, first)).in_step()
}

/// Horner's rule over every `stride`th coefficient from `first` up.
#[inline(always)]
fn horner<V: Lanes>(x: V, coefficients: &[f64], rate: f64, first: usize, stride: usize) -> V {
    let mut power = first + (coefficients.len() - 1 - first) / stride * stride;
    let mut sum = x.splat(scaled(coefficients, rate, power));
    while power > first {
        power -= stride;
        sum = sum.mul_add(x, scaled(coefficients, rate, power)).in_step();
    }
    sum
}

#[inline(always)]
fn scaled(coefficients: &[f64], rate: f64, power: usize) -> f64 {
    if rate == 1.0 { coefficients[power] } else { coefficients[power] * rate.powi(power as i32) }
}
