//! The rectifier with a slope on its negative side, fixed or learned.

use super::identity::Identity;
use super::prelude::*;
use super::relu::Relu;

pub struct LeakyRelu;

impl Definition for LeakyRelu {
    const NAME: &str = "leaky_relu";
    const PARAMETERS: &[Parameter] = &[Parameter::new("alpha", 0.01)];
    const ABOUT: About = About {
        formula: "x if x > 0, else αx",
        range: "(−∞, ∞)",
        gradient: "never 0; jumps from α to 1 at 0",
        cost: "a comparison and a product",
        roles: &[Role::Hidden],
        usual_choice: "GAN discriminators and detection networks",
        mends: Some(("relu", "passes no gradient below 0, so units die")),
    };

    #[inline(always)]
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
        let k = constants(settings.values);
        if settings.values[0] == 0.0 { visitor.visit::<Relu>(k) } else { visitor.visit::<Self>(k) }
    }

    fn textbook<R: Real>(x: R, settings: &Settings) -> R {
        if textbook::is_positive(&x) { x } else { R::exact(settings.values[0]) * x }
    }

    fn asymptotes(settings: &Settings) -> [Asymptote; 2] {
        [Asymptote::rising(settings.values[0]), Asymptote::rising(1.0)]
    }
}

impl Formula for LeakyRelu {
    #[inline(always)]
    fn value<V: Lanes>(x: V, &[alpha, ..]: &Constants<V>) -> V {
        x.unless(x.is_sign_negative(), alpha * x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        Identity::slope(x, k).unless(x.up_to(0.0), k[0])
    }
}

/// Leaky ReLU whose slope differs from lane to lane, and so may be zero in some.
pub struct Prelu;

impl Formula for Prelu {
    #[inline(always)]
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V {
        LeakyRelu::value(x, k).unless(x.below(0.0) & k[0].is_zero(), 0.0)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V {
        LeakyRelu::slope(x, k)
    }

    #[inline(always)]
    fn flat<V: Lanes>(x: V, &[alpha, ..]: &Constants<V>) -> Option<V::Mask> {
        Some(x.up_to(0.0) & alpha.is_zero())
    }
}
