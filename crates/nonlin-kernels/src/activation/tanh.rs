//! With x = n·ln 2/2 + r, s = 2ⁿ and t = tanh r, the addition formula gives
//! tanh x = ((s − 1) + (s + 1)t)/((s + 1) + (s − 1)t), and t needs only a short odd polynomial.
//! The derivative is 4σ′(2x).

use super::prelude::*;
use crate::fitted::polynomials::{TANH_BF16, TANH_F16, TANH_F32, TANH_F64};
use crate::math::exp::rounder;
use crate::math::growth::reduce;
use crate::math::polynomial;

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

/// For |x| ≤ 40.
#[inline(always)]
fn by_addition<V: Lanes>(x: V, dtype: Dtype) -> V {
    let coefficients = match dtype {
        Dtype::Bf16 => TANH_BF16,
        Dtype::F16 => TANH_F16,
        Dtype::F32 => TANH_F32,
        Dtype::F64 => TANH_F64,
    };
    let (rounded, r) = reduce(x, 2.0, rounder::<V>());
    let (s, t) = (rounded.shift_into_exponent(), r * polynomial(r * r, coefficients));
    // Negated, so that −0 keeps its sign.
    let (above, below) = (s + 1.0, -(x.splat(1.0) - s));
    above.mul_add(t, below) / below.mul_add(t, above)
}

#[inline(always)]
fn doubled<V: Lanes>(x: V) -> Logistic<V> {
    Logistic::new(x + x, None, x.splat(underflow(precision::<V>(), 0.35)))
}

impl Formula for Tanh {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        by_addition(x.within(20.0), precision::<V>())
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        doubled(x).slope_times(x.splat(4.0)).at_most(1.0)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let logistic = doubled(x);
        logistic.slope_times(logistic.bend() * 8.0)
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        // A subnormal x needs no flush: its quotient, 2x/2, is exact, and only an inexact one stalls.
        by_addition(x, E::DTYPE)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        let growth = Growth::new(x.abs(), -2.0, Grade::Single.or_half(E::DTYPE));
        (growth.logistic_slope() * 4.0).at_most(1.0)
    }
}
