"""Output layers on tensors: softmax, the losses that start from logits, and their modules."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn import _reduction
from torch.nn import functional as F

from nonlin import _native
from nonlin._loss_options import check_broadcast, check_class_options, check_reduction
from nonlin._output import OutputLayer

from . import _loss_operators, _nested
from . import _output_formulas as formulas
from . import _output_operators as operators
from ._calls import checked_axis
from ._direct import direct_cross_entropy, direct_softmax
from ._functions import FUNCTIONS
from ._loss_kernels import check_target_shape, row_shape
from ._precision import is_autocast, widened


def _softmax(
    x: Tensor, dim: int | None, axis: int | None, dtype: torch.dtype | None, form: tuple[bool, bool]
) -> Tensor:
    if dim is None:
        dim = -1 if axis is None else axis
    elif axis is not None:
        raise TypeError("softmax got both dim and axis, expected one")
    if dtype is not None:
        if isinstance(x, Tensor) and not (x.is_cpu or x.is_nested):
            # Torch converts as it goes, and autocast leaves alone a call that names its type.
            return formulas.softmax(x, dim, *form, dtype)
        x = x.to(dtype)
    y: Tensor | None = None if is_dynamo_compiling() else direct_softmax(form, dim, x)
    if y is not None:
        return y
    if not isinstance(x, Tensor):
        # A tracer's proxy has no axes to count.
        return formulas.softmax(x, dim, *form)
    if x.is_nested:
        dim = checked_axis("dim", dim, x)
        return _nested.along(lambda part, axis: _softmax(part, axis, None, dtype, form), x, dim)
    if x.dim() == 0:
        return _softmax(x[None], dim, None, None, form)[0]
    return operators.softmax(x, checked_axis("dim", dim, x), *form)


def softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    *,
    axis: int | None = None,
    zeros_if_masked: bool = False,
) -> Tensor:
    """Probabilities along `dim`, the last by default. A row that is all -inf is NaN, unless `zeros_if_masked`."""
    return _softmax(input, dim, axis, dtype, (False, zeros_if_masked))


def log_softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    *,
    axis: int | None = None,
    zeros_if_masked: bool = False,
) -> Tensor:
    """The logarithms of `softmax`, exact near 0 too. With `zeros_if_masked`, a row that is all -inf stays so."""
    return _softmax(input, dim, axis, dtype, (True, zeros_if_masked))


def _as_torch_gives(loss: Tensor, input: Tensor, target: Tensor) -> Tensor:
    """A loss is found in at least f32, which is right under autocast."""
    if loss.dtype == input.dtype or is_autocast(input):
        return loss
    return loss.to(torch.promote_types(input.dtype, target.dtype))


def _checked_reduction(input: Tensor, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if not input.is_floating_point():
        raise TypeError(f"input has dtype {input.dtype}, expected floating-point logits")
    if size_average is not None or reduce is not None:
        # These are deprecated, and torch is left to read them and to warn.
        return _reduction.legacy_get_string(size_average, reduce)
    check_reduction(reduction)
    return reduction


def _cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float, reduction: str
) -> Tensor:
    is_soft = target.is_floating_point()
    if logits.is_nested:
        labels = target.unbind()
        pairs = zip(logits.unbind(), labels, strict=True)
        parts = [_cross_entropy(x[None], y[None], weight, ignored, smoothing, "none")[0] for x, y in pairs]
        if reduction == "none":
            return _nested.nested_like(target, parts, without_axis=1 if is_soft else None)
        if reduction == "sum" or is_soft:
            return formulas.reduced(_nested.flattened(parts), reduction)
        counts = formulas.label_weights(_nested.flattened(labels), weight, ignored, parts[0].dtype)
        return formulas.mean_by_weight(_nested.flattened(parts), counts)
    shape = logits.shape
    if len(shape) == 1:
        rows = target[None] if is_soft else target.reshape(-1)
        return _cross_entropy(logits[None], rows, weight, ignored, smoothing, reduction).reshape(())
    if not shape:
        raise ValueError("input has no axes, expected one for the classes")
    check_target_shape(target, shape if is_soft else row_shape(shape))
    if weight is not None or is_soft or smoothing:
        check_class_options(shape[1], weight, ignored if is_soft else None, smoothing)
    return _loss_operators.cross_entropy(logits, target, weight, ignored, smoothing, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As torch's: logits have their classes along axis 1. On the CPU, a label out of range raises `ValueError`."""
    if target.dtype != torch.int64 and not target.is_floating_point():
        if target.is_complex():
            raise TypeError(f"target has dtype {target.dtype}, expected classes or probabilities")
        target = target.long()
    is_plain_mean = reduction == "mean" and size_average is None and reduce is None and weight is None
    if is_plain_mean and not (label_smoothing or target.is_floating_point() or is_dynamo_compiling()):
        loss: Tensor | None = direct_cross_entropy(ignore_index, input, target)
        if loss is not None:
            return loss
    reduction = _checked_reduction(input, size_average, reduce, reduction)
    loss = _cross_entropy(input, target, weight, ignore_index, float(label_smoothing), reduction)
    return _as_torch_gives(loss, input, target)


