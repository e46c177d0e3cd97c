//! xIELU, as Hugging Face has it: p·x² + bx above 0, and n·(expm1(min(x, e)) − x) + bx below.
//!
//! Below 0 the value and the derivative each have a root, where their terms cancel. So every type is computed in
//! f64, and lanes that lose more bits than their result can spare are computed again in double-double.

use super::prelude::*;
use crate::math::double_double::DoubleDouble;
use crate::math::exp::{exp_m1, lowered};

const B: f64 = 0.5;
/// Rounded to f32 or to f64 it moves towards 0, so the rounded number is the first that is clamped.
const E: f64 = -1e-6;

pub struct Xielu;

impl Definition for Xielu {
    const NAME: &str = "xielu";
    const PARAMETERS: &[Parameter] =
        &[Parameter::new("p", 0.8).learned(), Parameter::new("n", 0.8).learned()];
    const ABOUT: About = About {
        formula: "px² + x/2 if x > 0, else n(expm1(min(x, −1e-6)) − x) + x/2",
        range: "[−0.206, ∞)",
        gradient: "tends to ½ − n far below 0 and grows without bound above; ½ − n again on [−1e-6, 0]",
        cost: "an exponential",
        roles: &[Role::Hidden],
        usual_choice: "Apertus, which learns p and n in each layer",
        mends: None,
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        let [p, n] = settings.values;
        // A result of at least this many times its exponential term is accurate enough in plain f64.
        let safe_share = if settings.arithmetic == Dtype::F64 { 16.0 } else { f32::EPSILON.into() };
        visitor.visit::<Self>(constants([p, n, safe_share, lowered(underflow(settings.arithmetic, 0.0), n)]))
    }

    #[inline(always)]
    fn resolve_in_parameter<V: Visitor>(index: usize, _: &Settings, visitor: V) -> Option<V::Output> {
        Some(visitor.visit::<InParameter>(constants([index as f64])))
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        let ([p, n], b) = (settings.values.map(R::exact), R::exact(B));
        if textbook::is_positive(&x) {
            return p * x.clone() * x.clone() + b * x;
        }
        let e = R::exact(-1.0) / R::exact(1e6);
        let held = if R::exact(E).exceeds(&x) { x.clone() } else { e };
        n.clone() * held.exp_m1() + (b - n) * x
    }

    fn asymptotes(&Settings { values: [p, n], .. }: &Settings) -> [Asymptote; 2] {
        let low = if n == B { Asymptote::level(-n) } else { Asymptote::rising(B - n) };
        [low, Asymptote::rising(if p == 0.0 { B } else { p * f64::INFINITY })]
    }
}

/// x, but finite if its coefficient is zero.
#[inline(always)]
fn finite_unless<V: Lanes>(x: V, coefficient: V) -> V {
    x.within(x.splat(f64::INFINITY).unless(coefficient.is_zero(), 1.0))
}

#[inline(always)]
fn excess<V: Lanes>(x: V) -> V {
    exp_m1(x.at_most(E).at_least(-64.0), precision::<V>())
}

/// n·(e^min(x, E) − `offset`) + (B − n)·`factor`, in double-double.
#[inline(always)]
fn precisely<V: Lanes>(x: V, n: V, offset: f64, factor: V) -> V {
    let floor = underflow(Dtype::F64, 0.0);
    let low = x.splat(0.0).unless(x.reaches(E), DoubleDouble::ratio(x, -1.0, 1e6).low);
    let growth = DoubleDouble { high: x.at_most(E).at_least(floor), low }.exp();
    // Unscaled, a term could overflow where the sum does not.
    let scale = x.splat(1.0).unless(n.abs().above(1.0), 0.25);
    let n = n * scale;
    let linear =
        DoubleDouble::sum(scale * B, -n) * DoubleDouble::exact(factor) + DoubleDouble::exact(n * -offset);
    (growth * DoubleDouble::exact(n.unless(x.below(floor), 0.0)) + linear).rounded() / scale
}

impl Formula for Xielu {
    const METHOD: Method = Method::General;
    const NEEDS_F64: bool = true;

    #[inline(always)]
    fn value<V: Lanes>(x: V, &[p, n, safe_share, ..]: &Constants<V>) -> V {
        let (tail, term) = (-n + B, n * excess(x));
        let finite = finite_unless(x, tail);
        let negative = finite.fused_multiply_add(tail, term);
        let cancels = negative.abs().below(term.abs() * safe_share) & x.up_to(0.0);
        let negative = negative.unless_rarely(
            cancels,
            #[inline(always)]
            || precisely(x, n, 1.0, finite),
        );
        negative.unless(x.above(0.0), finite_unless(x, p).fused_multiply_add(p, x.splat(B)) * x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, &[p, n, safe_share, ..]: &Constants<V>) -> V {
        let term = n * excess(x);
        let cancels = (term + B).abs().below(term.abs() * safe_share) & x.below(E);
        let negative = (term + B).unless_rarely(
            cancels,
            #[inline(always)]
            || precisely(x, n, 0.0, x.splat(1.0)),
        );
        let positive = finite_unless(x, p).fused_multiply_add(p, x.splat(B / 2.0)) * 2.0;
        negative.unless(x.reaches(E), -n + B).unless(x.above(0.0), positive)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, &[p, n, _, floor, ..]: &Constants<V>) -> V {
        let negative = Exponential::new(x.at_most(0.0), None, floor).times_any(n);
        negative.unless(x.reaches(E), 0.0).unless(x.above(0.0), p + p)
    }
}

/// Its slope is xIELU's with respect to p, or to n if the first constant is 1.
struct InParameter;

impl Formula for InParameter {
    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Self::slope(x, k)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, &[index, ..]: &Constants<V>) -> V {
        let rectified = x.at_least(0.0);
        (excess(x) - x).unless(x.above(0.0), 0.0).unless(index.is_zero(), rectified * rectified)
    }
}
