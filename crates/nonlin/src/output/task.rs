use std::fmt::{self, Display};
use std::str::FromStr;

use nonlin_kernels::names;

use super::{Axis, BinaryCrossEntropy, CrossEntropy, Softmax, SquaredError};
use crate::{Activation, Element, Error, Result};

/// What a network is asked for, which settles its output activation and its loss.
///
/// ```
/// use nonlin::{Targets, Task};
///
/// let task: Task = "multi-class".parse()?;
/// let mut outputs = [0.0f32; 4];
/// assert!((task.loss(&outputs, Targets::Classes(&[3]), None)? - 4f64.ln()).abs() < 1e-6);
/// task.activate(&mut outputs, 4)?;
/// assert_eq!(outputs, [0.25; 4]);
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Yes or no: a sigmoid and binary cross-entropy.
    Binary,
    /// Any number of several labels: the same for each.
    MultiLabel,
    /// One of several classes: softmax and cross-entropy.
    MultiClass,
    /// Numbers: no activation, and the squared error.
    Regression,
}

/// What the outputs should have been.
#[derive(Clone, Copy, Debug)]
pub enum Targets<'a, T> {
    /// A class for each row, for [`Task::MultiClass`].
    Classes(&'a [i64]),
    /// A number for each output, for the other tasks and as [`CrossEntropy`]'s soft targets.
    Values(&'a [T]),
}

impl Task {
    /// Every task.
    pub const ALL: [Self; 4] = [Self::Binary, Self::MultiLabel, Self::MultiClass, Self::Regression];

    /// The name, in snake case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::MultiLabel => "multi_label",
            Self::MultiClass => "multi_class",
            Self::Regression => "regression",
        }
    }

    /// The name of what turns the last layer's outputs into predictions.
    pub const fn activation_name(self) -> &'static str {
        match self {
            Self::Binary | Self::MultiLabel => "sigmoid",
            Self::MultiClass => "softmax",
            Self::Regression => "identity",
        }
    }

    /// The name of its loss.
    pub const fn loss_name(self) -> &'static str {
        match self {
            Self::Binary | Self::MultiLabel => "binary_cross_entropy",
            Self::MultiClass => "cross_entropy",
            Self::Regression => "squared_error",
        }
    }

    /// Turns rows of `width` outputs of the last layer into predictions.
    pub fn activate<T: Element>(self, outputs: &mut [T], width: usize) -> Result<()> {
        Axis::last(width).shape("outputs", outputs.len())?;
        match self {
            Self::Binary | Self::MultiLabel => Activation::Sigmoid.forward_in_place(outputs),
            Self::MultiClass => Softmax::new(Axis::last(width)).forward_in_place(outputs)?,
            Self::Regression => {}
        }
        Ok(())
    }

    /// The mean loss and its gradient, from the last layer's outputs before any activation.
    pub fn loss<T: Element>(
        self,
        outputs: &[T],
        targets: Targets<'_, T>,
        gradient: Option<&mut [T]>,
    ) -> Result<f64> {
        let expected = match (self, targets) {
            (Self::MultiClass, Targets::Classes(labels)) => {
                let classes = outputs.len().checked_div(labels.len()).unwrap_or(1);
                return CrossEntropy::new(Axis::last(classes)).loss(outputs, labels, gradient);
            }
            (Self::Regression, Targets::Values(values)) => {
                return SquaredError.loss(outputs, values, gradient);
            }
            (Self::Binary | Self::MultiLabel, Targets::Values(values)) => {
                return BinaryCrossEntropy::new().loss(outputs, values, gradient);
            }
            (Self::MultiClass, _) => "a class for each row",
            _ => "a value for each output",
        };
        Err(Error::Shape {
            argument: "targets",
            problem: format!("does not suit a {self} task, expected {expected}"),
        })
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(names::find("task", name, Self::ALL.into_iter().map(|task| (task.name(), task)))?)
    }
}

impl Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
