//! Automatic differentiation to the second order, by rules that do not cancel in the tails.

use std::ops::{Add, Div, Mul, Neg, Sub};

use nonlin::Real;

use super::{Scalar, Wide};

/// A function's value and its first two derivatives at one point.
#[derive(Clone, Copy, Debug)]
pub struct Jet<S> {
    /// f(x).
    pub value: S,
    /// f′(x).
    pub first: S,
    /// f″(x).
    pub second: S,
}

impl<S: Scalar> Jet<S> {
    /// The variable that derivatives are taken with respect to.
    pub fn variable(value: S) -> Self {
        Self { first: S::from_f64(1.0), ..Self::constant(value) }
    }

    /// A number that does not depend on the variable.
    pub fn constant(value: S) -> Self {
        Self { value, first: S::from_f64(0.0), second: S::from_f64(0.0) }
    }

    pub(super) fn map<R>(self, f: impl Fn(S) -> R) -> Jet<R> {
        Jet { value: f(self.value), first: f(self.first), second: f(self.second) }
    }

    /// The chain rule, given the outer function's value and derivatives.
    fn through(self, value: S, first: S, second: S) -> Self {
        Self {
            value,
            first: first * self.first,
            second: second * self.first * self.first + first * self.second,
        }
    }
}

/// σ(x) and σ(−x), given e^−|x|.
fn logistic_pair<S: Scalar>(x: S, decay: S) -> (S, S) {
    let one = S::from_f64(1.0);
    let large = one / (one + decay);
    let small = decay * large;
    if x > S::from_f64(0.0) { (large, small) } else { (small, large) }
}

impl<S: Scalar> Real for Jet<S> {
    fn exact(value: f64) -> Self {
        Self::constant(S::from_f64(value))
    }

    fn pi() -> Self {
        Self::constant(S::from_wide(Wide::pi()))
    }

    fn exceeds(&self, other: &Self) -> bool {
        self.value > other.value
    }

    fn sqrt(self) -> Self {
        let root = self.value.sqrt();
        let first = S::from_f64(0.5) / root;
        self.through(root, first, -first / (self.value + self.value))
    }

    fn exp(self) -> Self {
        let exp = self.value.exp();
        self.through(exp, exp, exp)
    }

    fn exp_m1(self) -> Self {
        Self { value: self.value.exp_m1(), ..self.exp() }
    }

    fn tanh(self) -> Self {
        let twice = self.value + self.value;
        let decay = (-twice.abs()).exp();
        let sum = S::from_f64(1.0) + decay;
        let magnitude = -(-twice.abs()).exp_m1() / sum;
        let tanh = if twice < S::from_f64(0.0) { -magnitude } else { magnitude };
        let first = S::from_f64(4.0) * decay / (sum * sum);
        self.through(tanh, first, -(tanh + tanh) * first)
    }

    fn erfc(self) -> Self {
        let x = self.value;
        let first = S::from_f64(-2.0) * (-x * x).exp() / Self::pi().value.sqrt();
        self.through(x.erfc(), first, -(x + x) * first)
    }

    fn sigmoid(self) -> Self {
        let (rising, falling) = logistic_pair(self.value, (-self.value.abs()).exp());
        let first = rising * falling;
        self.through(rising, first, first * (falling - rising))
    }

    fn softplus(self) -> Self {
        let x = self.value;
        let decay = (-x.abs()).exp();
        let (rising, falling) = logistic_pair(x, decay);
        let ramp = (x + x.abs()) * S::from_f64(0.5);
        self.through(ramp + decay.ln_1p(), rising, rising * falling)
    }

    fn softsign(self) -> Self {
        let (x, one) = (self.value, S::from_f64(1.0));
        let inverse = one / (one + x.abs());
        // The second derivative jumps from 2 to −2 at 0, where PyTorch gives 0.
        let bend = if x == S::from_f64(0.0) { 0.0 } else { -2.0 * x.to_f64().signum() };
        let first = inverse * inverse;
        self.through(x * inverse, first, S::from_f64(bend) * first * inverse)
    }
}

impl<S: Scalar> Add for Jet<S> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            first: self.first + other.first,
            second: self.second + other.second,
        }
    }
}

impl<S: Scalar> Sub for Jet<S> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl<S: Scalar> Mul for Jet<S> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let cross = self.first * other.first;
        Self {
            value: self.value * other.value,
            first: self.first * other.value + self.value * other.first,
            second: self.second * other.value + (cross + cross) + self.value * other.second,
        }
    }
}

impl<S: Scalar> Div for Jet<S> {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let value = self.value / other.value;
        let first = (self.first - value * other.first) / other.value;
        let cross = first * other.first;
        let second = (self.second - (cross + cross) - value * other.second) / other.value;
        Self { value, first, second }
    }
}

impl<S: Scalar> Neg for Jet<S> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(S::neg)
    }
}
