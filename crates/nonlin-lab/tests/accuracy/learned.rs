//! PReLU, and the gradients of its slopes and of Swish's β.

use fastrand::Rng;
use nonlin::{Activation, Element, Gate, Prelu, Real, bf16, f16};
use nonlin_lab::oracle::{Jet, Scalar, Wide};
use nonlin_lab::verify::{Encoded, Function, Inputs, Judge, Quantity, Samples};

use crate::common::{activation, on_every_isa, stride};

fn spread<T: Element>(len: usize, reach: f64, rng: &mut Rng) -> Vec<T> {
    (0..len).map(|_| T::from_f64(reach * (2.0 * rng.f64() - 1.0))).collect()
}

fn wide<T: Element>(value: T) -> Wide {
    Wide::from_f64(value.to_f64())
}

/// Checks a sum whose terms may each be off by `term_error` of their size, and are added in f64.
fn assert_sum(got: f64, terms: &[Wide], term_error: f64, context: &str) {
    let want = terms.iter().fold(wide(0.0), |sum, &term| sum + term);
    let size: f64 = terms.iter().map(|term| term.to_f64().abs()).sum();
    let allowed = size * (term_error + (terms.len() as f64).sqrt() * f64::EPSILON);
    assert!((wide(got) - want).to_f64().abs() <= allowed, "{context}: {got} is not {}", want.to_f64());
}

fn arithmetic_epsilon<T: Element>() -> f64 {
    if T::DTYPE.size() == 8 { f64::EPSILON } else { f32::EPSILON.into() }
}

#[test]
fn prelu_is_leaky_relu_with_each_channels_slope() {
    fn check<T: Encoded>() {
        let slopes = [0.25, 0.0, -2.0, 3.3, 1e-4, 1000.0, 0.01].map(T::from_f64);
        let samples = Samples::<T>::new(Activation::LeakyRelu.into(), 5 * stride());
        for inner in [1, 37] {
            let len = samples.x.len() - samples.x.len() % (inner * slopes.len());
            let (x, grad) = (&samples.x[..len], &samples.grad[..len]);
            let prelu = Prelu::new(&slopes, inner).unwrap();
            for (channel, slope) in slopes.iter().enumerate() {
                let pick = |all: &[T]| {
                    all.chunks(inner)
                        .skip(channel)
                        .step_by(slopes.len())
                        .flatten()
                        .copied()
                        .collect::<Vec<_>>()
                };
                let (own_x, own_grad) = (pick(x), pick(grad));
                let leaky = Function::from(activation("leaky_relu", &[("alpha", slope.to_f64())]));
                let inputs = Inputs { grad: Some(&own_grad), ..Inputs::at(&own_x) };
                let judge = Judge::new(leaky, inputs, &[Quantity::Value, Quantity::Derivative]);
                on_every_isa(|isa| {
                    let (mut y, mut dx) = (x.to_vec(), x.to_vec());
                    prelu.forward(x, &mut y).unwrap();
                    prelu.backward(x, grad, &mut dx).unwrap();
                    for (quantity, outputs) in [(Quantity::Value, y), (Quantity::Derivative, dx)] {
                        let finding = judge.examine(quantity, &pick(&outputs));
                        assert!(
                            finding.passed(),
                            "{leaky} {} {quantity} on {isa}: {:?}",
                            T::DTYPE,
                            finding.faults
                        );
                    }
                });
            }
        }
    }
    check::<f32>();
    check::<f64>();
    check::<bf16>();
    check::<f16>();
}

#[test]
fn slope_gradients_sum_the_negative_side() {
    fn check<T: Element>() {
        let mut rng = Rng::with_seed(2);
        for (rows, channels, inner) in [(1, 1, 20_011), (301, 5, 1), (7, 3, 129)] {
            let len = rows * channels * inner;
            let (x, grad) = (spread::<T>(len, 8.0, &mut rng), spread::<T>(len, 2.0, &mut rng));
            let slopes = spread::<T>(channels, 1.0, &mut rng);
            let mut terms = vec![Vec::new(); channels];
            for index in (0..len).filter(|&index| x[index].to_f64() < 0.0) {
                terms[index / inner % channels].push(wide(x[index]) * wide(grad[index]));
            }
            on_every_isa(|isa| {
                let mut got = vec![f64::NAN; channels];
                Prelu::new(&slopes, inner).unwrap().slope_gradient(&x, &grad, &mut got).unwrap();
                for (got, terms) in got.into_iter().zip(&terms) {
                    assert_sum(got, terms, arithmetic_epsilon::<T>(), &format!("{} on {isa}", T::DTYPE));
                }
            });
        }
    }
    check::<f32>();
    check::<f64>();
    check::<bf16>();
    check::<f16>();
}

#[test]
fn beta_gradients_match_the_oracle() {
    fn check<T: Element>() {
        let mut rng = Rng::with_seed(3);
        // Single terms show each one's error, in the tails too; long sums show the summation's.
        let shapes = [(1, 40.0); 50].into_iter().chain([(17, 3.0), (5003, 8.0)]);
        for (len, reach) in shapes {
            let [x, value, grad] = [reach, 3.0, 2.0].map(|reach| spread::<T>(len, reach, &mut rng));
            for beta in [1.0, 0.0, -0.75, f64::from(1.702_f32)] {
                let by_beta = |index: usize| {
                    let x = Jet::constant(wide(x[index]));
                    (x * (Jet::variable(wide(beta)) * x).sigmoid()).first * wide(grad[index])
                };
                let plain: Vec<_> = (0..len).map(by_beta).collect();
                let gated: Vec<_> =
                    plain.iter().zip(&value).map(|(&term, &value)| term * wide(value)).collect();
                let parameters = [("beta", beta)];
                let (swish, swiglu) =
                    (activation("swish", &parameters), Gate::named("swiglu", &parameters).unwrap());
                on_every_isa(|isa| {
                    let context = format!("beta {beta} in {} on {isa}, first x {:?}", T::DTYPE, x[0]);
                    let epsilon = arithmetic_epsilon::<T>();
                    assert_sum(swish.beta_gradient(&x, &grad).unwrap(), &plain, 8.0 * epsilon, &context);
                    assert_sum(
                        swiglu.beta_gradient(&x, &value, &grad).unwrap(),
                        &gated,
                        10.0 * epsilon,
                        &context,
                    );
                });
            }
        }
    }
    check::<f32>();
    check::<f64>();
    check::<bf16>();
    check::<f16>();
}

/// In f32, the small terms would vanish beside the two large ones.
#[test]
fn sums_run_in_f64() {
    let x = [-1.0_f32; 1026];
    let mut grad = [1.0; 1026];
    (grad[0], grad[1025]) = (2e9, -2e9);
    on_every_isa(|isa| {
        let mut d_slope = [0.0];
        Prelu::new(&[0.25], 1).unwrap().slope_gradient(&x, &grad, &mut d_slope).unwrap();
        assert_eq!(d_slope, [-1024.0], "{isa}");
        assert_eq!(activation("swish", &[("beta", 0.0)]).beta_gradient(&x, &grad).unwrap(), 256.0, "{isa}");
    });
}
