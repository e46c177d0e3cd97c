"""`patch` on a GPU model. `test_model.py` runs these in a process with the modelled driver."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from under_model import launches, on_gpu  # noqa: F401

import nonlin.torch as nt
from nonlin.torch._patch import rules

pytestmark = pytest.mark.usefixtures("on_gpu")
TOKENS, HIDDEN = 10, 24


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(12, HIDDEN), nn.Linear(12, HIDDEN), nn.Linear(HIDDEN, 12)
        self.act, self.drop = nn.SiLU(), nn.Dropout(0.0)

    def forward(self, x):
        return self.down(self.drop(self.act(self.gate(x)) * self.up(x)))


class Packed(nn.Module):
    def __init__(self, gate_half):
        super().__init__()
        self.both, self.down, self.gate_half = nn.Linear(12, 2 * HIDDEN), nn.Linear(HIDDEN, 12), gate_half

    def forward(self, x):
        halves = self.both(x).chunk(2, dim=-1)
        return self.down(halves[1 - self.gate_half] * F.silu(halves[self.gate_half]))


BLOCKS = {"apart": Gated, "gate first": lambda: Packed(0), "value first": lambda: Packed(1)}


@pytest.fixture(autouse=True)
def small_threshold(monkeypatch):
    monkeypatch.setattr(rules, "MIN_GPU_GATE_ELEMENTS", TOKENS * HIDDEN)


def pair(make, dtype=torch.float32):
    original = make().to(dtype)
    model = copy.deepcopy(original)
    assert nt.patch(model).replaced[""] == "gated silu block (only its gate, on the GPU)"
    return original, model, torch.randn(2, TOKENS // 2, 12, dtype=dtype)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16", "autocast"])
@pytest.mark.parametrize("block", BLOCKS)
def test_the_gate_is_one_kernel_each_way(block, precision, grad):
    dtype = torch.float32 if precision == "autocast" else getattr(torch, precision)
    original, model, x = pair(BLOCKS[block], dtype)

    def results(each):
        with torch.set_grad_enabled(grad), torch.autocast("cpu", enabled=precision == "autocast"):
            y = each(x.requires_grad_())
        return (y, *torch.autograd.grad(y.square().sum(), [x, *each.parameters()])) if grad else (y,)

    results(model)
    count = launches()
    found, expected = results(model), results(original)
    assert launches() - count == 1 + grad
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, rtol=0, atol=4 * torch.finfo(expected[0].dtype).eps * theirs.abs().max().item())


@pytest.mark.parametrize(
    "change",
    [
        lambda m, x: x[:, 1:],
        lambda m, x: m.act.register_forward_hook(lambda _, __, y: 2 * y) and x,
        lambda m, x: setattr(m, "act", nn.Tanh()) or x,
        lambda m, x: setattr(m.drop, "p", 0.5) or x,
        lambda m, x: m.double() and x.double(),
    ],
    ids=["small", "hook", "activation", "dropout", "f64"],
)
def test_a_small_or_changed_block_runs_its_own_code(change):
    *models, x = pair(Gated)
    count, results = launches(), []
    for model in models:
        torch.manual_seed(1)
        results.append(model(change(model, x)))
    assert torch.equal(*results)
    assert launches() == count


def test_the_compiler_gets_the_original_gate():
    original, model, x = pair(Gated)
    count = launches()
    assert torch.equal(torch.compile(model, fullgraph=True, backend="eager")(x), original(x))
    assert launches() == count


def test_the_report_says_what_has_no_kernel():
    plain = nn.Sequential(nn.Linear(12, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 12))
    assert "only in a gated block" in nt.patch(plain).skipped[""]
    assert "no kernel for its gate in torch.float64" in nt.patch(Gated().double()).skipped[""]
