"""The CPU side of the feed-forward operators. `matrices` are in the order of `nonlin._shapes.MATRICES`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin import _native

from ._kernels import DTYPES, function, held

Matrices = Sequence[Any]


def _held(*tensors: Tensor | None) -> list[Any]:
    """Each as it is now. One that was saved for the backward pass may have been moved or converted since."""
    for tensor in tensors:
        if tensor is not None and not tensor.is_cpu:
            raise RuntimeError(f"a tensor of the block is on {tensor.device}, expected the CPU, where its input is")
    return [None if tensor is None else held(tensor) for tensor in tensors]


def _described(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    if tensor.dim() == 1:
        return tensor.data_ptr(), DTYPES[tensor.dtype], 1, tensor.shape[0], 0, tensor.stride(0)
    return tensor.data_ptr(), DTYPES[tensor.dtype], *tensor.shape, *tensor.stride()


def _rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _block(matrices: Matrices, name: str, keys: str, values: Sequence[float]) -> _native.Block:
    return _native.Block(function(name, matrices[2] is not None, keys, *values), [*map(_described, matrices)])


def new_output(x: Tensor, matrices: Matrices) -> Tensor:
    return x.new_empty((*x.shape[:-1], matrices[1].shape[0]))


def new_saved(x: Tensor, matrices: Matrices) -> Tensor:
    width = matrices[0].shape[0] * (1 if matrices[2] is None else 2)
    # A pre-activation may be past float16's range.
    return x.new_empty((math.prod(x.shape[:-1]), width), dtype=torch.float32 if x.dtype == torch.float16 else x.dtype)


def new_gradients(x: Tensor, matrices: Matrices, wanted: Sequence[bool]) -> list[Tensor]:
    first = [x.new_empty(x.shape)] if wanted[0] else []
    return first + [torch.empty_like(matrix) for matrix, want in zip(matrices, wanted[1:], strict=True) if want]


def spread(gradients: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    """The gradients in their inputs' places, with None for the others."""
    each = iter(gradients)
    return [next(each) if want else None for want in wanted]


def forward(x: Tensor, matrices: Matrices, saved: Tensor | None, *named: Any) -> Tensor:
    x, *matrices = _held(x, *matrices)
    rows, y = _rows(x), new_output(x, matrices)
    count, width = rows.shape[0], y.shape[-1]
    target = y.data_ptr(), DTYPES[y.dtype], count, width, width, 1
    _block(matrices, *named).forward(torch.get_num_threads(), _described(rows), target, _described(saved))
    return y


def backward(
    x: Tensor, matrices: Matrices, saved: Tensor, grad: Tensor, wanted: Sequence[bool], *named: Any
) -> list[Tensor]:
    """The wanted gradients, among those of `x` and the matrices."""
    x, saved, grad, *matrices = _held(x, saved, grad, *matrices)
    gradients = new_gradients(x, matrices, wanted)
    inputs, targets = [_rows(x), saved, _rows(grad)], spread(gradients, wanted)
    if wanted[0]:
        targets[0] = _rows(targets[0])
    _block(matrices, *named).backward(torch.get_num_threads(), [*map(_described, inputs)], [*map(_described, targets)])
    return gradients
