//! The arithmetic of each sweep over a line.

use std::f64::consts::LN_2;

use fearless_simd::prelude::*;
use nonlin_kernels::math::exp::underflow;
use nonlin_kernels::math::growth::{Grade, Growth};
use nonlin_kernels::math::logarithm::log1p_ratio;
use nonlin_kernels::simd::{Block, Lookup, Masks, Unit};
use nonlin_kernels::{Dtype, Lanes};

/// What an operation needs besides its arrays.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Multiplies probabilities, and the gradient of a loss.
    pub scale: f64,
    /// Whether a line that is all −∞ has probabilities of zero, not NaN.
    pub zeros_if_masked: bool,
}

/// What the sweeps so far have found out about each lane's line.
#[derive(Clone, Copy)]
pub(crate) struct Line<U: Unit> {
    /// The largest element.
    pub top: Block<U>,
    /// The sum. For exponentials it is less the 1 that the top contributes, which would swamp it.
    pub sum: Block<U>,
    /// The logarithm of the exponentials' whole sum, until [`SoftLoss`] puts the loss in its place.
    pub log_sum: Block<U>,
    pub factor: Block<U>,
    /// The sum of the masses, which are what multiplies each −ln p in a loss.
    pub mass: Block<U>,
    /// The same without that of a dominant element.
    pub minor_mass: Block<U>,
}

impl<U: Unit> Line<U> {
    #[inline(always)]
    pub fn new(zero: Block<U>, settings: &Settings) -> Self {
        let factor = zero.splat(settings.scale);
        Self { top: zero, sum: zero, log_sum: zero, factor, mass: zero, minor_mass: zero }
    }

    /// Whether this element is so probable that its probability less 1 would cancel. At most one is.
    #[inline(always)]
    fn is_dominant(&self, x: Block<U>) -> Masks<U> {
        x.is_equal(self.top) & self.sum.below(0.5)
    }
}

/// What a sweep keeps of its terms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathers {
    Nothing,
    Largest,
    Sum,
    /// A sum, and a count beside it.
    SumAndCount,
}

pub(crate) struct Step<U: Unit> {
    pub out: Block<U>,
    pub term: Block<U>,
    pub count: Block<U>,
}

impl<U: Unit> Step<U> {
    #[inline(always)]
    fn of(value: Block<U>) -> Self {
        Self { out: value, term: value, count: value }
    }
}

/// One sweep. Every method must be `#[inline(always)]`.
pub(crate) trait Stage {
    const GATHERS: Gathers = Gathers::Nothing;
    const READS_SECOND: bool = false;
    const WRITES: bool;

    fn step<U: Unit>(line: &Line<U>, first: Block<U>, second: Block<U>) -> Step<U>;

    #[inline(always)]
    fn finish<U: Unit>(line: &mut Line<U>, total: Block<U>, _count: Block<U>, _: &Settings) {
        line.sum = total;
    }
}

/// e^x for x ≤ 0, and zero soon after that has become subnormal.
#[inline(always)]
pub(crate) fn decay<U: Unit>(x: Block<U>) -> Block<U> {
    if const { matches!(U::LOOKUP, Lookup::Columns) } {
        return Growth::new(x, 1.0, Grade::Single).value().unless(x.below(underflow(Dtype::F32, 0.0)), 0.0);
    }
    // The power of two that this floor gives has an exponent field of zero.
    Growth::new(x.at_least(-LN_2 * if U::WIDE { 1023.0 } else { 127.0 }), 1.0, Grade::Single).value()
}

/// ln(1 + `excess`), for an excess that is not negative.
#[inline(always)]
fn log1p<U: Unit>(excess: Block<U>) -> Block<U> {
    let (whole, fraction_bits) = (excess + 1.0, if U::WIDE { 52u32 } else { 23 });
    let (shifter, bias) = ((1u64 << fraction_bits) as f64, if U::WIDE { 1023.0 } else { 127.0 });
    let mut field = excess.splat(shifter);
    for (field, whole) in field.0.iter_mut().zip(whole.0) {
        *field = SimdFloat::from_bits(field.to_bits() | (whole.to_bits() >> fraction_bits));
    }
    let inverse_power = (excess.splat(2.0 * (shifter + bias)) - field).shift_into_exponent();
    let fraction = excess.mul_add(inverse_power, inverse_power - 1.0).select(excess.reaches(1.0), excess);
    let doublings = (field - (shifter + bias)).select(excess.reaches(1.0), excess.splat(0.0));
    fraction.mul_add(log1p_ratio(fraction), doublings * LN_2)
}

pub(crate) struct Top;

impl Stage for Top {
    const GATHERS: Gathers = Gathers::Largest;
    const WRITES: bool = false;

    #[inline(always)]
    fn step<U: Unit>(_: &Line<U>, x: Block<U>, _: Block<U>) -> Step<U> {
        Step::of(x)
    }

    // A NaN may be lost here, but not by the sum that follows.
    #[inline(always)]
    fn finish<U: Unit>(line: &mut Line<U>, top: Block<U>, _: Block<U>, settings: &Settings) {
        let masked = if settings.zeros_if_masked { 0.0 } else { f64::NAN };
        line.top = top.unless(top.up_to(f64::NEG_INFINITY), masked);
    }
}

