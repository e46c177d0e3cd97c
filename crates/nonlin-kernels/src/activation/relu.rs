//! The rectifiers that are exactly zero on one side.

use super::identity::Identity;
use super::prelude::*;

pub struct Relu;

impl Definition for Relu {
    const NAME: &str = "relu";
    const ABOUT: About = About {
        formula: "max(0, x)",
        range: "[0, ∞)",
        gradient: "exactly 0 for x ≤ 0, so a unit can die; jumps to 1 at 0",
        cost: "a comparison",
        roles: &[Role::Hidden, Role::Gate],
        usual_choice: "convolutional networks, plain MLPs and the first transformers",
        mends: Some(("tanh", "saturates on both sides, so gradients fade with depth")),
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        textbook::above(x, 0.0)
    }
}

impl Formula for Relu {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.at_least(0.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Identity::slope(x, k)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, _: &Constants<V>) -> Option<V::Mask> {
        Some(x.up_to(0.0))
    }
}

pub struct Relu2;

impl Definition for Relu2 {
    const NAME: &str = "relu2";
    const ABOUT: About = About {
        formula: "max(0, x)²",
        range: "[0, ∞)",
        gradient: "exactly 0 for x ≤ 0; no jump, and grows without bound",
        cost: "a comparison and a product",
        roles: &[Role::Hidden],
        usual_choice: "transformers that want sparse hidden values, such as Primer and Nemotron",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        let rectified = textbook::above(x, 0.0);
        rectified.clone() * rectified
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::level(0.0), Asymptote::rising(f64::INFINITY)]
    }
}

impl Formula for Relu2 {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        // A square that would underflow is slow, and may be zero.
        let negligible = 0.5f64.powi(if V::DOUBLE { 511 } else { 63 });
        let rectified = x.unless(x.below(negligible), 0.0);
        rectified * rectified
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x + x
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.splat(2.0).with_nan_of(x)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, k: &Constants<V>) -> Option<V::Mask> {
        Relu::flat(x, k)
    }
}

pub struct Relu6;

impl Definition for Relu6 {
    const NAME: &str = "relu6";
    const ABOUT: About = About {
        formula: "min(max(0, x), 6)",
        range: "[0, 6]",
        gradient: "exactly 0 outside (0, 6); jumps at both ends",
        cost: "two comparisons",
        roles: &[Role::Hidden],
        usual_choice: "mobile networks that will be quantised",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        textbook::below(textbook::above(x, 0.0), 6.0)
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::level(0.0), Asymptote::level(6.0)]
    }
}

impl Formula for Relu6 {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.at_least(0.0).at_most(6.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Identity::slope(x, k)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, _: &Constants<V>) -> Option<V::Mask> {
        Some(x.up_to(0.0) | x.reaches(6.0))
    }
}

pub struct ThresholdedRelu;

impl Definition for ThresholdedRelu {
    const NAME: &str = "thresholded_relu";
    const PARAMETERS: &[Parameter] = &[Parameter::new("threshold", 1.0)];
    const ABOUT: About = About {
        formula: "x if x > threshold, else 0",
        range: "0 and (1, ∞)",
        gradient: "exactly 0 up to the threshold, where the value itself jumps",
        cost: "a comparison",
        roles: &[Role::Hidden],
        usual_choice: "sparse autoencoders",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        if x.exceeds(&R::exact(settings.values[0])) { x } else { R::exact(0.0) }
    }
}

impl Formula for ThresholdedRelu {
    #[inline(always)]
    fn value<V: Lanes>(x: V, &[threshold, ..]: &Constants<V>) -> V {
        x.unless(x.up_to(threshold), 0.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Identity::slope(x, k)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, &[threshold, ..]: &Constants<V>) -> Option<V::Mask> {
        Some(x.up_to(threshold))
    }
}
