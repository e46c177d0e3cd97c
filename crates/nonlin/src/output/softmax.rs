use nonlin_kernels::Input::{self, Output, Slice};
use nonlin_reductions::{Job, Operation, Settings};

use super::{Axis, run};
use crate::error::same_length;
use crate::{Element, Result};

/// Softmax, or its logarithm, along one axis.
///
/// A row with a NaN or +∞ in it is all NaN, and no other row is touched by that. On one instruction set, a
/// row's bits depend on that row alone: not on the other rows, on how it lies in memory, or on the thread count.
///
/// ```
/// use nonlin::{Axis, Softmax};
///
/// let mut x = [-1e7f32, -1e7, f32::NEG_INFINITY, 0.0, -30.0, -200.0];
/// Softmax::new(Axis::last(3)).log().forward_in_place(&mut x)?;
/// assert!((x[0] + 2f32.ln()).abs() < 1e-6);
/// assert!((x[3] / -(-30f32).exp() - 1.0).abs() < 1e-5); // Not rounded to zero.
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Softmax {
    axis: Axis,
    is_log: bool,
    zeros_if_masked: bool,
}

impl Softmax {
    /// Probabilities along this axis.
    pub const fn new(axis: Axis) -> Self {
        Self { axis, is_log: false, zeros_if_masked: false }
    }

    /// Their logarithms instead.
    pub const fn log(self) -> Self {
        Self { is_log: true, ..self }
    }

    /// A row that is all −∞ gets probabilities of zero, whose logarithms are −∞, instead of NaN.
    pub const fn zeros_if_masked(self) -> Self {
        Self { zeros_if_masked: true, ..self }
    }

    /// Writes the results to `y`.
    pub fn forward<T: Element>(self, x: &[T], y: &mut [T]) -> Result<()> {
        same_length([("x", x.len()), ("y", y.len())])?;
        self.run("x", &[Slice(x)], y)
    }

    /// Replaces `x` with the results.
    pub fn forward_in_place<T: Element>(self, x: &mut [T]) -> Result<()> {
        self.run("x", &[Output(0)], x)
    }

    /// Writes the gradient of the input to `dx`. `y` is the forward pass's output, not its input.
    pub fn backward<T: Element>(self, y: &[T], grad: &[T], dx: &mut [T]) -> Result<()> {
        same_length([("y", y.len()), ("grad", grad.len()), ("dx", dx.len())])?;
        self.run("y", &[Slice(y), Slice(grad)], dx)
    }

    /// Replaces `grad` with the gradient of the input.
    pub fn backward_in_place<T: Element>(self, y: &[T], grad: &mut [T]) -> Result<()> {
        same_length([("y", y.len()), ("grad", grad.len())])?;
        self.run("y", &[Slice(y), Output(0)], grad)
    }

    fn run<T: Element>(self, argument: &'static str, inputs: &[Input<'_, T>], out: &mut [T]) -> Result<()> {
        let operation = match (self.is_log, inputs.len()) {
            (false, 1) => Operation::Softmax,
            (true, 1) => Operation::LogSoftmax,
            (false, _) => Operation::SoftmaxBackward,
            (true, _) => Operation::LogSoftmaxBackward,
        };
        let (elements, settings) =
            (out.len(), Settings { scale: 1.0, zeros_if_masked: self.zeros_if_masked });
        let shape = self.axis.shape(argument, elements)?;
        run(Job::softmax(operation, shape, inputs, out), elements, settings)?;
        Ok(())
    }
}
