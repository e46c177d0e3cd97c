"""Running the user's code so that all that it reads is noted, and nothing that it does has an effect.

A function runs as a copy whose globals, closure and defaults are constants or stand-ins. What is read from a stand-in
is again one of the two, and becomes a guard. Whatever cannot be guarded is refused before it happens.
"""

import dis
import inspect
import sys
from collections.abc import Iterator
from functools import cache, partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType
from typing import Any, NoReturn, cast

import numpy as np
from torch import Tensor, nn
from torch.autograd import Function

from .assumptions import Assumptions
from .guards import ABSENT, is_constant
from .install import Refusal
from .library import assume_torch_calls, is_from, origin

_PURE_BUILTINS = (abs, all, any, bool, dict, enumerate, float, getattr, hasattr, int, len, list, max, min, pow, range)
_PURE_BUILTINS += (reversed, round, str, sum, tuple, zip)  # type: ignore[assignment]
_PURE_OPERATORS = ("add", "sub", "mul", "truediv", "neg", "pow")
# Given a tensor, each function that these define only calls its `__torch_function__`.
_TENSOR_CODE = {"torch", "torch._C._nn", "torch._C._special", "torch.nn.functional", "torch._tensor"}
_TENSOR_CODE |= {"torch._C", "torch._ops.aten", "torch.functional", "nonlin.torch._calls", "nonlin.torch._functions"}
_OUT_OF_SIGHT = {
    "STORE_GLOBAL": "sets a global",
    "DELETE_GLOBAL": "deletes a global",
    "IMPORT_NAME": "has an `import`, which can move to the top of its file",
    "PUSH_EXC_INFO": "has a `try` or a `with`",
    "SETUP_FINALLY": "has a `try` or a `with`",
    "MATCH_MAPPING": "matches a mapping",
    "MATCH_SEQUENCE": "matches a sequence",
}


class Unguardable(Refusal):
    """The code has an effect, or reads something whose changes cannot be noticed."""


@cache
def _out_of_sight(code: CodeType, closure: tuple[str, ...]) -> str | None:
    """What the code may do that no stand-in would notice."""
    previous = ""
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name in _OUT_OF_SIGHT:
            return _OUT_OF_SIGHT[name]
        if name in ("STORE_DEREF", "DELETE_DEREF") and instruction.argval in closure:
            return f"sets the outer variable `{instruction.argval}`"
        if name == "IS_OP" and previous != "LOAD_CONST":
            return "has `is` between two variables; use `==` for numbers and strings, or decide in `__init__`"
        previous = name
    inner = (_out_of_sight(it, closure) for it in code.co_consts if isinstance(it, CodeType))
    return next(filter(None, inner), None)


class StandIn:
    """What the code gets in an object's place. Any operation that is not here raises a `TypeError`."""

    def __init__(self, view: "View") -> None:
        object.__setattr__(self, "view", view)

    def __getattribute__(self, name: str) -> Any:
        return view_of(self).attribute(name)

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise Unguardable(f"it sets `{view_of(self).label}.{name}`")

    __delattr__ = __setattr__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return view_of(self).call(args, kwargs)

    def __bool__(self) -> bool:
        return view_of(self).truth()

    def __iter__(self) -> Iterator[Any]:
        return view_of(self).items()

    def __eq__(self, other: object) -> bool:
        return False if other is None else view_of(self).refuse("compares")

    def __repr__(self) -> str:
        view_of(self).refuse("prints")


def view_of(stand_in: StandIn) -> "View":
    view: View = object.__getattribute__(stand_in, "view")
    return view


def wrapped(assumptions: Assumptions, value: Any, label: str) -> Any:
    """What the code gets for a value that it read from outside its module."""
    if is_constant(value) or any(value is builtin for builtin in _PURE_BUILTINS):
        return value
    return _is_instance if value is isinstance else StandIn(View(assumptions, value, label))


