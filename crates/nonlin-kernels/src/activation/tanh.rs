//! tanh |x| = m/(m + 2) with m = e^2|x| − 1, which does not cancel near 0. The derivative is 4σ′(2x).

use super::prelude::*;
use crate::math::exp::exp_m1;

pub struct Tanh;

impl Definition for Tanh {
    const NAME: &str = "tanh";
    const ABOUT: About = About {
        formula: "tanh x",
        range: "(−1, 1)",
        gradient: "1 at 0, and vanishes on both sides (under 0.01 past ±3); no jump",
        cost: "an exponential and a division",
        roles: &[Role::Hidden, Role::Output],
        usual_choice: "recurrent states, and outputs that must be bounded",
        mends: Some(("sigmoid", "is always positive, and cuts the gradient to a quarter at best")),
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        x.tanh()
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::level(-1.0), Asymptote::level(1.0)]
    }
}

#[inline(always)]
fn from_magnitude<V: Lanes>(a: V, sign: V, dtype: Dtype) -> V {
    let m = exp_m1(a + a, dtype);
    (m / (m + 2.0)).copysign(sign)
}

#[inline(always)]
fn doubled<V: Lanes>(x: V) -> Logistic<V> {
    Logistic::new(x + x, None, x.splat(underflow(precision::<V>(), 0.35)))
}

impl Formula for Tanh {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        from_magnitude(x.abs().at_most(20.0), x, precision::<V>())
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        doubled(x).slope_times(x.splat(4.0))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let logistic = doubled(x);
        logistic.slope_times(logistic.bend() * 8.0)
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        from_magnitude(x.abs().flush_subnormal(), x, E::DTYPE)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        let growth = Growth::new(x.abs(), -2.0, Grade::Single.or_half(E::DTYPE));
        (growth.logistic_slope() * 4.0).at_most(1.0)
    }
}
