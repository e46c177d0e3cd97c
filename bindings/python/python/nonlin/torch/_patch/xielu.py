"""Hugging Face's xIELU. It has parameters, so tracing cannot identify it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._direct import is_plain
from .._xielu import CONSTANTS, from_raw, is_usual
from . import rules
from .assumptions import Assumptions
from .guards import Guard
from .install import Refusal, original_class
from .library import assume_class

_PROBE_ELEMENTS = 1 << 14


@dataclass(frozen=True, slots=True)
class Xielu:
    guard: Guard
    method = "forward"
    arity = 1
    inside = ()

    def describe(self, module: nn.Module) -> str:
        return "xielu"

    def run(self, module: Any, /, *args: Any) -> Tensor | None:
        (x,) = args
        if not rules.activation_gains("xielu", False, x) or not self.guard(module):
            return None
        raw = module.alpha_p, module.alpha_n
        # The original's result takes the wider of its input's and its parameters' types.
        if not all(is_plain(each) and each.shape == (1,) and torch.result_type(x, each) == x.dtype for each in raw):
            return None
        return from_raw(x, *raw) if all(is_usual(name, getattr(module, name)) for name in CONSTANTS) else None


def replacement(module: Any) -> Xielu | None:
    kind = original_class(module)
    if f"{kind.__module__}.{kind.__qualname__}" != "transformers.activations.XIELUActivation":
        return None
    assume_class(assumptions := Assumptions(module), "transformers")
    found = Xielu(assumptions.guard())
    x = torch.linspace(-20, 20, _PROBE_ELEMENTS, dtype=torch.float32, device="cpu")
    with torch.no_grad():
        ours, tolerance = found.run(module, x), 8 * torch.finfo(module.alpha_p.dtype).eps
        if ours is None or not torch.allclose(ours, kind.forward(module, x), tolerance, tolerance):
            raise Refusal("it is not on the CPU in 32 bits or fewer, or differs from nonlin's xielu on the probe")
    return found
