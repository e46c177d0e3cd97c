"""Two promises, on seeded random cases: a patched model follows its original, and an example leaves no trace."""

import copy
import pickle
import random
import types

import numpy as np
import pytest
import torch
import transformers as hf
from test_patch import Gated, X, seeded
from test_patch_models import CAUSAL, DECODER
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.testing import assert_close

import nonlin.torch as nt
from nonlin.torch._patch import rules

pytestmark = pytest.mark.usefixtures("fused")
PROGRAM = """
BETA, CONFIG = 1.0, types.SimpleNamespace(slope=1.0)

def helper(x, gain=1.0):
    return x * torch.sigmoid(gain * BETA * CONFIG.slope * x)

class Swish(nn.Module):
    factor = 1.0
    def forward(self, x):
        return helper(x) * self.factor

class Block(Gated):
    def forward(self, x):
        return super().forward(x)
"""


def program():
    """A model with globals and classes of its own, so that a patched and an original one can each be edited."""
    world = types.ModuleType("program")
    vars(world).update(types=types, torch=torch, nn=nn, Gated=Gated)
    exec(PROGRAM, vars(world))
    torch.manual_seed(0)
    world.model = nn.Sequential(world.Block(), nn.Linear(12, 16), world.Swish(), nn.Linear(16, 12), world.Swish())
    world.model[0].act, world.hooks = world.Swish(), []
    return world


class Halved(nn.Module):
    def forward(self, weight):
        return weight / 2


def linear(w, r):
    return r.choice([module for module in w.model.modules() if isinstance(module, nn.Linear)])


def parameter(w, r):
    return r.choice(list(w.model.parameters()))


def number(r):
    return r.choice([1.0, 1.0, 0.5, 1.5])


def hook(w, r):
    module, factor = r.choice([it for it in w.model.modules() if isinstance(it, nn.Linear | w.Swish)]), number(r)
    w.hooks.append(module.register_forward_hook(lambda _, __, y: y * factor))


def new_child(w, r):
    name = r.choice(["gate", "up"])
    setattr(w.model[0], name, nn.Linear(12, 20, bias=r.random() < 0.5).to(w.model[1].weight.dtype))


def swap_children(w, r):
    w.model[0].gate, w.model[0].up = w.model[0].up, w.model[0].gate


def toggle_parametrisation(w, r):
    if parametrize.is_parametrized(layer := linear(w, r)):
        parametrize.remove_parametrizations(layer, "weight")
    else:
        parametrize.register_parametrization(layer, "weight", Halved())


FORWARDS = [lambda self, x: F.silu(x), lambda self, x: x.tanh()]
EDITS = [
    lambda w, r: parameter(w, r).data.mul_(number(r)),
    lambda w, r: setattr(it := parameter(w, r), "data", torch.randn_like(it) / 4),
    lambda w, r: parameter(w, r).requires_grad_(r.random() < 0.5),
    lambda w, r: setattr(linear(w, r), "bias", None),
    lambda w, r: setattr(w.model[0], "scale", r.choice([None, None, 2.0])),
    lambda w, r: setattr(w.model[0].drop, "p", r.choice([0.0, 0.5])),
    lambda w, r: setattr(w.model[2], "factor", number(r)),
    lambda w, r: setattr(w, "BETA", number(r)),
    lambda w, r: setattr(w.CONFIG, "slope", number(r)),
    lambda w, r: setattr(w, "CONFIG", types.SimpleNamespace(slope=number(r))),
    lambda w, r: setattr(w.helper, "__defaults__", (number(r),)),
    lambda w, r: setattr(w.Swish, "factor", number(r)),
    lambda w, r: setattr(w.Swish, "forward", r.choice(FORWARDS)),
    lambda w, r: setattr(w.model[0], "act", r.choice([nn.GELU, nn.ReLU, w.Swish])()),
    lambda w, r: setattr(w.model[0], "up", w.model[0].gate),
    lambda w, r: w.model.append(nn.Softsign()),
    lambda w, r: w.hooks and w.hooks.pop().remove(),
    lambda w, r: w.model.to(r.choice([torch.float32, torch.float32, torch.float64])),
    lambda w, r: w.model.train(r.random() < 0.5),
    lambda w, r: setattr(w, "model", copy.deepcopy(w.model)),
    hook,
    new_child,
    swap_children,
    toggle_parametrisation,
]


