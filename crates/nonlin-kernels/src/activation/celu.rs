//! α(e^z − 1) with z = x/α. A negative α makes z positive, so the exponential may also grow.

use super::elu;
use super::prelude::*;

pub struct Celu;

impl Definition for Celu {
    const NAME: &str = "celu";
    const PARAMETERS: &[Parameter] = &[Parameter::new("alpha", 1.0).must_be(Constraint::NonZero)];
    const ABOUT: About = About {
        formula: "x if x > 0, else α(e^(x/α) − 1)",
        range: "(−1, ∞)",
        gradient: "vanishes far below 0; no jump for any α",
        cost: "an exponential, and divisions unless α = 1",
        roles: &[Role::Hidden],
        usual_choice: "where ELU needs another α and a continuous gradient, as in force fields",
        mends: Some(("elu", "has a gradient that jumps at 0 unless α = 1")),
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        let [alpha, _] = settings.values;
        if alpha == 1.0 {
            return elu::resolve([1.0, 1.0], settings.arithmetic, visitor);
        }
        // The division's remainder must not underflow, so a tiny α is raised, and x with it.
        let boost = if alpha.abs() < 1e-18 { 2f64.powi(64) } else { 1.0 };
        visitor.visit::<Self>(constants([alpha, boost]))
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        let alpha = R::exact(settings.values[0]);
        if textbook::is_positive(&x) { x } else { alpha.clone() * (x / alpha).exp_m1() }
    }

    fn asymptotes(&Settings { values: [alpha, _], .. }: &Settings) -> [Asymptote; 2] {
        let low = if alpha > 0.0 { Asymptote::level(-alpha) } else { Asymptote::rising(f64::INFINITY) };
        [low, Asymptote::rising(1.0)]
    }
}

/// z and e^z, with z taken as 0 for a positive x.
#[inline(always)]
fn exponential<V: Lanes>(x: V, &[alpha, boost, ..]: &Constants<V>, floor: f64) -> (V, Exponential<V>) {
    let (x, alpha) = (x.at_most(0.0) * boost, alpha * boost);
    let z = x / alpha;
    let error = ((-z).fused_multiply_add(alpha, x) / alpha).unless(z.above(horizon::<V>()), 0.0);
    (z, Exponential::split(z.at_most(horizon::<V>()), Some(error), x.splat(floor)))
}

/// `factor`·e^z.
#[inline(always)]
fn times<V: Lanes>((z, exponential): (V, Exponential<V>), factor: V) -> V {
    exponential.times_any(factor).unless(z.above(horizon::<V>()), factor * f64::INFINITY)
}

impl Formula for Celu {
    const METHOD: Method = Method::General;

    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        let (z, exponential) = exponential(x, k, underflow(precision::<V>(), 0.0));
        let value = (k[0] * exponential.minus_one()).unless(z.above(40.0), times((z, exponential), k[0]));
        // Here α(e^z − 1) is x to the last bit, while z itself may have underflowed.
        value.unless(z.abs().below(1e-18), x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        times(exponential(x, k, underflow(precision::<V>(), 0.0)), x.splat(1.0))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, k @ &[alpha, boost, ..]: &Constants<V>) -> V {
        let lowered = times(exponential(x, k, -horizon::<V>()), x.splat(1.0) / (alpha * boost));
        (lowered * boost).unless(x.above(0.0), 0.0)
    }
}
