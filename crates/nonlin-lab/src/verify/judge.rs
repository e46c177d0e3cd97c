//! Holds outputs, wherever they were computed, against the oracle.

use nonlin::{Activation, Dtype, Element};

use super::expected::{Expected, Product, Rules, ZeroTimesInfinity};
use super::{Case, Finding, Function, Inputs, Quantity};
use crate::oracle::{Curve, Jet, Scalar, Wide};

/// The true results for some inputs, computed once and held against any number of outputs.
pub struct Judge<'a, T> {
    inputs: Inputs<'a, T>,
    columns: Vec<Column>,
}

/// All that is expected of one quantity.
struct Column {
    quantity: Quantity,
    rules: Rules,
    expected: Vec<Expected>,
}

impl<'a, T: Element> Judge<'a, T> {
    /// Asks the oracle for `quantities`. Panics if the inputs' lengths differ.
    pub fn new(function: Function, inputs: Inputs<'a, T>, quantities: &[Quantity]) -> Self {
        let len = inputs.x.len();
        for other in [inputs.value, inputs.grad].into_iter().flatten() {
            assert_eq!(other.len(), len, "every input must be as long as x");
        }
        let mut columns: Vec<_> = quantities
            .iter()
            .map(|&quantity| Column {
                quantity,
                rules: Rules::new(function, quantity, T::DTYPE),
                expected: Vec::with_capacity(len),
            })
            .collect();
        let elements = &mut (0..len).map(|index| inputs.element(index));
        if T::DTYPE == Dtype::F64 || outruns_f64(function) {
            fill::<Wide>(&mut columns, function, T::DTYPE, elements);
        } else {
            fill::<f64>(&mut columns, function, T::DTYPE, elements);
        }
        Self { inputs, columns }
    }

    /// Judges `outputs` as `quantity`.
    ///
    /// Panics if the judge was not made for that quantity, or if the length is not the inputs'.
    pub fn examine(&self, quantity: Quantity, outputs: &[T]) -> Finding {
        let column = self.columns.iter().find(|column| column.quantity == quantity);
        let Column { rules, expected, .. } = column.expect("a quantity that the judge was made for");
        assert_eq!(outputs.len(), expected.len(), "there must be an output for each input");
        let mut finding = Finding { checked: outputs.len() as u64, ..Finding::default() };
        for (index, (expected, got)) in expected.iter().zip(outputs).enumerate() {
            let (got, want) = (got.to_f64(), expected.want);
            let ([error, beyond_allowance], fault) = rules.judge(expected, got);
            let is_worst = error > finding.error() || beyond_allowance > finding.beyond_allowance();
            if fault.is_some() || is_worst || index == 0 {
                let [x, value, grad] = self.inputs.element(index);
                finding.record(Case { x, value, grad, got, want, error, beyond_allowance, fault });
            }
        }
        finding
    }
}

/// Whether an oracle in f64 is too coarse even for f32: its terms cancel, or a kink lies where a sum that f64 would
/// round meets a limit.
fn outruns_f64(function: Function) -> bool {
    let activation = function.activation();
    activation.name() == Activation::Xielu.name()
        || activation.name() == Activation::HardSigmoid.name() && activation != Activation::HardSigmoid
}

/// What a zero of this quantity's factor does to an infinite or NaN multiplier.
fn flat_rule(function: Function, quantity: Quantity) -> ZeroTimesInfinity {
    let name = function.activation().name();
    let is_relu = ["relu", "relu2", "relu6", "thresholded_relu"].contains(&name);
    let has_flat_side = is_relu
        || ["leaky_relu", "hard_sigmoid", "hard_swish", "gelu_10"].contains(&name)
        || ["elu", "selu"].contains(&name) && function.parameters().iter().any(|&(_, value)| value == 0.0)
        || function.limit().is_some();
    match quantity {
        Quantity::Value => ZeroTimesInfinity::Nan,
        Quantity::Derivative if is_relu => ZeroTimesInfinity::Zero,
        _ if has_flat_side || quantity.is_second_order() => ZeroTimesInfinity::Either,
        _ => ZeroTimesInfinity::Nan,
    }
}

fn fill<S: Scalar>(
    columns: &mut [Column],
    function: Function,
    dtype: Dtype,
    elements: &mut dyn Iterator<Item = [f64; 3]>,
) {
    let allowances = function.allowances(dtype);
    let flat_rules: Vec<_> = columns.iter().map(|column| flat_rule(function, column.quantity)).collect();
    let is_clamped = function.limit().is_some();
    let one = S::from_f64(1.0);
    let name = function.activation().name();
    let slope_at_zero = function.curve().at::<S>(0.0, dtype).first;
    let mut last: Option<(u64, Jet<S>)> = None;
    for [x, value, grad] in elements {
        // Sweeps try each x with several multipliers in a row.
        let f = match last {
            Some((bits, f)) if bits == x.to_bits() => f,
            _ => function.curve().at::<S>(x, dtype),
        };
        last = Some((x.to_bits(), f));
        let side = match function {
            Function::Gate(gate) if is_clamped => Curve::ValueSide(gate).at(value, dtype),
            Function::Gate(_) => Jet::variable(S::from_f64(value)),
            Function::Activation(_) => Jet::constant(one),
        };
        // CELU's e^(x/α) and SELU's γα.
        let inner = match name {
            "celu" => f.first,
            "selu" if x <= 0.0 => slope_at_zero,
            _ => one,
        };
        let (grad, [value_allowance, slope_allowance]) = (S::from_f64(grad), allowances(x));
        for (column, &flat) in columns.iter_mut().zip(&flat_rules) {
            let (factor, multiplier, grad) = match column.quantity {
                Quantity::Value => (f.value, side.value, one),
                Quantity::Derivative => (f.first, side.value, grad),
                Quantity::SecondDerivative => (f.second, side.value, grad),
                Quantity::ValueDerivative => (f.value, side.first, grad),
                Quantity::MixedDerivative => (f.first, side.first, grad),
            };
            let allowance = match column.quantity {
                Quantity::Value | Quantity::ValueDerivative => value_allowance,
                Quantity::Derivative => slope_allowance,
                _ => 0.0,
            };
            let is_limit = x.is_infinite() && !is_clamped;
            let product = Product { factor, inner, value: multiplier, grad, allowance, flat, is_limit };
            let mut expected = column.rules.expect(product);
            // An output that does not depend on a NaN value may still pass it on.
            expected.may_be_nan |= value.is_nan();
            column.expected.push(expected);
        }
    }
}
