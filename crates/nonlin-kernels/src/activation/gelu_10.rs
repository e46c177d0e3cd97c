//! GELU, held at 10. Its own least value is far above −10.

use super::gelu::Gelu;
use super::prelude::*;

const CEILING: f64 = 10.0;

pub struct Gelu10;

impl Definition for Gelu10 {
    const NAME: &str = "gelu_10";
    const ABOUT: About = About {
        formula: "min(gelu(x), 10)",
        range: "[−0.170, 10]",
        gradient: "as gelu's, and jumps to exactly 0 above 10",
        usual_choice: "transformers that will be quantised",
        mends: None,
        ..Gelu::ABOUT
    };

    resolves_to_itself!();

    // GELU reaches 10 less than any precision shows after its input does.
    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        if x.exceeds(&R::exact(CEILING)) { R::exact(CEILING) } else { Gelu::textbook(x, settings) }
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::level(0.0), Asymptote::level(CEILING)]
    }
}

impl Formula for Gelu10 {
    // Every core form of GELU ends below the ceiling.
    const METHOD: Method = Gelu::METHOD;

    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Gelu::value(x, k).at_most(CEILING)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Gelu::slope(x, k)
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Gelu::curvature(x, k)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, _: &Constants<V>) -> Option<V::Mask> {
        Some(x.above(CEILING))
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, k: &Constants<V>, notes: &Notes) -> V {
        Gelu::core_value::<V, E>(x, k, notes)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, k: &Constants<V>, notes: &Notes) -> V {
        Gelu::core_slope::<V, E>(x, k, notes)
    }
}
