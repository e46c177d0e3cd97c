"""`inplace=True` in the fewest passes: one, or two where the backward pass needs a copy of the input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _cuda, _kernels, _operators
from ._direct import is_plain


class _Overwritten(torch.autograd.Function):
    """Only records the call, so that autograd refuses a leaf or a shared view before anything is written."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, before: Tensor, *function: Any) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(before)
        ctx.function = function
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _operators.activation_backward(*ctx.saved_tensors, grad, *ctx.function), None, None, None, None


def overwrite(x: Tensor, name: str, keys: str, values: Sequence[float]) -> bool:
    """Replace `x` with its activation where it lies, and say whether that could be done."""
    if not is_plain(x, any_device=True) or not _kernels.is_aligned(held := _kernels.held(x)):
        return False
    if x.is_inference() and not torch.is_inference_mode_enabled():
        return False
    if not _kernels.is_dense(x):
        return False
    native = _kernels.function(name, False, keys, *values)
    passes = _cuda.passes(x, False, None, name, keys, values) if _cuda.is_on_gpu(x) else None
    if passes is None and (_cuda.is_on_gpu(x) or not x.is_cpu):
        return False
    if x.requires_grad and torch.is_grad_enabled():
        _Overwritten.apply(x, x.clone(), name, keys, values)
    else:
        torch.autograd.graph.increment_version(x)
    if passes is None:
        native.run(_kernels.FORWARD, *_kernels.extent(held), held.data_ptr(), held.data_ptr())
    else:
        passes[0].launch(_cuda.stream(held), held.numel(), [held.data_ptr()] * 2)
    return True
