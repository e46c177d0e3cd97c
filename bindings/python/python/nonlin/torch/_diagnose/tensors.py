"""Keeping a pre-activation until it is known to be one, and handing tensors to the statistics."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks

from nonlin import _native

from .._flow import Node
from .._graph import is_wrapper, unguarded
from .._kernels import DTYPES, extent, is_aligned, laid_out_as


def is_readable(x: Tensor) -> bool:
    """Whether it is an ordinary dense tensor of real numbers, on any device."""
    is_wrapped = is_wrapper(x) or torch._C._functorch.is_functorch_wrapped_tensor(x)
    return x.dtype in DTYPES and x.layout == torch.strided and not (x.is_nested or x.is_meta or is_wrapped)


def is_finite(x: Tensor) -> bool:
    # The sum is much the quicker test, but it can overflow.
    return not is_readable(x) or unguarded(lambda: math.isfinite(x.detach().sum())) or bool(x.isfinite().all())


class Held:
    """A tensor's values as they were when a call took it, and a tap on its gradient."""

    def __init__(self, x: Tensor, node: Node, hooks: ExitStack, is_overwritten: bool) -> None:
        self.values, self.node = x.detach(), node
        self.listeners: list[Callable[[Tensor], None]] = []
        self.edge: GradientEdge | None = None
        if not x.requires_grad:
            return
        # Writing to a view cuts it out of the graph, so its gradient has to be read from its base's.
        tapped = x._base if is_overwritten and x._base is not None and x._base.requires_grad else x
        listeners, is_base, strides = self.listeners, tapped is not x, tapped.stride()
        window = x.shape, x.stride(), x.storage_offset() - tapped.storage_offset()

        def hook(gradient: Tensor | None) -> None:
            if gradient is None or not listeners:
                return
            gradient = gradient.detach()
            if is_base:
                if gradient.stride() != strides or gradient.storage_offset():
                    gradient = gradient.new_empty_strided(gradient.shape, strides).copy_(gradient)
                gradient = gradient.as_strided(*window)
            for listener in listeners:
                listener(gradient)

        handle = tapped.register_hook(hook)  # type: ignore[no-untyped-call]
        if tapped.grad_fn is None:
            # Any other hook goes with its graph.
            hooks.enter_context(handle)
        else:
            self.edge = get_gradient_edge(tapped)

    def keep_from(self, overwritten: Tensor) -> None:
        if torch._C._is_alias_of(self.values, overwritten):  # type: ignore[attr-defined]
            self.values = self.values.clone()


def results(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """An element-wise function's outputs and derivatives."""
    # An enclosing checkpoint counts the tensors that are saved, so these must not reach it.
    with torch.inference_mode(False), torch.enable_grad(), saved_tensors_hooks(Tensor.detach, lambda it: it):
        x = x.clone().requires_grad_()
        y = function(x)
        slopes = torch.autograd.grad(y, x, torch.ones_like(y))[0] if y.requires_grad else torch.zeros_like(x)
    return y.detach(), slopes


def observe(
    statistics: _native.Statistics, tensors: Sequence[Tensor], axis: int, mask: Tensor | None, is_gradient: bool = False
) -> None:
    """`tensors` have one shape, and `mask` has that shape without `axis`."""
    first, *others = (tensor.detach().to("cpu", tensors[0].dtype).resolve_neg() for tensor in tensors)
    # Units that lie innermost, as in a channels-last image, are read where they lie.
    if first.stride(axis) == 1:
        first, *others = (tensor.movedim(axis, -1) for tensor in (first, *others))
        axis = -1
    if not (first.is_contiguous() and is_aligned(first)):
        first = first.clone(memory_format=torch.contiguous_format)
    dense = [first, *laid_out_as(first, {str(place): tensor for place, tensor in enumerate(others)})]
    flags = None if mask is None else mask.contiguous()
    units = first.shape[axis], math.prod(first.shape[axis:][1:])
    addresses = [tensor.data_ptr() for tensor in dense]
    statistics.observe(extent(first), units, 0 if flags is None else flags.data_ptr(), is_gradient, addresses)
