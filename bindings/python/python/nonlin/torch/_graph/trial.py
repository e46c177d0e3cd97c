"""The trial run: using a model, and then putting everything back as it was.

    def infer(*args, **kwargs):          # gets the example's arguments, with copies of its tensors
        model.eval()                     # needs no undoing, and neither does a hook or a change of class
        return model(*args, **kwargs).clone()

    trial = Trial(model, example)
    output = trial.run(infer)
    output = trial.repeat(infer)         # the same at full speed, for timing

The real model runs, not a copy, so hooks and closures that refer to its modules work. Each run starts from the model
as it is then, and afterwards restores all that can be reached from the model and the example (see `snapshot`), and
the random state. An output that may alias that state must be cloned before the action returns.

The action is a function, and not the body of a `with`, because Ctrl-C can land on the way into `__exit__`.
"""

import random
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .memory import Memory
from .snapshot import Snapshot

_Result = TypeVar("_Result")


def copy_tensors(values: Any) -> Any:
    """The same tuples, lists and dicts with copies of their tensors, outside any graph. One given twice stays one."""
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = tensor.detach().clone()
        return copies[id(tensor)]

    return tree_map_only(Tensor, copy, values)


def eager() -> AbstractContextManager[Any]:
    """Within this, compiled code runs uncompiled."""
    # Nothing is compiled before the compiler is imported, and importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _save_random_state(snapshot: Snapshot) -> None:
    snapshot.undo += [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state(legacy=False)),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    # Asking for any other device's state would start that device.
    for device in snapshot.memory.devices():
        if device.type != "cpu" and hasattr(backend := getattr(torch, device.type, None), "get_rng_state"):
            snapshot.undo.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))


class Trial:
    """Runs of `model` on `example`: a tensor, a tuple of arguments or a dict of keyword arguments.

    `model` may be any object, such as a list of a model and its loss. Tensors in `exempt` keep what is written to them.
    """

    def __init__(self, model: object, example: Any = (), *, exempt: Iterable[Tensor] = ()) -> None:
        self._model, self._exempt = model, tuple(exempt)
        args = () if isinstance(example, Mapping) else example if isinstance(example, tuple) else (example,)
        self._arguments = args, dict(example) if isinstance(example, Mapping) else {}
        # The storages that runs have written to.
        self._written: set[int] | None = None

    def run(self, action: Callable[..., _Result]) -> _Result:
        """`action(*args, **kwargs)`, uncompiled. In a large model a dispatch mode saves each weight that is written."""
        self._written = self._written or set()

        def guarded(memory: Memory, /, *args: Any, **kwargs: Any) -> _Result:
            with eager(), memory.guard():
                return action(*args, **kwargs)

        return self._undone(guarded, self._written)

    def repeat(self, action: Callable[..., _Result]) -> _Result:
        """As `run`, but with no mode and with compiled code. It relies on a `run` to show which weights are written."""
        if self._written is None:
            self.run(action)
        return self._undone(lambda _, /, *args, **kwargs: action(*args, **kwargs), self._written or set())

    def _undone(self, action: Callable[..., _Result], written: set[int]) -> _Result:
        args, kwargs = copy_tensors(self._arguments)
        snapshot = Snapshot((self._model, args, kwargs), exempt=self._exempt, written=written)
        _save_random_state(snapshot)
        return snapshot.restore_after(lambda: action(snapshot.memory, *args, **kwargs))
