//! Anything that the command can be asked for by name: an activation, PReLU or a gate.

use std::fmt;

use anyhow::{Context, Result, ensure};
use nonlin::{About, Activation, Gate, Prelu};
use nonlin_kernels::names;
use serde_json::Value;

/// PReLU's slope where no learned ones are given. Training usually starts from it.
pub const INITIAL_SLOPE: f64 = 0.25;

#[derive(Clone, Copy)]
pub enum Function {
    Activation(Activation),
    Prelu,
    Gate(Gate),
}

/// A `NAME=NUMBER` argument.
pub type Parameter = (String, f64);

pub fn parse_parameter(text: &str) -> Result<Parameter> {
    let (name, value) = text.split_once('=').context("expected NAME=NUMBER, such as alpha=0.2")?;
    Ok((name.trim().to_owned(), parse_number(value)?))
}

pub fn parse_number(text: &str) -> Result<f64> {
    let text = text.trim();
    // Numbers pasted from typeset text have a true minus sign.
    let number = text.replace('−', "-").parse();
    number.ok().with_context(|| format!("{text:?} is not a number"))
}

impl Function {
    /// The activations, with PReLU after the function it generalises, and then the gates.
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for activation in Activation::all() {
            all.push(Self::Activation(activation));
            if activation == Activation::LeakyRelu {
                all.push(Self::Prelu);
            }
        }
        all.extend(Gate::all().map(Self::Gate));
        all
    }

    /// The listed function that `name` spells, with the parameters it is listed with.
    pub fn find(name: &str) -> Result<Self> {
        // Only an activation's own parser knows its aliases.
        if let Ok(activation) = name.parse() {
            return Ok(Self::Activation(activation));
        }
        let listed = Self::all().into_iter().map(|function| (function.name(), function));
        Ok(names::find("activation or gate", name, listed)?)
    }

    pub fn named(name: &str, parameters: &[Parameter]) -> Result<Self> {
        let parameters: Vec<_> = parameters.iter().map(|(k, v)| (k.as_str(), *v)).collect();
        for (index, (key, _)) in parameters.iter().enumerate() {
            let repeated = parameters[..index].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(key));
            ensure!(!repeated, "the parameter {key} is given twice");
        }
        Ok(match Self::find(name)? {
            Self::Activation(mut activation) => {
                for (key, value) in parameters {
                    activation = activation.with(key, value)?;
                }
                Self::Activation(activation)
            }
            Self::Prelu => {
                ensure!(
                    parameters.is_empty(),
                    "prelu takes no parameters: its slopes are learned. For a fixed one, use leaky_relu with alpha"
                );
                Self::Prelu
            }
            Self::Gate(_) => Self::Gate(Gate::named(name, &parameters)?),
        })
    }

    /// Reads `NAME` or `NAME:alpha=0.2:beta=0.5`, adding the `shared` parameters.
    pub fn with_inline_parameters(text: &str, shared: &[Parameter]) -> Result<Self> {
        let mut parts = text.split(':');
        let name = parts.next().unwrap_or_default();
        let mut parameters = parts.map(parse_parameter).collect::<Result<Vec<_>>>()?;
        parameters.extend_from_slice(shared);
        Self::named(name, &parameters)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Activation(activation) => activation.name(),
            Self::Prelu => "prelu",
            Self::Gate(gate) => gate.name(),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Activation(_) | Self::Prelu => "activation",
            Self::Gate(_) => "gate",
        }
    }

    pub fn about(self) -> &'static About {
        match self {
            Self::Activation(activation) => activation.about(),
            Self::Prelu => &Prelu::<f32>::ABOUT,
            Self::Gate(gate) => gate.about(),
        }
    }

    pub fn parameters(self) -> Vec<(&'static str, f64)> {
        match self {
            Self::Activation(activation) => activation.parameters().collect(),
            Self::Prelu => Vec::new(),
            Self::Gate(gate) => gate.parameters().collect(),
        }
    }

    pub fn parameters_json(self) -> Value {
        self.parameters().into_iter().collect()
    }

    /// Values and derivatives at `x`. A gate is seen as a function of its gate input, at value 1.
    pub fn curve(self, x: &[f64]) -> Result<Curve> {
        let ones = vec![1.0; x.len()];
        let (mut values, mut derivatives) = (ones.clone(), ones.clone());
        match self {
            Self::Activation(activation) => {
                activation.forward(x, &mut values)?;
                activation.backward(x, &ones, &mut derivatives)?;
            }
            Self::Prelu => {
                let prelu = Prelu::new(&[INITIAL_SLOPE], 1)?;
                prelu.forward(x, &mut values)?;
                prelu.backward(x, &ones, &mut derivatives)?;
            }
            Self::Gate(gate) => {
                gate.forward(x, &ones, &mut values)?;
                gate.backward(x, &ones, &ones, &mut derivatives, &mut ones.clone())?;
            }
        }
        Ok(Curve { values, derivatives })
    }
}

/// Names the function as [`Function::curve`] evaluates it.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activation(activation) => write!(f, "{activation}"),
            Self::Prelu => write!(f, "prelu(slope={INITIAL_SLOPE})"),
            Self::Gate(gate) => write!(f, "{gate} at value 1"),
        }
    }
}

pub struct Curve {
    pub values: Vec<f64>,
    pub derivatives: Vec<f64>,
}
