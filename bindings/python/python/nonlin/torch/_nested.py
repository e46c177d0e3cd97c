"""Calls on nested tensors, made on the dense tensors inside them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def on_dense_parts(call: Callable[..., Sequence[Tensor]], *inputs: Any) -> tuple[Tensor, ...]:
    """The outputs of `call`, nested as the inputs are. Its arguments lack their batch axis."""
    first = inputs[0]
    if first.layout != torch.jagged:
        by_part = [call(*parts) for parts in zip(*(x.unbind() for x in inputs), strict=True)]
        return tuple(torch.nested.as_nested_tensor(list(parts)) for parts in zip(*by_part, strict=True))
    nesting = first.offsets(), first.lengths(), _ragged_axis(first)
    return tuple(torch.nested.nested_tensor_from_jagged(y, *nesting) for y in call(*(x.values() for x in inputs)))


def _ragged_axis(x: Tensor) -> int:
    return next(axis for axis, size in enumerate(x.shape) if not isinstance(size, int))


def along_axis(call: Callable[[Tensor, int], Tensor], x: Tensor, dim: int) -> Tensor:
    """A call along an axis whose size is the same throughout."""
    if dim == 0 or (x.layout == torch.jagged and dim == _ragged_axis(x)):
        raise ValueError(f"axis {dim} of a nested tensor is its batch or is ragged, expected a regular one")
    return on_dense_parts(lambda part: (call(part, dim - 1),), x)[0]
