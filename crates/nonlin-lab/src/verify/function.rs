//! What can be measured, its bounds, and the library calls that compute it.

use std::fmt;

use nonlin::{Activation, Dtype, Element, Error, Gate};
use serde::Serialize;

use crate::oracle::Curve;

/// An activation or a gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A function of `x`.
    Activation(Activation),
    /// A function of the gate `x` and of `value`.
    Gate(Gate),
}

/// One of a function's outputs. Every derivative is multiplied by the incoming gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    /// y.
    Value,
    /// ∂y/∂x.
    Derivative,
    /// ∂²y/∂x².
    SecondDerivative,
    /// A gate's ∂y/∂value.
    ValueDerivative,
    /// A gate's ∂²y/∂x ∂value.
    MixedDerivative,
}

/// A function's arguments, all of one length. A missing one is 1 throughout.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a, T> {
    /// An activation's input, or a gate's gate.
    pub x: &'a [T],
    /// A gate's value.
    pub value: Option<&'a [T]>,
    /// The incoming gradient.
    pub grad: Option<&'a [T]>,
}

impl<'a, T: Element> Inputs<'a, T> {
    /// `x` alone.
    pub fn at(x: &'a [T]) -> Self {
        Self { x, value: None, grad: None }
    }

    /// The x, value and gradient of one element.
    pub(super) fn element(&self, index: usize) -> [f64; 3] {
        [Some(self.x), self.value, self.grad].map(|all| all.map_or(1.0, |all| all[index].to_f64()))
    }
}

impl Quantity {
    /// Whether it is a second derivative, whose error is a share of its tolerance and not in ULP.
    pub fn is_second_order(self) -> bool {
        matches!(self, Self::SecondDerivative | Self::MixedDerivative)
    }
}

impl Function {
    /// Every activation with its default parameters, then every named gate.
    pub fn all() -> impl Iterator<Item = Self> {
        Activation::all().map(Self::Activation).chain(Gate::all().map(Self::Gate))
    }

    /// The outputs that it has.
    pub fn quantities(self) -> &'static [Quantity] {
        use Quantity::*;
        match self {
            Self::Activation(_) => &[Value, Derivative, SecondDerivative],
            Self::Gate(_) => &[Value, Derivative, ValueDerivative, SecondDerivative, MixedDerivative],
        }
    }

    /// The largest error that the contract allows.
    pub fn bound(self, quantity: Quantity, dtype: Dtype) -> f64 {
        match (self, quantity) {
            _ if quantity.is_second_order() => 1.0,
            _ if dtype != dtype.arithmetic() => 0.51,
            (Self::Activation(_), Quantity::Value) => 4.0,
            (Self::Activation(_), _) => 8.0,
            (Self::Gate(_), Quantity::Value) => 6.0,
            (Self::Gate(_), _) => 10.0,
        }
    }

    /// The largest magnitude that a value may have.
    pub(super) fn ceiling(self, quantity: Quantity) -> f64 {
        let bounded = [Activation::Sigmoid, Activation::Tanh].map(Self::Activation);
        if quantity == Quantity::Value && bounded.contains(&self) { 1.0 } else { f64::INFINITY }
    }

    pub(super) fn activation(self) -> Activation {
        match self {
            Self::Activation(activation) => activation,
            Self::Gate(gate) => gate.activation(),
        }
    }

    pub(super) fn parameters(self) -> Vec<(&'static str, f64)> {
        match self {
            Self::Activation(activation) => activation.parameters().collect(),
            Self::Gate(gate) => gate.parameters().collect(),
        }
    }

    /// The limit of a clamped gate.
    pub(super) fn limit(self) -> Option<f64> {
        self.parameters().into_iter().find(|&(name, _)| name == "limit").map(|(_, limit)| limit)
    }

    /// The factor that depends on `x`.
    pub(super) fn curve(self) -> Curve {
        match self {
            Self::Activation(activation) => Curve::Activation(activation),
            Self::Gate(gate) => Curve::GateSide(gate),
        }
    }

    /// Writes the library's `quantity` to `out`.
    pub(super) fn compute<T: Element>(
        self,
        quantity: Quantity,
        [x, value, grad]: [&[T]; 3],
        out: &mut [T],
    ) -> Result<(), Error> {
        use Quantity::*;
        let unused = || vec![T::default(); x.len()];
        match (self, quantity) {
            (Self::Activation(f), Value) => f.forward(x, out),
            (Self::Activation(f), Derivative) => f.backward(x, grad, out),
            (Self::Activation(f), _) => f.second_derivative(x, grad, out),
            (Self::Gate(f), Value) => f.forward(x, value, out),
            (Self::Gate(f), Derivative) => f.backward(x, value, grad, out, &mut unused()),
            (Self::Gate(f), ValueDerivative) => f.backward(x, value, grad, &mut unused(), out),
            (Self::Gate(f), SecondDerivative) => f.second_derivative(x, value, grad, out, &mut unused()),
            (Self::Gate(f), MixedDerivative) => f.second_derivative(x, value, grad, &mut unused(), out),
        }
    }
}

impl From<Activation> for Function {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

impl From<Gate> for Function {
    fn from(gate: Gate) -> Self {
        Self::Gate(gate)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activation(activation) => activation.fmt(f),
            Self::Gate(gate) if gate.name() == gate.activation().name() => write!(f, "gated {gate}"),
            Self::Gate(gate) => gate.fmt(f),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Value => "value",
            Self::Derivative => "derivative",
            Self::SecondDerivative => "second derivative",
            Self::ValueDerivative => "value derivative",
            Self::MixedDerivative => "mixed derivative",
        })
    }
}
