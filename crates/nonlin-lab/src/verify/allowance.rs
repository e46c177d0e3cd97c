//! Every absolute error that the contract allows on top of its bounds in ULP. No kernel has a say in these.

use nonlin::Dtype;

use super::Function;
use super::format::Format;

/// What double-double arithmetic leaves of xIELU's terms, as a share of its `n`. It shows only in f64, beside a root.
const XIELU_RESIDUE: f64 = 1.0 / (1u128 << 96) as f64;

impl Function {
    /// The allowances of the value and of the derivative at `x`.
    pub(super) fn allowances(self, dtype: Dtype) -> impl Fn(f64) -> [f64; 2] {
        let (activation, epsilon) = (self.activation(), Format::of(dtype.arithmetic()).epsilon);
        let parameter = |wanted| activation.parameters().find(|&(name, _)| name == wanted).map(|(_, it)| it);
        // The derivative crosses zero where this times x is in [−2.5, 0].
        let root_scale = match activation.name() {
            "gelu" | "gelu_tanh" | "gelu_10" | "silu" | "mish" | "hard_swish" => Some(1.0),
            "quick_gelu" => Some(1.702),
            "swish" => parameter("beta"),
            _ => None,
        };
        let root_scale = root_scale.map(|scale| dtype.round_parameter(scale));
        let is_cancelling = activation.name() == "xielu" && dtype == Dtype::F64;
        let residue = parameter("n").filter(|_| is_cancelling).map_or(0.0, |n| XIELU_RESIDUE * n.abs());
        move |x| match root_scale {
            Some(scale) if (-2.5..=0.0).contains(&(scale * x)) => [0.0, epsilon],
            _ if x <= 0.0 => [residue; 2],
            _ => [0.0; 2],
        }
    }
}
