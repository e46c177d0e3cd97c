//! The contract's rules for one output.

use nonlin::Dtype;

use super::format::Format;
use super::{Fault, Function, Quantity};
use crate::oracle::Scalar;

/// The rules that hold for every element of one quantity.
pub(super) struct Rules {
    pub bound: f64,
    stored: Format,
    arithmetic: Format,
    ceiling: f64,
    keeps_sign: bool,
    /// The relative tolerance of a second derivative.
    tolerance: Option<f64>,
    /// How far a subnormal factor may be off and still meet its own bound.
    subnormal_error: f64,
}

/// What a zero factor does to an infinity or a NaN that it multiplies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ZeroTimesInfinity {
    Nan,
    Zero,
    Either,
}

/// A true output: `factor · value · grad`.
pub(super) struct Product<S> {
    /// An activation, or one of its derivatives.
    pub factor: S,
    /// A factor of `factor` that may overflow though `factor` does not.
    pub inner: S,
    pub value: S,
    pub grad: S,
    /// The absolute error that `factor` may have beyond its bound.
    pub allowance: f64,
    pub flat: ZeroTimesInfinity,
    /// Whether `factor` is a limit at ±∞.
    pub is_limit: bool,
}

/// The true result, and the leeway around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Expected {
    pub want: f64,
    /// What `want` lacks of the true result, in ULP.
    residual: f64,
    /// The absolute error that comes from a subnormal factor, or from rounding a second derivative.
    slack: f64,
    /// The absolute error that is reported, but is not held against the bound.
    allowance: f64,
    /// The tolerance of a second derivative.
    tolerance: f64,
    /// The fault of any other output, if only `want` will do.
    exactly: Option<Fault>,
    may_flush: bool,
    factor_overflows: bool,
    pub may_be_nan: bool,
}

impl Rules {
    pub fn new(function: Function, quantity: Quantity, dtype: Dtype) -> Self {
        let arithmetic = Format::of(dtype.arithmetic());
        let tolerance = if dtype == Dtype::F64 { 1e-12 } else { 1e-5 };
        let factor = if quantity == Quantity::ValueDerivative { Quantity::Value } else { quantity };
        let factor_bound = Function::from(function.activation()).bound(factor, dtype.arithmetic());
        Self {
            bound: function.bound(quantity, dtype),
            stored: Format::of(dtype),
            arithmetic,
            ceiling: function.ceiling(quantity),
            keeps_sign: quantity == Quantity::Value,
            tolerance: quantity.is_second_order().then_some(tolerance),
            subnormal_error: factor_bound * arithmetic.ulp(0.0),
        }
    }

    pub fn expect<S: Scalar>(&self, product: Product<S>) -> Expected {
        let Product { factor, inner, value, grad, allowance, flat, is_limit } = product;
        let zero = S::from_f64(0.0);
        let (partial, scale) = (factor * value, value * grad);
        let truth = partial * grad;
        let is_flat = factor == zero || value == zero && !factor.to_f64().is_nan();
        match flat {
            ZeroTimesInfinity::Zero if factor == zero => {
                return Expected { exactly: Some(Fault::FlatSide), ..Expected::default() };
            }
            ZeroTimesInfinity::Either if is_flat && truth.to_f64().is_nan() => {
                return Expected { may_be_nan: true, ..Expected::default() };
            }
            _ => {}
        }

        let mut expected = self.nearest(truth);
        let (want, ulp) = (expected.want, self.stored.ulp(expected.want));
        expected.allowance = scaled(allowance, scale);
        expected.slack = self.magnified(factor, scale).max(self.magnified(partial, grad));
        if let Some(relative) = self.tolerance {
            expected.tolerance = scaled(relative, scale).max(relative * want.abs());
            expected.slack += 0.51 * ulp;
        } else if is_limit {
            let is_bare = [value, grad].map(S::to_f64) == [1.0; 2] && !self.is_tiny(truth);
            let fits_the_type = (want / ulp).fract() == 0.0 && expected.residual.abs() < 1e-9;
            let is_exact = is_bare && fits_the_type || truth == zero;
            expected.exactly = is_exact.then_some(Fault::Limit);
        }

        let is_huge = |part: S| part.to_f64().abs() > self.arithmetic.largest;
        expected.may_flush = self.is_tiny(factor) || self.is_tiny(partial) || self.is_tiny(truth);
        expected.factor_overflows = [inner, factor, partial, grad].into_iter().any(is_huge);
        // An overflowed factor may meet one that came out as zero.
        let is_near_root = factor.to_f64().abs() <= allowance + self.tolerance.unwrap_or(0.0);
        let may_vanish = expected.may_flush || is_near_root;
        expected.may_be_nan = expected.factor_overflows && may_vanish;
        expected
    }

