"""The operators for softmax, with their kernels."""

import torch
from torch import Tensor

from nonlin import _native

from . import _batching
from . import _output_formulas as formulas
from ._dispatch import Operator
from ._kernels import extent, laid_out_as


def _softmax_kernel(x: Tensor, grad: Tensor | None, dim: int, form: tuple[bool, bool]) -> Tensor:
    out = torch.empty_like(x)
    dense = laid_out_as(out, {"x": x} if grad is None else {"y": x, "grad": grad})
    if x.numel():
        addresses = dense[0].data_ptr(), 0 if grad is None else dense[1].data_ptr(), out.data_ptr()
        _native.softmax_run(extent(x), (out.shape[dim], out.stride(dim)), form, addresses)
    return out


def _softmax_derivative(grad: Tensor, y: Tensor, dim: int, log: bool, zeros_if_masked: bool) -> tuple[Tensor]:
    if log and zeros_if_masked:
        # Such a row is constant, but the formula would pass its gradient through.
        grad = grad.masked_fill(y.isneginf().all(dim, keepdim=True), 0)
    # With gradients on, this may be differentiated in turn.
    return ((formulas.softmax_backward if torch.is_grad_enabled() else softmax_backward)(y, grad, dim, log),)


softmax_backward: Operator[Tensor] = Operator(
    "softmax_backward(Tensor y, Tensor grad, int dim, bool log) -> Tensor",
    kernel=lambda y, grad, dim, log: _softmax_kernel(y, grad, dim, (log, False)),
    fake=lambda y, *_: torch.empty_like(y),
    batched=_batching.along_axis,
    equivalent=formulas.softmax_backward,
)
softmax: Operator[Tensor] = Operator(
    "softmax(Tensor x, int dim, bool log, bool zeros_if_masked) -> Tensor",
    kernel=lambda x, dim, *form: _softmax_kernel(x, None, dim, form),
    fake=lambda x, *_: torch.empty_like(x),
    batched=_batching.along_axis,
    derivative=_softmax_derivative,
    equivalent=formulas.softmax,
    saves_output=True,
)
