"""Running the user's example with the original and the patched code. Each run is a trial, so it leaves no trace."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .._graph import Trial, eager
from .install import Replacement, install, replacement_of, uninstall
from .report import Measurement

_ROUNDS = 3


def _floating_tensors(output: Any) -> Iterator[Tensor]:
    for leaf in tree_leaves(output):
        if isinstance(leaf, Tensor):
            if leaf.is_floating_point():
                yield from leaf.unbind() if leaf.is_nested else (leaf.to_dense(),)
        elif isinstance(leaf, Mapping):
            yield from _floating_tensors(list(leaf.values()))
        elif is_dataclass(leaf):
            yield from _floating_tensors([getattr(leaf, field.name, None) for field in fields(leaf)])


def _wait_for(devices: set[torch.device]) -> None:
    for device in devices:
        torch.get_device_module(device).synchronize(*(() if device.type == "mps" else (device,)))


def _infer(model: nn.Module, is_patched: bool, /, *args: Any, **kwargs: Any) -> tuple[float, list[Tensor]]:
    """The time and the outputs of one inference."""
    for module in model.modules():
        module.training = False
        if not is_patched:
            uninstall(module)
    tensors = [*model.parameters(), *model.buffers(), *tree_leaves((args, kwargs))]
    devices = {it.device for it in tensors if isinstance(it, Tensor) and not (it.is_cpu or it.is_meta)}
    with torch.no_grad():
        _wait_for(devices)
        start = time.perf_counter()
        output = model(*args, **kwargs)
        _wait_for(devices)
        seconds = time.perf_counter() - start
        # An output may be a buffer, which the trial is about to restore.
        return seconds, [tensor.clone() for tensor in _floating_tensors(output) if not tensor.is_meta]


def check_example(model: nn.Module, trial: Trial) -> None:
    """A bad example fails here, before anything is changed."""
    trial.run(partial(_infer, model, False))


def _difference(before: Tensor, after: Tensor) -> float:
    if before.shape != after.shape:
        return math.inf
    wide = torch.float64 if before.dtype == torch.float64 else torch.float32
    before, after = before.to(wide), after.to(wide)
    same = (before == after) | (before.isnan() & after.isnan())
    gaps = (before - after).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
    return float(gaps.max()) if gaps.numel() else 0.0


class _Watched:
    """A replacement that notes whether it ever took a call."""

    def __init__(self, replacement: Replacement) -> None:
        self.replacement, self.has_run = replacement, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.replacement, name)

    def run(self, module: nn.Module, /, *args: Any) -> Tensor | None:
        y = self.replacement.run(module, *args)
        self.has_run |= y is not None
        return y


def _idle(model: nn.Module, names: list[str], /, *args: Any, **kwargs: Any) -> list[str]:
    modules = dict(model.named_modules())
    watched: dict[str, Any] = {name: _Watched(found) for name in names if (found := replacement_of(modules[name]))}
    for name, replacement in watched.items():
        install(modules[name], replacement)
    with eager():
        _infer(model, True, *args, **kwargs)
    return [name for name, replacement in watched.items() if not replacement.has_run]


def measure(model: nn.Module, trial: Trial, replaced: list[str]) -> Measurement:
    """The best of a few alternating runs of the original and the patched code."""
    idle = trial.repeat(partial(_idle, model, replaced))
    before = after = math.inf
    for _ in range(_ROUNDS):
        seconds, theirs = trial.repeat(partial(_infer, model, False))
        before = min(before, seconds)
        seconds, ours = trial.repeat(partial(_infer, model, True))
        after = min(after, seconds)
    difference = max(map(_difference, theirs, ours), default=None) if len(theirs) == len(ours) else math.inf
    return Measurement(before, after, difference, idle)
