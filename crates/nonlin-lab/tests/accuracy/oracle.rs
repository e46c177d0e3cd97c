//! The oracle, and with it the library's textbook formulas, against mpmath.

use std::collections::{BTreeMap, BTreeSet};

use nonlin::{Activation, Dtype, Gate};
use nonlin_lab::oracle::{Curve, Scalar, Wide};

use crate::common::activation;

/// A name, its parameters, its inputs, and each result as the sum of two floats.
type Row = (String, BTreeMap<String, f64>, Vec<f64>, Vec<[f64; 2]>);

fn table() -> Vec<Row> {
    serde_json::from_str(include_str!("../data/reference_values.json")).unwrap()
}

/// Results below `floor` are held to an absolute error only.
fn assert_matches_table<S: Scalar>(tolerance: f64, floor: f64) {
    for (name, parameters, inputs, results) in table() {
        let parameters: Vec<_> = parameters.iter().map(|(name, &value)| (name.as_str(), value)).collect();
        let got = if let [gate, value] = inputs[..] {
            let function = Gate::named(&name, &parameters).unwrap();
            let g = Curve::GateSide(function).at::<S>(gate, Dtype::F64);
            let u = Curve::ValueSide(function).at::<S>(value, Dtype::F64);
            vec![g.value * u.value, g.first * u.value, g.second * u.value, g.value * u.first]
        } else {
            let jet = Curve::Activation(activation(&name, &parameters)).at::<S>(inputs[0], Dtype::F64);
            vec![jet.value, jet.first, jet.second]
        };
        assert_eq!(got.len(), results.len());
        for (order, (got, [high, low])) in got.into_iter().zip(results).enumerate() {
            let error = (got - S::from_f64(high) - S::from_f64(low)).to_f64().abs();
            // The contract's tolerance for second derivatives is absolute below 1.
            let scale = high.abs().max(if order == 2 { 1e-3 } else { floor });
            let is_saturated = high.abs() * floor > 1.0 && got.to_f64().abs() * floor.sqrt() > 1.0;
            assert!(
                error <= tolerance * scale || is_saturated,
                "{name} {parameters:?} at {inputs:?}, result {order}: off by {error:e} from {high:e}"
            );
        }
    }
}

#[test]
fn the_wide_oracle_has_80_bits() {
    assert_matches_table::<Wide>(1e-24, 1e-280);
}

#[test]
fn the_f64_oracle_has_40_bits() {
    assert_matches_table::<f64>(1e-12, 1e-190);
}

#[test]
fn the_table_holds_every_function() {
    let listed: BTreeSet<_> = table().into_iter().map(|row| row.0).collect();
    let names = Activation::all().map(Activation::name).chain(Gate::all().map(Gate::name));
    assert_eq!(listed, names.map(String::from).collect());
}

#[test]
fn wide_numbers_reach_past_both_ends_of_f64() {
    for value in [5e-324, 1e-310, f64::MIN_POSITIVE, -0.3, f64::MAX] {
        let wide = Wide::from_f64(value);
        assert_eq!((wide * wide * wide / wide / wide).to_f64(), value);
        assert_eq!((wide * wide).sqrt().to_f64(), value.abs());
    }
    let (one, tiny) = (Wide::from_f64(1.0), Wide::from_f64(5e-324));
    assert!(one - tiny * tiny < one && one + tiny * tiny > one);
}

#[test]
fn limits_agree_with_the_declared_asymptotes() {
    for activation in Activation::all() {
        for (x, line) in [f64::NEG_INFINITY, f64::INFINITY].into_iter().zip(activation.asymptotes(Dtype::F64))
        {
            let limit = Curve::Activation(activation).at::<f64>(x, Dtype::F64);
            let value = if line.slope == 0.0 { line.intercept } else { line.slope * x };
            assert_eq!((limit.value, limit.first), (value, line.slope), "{activation} at {x}");
        }
    }
}

#[test]
fn parameters_are_rounded_to_the_arithmetic_type() {
    let slope = |dtype| Curve::Activation(Activation::LeakyRelu).at::<f64>(-1.0, dtype).first;
    assert_eq!(slope(Dtype::F64), 0.01);
    assert_eq!([Dtype::F32, Dtype::Bf16, Dtype::F16].map(slope), [f64::from(0.01_f32); 3]);
    let curve = |activation| Curve::Activation(activation).at::<f64>(-30.0, Dtype::F32).value;
    assert_eq!(curve(Activation::QuickGelu), curve(activation("swish", &[("beta", 1.702_f32.into())])));
}
