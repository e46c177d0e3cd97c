//! Every function in every type, on every instruction set.

use nonlin::{Activation, Dtype, Gate, bf16, f16};
use nonlin_lab::verify::{Encoded, Function, Samples};

use crate::common::{activation, assert_contract};

/// The many variants of a function share its code, so each gets a thinner sweep.
const THIN: usize = 7;
const ORDINARY: [f64; 7] = [0.0, 0.2, 1.0, 2.5, 40.0, -0.3, -2.0];
const EXTREME: [f64; 6] = [1e-30, -1e-30, 1e-40, 1e30, -1e30, 3e38];
const EXTREME_IN_F64: [f64; 6] = [1e-300, -1e-300, 1e-310, 1e300, -1e300, 1.7e308];

/// Each activation with each of its parameters set in turn to each value that it accepts.
fn variants(values: &[f64]) -> Vec<Activation> {
    let mut variants = Vec::new();
    for activation in Activation::all() {
        for (name, _) in activation.parameters() {
            variants.extend(values.iter().filter_map(|&value| activation.with(name, value).ok()));
        }
    }
    assert!(variants.len() >= 7 * values.len());
    variants
}

fn clamped_gates(limits: &[f64]) -> impl Iterator<Item = Gate> {
    let constructors = [Gate::swiglu_gpt_oss, Gate::swiglu_clamp_input, Gate::swiglu_clamp_output];
    limits.iter().flat_map(move |&limit| constructors.map(|gate| gate(limit).unwrap()))
}

#[test]
fn activations() {
    assert_contract(Activation::all(), &Dtype::ALL, 1);
}

#[test]
fn named_gates() {
    assert_contract(Gate::all(), &Dtype::ALL, 1);
}

#[test]
fn gates_of_any_activation() {
    assert_contract(Activation::all().map(Gate::new), &Dtype::ALL, 1);
}

#[test]
fn ordinary_parameters() {
    assert_contract(variants(&ORDINARY), &Dtype::ALL, THIN);
}

#[test]
fn pairs_of_parameters() {
    let pairs = [(0.2, 0.5), (-0.25, 0.1), (3.0, -7.0), (0.0, 0.0), (1e-3, 1.0), (1e20, 1e-20), (1e30, 1e20)];
    let both = |(a, b)| {
        [
            activation("hard_sigmoid", &[("alpha", a), ("beta", b)]),
            activation("selu", &[("alpha", a), ("gamma", b)]),
        ]
    };
    assert_contract(pairs.into_iter().flat_map(both), &Dtype::ALL, THIN);
}

#[test]
fn xielu_has_a_root_wherever_n_puts_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let seeded = (0..8).map(|_| 0.5 + (8.0 * random.f64() - 6.0).exp());
    let all = [0.5, 0.5 + 1e-7, 0.5 - 1e-7, 1e3, 9e5, 2e6].into_iter().chain(seeded);
    assert_contract(all.map(|n| activation("xielu", &[("n", n), ("p", -n)])), &Dtype::ALL, 5 * THIN);
}

#[test]
fn extreme_parameters() {
    assert_contract(variants(&EXTREME), &Dtype::ALL, THIN);
    assert_contract(variants(&EXTREME_IN_F64), &[Dtype::F64], THIN);
}

#[test]
fn gates_with_parameters() {
    assert_contract(variants(&[0.0, 2.5, -0.3]).into_iter().map(Gate::new), &Dtype::ALL, THIN);
    let swiglu = |beta| Gate::named("swiglu", &[("beta", beta)]).unwrap();
    assert_contract([1.702, 1e-30, 1e30].map(swiglu), &Dtype::ALL, THIN);
}

#[test]
fn gates_with_other_limits() {
    assert_contract(clamped_gates(&[1e-30, 0.1, 1.0, 7.3, 30.0, 1e30]), &Dtype::ALL, THIN);
}

#[test]
fn the_samples_hold_every_16_bit_input() {
    fn distinct<T: Encoded>(function: Function) -> usize {
        let samples = Samples::<T>::new(function, 1);
        samples.x.iter().map(|x| x.encode()).collect::<std::collections::HashSet<_>>().len()
    }
    assert_eq!(distinct::<bf16>(Activation::Gelu.into()), 1 << 16);
    assert_eq!(distinct::<f16>(Gate::SWIGLU.into()), 1 << 16);
}

#[test]
fn the_thinnest_samples_straddle_underflow_and_moved_kinks() {
    let straddles = |activation: Activation, edge: f64| {
        let x = Samples::<f64>::new(activation.into(), usize::MAX).x;
        x.contains(&edge.next_down()) && x.contains(&edge.next_up())
    };
    assert!(straddles(Activation::Sigmoid, f64::MIN_POSITIVE.ln()));
    assert!(straddles(activation("hard_sigmoid", &[("alpha", 0.3), ("beta", 0.4)]), -0.4 / 0.3));
}
