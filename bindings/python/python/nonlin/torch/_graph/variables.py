"""State that lies outside objects' attributes: in slots, closures, globals and classes."""

import ast
import copy
import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .code import Owner, Use, outer_variables, owner_of, owner_of_class

ABSENT = object()
# These cannot be wound back, but they can be copied.
ITERATORS = {itertools.count, type(iter([0])), type(iter((0,))), type(iter(range(1)))}
_METHODS = (FunctionType, staticmethod, classmethod, property)


class Variable(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    delete: Callable[[], object]

    def read(self) -> Any:
        try:
            return self.get()
        except (AttributeError, LookupError, ValueError):
            return ABSENT

    def write(self, value: Any) -> None:
        if self.read() is not value:
            self.delete() if value is ABSENT else self.set(value)


def item(container: Any, key: Any) -> Variable:
    return Variable(*(partial(it, key) for it in (container.__getitem__, container.__setitem__, container.__delitem__)))


def _cell(cell: CellType) -> Variable:
    return Variable(*(partial(access, cell, "cell_contents") for access in (getattr, setattr, delattr)))


def class_attribute(kind: type, name: str) -> Variable:
    changes = (partial(access, kind, name) for access in (type.__setattr__, type.__delattr__))
    return Variable(partial(vars(kind).__getitem__, name), *changes)


@cache
def _slots(kind: type) -> list[MemberDescriptorType]:
    classes = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [member for members in classes for member in members.values() if isinstance(member, MemberDescriptorType)]


def slots_of(it: object) -> list[Variable]:
    kind: Any = type(it)
    return [Variable(*(partial(f, it) for f in (slot.__get__, slot.__set__, slot.__delete__))) for slot in _slots(kind)]


def copy_iterator(iterator: Any) -> Any:
    if type(iterator) is not itertools.count:
        return copy.copy(iterator)
    # From Python 3.14 on, only its text shows where a count stands.
    try:
        return itertools.count(*ast.literal_eval(repr(iterator).removeprefix("count")[:-1] + ",)"))
    except (ValueError, SyntaxError):
        return iterator


def _used(variable: Variable, use: Use) -> Iterator[tuple[Variable, bool]]:
    value = variable.read()
    if type(value) is ModuleType and owner_of(vars(value)) is Owner.USER:
        yield from ((item(vars(value), name), True) for name in filter(None, use.attributes))
    # A list that is only added to is the user's log of the run. It cannot change what the model does.
    elif use.is_assigned or type(value) is not list or not use.attributes <= {"append", "extend"}:
        yield variable, use.is_assigned


def variables_of(function: FunctionType) -> Iterator[tuple[Variable, bool]]:
    """The outer variables that may hold a model's state, and whether the function can assign to each."""
    owner, cells = owner_of(function.__globals__), map(_cell, function.__closure__ or ())
    if owner is Owner.RUNTIME:
        # Its wrappers lead on to the model, but the rest is its own: compiled code, locks and the like.
        parts = (nn.Module, Tensor, MethodType, FunctionType, partial)
        yield from ((cell, False) for cell in cells if issubclass(type(cell.read()), parts))
    elif owner is Owner.USER or function.__closure__:
        cell_uses, global_uses = outer_variables(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            yield from _used(cell, cell_uses.get(name, Use()))
        for name, use in global_uses.items() if owner is Owner.USER else ():
            yield from _used(item(function.__globals__, name), use)


def class_state(kind: type) -> list[str] | None:
    """The attributes that may lead to a model's state, or None for a class that is no part of a model."""
    owner = owner_of_class(kind)
    if owner is Owner.RUNTIME or (owner is Owner.LIBRARY and not issubclass(kind, nn.Module)):
        return None
    return [
        name
        for name, value in vars(kind).items()
        if (owner is Owner.USER and name != "__init__" if issubclass(type(value), _METHODS) else name[:2] != "__")
    ]
