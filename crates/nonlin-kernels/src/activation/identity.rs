use super::prelude::*;

pub struct Identity;

impl Definition for Identity {
    const NAME: &str = "identity";
    const ALIASES: &[&str] = &["linear"];
    const ABOUT: About = About {
        formula: "x",
        range: "(−∞, ∞)",
        gradient: "1 everywhere",
        cost: "a copy",
        roles: &[Role::Output],
        usual_choice: "regression outputs; between hidden layers it collapses them into one",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        x
    }

    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        [Asymptote::rising(1.0); 2]
    }
}

impl Formula for Identity {
    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        x.splat(1.0).with_nan_of(x)
    }
}
