"""Looking at a model leaves it and its inputs bit for bit as they were, also when it is interrupted."""

import contextlib
import itertools
import random
import sys

import pytest
import torch
from stateful import PARTS, described, model_and_batch, process_state

import nonlin.torch as nt
from nonlin.torch._graph import Trial, memory

pytestmark = pytest.mark.filterwarnings("ignore:nonlin.torch.initialize")


@pytest.fixture(params=["copied", "guarded"])
def either_size(request, monkeypatch):
    """A small model's weights are copied, and a large one's are guarded."""
    if request.param == "guarded":
        monkeypatch.setattr(memory, "SMALL_MODEL_BYTES", 0)
        monkeypatch.setattr(memory, "SMALL_STORAGE_BYTES", 0)


def diagnose(model, batch):
    nt.diagnose(model, [batch, batch], loss=lambda output, batch: output[batch["ids"].mul_(0)].sum())


def initialize_nothing(model, batch):
    assert not nt.initialize(model, batch).layers


def repeat(model, batch):
    Trial(model, batch).repeat(model)


def built(parts, look):
    model, batch = model_and_batch(parts)
    return model.requires_grad_(look is not initialize_nothing), batch


def random_parts(chance):
    return chance.choices(list(PARTS), k=chance.randint(1, 6))


def next_outputs(model, batch):
    with torch.no_grad():
        return [model(**batch).tolist() for _ in range(2)]


@pytest.mark.parametrize("look", [diagnose, initialize_nothing, repeat])
def test_a_look_leaves_no_trace(look, either_size):
    chance = random.Random(0)
    for parts in [*([name] for name in PARTS), *(random_parts(chance) for _ in range(10))]:
        expected = next_outputs(*built(parts, look))
        model, batch = built(parts, look)
        before = described([model, batch])[2], process_state()
        look(model, batch)
        assert (described([model, batch])[2], process_state()) == before, parts
        assert next_outputs(model, batch) == expected, parts


def test_initialize_changes_only_the_layers_that_it_reports(either_size):
    chance = random.Random(1)
    for parts in (random_parts(chance) for _ in range(20)):
        (model, batch), (twin, twins_batch) = model_and_batch(parts), model_and_batch(parts)
        for name in nt.initialize(model, batch).layers:
            twin.get_submodule(name).load_state_dict(model.get_submodule(name).state_dict())
        assert described([model, batch], with_ids=False) == described([twin, twins_batch], with_ids=False), parts


@contextlib.contextmanager
def interrupted(point):
    """Ctrl-C on the way into the call of this number to the package or the model. Gives the count of the calls."""
    calls = itertools.count()

    def trace(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith(("nonlin", "stateful"))
        # Python drops what the finaliser of a generator or a weak reference raises.
        if is_ours and not frame.f_code.co_name.startswith("<") and next(calls) == point:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        yield calls
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("look", [diagnose, nt.initialize, repeat])
def test_an_interrupted_look_leaves_no_trace(look, either_size):
    chance = random.Random(2)
    for parts in (random_parts(chance) for _ in range(6)):
        look(*built(parts, look))
        arguments = built(parts, look)
        with interrupted(-1) as calls:
            look(*arguments)
        for point in chance.sample(range(next(calls)), 8):
            model, batch = built(parts, look)
            # `initialize` may have drawn weights, and written the old ones back.
            with_ids = look is not nt.initialize
            before = described([model, batch], with_ids)[2], process_state()[not with_ids :]
            with pytest.raises(KeyboardInterrupt), interrupted(point):
                look(model, batch)
            assert (described([model, batch], with_ids)[2], process_state()[not with_ids :]) == before, (parts, point)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_monitored_step_does_what_a_plain_one_does(is_interrupted):
    def interrupt(*_):
        raise KeyboardInterrupt

    def step(parts, place, watch):
        model, batch = model_and_batch(parts)
        if is_interrupted:
            model.body[place].register_forward_pre_hook(interrupt)
        with contextlib.suppress(KeyboardInterrupt), watch(model):
            model(**batch).square().sum().backward()
        return described([model, batch], with_ids=False), process_state()

    chance = random.Random(3)
    for parts in (random_parts(chance) for _ in range(20)):
        # A watched block runs layer by layer, which rounds differently.
        parts = [name for name in parts if name != "block"]
        place = chance.randrange(2 + len(parts))
        plain = step(parts, place, lambda model: contextlib.nullcontext())
        assert step(parts, place, lambda model: nt.Monitor(model, warn=False).step()) == plain, parts
