"""The state of everything that can be reached from some objects, to be put back in place.

That is attributes, slots and classes; the items of containers; tensors, arrays and random generators; and the variables
that functions use (see `variables`). It stops at what belongs to the program and not to a model: loggers, data loaders
and whatever serves a thread.
"""

import logging
import queue
import random
import threading
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from functools import partial
from io import IOBase
from itertools import chain, starmap
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit._script import RecursiveScriptModule
from torch.utils.data import DataLoader, Dataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .memory import Memory, storage_of
from .variables import ITERATORS, Variable, class_attribute, class_state, copy_iterator, item, slots_of, variables_of

_Result = TypeVar("_Result")

_IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size}
_CONCURRENT = (threading.Thread, threading.Condition, threading.Event, queue.Queue, Executor, Future)
_FOREIGN: tuple[type, ...] = (ModuleType, IOBase, logging.Logger, logging.Handler, np.memmap, *_CONCURRENT)
_FOREIGN += (DataLoader, Dataset, _BaseDataLoaderIter)
_PLAIN_CONTAINERS = {dict, OrderedDict, set, list}


def _restore_class_attributes(kind: type, saved: dict[str, Any]) -> None:
    for name in vars(kind).keys() - saved.keys():
        type.__delattr__(kind, name)
    for name, value in saved.items():
        if name not in vars(kind) or vars(kind)[name] is not value:
            type.__setattr__(kind, name, value)


def _restore_class(owner: object, kind: type) -> None:
    if type(owner) is not kind:
        object.__setattr__(owner, "__class__", kind)


def _restore_dict(base: Any, container: Any, keys: list[Any], values: list[Any]) -> None:
    now = chain(base.keys(container), base.values(container))
    if base.__len__(container) != len(keys) or not all(map(is_, now, chain(keys, values))):
        base.clear(container)
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(container, key, value)


def _restore_items(base: Any, container: Any, items: list[Any]) -> None:
    if base.__len__(container) != len(items) or not all(map(is_, base.__iter__(container), items)):
        base.clear(container)
        (set.update if base is set else base.extend)(container, items)


def _clear(containers: list[Any]) -> None:
    for container in filter(None, containers):
        container.clear()


def _restore_array(values: Any, saved: Any) -> None:
    values[... if isinstance(values, np.ndarray) else slice(None)] = saved


def _placement(tensor: Tensor) -> tuple[Any, ...]:
    return id(tensor.untyped_storage()), tensor.dtype, tensor.storage_offset(), tensor.size(), tensor.stride()


class _TensorState:
    """All of a tensor but what its storage holds."""

    def __init__(self, tensor: Tensor, is_dense: bool) -> None:
        self._tensor, self._requires_grad, self._is_leaf = tensor, tensor.requires_grad, tensor.is_leaf
        self._version = None if tensor.is_inference() else tensor._version
        self._placement = _placement(tensor) if is_dense else None
        is_sparse = not torch._C._has_storage(tensor)
        self._data = tensor.detach() if is_dense else tensor.detach().clone() if is_sparse else None
        self.grad = tensor.grad if self._is_leaf else None
        self.hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks

    def restore(self) -> None:
        tensor = self._tensor
        is_written = self._version is not None and tensor._version != self._version
        if self._is_leaf and not tensor.is_leaf:
            # A running mean that was updated in place has joined the graph. A view cannot be detached in place.
            tensor.detach_() if tensor._base is None else torch._C._swap_tensor_impl(tensor, tensor.detach())
        if self._data is not None and (_placement(tensor) != self._placement if self._placement else is_written):
            if self._placement or tensor.is_sparse:
                tensor.data = self._data
            else:
                tensor.detach().copy_(self._data)
        if self._is_leaf and tensor.is_leaf:
            if tensor.requires_grad != self._requires_grad:
                tensor.requires_grad_(self._requires_grad)
            if tensor.grad is not self.grad:
                tensor.grad = self.grad
        for before, now in zip(self.hooks, (tensor._backward_hooks, tensor._post_accumulate_grad_hooks), strict=True):
            if before is None and now:
                now.clear()
        if is_written and self._version is not None:
            # The caller may have a graph that saved this tensor.
            torch._C._autograd._unsafe_set_version_counter((tensor,), (self._version,))


