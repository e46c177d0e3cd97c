//! The losses that compare each output with a target of its own.

use nonlin_reductions::{Binary, Broadcast};

use super::{Reduction, check_length, sum_pieces};
use crate::error::same_length;
use crate::settings::supported;
use crate::sums::{CHUNK, total};
use crate::{Element, Error, Result};

/// The weights of a [`BinaryCrossEntropy`]. They do not change what the mean divides by.
#[derive(Clone, Copy, Debug, Default)]
pub struct BinaryWeights<'a, T> {
    /// For the whole of each loss: PyTorch's `weight`.
    pub all: Option<Broadcast<'a, T>>,
    /// For its term −t ln σ(x) alone: PyTorch's `pos_weight`.
    pub positive: Option<Broadcast<'a, T>>,
}

/// −t ln σ(x) − (1 − t) ln σ(−x), for each logit x and its target t.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BinaryCrossEntropy {
    scale: f64,
}

impl Default for BinaryCrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}

impl BinaryCrossEntropy {
    /// The loss for a sigmoid output.
    pub const fn new() -> Self {
        Self { scale: 1.0 }
    }

    /// As [`CrossEntropy::with_gradient_scale`](crate::CrossEntropy::with_gradient_scale).
    pub const fn with_gradient_scale(self, scale: f64) -> Self {
        Self { scale }
    }

    /// The mean loss, which is NaN if there are no logits. A target outside [0, 1] is an error.
    pub fn loss<T: Element>(self, logits: &[T], targets: &[T], gradient: Option<&mut [T]>) -> Result<f64> {
        self.loss_with(logits, targets, BinaryWeights::default(), Reduction::Mean, gradient)
    }

    /// As [`loss`](Self::loss), with weights and any reduction.
    pub fn loss_with<T: Element>(
        self,
        logits: &[T],
        targets: &[T],
        weights: BinaryWeights<'_, T>,
        reduction: Reduction<'_, T>,
        gradient: Option<&mut [T]>,
    ) -> Result<f64> {
        let (len, (is_mean, losses)) = (logits.len(), reduction.split());
        same_length([("logits", len), ("targets", targets.len())])?;
        check_length(("logits", len), "gradient", gradient.as_deref())?;
        check_length(("logits", len), "losses", losses.as_deref())?;
        for (argument, weights) in [("weights.all", weights.all), ("weights.positive", weights.positive)] {
            if let Some(Broadcast { values, inner }) = weights
                && !len.is_multiple_of(values.len().saturating_mul(inner))
            {
                let count = values.len();
                let problem =
                    format!("covers {count} × {inner} elements, expected a divisor of the {len} logits");
                return Err(Error::Shape { argument, problem });
            }
        }
        let (zero, one) = (T::from_f64(0.0), T::from_f64(1.0));
        let fits = |target: &T| (*target >= zero) & (*target <= one);
        // With no early exit, the compiler vectorises the check.
        if !targets.iter().fold(true, |all, target| all & fits(target)) {
            let index = targets.iter().take_while(|target| fits(target)).count();
            let problem =
                format!("has {} at {index}, expected a probability from 0 to 1", targets[index].to_f64());
            return Err(Error::Shape { argument: "targets", problem });
        }
        let (isa, divisor) = (supported(), if is_mean { len as f64 } else { 1.0 });
        let job = Binary { logits, targets, weights: [weights.all, weights.positive], losses, gradient };
        Ok(sum_pieces(job.pieces(), len, |piece| piece(self.scale / divisor, isa))? / divisor)
    }
}

/// (output − target)², averaged over all outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SquaredError;

impl SquaredError {
    /// The mean loss, which is NaN if there are no outputs.
    pub fn loss<T: Element>(self, outputs: &[T], targets: &[T], gradient: Option<&mut [T]>) -> Result<f64> {
        let len = outputs.len();
        same_length([("outputs", len), ("targets", targets.len())])?;
        check_length(("outputs", len), "gradient", gradient.as_deref())?;
        let (mut gradients, mut sum) = (gradient.into_iter().flat_map(|all| all.chunks_mut(CHUNK)), 0.0);
        for (outputs, targets) in outputs.chunks(CHUNK).zip(targets.chunks(CHUNK)) {
            let mut errors = [0.0; CHUNK];
            for ((error, output), target) in errors.iter_mut().zip(outputs).zip(targets) {
                *error = output.to_f64() - target.to_f64();
            }
            for (gradient, error) in gradients.next().unwrap_or_default().iter_mut().zip(errors) {
                *gradient = T::from_f64(error * (2.0 / len as f64));
            }
            sum += total(&errors.map(|error| error * error));
        }
        Ok(sum / len as f64)
    }
}