def outcome(model):
    x = X.to(model[1].weight.dtype, copy=True).requires_grad_()
    y = seeded(model, x)
    sources = [x, *(each for each in model.parameters() if each.requires_grad)]
    return y, torch.autograd.grad(y.sum(), sources, materialize_grads=True)


@pytest.mark.parametrize("seed", range(40))
def test_a_patched_model_follows_any_edits(seed, fused, monkeypatch):
    monkeypatch.setattr(rules, "_MIN_ELEMENTS", 1)
    monkeypatch.setattr(rules, "_MIN_ELEMENTS_WITH_GRAD", 1)
    patched, original, choices = program(), program(), random.Random(seed)
    assert list(nt.patch(patched.model).replaced) == ["0", "4", ""]
    for _ in range(12):
        edit, edit_seed = choices.choice(EDITS), choices.getrandbits(32)
        for world in (patched, original):
            torch.manual_seed(edit_seed)
            edit(world, random.Random(edit_seed))
        assert_close(outcome(patched.model), outcome(original.model), rtol=1e-4, atol=1e-4)
        if choices.random() < 0.4:
            nt.patch(patched.model)


class Calibrating(nn.Module):
    """Sets its scale from its first batch."""

    def __init__(self):
        super().__init__()
        self.scale, self.is_set = nn.Parameter(torch.ones(())), False

    def forward(self, x):
        if not self.is_set:
            self.scale.data.copy_(1 / x.std())
            self.is_set = True
        return x * self.scale


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen, self.total, self.generator = [], nn.Buffer(torch.zeros(())), torch.Generator()

    def forward(self, x):
        self.seen.append(len(x))
        self.total = self.total + x.sum()
        self.last = x
        return x + torch.rand((), generator=self.generator) + random.random() + np.random.rand()  # noqa: NPY002


class Decaying(nn.Linear):
    def forward(self, x):
        self.weight.data.mul_(0.9)
        return super().forward(x)


LAYERS = [Gated, Calibrating, Remembering, nn.Dropout, lambda: nn.BatchNorm1d(5), lambda: nn.SiLU(inplace=True)]
LAYERS += [lambda: Decaying(12, 12), lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(12, 12))]


def bits(value):
    """All that a model, or anything in it, holds, as plain data."""
    if isinstance(value, nn.Module):
        return bits({name: it for name, it in vars(value).items() if not name.startswith("_nonlin")})
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, torch.Tensor):
        return id(value), value._version, value.shape, value.detach().numpy().tobytes()
    if isinstance(value, dict):
        return {name: bits(it) for name, it in value.items()}
    return [bits(it) for it in value] if isinstance(value, list | tuple) else repr(value)


def random_state():
    return pickle.dumps((torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()))  # noqa: NPY002


@pytest.mark.parametrize("seed", range(15))
def test_an_example_leaves_the_model_and_the_input_as_they_were(seed):
    choices = random.Random(seed)
    model = nn.Sequential(*(choices.choice(LAYERS)().train(choices.random() < 0.5) for _ in range(5)))
    x = X.clone()
    before = bits([model, x]), random_state()
    report = nt.patch(model, choices.choice([x, (x,), {"input": x}]))
    assert (bits([model, x]), random_state()) == before
    assert report.measurement.max_difference < 1e-4


@torch.no_grad()
def test_a_long_example_leaves_dynamic_rope_as_it_was():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    model = CAUSAL.from_config(hf.LlamaConfig(**DECODER, max_position_embeddings=16, rope_parameters=rope)).eval()
    original, ids = copy.deepcopy(model), torch.randint(3, 50, (1, 64))
    nt.patch(model, ids)
    assert_close(model(ids[:, :40]).logits, original(ids[:, :40]).logits, rtol=0, atol=1e-4)
