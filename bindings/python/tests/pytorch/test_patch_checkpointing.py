"""A checkpoint's forward pass and its recomputation run the same code, whatever comes between them."""

import contextlib
import copy
import functools

import pytest
import torch
from test_patch import Gated, X
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import nonlin.torch as nt

pytestmark = pytest.mark.usefixtures("fused")
KEEP_PRODUCTS = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
CHECKPOINTS = {
    "plain": functools.partial(checkpoint, use_reentrant=False),
    "reentrant": functools.partial(checkpoint, use_reentrant=True),
    "selective": functools.partial(checkpoint, use_reentrant=False, context_fn=KEEP_PRODUCTS),
    "nested": lambda model, x: checkpoint(CHECKPOINTS["plain"], model, x, use_reentrant=False),
}
MODELS = {
    "block": lambda: (nn.Sequential(Gated(), nn.Tanh()), X),
    "activation": lambda: (nn.Sequential(nn.Linear(4, 512), nn.Mish(), nn.Softsign()), torch.randn(512, 4)),
}


@contextlib.contextmanager
def unpatched(model):
    nt.unpatch(model)
    yield
    nt.patch(model)


@contextlib.contextmanager
def hooked(model):
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(lambda *_: None))
        yield


DISTURBANCES = {
    "mode": lambda _: FlopCounterMode(display=False),
    "default device": lambda _: torch.device("cpu"),
    "hook": hooked,
    "global hook": lambda _: nn.modules.module.register_module_forward_hook(lambda *_: None),
    "unpatch": unpatched,
}


@pytest.mark.parametrize("during", ["forward", "backward"])
@pytest.mark.parametrize("disturbance", DISTURBANCES)
@pytest.mark.parametrize("kind", CHECKPOINTS)
@pytest.mark.parametrize("name", MODELS)
def test_both_passes_give_the_originals_bits(name, kind, disturbance, during):
    if (kind, disturbance, during) == ("selective", "mode", "backward"):
        pytest.skip("torch fails at this in a model that is not patched")
    model, x = MODELS[name]()
    original = copy.deepcopy(model)
    assert nt.patch(model).replaced

    def results(each, disturb):
        source = x.clone().requires_grad_()
        with disturb(each) if during == "forward" else contextlib.nullcontext():
            y = CHECKPOINTS[kind](each, source)
        with disturb(each) if during == "backward" else contextlib.nullcontext():
            y.square().sum().backward()
        return y, source.grad, [parameter.grad for parameter in each.parameters()]

    expected = results(original, contextlib.nullcontext if disturbance == "unpatch" else DISTURBANCES[disturbance])
    assert_close(results(model, DISTURBANCES[disturbance]), expected, rtol=0, atol=0)


@pytest.mark.parametrize("context", [torch.autograd.graph.save_on_cpu, torch.no_grad, torch.inference_mode])
def test_what_repeats_nothing_stays_fused(context, fused):
    model = Gated()
    nt.patch(model)
    fused.clear()
    with context():
        model(X)
    assert fused == ["gelu"]
