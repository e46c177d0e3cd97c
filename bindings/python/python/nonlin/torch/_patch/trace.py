"""Reading what a method does, by running it in a sandbox, on stand-ins for its module and its input.

The input has no values and no shape to branch on. No child runs and no hook fires. So a method that gets through does
just the recorded steps, for as long as all that it read stays the same.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, partialmethod
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .assumptions import Assumptions
from .guards import ABSENT, ITSELF, Path, is_constant
from .install import Refusal, original_class
from .library import assume_bypassed, is_from
from .sandbox import StandIn, Unguardable, View, wrapped

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "truediv", "rdiv", "neg", "pow", "square", "exp", "erf"}
_ACTIVATIONS = {"sigmoid", "tanh", "relu", "relu6", "hardtanh", "leaky_relu", "elu", "selu", "celu", "gelu", "silu"}
_ACTIVATIONS |= {"softplus", "mish", "hardsigmoid", "hardswish", "softsign", "activation.default"}
_OPERATORS = [f"__{form}{name}__" for name in ("add", "sub", "mul", "truediv", "pow") for form in ("", "r", "i")]
# A copy of the model has the same object, so a guard can hold it.
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodDescriptorType)
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_HALVES = {"chunks": 2, "dim": -1}
# The number of a symbol that stands for a weight. Only its dtype may be read, as T5 does.
_WEIGHT = -1


@dataclass(frozen=True, slots=True)
class Value:
    """The result of the step with this number. The input is 0."""

    number: int


@dataclass(frozen=True, slots=True)
class Step:
    """A call of an element-wise function, of `half`, or of the child at a path."""

    number: int
    target: Callable[..., Any] | Path
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    def inputs(self) -> list[int]:
        return [arg.number for arg in self.args if isinstance(arg, Value)]

    def run(self, modules: dict[Path, Any], values: dict[int, Any]) -> Any:
        call = modules[self.target] if isinstance(self.target, tuple) else self.target
        return call(*[values[arg.number] if isinstance(arg, Value) else arg for arg in self.args], **self.kwargs)


def half(x: Tensor, index: int) -> Tensor:
    return x.chunk(2, -1)[index]


def replay(steps: Sequence[Step], modules: dict[Path, Any], values: dict[int, Tensor]) -> dict[int, Tensor]:
    for step in steps:
        values[step.number] = step.run(modules, values)
    return values


class Trace:
    """The steps of one method. With `inline`, children that have children are opened too."""

    def __init__(self, assumptions: Assumptions, method: str, inline: bool, dtype: torch.dtype) -> None:
        self.assumptions, self.inline, self.dtype = assumptions, inline, dtype
        self.module = assumptions.module
        self.steps: list[Step] = []
        self.read_dtype = False
        try:
            result = self._open((), method, _Symbol.numbered(self, 0))
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"its {method} does not run on one tensor alone ({type(error).__name__})") from error
        if type(result) is not _Symbol or result.number == _WEIGHT:
            raise Refusal(f"its {method} does not return one tensor")
        self.result = result.number

    def _open(self, path: Path, method: str, *args: Any) -> Any:
        kind = original_class(self.module(path))
        if type(inspect.getattr_static(kind, method)) is not FunctionType:
            raise Refusal(f"{kind.__name__}.{method} is not an ordinary method")
        function = wrapped(self.assumptions, self.assumptions.attribute(kind, method), method)
        return function(_module_stand_in(self, path), *args)

    def call(self, path: Path, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        child = self.module(path)
        if (child._modules or isinstance(child, nn.RNNBase)) and not is_linear(child):
            if self.inline and not kwargs:
                assume_bypassed(self.assumptions, path)
                return self._open(path, "forward", *args)
            # It may return a tuple, and any code but a sequence's may branch on that.
            if original_class(self.module(())).forward is not nn.Sequential.forward:
                raise Refusal(f"it calls {'.'.join(path)}, which is not a single layer")
        return self.record(path, args, kwargs)

    def record(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        others = [arg for arg in args if type(arg) is not _Symbol or arg.number == _WEIGHT]
        if not all(map(is_constant, tree_leaves((others, kwargs)))):
            raise Refusal("it uses more than its input and constants")
        values = tuple(Value(arg.number) if type(arg) is _Symbol else arg for arg in args)
        self.steps.append(Step(len(self.steps) + 1, target, values, kwargs))
        return _Symbol.numbered(self, len(self.steps))


def trace(module: nn.Module, method: str = "forward", *, inline: bool = False) -> Trace:
    assumptions = Assumptions(module)
    first = Trace(assumptions, method, inline, _DTYPES[0])
    for dtype in _DTYPES[1:] if first.read_dtype else ():
        other = Trace(assumptions, method, inline, dtype)
        if (other.steps, other.result) != (first.steps, first.result):
            raise Refusal("what it computes depends on the dtype")
    return first


def is_conv1d(module: nn.Module) -> bool:
    """Hugging Face's linear layer with weights [in, out]."""
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")


