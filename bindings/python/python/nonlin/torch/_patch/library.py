"""Code that nonlin knows by where it comes from, such as `nn.Linear.forward`, and that nobody may have replaced."""

import dis
import inspect
from functools import cache
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from torch import nn

from .assumptions import Assumptions
from .guards import Path, is_constant
from .install import Refusal, check_unedited, original_class


def origin(function: Any) -> str:
    """The Python module that defines it. A wrapper may copy `__module__`, but has its own globals."""
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    return str(getattr(function.__objclass__ if type(function) is MethodDescriptorType else function, "__module__", ""))


def is_from(function: Any, *packages: str) -> bool:
    return origin(function).partition(".")[0] in packages


@cache
def _dotted_globals(code: CodeType) -> list[list[str]]:
    """Names such as `torch.relu` that the code loads."""
    chains: list[list[str]] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            chains.append([instruction.argval])
            is_open = True
        elif is_open and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            is_open = False
    return [chain for chain in chains if len(chain) > 1]


def assume_torch_calls(assumptions: Assumptions, function: FunctionType) -> None:
    """Assumes that the functions of torch's that it calls are torch's own, and stay."""
    for first, *between, last in _dotted_globals(function.__code__):
        holder = function.__globals__.get(first)
        for name in between:
            holder = getattr(holder, name, None)
        if isinstance(holder, ModuleType) and holder.__name__.partition(".")[0] == "torch":
            called = getattr(holder, last, None)
            if callable(called) and not is_from(assumptions.attribute(holder, last), "torch"):
                raise Refusal(f"{holder.__name__}.{last} has been replaced")


def assume_method(assumptions: Assumptions, path: Path, name: str, package: str) -> None:
    """Assumes that a method of the module at `path` is the one that `package` ships."""
    kind = original_class(assumptions.module(path))
    method = assumptions.attribute(kind, name)
    if type(method) is not FunctionType or not is_from(method, package) or not is_from(inspect.unwrap(method), package):
        raise Refusal(f"{kind.__name__}.{name} has been replaced")
    assumptions.attribute(method, "__code__")
    assume_torch_calls(assumptions, inspect.unwrap(method))


def assume_class(assumptions: Assumptions, package: str) -> None:
    """Assumes that the root's methods are those that `package` ships, and that its settings stay."""
    module, of_every_module = assumptions.root, vars(nn.Module())
    for name, member in vars(original_class(module)).items():
        if callable(member) and not name.startswith("__"):
            assume_method(assumptions, (), name, package)
            if name != "forward":
                assumptions.unset[()].add(name)
                assumptions.inherited[()].add(name)
    for name, value in vars(module).items():
        if is_constant(value) and name not in of_every_module:
            assumptions.options[()][name,] = value


def assume_bypassed(assumptions: Assumptions, path: Path) -> None:
    """Assumes that calling the module at `path` does no more than its `forward`."""
    check_unedited(module := assumptions.module(path))
    for name in ("__call__", "_call_impl"):
        if origin(assumptions.attribute(type(module), name)) != nn.Module.__module__:
            raise Refusal(f"{'.'.join(path)} has its own {name}")
    assumptions.usual_lookup(path, "__getattribute__")
    assumptions.inherited[path].add("forward")
    assumptions.bypassed.add(path)
