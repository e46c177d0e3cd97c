"""The report says what runs, once for each thing, and leaves out nothing that a user would look for."""

import dataclasses
import sys
import types

import pytest
import timm
import torch
import transformers as hf
from test_patch import Gated, X, variant
from test_patch_experts import tiny as tiny_mixture
from test_patch_models import IDS, tiny
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import functional as F

import nonlin.torch as nt
from nonlin.torch._patch import example, rules

pytestmark = pytest.mark.usefixtures("fused")


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_block_and_its_activation_count_once(name):
    report = nt.patch(tiny(name))
    assert len(report.replaced) == 2 and not report.skipped
    assert str(report).startswith("replaced 2\n")


def test_an_activation_that_also_runs_outside_its_block_is_listed():
    block = Gated()
    assert list(nt.patch(nn.Sequential(block, block.act)).replaced) == ["0.act", "0"]
    assert list(nt.patch(variant(lambda m, x: m.act(m.down(m.act(m.up(x)))))).replaced) == ["act", ""]


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("heads", [2, 3])
@pytest.mark.parametrize("activation", ["gelu", nn.GELU(), F.silu])
@torch.no_grad()
def test_an_encoder_layer_is_replaced_only_if_that_runs(batch_first, heads, activation, fused):
    layer = nn.TransformerEncoderLayer(12, heads, 20, activation=activation, batch_first=batch_first).eval()
    report = nt.patch(layer)
    fused.clear()
    layer(X)
    assert len(report.replaced) == len(fused) == (not batch_first or heads == 3 or activation is F.silu)
    assert fused or "torch runs this layer" in report.skipped[""]


def test_an_encoder_layer_in_training_is_said_to_idle_in_evaluation():
    report = nt.patch(nn.TransformerEncoderLayer(12, 2, 20, 0.0, "gelu", batch_first=True), X)
    assert "idle in evaluation" in report.replaced[""]
    assert report.measurement.idle == [""]
    assert "no replacement ran" in str(report)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("obstacle", ["dropout.p", "this small", "checkpointed"])
def test_an_encoder_layer_that_would_idle_in_both_modes_is_left_alone(training, obstacle, monkeypatch):
    layer = nn.TransformerEncoderLayer(12, 2, 20, 0.1 * (obstacle == "dropout.p"), "gelu", batch_first=True)
    if obstacle == "this small":
        monkeypatch.setattr(rules, "fewest_tokens", lambda *_: (1, sys.maxsize))
    report = nt.patch((checkpoint_wrapper(layer) if obstacle == "checkpointed" else layer).train(training))
    [reason] = report.skipped.values()
    assert not report.replaced and obstacle in reason and "patch again" not in reason


def test_the_advice_to_patch_for_training_works(fused):
    layer = nn.TransformerEncoderLayer(12, 2, 20, 0.0, "gelu", batch_first=True).eval()
    assert "call `train()` and patch again" in nt.patch(layer).skipped[""]
    nt.patch(layer.train())
    fused.clear()
    layer(X)
    assert fused == ["gelu"]


@pytest.mark.parametrize("name", ["llama", "bert", "gpt2"])
@pytest.mark.parametrize("is_on", [False, True])
def test_checkpointed_blocks_are_said_to_idle_in_training(name, is_on, fused):
    model = tiny(name)
    if is_on:
        model.gradient_checkpointing_enable()
    noted = [text for text in nt.patch(model).replaced.values() if "checkpointed" in text]
    fused.clear()
    model.train()(IDS, labels=IDS).loss.backward()
    assert (len(noted), len(fused)) == ((2, 0) if is_on else (0, 2))


def test_only_what_is_inside_a_checkpoint_is_said_to_idle():
    vision = timm.create_model("test_efficientnet")
    vision.set_grad_checkpointing()
    replaced = nt.patch(nn.ModuleList([vision, checkpoint_wrapper(Gated()), Gated()])).replaced
    noted = {name for name, text in replaced.items() if "checkpointed" in text}
    assert noted == {name for name in replaced if name.startswith(("0.blocks.", "1."))}
    assert {"0.bn1.act", "0.blocks.0.0.bn1.act", "1._checkpoint_wrapped_module", "2"} <= set(replaced)


def test_an_inherited_method_that_is_never_called_is_not_replaced():
    kind = type("Other", (nn.TransformerEncoderLayer,), {"forward": lambda self, x: self.norm1(x)})
    assert not nt.patch(kind(12, 2, 20, activation="gelu")).replaced


