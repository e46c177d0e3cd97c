//! ONNX's operators, whose attribute names and defaults differ from ours.

use nonlin_kernels::names;

use crate::{Activation, Error, Gate, Result};

/// The value of an ONNX node's attribute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribute<'a> {
    /// A number.
    Float(f64),
    /// A string.
    Text(&'a str),
}

/// An attribute's name, our parameter's name, and ONNX's default, which is an f32.
type Mapping = (&'static str, &'static str, f32);

const ALPHA_1: &[Mapping] = &[("alpha", "alpha", 1.0)];
const ALPHA_AS_BETA: &[Mapping] = &[("alpha", "beta", 1.0)];

const ACTIVATIONS: &[(&str, Activation, &[Mapping])] = &[
    ("Celu", Activation::Celu, ALPHA_1),
    ("Elu", Activation::Elu, ALPHA_1),
    ("Gelu", Activation::Gelu, &[]),
    ("HardSigmoid", Activation::HardSigmoid, &[("alpha", "alpha", 0.2), ("beta", "beta", 0.5)]),
    ("HardSwish", Activation::HardSwish, &[]),
    ("Identity", Activation::Identity, &[]),
    ("LeakyRelu", Activation::LeakyRelu, &[("alpha", "alpha", 0.01)]),
    ("Mish", Activation::Mish, &[]),
    ("Relu", Activation::Relu, &[]),
    ("Selu", Activation::Selu, &[("alpha", "alpha", 1.673_263_2), ("gamma", "gamma", 1.050_701)]),
    ("Sigmoid", Activation::Sigmoid, &[]),
    ("Softplus", Activation::Softplus, &[]),
    ("Softsign", Activation::Softsign, &[]),
    ("Swish", Activation::Swish, ALPHA_AS_BETA),
    ("Tanh", Activation::Tanh, &[]),
    ("ThresholdedRelu", Activation::ThresholdedRelu, &[("alpha", "threshold", 1.0)]),
];

const GATES: &[(&str, Activation, &[Mapping])] =
    &[("GeGLU", Activation::Gelu, &[]), ("SwiGLU", Activation::Swish, ALPHA_AS_BETA)];

fn from_node(
    operators: &[(&'static str, Activation, &[Mapping])],
    op_type: &str,
    attributes: &[(&str, Attribute<'_>)],
) -> Result<Activation> {
    crate::activation::refuse_prelu(op_type)?;
    let known = operators.iter().map(|operator| (operator.0, operator));
    let &(function, mut activation, mappings) = names::find("ONNX operator", op_type, known)?;
    let is_gelu = activation == Activation::Gelu;
    for &(_, parameter, default) in mappings {
        activation = activation.with(parameter, default.into())?;
    }
    for &(name, value) in attributes {
        let refuse =
            |name, expected| Error::BadParameter { function, name, value: format!("{value:?}"), expected };
        activation = match (mappings.iter().find(|mapping| mapping.0 == name), value) {
            (Some(&(_, parameter, _)), Attribute::Float(value)) => {
                activation.with_as(function, parameter, value)?
            }
            (Some(&(name, ..)), _) => return Err(refuse(name, "a number")),
            (None, _) if is_gelu && name == "approximate" => match value {
                Attribute::Text("none") => Activation::Gelu,
                Attribute::Text("tanh") => Activation::GeluTanh,
                _ => return Err(refuse("approximate", "\"none\" or \"tanh\"")),
            },
            (None, _) => {
                let accepted =
                    mappings.iter().map(|mapping| mapping.0).chain(is_gelu.then_some("approximate"));
                return Err(Error::UnknownParameter {
                    function,
                    name: name.to_owned(),
                    accepted: accepted.collect(),
                });
            }
        };
    }
    Ok(activation)
}

impl Activation {
    /// The activation that an ONNX node computes, with ONNX's attribute names and defaults.
    ///
    /// ```
    /// use nonlin::{Activation, Attribute};
    ///
    /// let node = Activation::from_onnx("Gelu", &[("approximate", Attribute::Text("tanh"))])?;
    /// assert_eq!(node, Activation::GeluTanh);
    /// let node = Activation::from_onnx("Swish", &[("alpha", Attribute::Float(2.0))])?;
    /// assert_eq!(node, Activation::Swish.with("beta", 2.0)?);
    /// # Ok::<(), nonlin::Error>(())
    /// ```
    pub fn from_onnx(op_type: &str, attributes: &[(&str, Attribute<'_>)]) -> Result<Self> {
        from_node(ACTIVATIONS, op_type, attributes)
    }
}

impl Gate {
    /// The gate that an ONNX `SwiGLU` or `GeGLU` node computes. The node's first input is the gate.
    pub fn from_onnx(op_type: &str, attributes: &[(&str, Attribute<'_>)]) -> Result<Self> {
        from_node(GATES, op_type, attributes).map(Self::new)
    }
}
