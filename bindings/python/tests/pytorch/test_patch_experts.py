"""Mixtures of experts against Hugging Face's, in tiny random models."""

import pytest
import torch
import transformers as hf
from torch.testing import assert_close
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

import nonlin
import nonlin.torch as nt
from nonlin import _native

pytestmark = pytest.mark.usefixtures("fused")
IDS = torch.randint(3, 50, (3, 23), generator=torch.Generator().manual_seed(1))
SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 6, "num_experts_per_tok": 2}
OWN_SIZES = {"qwen3_moe": {"moe_intermediate_size": 40}}


def tiny(kind):
    model = hf.AutoModelForCausalLM.from_config(
        hf.AutoConfig.for_model(kind, **SIZES, **OWN_SIZES.get(kind, {}))
    ).eval()
    for parameter in model.model.layers[0].mlp.parameters():
        # Large enough to reach gpt-oss's clamps.
        torch.nn.init.normal_(parameter, std=0.7)
    return model


@pytest.fixture
def runs(monkeypatch):
    calls, run = [], _native.stacked_experts_run
    monkeypatch.setattr(_native, "stacked_experts_run", lambda *args: calls.append(run(*args)))
    return calls


@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("ids", [IDS, IDS[:1, :1]], ids=["many", "one"])
def test_inference_gives_the_same_logits(kind, ids, runs):
    model = tiny(kind)
    with torch.no_grad():
        expected = model(ids).logits
        assert "model.layers.1.mlp.experts" in nt.patch(model).replaced
        runs.clear()
        assert_close(model(ids).logits, expected)
        nt.unpatch(model)
        assert torch.equal(model(ids).logits, expected)
    assert len(runs) == 2


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_bf16_is_no_further_from_f32_than_the_original(kind, runs):
    block, x = tiny(kind).model.layers[0].mlp.experts.bfloat16(), torch.randn(50, 32).bfloat16()
    chosen, shares = torch.rand(50, 6).argsort()[:, :2], torch.rand(50, 2).bfloat16()
    with torch.no_grad():
        theirs, exact = block(x, chosen, shares), block.float()(x.float(), chosen, shares.float())
        nt.patch(block.bfloat16())
        runs.clear()
        assert (block(x, chosen, shares) - exact).norm() <= (theirs - exact).norm()
    assert runs


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_training_runs_the_original_code(kind, runs):
    model = tiny(kind)

    def gradients():
        return torch.autograd.grad(model(IDS, labels=IDS).loss, [*model.parameters()])

    expected = gradients()
    nt.patch(model)
    runs.clear()
    assert_close(gradients(), expected)
    assert not runs


def doubled(module, x, *routes):
    return 2 * x


EDITS = {
    "gate": lambda patcher, m: patcher.setattr(type(m).__base__, "_apply_gate", lambda m, x: x[..., :40]),
    "own gate": lambda patcher, m: patcher.setattr(m, "_apply_gate", lambda x: x[..., :40]),
    "forward": lambda patcher, m: patcher.setattr(type(m).__base__, "forward", doubled),
    "setting": lambda patcher, m: patcher.setattr(m, "_is_expert_parallel", True),
    "implementation": lambda patcher, m: patcher.setitem(
        ALL_EXPERTS_FUNCTIONS._global_mapping, m.config._experts_implementation, doubled
    ),
}


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("edit", EDITS)
@torch.no_grad()
def test_edited_experts_run_their_own_code(kind, edit, runs, monkeypatch):
    model = tiny(kind)
    nt.patch(model)
    block = model.model.layers[0].mlp
    EDITS[edit](monkeypatch, block.experts)
    runs.clear()
    block(torch.randn(1, 4, 32))
    assert not runs


def test_the_numpy_block_is_mixtrals():
    theirs, x = tiny("mixtral").model.layers[0].mlp.requires_grad_(False), torch.randn(2, 9, 32)
    stacks = theirs.experts.gate_up_proj.numpy(), theirs.experts.down_proj.numpy()
    blocks = [
        nonlin.FeedForward("swiglu", gate=both[:40], up=both[40:], down=down)
        for both, down in zip(*stacks, strict=True)
    ]
    ours = nonlin.MixtureOfExperts(blocks, router=theirs.gate.weight.numpy(), top_k=2)
    assert_close(torch.from_numpy(ours(x.numpy())), theirs(x), rtol=1e-5, atol=1e-3)
    with pytest.raises(ValueError, match="`top_k` is 7"):
        nonlin.MixtureOfExperts(blocks, router=theirs.gate.weight.numpy(), top_k=7)
