"""A `FeedForward` takes one path in both passes of a checkpoint, whatever comes between them."""

import contextlib

import pytest
import torch
from test_patch_checkpointing import CHECKPOINTS, DISTURBANCES

import nonlin.torch as nt

WATCHERS = {name: DISTURBANCES[name] for name in ("mode", "hook", "global hook")}
WATCHERS["monitor"] = lambda model: nt.Monitor(model, warn=False).step()


@pytest.mark.parametrize("during", ["forward", "backward"])
@pytest.mark.parametrize("watcher", WATCHERS)
@pytest.mark.parametrize("kind", ["plain", "reentrant", "nested"])
@pytest.mark.parametrize("build", [lambda: nt.FeedForward(16), lambda: nt.matched_feed_forward("gelu", 16)])
def test_the_gradients_are_those_without_a_checkpoint(build, kind, watcher, during):
    block, x = build(), torch.randn(8, 16, requires_grad=True)
    sources = [x, *block.parameters()]
    expected = torch.autograd.grad(block(x).sum(), sources)
    with WATCHERS[watcher](block) if during == "forward" else contextlib.nullcontext():
        y = CHECKPOINTS[kind](block, x)
    with WATCHERS[watcher](block) if during == "backward" else contextlib.nullcontext():
        y.sum().backward()
    torch.testing.assert_close([it.grad for it in sources], expected)
