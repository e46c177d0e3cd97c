"""Output layers on NumPy arrays: softmax, and the losses that start from logits."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _named, _native
from ._arrays import OWN_THREADS, Array, as_array, check_out, promote
from ._loss_options import check_class_options, check_reduction, weight_span

_Extent = tuple[int, int, int]


def _dense(**operands: object) -> tuple[list[Array], _Extent]:
    """The operands in C order and one type, which have one shape, and what the extension calls their extent."""
    arrays, dtype, code = promote(operands)
    for name, array in zip(operands, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise ValueError(f"`{name}` has shape {array.shape}, expected {arrays[0].shape}")
    return [np.require(array, dtype, ["C", "A", "E"]) for array in arrays], (code, arrays[0].size, OWN_THREADS)


def _axis(axis: int, x: Array) -> int:
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return axis % x.ndim


def _along(form: tuple[bool, bool], axis: int, out: Array | None, **operands: object) -> Any:
    """The general path, for what the extension cannot use where it lies."""
    (x, *grad), _ = _dense(**operands)
    if out is not None:
        check_out(out, x.shape, x.dtype)
    y = _native.softmax(form, _axis(axis, x), None, x, *grad)
    if out is None:
        return y
    out[...] = y
    return out


def softmax(x: ArrayLike, axis: int = -1, *, out: Array | None = None, zeros_if_masked: bool = False) -> Any:
    """Probabilities along `axis`. A row that is all -inf is NaN, unless `zeros_if_masked`. `out` may be `x`."""
    y = _native.softmax((False, zeros_if_masked), axis, out, x)
    return _along((False, zeros_if_masked), axis, out, x=x) if y is None else y


def log_softmax(x: ArrayLike, axis: int = -1, *, out: Array | None = None, zeros_if_masked: bool = False) -> Any:
    """The logarithms of `softmax`, exact near 0 too. With `zeros_if_masked`, a row that is all -inf stays so."""
    y = _native.softmax((True, zeros_if_masked), axis, out, x)
    return _along((True, zeros_if_masked), axis, out, x=x) if y is None else y


def softmax_backward(y: ArrayLike, grad: ArrayLike, axis: int = -1, *, out: Array | None = None) -> Any:
    """The gradient of `softmax`'s input, given its output `y` and that output's gradient."""
    dx = _native.softmax((False, False), axis, out, y, grad)
    return _along((False, False), axis, out, y=y, grad=grad) if dx is None else dx


def log_softmax_backward(y: ArrayLike, grad: ArrayLike, axis: int = -1, *, out: Array | None = None) -> Any:
    """The gradient of `log_softmax`'s input, given its output `y` and that output's gradient."""
    dx = _native.softmax((True, False), axis, out, y, grad)
    return _along((True, False), axis, out, y=y, grad=grad) if dx is None else dx


def _located(array: Array | None) -> tuple[int, int] | None:
    return None if array is None else (array.ctypes.data, array.size)


def _checked_labels(labels: Array, shape: tuple[int, ...], classes: int) -> Array:
    if labels.dtype.kind not in "biu" and labels.size:
        raise TypeError(f"`labels` has dtype {labels.dtype}, expected integers, or a probability for each logit")
    if labels.shape != shape:
        raise ValueError(f"`labels` has shape {labels.shape}, expected {shape}")
    if labels.dtype.kind == "u" and labels.size and labels.max() >= 2**63:
        raise ValueError(f"`labels` has {labels.max()}, expected a class from 0 to {classes - 1}")
    return np.require(labels, np.int64, ["C", "A"])


def _with_targets(name: str, outputs: Array, targets: ArrayLike) -> tuple[list[Array], _Extent]:
    """Targets which the outputs' type cannot hold are compared in f64, not rounded."""
    given = as_array("targets", targets)
    with np.errstate(over="ignore"):
        wanted = given.astype(outputs.dtype, copy=False)
    if wanted is not given and not np.equal(wanted, given, signature="dd->?").all():
        wanted = given.astype(np.float64, copy=False)
    return _dense(**{name: outputs, "targets": wanted})


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: int = -1,
    weight: ArrayLike | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> tuple[Any, Array]:
    """The loss -log_softmax(logits)[label], and its gradient. The options are those of PyTorch's `cross_entropy`.

    `labels` has the shape of `logits` without `axis`, or with it if they are probabilities. Rows labelled
    `ignore_index` count for nothing; if no row counts, the mean is NaN and the gradient zero. With
    `reduction="none"` the loss is an array, and the gradient is that of its sum.
    """
    (x,), extent = _dense(logits=logits)
    axis, targets, dtype = _axis(axis, x), as_array("labels", labels), x.dtype
    rows, is_soft = x.shape[:axis] + x.shape[axis + 1 :], targets.shape == x.shape
    weights = None if weight is None else np.require(as_array("weight", weight), np.float64, ["C", "A"])
    check_reduction(reduction)
    check_class_options(x.shape[axis], weights, ignore_index if is_soft else None, label_smoothing)
    if is_soft:
        (x, targets), extent = _with_targets("logits", x, targets)
    else:
        targets = _checked_labels(targets, rows, x.shape[axis])
    gradient, losses = np.empty_like(x), np.empty(rows) if reduction == "none" else None
    loss = _native.cross_entropy_run(
        extent,
        (x.shape[axis], math.prod(x.shape[axis + 1 :])),
        (None if is_soft else _located(targets), _located(weights), None),
        (ignore_index, label_smoothing, 1.0),
        (reduction == "mean", _located(losses)),
        (x.ctypes.data, targets.ctypes.data if is_soft else 0, gradient.ctypes.data),
    )
    return loss if losses is None else losses.astype(dtype, copy=False), gradient.astype(dtype, copy=False)


