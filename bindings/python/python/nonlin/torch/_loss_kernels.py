"""The native side of the losses, on dense CPU tensors.

Each function gives the loss. Given the loss's gradient as `grad`, it gives the logits' gradient too; the loss is then
of no use unless `grad` is a number.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nonlin import _native
from nonlin._loss_options import weight_span

from ._kernels import extent, held, row_major
from ._precision import loss_dtype

_CPU = torch.device("cpu")


def check_target_shape(target: Tensor, shape: tuple[int, ...]) -> None:
    if target.is_nested or target.shape != shape:
        found = "is nested" if target.is_nested else f"has shape {tuple(target.shape)}"
        raise ValueError(f"target {found}, expected the shape {tuple(shape)}")


def row_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """That of logits without their classes. Slicing a `torch.Size` is slow enough to show in a small call."""
    rows, _, *rest = shape
    return rows, *rest


def _located(tensor: Tensor | None) -> tuple[int, int] | None:
    return None if tensor is None else (tensor.data_ptr(), tensor.numel())


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    tensor = held(tensor)
    return row_major(tensor if tensor.dtype == dtype else tensor.to(dtype))


def _results(
    logits: Tensor, dtype: torch.dtype, loss: float | Tensor, gradient: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    loss = torch.scalar_tensor(loss, dtype=dtype, device=_CPU) if isinstance(loss, float) else loss.to(dtype)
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
    x = _dense(logits, torch.promote_types(logits.dtype, targets.dtype) if is_soft else logits.dtype)
    _, class_count, *positions = shape
    targets = _dense(targets, x.dtype if is_soft else torch.int64)
    if is_soft:
        # Labels are counted by the kernel.
        check_target_shape(targets, shape)
    classes = None if weight is None else _dense(weight, torch.float64)
    rows = None if grad is None or isinstance(grad, float) else _dense(grad, torch.float64)
    if rows is not None and not is_soft:
        # An ignored row gets no gradient, even if NaN comes in.
        rows = rows.masked_fill(targets == ignored, 0)
    wants_losses = reduction == "none" and rows is None
    losses = x.new_empty(row_shape(shape), dtype=torch.float64) if wants_losses else None
    gradient = None if grad is None else torch.empty_like(x)
    loss = _native.cross_entropy_run(
        extent(x),
        (class_count, math.prod(positions)),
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
    if grad is not None and not isinstance(grad, float):
        weight = grad if weight is None else grad * weight
    weights = [] if weight is None and pos_weight is None else [weight, pos_weight]
    # The kernel has one type for all its arrays, and nothing may be rounded to 16 bits on its way there.
    is_mixed = targets.dtype != logits.dtype or any(it is not None and it.dtype != logits.dtype for it in weights)
    x = _dense(logits, dtype if is_mixed or reduction == "none" else logits.dtype)
    check_target_shape(targets := _dense(targets, x.dtype), x.shape)
    located: list[tuple[int, int, int] | None] = [None, None]
    for index, each in enumerate(weights):
        if each is not None:
            span, inner = weight_span(("weight", "pos_weight")[index], each.shape, x.shape)
            weights[index] = dense = _dense(each.expand(span), x.dtype)
            located[index] = dense.data_ptr(), dense.numel(), inner
    losses = torch.empty_like(x) if reduction == "none" and grad is None else None
    gradient = None if grad is None else torch.empty_like(x)
    loss = _native.binary_cross_entropy_run(
        extent(x),
        located,
        grad if isinstance(grad, float) else 1.0,
        (reduction == "mean", _located(losses)),
        (x.data_ptr(), targets.data_ptr(), 0 if gradient is None else gradient.data_ptr()),
    )
    return _results(logits, dtype, loss if losses is None else losses, gradient)
