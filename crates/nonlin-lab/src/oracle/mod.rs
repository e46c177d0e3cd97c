//! True values and derivatives, computed with none of the kernels' code.
//!
//! The library's textbook formulas are evaluated on [`Jet`]s, which carry two derivatives along.
//! The arithmetic underneath is `f64` for the narrow types and [`Wide`] for `f64` itself.

mod jet;
mod scalar;
mod wide;
mod wide_functions;

pub use jet::Jet;
use nonlin::{Activation, Dtype, Gate};
pub use scalar::Scalar;
pub use wide::Wide;

/// A function of one variable. A gate is the product of its two sides.
#[derive(Clone, Copy, Debug)]
pub enum Curve {
    /// An activation.
    Activation(Activation),
    /// What a gate does to its gate input.
    GateSide(Gate),
    /// What a gate does to its value input.
    ValueSide(Gate),
}

impl Curve {
    /// The value and derivatives at `x`, or their limits if it is infinite, with the parameters
    /// rounded as for `dtype`.
    pub fn at<S: Scalar>(self, x: f64, dtype: Dtype) -> Jet<S> {
        if x.is_finite() {
            self.textbook(S::from_f64(x), dtype)
        } else if x.is_nan() {
            Jet::constant(x).map(|_| S::from_f64(x))
        } else {
            // No f64 parameter can bring a point this far out back to where the curve bends.
            let far = Wide::from_f64(x.signum()).times_power_of_two(20_000);
            self.textbook(far, dtype).map(|near| match near.to_f64() {
                limit if limit == 0.0 || limit.is_infinite() => S::from_f64(limit),
                _ => S::from_wide(near),
            })
        }
    }

    fn textbook<S: Scalar>(self, x: S, dtype: Dtype) -> Jet<S> {
        let x = Jet::variable(x);
        match self {
            Self::Activation(activation) => activation.textbook(x, dtype),
            Self::GateSide(gate) => gate.textbook_gate(x, dtype),
            Self::ValueSide(gate) => gate.textbook_value(x, dtype),
        }
    }
}
