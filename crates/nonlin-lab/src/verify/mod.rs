//! The accuracy contract, as a judge and as sweeps that put the library before it.
//!
//! [`sweep`] measures the library on every instruction set of this machine. A [`Judge`] takes
//! outputs from anywhere, such as a GPU or another library, and [`Samples`] supplies inputs for it.
//!
//! ```
//! use nonlin::Activation;
//!
//! let x = [-6.0_f32, 0.5];
//! let mut y = [0.0; 2];
//! Activation::Gelu.forward(&x, &mut y)?;
//! assert!(nonlin_lab::verify::activation_error(Activation::Gelu, &x, &y) <= 4.0);
//! # Ok::<(), nonlin::Error>(())
//! ```

mod allowance;
mod exhaustive;
mod expected;
mod format;
mod function;
mod judge;
mod landmarks;
mod place;
mod report;
mod samples;
mod sweep;

pub use format::Encoded;
pub use function::{Function, Inputs, Quantity};
pub use judge::Judge;
use nonlin::{Activation, Element, Gate};
pub use place::Place;
pub use report::{Case, Fault, Finding, Report};
pub use samples::Samples;
pub use sweep::{Coverage, sweep, sweep_on};

/// The worst error, in ULP, of `y` as the values of `activation` at `x`.
///
/// A wrong NaN or infinity counts as an infinite error. Panics if the lengths differ.
pub fn activation_error<T: Element>(activation: Activation, x: &[T], y: &[T]) -> f64 {
    worst_error(activation.into(), Quantity::Value, Inputs::at(x), y)
}

/// As [`activation_error`], for `dx` as the derivatives: a backward pass with gradients of 1.
pub fn derivative_error<T: Element>(activation: Activation, x: &[T], dx: &[T]) -> f64 {
    worst_error(activation.into(), Quantity::Derivative, Inputs::at(x), dx)
}

/// As [`activation_error`], for `y` as the gated values.
pub fn gate_error<T: Element>(function: Gate, gate: &[T], value: &[T], y: &[T]) -> f64 {
    let inputs = Inputs { value: Some(value), ..Inputs::at(gate) };
    worst_error(function.into(), Quantity::Value, inputs, y)
}

fn worst_error<T: Element>(function: Function, quantity: Quantity, inputs: Inputs<T>, outputs: &[T]) -> f64 {
    Judge::new(function, inputs, &[quantity]).examine(quantity, outputs).error()
}
