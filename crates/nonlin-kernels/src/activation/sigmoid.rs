use super::prelude::*;

pub struct Sigmoid;

impl Definition for Sigmoid {
    const NAME: &str = "sigmoid";
    const ABOUT: About = About {
        formula: "σ(x) = 1/(1 + e⁻ˣ)",
        range: "(0, 1)",
        gradient: "at most 0.25, and vanishes on both sides (under 0.01 past ±4.6); no jump",
        cost: "an exponential and a division",
        roles: &[Role::Output, Role::Gate],
        usual_choice: "binary and multi-label outputs, and the gates of LSTMs and GRUs",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        x.sigmoid()
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::level(0.0), Asymptote::level(1.0)]
    }
}

#[inline(always)]
pub(super) fn logistic<V: Lanes>(x: V) -> Logistic<V> {
    Logistic::new(x, None, x.splat(underflow(precision::<V>(), 0.0)))
}

impl Formula for Sigmoid {
    const METHOD: Method = Method::Core(Reach::EXPONENTIAL);

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        logistic(x).times(x.splat(1.0))
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        logistic(x).slope_times(x.splat(1.0))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let logistic = logistic(x);
        logistic.slope_times(logistic.bend())
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        x.splat(1.0) / Growth::new(x, -1.0, Grade::Single.or_half(E::DTYPE)).plus(1.0)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        Growth::new(x, -1.0, Grade::Single.or_half(E::DTYPE)).logistic_slope()
    }
}
