//! What the loops need to know of a function.

use crate::math::curve::Curves;
use crate::simd::{Lookup, Notes, Vectors};
use crate::{Dtype, Element, Lanes};

/// Numbers that a formula reads at run time, worked out from its parameters. The first four are the
/// formula's own, and the last two belong to a gate's clamp.
pub type Constants<V = f64> = [V; 6];

/// Constants that start with `first`.
#[inline(always)]
pub(crate) fn constants<const N: usize>(first: [f64; N]) -> Constants {
    let mut all = Constants::default();
    all[..N].copy_from_slice(&first);
    all
}

/// How the CPU evaluates a formula.
#[derive(Clone, Copy)]
pub enum Method {
    /// By the general form, which is a few instructions.
    Direct,
    /// By the general form, which is long enough to compile once and call.
    General,
    /// By the core form where |x| is within reach, and by the general form in other lanes.
    Core(Reach),
    /// From a table that was fitted at run time.
    Table {
        /// Whether its rows are lines, and not cubics.
        lines: bool,
    },
}

/// The largest |x| that a core form takes, for each element type. `None` where there is no such form.
#[derive(Clone, Copy)]
pub struct Reach {
    pub(crate) f64: Option<f64>,
    pub(crate) f32: Option<f64>,
    pub(crate) bf16: Option<f64>,
    pub(crate) f16: Option<f64>,
    /// Tables that serve f32 instead.
    pub(crate) curves: Option<&'static Curves>,
}

impl Reach {
    /// What one step of range reduction allows a value built on e^x.
    pub(crate) const EXPONENTIAL: Self =
        Self { f64: Some(40.0), f32: Some(16.0), bf16: Some(20.0), f16: Some(20.0), curves: None };
}

impl Method {
    pub(crate) const fn is_table(self) -> bool {
        matches!(self, Self::Table { .. })
    }

    pub(crate) const fn curves(self, dtype: Dtype) -> Option<&'static Curves> {
        match (self, dtype) {
            (Self::Core(reach), Dtype::F32) => reach.curves,
            _ => None,
        }
    }

    pub(crate) const fn reach(self, dtype: Dtype, lookup: Lookup) -> Option<f64> {
        if let Some(curves) = self.curves(dtype) {
            return curves.reach(lookup);
        }
        let Self::Core(reach) = self else { return None };
        match dtype {
            Dtype::F64 => reach.f64,
            Dtype::F32 => reach.f32,
            Dtype::Bf16 => reach.bf16,
            Dtype::F16 => reach.f16,
        }
    }
}

/// A function and its derivatives. Every method must be `#[inline(always)]`.
///
/// The general forms take every input, ±∞ and NaN too.
pub trait Formula: 'static {
    /// How the CPU evaluates it.
    const METHOD: Method = Method::Direct;
    /// Whether every element type is computed in f64 lanes, because terms cancel.
    const NEEDS_F64: bool = false;

    /// The value.
    fn value<V: Lanes>(x: V, k: &Constants<V>) -> V;

    /// The derivative, wherever the function is not [`flat`](Self::flat).
    fn slope<V: Lanes>(x: V, k: &Constants<V>) -> V;

    /// The second derivative, likewise. Only absolute accuracy is needed.
    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _k: &Constants<V>) -> V {
        x.splat(0.0).with_nan_of(x)
    }

    /// Where the gradient is zero, whatever comes in.
    #[inline(always)]
    fn flat<V: Lanes>(_x: V, _k: &Constants<V>) -> Option<V::Mask> {
        None
    }

    /// The reach under these constants.
    #[inline(always)]
    fn scale_reach<V: Lanes>(reach: V, _k: &Constants<V>) -> V {
        reach
    }

    /// The value within reach. Other lanes may hold anything.
    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, k: &Constants<V>, _: &Notes) -> V {
        Self::value(x, k)
    }

    /// The derivative within reach.
    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, k: &Constants<V>, _: &Notes) -> V {
        Self::slope(x, k)
    }
}
