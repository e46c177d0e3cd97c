"""The operators whose parameter is a tensor: PReLU, Swish and SwiGLU with a learned β, and any other activation with
learned parameters.

Their backward operators have no derivatives. When a gradient may be differentiated in turn, it is put together
by the chain rule from operators that do.
"""

import torch
from torch import Tensor

from . import _batching, _equivalents, _kernels
from ._dispatch import Operator
from ._kernels import FORWARD
from ._operators import activation_backward, pull_back
from ._precision import widened

_LARGEST = torch.finfo(torch.float64).max
# Past this, a sigmoid is 0 or 1 even in f64.
_FAR = 800


def _prelu_derivative(grad: Tensor, x: Tensor, weight: Tensor, axis: int) -> tuple[Tensor, ...]:
    if not torch.is_grad_enabled():
        return prelu_backward(x, weight, grad, axis)
    slopes, grad = _equivalents.slopes_along(x, widened(weight), axis), widened(grad)
    d_slopes = torch.where(x > 0, 0, x.double() * grad).sum_to_size(slopes.shape)
    d_x = torch.where(x > 0, grad, slopes * grad).masked_fill(x.isnan(), torch.nan)
    return d_x.to(x.dtype), d_slopes.reshape(weight.shape).to(weight.dtype)


def _swish_derivative(grad: Tensor, x: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
    if not torch.is_grad_enabled():
        return swish_backward(x, beta, grad)
    # Where x is infinite, a derivative of 0 has to stay 0 when it is multiplied by x.
    wide, wide_grad = x.double().clamp(-_LARGEST, _LARGEST), grad.double()
    scaled = beta * wide
    d_beta = (activation_backward(scaled, wide_grad, "sigmoid", "", []) * wide * wide).sum()
    return activation_backward(scaled, wide_grad, "silu", "", []).to(x.dtype), d_beta.to(beta.dtype)


def _swiglu_derivative(grad: Tensor, gate: Tensor, value: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
    if not torch.is_grad_enabled():
        return swiglu_backward(gate, value, beta, grad)
    d_gate, d_beta = _swish_derivative(grad.double() * value, gate, beta)
    return d_gate, swiglu(gate, grad, beta), d_beta


def _swish_in_torch(x: Tensor, beta: Tensor) -> Tensor:
    """In at least f32. Far out it is x or 0, which is set apart so that no infinity meets a zero."""
    x = widened(x.to(torch.result_type(x, 1.0)))
    largest, beta = torch.finfo(x.dtype).max, widened(beta)
    scaled = (beta * x.clamp(-largest, largest)).detach()
    is_far = scaled.abs() > _FAR
    near = x.masked_fill(is_far, 0)
    curved = near * torch.sigmoid(beta * near.clamp(-largest, largest))
    return torch.where(is_far.logical_and(scaled > 0), x, curved)


def _swish_kernel(beta: Tensor, **inputs: Tensor) -> Tensor:
    return _kernels.elementwise(_kernels.swish_function(beta, "value" in inputs), FORWARD, 1, inputs)[0]


prelu_backward: Operator[tuple[Tensor, ...]] = Operator(
    "prelu_backward(Tensor x, Tensor weight, Tensor grad, int axis) -> (Tensor, Tensor)",
    kernel=_kernels.prelu,
    fake=lambda x, weight, *_: (torch.empty_like(x), weight.new_empty(weight.shape)),
    batched=_batching.one_by_one,
)
prelu: Operator[Tensor] = Operator(
    "prelu(Tensor x, Tensor weight, int axis) -> Tensor",
    kernel=lambda x, weight, axis: _kernels.prelu(x, weight, None, axis)[0],
    fake=lambda x, *_: torch.empty_like(x),
    batched=_batching.learned,
    derivative=_prelu_derivative,
    equivalent=_equivalents.prelu,
)

swish_backward: Operator[tuple[Tensor, ...]] = Operator(
    "swish_backward(Tensor x, Tensor beta, Tensor grad) -> (Tensor, Tensor)",
    kernel=lambda x, beta, grad: _kernels.swish_backward(beta, {"x": x, "grad": grad}),
    fake=lambda x, beta, _: (torch.empty_like(x), torch.empty_like(beta)),
    batched=_batching.one_by_one,
)
swish: Operator[Tensor] = Operator(
    "swish(Tensor x, Tensor beta) -> Tensor",
    kernel=lambda x, beta: _swish_kernel(beta, x=x),
    fake=lambda x, _: torch.empty_like(x),
    batched=_batching.learned,
    derivative=_swish_derivative,
    equivalent=lambda x, beta: _swish_in_torch(x, beta).to(torch.result_type(x, 1.0)),
)

swiglu_backward: Operator[tuple[Tensor, ...]] = Operator(
    "swiglu_backward(Tensor gate, Tensor value, Tensor beta, Tensor grad) -> (Tensor, Tensor, Tensor)",
    kernel=lambda gate, value, beta, grad: _kernels.swish_backward(beta, {"gate": gate, "value": value, "grad": grad}),
    fake=lambda gate, _, beta, __: (torch.empty_like(gate), torch.empty_like(gate), torch.empty_like(beta)),
    batched=_batching.one_by_one,
)
swiglu: Operator[Tensor] = Operator(
    "swiglu(Tensor gate, Tensor value, Tensor beta) -> Tensor",
    kernel=lambda gate, value, beta: _swish_kernel(beta, gate=gate, value=value),
    fake=lambda gate, *_: torch.empty_like(gate),
    batched=_batching.learned,
    derivative=_swiglu_derivative,
    equivalent=lambda gate, value, beta: (_swish_in_torch(gate, beta) * value).to(torch.result_type(gate, 1.0)),
)


def _in_torch(x: Tensor, values: Tensor, name: str, keys: str) -> Tensor:
    parameters = dict(zip(keys.split(","), widened(values).unbind(), strict=True))
    native = _kernels.function(name, False)
    y = _equivalents.with_parameters(widened(x), native.name, native.parameters | parameters)
    return y.to(torch.result_type(x, 1.0))


def _derivative(grad: Tensor, x: Tensor, values: Tensor, *function: str) -> tuple[Tensor, ...]:
    if not torch.is_grad_enabled():
        return learned_backward(x, values, grad, *function)
    return tuple(pull_back(_in_torch, (x, values), grad, function))


learned_backward: Operator[tuple[Tensor, ...]] = Operator(
    "learned_backward(Tensor x, Tensor values, Tensor grad, str name, str keys) -> (Tensor, Tensor)",
    kernel=_kernels.learned_backward,
    fake=lambda x, values, *_: (torch.empty_like(x), values.new_empty(values.shape)),
    batched=_batching.one_by_one,
)
learned: Operator[Tensor] = Operator(
    "learned(Tensor x, Tensor values, str name, str keys) -> Tensor",
    kernel=lambda x, *function: _kernels.elementwise(_kernels.learned_function(*function), FORWARD, 1, {"x": x})[0],
    fake=lambda x, *_: torch.empty_like(x),
    batched=_batching.learned,
    derivative=_derivative,
    equivalent=_in_torch,
)
