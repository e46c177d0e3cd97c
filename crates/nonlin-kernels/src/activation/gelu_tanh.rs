//! ½(1 + tanh(z/2)) is σ(z), which does not cancel, so this is x·σ(z) with z = x(a + bx²).
//!
//! An absolute error in z is a relative error in the tail, so a + bx² is carried in two numbers.

use super::prelude::*;
use crate::fitted::polynomials::{GELU_TANH_BASE_2, GELU_TANH_BASE_E};

const LINEAR: f64 = GELU_TANH_BASE_E[0].0;
const CUBIC: f64 = GELU_TANH_BASE_E[1].0;

pub struct GeluTanh;

impl Definition for GeluTanh {
    const NAME: &str = "gelu_tanh";
    const ALIASES: &[&str] =
        &["gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"];
    const ABOUT: About = About {
        formula: "½x(1 + tanh(√(2/π)(x + 0.044715x³)))",
        range: "[−0.170, ∞)",
        gradient: "crosses 0 at −0.75 and vanishes below about −4; no jump",
        cost: "a cubic, an exponential and a division",
        roles: &[Role::Hidden, Role::Gate],
        usual_choice: "GPT-2, Gemma and other models that were trained with it",
        mends: None,
    };

    resolves_to_itself!();

    fn textbook<R: Real>(x: R, _: &Settings) -> R {
        let square = R::exact(44_715.0) / R::exact(1e6) * x.clone() * x.clone();
        let z = (R::exact(8.0) / R::pi()).sqrt() * (R::exact(1.0) + square) * x.clone();
        x * z.sigmoid()
    }
}

/// `sign`·(a + bx²) and its rounding error, where that is under 64.
#[inline(always)]
fn factor<V: Lanes>(x: V, [a, b]: [(f64, f64); 2], sign: f64) -> (V, V) {
    // This much of a is a multiple of the sum's last place, so the difference below is exact.
    let coarse = if V::WIDE { 48.0 } else { (3u64 << 33) as f64 };
    let a_high = (a.0 + coarse) - coarse;
    let b_high = if V::WIDE { b.0 } else { f64::from(b.0 as f32) };
    let (a_low, b_low) = (sign * ((a.0 - a_high) + a.1), sign * ((b.0 - b_high) + b.1));
    let (a_high, b_high) = (x.splat(sign * a_high), x.splat(sign * b_high));

    let square = x * x;
    let sum = square.mul_add(b_high, a_high);
    let dropped = x.product_error(x, square).mul_add(b_high, square.mul_add(b_low, a_low));
    (sum, square.fused_multiply_add(b_high, a_high - sum) + dropped)
}

/// x, held where the exponential has long vanished, and σ(z).
#[inline(always)]
fn logistic<V: Lanes>(x: V) -> (V, Logistic<V>) {
    let x = x.within(24.0);
    let (factor, factor_error) = factor(x, GELU_TANH_BASE_E, 1.0);
    let z = x * factor;
    let error = x.mul_add(factor_error, x.product_error(factor, z));
    (x, Logistic::new(z, Some(error), x.splat(underflow(precision::<V>(), 1.25))))
}

/// dz/dx.
#[inline(always)]
fn rate<V: Lanes>(x: V) -> V {
    (x * x).mul_add(3.0 * CUBIC, LINEAR)
}

/// e^−z.
#[inline(always)]
fn growth<V: Vectors, E: Element>(x: V, grade: Grade) -> Growth<V> {
    if const { E::DTYPE.size() == 2 } {
        let [(a, _), (b, _)] = GELU_TANH_BASE_2;
        Growth::power_of_two(x, (x * x).mul_add(-b, -a), None, grade)
    } else {
        let (factor, error) = factor(x, GELU_TANH_BASE_2, -1.0);
        Growth::power_of_two(x, factor, Some(error), grade)
    }
}

impl Formula for GeluTanh {
    // In f32 the square of e^−z must not overflow. f16 has little room for the error of a plain z.
    const METHOD: Method = Method::Core(Reach {
        f64: Some(16.0),
        f32: Some(7.5),
        bf16: Some(7.5),
        f16: Some(6.0),
        curves: None,
    });

    #[inline(always)]
    fn value<V: Lanes>(x: V, _: &Constants<V>) -> V {
        logistic(x).1.times(x)
    }

    #[inline(always)]
    fn slope<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (x, logistic) = logistic(x);
        logistic.swish_slope(x.mul_add(rate(x), 1.0))
    }

    #[inline(always)]
    fn curvature<V: Lanes>(x: V, _: &Constants<V>) -> V {
        let (x, logistic) = logistic(x);
        let straight = (x * x).mul_add(12.0 * CUBIC, 2.0 * LINEAR);
        logistic.slope_times((x * rate(x) * rate(x)).mul_add(logistic.bend(), straight))
    }

    #[inline(always)]
    fn core_value<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        let grade = if E::DTYPE == Dtype::Bf16 { Grade::Half } else { Grade::Single };
        growth::<V, E>(x, grade).logistic_times(x)
    }

    #[inline(always)]
    fn core_slope<V: Vectors, E: Element>(x: V, _: &Constants<V>, _: &Notes) -> V {
        growth::<V, E>(x, Grade::Single).swish_slope(x * rate(x))
    }
}
