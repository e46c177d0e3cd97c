//! Inputs on which other libraries have failed, against results that owe nothing to the oracle.

use std::collections::BTreeMap;

use nonlin::{Activation, Dtype, Element, Gate, bf16, f16};
use nonlin_lab::verify::{Function, Inputs, Judge, Quantity};
use serde::Deserialize;

use crate::common::{activation, on_every_isa};

#[derive(Deserialize)]
struct HardCase {
    why: String,
    op: String,
    kind: String,
    dtype: String,
    params: BTreeMap<String, f64>,
    x: Vec<Number>,
    expected: Vec<Number>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Number {
    Finite(f64),
    Named(String),
}

impl Number {
    fn get(&self) -> f64 {
        match self {
            Self::Finite(value) => *value,
            Self::Named(name) => name.parse().unwrap(),
        }
    }
}

fn hard_cases() -> Vec<HardCase> {
    serde_json::from_str(include_str!("../data/hard_cases.json")).unwrap()
}

fn compute<T: Element>(activation: Activation, quantity: Quantity, x: &[T]) -> Vec<T> {
    let mut out = x.to_vec();
    match quantity {
        Quantity::Value => activation.forward(x, &mut out),
        _ => activation.backward(x, &vec![T::from_f64(1.0); x.len()], &mut out),
    }
    .unwrap();
    out
}

fn at<T: Element>(activation: Activation, quantity: Quantity, x: f64) -> f64 {
    compute(activation, quantity, &[T::from_f64(x)])[0].to_f64()
}

#[test]
fn each_case_gives_its_stored_result() {
    for case in hard_cases() {
        let parameters: Vec<_> = case.params.iter().map(|(name, &value)| (name.as_str(), value)).collect();
        let activation = activation(&case.op, &parameters);
        let quantity = if case.kind == "value" { Quantity::Value } else { Quantity::Derivative };
        let dtype: Dtype = case.dtype.parse().unwrap();
        let (run, epsilon, flushed): (fn(_, _, _) -> _, f64, f64) = match dtype {
            Dtype::F32 => (at::<f32>, f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            Dtype::F64 => (at::<f64>, f64::EPSILON, f64::MIN_POSITIVE),
            Dtype::F16 => (at::<f16>, f16::EPSILON.into(), 0.0),
            Dtype::Bf16 => (at::<bf16>, bf16::EPSILON.into(), f32::MIN_POSITIVE.into()),
        };
        let bound = Function::from(activation).bound(quantity, dtype);
        for (x, want) in case.x.iter().zip(&case.expected).map(|(x, want)| (x.get(), want.get())) {
            let ulp = epsilon * want.abs().log2().floor().exp2();
            on_every_isa(|isa| {
                let got = run(activation, quantity, x);
                let is_right = got == want
                    || got.is_nan() && want.is_nan()
                    || want.is_finite() && (got - want).abs() <= bound * ulp
                    || got == 0.0 && want.abs() < flushed;
                assert!(
                    is_right,
                    "{}: {activation} {quantity} at {x} on {isa} is {got}, not {want}",
                    case.why
                );
            });
        }
    }
}

/// What tripped one function in one type is tried on all the others.
#[test]
fn every_hard_input_suits_every_function_and_type() {
    fn check<T: Element>(points: &[f64]) {
        let x: Vec<T> = points.iter().flat_map(|&x| [x, -x]).map(T::from_f64).collect();
        let ones = vec![T::from_f64(1.0); x.len()];
        let quantities = [Quantity::Value, Quantity::Derivative];
        let gates = Gate::all().chain(Activation::all().map(Gate::new)).map(Function::from);
        for function in Activation::all().map(Function::from).chain(gates) {
            let judge = Judge::new(function, Inputs::at(&x), &quantities);
            on_every_isa(|isa| {
                let outputs = match function {
                    Function::Activation(activation) => {
                        quantities.map(|quantity| compute(activation, quantity, &x))
                    }
                    Function::Gate(gate) => {
                        let [mut y, mut d_gate, mut d_value] = [(); 3].map(|()| x.clone());
                        gate.forward(&x, &ones, &mut y).unwrap();
                        gate.backward(&x, &ones, &ones, &mut d_gate, &mut d_value).unwrap();
                        [y, d_gate]
                    }
                };
                for (quantity, outputs) in quantities.into_iter().zip(outputs) {
                    let finding = judge.examine(quantity, &outputs);
                    assert!(
                        finding.passed(),
                        "{function} {} {quantity} on {isa}: {:?}",
                        T::DTYPE,
                        finding.faults
                    );
                }
            });
        }
    }
    let points: Vec<_> = hard_cases().iter().flat_map(|case| &case.x).map(Number::get).collect();
    check::<f32>(&points);
    check::<f64>(&points);
    check::<bf16>(&points);
    check::<f16>(&points);
}

/// The oracle takes its side of a kink from the library's formulas, so the sides are spelt out here.
#[test]
fn derivatives_at_kinks_are_pytorchs() {
    let kinks = [
        (Activation::Relu, 0.0, 0.0),
        (Activation::Relu, -0.0, 0.0),
        (Activation::Relu2, 0.0, 0.0),
        (activation("leaky_relu", &[("alpha", 0.25)]), 0.0, 0.25),
        (activation("elu", &[("alpha", 3.0)]), 0.0, 3.0),
        (activation("selu", &[("alpha", 3.0), ("gamma", 0.5)]), 0.0, 1.5),
        (Activation::Relu6, 0.0, 0.0),
        (Activation::Relu6, 6.0, 0.0),
        (Activation::HardSigmoid, -3.0, 0.0),
        (Activation::HardSigmoid, 3.0, 0.0),
        (activation("hard_sigmoid", &[("alpha", 0.25), ("beta", 0.5)]), -2.0, 0.0),
        (activation("hard_sigmoid", &[("alpha", 0.25), ("beta", 0.5)]), 2.0, 0.0),
        (Activation::HardSwish, -3.0, 0.0),
        (Activation::HardSwish, 3.0, 1.0),
        (Activation::ThresholdedRelu, 1.0, 0.0),
    ];
    on_every_isa(|isa| {
        for (activation, x, want) in kinks {
            for run in [at::<f32>, at::<f64>, at::<bf16>, at::<f16>] {
                assert_eq!(run(activation, Quantity::Derivative, x), want, "{activation} at {x} on {isa}");
            }
        }
    });
}

#[test]
fn a_gates_clamp_has_no_gradient_at_its_limit() {
    // silu(64) is a hair under 64, so the third gate reaches its limit one float later.
    let gates = [Gate::swiglu_gpt_oss(64.0), Gate::swiglu_clamp_input(64.0), Gate::swiglu_clamp_output(64.0)];
    on_every_isa(|isa| {
        for (gate, at_limit) in gates.iter().zip([64.0, 64.0, 64.0_f32.next_up()]) {
            let gate = gate.as_ref().unwrap();
            let (mut d_gate, mut d_value) = ([1.0_f32; 2], [1.0; 2]);
            gate.backward(&[at_limit; 2], &[64.0, -64.0], &[1.0; 2], &mut d_gate, &mut d_value).unwrap();
            assert_eq!([d_gate, d_value], [[0.0; 2]; 2], "{gate} on {isa}");
        }
    });
}
