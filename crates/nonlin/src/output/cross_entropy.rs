use nonlin_kernels::Input::Slice;
use nonlin_reductions::{Entropy, Job, Settings, Shape};

use super::{Axis, Reduction, Targets, check_length, run};
use crate::error::same_length;
use crate::{Element, Error, Result};

/// −ln softmax(logits)\[label\] for each row, or −Σ target · ln softmax(logits).
///
/// ```
/// use nonlin::{Axis, CrossEntropy, Reduction, Targets, Weights};
///
/// let (logits, mut gradient) = ([0.0f32, 0.0, 9.0, 1.0], [0.0; 4]);
/// let entropy = CrossEntropy::new(Axis::last(2)).ignoring(-100);
/// assert!((entropy.loss(&logits, &[1, -100], Some(&mut gradient))? - 2f64.ln()).abs() < 1e-7);
/// assert_eq!(gradient, [0.5, -0.5, 0.0, 0.0]);
///
/// let (weights, mut losses) = (Weights { classes: Some(&[1.0, 3.0]), rows: None }, [0.0; 2]);
/// let (smoothed, labels) = (entropy.with_label_smoothing(0.5), Targets::Classes(&[1, -100]));
/// smoothed.loss_with(&logits, labels, weights, Reduction::None(&mut losses), None)?;
/// assert!((losses[0] - 2.5 * 2f64.ln()).abs() < 1e-6 && losses[1] == 0.0);
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CrossEntropy {
    axis: Axis,
    ignored: Option<i64>,
    smoothing: f64,
    scale: f64,
}

/// The weights of a [`CrossEntropy`]. A term whose weight or target is zero adds nothing, even if its logit is −∞.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights<'a> {
    /// One for each class. With labels, the mean divides by the sum of their weights, as PyTorch's does.
    pub classes: Option<&'a [f64]>,
    /// One for each row, which does not change what the mean divides by. Given the gradients of the rows' losses
    /// here, a sum has the gradient of the logits.
    pub rows: Option<&'a [f64]>,
}

impl CrossEntropy {
    /// For classes along this axis.
    pub const fn new(axis: Axis) -> Self {
        Self { axis, ignored: None, smoothing: 0.0, scale: 1.0 }
    }

    /// Rows with this label count for nothing, and get a gradient of zero.
    pub const fn ignoring(self, label: i64) -> Self {
        Self { ignored: Some(label), ..self }
    }

    /// This share of each target, from 0 to 1, is spread evenly over the classes.
    pub const fn with_label_smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// The gradient is multiplied by this before it is rounded, as training in f16 needs.
    pub const fn with_gradient_scale(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    /// The mean loss, which is NaN if no row counts. There is a label for each row, in row-major order.
    pub fn loss<T: Element>(self, logits: &[T], labels: &[i64], gradient: Option<&mut [T]>) -> Result<f64> {
        self.loss_with(logits, Targets::Classes(labels), Weights::default(), Reduction::Mean, gradient)
    }

    /// As [`loss`](Self::loss), against labels or a probability for each logit, with weights and any reduction.
    pub fn loss_with<T: Element>(
        self,
        logits: &[T],
        targets: Targets<'_, T>,
        weights: Weights<'_>,
        reduction: Reduction<'_, f64>,
        gradient: Option<&mut [T]>,
    ) -> Result<f64> {
        let (is_mean, losses) = reduction.split();
        let shape = self.axis.shape("logits", logits.len())?;
        let (labels, inputs): (_, &[_]) = match targets {
            Targets::Classes(labels) => (Some(labels), &[Slice(logits)]),
            Targets::Values(targets) => {
                same_length([("logits", logits.len()), ("targets", targets.len())])?;
                (None, &[Slice(logits), Slice(targets)])
            }
        };
        if shape.len == 0 && labels.map_or(0, <[_]>::len) + losses.as_deref().map_or(0, <[_]>::len) > 0 {
            let problem = "has no classes, expected one or more".to_owned();
            return Err(Error::Shape { argument: "logits", problem });
        }
        if !(0.0..=1.0).contains(&self.smoothing) {
            let (name, value) = ("label_smoothing", self.smoothing.to_string());
            let expected = "a number from 0 to 1";
            return Err(Error::BadParameter { function: "cross_entropy", name, value, expected });
        }
        let rows = shape.outer * shape.inner;
        check_length(("logits", logits.len()), "gradient", gradient.as_deref())?;
        check_length(("rows of logits", rows), "labels", labels)?;
        check_length(("rows of logits", rows), "losses", losses.as_deref())?;
        check_length(("rows of logits", rows), "weights.rows", weights.rows)?;
        check_length(("classes of logits", shape.len), "weights.classes", weights.classes)?;
        let counted =
            labels.map_or(Ok(rows as f64), |labels| self.counted(shape, labels, weights.classes))?;

        let entropy = Entropy {
            labels: labels.unwrap_or_default(),
            ignored: self.ignored,
            smoothing: self.smoothing,
            class_weights: weights.classes.unwrap_or_default(),
            line_weights: weights.rows.unwrap_or_default(),
        };
        let divisor = if is_mean { counted } else { 1.0 };
        let scale = if divisor == 0.0 { 0.0 } else { self.scale / divisor };
        let job = Job::cross_entropy(entropy, shape, inputs, losses, gradient);
        let total = run(job, logits.len(), Settings { scale, zeros_if_masked: false })?;
        Ok(if divisor == 0.0 { f64::NAN } else { total / divisor })
    }

    /// Checks the labels, and returns the total weight of those that are not ignored.
    fn counted(self, shape: Shape, labels: &[i64], weights: Option<&[f64]>) -> Result<f64> {
        let (mut count, mut weight) = (0usize, 0.0);
        for (row, &label) in labels.iter().enumerate().filter(|&(_, &label)| Some(label) != self.ignored) {
            if label as u64 >= shape.len as u64 {
                let or_ignored = self.ignored.map_or(String::new(), |ignored| format!(", or {ignored}"));
                let problem =
                    format!("has {label} at {row}, expected a class from 0 to {}{or_ignored}", shape.len - 1);
                return Err(Error::Shape { argument: "labels", problem });
            }
            match weights {
                Some(weights) => weight += weights[label as usize],
                None => count += 1,
            }
        }
        Ok(weight + count as f64)
    }
}