def _binary(logits: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str) -> Tensor:
    if logits.is_nested:
        weights = (_nested.components(each, logits) for each in (weight, pos_weight))
        each_one = zip(logits.unbind(), target.unbind(), *weights, strict=True)
        parts = [_binary(x, y, all_, positive, "none") for x, y, all_, positive in each_one]
        if reduction == "none":
            return _nested.nested_like(logits, parts)
        return formulas.reduced(_nested.flattened(parts), reduction)
    check_target_shape(target, logits.shape)
    if weight is not None:
        check_broadcast("weight", weight.shape, logits.shape)
    if pos_weight is not None:
        check_broadcast("pos_weight", pos_weight.shape, logits.shape)
    return _loss_operators.binary_cross_entropy(logits, target, weight, pos_weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """As torch's. On the CPU, a target outside [0, 1] raises `ValueError`."""
    reduction = _checked_reduction(input, size_average, reduce, reduction)
    if not target.is_floating_point():
        if target.is_complex():
            raise TypeError(f"target has dtype {target.dtype}, expected probabilities")
        target = target.to(input.dtype)
    return _as_torch_gives(_binary(input, target, weight, pos_weight, reduction), input, target)


def squared_error(input: Tensor, target: Tensor) -> Tensor:
    """torch's `mse_loss`, but computed in at least f32, and shapes that would broadcast are an error."""
    outputs, wanted = input, target
    if input.is_nested:
        parts, targets = input.unbind(), target.unbind()
        for part, each in zip(parts, targets, strict=True):
            check_target_shape(each, part.shape)
        outputs, wanted = _nested.flattened(parts), _nested.flattened(targets)
    check_target_shape(wanted, outputs.shape)
    return _as_torch_gives(F.mse_loss(widened(outputs), widened(wanted)), input, target)


def output_layer(task: str) -> OutputLayer:
    """The activation and the loss for "binary", "multi_label", "multi_class" or "regression"."""
    activation, loss = _native.task_names(task)
    # The losses, as torch's do, have the classes along axis 1.
    activations: dict[str, Callable[..., Tensor]] = FUNCTIONS | {"softmax": _class_probabilities}
    losses: dict[str, Callable[..., Tensor]] = {
        "binary_cross_entropy": binary_cross_entropy_with_logits,
        "cross_entropy": cross_entropy,
        "squared_error": squared_error,
    }
    return OutputLayer(activations[activation], losses[loss])


def _class_probabilities(input: Tensor) -> Tensor:
    return softmax(input, 1 if input.dim() > 1 else 0)


class _Along(nn.Module):
    def __init__(self, dim: int = -1, *, zeros_if_masked: bool = False) -> None:
        super().__init__()
        self.dim, self.zeros_if_masked = dim, zeros_if_masked

    def extra_repr(self) -> str:
        return f"dim={self.dim}" + (", zeros_if_masked=True" if self.zeros_if_masked else "")


class Softmax(_Along):
    """`nonlin.torch.softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return _softmax(input, self.dim, None, None, (False, self.zeros_if_masked))


class LogSoftmax(_Along):
    """`nonlin.torch.log_softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return _softmax(input, self.dim, None, None, (True, self.zeros_if_masked))


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`nonlin.torch.cross_entropy` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        ignored, smoothing = self.ignore_index, self.label_smoothing
        return cross_entropy(
            input, target, self.weight, ignore_index=ignored, reduction=self.reduction, label_smoothing=smoothing
        )


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    """`nonlin.torch.binary_cross_entropy_with_logits` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


for _module in (Softmax, LogSoftmax, CrossEntropyLoss, BCEWithLogitsLoss):
    # Pickles name a class by its module, and only this path is public.
    _module.__module__ = "nonlin.torch"
