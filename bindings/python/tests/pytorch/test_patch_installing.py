"""Patching runs none of the user's class machinery, and is all or nothing."""

import abc
import itertools
import sys

import pytest
import torch
from test_patch import Gated, X
from torch import nn
from torch.testing import assert_close

import nonlin.torch as nt

pytestmark = pytest.mark.usefixtures("fused")


def patches(model):
    return [(type(module), dict(vars(module))) for module in model.modules()]


def with_subclass_hook(registry):
    class Base(Gated):
        def __init_subclass__(cls, *, key):
            registry[key] = cls

    class Block(Base, key="block"): ...

    return Block


def with_metaclass(registry, parent=type):
    class Registering(parent):
        def __new__(cls, name, *args):
            registry[name] = super().__new__(cls, name, *args)
            return registry[name]

    class Block(Gated, metaclass=Registering): ...

    return Block


def with_frozen_attributes(registry):
    class Block(Gated):
        def __setattr__(self, name, value):
            registry[name] = value
            super().__setattr__(name, value)

    return Block


@pytest.mark.parametrize(
    "define",
    [with_subclass_hook, with_metaclass, lambda it: with_metaclass(it, abc.ABCMeta), with_frozen_attributes],
)
def test_a_registry_is_left_as_it_was(define, fused):
    kind = define(registry := {})
    model = kind()
    expected, entries = model(X), dict(registry)
    assert nt.patch(model).replaced == {"": "gated gelu block"}
    fused.clear()
    assert_close(model(X), expected)
    assert fused == ["gelu"]
    assert isinstance(model, kind) and not isinstance(kind(), type(model)) and issubclass(kind, kind)
    nt.unpatch(model)
    assert type(model) is kind
    assert registry.keys() == entries.keys()
    assert define is with_frozen_attributes or registry == entries


def test_a_class_with_slots_works_patched_or_not():
    model = type("Slotted", (Gated,), {"__slots__": ("extra",)})()
    expected, report = model(X), nt.patch(model)
    assert "" in report.replaced or "slots" in report.skipped[""]
    assert_close(model(X), expected)


@pytest.mark.parametrize("was_patched", [False, True])
def test_an_example_that_fails_later_leaves_the_earlier_patch(was_patched):
    # A generator is not wound back after each run.
    model, runs = nn.Sequential(Gated(), Gated()), (run for run in itertools.count())
    if was_patched:
        nt.patch(model[0])
    model.register_forward_pre_hook(lambda *_: [][0] if next(runs) == 3 else None)
    before = patches(model)
    with pytest.raises(IndexError):
        nt.patch(model, X)
    assert patches(model) == before


@pytest.mark.parametrize("was_patched", [False, True])
def test_an_interrupt_at_any_step_leaves_the_earlier_patch(was_patched):
    model = nn.Sequential(Gated(), nn.Mish())
    if was_patched:
        nt.patch(model[0])
    before, tracer = patches(model), sys.gettrace()
    for stop in itertools.count():
        steps = itertools.count()

        def interrupt(frame, event, _, steps=steps, stop=stop):
            if frame.f_code.co_name == "_set":
                return interrupt if event != "return" or next(steps) != stop else signal_interrupt()
            return None

        sys.settrace(interrupt)
        try:
            nt.patch(model)
            break
        except KeyboardInterrupt:
            assert patches(model) == before
        finally:
            sys.settrace(tracer)
    assert stop > len(before)
    assert torch.is_grad_enabled()


def signal_interrupt():
    raise KeyboardInterrupt
