"""A patched module sees every change that its original code would see, wherever the code reads it from."""

import enum
import functools
import logging
import math
import os
import random
import sys
import threading
import types

import numpy as np
import pytest
import torch
from test_patch import Gated, X, activation, variant
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import nonlin.torch as nt
from nonlin.torch._patch import activations

pytestmark = pytest.mark.usefixtures("fused")
WIDE = torch.linspace(-4, 4, 1 << 14)
HERE = sys.modules[__name__]
BETA, CALLS, TABLE, LOG = 1.0, 0, {"beta": 1.0}, []
CONFIG = types.SimpleNamespace(beta=1.0, inner=types.SimpleNamespace(beta=1.0))
LOCAL = threading.local()
LOCAL.beta = 1.0
SETTINGS = types.ModuleType("settings")
SETTINGS.beta = 1.0


def swish(x, beta):
    return x * torch.sigmoid(beta * x)


def current_beta():
    return BETA


def with_default(x, beta=1.0):
    return swish(x, beta)


def with_keyword(x, *, beta=1.0):
    return swish(x, beta)


def closed_over(beta):
    return lambda x: swish(x, beta)


class Holder:
    beta = 1.0
    derived = property(lambda self: BETA)

    def __call__(self, x):
        return swish(x, self.beta)

    @classmethod
    def of_class(cls):
        return cls.beta


class Base(nn.Module):
    beta = 1.0
    derived = property(lambda self: BETA)

    def forward(self, x):
        return swish(x, BETA)

    def helper(self, x):
        return swish(x, self.beta)


class Derived(Base):
    def forward(self, x):
        return super().forward(x)


def method(forward, **attributes):
    module = type("Custom", (Base,), {"forward": forward})()
    vars(module).update(attributes)
    return module


def setting(holder, name, value=3.0):
    return lambda patcher, module: patcher.setattr(holder, name, value, raising=False)


def on_module(find, name, value=3.0):
    return lambda patcher, module: patcher.setattr(find(module), name, value, raising=False)


def on_keywords(find):
    return lambda patcher, module: patcher.setitem(find(module), "beta", 3.0)


def bound_to_itself():
    module = method(lambda m, x: m.act(x))
    module.act = module.helper
    return module


CLOSURE, HOLDER, PARTIAL = closed_over(1.0), Holder(), functools.partial(swish, beta=1.0)
NEW_BETA = setting(HERE, "BETA")
# A module that computes SiLU, and an edit after which it does not.
READS = {
    "global": (lambda: activation(lambda x: swish(x, BETA)), NEW_BETA),
    "helper's global": (lambda: activation(lambda x: swish(x, current_beta())), NEW_BETA),
    "comprehension": (lambda: activation(lambda x: swish(x, max(BETA for _ in range(2)))), NEW_BETA),
    "math": (lambda: activation(lambda x: swish(x, math.sqrt(np.sqrt(BETA)))), NEW_BETA),
    "super": (Derived, NEW_BETA),
    "parent's method": (Derived, setting(Base, "forward", lambda self, x: x.sin())),
    "helper": (Base, setting(HERE, "swish", lambda x, beta: x.sin())),
    "reloaded helper": (Base, setting(swish, "__code__", (lambda x, beta: x.sin()).__code__)),
    "shadowed builtin": (lambda: activation(lambda x: swish(x, abs(1.0))), setting(HERE, "abs", lambda _: 3.0)),
    "closure": (lambda: activation(CLOSURE), setting(CLOSURE.__closure__[0], "cell_contents")),
    "default": (lambda: activation(with_default), setting(with_default, "__defaults__", (3.0,))),
    "keyword default": (lambda: activation(with_keyword), on_keywords(lambda _: with_keyword.__kwdefaults__)),
    "partial": (lambda: activation(PARTIAL), on_keywords(lambda _: PARTIAL.keywords)),
    "own partial": (
        lambda: method(lambda m, x: m.act(x), act=functools.partial(swish, beta=1.0)),
        on_keywords(lambda m: m.act.keywords),
    ),
    "config": (lambda: activation(lambda x: swish(x, CONFIG.inner.beta)), setting(CONFIG.inner, "beta")),
    "new config": (
        lambda: activation(lambda x: swish(x, CONFIG.beta)),
        setting(HERE, "CONFIG", types.SimpleNamespace(beta=3.0)),
    ),
    "missing field": (lambda: activation(lambda x: swish(x, getattr(CONFIG, "new", 1))), setting(CONFIG, "new")),
    "config's presence": (
        lambda: method(lambda m, x: swish(x, 3 if m.config is None else 1), config=CONFIG),
        on_module(lambda m: m, "config", None),
    ),
    "Python module": (lambda: activation(lambda x: swish(x, SETTINGS.beta)), setting(SETTINGS, "beta")),
    "thread's own": (lambda: activation(lambda x: swish(x, LOCAL.beta)), setting(LOCAL, "beta")),
    "class attribute": (lambda: activation(lambda x: swish(x, Holder.beta)), setting(Holder, "beta")),
    "class method": (lambda: activation(lambda x: swish(x, Holder.of_class())), setting(Holder, "beta")),
    "callable object": (lambda: activation(HOLDER), setting(HOLDER, "beta")),
    "object's property": (lambda: activation(lambda x: swish(x, HOLDER.derived)), NEW_BETA),
    "own property": (lambda: method(lambda m, x: swish(x, m.derived)), NEW_BETA),
    "hidden property": (lambda: method(lambda m, x: swish(x, m.derived)), on_module(type, "derived")),
    "own class": (lambda: method(lambda m, x: swish(x, m.__class__.beta)), setting(Base, "beta")),
    "patched class": (lambda: method(lambda m, x: swish(x, m.__class__.beta)), on_module(type, "beta")),
    "patched class's forward": (Base, on_module(type, "forward", lambda self, x: x.sin())),
    "another's method": (bound_to_itself, on_module(lambda m: m, "act", method(None, beta=3.0).helper)),
    "torch function": (Base, setting(torch, "sigmoid", torch.sin)),
    "functional": (nn.SiLU, setting(F, "silu", lambda x, inplace: x.sin())),
    "under functional": (nn.SiLU, setting(torch._C._nn, "silu", torch.sin)),
    "tensor method": (
        lambda: activation(lambda x: x * x.sigmoid()),
        setting(torch.Tensor, "sigmoid", lambda x: x.sin()),
    ),
    "tensor operator": (Base, setting(torch.Tensor, "__mul__", lambda a, b: torch.add(a, b))),
}


