"""The experts of Hugging Face's Mixtral, Qwen3-MoE and gpt-oss. Routers are left alone, so no choice changes."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling

from nonlin import _native

from .._block_kernels import _described
from .._calls import native_function
from .._checkpoints import is_checkpointed
from .._direct import is_plain
from .._hooks import has_global_hooks
from .._kernels import DTYPES, held
from . import rules
from .activations import Identified, identify
from .assumptions import Assumptions
from .guards import Guard, Path
from .install import Refusal, original_class
from .library import assume_bypassed, assume_class, is_from

_LIKE_MIXTRAL = (
    "transformers.models.mixtral.modeling_mixtral.MixtralExperts",
    "transformers.models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeExperts",
)
_GPT_OSS = "transformers.models.gpt_oss.modeling_gpt_oss.GptOssExperts"
_GPT_OSS_ALPHA = 1.702
_ACTIVATION = ("act_fn",)
_WEIGHTS, _BIASES = ("gate_up_proj", "down_proj"), ("gate_up_proj_bias", "down_proj_bias")
# A matrix of the first expert, and the elements from there to the next one's.
Stacked = tuple[tuple[int, ...], int] | None


def _part(stack: Tensor, rows: int, columns: int, strides: tuple[int, int], offset: int = 0) -> Stacked:
    return (stack.data_ptr() + offset * stack.itemsize, DTYPES[stack.dtype], rows, columns, *strides), stack.stride(0)


def _mixtral(width: int, gate_up: Tensor, down: Tensor) -> list[Stacked] | None:
    """Both are [out, in], with the gates' rows first."""
    count, hidden, (across, along) = len(down), down.shape[-1], gate_up.stride()[-2:]
    if (gate_up.shape, down.shape) != ((count, 2 * hidden, width), (count, width, hidden)):
        return None
    gate, up = (_part(gate_up, hidden, width, (across, along), half * hidden * across) for half in (0, 1))
    return [up, _part(down, width, hidden, (down.stride(1), down.stride(2))), gate, None, None, None]


def _gpt_oss(
    width: int, gate_up: Tensor, down: Tensor, gate_up_bias: Tensor, down_bias: Tensor
) -> list[Stacked] | None:
    """Both are [in, out], with the gates in the even columns."""
    count, hidden, (across, along) = len(down), down.shape[-2], gate_up.stride()[-2:]
    expected = (count, width, 2 * hidden), (count, hidden, width), (count, 2 * hidden), (count, width)
    if (gate_up.shape, down.shape, gate_up_bias.shape, down_bias.shape) != expected:
        return None
    step = gate_up_bias.stride(1)
    gate, up = (_part(gate_up, hidden, width, (2 * along, across), half * along) for half in (0, 1))
    gate_bias, up_bias = (_part(gate_up_bias, 1, hidden, (0, 2 * step), half * step) for half in (0, 1))
    down_parts = (
        _part(down, width, hidden, (down.stride(2), down.stride(1))),
        _part(down_bias, 1, width, (0, down_bias.stride(1))),
    )
    return [up, down_parts[0], gate, up_bias, gate_bias, down_parts[1]]


def _has_shipped_implementation(module: nn.Module) -> bool:
    """The config names a function in a registry, where users may put their own."""
    registry = getattr(sys.modules.get("transformers.integrations.moe"), "ALL_EXPERTS_FUNCTIONS", {})
    function = registry.get(getattr(getattr(module, "config", None), "_experts_implementation", None))
    return function is None or is_from(function, "transformers")


