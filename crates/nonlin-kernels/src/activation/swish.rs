//! x·σ(βx). The rounding error of βx is carried along, since the tail magnifies it.

use super::prelude::*;
use crate::math::exp::lowered;

/// The β that makes Swish follow GELU.
pub(crate) const QUICK_GELU_BETA: f64 = 1.702;

pub struct Silu;

impl Definition for Silu {
    const NAME: &str = "silu";
    const ABOUT: About = About {
        formula: "x σ(x)",
        range: "[−0.278, ∞)",
        gradient: "crosses 0 at −1.28 and vanishes below about −7; no jump",
        cost: "an exponential and a division",
        roles: &[Role::Hidden, Role::Gate],
        usual_choice: "EfficientNet, diffusion models, and the gate of SwiGLU",
        mends: Some(("elu", "passes every negative input on, so no unit is ever really off")),
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        x.clone() * x.sigmoid()
    }
}

#[inline(always)]
pub(super) fn logistic<V: Lanes>(x: V) -> Logistic<V> {
    Logistic::new(x, None, x.splat(underflow(precision::<V>(), 1.0)))
}

impl Formula for Silu {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        logistic(x).times(x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        logistic(x).swish_slope(x.within(FAR) + 1.0)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let logistic = logistic(x);
        logistic.slope_times(x.within(FAR).mul_add(logistic.bend(), 2.0))
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        Growth::new(x, -1.0, Grade::Single.or_half(E::DTYPE)).logistic_times(x)
    }

    // Near its root the slope needs f32's absolute accuracy in every type.
    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        Growth::new(x, -1.0, Grade::Single).swish_slope(x)
    }
}

pub struct Swish;

impl Definition for Swish {
    const NAME: &str = "swish";
    const PARAMETERS: &[Parameter] = &[Parameter::new("beta", 1.0).learned()];
    const ABOUT: About = About {
        formula: "x σ(βx)",
        gradient: "crosses 0 at −1.28/β and vanishes below about −7/β; no jump",
        usual_choice: "where β is tuned or learned: 0 gives x/2, and a large β gives ReLU",
        mends: None,
        ..Silu::ABOUT
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        match settings.values[0] {
            1.0 => Silu::resolve(settings, visitor),
            beta => visitor.visit::<Self>(Self::constants(beta, settings.arithmetic)),
        }
    }

    #[inline(always)]
    fn resolve_in_parameter<V: Visitor>(_: usize, settings: &Settings, visitor: V) -> Option<V::Output> {
        Some(visitor.visit::<SwishInBeta>(Self::constants(settings.values[0], Dtype::F64)))
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        x.clone() * (R::exact(settings.values[0]) * x).sigmoid()
    }

    fn asymptotes(settings: &Settings) -> [Asymptote; 2] {
        match settings.values[0] {
            0.0 => [Asymptote::rising(0.5); 2],
            ..0.0 => [Asymptote::rising(1.0), Asymptote::level(0.0)],
            _ => Asymptote::RECTIFIER,
        }
    }
}

impl Swish {
    #[inline(always)]
    pub(crate) fn constants(beta: f64, dtype: Dtype) -> Constants {
        let width = beta.abs().recip();
        let floor = lowered(underflow(dtype, 1.2), width.min(f64::MAX)).max(2.3 * underflow(dtype, 0.0));
        // With β = 0, an infinite x must not reach the product.
        let bound = if beta == 0.0 { 1.0 } else { f64::INFINITY };
        constants([beta, floor, width.min(1e30), bound])
    }

    /// βx, held within reason, what rounding it lost, and σ(βx).
    #[inline(always)]
    fn logistic<V: Lanes>(x: V, &[beta, _, _, bound, ..]: &Constants<V>, floor: V) -> (V, V, Logistic<V>) {
        let x = x.within(bound);
        let z = x * beta;
        let error = x.product_error(beta, z).unless(z.abs().above(FAR), 0.0);
        (z.within(FAR), error, Logistic::new(z, Some(error), floor))
    }

    #[inline(always)]
    fn growth<V: Vectors, E: Element>(x: V, beta: V, grade: Grade) -> Growth<V> {
        let z = x * beta;
        if const { E::DTYPE.size() == 2 } {
            Growth::new(z, -1.0, grade)
        } else {
            Growth::falling(z, x.product_error(beta, z), grade)
        }
    }
}

impl Formula for Swish {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Self::logistic(x, k, k[1]).2.times_any(x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        let (z, error, logistic) = Self::logistic(x, k, x.splat(underflow(precision::<V>(), 1.0)));
        logistic.swish_slope(z + 1.0 + error)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, k: &Constants<V>) -> V {
        let (z, _, logistic) = Self::logistic(x, k, x.splat(-horizon::<V>()));
        logistic.decay.times_any(k[0] / logistic.square()) * z.mul_add(logistic.bend(), 2.0)
    }

    #[inline(always)]
    fn scale_reach<V: Lanes>(reach: V, &[_, _, width, ..]: &Constants<V>) -> V {
        reach * width
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, &[beta, ..]: &Constants<V>, _: &Notes) -> V {
        Self::growth::<V, E>(x, beta, Grade::Single.or_half(E::DTYPE)).logistic_times(x)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, &[beta, ..]: &Constants<V>, _: &Notes) -> V {
        Self::growth::<V, E>(x, beta, Grade::Single).swish_slope(x * beta)
    }
}

/// Swish as a function of β, for f64 lanes: its slope is x²·σ′(βx).
struct SwishInBeta;

impl Formula for SwishInBeta {
    const METHOD: Method = Method::General;

    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Swish::value(x, k)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        let (_, _, logistic) = Swish::logistic(x, k, k[1]);
        let a = x.abs().at_most(f64::MAX);
        logistic.decay.times_any(a / logistic.square()) * a
    }
}

pub struct QuickGelu;

impl QuickGelu {
    #[inline(always)]
    fn as_swish(settings: &Settings) -> Settings {
        Settings { values: [settings.arithmetic.round_parameter(QUICK_GELU_BETA), 0.0], ..*settings }
    }
}

impl Definition for QuickGelu {
    const NAME: &str = "quick_gelu";
    const ABOUT: About = About {
        formula: "x σ(1.702x)",
        range: "[−0.164, ∞)",
        gradient: "crosses 0 at −0.75 and vanishes below about −4; no jump",
        usual_choice: "CLIP and other models that were trained with it",
        mends: None,
        ..Silu::ABOUT
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        Swish::resolve(&Self::as_swish(settings), visitor)
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        Swish::textbook(x, &Self::as_swish(settings))
    }
}