def test_an_example_shows_which_modules_were_idle():
    model = variant(Gated.forward)
    model.unused = Gated()
    report = nt.patch(nn.Sequential(model, nn.Mish()), X)
    assert report.measurement.idle == ["0.unused", "1"]
    assert "0.unused and 1 more: idle on this example" in str(report)


def test_unknown_experts_are_listed():
    assert "stacked experts" in nt.patch(tiny_mixture("olmoe")).skipped["model.layers.0.mlp.experts"]


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [
        ("bloom", "h.0.mlp", "into a module of their own"),
        ("bart", "encoder.layers.0", "into a module of their own"),
        ("whisper", "decoder.layers.0", "into a module of their own"),
        ("mpnet", "encoder.layer.0", "into a module of their own"),
        ("jetmoe", "layers.0.mlp.input_linear", "stacked weights"),
    ],
)
def test_a_block_that_is_left_alone_is_listed_with_a_reason(kind, name, reason):
    with torch.device("meta"):
        skipped = nt.patch(hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, num_hidden_layers=1))).skipped
    assert reason in skipped[name]
    assert not any(each.endswith(("attn", "attention")) for each in skipped)


def test_an_unknown_activation_between_linear_layers_is_listed():
    wave = type("Wave", (nn.Module,), {"forward": lambda self, x: x.sin()})()
    assert list(nt.patch(nn.Sequential(nn.Linear(4, 8), wave, nn.Linear(8, 4))).skipped) == [""]


def test_convolutions_and_embeddings_are_not_stacked_weights():
    model = nn.ModuleList([nn.Conv1d(2, 3, 4), nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 4))])
    model.positions = nn.Parameter(torch.zeros(1, 5, 3))
    assert not nt.patch(model).skipped


def test_nonlins_own_modules_are_not_listed():
    assert not nt.patch(nn.Sequential(nt.Softmax(-1), nt.AlphaDropout(), nt.Mish())).skipped


def test_a_block_with_no_activation_module_is_listed():
    model = variant(lambda m, x: m.down(F.silu(m.gate(x)).clamp(max=7) * m.up(x)))
    del model.act
    assert "clamp" in nt.patch(model).skipped[""]


@pytest.mark.parametrize(("where", "reason"), [("meta", "not on the CPU"), (torch.float64, "float64")])
def test_an_activation_that_would_never_run_is_not_replaced(where, reason):
    report = nt.patch(Gated().to(where))
    assert not report.replaced and reason in report.skipped["act"]


def test_the_clock_waits_for_the_device(monkeypatch):
    events = []
    monkeypatch.setattr(example, "_wait_for", lambda devices: events.append("wait"))
    monkeypatch.setattr(example, "time", types.SimpleNamespace(perf_counter=lambda: events.append("clock") or 0))
    example._infer(type("Noting", (nn.Module,), {"forward": lambda self, x: events.append("run")})(), True, X)
    assert events == ["wait", "clock", "run", "wait", "clock"]


def test_outputs_in_a_dataclass_or_a_buffer_are_compared():
    result = dataclasses.make_dataclass("Result", ["y"])
    outer = type("Outer", (nn.Module,), {"forward": lambda m, x: result(m.out.copy_(m.block(x)))})()
    outer.block, outer.out = Gated(), nn.Buffer(torch.zeros_like(X))
    expected = outer.block(X)
    report = nt.patch(outer, X)
    assert report.measurement.max_difference == (outer.block(X) - expected).abs().max() > 0


def test_a_cache_in_the_example_makes_no_false_difference():
    model = tiny("llama")
    with torch.no_grad():
        cache = model(IDS[:, :8]).past_key_values
    report = nt.patch(model, {"input_ids": IDS[:, 8:], "past_key_values": cache})
    assert cache.get_seq_length() == 8
    assert report.measurement.max_difference < 1e-4 and not report.measurement.idle


def test_names_cannot_steer_the_terminal():
    name, hooked = "a\x1b[2J\n\u202e", variant(lambda m, x: m.down(m.act(getattr(m, name)(x))))
    hooked.add_module(name, hooked.up)
    hooked.up.register_forward_hook(lambda *_: None)
    report = nt.patch(nn.ModuleDict({name: Gated(), "hooked": hooked}))
    assert name in report.replaced and name in report.skipped["hooked"]
    assert all(line.isprintable() for line in str(report).split("\n"))
    assert str(report).count(r"a\x1b[2J\n\u202e") == 2
