//! The judge fails on planted errors, and grants no more leeway than the contract does.

use nonlin::{Activation, Dtype, Element, Gate, bf16, f16};
use nonlin_lab::verify::Fault::*;
use nonlin_lab::verify::Quantity::*;
use nonlin_lab::verify::{
    Coverage, Encoded, Fault, Function, Inputs, Judge, Quantity, activation_error, derivative_error,
    gate_error, sweep,
};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// The fault of one output, given x, value and grad.
fn fault<T: Element>(
    function: impl Into<Function>,
    quantity: Quantity,
    inputs: [f64; 3],
    got: f64,
) -> Option<Fault> {
    let [x, value, grad] = inputs.map(|input| [T::from_f64(input)]);
    let inputs = Inputs { x: &x, value: Some(&value), grad: Some(&grad) };
    let finding = Judge::new(function.into(), inputs, &[quantity]).examine(quantity, &[T::from_f64(got)]);
    assert_eq!(finding.passed(), finding.faults.is_empty());
    finding.worst.unwrap().fault
}

fn plain<T: Element>(activation: Activation, quantity: Quantity, x: f64, got: f64) -> Option<Fault> {
    fault::<T>(activation, quantity, [x, 1.0, 1.0], got)
}

/// The number `steps` floats further from zero.
fn nudged<T: Encoded>(value: f64, steps: i64) -> f64 {
    T::decode(T::from_f64(value).encode().wrapping_add_signed(steps)).to_f64()
}

#[test]
fn each_bound_is_where_the_contract_puts_it() {
    fn check<T: Encoded>(bounds: [i64; 5]) {
        let (identity, bilinear) = (Function::from(Activation::Identity), Function::from(Gate::BILINEAR));
        let exact = [
            (identity, Value, 3.0),
            (identity, Derivative, 7.0),
            (bilinear, Value, 15.0),
            (bilinear, Derivative, 35.0),
            (bilinear, ValueDerivative, 21.0),
        ];
        for ((function, quantity, want), bound) in exact.into_iter().zip(bounds) {
            for sign in [-1, 1] {
                let off_by = |steps: i64| {
                    fault::<T>(function, quantity, [3.0, 5.0, 7.0], nudged::<T>(want, sign * steps))
                };
                assert_eq!(
                    (off_by(bound), off_by(bound + 1)),
                    (None, Some(Bound)),
                    "{function} {quantity} {}",
                    T::DTYPE
                );
            }
        }
    }
    check::<f32>([4, 8, 6, 10, 10]);
    check::<f64>([4, 8, 6, 10, 10]);
    check::<bf16>([0; 5]);
    check::<f16>([0; 5]);
}

#[test]
fn errors_are_in_ulp_of_the_unrounded_result() {
    // 1/3 lies a third of a ULP above the nearest f64, and a third below the nearest f32.
    let near = |got: f64, want: f64| assert!((got - want).abs() < 1e-6, "{got} is not {want}");
    near(activation_error(Activation::Softsign, &[0.5], &[1.0_f64 / 3.0]), 1.0 / 3.0);
    near(activation_error(Activation::Softsign, &[0.5], &[(1.0_f64 / 3.0).next_up()]), 2.0 / 3.0);
    near(activation_error(Activation::Softsign, &[0.5], &[(1.0_f32 / 3.0).next_up()]), 4.0 / 3.0);
    near(derivative_error(Activation::Relu2, &[1.5, 2.5], &[3.0, 5.0_f32.next_down()]), 1.0);
    near(gate_error(Gate::REGLU, &[1.5], &[2.0], &[3.0_f32.next_up().next_up()]), 2.0);
    // Just under 1, the floats are twice as dense.
    near(activation_error(Activation::Tanh, &[100.0], &[1.0_f32.next_down()]), 1.0);
    near(activation_error(Activation::Tanh, &[100.0], &[1.0_f64.next_down()]), 1.0);
    assert_eq!(activation_error(Activation::Gelu, &[f32::NEG_INFINITY], &[f32::NAN]), INF);
}

#[test]
fn a_lost_tail_is_caught() {
    assert_eq!(plain::<f32>(Activation::Gelu, Value, -10.0, 0.0), Some(Bound));
    assert_eq!(plain::<f64>(Activation::Gelu, Value, -37.0, 0.0), Some(Bound));
    assert_eq!(plain::<f32>(Activation::Sigmoid, Derivative, 17.0, 0.0), Some(Bound));
}

