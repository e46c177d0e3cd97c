"""The monitor in a training loop."""

import copy
import pickle
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import nonlin.torch as nt


def train(rates, watch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
    monitor, optimiser = watch(model), torch.optim.Adam(model.parameters())
    for rate in rates:
        optimiser.param_groups[0]["lr"] = rate
        x = torch.randn(128, 8)
        optimiser.zero_grad()
        with monitor.step():
            F.mse_loss(model(x), x[:, :1].sin()).backward()
        optimiser.step()
    return model, monitor


def test_it_shows_when_a_high_learning_rate_kills_units():
    with pytest.warns(RuntimeWarning) as caught:
        _, monitor = train([0.003] * 30 + [1.0] * 70, lambda model: nt.Monitor(model, every=10))
    texts = "\n".join(str(warning.message) for warning in caught)
    assert re.search(r"step [3-9]\d, 3: .* units", texts) and "suits its activation" not in texts
    assert caught[0].filename == __file__
    assert [sample["step"] for sample in monitor.history] == list(range(0, 100, 10))
    assert not any(sample["findings"] for sample in monitor.history[:4])
    assert "dead_units" in [finding["kind"] for finding in monitor.report.findings]
    late = [step for step in monitor.deaths["3"].values() if step > 30]
    assert len(late) >= 32
    assert len(str(monitor).splitlines()) == 11 and str(monitor).count("dead_units") >= 3


@pytest.mark.filterwarnings("error")
def test_healthy_training_is_unchanged_and_quiet():
    often, seldom = (train([0.003] * 12, lambda model, every=every: nt.Monitor(model, every))[0] for every in (1, 99))
    assert all(map(torch.equal, often.parameters(), seldom.parameters()))


def test_an_empty_or_failing_step_leaves_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    monitor = nt.Monitor(model, every=1)
    with monitor.step():
        pass
    with pytest.raises(RuntimeError), monitor.step():
        model(torch.ones(3))
    assert (monitor.history, monitor.report) == ([], None)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    with pytest.raises(ValueError, match="every is 0"):
        nt.Monitor(model, every=0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_step_may_copy_the_model(duplicate):
    model, x = nn.Sequential(nn.Linear(2, 64), nn.Tanh()), torch.randn(5, 2)
    monitor = nt.Monitor(model)
    with monitor.step():
        y = model(x)
        y.sum().backward()
        best = duplicate(model)
        assert torch.equal(best(x), y)
    assert [site["samples"] for site in monitor.report.sites] == [5]


def test_a_name_in_a_warning_cannot_steer_a_terminal():
    model = nn.Sequential(nn.Linear(2, 4))
    model.add_module("a\x1b[2J\n\u202eé", nn.ReLU())
    nn.init.constant_(model[0].bias, -50)
    with pytest.warns(RuntimeWarning) as caught, nt.Monitor(model).step():
        model(torch.randn(64, 2))
    assert all(str(warning.message).isprintable() for warning in caught)
    assert r"a\x1b[2J\n\u202eé" in str(caught[0].message)


def test_a_step_may_save_a_model_with_a_block():
    model, x = nt.FeedForward(8), torch.randn(5, 8)
    with nt.Monitor(model).step():
        y = model(x)
        saved = pickle.dumps(model)
    torch.testing.assert_close(pickle.loads(saved)(x), y)