class Snapshot:
    """`undo` holds the steps that put things back. Each may be taken twice."""

    def __init__(self, root: object, *, exempt: Iterable[Tensor] = (), written: set[int] | None = None) -> None:
        self.memory = Memory(set() if written is None else written)
        self.undo: list[Callable[[], object]] = [torch.clear_autocast_cache, self.memory.restore]
        # Most of a model's containers are its modules' empty tables of hooks, so they share a step.
        empty: list[Any] = []
        self.undo.append(partial(_clear, empty))
        seen: dict[int, object] = {id(tensor): tensor for tensor in exempt}
        pending = [root]
        self._variables: list[Variable] = []
        self._buffers: set[int] = set()
        self._iterators: list[object] = []
        with torch._C.DisableTorchFunction():
            self._exempt = {id(storage_of(tensor)) for tensor in exempt}
            while pending:
                if (kind := type(it := pending.pop())) in _IMMUTABLE:
                    continue
                if kind in _PLAIN_CONTAINERS and not it:
                    empty.append(it)
                elif id(it) not in seen:
                    seen[id(it)] = it
                    pending += self._save(it)
            self.memory.save_small(self._buffers)
        self._stand_ins = self._copies_of_iterators(seen.values()) if self._iterators else []

    def _copies_of_iterators(self, seen: Iterable[Any]) -> list[tuple[Variable, object]]:
        """Each place that holds an iterator, and the copy that it holds during the run."""
        copies = {id(it): copy_iterator(it) for it in self._iterators}
        places = [*self._variables]
        for it in seen:
            if type(it) in (dict, OrderedDict, list):
                items = enumerate(it) if type(it) is list else it.items()
                places += [item(it, key) for key, value in items if id(value) in copies]
        held = [(place, value) for place in places if id(value := place.read()) in copies]
        self.undo += [partial(place.write, value) for place, value in held]
        return [(place, copies[id(value)]) for place, value in held]

    def restore_after(self, action: Callable[[], _Result]) -> _Result:
        try:
            try:
                for place, stand_in in self._stand_ins:
                    place.write(stand_in)
                return action()
            finally:
                self.restore()
        finally:
            # Ctrl-C may have landed on the way into the first attempt.
            self.restore()

    def restore(self) -> None:
        """Neither Ctrl-C nor a step that fails stops the rest. It is raised at the end."""
        raised: list[BaseException] = []
        while self.undo:
            try:
                with torch._C.DisableTorchFunction():
                    while self.undo:
                        self.undo[-1]()
                        self.undo.pop()
            except KeyboardInterrupt as interrupt:
                raised.append(interrupt)
            except Exception as error:
                raised.append(error)
                self.undo.pop()
        if raised:
            raise raised[0]

    def _save(self, it: Any) -> Iterable[Any]:
        """Saves what the object itself holds, and gives the objects that it leads to."""
        kind: Any = type(it)
        if kind in _PLAIN_CONTAINERS:
            return self._save_contents(it, kind)
        if kind is MethodType:
            return it.__self__, it.__func__
        if kind in (staticmethod, classmethod):
            return (it.__func__,)
        if kind is property:
            return it.fget, it.fset
        if kind is partial:
            return it.func, it.args, it.keywords
        if kind is FunctionType:
            return [vars(it), it.__defaults__, it.__kwdefaults__, *starmap(self._save_variable, variables_of(it))]
        if kind in ITERATORS:
            self._iterators.append(it)
            return ()
        if issubclass(kind, type):
            return self._save_class(it)
        is_model_part = issubclass(kind, (nn.Module, Tensor))
        if not is_model_part and issubclass(kind, _FOREIGN):
            return ()
        attributes = object.__getattribute__(it, "__dict__") if kind.__dictoffset__ else {}
        if issubclass(kind, threading.local):
            attributes = threading.local.__getattribute__(it, "__dict__")
        if not is_model_part and any(issubclass(type(each), threading.Thread) for each in attributes.values()):
            return ()
        if is_model_part and "_buffers" in attributes:
            self._buffers.update(id(storage_of(each)) for each in attributes["_buffers"].values() if each is not None)
        self.undo.append(partial(_restore_class, it, kind))
        return [attributes, kind, *self._save_contents(it, kind), *map(self._save_variable, slots_of(it))]

    def _save_variable(self, variable: Variable, is_assigned: bool = True) -> Any:
        self._variables.append(variable)
        value = variable.read()
        if is_assigned:
            self.undo.append(partial(variable.write, value))
        return value

    def _save_class(self, kind: type) -> Iterable[Any]:
        if (names := class_state(kind)) is None:
            return kind.__bases__
        self.undo.append(partial(_restore_class_attributes, kind, dict(vars(kind))))
        return [*kind.__bases__, *(self._save_variable(class_attribute(kind, name), False) for name in names)]

    def _save_contents(self, it: Any, kind: type) -> Iterable[Any]:
        """A subclass's own methods may refuse changes or do more, so its base's are used."""
        if issubclass(kind, Tensor):
            return self._save_tensor(it)
        if issubclass(kind, RecursiveScriptModule):
            return self._save_scripted(it._c)
        if issubclass(kind, dict):
            base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
            keys, values = list(base.keys(it)), list(base.values(it))
            self.undo.append(partial(_restore_dict, base, it, keys, values))
            return values if _IMMUTABLE.issuperset(map(type, keys)) else keys + values
        for base in (set, list, deque):
            if issubclass(kind, base):
                items = list(base.__iter__(it))
                self.undo.append(partial(_restore_items, base, it, items))
                return items
        if issubclass(kind, nn.Module):
            return ()
        if issubclass(kind, (tuple, frozenset)):
            return list(it)
        if issubclass(kind, np.ndarray):
            if it.flags.writeable:
                self.undo.append(partial(_restore_array, it, it.copy()))
            return list(it.flat) if it.dtype == object else ()
        if issubclass(kind, (bytearray, array)):
            self.undo.append(partial(_restore_array, it, it[:]))
        elif issubclass(kind, (torch.Generator, np.random.RandomState)):
            self.undo.append(partial(it.set_state, it.get_state()))
        elif issubclass(kind, np.random.Generator):
            self.undo.append(partial(setattr, it.bit_generator, "state", it.bit_generator.state))
        elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
            self.undo.append(partial(it.setstate, it.getstate()))
        return ()

    def _save_tensor(self, tensor: Tensor) -> Iterable[Any]:
        storage = storage_of(tensor)
        if storage is not None and id(storage) not in self._exempt:
            self.memory.add(storage)
        state = _TensorState(tensor, storage is not None and not tensor.is_nested)
        self.undo.append(state.restore)
        return state.grad, *state.hooks

    def _save_scripted(self, module: Any) -> Iterable[Any]:
        """TorchScript keeps a module's attributes in C++."""
        attributes = dict(torch._C._jit_debug_module_iterators(module)["named_attributes"])  # type: ignore[attr-defined]
        values = {name: it for name, it in attributes.items() if not isinstance(it, torch._C.ScriptObject)}
        self.undo += [partial(module.setattr, name, value) for name, value in values.items()]
        return values.values()
