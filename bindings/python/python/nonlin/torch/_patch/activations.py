"""Telling which activation a module computes from what it does, and replacing it."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from nonlin import _native
from nonlin._fit import KNOWN

from .._calls import activate
from .._kernels import function
from .._modules import Activation, Fitted
from . import rules
from .assumptions import Assumptions
from .guards import Guard
from .install import Refusal, original_class
from .sandbox import Unguardable
from .trace import _ACTIVATIONS, Step, replay, trace

# The two GELUs differ by 5e-4. Constants written to ten digits and torch's softplus threshold stay well inside this.
_TOLERANCE = 1e-8


@dataclass(frozen=True, slots=True)
class Identified:
    """An activation by nonlin's name and parameters."""

    name: str
    parameters: dict[str, Any]
    inplace: bool

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value:g}" for key, value in self.parameters.items())
        return f"{self.name}({options})" if options else self.name


@dataclass(frozen=True, slots=True)
class LoneActivation:
    activation: Identified
    guard: Guard
    method = "forward"
    arity = 1
    inside = ()

    def describe(self, module: nn.Module) -> str:
        return str(self.activation)

    def run(self, module: nn.Module, /, *args: Any) -> Tensor | None:
        found, (x,) = self.activation, args
        if rules.activation_gains(found.name, found.inplace, x) and self.guard(module):
            return activate(found.name, x, found.inplace, found.parameters)
        return None


@cache
def _probe() -> Tensor:
    """Dense where activations bend, and out to f32's limits, where a clamp would show."""
    near = torch.linspace(0, 24, 385, dtype=torch.float64, device="cpu")
    sizes = torch.cat((near, torch.logspace(-6, 38, 89, dtype=torch.float64, device="cpu")))
    return torch.cat((sizes, -sizes))


def _candidates(steps: Sequence[Step]) -> Iterator[tuple[str, dict[str, float]]]:
    """The steps' fitted activations, each built-in one with its defaults, and then with one of the steps' constants."""
    names = sorted(_native.activations(), key=lambda name: bool(function(name, False).parameters))
    arguments = tree_leaves([(step.args, step.kwargs) for step in steps])
    fitted = [arg for arg in arguments if isinstance(arg, str) and arg in KNOWN]
    yield from ((name, {}) for name in (*fitted, *names))
    for constant in dict.fromkeys(float(arg) for arg in arguments if type(arg) in (int, float)):
        yield from ((name, {key: constant}) for name in names for key in function(name, False).parameters)


def identify_steps(steps: Sequence[Step], source: int, result: int) -> Identified:
    """The activation that element-wise steps compute from the value `source`."""
    x = _probe().clone()
    try:
        y = replay(steps, {}, {source: x})[result]
    except Exception as error:
        raise Refusal("it is not a function of one tensor") from error
    if y.shape == x.shape and (y is x or torch.equal(x, _probe())):
        for name, parameters in _candidates(steps):
            try:
                ours = activate(name, _probe(), False, parameters)
            except ValueError:
                continue
            if torch.allclose(y, ours, rtol=_TOLERANCE, atol=_TOLERANCE):
                return Identified(name, parameters, y is x)
    raise Refusal("it equals none of nonlin's activations on the probe")


def identify(module: nn.Module) -> tuple[Identified, Assumptions]:
    """The activation that a module computes, patched or not, and for how long. It is not called. Raises `Refusal`."""
    if module._modules or module._parameters:
        raise Refusal("it has parameters or children")
    traced = trace(module)
    return identify_steps(traced.steps, 0, traced.result), traced.assumptions


def try_identify(module: Any) -> Identified | None:
    try:
        return identify(module)[0]
    except Refusal:
        return None


def is_filed_as_activation(module: nn.Module) -> bool:
    """Only decides whether a module that was not identified is worth a line in the report."""
    return not module._modules and "activation" in original_class(module).__module__


def code_names(function: Any) -> tuple[str, ...]:
    """The globals and attributes that a function names, under any decorators."""
    return getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ())


def mentions_activation(module: nn.Module) -> bool:
    """Whether its code names an activation, or it holds one as a function. This too only decides about the report."""
    held = (it.__name__ for it in vars(module).values() if inspect.isroutine(it))
    return not _ACTIVATIONS.isdisjoint((*code_names(original_class(module).forward), *held))


def replacement(module: nn.Module) -> LoneActivation | None:
    """None if `module` is no activation, or is nonlin's already."""
    if module._modules or isinstance(module, (Activation, Fitted)) or type(module).__module__.startswith("nonlin."):
        return None
    try:
        found, assumptions = identify(module)
    except Refusal as refusal:
        may_be_one = isinstance(refusal, Unguardable) and not module._buffers
        if may_be_one or is_filed_as_activation(module) or mentions_activation(module):
            raise
        return None
    if found.name == "identity":
        return None
    if found.name in rules.MEMORY_BOUND:
        raise Refusal(f"torch's {found.name} already runs at the speed of memory")
    return LoneActivation(found, assumptions.guard())