@pytest.mark.parametrize("case", READS)
def test_an_activation_and_its_block_follow_what_they_read(case, fused, monkeypatch):
    make, edit = READS[case]
    block, calls, activate = Gated(), [], activations.activate
    block.act = make()
    before = block.act(WIDE)
    assert nt.patch(block).replaced[""] == "gated silu block"
    monkeypatch.setattr(activations, "activate", lambda *args: calls.append(args) or activate(*args))
    fused.clear()
    with pytest.MonkeyPatch.context() as patcher:
        edit(patcher, block.act)
        changed, y = block.act(WIDE), block(X)
        assert not calls and not fused
        assert (changed - before).abs().max() > 0.1
        assert torch.equal(y, block.down(block.act(block.gate(X)) * block.up(X)))
    assert_close(block.act(WIDE), before)
    block(X)
    assert len(calls) == len(fused) == 1


def test_the_new_value_gives_its_own_result(monkeypatch):
    module = Base()
    assert nt.patch(module).replaced == {"": "silu"}
    monkeypatch.setattr(HERE, "BETA", 3.0)
    assert torch.equal(module(WIDE), WIDE * torch.sigmoid(3 * WIDE))
    assert nt.patch(module).replaced == {"": "swish(beta=3)"}


COMPILED = ["global", "closure", "default", "config", "class attribute", "functional", "super", "own partial"]
COMPILED += ["another's method", "reloaded helper", "class method", "own property"]