def binary_cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    pos_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> tuple[Any, Array]:
    """The loss of sigmoid(logits) against targets from 0 to 1, and its gradient. It takes logits.

    The options are those of PyTorch's `binary_cross_entropy_with_logits`. With `reduction="none"` the loss is an
    array, and the gradient is that of its sum.
    """
    check_reduction(reduction)
    (x,), _ = _dense(logits=logits)
    dtype, given = x.dtype, {"weight": weight, "pos_weight": pos_weight}
    weights = {name: as_array(name, each) for name, each in given.items() if each is not None}
    if dtype.itemsize == 2 and any(each.dtype != dtype for each in weights.values()):
        x = x.astype(np.float32)
    (x, wanted), extent = _with_targets("logits", x, targets)
    located: dict[str, tuple[int, int, int] | None] = dict.fromkeys(given)
    for name, each in weights.items():
        span, inner = weight_span(name, each.shape, x.shape)
        weights[name] = dense = np.require(np.broadcast_to(each, span), x.dtype, ["C", "A"])
        located[name] = dense.ctypes.data, dense.size, inner
    gradient, losses = np.empty_like(x), np.empty_like(x) if reduction == "none" else None
    reduced, addresses = (reduction == "mean", _located(losses)), [each.ctypes.data for each in (x, wanted, gradient)]
    loss = _native.binary_cross_entropy_run(extent, [*located.values()], 1.0, reduced, addresses)
    return loss if losses is None else losses.astype(dtype, copy=False), gradient.astype(dtype, copy=False)


def squared_error(outputs: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
    """The mean of (outputs - targets)², and its gradient."""
    (given,), _ = _dense(outputs=outputs)
    (x, wanted), extent = _with_targets("outputs", given, targets)
    gradient = np.empty_like(x)
    loss = _native.squared_error_run(extent, (x.ctypes.data, wanted.ctypes.data, gradient.ctypes.data))
    return loss, gradient.astype(given.dtype, copy=False)


class OutputLayer(NamedTuple):
    """Both take the last layer's raw outputs: `activation` for predictions, and `loss` for training."""

    activation: Callable[..., Any]
    loss: Callable[..., Any]


def output_layer(task: str) -> OutputLayer:
    """The activation and the loss for "binary", "multi_label", "multi_class" or "regression"."""
    functions = vars(_named) | globals()
    return OutputLayer(*(functions[name] for name in _native.task_names(task)))
