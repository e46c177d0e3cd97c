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
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_map_only

from .snapshot import Snapshot

_Result = TypeVar("_Result")
RunBatch = Callable[[Callable[[Any], object], Any], None]


def _copy(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        with torch.inference_mode(False), torch.enable_grad():
            # Only a leaf gets a `.grad`, and only another tensor may be edited in place.
            source = tensor.detach()
            copy = source.clone().requires_grad_() if tensor.is_leaf else source.requires_grad_().clone()
    else:
        copy = tensor.detach().clone()
    vars(copy).update(vars(tensor) | vars(copy))
    return copy


def _with_copies(values: Any) -> tuple[Any, list[Tensor]]:
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = _copy(tensor)
        return copies[id(tensor)]

    return copy(values) if isinstance(values, Tensor) else tree_map_only(Tensor, copy, values), [*copies.values()]


def copy_tensors(values: Any) -> Any:
    """The same tuples, lists and dicts with copies of their tensors, in new graphs. One given twice stays one."""
    return _with_copies(values)[0]


def eager() -> AbstractContextManager[Any]:
    """From this call until the context is left, compiled code runs uncompiled."""
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def _random_state(devices: Iterable[torch.device]) -> list[Callable[[], object]]:
    undo: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state(legacy=False)),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    # Asking for any other device's state would start that device.
    for device in devices:
        backend: Any = getattr(torch, device.type, None)
        if device.type != "cpu" and hasattr(backend, "get_rng_state"):
            undo.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    return undo


def _leave_modes(stack: Callable[[], list[Any]], depth: int) -> None:
    for mode in reversed(stack()[depth:]):
        mode.__exit__(None, None, None)


def _modes() -> list[Callable[[], object]]:
    """Steps that leave whichever modes Ctrl-C kept a `with` from leaving."""
    stacks: list[Callable[[], list[Any]]] = [_get_current_dispatch_mode_stack, _get_current_function_mode_stack]
    steps = [partial(_leave_modes, stack, len(stack())) for stack in stacks]
    return [partial(torch.set_grad_enabled, torch.is_grad_enabled()), *steps]


def _undone(snapshot: Snapshot, action: Callable[[], _Result], *, is_eager: bool = True) -> _Result:
    def start() -> _Result:
        # Autocast may hold copies of weights that have since been written to, or that were made without gradients.
        torch.clear_autocast_cache()
        if is_eager:
            snapshot.undo.append(partial(eager().__exit__, None, None, None))
        return action()

    snapshot.undo += _random_state(snapshot.memory.devices()) + _modes()
    return snapshot.restore_after(start)


def _guarded(snapshot: Snapshot, action: Callable[[], _Result]) -> _Result:
    pointers, writes = snapshot.memory.guards()
    with pointers, writes:
        return action()


class Trial:
    """Runs of `model` on `example`: a tensor, a tuple of arguments or a dict of keyword arguments.

    `model` may be any object, such as a list of a model and its loss. Tensors in `exempt` keep what is written to them.
    """

    def __init__(self, model: object, example: Any = (), *, exempt: Iterable[Tensor] = ()) -> None:
        self._model, self._exempt = model, tuple(exempt)
        args = () if isinstance(example, Mapping) else example if isinstance(example, tuple) else (example,)
        self._arguments = args, dict(example) if isinstance(example, Mapping) else {}
        # The ids of the large storages that runs have written to.
        self._written: set[int] = set()
        self._has_run = False

    def _prepare(self, action: Callable[..., _Result]) -> tuple[Snapshot, Callable[[], _Result]]:
        (args, kwargs), copies = _with_copies(self._arguments)
        root = self._model, args, kwargs, [*map(vars, copies)]
        snapshot = Snapshot(root, exempt=(*self._exempt, *copies), written=self._written)
        return snapshot, partial(action, *args, **kwargs)

    def run(self, action: Callable[..., _Result]) -> _Result:
        """`action(*args, **kwargs)`, uncompiled. In a large model modes save each weight that may be written."""
        snapshot, call = self._prepare(action)
        result = _undone(snapshot, partial(_guarded, snapshot, call))
        self._has_run = True
        return result

    def repeat(self, action: Callable[..., _Result]) -> _Result:
        """As `run`, but with no mode and with compiled code. It relies on a `run` to show which weights are written."""
        if not self._has_run:
            self.run(action)
        return _undone(*self._prepare(action), is_eager=False)

    def run_batches(self, action: Callable[[RunBatch], _Result]) -> _Result:
        """One run over many batches. `action` gets `run_batch(step, batch)`, which calls `step(batch)` as `run` would.

        The batch is restored after each step, and the model only at the end. Only a step may write to the weights.
        """
        snapshot = Snapshot(self._model, exempt=self._exempt)

        def run_batch(step: Callable[[Any], object], batch: Any) -> None:
            batch, copies = _with_copies(batch)
            inputs = Snapshot((batch, [*map(vars, copies)]), exempt=copies)
            inputs.undo += _modes()
            inputs.restore_after(lambda: _guarded(inputs, lambda: _guarded(snapshot, lambda: step(batch))))

        return _undone(snapshot, partial(action, run_batch))
