"""Deciding, as cheaply as it can be done, that a call may go round torch's dispatcher."""

from collections.abc import Container, Mapping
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

from nonlin import _native

from ._kernels import DTYPES, STORAGES, is_dense

_guards: Any = torch._C._dynamo.guards


def is_watched() -> bool:
    """Whether a tracer, mode or transform needs to see every call."""
    return bool(
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def is_plain(x: Tensor, dtypes: Container[torch.dtype] = DTYPES, any_device: bool = False) -> bool:
    """Whether the memory of `x` holds its values, and nothing needs to see a call on it."""
    return not is_watched() and holds_values(x, dtypes, any_device)


def holds_values(x: Tensor, dtypes: Container[torch.dtype], any_device: bool) -> bool:
    if (
        (type(x) is not Tensor and type(x) is not Parameter)
        or not (any_device or x.is_cpu)
        or x.dtype not in dtypes
        or x.is_nested
        or x.is_neg()
    ):
        return False
    try:
        return x.data_ptr() != 0
    except RuntimeError:
        # Sparse tensors and the wrappers that transforms leave behind have no memory of their own.
        return False


def _describe(x: Tensor, codes: Mapping[torch.dtype, int] = DTYPES, any_device: bool = False) -> dict[str, Any] | None:
    """If `x` is plain: the guard for its kind, and what all tensors of that kind have in common."""
    if not is_plain(x, codes, any_device) or not x.numel():
        return None
    shape, strides = tuple(x.shape), x.stride()
    return {
        "guard": _guards.TensorGuards(x, dynamic_dims_sizes=[[*shape]], dynamic_dims_strides=[[*strides]]).check,
        "layout": (shape, strides, x.dtype),
        "dtype": codes[x.dtype],
        "device": x.get_device(),
        "shape": shape,
        "strides": strides,
        "len": x.numel(),
        "is_contiguous": x.is_contiguous(),
        "is_dense": is_dense(x),
        "requires_grad": x.requires_grad,
    }


TORCH: dict[str, Any] = {
    "tensor_types": (Tensor, Parameter),
    # True while a mode sees every call. The guards notice tracers and transforms.
    "watchers": [_len_torch_dispatch_stack, _is_torch_function_mode_enabled],
    "forward_ad": forward_ad,
    "is_grad_enabled": torch.is_grad_enabled,
    "get_num_threads": torch.get_num_threads,
    "storages": STORAGES,
    # What compiled code allocates with: half the cost of `empty_like`.
    "allocate": _guards._empty_strided_cpu,
    "describe": _describe,
    # Of the labels' dtype, only the size is read.
    "describe_labels": lambda x: _describe(x, {torch.int64: DTYPES[torch.float64]}),
    "describe_on_gpu": lambda x: _describe(x, DTYPES, True) if x.is_cuda else None,
    # A build without CUDA lacks these, and has no tensor that would need them.
    "allocate_on_gpu": getattr(_guards, "_empty_strided_cuda", None),
    "current_gpu": getattr(torch._C, "_cuda_getDevice", None),
    "current_stream": getattr(torch._C, "_cuda_getCurrentRawStream", None),
}
_direct = _native.Direct(TORCH)
# Each gives its results, or None if the call needs the operator. The compiler must not reach them.
direct_forward, direct_softmax, direct_feed_forward = _direct.forward, _direct.softmax, _direct.feed_forward
direct_cross_entropy, direct_fill = _direct.cross_entropy, _direct.fill
direct_apply, direct_launch = _direct.apply, _direct.launch