class View:
    """The object behind a stand-in. `label` is the code's name for it."""

    def __init__(self, assumptions: Assumptions, target: Any, label: str) -> None:
        self.assumptions, self.target, self.label = assumptions, target, label
        if hasattr(type(target), "__len__") and not isinstance(target, type | tuple | nn.Module):
            kind = type(target).__name__
            raise Unguardable(f"it reads `{label}`, a {kind} that can change unseen; use a plain attribute or global")

    def refuse(self, verb: str) -> NoReturn:
        raise Unguardable(f"it {verb} `{self.label}`, which is not a constant")

    def attribute(self, name: str) -> Any:
        kind = type(self.target)
        if type(inspect.getattr_static(kind, name, None)) is property:
            return wrapped(self.assumptions, self.getter(name), f"{self.label}.{name}")(StandIn(self))
        if (value := self.read(name)) is ABSENT:
            raise AttributeError(name)
        return value

    def read(self, name: str) -> Any:
        return wrapped(self.assumptions, self.assumptions.attribute(self.target, name), f"{self.label}.{name}")

    def getter(self, name: str) -> Any:
        """That of a property."""
        return self.assumptions.attribute(type(self.target), name).fget

    def keywords(self) -> dict[str, Any]:
        """Those of a `partial`."""
        return dict(self.assumptions.attribute(self.target, "keywords"))

    def truth(self) -> bool:
        kind = type(self.target)
        return self.refuse("tests") if hasattr(kind, "__bool__") or hasattr(kind, "__len__") else True

    def items(self) -> Iterator[Any]:
        self.refuse("loops over")

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target, kind = self.target, type(self.target)
        owner = target.__self__ if kind in (MethodType, BuiltinFunctionType) else None
        if isinstance(owner, type) and issubclass(owner, Function):
            raise Refusal("it has its own gradient")
        if kind is MethodType:
            return self.attribute("__func__")(self.attribute("__self__"), *args, **kwargs)
        if kind is partial:
            given, keywords = self.attribute("args"), self.keywords()
            if type(given) is not tuple or not is_constant(tuple(keywords.values())):
                self.refuse("has a `partial` with an argument in")
            return self.attribute("func")(*given, *args, **keywords | kwargs)
        if _is_tensor_code(target, (*args, *kwargs.values())):
            if kind is FunctionType:
                assume_torch_calls(self.assumptions, target)
            return target(*args, **kwargs)
        if _is_arithmetic(target) or origin(target) == "nonlin.torch._modules":
            return target(*args, **kwargs)
        label = self.label.removesuffix(".__func__").removesuffix(".__call__")
        refusal = Unguardable(f"it calls `{label}`, which may have an effect or give another result next time")
        if kind is not FunctionType:
            if isinstance(target, nn.Module | type) or type(kind.__call__) is not FunctionType:
                raise refusal
            return self.attribute("__call__")(*args, **kwargs)
        try:
            return _sandboxed(self.assumptions, target, args)(*args, **kwargs)
        except Unguardable as cause:
            # The insides of a library are of no use to its user.
            raise (refusal if is_from(target, "torch", "numpy", *sys.stdlib_module_names) else cause) from None


def _is_tensor_code(function: Any, arguments: tuple[Any, ...]) -> bool:
    if type(function) is BuiltinFunctionType and origin(function) == "torch._C":
        return False
    # `torch.is_tensor` and its like are ordinary Python.
    is_ordinary = type(function) is FunctionType and origin(function) == "torch"
    return (
        origin(function) in _TENSOR_CODE and not is_ordinary and any(issubclass(type(it), Tensor) for it in arguments)
    )


def _is_arithmetic(function: Any) -> bool:
    if type(function) is not BuiltinFunctionType:
        return type(function) is np.ufunc
    return origin(function) == "math" or (origin(function) == "_operator" and function.__name__ in _PURE_OPERATORS)


def _target(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_target, value))
    return view_of(value).target if type(value) is StandIn else value


def _is_instance(value: Any, classes: Any) -> bool:
    # Whatever gave out the stand-in has guarded its object's class.
    return isinstance(_target(value), _target(classes))


class _Parent(View):
    """What `super` gives: the methods of the classes after `kind`."""

    def __init__(self, kind: type, instance: StandIn) -> None:
        view = view_of(instance)
        classes = type(view.target).__mro__
        super().__init__(view.assumptions, classes[classes.index(kind) + 1 :], "super()")
        self.instance = instance

    def read(self, name: str) -> Any:
        members = (self.assumptions.member(kind, name) for kind in self.target)
        if type(method := next((it for it in members if it is not ABSENT), None)) is not FunctionType:
            self.refuse(f"reads `{name}` from")
        return partial(wrapped(self.assumptions, method, f"super().{name}"), self.instance)


class _Globals(dict[str, Any]):
    def __init__(self, assumptions: Assumptions, function: FunctionType, args: tuple[Any, ...]) -> None:
        super().__init__(__builtins__={})
        self.assumptions, self.function, self.args = assumptions, function, args

    def __missing__(self, name: str) -> Any:
        value = self.assumptions.entry(self.function.__globals__, name)
        if value is ABSENT and (value := self.assumptions.entry(cast(Any, self.function).__builtins__, name)) is ABSENT:
            raise KeyError(name)
        return self.parent if value is super else wrapped(self.assumptions, value, name)

    def parent(self, *given: Any) -> StandIn:
        if not given:
            cell = (self.function.__closure__ or ())[self.function.__code__.co_freevars.index("__class__")]
            return StandIn(_Parent(cell.cell_contents, self.args[0]))
        if view_of(given[0]).label.endswith("__class__"):
            raise Refusal("it calls `super(self.__class__, self)`, which fails in a subclass; use `super()`")
        return StandIn(_Parent(_target(given[0]), given[1]))


def _sandboxed(assumptions: Assumptions, function: FunctionType, args: tuple[Any, ...]) -> FunctionType:
    # Reloading in a notebook changes a function's code in place.
    code = assumptions.attribute(function, "__code__")
    if (action := _out_of_sight(code, code.co_freevars)) is not None:
        raise Unguardable(f"`{function.__name__}` {action}")
    cells = tuple(
        CellType(wrapped(assumptions, assumptions.cell(cell), name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    )
    copy = FunctionType(code, _Globals(assumptions, function, args), closure=cells)
    if function.__defaults__:
        defaults = assumptions.attribute(function, "__defaults__")
        names = code.co_varnames[code.co_argcount - len(defaults) :]
        copy.__defaults__ = tuple(map(partial(wrapped, assumptions), defaults, names))
    if function.__kwdefaults__:
        defaults = assumptions.attribute(function, "__kwdefaults__")
        copy.__kwdefaults__ = {name: wrapped(assumptions, value, name) for name, value in defaults.items()}
    return copy
