"""The race of softmax and the losses, on one thread, as whole calls."""

from collections.abc import Callable, Iterator, Mapping
from ctypes import CDLL, c_bool, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import tables
import torch
from libraries import onnx_runtime_bound
from onnx import helper
from timing import take_turns
from torch import Tensor
from torch.nn import functional as F

import nonlin
import nonlin.torch as nt

# The shape of the logits, and the axis of their classes.
CASES = (
    *(((max(1, (1 << 17) // classes), classes), 1) for classes in (3, 8, 10, 128, 1000, 1024, 50_257)),
    ((1, 1000), 1),
    ((128, 50_257), 1),
    ((128, 1024), 0),
    ((1024, 1024), 0),
    ((4, 21, 1600), 1),
)
OPTION_SHAPES = (13_107, 10), (131, 1000), (128, 50_257), (4, 21, 1600)
TURN_NS = 3_000_000
INTRODUCTION = """\
Times are ns per logit, in f32 on one thread, for logits from N(0, 3²): the best call of each library, taken in turns,
with its fixed cost left in. `nonlin.torch` and PyTorch allocate their results. "nonlin, given `out`", ONNX Runtime and
rten write to one buffer. Each ratio is to the form of nonlin that does the same. Results are checked first."""

Calls = Mapping[str, Callable[[], Any] | None]


def _spelled(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def _row(title: str, elements: int, calls: Calls, rounds: int) -> list[str]:
    present = {name: call for name, call in calls.items() if call}
    times = take_turns([(lambda: None, call) for call in present.values()], rounds, TURN_NS)
    ns = {name: min(each) / elements for name, each in zip(present, times, strict=True)}
    ours = dict.fromkeys(ns, ns.get("nonlin, given `out`", ns["nonlin.torch"])) | {"PyTorch": ns["nonlin.torch"]}
    cells = {name: f"{ns[name]:.3f}" for name in ns}
    cells |= {name: f"{cells[name]} ({tables.ratio(ns[name] / ours[name])})" for name in ns if "nonlin" not in name}
    return [title, *(cells.get(name, "") for name in calls)]


def _checked(calls: Calls, buffer: Tensor, exact: Tensor) -> Calls:
    for call in filter(None, calls.values()):
        buffer.fill_(torch.nan)
        result = call()
        torch.testing.assert_close(
            (result if isinstance(result, Tensor) else buffer).double(), exact, rtol=1e-4, atol=1e-5
        )
    return calls


def _softmax(is_log: bool, peers: CDLL, x: Tensor, axis: int) -> Calls:
    name, y = "log_softmax" if is_log else "softmax", torch.empty_like(x)
    node = helper.make_node("LogSoftmax" if is_log else "Softmax", ["x"], ["y"], axis=axis)
    arrays = c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), c_size_t(x.numel()), c_size_t(x.shape[-1])
    calls = {
        "nonlin.torch": partial(getattr(nt, name), x, axis),
        "PyTorch": partial(getattr(torch, name), x, axis),
        "nonlin, given `out`": partial(getattr(nonlin, name), x.numpy(), axis, out=y.numpy()),
        "ONNX Runtime": onnx_runtime_bound([node], {"x": x}, y),
        "rten": partial(peers.nonlin_peers_softmax, c_bool(is_log), *arrays) if axis == x.dim() - 1 else None,
    }
    return _checked(calls, y, getattr(torch, name)(x.double(), axis))


def _loss(is_binary: bool, with_gradient: bool, x: Tensor, axis: int) -> Calls:
    # A leading axis of classes is a batch of one, in torch's terms.
    x, y = (x[None] if axis == 0 else x).detach().requires_grad_(with_gradient), torch.empty(())
    targets = torch.rand_like(x).round() if is_binary else torch.randint_like(x[:, 0], x.shape[1], dtype=torch.int64)
    name = "binary_cross_entropy_with_logits" if is_binary else "cross_entropy"

    def run(library: Any, x: Tensor, targets: Tensor) -> Any:
        loss = getattr(library, name)(x, targets)
        return torch.autograd.grad(loss, x)[0] if with_gradient else loss

    calls: dict[str, Any] = {"nonlin.torch": partial(run, nt, x, targets), "PyTorch": partial(run, F, x, targets)}
    if not (is_binary or with_gradient):
        node = helper.make_node("SoftmaxCrossEntropyLoss", ["x", "labels"], ["y"])
        calls["ONNX Runtime"] = onnx_runtime_bound([node], {"x": x, "labels": targets}, y)
    return _checked(calls, y, run(F, x.double(), targets.double() if is_binary else targets))


def _with_options(x: Tensor) -> Iterator[tuple[str, Calls]]:
    """Each option's loss and its gradient."""
    labels, weight = torch.randint_like(x[:, 0], x.shape[1], dtype=torch.int64), torch.rand(x.shape[1])
    entropy, binary = "cross_entropy", "binary_cross_entropy_with_logits"
    cases: dict[str, tuple[str, Tensor, dict[str, Any]]] = {
        "class weights": (entropy, labels, {"weight": weight}),
        "label smoothing": (entropy, labels, {"label_smoothing": 0.1}),
        "soft targets": (entropy, torch.randn_like(x).softmax(1), {}),
        "no reduction": (entropy, labels, {"reduction": "none"}),
        "binary, `pos_weight`": (binary, torch.rand_like(x), {"pos_weight": torch.rand(x.shape[-1])}),
        "binary, no reduction": (binary, torch.rand_like(x), {"reduction": "none"}),
    }

    def run(library: Any, name: str, targets: Tensor, options: dict[str, Any]) -> Tensor:
        return torch.autograd.grad(getattr(library, name)(x, targets, **options).sum(), x)[0]

    for title, case in cases.items():
        calls = {"nonlin.torch": partial(run, nt, *case), "PyTorch": partial(run, F, *case)}
        yield title, _checked(calls, torch.empty(()), run(F, *case).double())


def sections(peers: Path, quick: bool) -> Iterator[str]:
    torch.set_num_threads(1)
    nonlin.set_num_threads(1)
    torch.manual_seed(0)
    races: dict[str, Callable[[Tensor, int], Calls]] = {
        "Softmax": partial(_softmax, False, CDLL(str(peers))),
        "Log-softmax": partial(_softmax, True, CDLL(str(peers))),
        "Cross-entropy": partial(_loss, False, False),
        "Cross-entropy and its gradient": partial(_loss, False, True),
        "Binary cross-entropy": partial(_loss, True, False),
        "Binary cross-entropy and its gradient": partial(_loss, True, True),
    }
    yield "## Output layers"
    yield INTRODUCTION
    for title, calls_for in races.items():
        rows = []
        for shape, axis in CASES[6:9] if "Binary" in title else CASES:
            x = torch.randn(shape) * 3
            calls, case = calls_for(x, axis), _spelled(shape)
            case += "" if axis == len(shape) - 1 else f", axis {axis}"
            rows.append(_row(case, x.numel(), calls, 1 if quick else 7))
        yield f"### {title}"
        yield tables.table(["logits", *calls], rows)
    yield "### Losses with options, and their gradients"
    rows = []
    for shape in OPTION_SHAPES:
        x = (torch.randn(shape) * 3).requires_grad_()
        for option, calls in _with_options(x):
            rows.append(_row(f"{_spelled(shape)}, {option}", x.numel(), calls, 1 if quick else 7))
    yield tables.table(["logits", "nonlin.torch", "PyTorch"], rows)
