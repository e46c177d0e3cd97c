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


def along(function: Callable[[Tensor, int], Tensor], x: Any, dim: int) -> Tensor:
    """Applies a function that works along an axis and keeps the shape."""
    if dim == 0:
        raise ValueError("dim is 0, expected an axis within the components of a nested tensor")
    if x.layout != torch.jagged or dim == x._ragged_idx:
        return nested_like(x, [function(part, dim - 1) for part in x.unbind()])
    return torch.nested.nested_tensor_from_jagged(
        function(x.values(), dim - 1), x.offsets(), x.lengths(), x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen
    )
