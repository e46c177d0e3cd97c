"""What a function's code does with the variables outside it, and whose code it is."""

import dis
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

_RUNTIME = {*sys.stdlib_module_names, "torch", "numpy", "nonlin"}


class Owner(Enum):
    RUNTIME = auto()
    LIBRARY = auto()
    USER = auto()


def owner_of(namespace: Mapping[str, Any]) -> Owner:
    """Of the Python module with these globals."""
    if str(namespace.get("__name__")).partition(".")[0] in _RUNTIME:
        return Owner.RUNTIME
    path = str(namespace.get("__file__"))
    return Owner.LIBRARY if "site-packages" in path or "dist-packages" in path else Owner.USER


def owner_of_class(kind: type) -> Owner:
    name = str(kind.__module__)
    return owner_of(getattr(sys.modules.get(name), "__dict__", {"__name__": name}))


@dataclass(slots=True)
class Use:
    is_assigned: bool = False
    # The attribute that each read goes on to, or None where it takes the value itself.
    attributes: set[str | None] = field(default_factory=set)


def _steps(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    yield from pairwise(it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


@lru_cache(maxsize=4096)
def outer_variables(code: CodeType) -> tuple[dict[str, Use], dict[str, Use]]:
    """The closure's variables and the globals that `code` uses, with the functions inside it."""
    cells: dict[str, Use] = {}
    global_names: dict[str, Use] = {}
    for step, following in _steps(code):
        if step.opname.endswith(("DEREF", "GLOBAL")):
            use = (cells if step.opname.endswith("DEREF") else global_names).setdefault(step.argval, Use())
            if step.opname.startswith("LOAD"):
                use.attributes.add(following.argval if following.opname.endswith(("_ATTR", "_METHOD")) else None)
            else:
                use.is_assigned = True
    return cells, global_names