def is_linear(module: nn.Module) -> bool:
    """True also of wrapped and quantised layers."""
    return hasattr(module, "in_features") or is_conv1d(module)


class _Symbol(Tensor):
    """Stands in for a tensor. Its methods are looked up on `Tensor` in the sandbox, since they too can be replaced."""

    owner: Trace
    number: int

    @staticmethod
    def numbered(trace: Trace, number: int) -> "_Symbol":
        symbol = torch.empty(0, device="meta").as_subclass(_Symbol)
        vars(symbol).update(owner=trace, number=number)
        return symbol

    def __getattribute__(self, name: str) -> Any:
        member = inspect.getattr_static(Tensor, name, None)
        if name in ("owner", "number") or name.startswith("__") or type(member) is GetSetDescriptorType:
            return super().__getattribute__(name)
        if not callable(member):
            raise Refusal(f"it uses `{name}`")
        return partial(_call_method, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise Unguardable(f"it sets a tensor's `{name}`")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        symbol = next((arg for arg in args if type(arg) is _Symbol), None)
        if symbol is not None:
            trace, kwargs = symbol.owner, kwargs or {}
            if name == "dtype":
                trace.read_dtype = True
                return trace.dtype
            if type(func) is FunctionType and not is_from(func, "torch"):
                raise Unguardable("it calls a function of torch's that has been replaced")
            if name == "chunk" and dict(zip(("chunks", "dim"), args[1:], strict=False)) | kwargs == _HALVES:
                return tuple(trace.record(half, (symbol, index), {}) for index in range(2))
            if name in _ARITHMETIC or name in _ACTIVATIONS:
                return trace.record(func, args, kwargs)
        raise Refusal(f"it uses `{name}`")


def _call_method(symbol: _Symbol, name: str, /, *args: Any, **kwargs: Any) -> Any:
    assumptions = symbol.owner.assumptions
    return wrapped(assumptions, assumptions.attribute(Tensor, name), f"Tensor.{name}")(symbol, *args, **kwargs)


for _name in (*_OPERATORS, "__neg__"):
    setattr(_Symbol, _name, partialmethod(_call_method, _name))


class _Part(View):
    """The module at `path`, or what a chain of its attributes leads to, such as its config."""

    def __init__(self, trace: Trace, target: Any, path: Path, names: Path) -> None:
        super().__init__(trace.assumptions, target, ".".join(("self", *path, *names)))
        self.trace, self.path, self.names = trace, path, names
        self.options = trace.assumptions.options[path]

    def read(self, name: str) -> Any:
        target, names, label = self.target, (*self.names, name), f"{self.label}.{name}"
        if names == ("__class__",):
            # Patching changes the class, so only what is read from it is guarded.
            return StandIn(_Part(self.trace, type(target), self.path, names))
        value = getattr(target, name, ABSENT)
        if isinstance(value, nn.Module) and not self.names and target._modules.get(name) is value:
            self.assumptions.registered(self.path, name)
            return _module_stand_in(self.trace, (*self.path, name))
        if value is self.trace.module(self.path):
            self.options[names] = ITSELF
            return _module_stand_in(self.trace, self.path)
        if is_constant(value) or isinstance(value, _SHARED):
            self.options[names] = value
            return wrapped(self.assumptions, value, label)
        if names == ("weight",) and isinstance(value, Tensor) and is_linear(target):
            return _Symbol.numbered(self.trace, _WEIGHT)
        if type(value) is not MethodType:
            self.options[(*names, "__class__")] = value.__class__
        return StandIn(_Part(self.trace, value, self.path, names))

    def getter(self, name: str) -> Any:
        if not self.names:
            self.assumptions.inherited[self.path].add(name)
        return super().getter(name)

    def keywords(self) -> dict[str, Any]:
        self.options[(*self.names, "keywords")] = keywords = dict(self.target.keywords)
        return keywords

    def truth(self) -> bool:
        if self.names or not isinstance(self.target, nn.Sequential | nn.ModuleList | nn.ModuleDict):
            return super().truth()
        self.assumptions.looped.add(self.path)
        return bool(self.target)

    def items(self) -> Iterator[Any]:
        loops = nn.Sequential.__iter__, nn.ModuleList.__iter__
        if self.names or self.assumptions.attribute(original_class(self.target), "__iter__") not in loops:
            return super().items()
        self.assumptions.inherited[self.path].add("__iter__")
        self.assumptions.looped.add(self.path)
        return (_module_stand_in(self.trace, (*self.path, name)) for name in self.target._modules)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return super().call(args, kwargs) if self.names else self.trace.call(self.path, args, kwargs)


def _module_stand_in(trace: Trace, path: Path) -> StandIn:
    return StandIn(_Part(trace, trace.module(path), path, ()))
