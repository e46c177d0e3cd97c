"""The check, at each call, that all that a replacement assumes still holds.

There are some fifty conditions for a block, and a loop over them would slow a small block by a fifth. So they are
written out as one function. Its source holds only identifiers: all other names and all values come as arguments.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache
from keyword import iskeyword
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import nn

from nonlin._fit import Fitted

from .._hooks import is_intercepted

Path = tuple[str, ...]
# Gives the module now at each path, or None if anything has changed. A copy of the model can share it.
Guard = Callable[[nn.Module], dict[Path, Any] | None]
# The value of an attribute that is not there, and of one that leads back to its module.
ABSENT = "nonlin: no such attribute"
ITSELF = "nonlin: the module itself"
_CONSTANTS = {type(None), bool, int, float, str, Fitted, torch.dtype, np.bool_, np.int64, np.float32, np.float64}
_SOURCE = """
def make({}):
 def guard({}):
  try:
{}
  except AttributeError:
   return None
 return guard
"""


def is_constant(value: Any) -> bool:
    """Whether it can neither change nor run the user's code."""
    kind = type(value)
    if issubclass(kind, Enum):
        own = [member for base in kind.__mro__ if base.__module__ != "enum" for member in vars(base).values()]
        has_code = any(
            isinstance(it, FunctionType | property) and getattr(it, "__module__", "") != "enum" for it in own
        )
        return not has_code and is_constant(value.value)
    return all(map(is_constant, value)) if kind is tuple else kind in _CONSTANTS


def _is_equal(value: Any, expected: Any) -> bool:
    """For two objects that are not one. Any whose `==` may be the user's code differ."""
    kind = type(expected)
    if type(value) is not kind:
        return False
    if kind is tuple:
        return len(value) == len(expected) and all(
            a is b or _is_equal(a, b) for a, b in zip(value, expected, strict=True)
        )
    return kind in _CONSTANTS and bool(value == expected)


@cache
def _factory(source: str) -> Callable[..., Guard]:
    """Blocks of one kind share their code, so the compiler does not compile each anew."""
    namespace: dict[str, Any] = {"ABSENT": ABSENT, "is_equal": _is_equal, "is_intercepted": is_intercepted}
    exec(compile(source, "<nonlin guard>", "exec"), namespace)
    return namespace["make"]  # type: ignore[no-any-return]


class GuardWriter:
    """In each template, `{}` stands for one of the objects that follow it."""

    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._lines: list[str] = []

    def _filled(self, template: str, *objects: Any) -> str:
        first = len(self._objects)
        self._objects += objects
        return template.format(*(f"c{number}" for number in range(first, len(self._objects))))

    def assign(self, variable: str, template: str, *objects: Any) -> None:
        self._lines.append(f"{variable} = {self._filled(template, *objects)}")

    def fail_if(self, template: str, *objects: Any) -> None:
        self._lines.append(f"if {self._filled(template, *objects)}: return None")

    def expect(self, expected: Any, template: str, *objects: Any) -> None:
        value = self._filled(template, *objects)
        if type(expected) is MethodType:
            # Each look-up makes a new one.
            self.expect(expected.__func__, f"{value}.__func__")
            self.expect(expected.__self__, f"{value}.__self__")
        else:
            constant = self._filled("{}", expected)
            self.fail_if(f"(value := {value}) is not {constant} and not is_equal(value, {constant})")

    def expect_attribute(self, expected: Any, holder: str, names: Path, *objects: Any) -> None:
        """`names` is a chain of attributes of the template `holder`. `ITSELF` expects them to lead back to it."""
        chain = holder
        for name in names:
            # A dot takes a third of the time of `getattr`.
            if expected is not ABSENT and name.isascii() and name.isidentifier() and not iskeyword(name):
                chain = f"{chain}.{name}"
            else:
                chain, objects = f"getattr({chain}, {{}}, ABSENT)", (*objects, name)
        if expected is ITSELF:
            self.fail_if(f"{chain} is not {holder}", *objects)
        elif type(expected) is dict:
            self.assign("keywords", chain, *objects)
            self.fail_if("type(keywords) is not dict or len(keywords) != {}", len(expected))
            for key, value in expected.items():
                self.expect(value, "keywords.get({}, ABSENT)", key)
        else:
            self.expect(expected, chain, *objects)

    def finish(self, variables: dict[Path, str]) -> Guard:
        entries = ", ".join(self._filled("{}: " + variable, path) for path, variable in variables.items())
        parameters = ", ".join(f"c{number}" for number in range(len(self._objects)))
        body = "".join(f"   {line}\n" for line in (*self._lines, f"return {{{entries}}}"))
        return _factory(_SOURCE.format(parameters, variables[()], body))(*self._objects)
