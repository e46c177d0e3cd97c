"""What a replacement assumes about a module, its children and the rest of the program."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from types import CellType, FunctionType
from typing import Any

from torch import nn

from .guards import ABSENT, Guard, GuardWriter, Path
from .install import Refusal, original_class, patched_class


def _reader(cell: CellType) -> Callable[[], Any]:
    """The compiler can follow a closure's variable only through a function."""
    variable = None
    return FunctionType((lambda: variable).__code__, globals(), closure=(cell,))


class Assumptions:
    """Collects what goes into the guard of the module `root`."""

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        # For each module, the attributes that its code read, as chains of names, with their values.
        self.options: defaultdict[Path, dict[Path, Any]] = defaultdict(dict, {(): {}})
        # Names that must not be set on the instance, where they would hide a method, a child or a parameter.
        self.unset: defaultdict[Path, set[str]] = defaultdict(set)
        # Modules that the replacement does not call, so that their hooks would not fire.
        self.bypassed: set[Path] = set()
        # Modules whose code loops over their children.
        self.looped: set[Path] = set()
        # Names that the class of a patched module, which `type(module)` gives, must leave to its base.
        self.inherited: defaultdict[Path, set[str]] = defaultdict(set)
        self._attributes: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._entries: dict[tuple[int, str], tuple[Mapping[str, Any], str, Any]] = {}
        self._cells: dict[int, tuple[CellType, Any]] = {}

    def module(self, path: Path) -> nn.Module:
        module: Any = self.root
        for name in path:
            module = module._modules[name]
        return module  # type: ignore[no-any-return]

    def attribute(self, holder: Any, name: str) -> Any:
        """Reads an attribute, and assumes that it stays."""
        value = getattr(holder, name, ABSENT)
        self._attributes[id(holder), name] = holder, name, dict(value) if type(value) is dict else value
        return value

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        """The same for a global."""
        value = namespace.get(name, ABSENT)
        self._entries[id(namespace), name] = namespace, name, value
        return value

    def member(self, kind: type, name: str) -> Any:
        """For what a class itself defines."""
        self._entries[id(kind), name] = vars(kind), name, (value := vars(kind).get(name, ABSENT))
        return value

    def cell(self, cell: CellType) -> Any:
        """And for a variable of a closure."""
        self._cells[id(cell)] = cell, cell.cell_contents
        return cell.cell_contents

    def usual_lookup(self, path: Path, method: str) -> None:
        """Assumes that the module's `__getattr__` or `__getattribute__` is the one that every module starts with."""
        kind = original_class(self.module(path))
        found = self.attribute(kind, method)
        is_torchs = getattr(found, "__globals__", None) is vars(nn.modules.module)
        if not (is_torchs or found is object.__getattribute__):
            raise Refusal(f"{kind.__name__} has its own `{method}`, which may give something else at each call")
        self.inherited[path].add(method)

    def registered(self, path: Path, name: str) -> None:
        """Assumes that nothing comes to hide this child or parameter, which Python looks for last."""
        self.usual_lookup(path, "__getattribute__")
        self.usual_lookup(path, "__getattr__")
        self.unset[path].add(name)
        self.inherited[path].add(name)
        classes = original_class(self.module(path)).__mro__
        for kind in classes[: classes.index(nn.Module)]:
            self._entries[id(kind), name] = vars(kind), name, ABSENT

    def include(self, other: "Assumptions", prefix: Path = ()) -> None:
        """Adds the assumptions about the module at `prefix`."""
        for path, options in other.options.items():
            self.options[prefix + path] |= options
        for path, names in other.unset.items():
            self.unset[prefix + path] |= names
        for path, names in other.inherited.items():
            self.inherited[prefix + path] |= names
        self.bypassed |= {prefix + path for path in other.bypassed}
        self.looped |= {prefix + path for path in other.looped}
        self._attributes |= other._attributes
        self._entries |= other._entries
        self._cells |= other._cells

    def guard(self, method: str = "forward") -> Guard:
        """For the root once its `method` is patched."""
        patched = patched_class(original_class(self.root), method)
        for path, names in self.inherited.items():
            if (kind := type(self.module(path)) if path else patched) is not original_class(self.module(path)):
                for name in sorted(names):
                    self.member(kind, name)
        writer = GuardWriter()
        for holder, name, value in self._attributes.values():
            writer.expect_attribute(value, "{}", (name,), holder)
        for namespace, name, value in self._entries.values():
            if value is ABSENT:
                writer.fail_if("{} in {}", name, namespace)
            else:
                writer.expect(value, "{}.get({}, ABSENT)", namespace, name)
        for cell, value in self._cells.values():
            writer.expect(value, "{}()", _reader(cell))
        paths = sorted({*self.options, *self.unset, *self.bypassed, *self.looped})
        variables = {path: f"m{number}" for number, path in enumerate(paths)}
        for path in paths:
            self._write_module(writer, path, variables)
        guard = writer.finish(variables)
        # Until it is installed, nothing else keeps the class whose namespace the guard reads.
        vars(guard)["patched_class"] = patched
        return guard

    def _write_module(self, writer: GuardWriter, path: Path, variables: dict[Path, str]) -> None:
        module, variable = self.module(path), variables[path]
        if path:
            writer.assign(variable, variables[path[:-1]] + "._modules.get({})", path[-1])
            writer.fail_if(f"type({variable}) is not {{}}", type(module))
        if path in self.bypassed:
            writer.fail_if(f"is_intercepted({variable})")
        if self.unset[path]:
            writer.assign("state", f"{variable}.__dict__")
        for name in sorted(self.unset[path]):
            writer.fail_if("{} in state", name)
        for names, value in self.options[path].items():
            writer.expect_attribute(value, variable, names)
        if path in self.looped:
            writer.fail_if(f"tuple({variable}._modules) != {{}}", tuple(module._modules))
