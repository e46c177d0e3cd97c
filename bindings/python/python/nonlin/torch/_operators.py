"""The operators for activations and gates, with the chain rule that links each to the next."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from . import _batching, _cuda, _equivalents, _kernels, _nested
from ._direct import direct_apply, direct_launch, is_plain
from ._dispatch import Operator
from ._kernels import BACKWARD, FORWARD, SECOND

_FUNCTION = "str name, str keys, float[] values"
# Torch does not save the input of these, so a caller may edit it before the backward pass. Their output is no
# substitute: it has lost the derivative's tail, and a caller may edit that too.
_INPUT_NOT_SAVED_BY_TORCH = frozenset({"identity", "relu", "sigmoid", "tanh", "reglu", "glu"})


def _copies_input(is_gate: bool) -> Callable[..., bool]:
    return lambda *args: _kernels.function(args[-3], is_gate, args[-2], *args[-1]).name in _INPUT_NOT_SAVED_BY_TORCH


def _needs_float32(is_gate: bool) -> Callable[..., bool]:
    return lambda *args: _equivalents.autocasts_to_float32(_kernels.function(args[-3], is_gate, args[-2], *args[-1]))


def _elementwise(
    name: str,
    inputs: Sequence[str],
    pass_: int,
    derivative: Callable[..., Sequence[Tensor]] | None = None,
    equivalent: Callable[..., Any] | None = None,
) -> Operator[Any]:
    is_gate = "value" in inputs
    count = 2 if is_gate and pass_ != FORWARD else 1

    def direct(*args: Any) -> Any:
        *tensors, name, keys, values = args
        if not _cuda.is_on_gpu(tensors[0]):
            outputs = direct_apply(_kernels.function(name, is_gate, keys, *values), pass_, *tensors)
        else:
            passes = _cuda.passes(tensors[0], is_gate, None, name, keys, values)
            outputs = None if passes is None else direct_launch(passes[pass_], count, *tensors)
        return None if outputs is None else outputs[0] if count == 1 else tuple(outputs)

    def kernel(*args: Any) -> Any:
        *tensors, name, keys, values = args
        named = dict(zip(inputs, tensors, strict=True))
        if _cuda.is_on_gpu(tensors[0]) and (passes := _cuda.passes(tensors[0], is_gate, None, name, keys, values)):
            outputs = _kernels.elementwise_on_gpu(passes[pass_], count, named)
        else:
            outputs = _kernels.elementwise(_kernels.function(name, is_gate, keys, *values), pass_, count, named)
        return outputs[0] if count == 1 else tuple(outputs)

    def on_cuda(*args: Any) -> bool:
        *tensors, name, keys, values = args
        # There is no kernel for the second derivative, so a gradient that may need one goes through torch.
        if pass_ == BACKWARD and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return False
        return _cuda.passes(tensors[0], is_gate, None, name, keys, values) is not None

    def on_parts(*args: Any) -> Any:
        return operator(*args) if count > 1 else (operator(*args),)

    def without_kernel(*args: Any) -> Any:
        # Torch has few of its operations on nested tensors.
        tensors, function = args[: len(inputs)], args[len(inputs) :]
        if is_compiling() or not _nested.are_alike(tensors):
            return cast(Any, equivalent)(*args)
        outputs = _nested.on_dense_parts(lambda *parts: on_parts(*parts, *function), *tensors)
        return outputs if count > 1 else outputs[0]

    def fake(first: Tensor, *_: Any) -> Any:
        return torch.empty_like(first) if count == 1 else (torch.empty_like(first), torch.empty_like(first))

    arguments = "".join(f"Tensor {tensor}, " for tensor in inputs)
    operator: Operator[Any] = Operator(
        f"{name}({arguments}{_FUNCTION}) -> {'Tensor' if count == 1 else '(Tensor, Tensor)'}",
        kernel=kernel,
        direct=direct,
        fake=fake,
        batched=_batching.elementwise,
        derivative=derivative,
        equivalent=equivalent and without_kernel,
        on_cuda=None if pass_ == SECOND else on_cuda,
        copies_input=_copies_input(is_gate) if pass_ == FORWARD else None,
        needs_float32=_needs_float32(is_gate) if pass_ == FORWARD else None,
    )
    return operator


def pull_back(forward: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, function: Any) -> Any:
    # `vjp` refuses to run under saved-tensor hooks, which checkpointing uses.
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*inputs, grad))
    if is_recorded and all(is_plain(tensor, any_device=True) for tensor in (*inputs, grad)):
        own = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(forward(*own, *function), own, grad, create_graph=True)
    return torch.func.vjp(lambda *tensors: forward(*tensors, *function), *inputs)[1](grad)


def _backward_derivative(d_dx: Tensor, x: Tensor, grad: Tensor, *function: Any) -> tuple[Tensor, Tensor]:
    return d_dx * activation_second(x, grad, *function), activation_backward(x, d_dx, *function)


def _gated_backward_derivative(
    d_d_gate: Tensor, d_d_value: Tensor, gate: Tensor, value: Tensor, grad: Tensor, *function: Any
) -> tuple[Tensor, Tensor, Tensor]:
    gate_gate, gate_value = gated_second(gate, value, grad, *function)
    d_grad = gated_backward(gate, value, d_d_gate, *function)[0] + gated_backward(gate, value, d_d_value, *function)[1]
    return d_d_gate * gate_gate + d_d_value * gate_value, d_d_gate * gate_value, d_grad


def _packed_derivative(grad: Tensor, x: Tensor, dim: int, layout: str, *function: Any) -> tuple[Tensor]:
    if not torch.is_grad_enabled():
        return (gated_packed_backward(x, grad, dim, layout, *function),)
    # This gradient may be differentiated in turn, which the two-tensor operator knows how to do.
    d_gate, d_value = gated_backward(*_equivalents.halves(x, dim, layout), grad, *function)
    return (_equivalents.joined(d_gate, d_value, dim, layout),)


def _packed_kernel(
    x: Tensor, grad: Tensor | None, dim: int, layout: str, name: str, keys: str, values: Sequence[float]
) -> Tensor:
    if _cuda.is_on_gpu(x) and (passes := _cuda.passes(x, True, layout, name, keys, values)):
        return _kernels.packed(passes[grad is not None], x, grad, dim, layout)
    return _kernels.packed(_kernels.function(name, True, keys, *values), x, grad, dim, layout)


def _packed_equivalent(x: Tensor, dim: int, layout: str, *function: Any) -> Tensor:
    if _nested.is_ragged(x, dim):
        raise ValueError(f"axis {dim} is ragged, expected one of a fixed, even size")
    if x.is_nested:
        return _nested.along(lambda part, axis: gated_packed(part, axis, layout, *function), x, dim)
    return _equivalents.gated(*_equivalents.halves(x, dim, layout), *function)


activation_second: Operator[Tensor] = _elementwise("activation_second", ("x", "grad"), SECOND)
activation_backward: Operator[Tensor] = _elementwise(
    "activation_backward",
    ("x", "grad"),
    BACKWARD,
    _backward_derivative,
    lambda x, grad, *function: pull_back(_equivalents.activation, (x,), grad, function)[0],
)
activation: Operator[Tensor] = _elementwise(
    "activation",
    ("x",),
    FORWARD,
    lambda grad, x, *function: (activation_backward(x, grad, *function),),
    _equivalents.activation,
)

gated_second: Operator[tuple[Tensor, Tensor]] = _elementwise("gated_second", ("gate", "value", "grad"), SECOND)
gated_backward: Operator[tuple[Tensor, Tensor]] = _elementwise(
    "gated_backward",
    ("gate", "value", "grad"),
    BACKWARD,
    _gated_backward_derivative,
    lambda gate, value, grad, *function: pull_back(_equivalents.gated, (gate, value), grad, function),
)
gated: Operator[Tensor] = _elementwise(
    "gated",
    ("gate", "value"),
    FORWARD,
    lambda grad, gate, value, *function: gated_backward(gate, value, grad, *function),
    _equivalents.gated,
)

gated_packed_backward: Operator[Tensor] = Operator(
    f"gated_packed_backward(Tensor x, Tensor grad, int dim, str layout, {_FUNCTION}) -> Tensor",
    kernel=_packed_kernel,
    fake=lambda x, grad, dim, layout, *_: _kernels.packed_output(x, grad, dim, layout),
    batched=_batching.along_axis,
    on_cuda=lambda x, grad, dim, *rest: _cuda.passes(x, True, *rest) is not None,
    equivalent=lambda x, grad, *rest: pull_back(_packed_equivalent, (x,), grad, rest)[0],
)
gated_packed: Operator[Tensor] = Operator(
    f"gated_packed(Tensor x, int dim, str layout, {_FUNCTION}) -> Tensor",
    kernel=lambda x, *rest: _packed_kernel(x, None, *rest),
    fake=lambda x, dim, layout, *_: _kernels.packed_output(x, None, dim, layout),
    batched=_batching.along_axis,
    derivative=_packed_derivative,
    on_cuda=lambda x, dim, *rest: _cuda.passes(x, True, *rest) is not None,
    needs_float32=_needs_float32(True),
    equivalent=_packed_equivalent,
)