@dataclass(frozen=True, slots=True)
class Experts:
    gate: Identified
    guard: Guard
    # Mixtral's activation module. gpt-oss has none.
    inside: tuple[Path, ...]
    method = "forward"
    arity = 3

    def describe(self, module: nn.Module) -> str:
        return f"experts, gated by {self.gate} (without gradients)"

    def run(self, module: nn.Module, /, *args: Any) -> Tensor | None:
        x, chosen, shares = args
        if is_dynamo_compiling() or _is_tracing() or has_global_hooks() or not is_plain(x) or x.dim() != 2:
            return None
        names = _WEIGHTS if self.inside else _WEIGHTS + _BIASES
        weights: list[Any] = [module._parameters.get(name) for name in names]
        if not (
            rules.dtype_gains(x.dtype) and all(is_plain(each, (x.dtype,)) for each in weights) and is_plain(shares)
        ):
            return None
        if torch.is_grad_enabled() and any(each.requires_grad for each in (x, shares, *weights)):
            return None
        if (
            not is_plain(chosen, (torch.int64, torch.int32))
            or chosen.shape != shares.shape
            or chosen.shape[:-1] != x.shape[:1]
        ):
            return None
        if weights[0].dim() != 3 or weights[1].dim() != 3 or is_checkpointed():
            return None
        if not (self.guard(module) and _has_shipped_implementation(module)):
            return None
        x, *weights = map(held, (x, *weights))
        stacked, experts = (_mixtral if self.inside else _gpt_oss)(x.shape[1], *weights), chosen.flatten().tolist()
        # A place past the last expert marks one that another rank holds.
        if stacked is None or not 0 <= min(experts) <= max(experts) < len(weights[0]):
            return None
        y: Tensor = x.new_empty(x.shape)
        routes = experts, shares.flatten().tolist()
        ends = _described(x), _described(y)
        function = native_function(self.gate.name, True, self.gate.parameters)
        _native.stacked_experts_run(function, (len(weights[0]), stacked), routes, torch.get_num_threads(), ends)
        return y


def _check_on_probe(module: Any, found: Experts) -> None:
    """Another release of the class may lay its weights out, or take its routes, in another way."""
    stack = module.gate_up_proj
    width, generator = stack.shape[2 if found.inside else 1], torch.Generator().manual_seed(0)
    x = torch.randn(2, width, generator=generator, device="cpu", dtype=torch.float32).to(stack.dtype)
    routes = torch.tensor([[0, len(stack) - 1]] * 2, device="cpu"), x.new_tensor([[0.25, 0.75], [1.0, 0.5]])
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        if (ours := found.run(module, x, *routes)) is None:
            raise Refusal("its weights, its type or its gate are not ones that nonlin's experts take")
        try:
            theirs = original_class(module).forward(module, x, *routes)
        except Exception as error:
            raise Refusal("its own code does not run on the probe") from error
    if not (ours.float() - theirs).norm() <= max(1e-4, 8 * torch.finfo(x.dtype).eps) * theirs.float().norm():
        raise Refusal("it differs from nonlin's experts on the probe")


def replacement(module: Any) -> Experts | None:
    kind = original_class(module)
    name = f"{kind.__module__}.{kind.__qualname__}"
    if name not in (*_LIKE_MIXTRAL, _GPT_OSS) or not isinstance(getattr(module, "gate_up_proj", None), Tensor):
        return None
    assume_class(assumptions := Assumptions(module), "transformers")
    for parameter in _WEIGHTS + _BIASES:
        assumptions.registered((), parameter)
    if name == _GPT_OSS:
        if getattr(module, "alpha", None) != _GPT_OSS_ALPHA or not 0 < module.limit < torch.inf:
            raise Refusal(f"nonlin's gpt-oss gate has an alpha of {_GPT_OSS_ALPHA} and a finite limit")
        found = Experts(Identified("swiglu_gpt_oss", {"limit": module.limit}, False), assumptions.guard(), ())
    else:
        gate, of_gate = identify(module.act_fn)
        assumptions.include(of_gate, _ACTIVATION)
        assumptions.registered((), *_ACTIVATION)
        assume_bypassed(assumptions, _ACTIVATION)
        found = Experts(gate, assumptions.guard(), (_ACTIVATION,))
    _check_on_probe(module, found)
    return found
