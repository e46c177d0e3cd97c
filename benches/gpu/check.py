"""Checks the CUDA kernels on a GPU, then races them. `scripts/check-gpu` runs it."""

import argparse
import itertools
import sys
import time
import traceback
import warnings
from collections.abc import Callable

import gpu_race
import torch
from torch import Tensor

import nonlin.torch as nt
from nonlin import _native
from nonlin.torch._cuda import load_compiler
from nonlin.torch._equivalents import halves


def accuracy() -> None:
    """All 16-bit inputs and all f32 inputs, before the same judge as the CPU's."""
    load_compiler()
    assert _native.command(["nonlin", "verify", "--cuda", "--exhaustive"]) == 0


def whole_numbers(*shape: int) -> Tensor:
    """ReLU and ReGLU of these are exact."""
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").random_(-9, 9)


def assert_equal(found: Tensor, expected: Callable[..., Tensor], *inputs: Tensor) -> None:
    """In pieces, so that torch's own kernels stay within 32-bit places."""
    for part, *arguments in zip(*(torch.chunk(tensor, 16) for tensor in (found, *inputs)), strict=True):
        assert torch.equal(part, expected(*arguments))


def past_32_bits() -> None:
    x = whole_numbers(2**32 + 1027)
    for view in (x, x[1:]):
        assert_equal(nt.forward("relu", view), torch.relu, view)
    del x, view
    for width in (3420, 4096):
        x = whole_numbers(2**31 // width + 9, 2 * width)
        found = nt.gated_packed("reglu", x, layout="gate_first")
        assert_equal(found, lambda gate, value: gate.relu() * value, x[:, :width], x[:, width:])
    del x, found
    x = whole_numbers(2**32 + 1027)
    assert_equal(nt.backward("relu", x, x), torch.relu, x)


def layouts() -> None:
    """Each way of packing, forward and backward, at widths that are and are not aligned."""
    for width, layout in itertools.product((1, 33, 3420, 4096), ("gate_first", "value_first", "interleaved")):
        x, grad = whole_numbers(300, 2 * width).requires_grad_(), whole_numbers(300, width)
        gate, value = halves(x, 1, layout)
        expected = gate.relu() * value
        (gradient,) = torch.autograd.grad(expected, x, grad, retain_graph=True)
        for found in (nt.gated_packed("reglu", x, layout=layout), nt.gated("reglu", gate, value)):
            assert torch.equal(found, expected)
            assert torch.equal(torch.autograd.grad(found, x, grad, retain_graph=True)[0], gradient)


def streams() -> None:
    """On any stream but the current one, the kernel would run before its input is ready."""
    x = torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        # First uses load code and allocate, which would wait for the sleep to end.
        nt.forward("relu", x.fill_(1))
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)  # type: ignore[no-untyped-call]
        y = nt.forward("relu", x.fill_(3))
    torch.cuda.synchronize()
    assert bool((y == 3).all())


def graphs() -> None:
    gate, value, grad = (whole_numbers(7, 3420) for _ in range(3))
    nt.gated("reglu", gate, value)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, (d_gate, d_value) = nt.gated("reglu", gate, value), nt.gated_backward("reglu", gate, value, grad)
    gate.random_(-9, 9)
    graph.replay()
    assert torch.equal(y, gate.relu() * value)
    assert torch.equal(d_gate, (gate > 0) * value * grad)
    assert torch.equal(d_value, gate.relu() * grad)


def modes() -> None:
    """In place, under autocast, and on tensors that the quickest path must pass over."""
    source = whole_numbers(33, 64).requires_grad_()
    x = source * 1
    assert nt.forward("relu", x, inplace=True) is x
    assert torch.equal(x, source.relu())
    assert torch.equal(torch.autograd.grad(x, source, torch.ones_like(x))[0], (source > 0).to(x.dtype))
    x = source.detach()
    for gate, value in [(x, x), (x[1:], x[:-1]), (x.T, x.T), (x[:, ::2], x[:, 1::2]), (x, x[0]), (x, x.float())]:
        assert torch.equal(nt.gated("reglu", gate, value), gate.relu() * value)
    large = torch.full((8,), 300.0, dtype=torch.float16, device="cuda")
    with torch.autocast("cuda"):
        for y in (nt.forward("relu2", large), nt.gated("relu2", large, torch.ones_like(large))):
            assert y.dtype == torch.float32
            assert bool((y == 90000).all())
        assert nt.forward("silu", large).dtype == torch.float16


STEPS = {
    step.__name__: step
    for step in (
        accuracy,
        layouts,
        past_32_bits,
        streams,
        graphs,
        modes,
        gpu_race.bandwidth,
        gpu_race.swiglu,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    names = parser.parse_args().steps
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no CUDA device")
    # A call that fell back to torch's operations would prove nothing.
    warnings.filterwarnings("error", "nonlin runs")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        start = time.perf_counter()
        try:
            STEPS[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"\n{'FAILED' if name in failed else 'done'} in {time.perf_counter() - start:.0f} s", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
