"""The CUDA kernels against a device copy, eager PyTorch, `torch.compile` and Liger-Kernel."""

import importlib
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import nonlin.torch as nt
from nonlin import _native

# Far past any GPU's cache.
LARGE = 1 << 27
HIDDEN, TOKENS = 14336, (1, 16, 256, 4096, 16384)


def _once(call: Callable[[], object], calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) / 1000 / calls)


def in_turns(rivals: Iterable[Callable[[], object]], calls: int = 30) -> list[float]:
    """Each one's median time for a call among several in a row, with the host's share in it."""
    rivals = list(rivals)
    _warm_up, *rounds = ([_once(call, calls) for call in rivals] for _ in range(8))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def seconds(call: Callable[[], object]) -> float:
    return in_turns([call], 8)[0]


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def header(*cells: str) -> None:
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def bandwidth() -> None:
    """Each kernel's bytes a second, as a share of a copy's."""
    inputs, copies = {}, {}
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        x, *_ = inputs[dtype] = [2 * torch.randn(LARGE, dtype=dtype, device="cuda") for _ in range(3)]
        copies[dtype] = seconds(x.clone) / 2
        print(f"A copy of {dtype} moves {x.nbytes / copies[dtype] / 1e12:.2f} TB/s.")
    print()
    header(
        "share of a copy", *(f"{dtype} {way}" for dtype in ("f32", "bf16", "f16") for way in ("forward", "backward"))
    )
    for function in _native.Function.catalogue():
        passes: list[tuple[Callable[..., object], int, int]] = (
            [(nt.gated, 2, 1), (nt.gated_backward, 3, 2)]
            if function.gated
            else [(nt.forward, 1, 1), (nt.backward, 2, 1)]
        )
        shares = [
            (read + written)
            * copies[dtype]
            / seconds(partial(call, function.name, *tensors[:read], **function.given_parameters))
            for dtype, tensors in inputs.items()
            for call, read, written in passes
        ]
        row(function.name, *(f"{share:.0%}" for share in shares))


def eager(gate: Tensor, value: Tensor) -> Tensor:
    return F.silu(gate) * value


def both_passes(call: Callable[[Tensor, Tensor], Tensor], gate: Tensor, value: Tensor, grad: Tensor) -> object:
    return torch.autograd.grad(call(gate, value), (gate, value), grad)


def liger_swiglu() -> Any:
    # Liger uses this without importing it.
    importlib.import_module("torch.distributed.tensor")
    return importlib.import_module("liger_kernel.ops.swiglu").LigerSiLUMulFunction.apply


def swiglu() -> None:
    """Whole calls in bf16."""
    header(f"tokens × {HIDDEN}", "nonlin, µs", "eager", "torch.compile", "Liger", "nonlin, packed")
    for tokens in TOKENS:
        torch.compiler.reset()
        calls: list[Callable[[Tensor, Tensor], Tensor]] = [
            partial(nt.gated, "swiglu"),
            eager,
            torch.compile(eager, dynamic=False),
            liger_swiglu(),
        ]
        gate, value, grad = (torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device="cuda") for _ in range(3))
        packed = partial(nt.gated_packed, "swiglu", torch.cat((gate, value), 1), layout="gate_first")
        ours, *theirs = in_turns([*(partial(call, gate, value) for call in calls), packed])
        row(str(tokens), f"{1e6 * ours:.1f}", *(f"{time / ours:.2f}×" for time in theirs))
        # Liger overwrites its inputs with their gradients, so each has its own.
        leaves = [(gate.clone().requires_grad_(), value.clone().requires_grad_()) for _ in calls]
        ours, *theirs = in_turns(
            partial(both_passes, call, *own, grad) for call, own in zip(calls, leaves, strict=True)
        )
        row(f"{tokens}, and backward", f"{1e6 * ours:.1f}", *(f"{time / ours:.2f}×" for time in theirs), "")