    /// `truth` as an `f64` and a residual. A finite truth stays finite, however large.
    fn nearest<S: Scalar>(&self, truth: S) -> Expected {
        let mut want = truth.to_f64();
        if want.is_infinite() && truth.abs() < S::from_f64(f64::INFINITY) {
            want = f64::MAX.copysign(want);
        }
        let residual = (truth - S::from_f64(want)) / S::from_f64(self.stored.ulp(want));
        Expected { want, residual: residual.to_f64(), ..Expected::default() }
    }

    fn is_tiny<S: Scalar>(&self, part: S) -> bool {
        part.to_f64().abs() < self.arithmetic.smallest_normal
    }

    /// A subnormal factor's error is absolute, and grows with whatever multiplies it.
    fn magnified<S: Scalar>(&self, factor: S, by: S) -> f64 {
        let applies = self.is_tiny(factor) && factor != S::from_f64(0.0) && by.to_f64().abs() > 1.0;
        if applies { scaled(self.subnormal_error, by) } else { 0.0 }
    }

    /// The error of `got`, raw and beyond its allowance, and the rule that it breaks, if any.
    pub fn judge(&self, expected: &Expected, got: f64) -> ([f64; 2], Option<Fault>) {
        let want = expected.want;
        if !got.is_finite() || !want.is_finite() {
            let fault = self.non_finite_fault(expected, got);
            return ([if fault.is_some() { f64::INFINITY } else { 0.0 }; 2], fault);
        }
        let raw = self.error(expected, got, 0.0);
        let counted =
            if expected.allowance > 0.0 { self.error(expected, got, expected.allowance) } else { raw };
        let fault = if got != want && expected.exactly.is_some() {
            expected.exactly
        } else if counted > self.bound {
            Some(Fault::Bound)
        } else if self.keeps_sign && got != 0.0 && got.signum() != want.signum() {
            Some(Fault::Sign)
        } else {
            (got.abs() > self.ceiling).then_some(Fault::Range)
        };
        ([raw, counted], fault)
    }

    fn non_finite_fault(&self, expected: &Expected, got: f64) -> Option<Fault> {
        let want = expected.want;
        if want.is_nan() {
            return (!got.is_nan()).then_some(Fault::NanLost);
        }
        if got.is_nan() {
            return (!expected.may_be_nan).then_some(Fault::NanMade);
        }
        if got.is_finite() {
            return Some(Fault::Limit);
        }
        let (largest, leeway) =
            (self.stored.largest, expected.slack + expected.allowance + expected.tolerance);
        let mut excess = (want.abs() - largest + leeway) / self.stored.ulp(largest);
        if want.abs() == largest {
            excess += expected.residual * want.signum();
        }
        // Infinity stands one ULP past the largest number.
        let overflows = want.is_infinite() || excess > 0.0 && 1.0 - excess <= self.bound;
        if !overflows && !expected.factor_overflows {
            return Some(Fault::Overflow);
        }
        let sign_is_open = expected.may_be_nan || want.is_finite() && leeway >= want.abs();
        (got.signum() != want.signum() && !sign_is_open).then_some(Fault::Sign)
    }

    fn error(&self, expected: &Expected, got: f64, allowance: f64) -> f64 {
        let Expected { want, residual, slack, .. } = *expected;
        let (mut offset, mut residual_offset) = (got - want, -residual);
        if expected.may_flush && got.signum() != want.signum() {
            (offset, residual_offset) = (got, 0.0);
        } else if expected.may_flush && got.abs() <= want.abs() {
            return 0.0;
        }
        // The slack goes first: in ULP of a result near 0, it and the offset may both overflow.
        let excess = offset.abs() - (slack + allowance);
        if self.tolerance.is_some() {
            return if excess > 0.0 { excess / expected.tolerance } else { 0.0 };
        }
        let direction = if offset == 0.0 { residual_offset } else { offset }.signum();
        let distance = (excess / self.stored.ulp(want) + residual_offset * direction).max(0.0);
        // Where the oracle cannot tell on which side of a power of two the truth lies, the
        // output's side counts.
        let inwards = if residual == 0.0 { got.abs() < want.abs() } else { residual * want.signum() < 0.0 };
        if inwards && self.stored.narrows_at(want) { 2.0 * distance } else { distance }
    }
}

/// `|error · by|`, where no error stays none.
fn scaled<S: Scalar>(error: f64, by: S) -> f64 {
    if error == 0.0 { 0.0 } else { (S::from_f64(error) * by).to_f64().abs() }
}
