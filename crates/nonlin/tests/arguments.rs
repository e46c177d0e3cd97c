//! Names, parameters and errors.

use nonlin::{Activation, Attribute, Error, Gate, Layout, Prelu};

#[track_caller]
fn assert_mentions<T: std::fmt::Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

fn at(activation: Activation, x: f32) -> f32 {
    let mut x = [x];
    activation.forward_in_place(&mut x);
    x[0]
}

#[test]
fn names_ignore_case_and_separators() {
    for activation in Activation::all() {
        assert_eq!(activation.name().to_uppercase().replace('_', "-").parse(), Ok(activation));
    }
    for gate in Gate::all() {
        assert_eq!(Gate::named(gate.name(), &gate.given_parameters().collect::<Vec<_>>()), Ok(gate));
    }
    for name in ["gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"] {
        assert_eq!(name.parse(), Ok(Activation::GeluTanh));
    }
    assert_eq!("gelu_python".parse(), Ok(Activation::Gelu));
    assert_eq!("linear".parse(), Ok(Activation::Identity));
    assert_eq!("Hardswish".parse(), Ok(Activation::HardSwish));
    assert_eq!("mish".parse(), Ok(Gate::new(Activation::Mish)));
    assert_eq!("Gate-First".parse(), Ok(Layout::GateFirst));
}

#[test]
fn wrong_names_point_to_the_right_one() {
    assert_mentions("sigmiod".parse::<Activation>(), &["sigmiod", "are sigmoid"]);
    assert_mentions("swigloo".parse::<Gate>(), &["swigloo", "are swiglu"]);
    assert_mentions("swiglu".parse::<Activation>(), &["gate"]);
    assert_mentions("PReLU".parse::<Activation>(), &["slopes"]);
}

#[test]
fn parameters_are_checked() {
    assert_mentions(Activation::Relu.with("alpha", 1.0), &["relu", "alpha", "none"]);
    assert_mentions(Activation::Selu.with("beta", 1.0), &["beta", "alpha and gamma"]);
    assert_mentions(Activation::Elu.with("alpha", f64::NAN), &["alpha", "finite"]);
    assert_mentions(Activation::Softplus.with("beta", 0.0), &["beta", "above 0"]);
    assert_mentions(Activation::Celu.with("alpha", -0.0), &["alpha", "other than 0"]);
    assert_mentions(Gate::swiglu_gpt_oss(0.0), &["limit", "above 0"]);
    assert_mentions("swiglu_clamp_input".parse::<Gate>(), &["needs", "limit"]);
    assert_mentions(Gate::named("swiglu_gpt_oss", &[("beta", 1.0)]), &["beta", "limit"]);
    assert_mentions(Gate::SWIGLU.with("limit", 7.0), &["swiglu", "limit", "beta"]);
    assert_mentions(Activation::Gelu.beta_gradient(&[1f32], &[1.0]), &["gelu", "swish"]);
}

#[test]
fn parameters_beyond_f32_become_the_nearest_allowed() {
    assert_eq!(at(Activation::LeakyRelu.with("alpha", 1e300).unwrap(), -1.0), f32::MIN);
    assert_eq!(at(Activation::Celu.with("alpha", 1e-300).unwrap(), 0.0), 0.0);
}

#[test]
fn onnx_nodes_have_their_own_defaults() {
    assert_eq!(at(Activation::from_onnx("HardSigmoid", &[]).unwrap(), 1.0), 0.7);
    let alpha = [("alpha", Attribute::Float(2.0))];
    assert_eq!(at(Activation::from_onnx("ThresholdedRelu", &alpha).unwrap(), 1.5), 0.0);
    assert_eq!(Gate::from_onnx("SwiGLU", &alpha), Gate::SWIGLU.with("beta", 2.0));
    assert_mentions(Activation::from_onnx("Swish", &[("beta", Attribute::Float(2.0))]), &["beta", "alpha"]);
    assert_mentions(
        Activation::from_onnx("Gelu", &[("approximate", Attribute::Text("fast"))]),
        &["fast", "tanh"],
    );
}

#[test]
fn wrong_lengths_are_named_and_nothing_is_written() {
    let (x, mut y, mut short) = ([1f32; 6], [9f32; 6], [9f32; 5]);
    assert_mentions(Activation::Gelu.forward(&x, &mut short), &["`y` has 5", "6", "`x`"]);
    assert_mentions(Activation::Gelu.backward(&x, &x[..2], &mut y), &["`grad` has 2"]);
    assert_mentions(Gate::SWIGLU.forward(&x, &x[..2], &mut y), &["`value` has 2"]);
    assert_mentions(Gate::SWIGLU.backward(&x, &x, &x, &mut y, &mut short), &["`d_value` has 5"]);
    for width in [0, 2, usize::MAX] {
        assert_mentions(Gate::GLU.forward_packed(&x, width, Layout::GateFirst, &mut y[..3]), &["whole rows"]);
    }
    assert_mentions(Gate::GLU.forward_packed(&x, 3, Layout::Interleaved, &mut y), &["`y` has 6", "3"]);
    assert_mentions(
        Gate::GLU.backward_packed(&x, 3, Layout::GateFirst, &x[..3], &mut short),
        &["`dx` has 5"],
    );
    assert_mentions(Prelu::new(&x[..4], 1).unwrap().forward(&x, &mut y), &["`x` has 6", "4 slopes"]);
    assert_mentions(Prelu::along(&x[..2], &[2, 3], 1), &["`slopes` has 2", "3 of axis 1"]);
    assert_mentions(Prelu::along(&x[..2], &[2, 3], 2), &["`axis` is 2"]);
    assert_eq!((y, short), ([9.0; 6], [9.0; 5]));
}

#[test]
fn empty_rows_are_fine() {
    for layout in Layout::ALL {
        assert_eq!(Gate::GLU.forward_packed::<f32>(&[], 0, layout, &mut []), Ok(()));
    }
    let prelu = Prelu::<f32>::along(&[], &[3, 0], 1).unwrap();
    assert_eq!(prelu.forward(&[], &mut []).and(prelu.slope_gradient(&[], &[], &mut [])), Ok(()));
}
