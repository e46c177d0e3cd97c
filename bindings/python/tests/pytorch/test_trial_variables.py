"""State that a model keeps outside its attributes is put back too."""

import functools
import itertools
import threading
import types

import pytest
import torch
from torch import nn

import nonlin.torch as nt

LOOKS = pytest.mark.parametrize("look", [nt.diagnose, nt.patch])
FIRST_SCALE = None
SCALES = {}
SETTINGS = types.ModuleType("settings")


def hooked(hook):
    layer = nn.Linear(8, 8)
    layer.register_forward_hook(hook)
    return layer


def closure_flag():
    done = False

    def calibrate(layer, _, y):
        nonlocal done
        if not done:
            done, size = True, y.detach().std()
            layer.weight.data /= size
            return y / size

    return hooked(calibrate)


def closure_dict():
    state = {}
    return hooked(lambda _, __, y: y / state.setdefault("size", y.std().item()))


def closure_list():
    sizes = []
    return hooked(lambda _, __, y: sizes.append(y.std().item()) or y / sizes[0])


def closure_count():
    steps = itertools.count(1)
    return hooked(lambda _, __, y: y * next(steps))


def partial_dict():
    return hooked(functools.partial(lambda state, _, __, y: y / state.setdefault("size", y.std().item()), {}))


def default_argument():
    return hooked(lambda _, __, y, state={}: y / state.setdefault("size", y.std().item()))


def function_attribute():
    def hook(_, __, y):
        hook.calls = getattr(hook, "calls", 0) + 1
        return y * hook.calls

    return hooked(hook)


def class_cache():
    class Base(nn.Module):
        cache = {}  # noqa: RUF012

    class Scaled(Base):
        def forward(self, x):
            type(self).calls = getattr(self, "calls", 0) + 1
            return x * self.calls / self.cache.setdefault("size", x.std().item())

    return Scaled()


class Holding(nn.Module):
    def __init__(self):
        super().__init__()
        self.local, self.steps, self.rates = threading.local(), itertools.count(1, 0.5), [iter(range(1, 99))]

    def forward(self, x):
        self.local.size = getattr(self.local, "size", x.std().item())
        return x * next(self.steps) * next(self.rates[0]) / self.local.size


def first_scale(x):
    global FIRST_SCALE
    FIRST_SCALE = FIRST_SCALE or x.std().item()
    SETTINGS.size = getattr(SETTINGS, "size", 0) + 1
    return FIRST_SCALE * SCALES.setdefault("size", x.std().item()) * SETTINGS.size


class UsingGlobals(nn.Module):
    def __init__(self):
        global FIRST_SCALE
        super().__init__()
        FIRST_SCALE = None
        SCALES.clear()
        vars(SETTINGS).pop("size", None)

    @torch.enable_grad()
    def forward(self, x):
        return x / first_scale(x)


CLOSURES = [closure_flag, closure_dict, closure_list, closure_count, partial_dict, default_argument, function_attribute]


@LOOKS
@pytest.mark.parametrize("make", [*CLOSURES, class_cache, Holding, UsingGlobals])
def test_the_next_calls_are_those_of_a_fresh_model(make, look):
    def outputs(is_looked_at):
        torch.manual_seed(0)
        model, batches = nn.Sequential(make(), nn.ReLU()), torch.randn(3, 16, 8)
        if is_looked_at:
            look(model, 10 * batches[0])
        return [model(x).tolist() for x in batches[1:]]

    assert outputs(True) == outputs(False)


@LOOKS
def test_an_iterator_is_still_the_callers(look):
    model = Holding()
    steps = model.steps
    look(model, torch.randn(4, 8))
    assert model.steps is steps and next(steps) == 1


def test_a_log_sees_the_run():
    rows = []
    nt.diagnose(hooked(lambda _, __, y: rows.append(len(y))), [torch.randn(4, 8), torch.randn(5, 8)])
    assert rows == [4, 5]


def test_a_variable_that_the_model_only_reads_is_not_wound_back():
    step = 0

    def batches():
        nonlocal step
        for step in range(3):  # noqa: B007
            yield torch.randn(4, 8)

    nt.diagnose(hooked(lambda _, __, y: y * step), batches())
    assert step == 2
