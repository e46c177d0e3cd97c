//! Piecewise stand-ins for the sigmoid and SiLU.

use super::prelude::*;

pub struct HardSigmoid;

impl Definition for HardSigmoid {
    const NAME: &str = "hard_sigmoid";
    const PARAMETERS: &[Parameter] = &[Parameter::new("alpha", 1.0 / 6.0), Parameter::new("beta", 0.5)];
    const ABOUT: About = About {
        formula: "clamp(x + 3, 0, 6)/6; given parameters, clamp(αx + β, 0, 1)",
        range: "[0, 1]",
        gradient: "exactly 0 outside (−3, 3); jumps at both ends",
        cost: "two comparisons and a product",
        roles: &[Role::Gate],
        usual_choice: "squeeze-and-excite gates in mobile networks",
        mends: None,
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        if settings.given {
            Ramp::resolve(settings.values, settings.arithmetic, visitor)
        } else {
            visitor.visit::<Self>(constants([]))
        }
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        if !settings.given {
            return textbook::below(textbook::above(x + R::exact(3.0), 0.0), 6.0) / R::exact(6.0);
        }
        let [alpha, beta] = settings.values.map(R::exact);
        let rise = alpha * x;
        // Compared before β is added, which could round a tiny rise away.
        if !rise.exceeds(&-beta.clone()) {
            R::exact(0.0)
        } else if (R::exact(1.0) - beta.clone()).exceeds(&rise) {
            rise + beta
        } else {
            R::exact(1.0)
        }
    }

    fn asymptotes(settings: &Settings) -> [Asymptote; 2] {
        match settings.values {
            [0.0, beta] => [beta.clamp(0.0, 1.0); 2],
            [..0.0, _] => [1.0, 0.0],
            _ => [0.0, 1.0],
        }
        .map(Asymptote::level)
    }
}

impl Formula for HardSigmoid {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        (x + 3.0).at_least(0.0).at_most(6.0) * (1.0 / 6.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.splat(1.0 / 6.0).with_nan_of(x)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, _: &Constants<V>) -> Option<V::Mask> {
        Some(x.abs().reaches(3.0))
    }
}

/// clamp(αx + β, 0, 1).
struct Ramp;

impl Ramp {
    #[inline(always)]
    fn resolve<V: Visitor>([alpha, beta]: [f64; 2], dtype: Dtype, visitor: V) -> V::Output {
        // β − 1 as an exact sum, since the upper kink must be placed exactly.
        let top = dtype.round_parameter(beta - 1.0);
        let top_error = if beta.abs() < 1.0 { beta - (top + 1.0) } else { (beta - top) - 1.0 };
        visitor.visit::<Self>(constants([alpha, beta, top, top_error]))
    }

    /// αx + `offset`, where α = 0 ignores an infinite x.
    #[inline(always)]
    fn line<V: Lanes>(x: V, alpha: V, offset: V) -> V {
        let bound = x.splat(f64::INFINITY).unless(alpha.is_zero(), 1.0);
        x.within(bound).fused_multiply_add(alpha, offset)
    }
}

impl Formula for Ramp {
    #[inline(always)]
    fn value<V: Lanes>(x: V, &[alpha, beta, ..]: &Constants<V>) -> V {
        Self::line(x, alpha, beta).at_least(0.0).at_most(1.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, &[alpha, ..]: &Constants<V>) -> V {
        alpha.with_nan_of(x)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, &[alpha, beta, top, top_error, ..]: &Constants<V>) -> Option<V::Mask> {
        // A sum that underflows keeps only its sign, and an exact zero is positive.
        let one = x.splat(1.0);
        let low = one.copysign(Self::line(x, -alpha, x.splat(0.0) - beta)).above(0.0);
        let high = Self::line(x, alpha, top).unless(top.is_zero(), one.copysign(alpha) * x);
        Some((low | high.reaches(-top_error) | alpha.is_zero()) & x.is_equal(x))
    }
}

pub struct HardSwish;

impl Definition for HardSwish {
    const NAME: &str = "hard_swish";
    const ABOUT: About = About {
        formula: "x · clamp(x + 3, 0, 6)/6",
        range: "[−0.375, ∞)",
        gradient: "exactly 0 for x ≤ −3, crosses 0 at −1.5; jumps at ±3",
        cost: "three comparisons and two products",
        roles: &[Role::Hidden],
        usual_choice: "MobileNetV3 and other networks for phones",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        x.clone() * HardSigmoid::textbook(x, settings)
    }
}

impl Formula for HardSwish {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let x = x.at_least(-3.0);
        (x + 3.0).at_most(6.0) * (1.0 / 6.0) * x
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        ((x + 1.5) * (1.0 / 3.0)).unless(x.reaches(3.0), 1.0)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.splat(1.0 / 3.0).with_nan_of(x).unless(x.reaches(3.0), 0.0)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, _: &Constants<V>) -> Option<V::Mask> {
        Some(x.up_to(-3.0))
    }
}
