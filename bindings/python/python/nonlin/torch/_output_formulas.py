"""Softmax and the losses in torch's operations, for tensors with no kernel and for derivatives of gradients."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ._precision import is_autocast, loss_dtype, widened

# The most logits that an accelerator widens at a time: 64 MB in f32.
_SLICE = 1 << 24


def softmax(x: Tensor, dim: int, log: bool, zeros_if_masked: bool, dtype: torch.dtype | None = None) -> Tensor:
    function = torch.log_softmax if log else torch.softmax
    if isinstance(x, Tensor) and x.is_cpu and (wide := widened(x)) is not x:
        # Torch's tangents, and the derivatives of its gradients, would be summed in 16 bits.
        return softmax(wide, dim, log, zeros_if_masked).to(x.dtype)
    if not zeros_if_masked:
        return function(x, dim, dtype=dtype)
    masked = x.isneginf().all(dim, keepdim=True)
    return function(x.masked_fill(masked, 0), dim, dtype=dtype).masked_fill(masked, -math.inf if log else 0)


def softmax_backward(y: Tensor, grad: Tensor, dim: int, log: bool) -> Tensor:
    dtype, y, grad = y.dtype, widened(y), widened(grad)
    dx = grad - y.exp() * grad.sum(dim, keepdim=True) if log else y * (grad - (y * grad).sum(dim, keepdim=True))
    return dx.to(dtype)


def _times(mass: Tensor, surprise: Tensor) -> Tensor:
    """The product, in which a mass of zero outweighs an infinite −ln p."""
    return mass * surprise.masked_fill(surprise.isinf().logical_and(mass == 0), 0)


def _beside(model: Any, tensor: Tensor) -> Any:
    """A plain tensor beside a DTensor is the same on every rank, as `loss_parallel` takes it to be."""
    is_local = hasattr(model, "device_mesh") and not hasattr(tensor, "device_mesh")
    return type(model).from_local(tensor, model.device_mesh) if is_local else tensor


def along_classes(weight: Tensor, logits: Tensor) -> Tensor:
    return weight.reshape(-1, *[1] * (logits.dim() - 2))


def label_weights(labels: Tensor, weight: Tensor | None, ignored: int, dtype: torch.dtype) -> Tensor:
    """What each row counts for in a mean."""
    skipped = labels == ignored
    if weight is None:
        return (~skipped).to(dtype)
    return weight.to(dtype)[labels.masked_fill(skipped, 0)].masked_fill(skipped, 0)


def _against_labels(logits: Tensor, labels: Tensor, weight: Tensor | None, ignored: int, smoothing: float) -> Tensor:
    counts = label_weights(labels, weight, ignored, loss_dtype(logits, labels))
    # A row that does not count may have no softmax, whose NaN would reach the gradient.
    idle = labels == ignored if smoothing else counts == 0
    logs = torch.log_softmax(logits.masked_fill(idle.unsqueeze(1), 0), 1, dtype=logits.dtype)
    chosen = widened(F.nll_loss(logs, labels, ignore_index=ignored, reduction="none"))
    if not smoothing:
        return counts * chosen
    spread = -logs if weight is None else _times(along_classes(weight, logits), -logs)
    spread = (spread * (smoothing / logits.shape[1])).sum(1).masked_fill(idle, 0)
    return spread + _times(counts * (1 - smoothing), chosen)


def _row_losses(logits: Tensor, targets: Tensor, weight: Tensor | None, ignored: int, smoothing: float) -> Tensor:
    dtype = loss_dtype(logits, targets)
    if not targets.is_floating_point():
        return _against_labels(logits.to(dtype), targets, weight, ignored, smoothing)
    masses = targets.to(dtype) * (1 - smoothing) + smoothing / logits.shape[1] if smoothing else targets.to(dtype)
    masses = masses if weight is None else masses * along_classes(weight, logits)
    idle = (masses == 0).all(1, keepdim=True).logical_and(~logits.amax(1, keepdim=True).isfinite())
    return _times(masses, -torch.log_softmax(logits.masked_fill(idle, 0).to(dtype), 1)).sum(1)


def _narrow_row_losses(logits: Tensor, targets: Tensor, weight: Tensor | None, ignored: int, smoothing: float) -> Any:
    """For 16-bit logits on an accelerator, where they may be the largest tensor of all and must not be doubled."""
    if not (smoothing or targets.is_floating_point()):
        if not is_autocast(logits):
            return _against_labels(logits, targets, weight, ignored, smoothing)
        # `log_softmax` works in f32 by itself, but autocast would widen the whole of its result for `nll_loss`.
        with torch.autocast(logits.device.type, enabled=False):
            return _against_labels(logits, targets, weight, ignored, smoothing)
    # The compiler fuses the widening away, and a checkpoint cannot run inside a transform.
    is_traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    if is_traced or logits.numel() <= _SLICE or hasattr(logits, "device_mesh"):
        return _row_losses(logits, targets, weight, ignored, smoothing)
    # The gradient of each class's −ln p would underflow in f16, so these are widened, a slice at a time.
    rows = max(1, _SLICE * len(logits) // logits.numel())
    slices = zip(logits.split(rows), targets.split(rows), strict=True)  # type: ignore[no-untyped-call]
    recomputed = partial(checkpoint, _row_losses, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([recomputed(*each, weight, ignored, smoothing) for each in slices])


def cross_entropy(
    logits: Tensor, targets: Tensor, weight: Tensor | None, ignored: int, smoothing: float, reduction: str
) -> Tensor:
    targets, dtype = _beside(logits, targets), loss_dtype(logits, targets)
    weight = None if weight is None else _beside(logits, weight.to(dtype))
    row_losses = _row_losses if logits.is_cpu or logits.dtype.itemsize > 2 else _narrow_row_losses
    losses = row_losses(logits, targets, weight, ignored, smoothing)
    if reduction != "mean" or targets.is_floating_point():
        return reduced(losses, reduction)
    return mean_by_weight(losses, label_weights(targets, weight, ignored, dtype))


def mean_by_weight(losses: Tensor, counts: Tensor) -> Tensor:
    """If nothing counts, it is NaN and its gradient is zero."""
    total = counts.sum()
    return torch.where(total == 0, math.nan, losses.sum() / total.masked_fill(total == 0, 1))


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def surprise_at(x: Tensor) -> Tensor:
    """−ln σ(x)."""
    return F.softplus(-x, threshold=40)


def binary_cross_entropy(
    logits: Tensor, targets: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    dtype = loss_dtype(logits, targets)
    x, positive = logits.to(dtype), _beside(logits, targets).to(dtype)
    negative = 1 - positive
    if pos_weight is not None:
        positive = positive * _beside(logits, pos_weight.to(dtype))
    if weight is not None:
        weight = _beside(logits, weight.to(dtype))
        positive, negative = positive * weight, negative * weight
    return reduced(_times(positive, surprise_at(x)) + _times(negative, surprise_at(-x)), reduction)
