"""Deciding, as cheaply as it can be done, that a call may go round torch's dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from ._kernels import DTYPES, is_aligned

# The guard for tensors of one kind, the arguments of `allocate` for one more, the dtype's code and the length.
Plan = tuple[Callable[[Tensor], bool], tuple[tuple[int, ...], tuple[int, ...], torch.dtype], int, int]

_guards: Any = torch._C._dynamo.guards
# What compiled code allocates with: half the cost of `empty_like`.
allocate: Callable[..., Tensor] = _guards._empty_strided_cpu

_MOST_LENGTHS, _MOST_PER_LENGTH = 512, 8
_plans: dict[int, tuple[Plan, ...]] = {}


def is_plain(x: Tensor) -> bool:
    """Whether the memory of `x` holds its values, and no tracer, mode or transform needs to see a call on it."""
    if (
        is_dynamo_compiling()
        or (type(x) is not Tensor and type(x) is not Parameter)
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or not x.is_cpu
        or x.dtype not in DTYPES
        or x.is_nested
        or x.is_neg()
    ):
        return False
    try:
        return x.data_ptr() != 0
    except RuntimeError:
        # Sparse tensors and the wrappers that transforms leave behind have no memory of their own.
        return False


def plan_for(x: Tensor) -> Plan | None:
    """How to call a kernel on `x` as it lies, if it is plain and dense and no gradient is wanted.

    Asking a tensor about itself costs more than a small kernel. So the answers are kept with one of the compiler's
    guards, which compares the type, shape, strides, dtype and dispatch keys, this thread's included, in one call.
    """
    if (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
        or (x.requires_grad and torch.is_grad_enabled())
    ):
        return None
    for plan in _plans.get(x.numel(), ()):
        if plan[0](x):
            return plan if not x.data_ptr() & 7 or is_aligned(x) else None
    if is_plain(x) and is_aligned(x) and (x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)):
        return _remember(x)
    return None


def _remember(x: Tensor) -> Plan:
    shape, strides, length = tuple(x.shape), x.stride(), x.numel()
    guards = _guards.TensorGuards(x, dynamic_dims_sizes=[[*shape]], dynamic_dims_strides=[[*strides]])
    plan = guards.check, (shape, strides, x.dtype), DTYPES[x.dtype], length
    if len(_plans) >= _MOST_LENGTHS:
        _plans.clear()
    _plans[length] = (plan, *_plans.get(length, ()))[:_MOST_PER_LENGTH]
    return plan
