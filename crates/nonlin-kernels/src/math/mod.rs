//! The building blocks that activations share.
//!
//! Each comes in two forms. The *general* one takes any input and is written over [`Lanes`]. The *core*
//! one is quicker, takes a limited range, and spends only the precision that the element type needs.

pub mod curve;
pub mod exp;
pub mod growth;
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
    let mut power = coefficients.len() - 1;
    let mut sum = x.splat(coefficients[power] * rate.powi(power as i32));
    while power > first {
        power -= 1;
        sum = sum.mul_add(x, coefficients[power] * rate.powi(power as i32));
    }
    sum
}
