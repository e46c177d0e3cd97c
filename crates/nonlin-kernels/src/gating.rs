//! How a gate combines its two inputs: `activation(gate) · value`, perhaps with clamps.

use crate::activation::swish::{QUICK_GELU_BETA, Silu, Swish};
use crate::formula::constants;
use crate::textbook::{above, below};
use crate::{Constants, Constraint, Dtype, Formula, Kind, Lanes, Real};

/// What a gate does around its activation. The defaults do nothing.
pub trait Gating: 'static {
    /// The activation's input.
    #[inline(always)]
    fn input<V: Lanes>(gate: V, _k: &Constants<V>) -> V {
        gate
    }

    /// The first factor, given the activation's output.
    #[inline(always)]
    fn output<V: Lanes>(activated: V, _k: &Constants<V>) -> V {
        activated
    }

    /// The second factor.
    #[inline(always)]
    fn multiplier<V: Lanes>(value: V, _k: &Constants<V>) -> V {
        value
    }

    /// Where clamps hold the first and the second factor still.
    #[inline(always)]
    fn held<V: Lanes>(_gate: V, _value: V, _k: &Constants<V>) -> Option<[V::Mask; 2]> {
        None
    }
}

/// No clamps.
pub struct Plain;

impl Gating for Plain {}

/// The gate is held below the limit before the activation, or after it if `LATE`. The value is held within
/// the limit, and then raised by one if `RAISED`.
pub struct Clamped<const LATE: bool, const RAISED: bool>;

impl<const LATE: bool, const RAISED: bool> Gating for Clamped<LATE, RAISED> {
    #[inline(always)]
    fn input<V: Lanes>(gate: V, &[.., limit, _]: &Constants<V>) -> V {
        if LATE { gate } else { gate.at_most(limit) }
    }

    #[inline(always)]
    fn output<V: Lanes>(activated: V, &[.., limit, _]: &Constants<V>) -> V {
        if LATE { activated.at_most(limit) } else { activated }
    }

    #[inline(always)]
    fn multiplier<V: Lanes>(value: V, &[.., limit, _]: &Constants<V>) -> V {
        if RAISED { value.within(limit) + 1.0 } else { value.within(limit) }
    }

    #[inline(always)]
    fn held<V: Lanes>(gate: V, value: V, &[.., limit, lag]: &Constants<V>) -> Option<[V::Mask; 2]> {
        let gate = if LATE { (gate - limit).reaches(lag) } else { gate.reaches(limit) };
        Some([gate, value.abs().reaches(limit)])
    }
}

/// Something to do with whichever formula and gating a clamped gate turns out to have.
pub trait GateVisitor {
    /// What comes of it.
    type Output;

    /// Does it.
    fn visit_gate<F: Formula, G: Gating>(self, constants: Constants) -> Self::Output;
}

/// The clamped SwiGLUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Clamp {
    /// G σ(1.702 G) (clamp(u, ±L) + 1), with G = min(g, L).
    GptOss,
    /// silu(min(g, L)) · clamp(u, ±L).
    Input,
    /// min(silu(g), L) · clamp(u, ±L).
    Output,
}

impl Clamp {
    /// What the limit may be.
    pub const LIMIT: Constraint = Constraint::Positive;

    /// The activation inside.
    pub const fn activation(self) -> Kind {
        match self {
            Self::GptOss => Kind::QuickGelu,
            Self::Input | Self::Output => Kind::Silu,
        }
    }

    /// Picks the formula and works out the constants.
    #[inline(always)]
    pub fn resolve<V: GateVisitor>(self, limit: f64, dtype: Dtype, visitor: V) -> V::Output {
        let limit = Self::LIMIT.round(limit, dtype);
        let with_limit = |[a, b, c, d, ..]: Constants, lag| [a, b, c, d, limit, lag];
        match self {
            Self::GptOss => {
                let swish = Swish::constants(dtype.round_parameter(QUICK_GELU_BETA), dtype);
                visitor.visit_gate::<Swish, Clamped<false, true>>(with_limit(swish, 0.0))
            }
            Self::Input => visitor.visit_gate::<Silu, Clamped<false, false>>(with_limit(constants([]), 0.0)),
            Self::Output => {
                let exact = silu_lag(limit).max(dtype.smallest());
                // Rounded up, so that a gate just short of the kink stays open.
                let lag = dtype.round_parameter(exact);
                let lag = if lag < exact { (lag as f32).next_up().into() } else { lag };
                visitor.visit_gate::<Silu, Clamped<true, false>>(with_limit(constants([]), lag))
            }
        }
    }

    /// The first factor as a textbook gives it.
    pub fn textbook_gate<R: Real>(self, limit: f64, dtype: Dtype, gate: R) -> R {
        let limit = Self::LIMIT.round(limit, dtype);
        let activate = |x| self.activation().textbook(&[None; 2], dtype, x);
        match self {
            // SiLU lies below its input, by less than any precision shows once that is large.
            Self::Output if !gate.exceeds(&R::exact(limit)) => activate(gate),
            Self::Output => below(activate(gate), limit),
            Self::GptOss | Self::Input => activate(below(gate, limit)),
        }
    }

    /// The second factor as a textbook gives it.
    pub fn textbook_value<R: Real>(self, limit: f64, dtype: Dtype, value: R) -> R {
        let limit = Self::LIMIT.round(limit, dtype);
        let clamped = below(above(value, -limit), limit);
        if self == Self::GptOss { clamped + R::exact(1.0) } else { clamped }
    }
}

/// The δ for which silu(limit + δ) is the limit. It places that kink more exactly than a rounded SiLU could.
fn silu_lag(limit: f64) -> f64 {
    // δ·e^δ = limit·e^−limit, which is at most 1/e, so Newton's method needs few steps.
    let target = limit * (-limit).exp();
    let mut lag = target / (1.0 + target);
    for _ in 0..4 {
        let step = (lag - target * (-lag).exp()) / (1.0 + lag);
        lag -= step;
        if step.abs() <= 1e-8 * lag {
            break;
        }
    }
    lag
}