@pytest.mark.parametrize("case", COMPILED)
def test_a_compiled_block_follows_what_it_reads(case, monkeypatch):
    make, edit = READS[case]
    block = Gated()
    block.act = make()
    nt.patch(block)
    monkeypatch.setattr("nonlin.torch._patch.fused.feed_forward", nt._block.feed_forward)
    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(block, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    compiled(X)
    assert "nonlin" in graphs[0]
    edit(monkeypatch, block.act)
    assert_close(compiled(X), block.down(block.act(block.gate(X)) * block.up(X)))


LINEAR, CALL = F.linear, nn.Module.__call__
LAYER_EDITS = {
    "F.linear": setting(F, "linear", lambda *args: 2 * LINEAR(*args)),
    "Linear.forward": setting(nn.Linear, "forward", lambda m, x: LINEAR(x, m.weight, m.bias).clamp(max=BETA * 99)),
    "Linear.__call__": setting(nn.Linear, "__call__", lambda m, x: 2 * CALL(m, x)),
    "F.dropout": setting(F, "dropout", lambda x, *_: x * BETA),
    "Dropout.forward": setting(nn.Dropout, "forward", lambda m, x: x * BETA),
    "class hides a child": on_module(type, "act", staticmethod(lambda x: x.sin())),
    "instance hides a weight": lambda patcher, m: patcher.setitem(vars(m.up), "weight", torch.ones(20, 12)),
}


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("case", LAYER_EDITS)
def test_replaced_layer_code_is_never_bypassed(case, before, fused, monkeypatch):
    model = variant(Gated.forward)
    if not before:
        nt.patch(model)
    LAYER_EDITS[case](monkeypatch, model)
    if before:
        assert "" not in nt.patch(model).replaced
    fused.clear()
    assert torch.equal(model(X), Gated.forward(model, X))
    assert not fused


def counts(x):
    global CALLS
    CALLS += 1
    return F.silu(x)


def counts_in_closure():
    count = 0

    def call(x):
        nonlocal count
        count += 1
        return F.silu(x)

    return call


def imports(x):
    from test_patch_guards import BETA

    return swish(x, BETA)


def forgives(x):
    try:
        return swish(x, TABLE["beta"])
    except Exception:
        return F.silu(x)


class Mode(enum.Enum):
    PLAIN = 1

    def beta(self):
        return BETA


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: swish(x, TABLE["beta"]), "`TABLE`, a dict"),
        (lambda x, table=TABLE: swish(x, table["beta"]), "`table`, a dict"),
        (lambda x: swish(x, float(os.environ.get("BETA", 1))), "`os.environ`"),
        (lambda x: swish(x, float(os.getenv("BETA", "1"))), "`os.getenv`"),
        (lambda x: swish(x, globals()["BETA"]), "`globals`"),
        (lambda x: x if torch.is_autocast_enabled("cuda") else F.silu(x), "`torch.is_autocast_enabled`"),
        (lambda x: x if random.Random().random() > 1 else F.silu(x), "`random.Random`"),
        (lambda x: LOG.append(1) or F.silu(x), "`LOG`, a list"),
        (lambda x: print("called") or F.silu(x), "`print`"),
        (lambda x: logging.getLogger().warning("called") or F.silu(x), ".warning`"),
        (lambda x: setattr(CONFIG, "beta", 2.0) or F.silu(x), "`setattr`"),
        (lambda x: F.silu(x) if CONFIG is SETTINGS else x.tanh(), "`is`"),
        (counts, "`counts` sets a global"),
        (counts_in_closure(), "outer variable `count`"),
        (imports, "`import`"),
        (forgives, "`try`"),
    ],
)
def test_what_cannot_be_guarded_is_left_alone_and_not_run(function, reason, capsys, caplog):
    block = Gated()
    block.act = activation(function)
    report = nt.patch(block)
    assert not report.replaced
    assert reason in report.skipped["act"] and reason in report.skipped[""]
    assert (CALLS, LOG, CONFIG.beta, capsys.readouterr().out, caplog.text) == (0, [], 1.0, "", "")


def test_an_enums_method_is_followed(monkeypatch):
    module = method(lambda m, x: swish(x, m.mode.beta()), mode=Mode.PLAIN)
    nt.patch(module)
    monkeypatch.setattr(HERE, "BETA", 3.0)
    assert torch.equal(module(WIDE), swish(WIDE, 3.0))


def test_a_function_that_was_wrapped_before_patching_keeps_running(monkeypatch):
    calls, silu = [], F.silu
    monkeypatch.setattr(F, "silu", functools.wraps(silu)(lambda x, inplace: calls.append(1) or silu(x)))
    module = nn.SiLU()
    assert not nt.patch(module).replaced
    module(WIDE)
    assert calls == [1]


def test_an_edit_through_the_patched_class_outlasts_the_patch_and_spreads_no_further():
    module = Base()
    nt.patch(module)
    type(module).forward = lambda self, x: x.sin()
    assert "edit the class before patching" in nt.patch(module).skipped[""]
    nt.unpatch(module)
    assert torch.equal(module(WIDE), WIDE.sin())
    nt.patch(other := Base())
    assert_close(other(WIDE), F.silu(WIDE))


def test_shapes_that_torch_broadcasts_still_work():
    model = Gated()
    nt.patch(model)
    model.gate = nn.Linear(12, 1)
    assert torch.equal(model(X), Gated.forward(model, X))


def scaling(lookup):
    def scaled(self, name):
        value = getattr(nn.Module, lookup)(self, name)
        if name == "forward":
            return lambda x: value(x) * BETA
        return value * BETA if name == "weight" else value

    return scaled


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("lookup", "place"), [("__getattr__", "up"), ("__getattribute__", "up"), ("__getattribute__", "act")]
)
def test_a_layers_own_attribute_lookup_keeps_running(lookup, place, is_late, monkeypatch):
    model = Gated()
    layer = getattr(model, place)
    layer.__class__ = kind = type("Scaled", (type(layer),), {} if is_late else {lookup: scaling(lookup)})
    report = nt.patch(model)
    assert "" in report.replaced if is_late else f"its own `{lookup}`" in report.skipped[""]
    setattr(kind, lookup, scaling(lookup))
    monkeypatch.setattr(HERE, "BETA", 2.0)
    found = model(X)
    nt.unpatch(model)
    assert torch.equal(found, model(X))


def test_a_blocks_own_attribute_lookup_keeps_running():
    model = variant(Gated.forward)
    kind = type(model)
    assert "" in nt.patch(model).replaced
    kind.__getattr__ = lambda self, name: nn.Module.__getattr__(self, "up" if name == "gate" else name)
    assert torch.equal(model(X), model.down(model.act(model.up(X)) * model.up(X)))
