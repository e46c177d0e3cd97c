//! With e = eˣ, tanh(softplus x) is the ratio (e² + 2e)/(e² + 2e + 2), so one exponential does.
//! Each form below arranges that ratio so that few roundings reach the result.

use super::prelude::*;
use super::swish::logistic;

pub struct Mish;

impl Definition for Mish {
    const NAME: &str = "mish";
    const ABOUT: About = About {
        formula: "x tanh(softplus x)",
        range: "[−0.309, ∞)",
        gradient: "crosses 0 at −1.19 and vanishes below about −7; no jump",
        cost: "an exponential and two divisions",
        roles: &[Role::Hidden],
        usual_choice: "YOLOv4 and other detection networks",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        x.clone() * x.softplus().tanh()
    }
}

/// `factor`·tanh(softplus x).
#[inline(always)]
fn share_of<V: Lanes>(factor: V, logistic: Logistic<V>) -> V {
    let (small, one) = (logistic.small, factor.splat(1.0));
    let inner = logistic.by_side(small + 2.0, small.mul_add(2.0, 1.0));
    let quotient = factor / small.mul_add(one - one / inner, 1.0);
    logistic.by_side(logistic.decay.times(quotient), quotient)
}

/// The slope is e·first/second², where e = eˣ.
#[inline(always)]
fn slope_parts<V: Lanes>(x: V, e: V) -> (V, V) {
    let higher = e.mul_add(e + 4.0, x.mul_add(4.0, 6.0));
    (e.mul_add(higher, x.mul_add(4.0, 4.0)), e.mul_add(e + 2.0, 2.0))
}

impl Formula for Mish {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        share_of(x, logistic(x))
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let logistic = logistic(x);
        let (x, small) = (x.within(FAR), logistic.small);
        let (lower, lower_root) = slope_parts(x, small);
        // Above 0 the same ratio in e^−x, as its excess over 1.
        let upper_root = small.mul_add(small.mul_add(2.0, 2.0), 1.0);
        let upper = x.mul_add(small.mul_add(4.0, 4.0), upper_root * -2.0);
        let root = logistic.by_side(lower_root, upper_root);
        let ratio = logistic.by_side(lower, upper) / (root * root);
        logistic.by_side(logistic.decay.times(ratio), (small * small).mul_add(ratio, 1.0))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (logistic, one) = (logistic(x), x.splat(1.0));
        let (share, sigmoid) = (share_of(one, logistic), logistic.times(one));
        let bend = one - sigmoid * share.mul_add(2.0, 1.0);
        sigmoid * (-share).mul_add(share, 1.0) * x.within(FAR).mul_add(bend, 2.0)
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        let growth = Growth::new(x, -1.0, Grade::Fine.or_half(E::DTYPE));
        let (x, shifted) = (x.flush_subnormal(), growth.plus(0.5));
        if const { E::DTYPE.size() == 2 } {
            x * shifted / shifted.mul_add(shifted, 0.25)
        } else {
            x / growth.plus(x.splat(0.25) / shifted + 0.5)
        }
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        let e = Growth::new(x, 1.0, Grade::Fine).value();
        let (numerator, root) = slope_parts(x, e);
        e * numerator / (root * root)
    }
}
