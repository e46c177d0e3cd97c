"""Taking nested tensors apart and putting them together, for operations that torch has on dense tensors only."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def components(x: Tensor | None, model: Tensor) -> Sequence[Any]:
    """What goes with each component of `model`. A dense `x` is broadcast against it."""
    count = model.size(0)
    if x is None or (not x.is_nested and x.dim() < model.dim()):
        return [x] * count
    return (x if x.is_nested else x.expand(count, *x.shape[1:])).unbind()


def flattened(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.reshape(-1) for part in parts])


def nested_like(model: Any, parts: Sequence[Tensor], without_axis: int | None = None) -> Tensor:
    """The parts are shaped as the components of `model`, less `without_axis`, which is not after a ragged one."""
    if not model.is_nested or (model.layout == torch.jagged and model._ragged_idx == without_axis):
        return torch.stack([*parts])
    if model.layout != torch.jagged:
        return torch.nested.as_nested_tensor([*parts])
    # The same offsets give the same ragged size, so that the two can be added. Gaps between components are dropped.
    offsets = model.offsets() if model.lengths() is None else F.pad(model.lengths().cumsum(0), (1, 0))
    ragged = model._ragged_idx - (without_axis is not None)
    return torch.nested.nested_tensor_from_jagged(torch.cat([*parts], ragged - 1), offsets, jagged_dim=ragged)


def are_alike(tensors: Sequence[Tensor]) -> bool:
    """Whether all are nested, in one way."""
    first = tensors[0]
    if not all(x.is_nested and x.layout == first.layout for x in tensors):
        return False
    return first.layout != torch.jagged or all(x.shape == first.shape for x in tensors)


def on_dense_parts(function: Callable[..., Sequence[Tensor]], *inputs: Any) -> tuple[Tensor, ...]:
    """The function's outputs, nested as the inputs are. It gets dense tensors without the batch axis."""
    x = inputs[0]
    if x.layout != torch.jagged:
        by_part = [function(*parts) for parts in zip(*(each.unbind() for each in inputs), strict=True)]
        return tuple(nested_like(x, parts) for parts in zip(*by_part, strict=True))
    nesting = x.offsets(), x.lengths(), x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen
    outputs = function(*(each.values() for each in inputs))
    return tuple(torch.nested.nested_tensor_from_jagged(y, *nesting) for y in outputs)


def is_ragged(x: Any, dim: int) -> bool:
    return bool(x.layout == torch.jagged and dim == x._ragged_idx)


def along(function: Callable[[Tensor, int], Tensor], x: Tensor, dim: int) -> Tensor:
    """Applies a function that works along an axis. If that is the ragged one, it must keep its size."""
    if dim == 0:
        raise ValueError("dim is 0, expected an axis within the components of a nested tensor")
    if is_ragged(x, dim):
        return nested_like(x, [function(part, dim - 1) for part in x.unbind()])
    return on_dense_parts(lambda part: (function(part, dim - 1),), x)[0]
