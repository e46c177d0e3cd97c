"""Putting a replacement into a module, and taking it out.

The module gets a subclass of its own class. Unlike a `forward` set on the instance, that makes no reference cycle,
and a replica or shallow copy of the module runs on its own weights.
"""

import copy
import functools
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from weakref import WeakValueDictionary

from torch import Tensor, nn

_REPLACEMENT = "_nonlin_replacement"
_ORIGINAL = "_nonlin_original_class"
_FIRST_MEMBERS = "__nonlin_members__"
# Weak, so that a class leaves its base's `__subclasses__()` with its last module.
_classes: WeakValueDictionary[tuple[type, str], type[nn.Module]] = WeakValueDictionary()


class Refusal(Exception):
    """Why a module is left alone."""


class Replacement(Protocol):
    """What stands in for a method that takes `arity` tensors. It holds no module and no weight."""

    @property
    def method(self) -> str: ...

    @property
    def arity(self) -> int: ...

    @property
    def guard(self) -> Callable[[nn.Module], object]: ...

    @property
    def inside(self) -> tuple[tuple[str, ...], ...]:
        """The paths of the modules whose work it does."""

    def describe(self, module: nn.Module) -> str: ...

    def run(self, module: nn.Module, /, *args: Any) -> Tensor | None:
        """The method's result, or None, before anything is changed, if this call needs the original code."""


def original_class(module: nn.Module) -> type[nn.Module]:
    found: type[nn.Module] = vars(type(module)).get(_ORIGINAL, type(module))
    return found


def replacement_of(module: nn.Module) -> Replacement | None:
    return vars(module).get(_REPLACEMENT)


def _reduce_unpatched(module: nn.Module, protocol: int) -> tuple[Any, ...]:
    """A pickle holds the original module, so it loads where nonlin is absent or the processor differs."""
    state = module.__getstate__()  # type: ignore[no-untyped-call]
    return object.__new__, (original_class(module),), {key: state[key] for key in state if key != _REPLACEMENT}


def _copy_patched(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    memo[id(module)] = clone = object.__new__(type(module))
    clone.__setstate__(copy.deepcopy(module.__getstate__(), memo))  # type: ignore[no-untyped-call]
    return clone


def _quiet_subclass(base: type[nn.Module], members: dict[str, Any]) -> type[nn.Module]:
    """Runs neither `__init_subclass__` nor a metaclass's own code, which may fill a registry or raise."""
    meta = type(base)
    if issubclass(meta, ABCMeta) and meta.__mro__[-3] is not ABCMeta:
        raise Refusal(f"a subclass would run the code of its metaclass, {meta.__name__}")
    kind = (ABCMeta if issubclass(meta, ABCMeta) else type).__new__(meta, base.__name__, (nn.Module,), members)
    try:
        type.__setattr__(kind, "__bases__", (base,))
    except TypeError as error:
        raise Refusal("its class has slots, or a base that is not written in Python") from error
    return kind


def _members(kind: type) -> dict[str, Any]:
    """Python and torch note things on a class under names with two underscores."""
    return {name: it for name, it in vars(kind).items() if name == "__call__" or not name.startswith("__")}


def is_edited(kind: type) -> bool:
    """Whether this is a patched class that has been changed, as by `type(module).forward = ...`."""
    if (first := vars(kind).get(_FIRST_MEMBERS)) is None:
        return False
    now = _members(kind)
    return first.keys() != now.keys() or any(now[name] is not first[name] for name in now)


def patched_class(base: type[nn.Module], method: str) -> type[nn.Module]:
    if (known := _classes.get((base, method))) is not None and not is_edited(known):
        return known

    @functools.wraps(getattr(base, method))
    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        replacement = self.__dict__.get(_REPLACEMENT)
        if replacement is not None and len(args) == replacement.arity and not kwargs:
            y = replacement.run(self, *args)
            if y is not None:
                return y
        return getattr(base, method)(self, *args, **kwargs)

    members = {method: call, _ORIGINAL: base, "__reduce_ex__": _reduce_unpatched, "__deepcopy__": _copy_patched}
    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    _classes[base, method] = kind = _quiet_subclass(base, members)
    type.__setattr__(kind, _FIRST_MEMBERS, _members(kind))
    return kind


def check_unedited(module: nn.Module) -> None:
    if is_edited(type(module)):
        raise Refusal(f"{type(module).__name__} was edited through a patched module; edit the class before patching")


def _check_installable(module: nn.Module, method: str) -> None:
    base = original_class(module)
    check_unedited(module)
    if method in vars(module):
        raise Refusal(f"its {method} has been replaced on the instance")
    if hasattr(base, "__deepcopy__") or any(
        getattr(base, name) is not getattr(object, name) for name in ("__reduce__", "__reduce_ex__")
    ):
        raise Refusal("its class has its own way of being copied")


def install(module: nn.Module, replacement: Replacement) -> None:
    _check_installable(module, replacement.method)
    _set(module, patched_class(original_class(module), replacement.method), replacement)


def uninstall(module: nn.Module) -> None:
    # The user's edits to the class must outlast the patch.
    _set(module, type(module) if is_edited(type(module)) else original_class(module), None)


def _set(module: nn.Module, kind: type[nn.Module], replacement: Replacement | None) -> None:
    if type(module) is not kind:
        # The module's own `__setattr__` may refuse changes, or record them.
        object.__setattr__(module, "__class__", kind)
    if replacement is None:
        vars(module).pop(_REPLACEMENT, None)
    else:
        vars(module)[_REPLACEMENT] = replacement


class Patches:
    """How some modules are patched now."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._states = [(module, type(module), replacement_of(module)) for module in modules]

    def restore(self) -> None:
        for state in self._states:
            _set(*state)


@contextmanager
def original_code(model: nn.Module) -> Iterator[None]:
    """Within this, a patched model is the original one."""
    patched = [module for module in model.modules() if replacement_of(module) is not None]
    patches = Patches(patched)
    try:
        for module in patched:
            uninstall(module)
        yield
    finally:
        patches.restore()
