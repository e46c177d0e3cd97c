"""Tensors whose memory changes under a call, and calls that cannot finish."""

import signal
import subprocess
import sys

import pytest
import torch

import nonlin.torch as nt

CALLS = {
    "activation": nt.silu,
    "in place": lambda x: nt.silu(x, inplace=True),
    "gate": lambda x: nt.swiglu(torch.ones(x.shape), x),
    "packed": lambda x: nt.gated_packed("swiglu", x, layout="gate_first"),
    "softmax": lambda x: nt.softmax(x, -1),
    "loss": lambda x: nt.cross_entropy(x, torch.zeros(len(x), dtype=torch.long)),
    "prelu": lambda x: nt.prelu(x, torch.ones(1)),
    "dropout": lambda x: nt.alpha_dropout(x, 0.5, training=True),
    "tokens": lambda x: nt.feed_forward("gelu", x, up=torch.ones(3, x.shape[1]), down=torch.ones(3, 3)),
    "weights": lambda x: nt.feed_forward("gelu", torch.ones(2, x.shape[1]), up=x, down=torch.ones(3, len(x))),
    "fill": lambda x: nt.init.weights_(x, "relu", seed=0),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1:]], ids=["dense", "turned", "offset"])
def test_a_storage_that_is_one_element_short_is_an_error(call, requires_grad, view):
    x = view(torch.ones(66, 64, requires_grad=requires_grad) * 2)
    CALLS[call](x)
    x.untyped_storage().resize_(x.untyped_storage().nbytes() - 4)
    with pytest.raises(RuntimeError, match="cut short"):
        CALLS[call](x)


def test_weights_that_moved_before_the_backward_pass_are_an_error():
    block = nt.FeedForward(8, 16)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda it: it, lambda it: it.to("meta") if it.shape == (16, 8) else it
    ):
        y = block(torch.randn(3, 8))
    with pytest.raises(RuntimeError, match="is on meta, expected the CPU"):
        y.sum().backward()


def test_another_thread_may_replace_the_data():
    # These are large enough to be unmapped when they are freed, so a stale address would end the process.
    program = """
import sys, threading, torch, nonlin.torch as nt
torch.set_num_threads(1)
sys.setswitchinterval(1e-4)
up, x = (torch.nn.Parameter(torch.randn(shape)) for shape in [(4100, 2048), (4, 2048)])
down, done = torch.randn(4, 4100), threading.Event()
calls = [lambda: nt.feed_forward("gelu", x, up=up, down=down), lambda: nt.silu(up), lambda: nt.softmax(up, -1)]
expected = [call().detach() for call in calls]

def replace():
    while not done.is_set():
        up.data = up.data.clone()

(thread := threading.Thread(target=replace, daemon=True)).start()
for turn in range(8):
    with torch.set_grad_enabled(turn % 2 == 1):
        for call, y in zip(calls, expected):
            assert torch.equal(found := call(), y)
            if found.requires_grad:
                torch.autograd.grad(found, up, y)
done.set()
thread.join()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_signal_ends_a_block_that_would_run_for_hours(threads):
    def interrupt(*_):
        # A handler may use nonlin too.
        small(torch.ones(4))
        raise KeyboardInterrupt

    torch.set_num_threads(threads)
    small, row = nt.FeedForward(4, 8).requires_grad_(False), torch.ones(1, 1 << 14)
    before, handler = small(torch.ones(4)), signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            nt.feed_forward("gelu", row.expand(1 << 20, -1), up=row.expand(1 << 14, -1), down=row)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert torch.equal(small(torch.ones(4)), before)
