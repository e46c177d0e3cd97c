"""PyTorch, eager and compiled, writing to a job's own buffers."""

from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from jobs import GATES, SHORT, Call, Job
from torch import Tensor

aten = torch.ops.aten


def operator(name: str) -> tuple[str, dict[str, str]]:
    """torch's name for an activation, and the options that select it."""
    return ("gelu", {"approximate": "tanh"}) if name == "gelu_tanh" else (name, {})


def _forward(name: str, x: Tensor, y: Tensor) -> Callable[[], Tensor]:
    name, options = operator(name)
    return partial(getattr(aten, name).out, x, out=y, **options)


def _backward(name: str, x: Tensor, grad: Tensor, dx: Tensor) -> Callable[[], Tensor]:
    """The operator that autograd would call, on what it would have saved."""
    name, options = operator(name)
    saved: tuple[object, ...] = {"elu": (1, 1, 1, False, x), "softplus": (x, 1, 20)}.get(name, (x,))
    if name in ("sigmoid", "tanh"):
        saved = (getattr(aten, name)(x),)
    return partial(getattr(aten, f"{name}_backward").grad_input, grad, *saved, grad_input=dx, **options)


def _gate_steps(job: Job) -> list[Callable[[], Tensor]]:
    name = GATES[job.name]
    if job.pass_ == "forward":
        (gate, value), (y,) = job.inputs, job.outputs
        return [_forward(name, gate, y), partial(y.mul_, value)]
    (gate, value, grad), (d_gate, d_value) = job.inputs, job.outputs
    saved = _forward(name, gate, torch.empty_like(gate))()
    return [
        partial(torch.mul, grad, saved, out=d_value),
        partial(torch.mul, grad, value, out=d_gate),
        _backward(name, gate, d_gate, d_gate),
    ]


def eager_call(job: Job) -> Call:
    if job.name in GATES:
        steps = _gate_steps(job)
        return Call(lambda: [step() for step in steps])
    if job.pass_ == "forward":
        return Call(_forward(job.name, job.inputs[0], job.outputs[0]))
    x, grad = job.inputs
    if job.name == "mish":
        return Call(partial(aten.mish_backward.default, grad, x), allocates=True)
    return Call(_backward(job.name, x, grad, job.outputs[0]))


def _traced(name: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
    name, options = operator(name)
    x, *others = inputs
    activated = getattr(aten, name)(x, **options)
    if len(others) == 2:
        value, grad = others
        outputs[0].copy_(getattr(aten, f"{name}_backward")(grad * value, x, **options))
        outputs[1].copy_(grad * activated)
    else:
        outputs[0].copy_(activated * others[0] if others else activated)


@cache
def _compiled(name: str, inputs: int, length: int) -> Any:
    # With a code object of its own, a call never checks the guards of another function's variants.
    copy = FunctionType(_traced.__code__.replace(co_name=f"{name}_{inputs}_{length}"), globals())
    return partial(torch.compile(copy, dynamic=False, fullgraph=True), name)


def compiled_call(job: Job) -> Call:
    # Compiling is slow, so all jobs with as many buffers share one function for measuring the fixed cost.
    name = "silu" if job.length == SHORT else GATES.get(job.name, job.name)
    return Call(partial(_compiled(name, len(job.inputs), job.length), job.inputs, job.outputs))
