"""Each function in torch's own operations, for tensors that nonlin has no kernel for."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nonlin import _native

from ._kernels import check_slopes, function, halved
from ._precision import is_autocast, widened


def swish(x: Tensor, beta: float | Tensor) -> Tensor:
    return F.silu(x) if isinstance(beta, float) and beta == 1 else x * torch.sigmoid(beta * x)


def _clamp(x: Tensor, low: float, high: float) -> Tensor:
    # `clamp` passes a gradient at its limits, and DTensor cannot differentiate `hardtanh`. Its `|` is wrong in
    # inference mode.
    return torch.where(torch.logical_or(x <= low, x >= high), x.detach().clamp(low, high), x)


def _xielu(x: Tensor, p: float | Tensor, n: float | Tensor) -> Tensor:
    # Its terms cancel, so it is worked out in f64 on the devices that all have it.
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    dtype = widened(x).dtype if x.is_cuda and is_autocast(x) else x.dtype
    if x.dtype != torch.float64:
        # As in the kernels, parameters are rounded to f32.
        p, n = (it if isinstance(it, Tensor) else float(np.float32(it)) for it in (p, n))
    x = x.double() if x.is_cpu or x.is_cuda else widened(x)
    p, n = (it.to(x.dtype) if isinstance(it, Tensor) else it for it in (p, n))
    negative = n * x.clamp(max=-1e-6).expm1() + (0.5 - n) * x.masked_fill(x > 0, 0)
    return torch.where(x > 0, (p * x.relu() + 0.5) * x.relu(), negative).to(dtype)


_INFINITY = float("inf")
_GATES = frozenset(_native.gates())

# Each takes the input and every parameter. Gates take two inputs.
_TABLE: dict[str, Callable[..., Tensor]] = {
    "identity": torch.clone,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "relu2": lambda x: F.relu(x).square(),
    "relu6": F.relu6,
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "elu": F.elu,
    "selu": lambda x, alpha, gamma: torch.ops.aten.elu(x, alpha, gamma),
    "celu": F.celu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "swish": swish,
    "quick_gelu": lambda x: swish(x, 1.702),
    "softplus": lambda x, beta: F.softplus(x, beta, threshold=40),
    "mish": F.mish,
    "hard_sigmoid": lambda x, alpha, beta: _clamp(alpha * x + beta, 0, 1),
    "hard_swish": F.hardswish,
    "softsign": F.softsign,
    "thresholded_relu": lambda x, threshold: F.threshold(x, threshold, 0),
    "xielu": _xielu,
    "gelu_10": lambda x: F.gelu(x).clamp(max=10),
    "laplace": lambda x: torch.special.ndtr((x - 0.707107) / 0.282095),
    "sqrtsoftplus": lambda x: torch.where(
        x < -40, (x.clamp(max=0) / 2).exp(), F.softplus(x.clamp(min=-40), threshold=40).sqrt()
    ),
    "glu": lambda g, u: torch.sigmoid(g) * u,
    "bilinear": torch.mul,
    "reglu": lambda g, u: F.relu(g) * u,
    "geglu": lambda g, u: F.gelu(g) * u,
    "geglu_tanh": lambda g, u: F.gelu(g, approximate="tanh") * u,
    "swiglu": lambda g, u, beta: swish(g, beta) * u,
    "swiglu_gpt_oss": lambda g, u, limit: swish(_clamp(g, -_INFINITY, limit), 1.702) * (_clamp(u, -limit, limit) + 1),
    "swiglu_clamp_input": lambda g, u, limit: F.silu(_clamp(g, -_INFINITY, limit)) * _clamp(u, -limit, limit),
    "swiglu_clamp_output": lambda g, u, limit: _clamp(F.silu(g), -_INFINITY, limit) * _clamp(u, -limit, limit),
}


def autocasts_to_float32(native: _native.Function) -> bool:
    """Whether CUDA's autocast runs its form above in float32, as it does `softplus`, `pow` and `expm1`."""
    return native.name in ("softplus", "sqrtsoftplus", "relu2", "xielu")


def activation(x: Tensor, name: str, keys: str, values: Sequence[float]) -> Tensor:
    native = function(name, False, keys, *values)
    if native.name == "hard_sigmoid" and not native.given_parameters:
        return F.hardsigmoid(x)
    return with_parameters(x, native.name, native.parameters)


def with_parameters(x: Tensor, name: str, parameters: Mapping[str, float | Tensor]) -> Tensor:
    if name not in _TABLE and x.is_meta:
        return x.clone()
    if name not in _TABLE:
        raise TypeError(f"{name} runs only on dense floating-point tensors on the CPU, and not in forward mode")
    return _TABLE[name](x, **parameters)


def gated(gate: Tensor, value: Tensor, name: str, keys: str, values: Sequence[float]) -> Tensor:
    native = function(name, True, keys, *values)
    if native.name in _GATES:
        return _TABLE[native.name](gate, value, **native.parameters)
    return activation(gate, name, keys, values) * value


def halves(x: Tensor, dim: int, layout: str) -> tuple[Tensor, Tensor]:
    """Views of a packed tensor's gates and values."""
    width = halved(x, dim)[dim]
    if layout == "interleaved":
        first, second = torch.unflatten(x, dim, (width, 2)).unbind(dim + 1)
    else:
        first, second = x.narrow(dim, 0, width), x.narrow(dim, width, width)
    return (second, first) if layout == "value_first" else (first, second)


def joined(gate: Tensor, value: Tensor, dim: int, layout: str) -> Tensor:
    """The inverse of `halves`."""
    if layout == "interleaved":
        shape = (*gate.shape[:dim], 2 * gate.shape[dim], *gate.shape[dim + 1 :])
        return torch.stack((gate, value), dim + 1).reshape(shape)
    return torch.cat((value, gate) if layout == "value_first" else (gate, value), dim)


def slopes_along(x: Tensor, weight: Tensor, axis: int) -> Tensor:
    """`weight`, shaped to broadcast against `x`."""
    check_slopes(x, weight, axis)
    return weight.reshape([weight.numel() if index == axis else 1 for index in range(x.dim())])


def prelu(x: Tensor, weight: Tensor, axis: int) -> Tensor:
    slopes = slopes_along(x, weight, axis)
    return F.prelu(x, weight) if axis == 1 else torch.where(x > 0, x, slopes * x)
