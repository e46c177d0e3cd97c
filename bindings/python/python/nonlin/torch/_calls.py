"""The calls that take a function's name. Every other function and module goes through these."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from nonlin import _native

from . import _cuda, _equivalents, _learned, _operators
from ._direct import direct_forward, direct_launch, is_watched
from ._in_place import overwrite
from ._kernels import function
from ._precision import is_autocast

_LAYOUTS = {"gatefirst": "gate_first", "valuefirst": "value_first", "interleaved": "interleaved"}


def _spelling(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_LEARNED = {
    _spelling(name): set(function(name, False).learned_parameters) for name in _native.activations() if name != "swish"
}


def flattened(parameters: dict[str, Any]) -> tuple[str, list[float]]:
    if not parameters:
        return "", []
    for key, value in parameters.items():
        if not isinstance(value, (float, int, Real)):
            raise TypeError(f"{key} is a {type(value).__name__}, expected a number")
    return ",".join(parameters), [float(value) for value in parameters.values()]


def native_function(name: str, is_gate: bool, parameters: dict[str, Any]) -> _native.Function:
    if not parameters:
        return function(name, is_gate)
    keys, values = flattened(parameters)
    return function(name, is_gate, keys, *values)


def _learned_beta(name: str, parameters: dict[str, Any], names: tuple[str, ...]) -> Tensor | None:
    beta = parameters.get("beta")
    if not isinstance(beta, Tensor) or len(parameters) > 1 or _spelling(name) not in names:
        return None
    if beta.numel() != 1:
        raise ValueError(f"beta has shape {tuple(beta.shape)}, expected one element")
    return beta.reshape(()) if beta.dim() else beta


def _has_tensor(parameters: dict[str, Any]) -> bool:
    return any(isinstance(value, Tensor) for value in parameters.values())


def _is_learned(name: str, parameters: dict[str, Any]) -> bool:
    """Whether some of the parameters are tensors, and all have gradients. Swish has operators of its own."""
    return _has_tensor(parameters) and set(parameters) <= _LEARNED.get(_spelling(name), set())


def _with_learned(name: str, x: Tensor, parameters: dict[str, Any]) -> Tensor:
    model = next(value for value in parameters.values() if isinstance(value, Tensor))
    wide = torch.promote_types(torch.promote_types(model.dtype, x.dtype), torch.float32)
    values = [torch.as_tensor(value, dtype=wide, device=model.device) for value in parameters.values()]
    for key, value in zip(parameters, values, strict=True):
        if value.numel() != 1:
            raise ValueError(f"{key} has shape {tuple(value.shape)}, expected one element")
    return _learned.learned(x, torch.stack([value.reshape(()) for value in values]), name, ",".join(parameters))


def checked_axis(name: str, axis: int, x: Tensor) -> int:
    if isinstance(x, Tensor) and not -x.dim() <= axis < x.dim():
        raise IndexError(f"{name} is {axis}, expected one of the input's {x.dim()} axes")
    return axis % x.dim()


def _promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    # The compiler cannot trace `result_type`.
    dtype = (first.new_empty((1,) * bool(first.dim())) * second.new_empty((1,) * bool(second.dim()))).dtype
    return first.to(dtype), second.to(dtype)


def _alike(gate: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Promoted and broadcast, as their product would be."""
    if isinstance(gate, Tensor) and isinstance(value, Tensor):
        if gate.dtype != value.dtype:
            gate, value = _promoted(gate, value)
        if not (gate.is_nested or value.is_nested) and gate.shape != value.shape:
            shape = torch.broadcast_shapes(gate.shape, value.shape)  # type: ignore[no-untyped-call]
            gate, value = gate.expand(shape), value.expand(shape)
    return gate, value


def _direct_on_gpu(native: _native.Function, name: str, *inputs: Tensor) -> Tensor | None:
    """As `direct_forward`. One token's kernel takes less time than the way through the operator does."""
    if is_watched() or type(inputs[0]) is not Tensor or not inputs[0].is_cuda:
        return None
    if torch.is_autocast_enabled("cuda") and _equivalents.autocasts_to_float32(native):
        return None
    passes = _cuda.passes(inputs[0], len(inputs) > 1, None, name, "", ())
    outputs = passes and direct_launch(passes[0], 1, *inputs)
    return outputs[0] if outputs else None


