"""The work that every library is given: the same buffers, holding real pre-activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
EIGHT = ("sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "elu", "softplus", "mish")
GATES = {"swiglu": "silu", "geglu": "gelu"}
LENGTH = 65_536
# A call on this few elements is nearly all fixed cost.
SHORT = 256

Pass = Literal["forward", "in place", "backward"]


@dataclass(frozen=True)
class Job:
    """The inputs are x, then a gate's value, then a backward pass's gradient. In place, the output starts as x."""

    name: str
    pass_: Pass
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def dtype(self) -> torch.dtype:
        return self.inputs[0].dtype

    @property
    def length(self) -> int:
        return self.inputs[0].numel()

    def prepare(self) -> None:
        if self.pass_ == "in place":
            self.outputs[0].copy_(self.inputs[0])


@dataclass(frozen=True)
class Call:
    """One library's way to do a job. If it `allocates`, `run` returns the result and leaves the outputs alone."""

    run: Callable[[], object]
    allocates: bool = False
    keep_alive: object = None

    def results(self, job: Job) -> Sequence[Tensor]:
        # Otherwise a call that wrote nothing would be credited with the previous library's results.
        for output in job.outputs:
            output.fill_(torch.nan)
        job.prepare()
        returned = self.run()
        return [torch.as_tensor(returned)] if self.allocates else job.outputs


# Gives None for a job that the library has no kernel for.
Library = Callable[[Job], Call | None]


@cache
def _recorded(stem: str) -> Tensor:
    return torch.from_numpy(np.load(ROOT / "crates/nonlin-cli/data" / f"{stem}.npy")).flatten()[:LENGTH]


def real_values(name: str, length: int) -> Tensor:
    """What a model fed to this function, repeated if need be, in a new buffer."""
    stem = {"gelu": "minilm", "gelu_tanh": "gpt2"}.get(GATES.get(name, name), "smollm2_gate")
    return _recorded(stem)[:length].repeat(-(-length // LENGTH))[:length]


def make_job(name: str, pass_: Pass, dtype: torch.dtype, length: int) -> Job:
    inputs = [real_values(name, length)]
    if name in GATES:
        inputs.append(_recorded("smollm2_value")[:length])
    outputs = tuple(torch.zeros(length, dtype=dtype) for _ in range(len(inputs) if pass_ == "backward" else 1))
    if pass_ == "backward":
        inputs.append(torch.randn(length, generator=torch.Generator().manual_seed(0)))
    return Job(name, pass_, tuple(each.to(dtype, copy=True) for each in inputs), outputs)
