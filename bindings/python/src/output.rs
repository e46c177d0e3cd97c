//! Softmax, the losses and the tasks, on arrays that Python names by address and vouches for.

use nonlin::foreign::{Loss, LossArrays};
use nonlin::{Axis, BinaryCrossEntropy, CrossEntropy, Softmax, Task, Weights};
use pyo3::prelude::*;

use crate::addresses::{address, compute, dtype_of_code, operands};
use crate::{failure, value_error};

/// Whether it is the logarithm, and whether masked rows are zeros.
pub type Form = (bool, bool);

/// The axis that has this size, and this stride in elements, in an array that is dense in any order.
pub fn axis((size, stride): (usize, usize)) -> Axis {
    Axis::of(&[size, if size > 1 { stride } else { 1 }], 0).expect("there is a first axis")
}

/// An axis that may be counted from the end, if there is one.
pub fn axis_index(axis: isize, axes: usize) -> Option<usize> {
    let index = if axis < 0 { axes.checked_add_signed(axis)? } else { axis.unsigned_abs() };
    (index < axes).then_some(index)
}

pub fn softmax_along(size_and_stride: (usize, usize), (is_log, zeros_if_masked): Form) -> Softmax {
    let softmax = Softmax::new(axis(size_and_stride));
    let softmax = if is_log { softmax.log() } else { softmax };
    if zeros_if_masked { softmax.zeros_if_masked() } else { softmax }
}

/// Forward, or backward if `grad` is not 0. `extent` is the dtype, the length and the threads.
#[pyfunction]
pub fn softmax_run(
    py: Python<'_>,
    extent: (usize, usize, usize),
    size_and_stride: (usize, usize),
    form: Form,
    x_grad_out: [usize; 3],
) -> PyResult<()> {
    let (dtype, len, threads) = extent;
    let (operands, softmax) = (operands(dtype, len, x_grad_out)?, softmax_along(size_and_stride, form));
    // SAFETY: the caller vouches for the memory.
    compute(py, len, threads, || unsafe { operands.softmax(softmax) }).map_err(failure)
}

/// An address and a count.
type Array = (usize, usize);

/// Whether it is the mean, and the array that each loss goes to, if any.
type Reduction = (bool, Option<Array>);

/// # Safety
/// The array holds that many aligned elements, which nothing writes.
unsafe fn elements<'a, T>((start, count): Array) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address(start).cast(), count) } }
}

fn loss_arrays(
    (dtype, len, _): (usize, usize, usize),
    (is_mean, losses): Reduction,
    [logits, targets, gradient]: [usize; 3],
) -> PyResult<LossArrays> {
    let (dtype, logits, targets) = (dtype_of_code(dtype)?, address(logits), address(targets));
    let (losses, gradient) =
        (losses.map(|(start, count)| (address(start), count)), (gradient != 0).then(|| address(gradient)));
    Ok(LossArrays { dtype, len, logits, targets, is_mean, losses, gradient })
}

/// The loss, and the gradient times `scale` unless its address is 0. The targets are read unless there are labels,
/// which are i64. The weights of the classes and of the rows, and the losses, are f64.
#[pyfunction]
pub fn cross_entropy_run(
    py: Python<'_>,
    extent: (usize, usize, usize),
    size_and_stride: (usize, usize),
    labels_and_weights: [Option<Array>; 3],
    ignored_smoothing_scale: (Option<i64>, f64, f64),
    reduction: Reduction,
    logits_targets_gradient: [usize; 3],
) -> PyResult<f64> {
    let ([labels, classes, rows], (ignored, smoothing, scale)) =
        (labels_and_weights, ignored_smoothing_scale);
    let loss =
        CrossEntropy::new(axis(size_and_stride)).with_label_smoothing(smoothing).with_gradient_scale(scale);
    let loss = ignored.map_or(loss, |label| loss.ignoring(label));
    let arrays = loss_arrays(extent, reduction, logits_targets_gradient)?;
    // SAFETY: the caller vouches for the memory.
    let run = || unsafe {
        let [classes, rows] = [classes, rows].map(|weights| Some(elements(weights?)));
        arrays.cross_entropy(loss, labels.map(|labels| elements(labels)), Weights { classes, rows })
    };
    compute(py, extent.1, extent.2, run).map_err(failure)
}

/// As `cross_entropy_run`, but all arrays have one type. Each weight is an array, and the elements that share each.
#[pyfunction]
pub fn binary_cross_entropy_run(
    py: Python<'_>,
    extent: (usize, usize, usize),
    weight_and_pos_weight: [Option<(usize, usize, usize)>; 2],
    scale: f64,
    reduction: Reduction,
    logits_targets_gradient: [usize; 3],
) -> PyResult<f64> {
    let (loss, arrays) = (
        BinaryCrossEntropy::new().with_gradient_scale(scale),
        loss_arrays(extent, reduction, logits_targets_gradient)?,
    );
    let weights =
        weight_and_pos_weight.map(|weights| weights.map(|(start, len, inner)| (address(start), len, inner)));
    // SAFETY: the caller vouches for the memory.
    compute(py, extent.1, extent.2, || unsafe { arrays.binary(loss, weights) }).map_err(failure)
}

/// The mean loss and its gradient.
#[pyfunction]
pub fn squared_error_run(
    py: Python<'_>,
    extent: (usize, usize, usize),
    outputs_targets_gradient: [usize; 3],
) -> PyResult<f64> {
    let LossArrays { dtype, len, logits, targets, gradient, .. } =
        loss_arrays(extent, (true, None), outputs_targets_gradient)?;
    // SAFETY: the caller vouches for the memory.
    compute(py, len, extent.2, || unsafe { Loss::Squared(targets).run(dtype, len, logits, gradient) })
        .map_err(failure)
}

/// The names of a task's output activation and of its loss.
#[pyfunction]
pub fn task_names(task: &str) -> PyResult<(&'static str, &'static str)> {
    let task: Task = task.parse().map_err(value_error)?;
    Ok((task.activation_name(), task.loss_name()))
}
