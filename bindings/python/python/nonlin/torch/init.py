"""Filling tensors with the weights of `nonlin.init`, whose `gain`, `std` and `forecast` are here too."""

import sys
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _increment_version
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling

from nonlin._native import Scheme
from nonlin.init import forecast, gain, moments, scheme, std

from ._direct import direct_fill, is_plain
from ._kernels import DTYPES, check_storage
from ._seeds import plain_seed, seed_tensor

__all__ = ["forecast", "gain", "moments", "scheme", "std", "weights_"]

_Tensor = TypeVar("_Tensor", bound=Tensor)


def weights_(
    tensor: _Tensor, name: str, *, seed: int | None = None, generator: torch.Generator | None = None, **options: Any
) -> _Tensor:
    """Fills `tensor` with `nonlin.init.weights(name, tensor.shape, ...)`, unseen by autograd, and returns it.

    With no `seed`, one is drawn from `generator` or from torch's own. Strides and device change no value.
    """
    chosen = scheme(name, **options)
    if seed is not None and generator is not None:
        raise TypeError("weights_ got both `seed` and `generator`, expected one")
    # Torch's own copy knows when a tensor from inference mode may be written.
    is_direct = generator is None and not is_dynamo_compiling() and not tensor.is_inference()
    if is_direct and direct_fill(chosen, plain_seed if seed is None else seed, tensor):
        _increment_version((tensor,))
    else:
        _fill_by_copy(tensor, chosen, seed, generator)
    return tensor


# The public `torch.compiler.disable` would import the whole compiler now.
@_disable_dynamo
def _fill_by_copy(tensor: Tensor, chosen: Scheme, seed: int | None, generator: torch.Generator | None) -> None:
    if not tensor.is_floating_point():
        raise TypeError(f"`tensor` has dtype {tensor.dtype}, expected a floating-point type")
    if tensor.layout != torch.strided:
        raise TypeError(f"`tensor` has layout {tensor.layout}, expected a dense tensor")
    # A bad shape is refused even where there are no values to write.
    chosen.std(tensor.shape)
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        return
    if is_plain(tensor, (tensor.dtype,), any_device=True):
        check_storage(tensor)
    dtype = tensor.dtype if tensor.dtype in DTYPES else torch.float32
    values = torch.empty(tensor.shape, dtype=dtype, device="cpu")
    check_storage(values)
    seed = int(seed_tensor(generator)) if seed is None else seed
    chosen.fill(seed, values.shape, DTYPES[dtype], torch.get_num_threads(), values.data_ptr())
    with torch.no_grad():
        tensor.copy_(_placed_as(tensor, values))


def _placed_as(tensor: Any, values: Tensor) -> Tensor:
    """The values, sharded as `tensor` is if it is a DTensor. Every rank gets its part of the first rank's."""
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed is None or not isinstance(tensor, distributed.DTensor):
        return values
    placed: Tensor = distributed.distribute_tensor(values.to(tensor.dtype), tensor.device_mesh, tensor.placements)
    return placed