#[test]
fn only_results_below_the_arithmetics_normal_range_may_be_flushed() {
    let sigmoid = Activation::Sigmoid;
    assert_eq!(plain::<f32>(sigmoid, Value, -87.4, 0.0), None);
    assert_eq!(plain::<f32>(sigmoid, Value, -87.3, 0.0), Some(Bound));
    assert_eq!(plain::<f32>(sigmoid, Value, -100.0, 1e-40), Some(Bound));
    assert_eq!(plain::<f64>(sigmoid, Value, -708.5, 0.0), None);
    assert_eq!(plain::<f64>(sigmoid, Value, -708.3, 0.0), Some(Bound));
    assert_eq!(plain::<bf16>(sigmoid, Value, -88.0, 0.0), None);
    assert_eq!(plain::<f16>(sigmoid, Value, -12.0, 0.0), Some(Bound));
}

#[test]
fn a_flushed_factor_may_take_its_product_along() {
    let glu = |gate, got| fault::<f32>(Gate::GLU, Value, [gate, 1e30, 1.0], got);
    let want = (-90.0_f64).exp() * 1e30;
    assert_eq!([0.0, want / 2.0, want].map(|got| glu(-90.0, got)), [None; 3]);
    assert_eq!([want * 1.001, -want].map(|got| glu(-90.0, got)), [Some(Bound); 2]);
    assert_eq!(glu(-87.0, 0.0), Some(Bound));
    // A subnormal value is an input, not an activation.
    assert_eq!(fault::<f32>(Gate::BILINEAR, Value, [1e30, 1e-40, 1.0], 0.0), Some(Bound));
}

#[test]
fn the_root_allowance_is_one_epsilon_times_the_multipliers() {
    let epsilon = f64::from(f32::EPSILON);
    let at_root = |grad: f64, got| fault::<f32>(Activation::HardSwish, Derivative, [-1.5, 1.0, grad], got);
    assert_eq!([at_root(1.0, epsilon), at_root(1.0, -epsilon), at_root(8.0, 8.0 * epsilon)], [None; 3]);
    assert_eq!([at_root(1.0, 1.01 * epsilon), at_root(0.5, epsilon)], [Some(Bound); 2]);
    let in_f64 = |got| plain::<f64>(Activation::HardSwish, Derivative, -1.5, got);
    assert_eq!((in_f64(f64::EPSILON), in_f64(2.0 * f64::EPSILON)), (None, Some(Bound)));
    // The derivative at −2.625 is −0.375, and epsilon is 4 ULP there.
    let off_by = |x: f64, steps| {
        plain::<f32>(Activation::HardSwish, Derivative, x, nudged::<f32>(x / 3.0 + 0.5, steps))
    };
    assert_eq!(
        (off_by(-2.625, 9), off_by(-2.4375, 12), off_by(-2.4375, 13)),
        (Some(Bound), None, Some(Bound))
    );
}

#[test]
fn an_error_is_reported_raw_beside_what_its_allowance_leaves() {
    // The derivative at −2.4375 is −0.3125, and epsilon is 4 ULP there.
    let judge = Judge::new(Activation::HardSwish.into(), Inputs::at(&[-2.4375f32]), &[Derivative]);
    let finding = judge.examine(Derivative, &[nudged::<f32>(-0.3125, 11) as f32]);
    assert_eq!((finding.error(), finding.beyond_allowance(), finding.passed()), (11.0, 7.0, true));
}

#[test]
fn terms_that_cancel_earn_no_allowance_and_keep_their_sign() {
    let at_root = |got| plain::<f32>(Activation::Xielu, Value, -2.432_484_15, got);
    assert_eq!([at_root(-5.44e-8), at_root(0.0), at_root(1.105e-8)], [Some(Bound); 3]);
}

#[test]
fn limits_are_exact() {
    assert_eq!(plain::<f32>(Activation::Tanh, Value, INF, 1.0), None);
    assert_eq!(plain::<f32>(Activation::Tanh, Value, INF, nudged::<f32>(1.0, -1)), Some(Limit));
    assert_eq!(plain::<f64>(Activation::Gelu, Derivative, INF, nudged::<f64>(1.0, 1)), Some(Limit));
    assert_eq!(plain::<f32>(Activation::Sigmoid, Value, -INF, 1e-45), Some(Limit));
    assert_eq!(plain::<f32>(Activation::Silu, Value, INF, f32::MAX.into()), Some(Limit));
    assert_eq!(plain::<f32>(Activation::Silu, Value, INF, -INF), Some(Sign));
    assert_eq!(plain::<f32>(Activation::Silu, Value, -INF, NAN), Some(NanMade));
}

#[test]
fn nan_must_survive() {
    for quantity in [Value, Derivative, SecondDerivative] {
        assert_eq!(plain::<f32>(Activation::Relu, quantity, NAN, 0.0), Some(NanLost));
        assert_eq!(plain::<f64>(Activation::Relu, quantity, NAN, NAN), None);
    }
    assert_eq!(fault::<f32>(Gate::SWIGLU, Value, [1.0, NAN, 1.0], 0.0), Some(NanLost));
}

