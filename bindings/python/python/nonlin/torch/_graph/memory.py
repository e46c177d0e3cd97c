"""Saving tensors' values without doubling a large model: a large storage is copied only when it is written to."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode, _push_mode

_Result = TypeVar("_Result")

# Buffers and small storages are copied at once, and so is a small model. That is quicker than a guard, and it also
# undoes writes that no guard sees, as an extension's are.
SMALL_STORAGE_BYTES = 64 << 10
SMALL_MODEL_BYTES = 16 << 20
# The schemas of batch normalisation do not say that it writes to these.
_STATISTICS = ("running_mean", "running_var")
# What these give out can be written to without the dispatcher.
_EXPORTS = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr}


def is_wrapper(tensor: Tensor) -> bool:
    """Whether its values are in its attributes, as a DTensor's are."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """None for a wrapper or a sparse tensor."""
    return None if is_wrapper(tensor) or not torch._C._has_storage(tensor) else tensor.untyped_storage()


def _words(storage: UntypedStorage) -> Tensor:
    """As integers, so that a NaN equals itself."""
    is_aligned = storage.nbytes() % 8 == storage.data_ptr() % 8 == 0
    return torch.empty(0, dtype=torch.int64 if is_aligned else torch.uint8, device=storage.device).set_(storage)


class Memory:
    """Some storages, and copies of those that may have been written to. `written` holds the ids of the large ones."""

    def __init__(self, written: set[int]) -> None:
        self._written = written
        self._unsaved: dict[int, tuple[UntypedStorage, int]] = {}
        self._saved: dict[int, tuple[UntypedStorage, Tensor]] = {}

    def add(self, storage: UntypedStorage) -> None:
        if storage.device.type != "meta":
            self._unsaved[id(storage)] = storage, storage.nbytes()

    def _storages(self) -> list[UntypedStorage]:
        return [storage for storage, _ in (*self._unsaved.values(), *self._saved.values())]

    def devices(self) -> set[torch.device]:
        return {storage.device for storage in self._storages()}

    def save_small(self, buffers: set[int]) -> None:
        is_small = sum(size for _, size in self._unsaved.values()) <= SMALL_MODEL_BYTES
        for key, (_, size) in list(self._unsaved.items()):
            if is_small or size <= SMALL_STORAGE_BYTES or key in self._written or key in buffers:
                self._save(key)

    def _save(self, key: int) -> None:
        storage, size = self._unsaved[key]
        # A quantised model's kernels take every weight's address, and its GPU has no room for them twice.
        self._saved[key] = (
            storage,
            _words(storage).to("cpu" if size > SMALL_STORAGE_BYTES else storage.device, copy=True),
        )
        del self._unsaved[key]

    def _before_change(self, key: int) -> None:
        if key in self._unsaved:
            self._written.add(key)
            self._save(key)

    def before_write(self, target: Any) -> None:
        if isinstance(target, list | tuple):
            for each in target:
                self.before_write(each)
        elif hasattr(target, "__tensor_flatten__"):
            self.before_write([getattr(target, name) for name in target.__tensor_flatten__()[0]])
        elif isinstance(target, Tensor):
            self._before_change(id(storage_of(target)))

    def _resize(self, storage: UntypedStorage, size: int) -> Any:
        with torch._C.DisableTorchFunction():
            self._before_change(id(storage))
        return UntypedStorage.resize_(storage, size)

    def guards(self) -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
        for storage, _ in self._unsaved.values():
            # FSDP frees gathered weights by resizing their storage, which no mode sees.
            vars(storage).setdefault("resize_", partial(self._resize, storage))
        return (_ExportGuard(self), _WriteGuard(self)) if self._unsaved else (nullcontext(), nullcontext())

    def restore(self) -> None:
        for storage in self._storages():
            vars(storage).pop("resize_", None)
        for storage, values in self._saved.values():
            if storage.nbytes() != values.nbytes:
                storage.resize_(values.nbytes)
            # A storage that has not changed may be mapped read-only.
            if not torch.equal(words := _words(storage), values.to(storage.device)):
                words.copy_(values)


@cache
def _written_arguments(operator: Any) -> tuple[tuple[int, str], ...]:
    arguments = enumerate(operator._schema.arguments if hasattr(operator, "_schema") else ())
    return tuple(
        (place, it.name)
        for place, it in arguments
        if it.name in _STATISTICS or (it.alias_info and it.alias_info.is_write)
    )


class _ExportGuard(TorchFunctionMode):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self._memory = memory

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _EXPORTS:
            with torch._C.DisableTorchFunction():
                self._memory.before_write(args[0])
        return func(*args, **(kwargs or {}))


class _WriteGuard(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    def __init__(self, memory: Memory) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._memory = memory

    # Torch's own two also set flags for the compiler, which Ctrl-C could leave set.
    def __enter__(self) -> None:
        _push_mode(self)

    def __exit__(self, *_: object) -> None:
        if _get_current_dispatch_mode() is self:
            _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled in a guarded run, so torch need not wrap each call to keep the compiler out."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for place, name in _written_arguments(func):
            with torch._C.DisableTorchFunction():
                self._memory.before_write(args[place] if place < len(args) else kwargs.get(name))
        return func(*args, **kwargs)


def unguarded(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """A call that is known to write to no weight. It is spared the guard's 15 µs for each operation."""
    if type(_get_current_dispatch_mode()) is not _WriteGuard:
        return function(*args, **kwargs)
    guard = _pop_mode()
    try:
        return unguarded(function, *args, **kwargs)
    finally:
        _push_mode(guard)
