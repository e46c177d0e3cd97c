//! Softmax and the losses, on raw addresses.

use super::span::Span;
use super::{Address, Operands};
use crate::{
    BinaryCrossEntropy, BinaryWeights, Broadcast, CrossEntropy, Dtype, Element, Reduction, Result, Softmax,
    SquaredError, Targets, Weights, bf16, f16,
};

/// A loss, and what it compares the outputs with.
#[derive(Clone, Copy, Debug)]
pub enum Loss<'a> {
    /// With a label for each row.
    CrossEntropy(CrossEntropy, &'a [i64]),
    /// With a target for each logit.
    Binary(BinaryCrossEntropy, Address),
    /// With a target for each output.
    Squared(Address),
}

impl Loss<'_> {
    /// The mean loss of `len` outputs. The gradient, if there is one, may overlap nothing.
    ///
    /// # Safety
    /// See [the module](super#safety).
    pub unsafe fn run(
        self,
        dtype: Dtype,
        len: usize,
        outputs: Address,
        gradient: Option<Address>,
    ) -> Result<f64> {
        // SAFETY: passed on from the caller.
        typed!(dtype, T => unsafe { self.run_as::<T>(len, outputs, gradient) })
    }

    unsafe fn run_as<T: Element>(
        self,
        len: usize,
        outputs: Address,
        gradient: Option<Address>,
    ) -> Result<f64> {
        let out = Span::<T>::new("gradient", gradient.unwrap_or_default(), gradient.map_or(0, |_| len))?;
        // SAFETY: passed on from the caller, and the gradient is apart from the inputs.
        unsafe {
            let (outputs, written) = (out.apart("logits", outputs, len)?, || gradient.map(|_| out.write()));
            match self {
                Self::CrossEntropy(loss, labels) => loss.loss(outputs, labels, written()),
                Self::Binary(loss, targets) => {
                    loss.loss(outputs, out.apart("targets", targets, len)?, written())
                }
                Self::Squared(targets) => {
                    SquaredError.loss(outputs, out.apart("targets", targets, len)?, written())
                }
            }
        }
    }
}

/// The arrays of a loss with options. Those of the outputs overlap nothing.
#[derive(Clone, Copy, Debug)]
pub struct LossArrays {
    /// The type of the logits, the gradient and any targets that are not labels.
    pub dtype: Dtype,
    /// The elements in each of those.
    pub len: usize,
    /// The logits.
    pub logits: Address,
    /// The targets.
    pub targets: Address,
    /// Whether the mean is wanted, not the sum. It is not if there are `losses`.
    pub is_mean: bool,
    /// Where each loss goes, and how many there are.
    pub losses: Option<(Address, usize)>,
    /// Where the gradient goes.
    pub gradient: Option<Address>,
}

/// The outputs of a loss, either of which may be empty.
struct Outputs<T, L>(Span<T>, Span<L>);

impl<T: Element, L: Element> Outputs<T, L> {
    fn of(arrays: LossArrays) -> Result<Self> {
        let span = |array: Option<(Address, usize)>| array.unwrap_or_default();
        let (gradient, losses) = (span(arrays.gradient.map(|at| (at, arrays.len))), span(arrays.losses));
        let both =
            Self(Span::new("gradient", gradient.0, gradient.1)?, Span::new("losses", losses.0, losses.1)?);
        both.0.check_apart(both.1)?;
        Ok(both)
    }

    /// # Safety
    /// As for [`Span::read`].
    unsafe fn input<'a, U: Element>(
        &self,
        name: &'static str,
        (address, len): (Address, usize),
    ) -> Result<&'a [U]> {
        self.1.check_apart(Span::<U>::new(name, address, len)?)?;
        // SAFETY: passed on from the caller.
        unsafe { self.0.apart(name, address, len) }
    }

    /// # Safety
    /// As for [`Span::write`].
    unsafe fn write<'a>(self, arrays: LossArrays) -> (Reduction<'a, L>, Option<&'a mut [T]>) {
        // SAFETY: passed on from the caller.
        let (gradient, losses) = unsafe { (self.0.write(), self.1.write()) };
        let reduction = match (arrays.losses, arrays.is_mean) {
            (Some(_), _) => Reduction::None(losses),
            (None, true) => Reduction::Mean,
            (None, false) => Reduction::Sum,
        };
        (reduction, arrays.gradient.and(Some(gradient)))
    }
}

impl LossArrays {
    /// As [`CrossEntropy::loss_with`]. The losses are f64, and the targets are read unless there are `labels`.
    ///
    /// # Safety
    /// See [the module](super#safety).
    pub unsafe fn cross_entropy(
        self,
        loss: CrossEntropy,
        labels: Option<&[i64]>,
        weights: Weights<'_>,
    ) -> Result<f64> {
        // SAFETY: passed on from the caller, and the outputs are apart from the inputs.
        typed!(self.dtype, T => unsafe {
            let outputs = Outputs::<T, f64>::of(self)?;
            let logits = outputs.input("logits", (self.logits, self.len))?;
            let targets = match labels {
                Some(labels) => Targets::Classes(labels),
                None => Targets::Values(outputs.input("targets", (self.targets, self.len))?),
            };
            let (reduction, gradient) = outputs.write(self);
            loss.loss_with(logits, targets, weights, reduction, gradient)
        })
    }

    /// As [`BinaryCrossEntropy::loss_with`]. Each of the two weights is an address, a length and an `inner`.
    ///
    /// # Safety
    /// See [the module](super#safety).
    pub unsafe fn binary(
        self,
        loss: BinaryCrossEntropy,
        weights: [Option<(Address, usize, usize)>; 2],
    ) -> Result<f64> {
        // SAFETY: passed on from the caller, and the outputs are apart from the inputs.
        typed!(self.dtype, T => unsafe {
            let outputs = Outputs::<T, T>::of(self)?;
            let logits = outputs.input("logits", (self.logits, self.len))?;
            let targets = outputs.input("targets", (self.targets, self.len))?;
            let read = |(at, len, inner)| outputs.input("weights", (at, len)).map(|values| Broadcast { values, inner });
            let [all, positive] = weights.map(|weights| weights.map(read).transpose());
            let (weights, (reduction, gradient)) = (BinaryWeights { all: all?, positive: positive? }, outputs.write(self));
            loss.loss_with(logits, targets, weights, reduction, gradient)
        })
    }
}

impl Operands {
    /// As [`Softmax::forward`], or as [`Softmax::backward`] with `x` as the forward pass's output. `out` may be
    /// `x` in the first and `grad` in the second.
    ///
    /// # Safety
    /// See [the module](super#safety).
    pub unsafe fn softmax(self, softmax: Softmax) -> Result<()> {
        // SAFETY: passed on from the caller, and `out` is apart from the inputs that are borrowed.
        typed!(self.dtype, T => unsafe {
            let out = Span::<T>::new("out", self.out, self.len)?;
            let x = || out.apart("x", self.x, self.len);
            match self.grad {
                Some(grad) if grad == self.out => softmax.backward_in_place(x()?, out.write()),
                Some(grad) => softmax.backward(x()?, out.apart("grad", grad, self.len)?, out.write()),
                None if self.x == self.out => softmax.forward_in_place(out.write()),
                None => softmax.forward(x()?, out.write()),
            }
        })
    }
}