#[test]
fn infinity_times_zero_is_nan_except_on_a_flat_side() {
    assert_eq!(fault::<f32>(Gate::REGLU, Value, [-1.0, INF, 1.0], 0.0), Some(NanLost));
    assert_eq!(fault::<f32>(Activation::Tanh, Derivative, [INF, 1.0, INF], 0.0), Some(NanLost));
    let flushed = |gate, got| fault::<f32>(Activation::Sigmoid, Derivative, [gate, 1.0, INF], got);
    assert_eq!([flushed(200.0, NAN), flushed(200.0, INF), flushed(20.0, NAN)], [None, None, Some(NanMade)]);
    for grad in [INF, NAN] {
        assert_eq!(fault::<f32>(Activation::Relu, Derivative, [-1.0, 1.0, grad], 0.0), None);
        assert_eq!(fault::<f32>(Activation::Relu, Derivative, [-1.0, 1.0, grad], NAN), Some(NanMade));
    }
    assert_eq!(plain::<f32>(Activation::Relu6, Derivative, 7.0, 1e-45), Some(FlatSide));
}

#[test]
fn overflow_needs_a_cause() {
    assert_eq!(plain::<f32>(Activation::Gelu, Value, f32::MAX.into(), INF), Some(Overflow));
    assert_eq!(plain::<f64>(Activation::Gelu, Value, f64::MAX, INF), Some(Overflow));
    assert_eq!(plain::<f64>(Activation::Relu2, Value, 1e200, INF), None);
    assert_eq!(plain::<f64>(Activation::Relu2, Value, 1e200, f64::MAX), Some(Bound));
    assert_eq!(plain::<f16>(Activation::Relu2, Value, 256.0, INF), None);
    assert_eq!(plain::<f16>(Activation::Relu2, Value, 255.875, INF), Some(Overflow));
    let squared = Gate::new(Activation::Relu2);
    assert_eq!(fault::<f32>(squared, Value, [1e30, 1e-30, 1.0], INF), None);
    assert_eq!(fault::<f32>(squared, Value, [1e30, 1e-30, 1.0], NAN), Some(NanMade));
    // The factor fits in f32, where an f16's arithmetic runs.
    assert_eq!(fault::<f16>(squared, Value, [1024.0, 0.001, 1.0], INF), Some(Overflow));
}

#[test]
fn sign_and_range_count_even_within_the_bound() {
    assert_eq!(plain::<f32>(Activation::Gelu, Value, -30.0, 1e-45), Some(Sign));
    assert_eq!(plain::<f32>(Activation::Sigmoid, Value, 30.0, nudged::<f32>(1.0, 1)), Some(Range));
    assert_eq!(plain::<f64>(Activation::Tanh, Value, -30.0, nudged::<f64>(-1.0, 1)), Some(Range));
}

#[test]
fn second_derivatives_have_their_own_tolerance() {
    let relu2 = Activation::Relu2;
    assert_eq!(plain::<f32>(relu2, SecondDerivative, 1.0, 2.0 + 1.9e-5), None);
    assert_eq!(plain::<f32>(relu2, SecondDerivative, 1.0, 2.0 + 2.1e-5), Some(Bound));
    assert_eq!(plain::<f64>(relu2, SecondDerivative, -1.0, 0.9e-12), None);
    assert_eq!(plain::<f64>(relu2, SecondDerivative, -1.0, 1.1e-12), Some(Bound));
    assert_eq!(plain::<bf16>(relu2, SecondDerivative, 1.0, nudged::<bf16>(2.0, 1)), Some(Bound));
}

#[test]
fn a_finding_names_the_worst_input_and_survives_json() {
    let x = [1.5_f32, f32::INFINITY, 2.5, 3.5];
    let y = [1.5, 1.0, nudged::<f32>(2.5, 9) as f32, nudged::<f32>(3.5, 5) as f32];
    let finding = Judge::new(Activation::Relu.into(), Inputs::at(&x), &[Value]).examine(Value, &y);
    let json = serde_json::to_value(finding).unwrap();
    assert_eq!((&json["checked"], &json["violations"]), (&4.into(), &3.into()));
    assert_eq!((&json["worst"]["x"], &json["worst"]["fault"]), (&"inf".into(), &"limit".into()));
    assert_eq!((&json["faults"][1]["x"], &json["faults"][1]["error"]), (&2.5.into(), &9.0.into()));
}

#[test]
fn a_sweep_reports_on_every_quantity_and_instruction_set() {
    let reports = sweep(Gate::GLU.into(), Dtype::F32, Coverage::Sampled(1000), &|_| {}).unwrap();
    assert_eq!(reports.len(), 5 * nonlin::Isa::available().count());
    assert!(
        reports.iter().filter(|report| report.quantity == Value).all(|report| report.finding.error() > 0.25)
    );
}
