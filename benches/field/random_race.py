"""The race of the initialisers and alpha dropout against PyTorch's, as whole calls."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from tables import ratio, table
from timing import Action, nothing, take_turns, wait_for_quiet
from torch.nn import functional as F

import nonlin
import nonlin.torch as nt

SIDES = (16, 64, 512, 4096)
TURN_NS = 3_000_000
P = 0.1

Rivals = tuple[Action, Action]


def _on_tensors(side: int, dtype: torch.dtype) -> dict[str, Rivals]:
    weight, x = torch.empty(side, side, dtype=dtype), torch.randn(side, side).to(dtype)
    leaf, std = x.clone().requires_grad_(), nonlin.init.std("he", weight.shape)
    ours = partial(nt.init.weights_, weight, "relu")
    return {
        "normal": (ours, partial(torch.nn.init.kaiming_normal_, weight)),
        "uniform": (partial(ours, distribution="uniform"), partial(torch.nn.init.kaiming_uniform_, weight)),
        "truncated normal": (
            partial(ours, distribution="truncated_normal"),
            partial(torch.nn.init.trunc_normal_, weight, 0.0, std, -2 * std, 2 * std),
        ),
        "alpha dropout": (partial(nt.alpha_dropout, x, P, True), partial(F.alpha_dropout, x, P, True)),
        "alpha dropout and its backward pass": (
            lambda: torch.autograd.grad(nt.alpha_dropout(leaf, P, True), leaf, x),
            lambda: torch.autograd.grad(F.alpha_dropout(leaf, P, True), leaf, x),
        ),
    }


def _on_arrays(side: int) -> dict[str, Rivals]:
    """Both sides allocate their result."""
    shape, x = (side, side), torch.randn(side, side)
    ours = partial(nonlin.init.weights, "relu", shape, seed=0)
    return {
        "normal": (ours, lambda: torch.nn.init.kaiming_normal_(torch.empty(shape))),
        "uniform": (partial(ours, distribution="uniform"), lambda: torch.nn.init.kaiming_uniform_(torch.empty(shape))),
        "alpha dropout": (partial(nonlin.alpha_dropout, x.numpy(), P, seed=0), partial(F.alpha_dropout, x, P, True)),
    }


def _cells(side: int, threads: int, rounds: int) -> dict[str, str]:
    groups = {
        "torch f32": _on_tensors(side, torch.float32),
        "torch bf16": _on_tensors(side, torch.bfloat16),
        "NumPy f32": _on_arrays(side),
    }
    cells = {}
    for group, cases in groups.items():
        # Only NumPy calls have threads of their own for torch's to spin against.
        pause = wait_for_quiet if threads > 1 and group.startswith("NumPy") else nothing
        for case, rivals in cases.items():
            turns = take_turns([(nothing, call) for call in rivals], rounds, TURN_NS, pause)
            ours, theirs = (median(times) for times in turns)
            cells[f"{case}, {group}"] = f"{ours / 1000:,.1f} ({ratio(theirs / ours)})"
    return cells


def sections(quick: bool) -> Iterator[str]:
    sides = SIDES[:3] if quick else SIDES
    yield "## Initialisers and alpha dropout"
    yield "nonlin's median µs for a whole call on a square weight, and in brackets PyTorch's time over that."
    for threads in (1, 2):
        torch.set_num_threads(threads)
        nonlin.set_num_threads(threads)
        # A first call may wait for fresh huge pages, so even the longest need three for a median.
        columns = [_cells(side, threads, 1 if quick else 3 if side == SIDES[-1] else 5) for side in sides]
        rows = [[case, *(column[case] for column in columns)] for case in columns[0]]
        yield table(["one thread" if threads == 1 else "two threads", *(f"{side}²" for side in sides)], rows)
    torch.set_num_threads(1)
    nonlin.set_num_threads(1)