def activate(name: str, x: Tensor, inplace: bool, parameters: dict[str, Any]) -> Tensor:
    if (
        not is_dynamo_compiling()
        and not (parameters and _has_tensor(parameters))
        and not (inplace and isinstance(x, Tensor) and x.is_inference() and not torch.is_inference_mode_enabled())
    ):
        native = native_function(name, False, parameters)
        y: Tensor | None = direct_forward(native, bool(inplace), x)
        if y is not None:
            if inplace:
                torch.autograd.graph.increment_version(x)
            return y
        if not (parameters or inplace) and (y := _direct_on_gpu(native, name, x)) is not None:
            return y
    if inplace:
        if not (is_dynamo_compiling() or _has_tensor(parameters)) and overwrite(x, name, *flattened(parameters)):
            return x
        # The backward pass needs the input that is about to be overwritten.
        return x.copy_(activate(name, x.clone() if is_grad_enabled() else x, False, parameters))
    if _is_learned(name, parameters):
        return _with_learned(name, x, parameters)
    beta = _learned_beta(name, parameters, ("swish",))
    return _operators.activation(x, name, *flattened(parameters)) if beta is None else _learned.swish(x, beta)


def forward(name: str, x: Tensor, *, inplace: bool = False, **parameters: float | Tensor) -> Tensor:
    """The activation called `name`, applied to `x`. Swish's `beta`, and xIELU's `p` and `n`, may be tensors."""
    return activate(name, x, inplace, parameters)


def backward(name: str, x: Tensor, grad: Tensor, **parameters: float) -> Tensor:
    """`grad` times the activation's derivative at its input `x`."""
    return _operators.activation_backward(x, grad, name, *flattened(parameters))


def gated(name: str, gate: Tensor, value: Tensor, **parameters: float | Tensor) -> Tensor:
    """`activation(gate) * value` in one pass, for a gate's or an activation's name. Saves only its inputs."""
    if not is_dynamo_compiling() and not (parameters and _has_tensor(parameters)):
        native = native_function(name, True, parameters)
        y: Tensor | None = direct_forward(native, False, gate, value)
        if y is None and not parameters:
            y = _direct_on_gpu(native, name, gate, value)
        if y is not None:
            return y
    inputs = _alike(gate, value)
    if _is_learned(name, parameters):
        return _with_learned(name, inputs[0], parameters) * inputs[1]
    beta = _learned_beta(name, parameters, ("swish", "swiglu"))
    return _operators.gated(*inputs, name, *flattened(parameters)) if beta is None else _learned.swiglu(*inputs, beta)


def gated_backward(name: str, gate: Tensor, value: Tensor, grad: Tensor, **parameters: float) -> tuple[Tensor, Tensor]:
    """The gradients of `gate` and `value`, given that of the gate's output."""
    return _operators.gated_backward(gate, value, grad, name, *flattened(parameters))


def checked_layout(layout: str) -> str:
    if not isinstance(layout, str) or (found := _LAYOUTS.get(_spelling(layout))) is None:
        raise ValueError(f"layout is {layout!r}, expected one of {', '.join(_LAYOUTS.values())}")
    return found


def gated_packed(name: str, x: Tensor, *, layout: str, dim: int = -1, **parameters: float | Tensor) -> Tensor:
    """A gate whose inputs share the axis `dim` of `x`, as "gate_first", "value_first" or "interleaved"."""
    layout, dim = checked_layout(layout), checked_axis("dim", dim, x)
    if parameters and _has_tensor(parameters):
        gate, value = _equivalents.halves(x, dim, layout)
        return gated(name, gate, value, **parameters)
    return _operators.gated_packed(x, dim, layout, name, *flattened(parameters))


def prelu(input: Tensor, weight: Tensor, *, axis: int | None = None) -> Tensor:
    """Leaky ReLU with one learned slope, or one for each index of `axis` (1 unless given, as in torch)."""
    if isinstance(input, Tensor) and isinstance(weight, Tensor):
        if is_autocast(input) and input.dtype != torch.float64:
            # PReLU is the one activation that torch's autocast runs in low precision.
            dtype = torch.get_autocast_dtype(input.device.type)
            input, weight = input.to(dtype), weight.to(dtype)
        elif input.dtype != weight.dtype:
            input, weight = _promoted(input, weight)
    return _learned.prelu(input, weight, 1 if axis is None else checked_axis("axis", axis, input))
