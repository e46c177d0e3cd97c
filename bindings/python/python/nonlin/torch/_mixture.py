"""A learned mixture of activations, Σ wᵢ fᵢ(x)."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nonlin import _native
from nonlin._fit import with_table
from nonlin._mixture import Term, split_terms

from . import _batching, _equivalents, _kernels, _operators
from ._calls import flattened
from ._dispatch import Operator
from ._precision import widened

_MOST_TERMS = 64


def _spelled(activations: Sequence[Term]) -> str:
    """The terms as one string, which an operator's schema can hold."""
    terms = [(name, *flattened(dict(parameters))) for name, parameters in split_terms(activations)]
    return ";".join(":".join([f"{name}", keys, *(f"{value}" for value in values)]) for name, keys, values in terms)


@functools.lru_cache(maxsize=256)
def _terms(spelled: str) -> list[tuple[str, str, list[float]]]:
    parts = (term.split(":") for term in spelled.split(";") if term)
    return [(name, keys, [*map(float, values)]) for name, keys, *values in parts]


@functools.lru_cache(maxsize=256)
def _functions(spelled: str) -> list[_native.Function]:
    return [_kernels.function(name, False, keys, *values) for name, keys, values in _terms(spelled)]


def _kernel(x: Tensor, weights: Tensor, grad: Tensor | None, spelled: str) -> tuple[Tensor, list[float]]:
    out = torch.empty_like(x)
    dense = _kernels.laid_out_as(out, {"x": x} if grad is None else {"x": x, "grad": grad})
    addresses = dense[0].data_ptr(), 0 if grad is None else dense[1].data_ptr(), out.data_ptr()
    return out, _native.mixture_run(_functions(spelled), weights.tolist(), _kernels.extent(x), addresses)


def _backward_kernel(x: Tensor, weights: Tensor, grad: Tensor, spelled: str) -> tuple[Tensor, Tensor]:
    dx, sums = _kernel(x, weights, grad, spelled)
    return dx, weights.new_tensor(sums)


def _derivative(grad: Tensor, x: Tensor, weights: Tensor, spelled: str) -> tuple[Tensor, ...]:
    if not torch.is_grad_enabled():
        return _backward(x, weights, grad, spelled)
    # These gradients may be differentiated in turn, which each term's operators know how to do.
    wide, grad = widened(x), widened(grad)
    slopes = [_operators.activation_backward(wide, grad, *term) for term in _terms(spelled)]
    sums = [(_operators.activation(wide, *term).double() * grad).sum() for term in _terms(spelled)]
    return _weighted(slopes, weights).to(x.dtype), torch.stack(sums).to(weights.dtype)


def _weighted(terms: Sequence[Tensor], weights: Tensor) -> Tensor:
    return functools.reduce(torch.add, map(torch.mul, terms, widened(weights).unbind()))


def _equivalent(x: Tensor, weights: Tensor, spelled: str) -> Tensor:
    dtype = torch.result_type(x, 1.0)
    wide = widened(x.to(dtype))
    activation = _operators.activation if x.is_cuda else _equivalents.activation
    return _weighted([activation(wide, *term) for term in _terms(spelled)], weights).to(dtype)


_backward: Operator[tuple[Tensor, ...]] = Operator(
    "mixture_backward(Tensor x, Tensor weights, Tensor grad, str terms) -> (Tensor, Tensor)",
    kernel=_backward_kernel,
    fake=lambda x, weights, *_: (torch.empty_like(x), weights.new_empty(weights.shape)),
    batched=_batching.one_by_one,
)
_forward: Operator[Tensor] = Operator(
    "mixture(Tensor x, Tensor weights, str terms) -> Tensor",
    kernel=lambda x, weights, spelled: _kernel(x, weights, None, spelled)[0],
    fake=lambda x, *_: torch.empty_like(x),
    batched=_batching.learned,
    derivative=_derivative,
    equivalent=_equivalent,
)


def _checked(count: int, weights: Any) -> Tensor:
    if not 1 <= count <= _MOST_TERMS:
        raise ValueError(f"activations has {count} entries, expected 1 to {_MOST_TERMS}")
    if isinstance(weights, (list, tuple)) and any(isinstance(each, Tensor) for each in weights):
        weights = torch.stack([torch.as_tensor(each).reshape(()) for each in weights])
    elif not isinstance(weights, Tensor):
        weights = torch.tensor(weights, dtype=torch.float64)
    if weights.shape != (count,):
        raise ValueError(f"weights has shape {tuple(weights.shape)}, expected one for each of {count} activations")
    return weights  # type: ignore[no-any-return]


def mixture(activations: Sequence[Term], input: Tensor, weights: Tensor | Sequence[float]) -> Tensor:
    """Σ wᵢ fᵢ(input), in one pass. Each activation is a name, or a name and a dict of its parameters."""
    terms = split_terms(activations)
    return _forward(input, _checked(len(terms), weights), _spelled(terms))


class Mixture(nn.Module):
    """`mixture` with learned weights. They start as given, or equal with a sum of 1, and are not constrained."""

    def __init__(
        self,
        activations: Sequence[Term],
        weights: Sequence[float] | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.activations = [(with_table(name), parameters) for name, parameters in split_terms(activations)]
        self._spelled = _spelled(self.activations)
        count = len(_functions(self._spelled))
        self._initial = [1 / count for _ in range(count)] if weights is None else [float(each) for each in weights]
        _checked(count, self._initial)
        self.weight = nn.Parameter(torch.empty(count, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.copy_(self.weight.new_tensor(self._initial))

    def forward(self, input: Tensor) -> Tensor:
        return _forward(input, self.weight, self._spelled)

    def extra_repr(self) -> str:
        return ", ".join(map(repr, _functions(self._spelled)))


Mixture.__module__ = "nonlin.torch"