/// Sums the exponentials. If it `LOGS`, it keeps a sum's every digit however near that is to 1.
pub(crate) struct Exponentials<const WRITES: bool, const LOGS: bool>;

impl<const WRITES: bool, const LOGS: bool> Stage for Exponentials<WRITES, LOGS> {
    const GATHERS: Gathers = if LOGS { Gathers::SumAndCount } else { Gathers::Sum };
    const WRITES: bool = WRITES;

    #[inline(always)]
    fn step<U: Unit>(line: &Line<U>, x: Block<U>, _: Block<U>) -> Step<U> {
        let below = x - line.top;
        if !LOGS {
            return Step::of(decay(below));
        }
        let count = x.splat(1.0).select(below.is_zero(), x.splat(0.0)).in_step();
        let term = decay(count.mul_add(-1e4, below));
        Step { out: term + count, term, count }
    }

    #[inline(always)]
    fn finish<U: Unit>(line: &mut Line<U>, total: Block<U>, tops: Block<U>, settings: &Settings) {
        // Only a masked line's sum is under 1, and any divisor leaves its zeros as they are.
        let mut whole = total.at_least(0.5);
        if LOGS {
            line.sum = total + (tops - 1.0).at_least(0.0);
            (whole, line.log_sum) = (line.sum + 1.0, log1p(line.sum));
        }
        if WRITES {
            line.factor = total.splat(settings.scale) / whole;
        }
    }
}

/// Stages that only write, or only sum, an expression of their line and inputs.
macro_rules! stages {
    ($($name:ident $gathers:ident, $reads_second:literal, |$line:pat_param, $first:pat_param, $second:pat_param| $value:expr;)*) => {$(
        pub(crate) struct $name;

        impl Stage for $name {
            const GATHERS: Gathers = Gathers::$gathers;
            const READS_SECOND: bool = $reads_second;
            const WRITES: bool = matches!(Self::GATHERS, Gathers::Nothing);

            #[inline(always)]
            fn step<U: Unit>($line: &Line<U>, $first: Block<U>, $second: Block<U>) -> Step<U> {
                Step::of($value)
            }
        }
    )*};
}

stages! {
    Probabilities Nothing, false, |line, exponential, _| exponential * line.factor;
    Logarithms Nothing, false, |line, x, _| (x - line.top) - line.log_sum;
    WeightedGradient Sum, true, |_, y, grad| y * grad;
    SoftmaxGradient Nothing, true, |line, y, grad| y * (grad - line.sum);
    TotalGradient Sum, true, |_, _, grad| grad;
    LogSoftmaxGradient Nothing, true, |line, y, grad| (-decay(y.at_most(0.0))).mul_add(line.sum, grad);
}

/// Sums each mass times −ln p. A mass of zero adds nothing, even where p is zero.
pub(crate) struct SoftLoss;

impl Stage for SoftLoss {
    const GATHERS: Gathers = Gathers::Sum;
    const READS_SECOND: bool = true;
    const WRITES: bool = false;

    #[inline(always)]
    fn step<U: Unit>(line: &Line<U>, x: Block<U>, mass: Block<U>) -> Step<U> {
        Step::of((mass * ((line.top - x) + line.log_sum)).unless(mass.is_zero(), 0.0))
    }

    #[inline(always)]
    fn finish<U: Unit>(line: &mut Line<U>, loss: Block<U>, _: Block<U>, _: &Settings) {
        line.log_sum = loss;
    }
}

/// Sums the masses, with a dominant element's kept apart as the count.
pub(crate) struct Masses;

impl Stage for Masses {
    const GATHERS: Gathers = Gathers::SumAndCount;
    const READS_SECOND: bool = true;
    const WRITES: bool = false;

    #[inline(always)]
    fn step<U: Unit>(line: &Line<U>, x: Block<U>, mass: Block<U>) -> Step<U> {
        let is_dominant = line.is_dominant(x);
        Step { out: x, term: mass.unless(is_dominant, 0.0), count: mass.select(is_dominant, x.splat(0.0)) }
    }

    #[inline(always)]
    fn finish<U: Unit>(line: &mut Line<U>, minor: Block<U>, dominant: Block<U>, settings: &Settings) {
        (line.mass, line.minor_mass) = (minor + dominant, minor);
        // A line without mass needs no probabilities, and may have none: any sum gives the same gradient.
        line.sum = line.sum.unless(line.mass.is_zero(), 1.0);
        line.factor = minor.splat(settings.scale) / (line.sum + 1.0);
    }
}

/// The line's mass times p, less the element's own mass.
pub(crate) struct SoftGradient;

impl Stage for SoftGradient {
    const READS_SECOND: bool = true;
    const WRITES: bool = true;

    #[inline(always)]
    fn step<U: Unit>(line: &Line<U>, x: Block<U>, mass: Block<U>) -> Step<U> {
        let is_dominant = line.is_dominant(x);
        let pushed = (line.mass * decay(x - line.top)).unless(line.mass.is_zero(), 0.0);
        let pulled = line.sum.select(is_dominant, line.sum + 1.0);
        Step::of((-mass).mul_add(pulled, line.minor_mass.select(is_dominant, pushed)) * line.factor)
    }
}
