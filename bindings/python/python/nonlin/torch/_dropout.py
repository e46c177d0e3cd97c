"""Alpha dropout on tensors, and SELU's whole recipe as a layer."""

import math
import operator
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.autograd import forward_ad
from torch.nn import functional as F

from nonlin import _native

from . import _batching
from ._direct import is_plain
from ._dispatch import Operator, lacks_kernel
from ._kernels import extent, function, held, row_major
from ._modules import MODULES
from ._precision import widened
from ._seeds import plain_seed, seed_tensor
from .init import weights_

_SELU_FLOOR = -math.prod(function("selu", False).parameters.values())


def _kernel(x: Tensor, seed: int, p: float, is_backward: bool) -> Tensor:
    x = row_major(held(x))
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    _native.alpha_dropout_run(p, seed, is_backward, extent(x), x.data_ptr(), out.data_ptr())
    return out


def _as_tensor(seed: int) -> Tensor:
    """The same 64 bits, signed."""
    return torch.tensor(seed - 2**64 if seed >= 2**63 else seed, dtype=torch.int64, device="cpu")


# The seed is a tensor, so that a compiled graph draws it afresh on each run. The backward pass is linear, and so
# is its own derivative.
_operator: Operator[Tensor] = Operator(
    "alpha_dropout(Tensor x, Tensor seed, float p, bool is_backward) -> Tensor",
    kernel=lambda x, seed, *rest: _kernel(x, seed.item() % 2**64, *rest),
    fake=lambda x, *_: x.new_empty(x.shape),
    batched=_batching.one_by_one,
    derivative=lambda grad, seed, p, _: (_operator(grad, seed, p, True), None),
    first_saved=1,
    later_dtypes={torch.int64},
)


class _Eager(torch.autograd.function._SingleLevelFunction):
    """The operator for a plain tensor, without the cost of a tensor for the seed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: int, p: float, is_backward: bool) -> Tensor:
        ctx.mask = seed, p
        return _kernel(x, seed, p, is_backward)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (seed, p) = grads, ctx.mask
        dx = _plain(grad, seed, p, True) if is_plain(grad) else _operator(grad, _as_tensor(seed), p, True)
        return dx, None, None, None


_record: Any = _Eager.apply  # type: ignore[attr-defined]


def _plain(x: Tensor, seed: int, p: float, is_backward: bool) -> Tensor:
    y: Tensor = (_record if x.requires_grad and is_grad_enabled() else _kernel)(x, seed, p, is_backward)
    return y


def _in_torch(x: Tensor, p: float) -> Tensor:
    """Torch's, but in at least f32. That multiplies a dropped element by zero, which leaves NaN of an infinity."""
    y = F.alpha_dropout(widened(x), p, True)
    dropped = _SELU_FLOOR * math.sqrt((1 - p) / (1 + p * _SELU_FLOOR**2))
    return y.masked_fill(y.isnan().logical_and(x.isinf()), dropped).to(x.dtype)


def _not_plain(x: Tensor, seed: int | None, p: float) -> Tensor:
    if isinstance(x, Tensor) and not x.is_floating_point():
        raise TypeError(f"input has dtype {x.dtype}, expected a floating-point type")
    if seed is None:
        if not isinstance(x, Tensor):
            return F.alpha_dropout(x, p, True)
        if lacks_kernel(x) or forward_ad._current_level >= 0:
            return _in_torch(x, p)
        return _operator(x, seed_tensor(), p, False)
    if not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"`seed` is {seed}, expected an integer from 0 to 2**64 - 1")
    if x.is_meta:
        return F.alpha_dropout(x, p, True)
    # Only the kernel knows the seed's mask.
    return _operator(x.cpu(), _as_tensor(operator.index(seed)), p, False).to(x.device)


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"`p` of alpha_dropout is {p}, expected a probability from 0 to 1")


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool | None = None, inplace: bool = False, *, seed: int | None = None
) -> Tensor:
    """Drops each element with probability `p`, keeping a mean of 0 and a variance of 1. No mask is stored.

    As in torch, it does nothing unless `training`, which a `seed` implies. With no `seed`, torch's generator gives one.
    """
    _check_probability(p)
    if p == 0 or not (seed is not None if training is None else training):
        return input
    if is_plain(input):
        y = _plain(input, plain_seed() if seed is None else seed, p, False)
    else:
        y = _not_plain(input, seed, float(p))
    return input.copy_(y) if inplace else y


class AlphaDropout(nn.AlphaDropout):
    """`torch.nn.AlphaDropout` on nonlin's kernel."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        _check_probability(p)
        super().__init__(p, inplace)

    def forward(self, input: Tensor) -> Tensor:
        # Torch's module ignores `inplace` too, so models set it where autograd still needs the input.
        return alpha_dropout(input, self.p, self.training)


class SELULayer(nn.Module):
    """A self-normalising layer: LeCun-normal weights, a zero bias, SELU, and alpha dropout with probability `p`.

    A stack of them keeps inputs of mean 0 and variance 1 that way, so standardise the first one's.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        p: float = 0.05,
        *,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.linear = _LeCunLinear(in_features, out_features, bias, device, dtype)
        self.activation = MODULES["SELU"]()
        self.dropout = AlphaDropout(p)

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.dropout(self.activation(self.linear(input)))
        return output


class _LeCunLinear(nn.Linear):
    """Keeps the recipe when every module of a model is reset in turn."""

    def reset_parameters(self) -> None:
        weights_(self.weight, "lecun")
        if self.bias is not None:
            nn.init.zeros_(self.bias)
