//! gelu(x) = max(x, 0) − a·Φ(−a) with a = |x|, so only the lower tail is needed and nothing cancels.
//!
//! In general Φ(−a) = e^(−a²/2)/(2 + a·W), where W is nearly flat, so its own error hardly counts. The
//! f32 core reads Φ(−a) from tables, and the 16-bit cores raise 2 to a polynomial.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};

use super::prelude::*;
use crate::fitted::polynomials::*;
use crate::fitted::tables::GELU;
use crate::math::polynomial;

pub(super) const DENSITY_AT_0: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

pub struct Gelu;

impl Definition for Gelu {
    const NAME: &str = "gelu";
    const ALIASES: &[&str] = &["gelu_python"];
    const ABOUT: About = About {
        formula: "x Φ(x)",
        range: "[−0.170, ∞)",
        gradient: "crosses 0 at −0.75 and vanishes below about −4; no jump",
        cost: "a piecewise polynomial",
        roles: &[Role::Hidden, Role::Gate],
        usual_choice: "BERT, vision transformers and most encoders",
        mends: Some(("elu", "passes every negative input on, so no unit is ever really off")),
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        R::exact(0.5) * (-x.clone() * R::exact(0.5).sqrt()).erfc() * x
    }
}

/// |x|, held where the fits hold, and e^(−a²/2).
#[inline(always)]
fn gaussian<V: Lanes>(x: V) -> (V, Exponential<V>) {
    let a = x.abs().at_most(if V::DOUBLE { 40.0 } else { 14.0 });
    let half = a * -0.5;
    let z = half * a;
    let floor = x.splat(underflow(precision::<V>(), 0.45));
    // The square of a 16-bit number is exact.
    let error = if V::ROUGH { None } else { Some(half.product_error(a, z)) };
    (a, Exponential::new(z, error, floor))
}

/// e^(−a²/2)/Φ(−a).
#[inline(always)]
pub(super) fn divisor<V: Lanes>(a: V) -> V {
    let (centre, flat) =
        if V::DOUBLE { (MILLS_CENTRE_F64, MILLS_F64) } else { (MILLS_CENTRE_F32, MILLS_F32) };
    a.mul_add(polynomial((a.splat(1.0) / (a + 4.0)).mul_add(8.0, -centre), flat), 2.0)
}

/// 2 to a polynomial in a, for the 16-bit types.
#[inline(always)]
fn power_of_two<V: Vectors, E: Element>(a: V, for_bf16: &[f64], for_f16: &[f64]) -> V {
    let (coefficients, grade) = match E::DTYPE {
        Dtype::Bf16 => (for_bf16, Grade::Half),
        _ => (for_f16, Grade::Single),
    };
    Growth::new(polynomial(a, coefficients), LN_2, grade).value()
}

/// f′(x), given f′(−|x|).
#[inline(always)]
pub(super) fn reflect<V: Lanes>(x: V, lower: V) -> V {
    lower.select(x.is_sign_negative(), x.splat(1.0) - lower)
}

impl Formula for Gelu {
    const METHOD: Method = Method::Core(Reach {
        f64: None,
        f32: None,
        bf16: Some(GELU_LOG_REACH_BF16),
        f16: Some(GELU_LOG_REACH_F16),
        curves: Some(&GELU),
    });

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (a, gaussian) = gaussian(x);
        x.at_least(-0.0) - gaussian.times(a / divisor(a))
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (a, gaussian) = gaussian(x);
        reflect(x, gaussian.times(a.mul_add(-DENSITY_AT_0, a.splat(1.0) / divisor(a))))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (a, gaussian) = gaussian(x);
        gaussian.times((-a).mul_add(a, 2.0) * DENSITY_AT_0)
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, notes: &Notes) -> V {
        // Hidden from the compiler, which would spend an instruction on −|x| where the multiply-add can negate.
        let a = x.abs().in_step();
        let share = if const { E::DTYPE.size() == 2 } {
            power_of_two::<V, E>(a, GELU_LOG_SHARE_BF16, GELU_LOG_SHARE_F16)
        } else {
            GELU.at(&GELU.share, a, notes)
        };
        (-a).mul_add(share, x.at_least(-0.0))
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, notes: &Notes) -> V {
        let a = x.abs();
        let lower = if const { E::DTYPE.size() == 2 } {
            (a.splat(GELU_ROOT) - a) * power_of_two::<V, E>(a, GELU_LOG_SLOPE_BF16, GELU_LOG_SLOPE_F16)
        } else {
            GELU.at(&GELU.slope, a, notes)
        };
        reflect(x, lower)
    }
}
