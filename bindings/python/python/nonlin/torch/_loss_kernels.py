"""The native side of the losses, on dense CPU tensors.

Each function gives the loss. Given the loss's gradient as `grad`, it gives the logits' gradient too; the loss is then
of no use unless `grad` is a number.
"""

import math

import torch
from torch import Tensor

from nonlin import _native
from nonlin._loss_options import weight_span

from ._kernels import extent, laid_out_as, row_major
from ._precision import loss_dtype


def _located(tensor: Tensor | None) -> tuple[int, int] | None:
    return None if tensor is None else (tensor.data_ptr(), tensor.numel())


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return row_major(tensor if tensor.dtype == dtype else tensor.to(dtype))


def _results(
    logits: Tensor, dtype: torch.dtype, loss: float | Tensor, gradient: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    loss = loss.to(dtype) if isinstance(loss, Tensor) else logits.new_full((), loss, dtype=dtype)
    return loss, gradient if gradient is None or gradient.dtype == logits.dtype else gradient.to(logits.dtype)


def cross_entropy(
    grad: Tensor | float | None,
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None,
    ignored: int,
    smoothing: float,
    reduction: str,
) -> tuple[Tensor, Tensor | None]:
    """For logits of the shape [rows, classes, ...]."""
    shape, dtype, is_soft = logits.shape, loss_dtype(logits, targets), targets.is_floating_point()
    if is_soft:
        x = _dense(logits, torch.promote_types(logits.dtype, targets.dtype))
        targets = laid_out_as(x, {"target": _dense(targets, x.dtype)})[0]
    else:
        x, targets = row_major(logits), _dense(targets, torch.int64)
    classes = None if weight is None else _dense(weight, torch.float64)
    rows = _dense(grad, torch.float64) if isinstance(grad, Tensor) else None
    wants_losses = reduction == "none" and grad is None
    losses = x.new_empty(shape[:1] + shape[2:], dtype=torch.float64) if wants_losses else None
    gradient = None if grad is None else x.new_empty(shape)
    loss = _native.cross_entropy_run(
        extent(x),
        (shape[1], math.prod(shape[2:])),
        (None if is_soft else _located(targets), _located(classes), _located(rows)),
        (ignored, smoothing, grad if isinstance(grad, float) else 1.0),
        (reduction == "mean", _located(losses)),
        (x.data_ptr(), targets.data_ptr() if is_soft else 0, 0 if gradient is None else gradient.data_ptr()),
    )
    return _results(logits, dtype, loss if losses is None else losses, gradient)


def binary_cross_entropy(
    grad: Tensor | float | None,
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: str,
) -> tuple[Tensor, Tensor | None]:
    dtype = loss_dtype(logits, targets)
    if isinstance(grad, Tensor):
        weight = grad if weight is None else grad * weight
    weights = [] if weight is None and pos_weight is None else [weight, pos_weight]
    # The kernel has one type for all its arrays, and nothing may be rounded to 16 bits on its way there.
    is_mixed = targets.dtype != logits.dtype or any(it is not None and it.dtype != logits.dtype for it in weights)
    x = _dense(logits, dtype if is_mixed or reduction == "none" else logits.dtype)
    targets = laid_out_as(x, {"target": _dense(targets, x.dtype)})[0]
    located: list[tuple[int, int, int] | None] = [None, None]
    for index, each in enumerate(weights):
        if each is not None:
            span, inner = weight_span(("weight", "pos_weight")[index], each.shape, x.shape)
            weights[index] = dense = _dense(each.expand(span), x.dtype)
            located[index] = dense.data_ptr(), dense.numel(), inner
    losses = x.new_empty(x.shape) if reduction == "none" and grad is None else None
    gradient = None if grad is None else x.new_empty(x.shape)
    loss = _native.binary_cross_entropy_run(
        extent(x),
        located,
        grad if isinstance(grad, float) else 1.0,
        (reduction == "mean", _located(losses)),
        (x.data_ptr(), targets.data_ptr(), 0 if gradient is None else gradient.data_ptr()),
    )
    return _results(logits, dtype, loss if losses is None else losses, gradient)
