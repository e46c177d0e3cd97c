//! Output layers: softmax, the losses that start from logits, and which of them a task takes.

mod cross_entropy;
mod elementwise;
mod softmax;
mod task;

pub use cross_entropy::{CrossEntropy, Weights};
pub use elementwise::{BinaryCrossEntropy, BinaryWeights, SquaredError};
pub use nonlin_reductions::Broadcast;
use nonlin_reductions::{Job, Settings, Shape};
pub use softmax::Softmax;
pub use task::{Targets, Task};

use crate::error::same_length;
use crate::settings::supported;
use crate::stopping::stoppable;
use crate::threads::{for_each, threads_for};
use crate::{Element, Error, Result};

/// Where an array's classes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    len: usize,
    inner: usize,
}

impl Axis {
    /// Rows of `classes` elements, one after another.
    pub const fn last(classes: usize) -> Self {
        Self { len: classes, inner: 1 }
    }

    /// An axis of an array in row-major order.
    pub fn of(shape: &[usize], axis: usize) -> Result<Self> {
        let Some((&len, rest)) = shape.get(axis..).and_then(<[usize]>::split_first) else {
            let problem = format!("is {axis}, expected one of the {} axes of {shape:?}", shape.len());
            return Err(Error::Shape { argument: "axis", problem });
        };
        Ok(Self { len, inner: rest.iter().fold(1, |product, &size| product.saturating_mul(size)) })
    }

    pub(crate) fn shape(self, argument: &'static str, elements: usize) -> Result<Shape> {
        let (Self { len, inner }, plane) = (self, self.len.saturating_mul(self.inner));
        if !elements.is_multiple_of(plane) {
            let after = if inner == 1 { String::new() } else { format!(" by {inner}") };
            let problem = format!("has {elements} elements, expected a multiple of {len} classes{after}");
            return Err(Error::Shape { argument, problem });
        }
        Ok(Shape { outer: elements.checked_div(plane).unwrap_or(0), len, inner })
    }
}

/// What becomes of the losses of the rows, or of the elements. A gradient is that of the number returned.
#[derive(Debug)]
pub enum Reduction<'a, T> {
    /// Their mean is returned.
    Mean,
    /// Their sum is returned.
    Sum,
    /// Each is written here, in row-major order, and their sum is returned.
    None(&'a mut [T]),
}

impl<'a, T> Reduction<'a, T> {
    /// Whether it is the mean, and where each loss goes.
    fn split(self) -> (bool, Option<&'a mut [T]>) {
        match self {
            Self::Mean => (true, None),
            Self::Sum => (false, None),
            Self::None(losses) => (false, Some(losses)),
        }
    }
}

/// Checks the length of an array, if it was given.
fn check_length<T>(expected: (&'static str, usize), name: &'static str, array: Option<&[T]>) -> Result<()> {
    same_length([expected, (name, array.map_or(expected.1, <[T]>::len))])
}

/// Runs a job of this many elements, and returns the sum of its losses.
fn run<T: Element>(job: Job<'_, T>, elements: usize, settings: Settings) -> Result<f64> {
    let isa = supported();
    sum_pieces(job.pieces(), elements, |piece| piece.run(&settings, isa))
}

/// The sum of what `work` gives for each piece, in an order that the threads do not change.
fn sum_pieces<P: Send>(
    pieces: impl ExactSizeIterator<Item = P> + Send,
    elements: usize,
    work: impl Fn(P) -> f64 + Sync,
) -> Result<f64> {
    let threads = threads_for(elements).min(pieces.len());
    if threads <= 1 {
        return stoppable(|| Ok(pieces.fold(0.0, |sum, piece| sum + work(piece))));
    }
    let mut losses = vec![0.0; pieces.len()];
    // A thread takes several at a time, since memory is quickest in long runs.
    let (share, mut pieces) = ((pieces.len() / (8 * threads)).clamp(1, 64), pieces.zip(&mut losses));
    let shares = std::iter::from_fn(|| {
        Some(pieces.by_ref().take(share).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    });
    stoppable(|| {
        for_each(threads, shares, |share| share.into_iter().for_each(|(piece, loss)| *loss = work(piece)));
        Ok(())
    })?;
    Ok(losses.iter().sum())
}
