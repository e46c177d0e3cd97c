//! Feed-forward blocks: what one is, and how it is put together.

mod backward;
mod crew;
mod experts;
mod forward;
mod interleaved;
mod linear;
mod linear_passes;
mod packed;
mod product;
mod totals;

pub use backward::Gradients;
pub use crew::Scratch;
pub use experts::{Experts, Route, Router};
use linear::check_shape;
pub use linear::{Linear, LinearGradients};
use nonlin_kernels::{Function, Kernel, Pass};
pub use packed::PackedFeedForward;

use crate::settings::supported;
use crate::stopping::stoppable;
use crate::{Activation, Dtype, Gate, Matrix, Result};

/// `down(act(up x))`, or `down(act(gate x) · up x)`, over borrowed weights.
///
/// Weights, inputs and outputs may each be f32, bf16 or f16. Sums and hidden values are f32. Results do not
/// depend on the thread count, but their last bits do depend on the token count and the CPU.
///
/// ```
/// use nonlin::{FeedForward, Gate, Layout, Linear, Matrix, Scratch};
///
/// // Two features and one hidden unit, with its gate's row and then its value's.
/// let (gate_up, down) = ([50.0f32, 0.0, 0.0, 1.0], [1.0f32, -1.0]);
/// let [gate, up] = Linear::new(Matrix::new(&gate_up, 2, 2)?).split(Layout::GateFirst)?;
/// let block = FeedForward::gated(Gate::SWIGLU, gate, up, Linear::new(Matrix::new(&down, 2, 1)?))?;
///
/// let (mut y, mut scratch) = ([0.0; 4], Scratch::new());
/// block.forward(&[1.0f32, 2.0, 0.0, 3.0], &mut y, &mut scratch)?;
/// assert_eq!(y, [100.0, -100.0, 0.0, 0.0]);
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FeedForward<'a> {
    function: Function,
    /// The activation's input and then, if there is a gate, what it multiplies.
    first: [Linear<'a>; 2],
    is_gated: bool,
    down: Linear<'a>,
    skips_zeros: bool,
}

impl<'a> FeedForward<'a> {
    /// `down(activation(up x))`.
    pub fn plain(activation: Activation, up: Linear<'a>, down: Linear<'a>) -> Result<Self> {
        check_shape("down", down.weights, [down.outputs(), up.outputs()])?;
        Ok(Self {
            function: activation.function(),
            first: [up; 2],
            is_gated: false,
            down,
            skips_zeros: false,
        })
    }

    /// `down(function(gate x, up x))`.
    pub fn gated(function: Gate, gate: Linear<'a>, up: Linear<'a>, down: Linear<'a>) -> Result<Self> {
        check_shape("gate", gate.weights, up.weights.shape())?;
        let plain = Self::plain(function.activation(), up, down)?;
        Ok(Self { function: function.function(), first: [gate, up], is_gated: true, ..plain })
    }

    /// The features of a token that goes in.
    pub fn inputs(&self) -> usize {
        self.first[0].inputs()
    }

    /// The hidden units.
    pub fn hidden(&self) -> usize {
        self.down.inputs()
    }

    /// The features of a token that comes out.
    pub fn outputs(&self) -> usize {
        self.down.outputs()
    }

    /// The pre-activations that the backward pass needs for each token: the gate's, if any, and then up's.
    pub fn saved_width(&self) -> usize {
        self.first().len() * self.hidden()
    }

    fn first(&self) -> &[Linear<'a>] {
        &self.first[..1 + usize::from(self.is_gated)]
    }

    /// Whether everything is bf16 already, so that hidden values may be rounded to it too.
    fn is_rounded(&self, x: Matrix<'_>) -> bool {
        let weights = [self.first[0].weights, self.first[1].weights, self.down.weights];
        weights.into_iter().chain([x]).all(|matrix| matrix.dtype() == Dtype::Bf16)
    }

    fn kernel(&self, plain: Pass, gated: Pass) -> Kernel<f32> {
        Kernel::new(&self.function, if self.is_gated { gated } else { plain }, supported())
    }
}
