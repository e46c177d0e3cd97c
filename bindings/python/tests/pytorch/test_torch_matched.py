"""Blocks of equal size, with weights that suit them."""

import copy
import io
import pickle
import weakref

import pytest
import torch
from torch import nn

import nonlin.torch as nt


def size(*arguments, **options):
    return sum(tensor.numel() for tensor in nt.matched_feed_forward(*arguments, **options).parameters())


@pytest.mark.parametrize("bias", [False, True])
def test_parameters_are_within_one_percent(bias):
    for dim in [*range(1, 20), 64, 100]:
        plain, gated = (size(name, dim, bias=bias) for name in ("relu", "SwiGLU"))
        assert max(plain, gated) <= 1.01 * min(plain, gated)
    assert size("relu", 64, bias=bias) == 2 * 64 * 256 + bias * (256 + 64)
    assert size("mish", 64, 96, gated=True) == size("mish", 64, 96)


def test_what_cannot_be_matched_is_refused():
    with pytest.raises(ValueError, match="the next that does is 18"):
        nt.matched_feed_forward("geglu", 4, 16)
    with pytest.raises(ValueError, match="`dim` is 0"):
        nt.matched_feed_forward("relu", 0)


@pytest.mark.parametrize("name", ["relu", "gelu", "geglu", "swiglu"])
@pytest.mark.parametrize("branches", [1, 16])
def test_the_output_has_its_share_of_the_variance(name, branches):
    torch.manual_seed(0)
    block = nt.matched_feed_forward(name, 256, bias=True, residual_branches=branches)
    power = block(torch.randn(512, 256)).square().mean().item()
    assert power * branches == pytest.approx(1, rel=0.2)


def test_every_arm_leaves_the_generator_in_one_state():
    def build(name, seed):
        torch.manual_seed(seed)
        return nt.matched_feed_forward(name, 16).up.weight.tolist(), torch.rand(4).tolist()

    assert build("relu", 0) == build("gelu", 0)
    assert build("relu", 0)[1] == build("swiglu", 0)[1]
    assert build("relu", 0)[0] != build("relu", 1)[0]


def reset_each(model):
    """As FSDP does to a model from the meta device."""
    for module in model.modules():
        if list(module.parameters(recurse=False)):
            module.reset_parameters()


def reset_all(model):
    model.apply(lambda module: module.reset_parameters())


@pytest.mark.parametrize("reset", [reset_each, reset_all, nt.FeedForward.reset_parameters])
@pytest.mark.parametrize(
    ("name", "options"), [("leaky_relu", {"alpha": 0.9}), ("swiglu", {}), ("mish", {"gated": True})]
)
def test_a_reset_block_keeps_its_scale(name, options, reset):
    block = nt.matched_feed_forward(name, 256, bias=True, residual_branches=24, device="meta", **options)
    block = pickle.loads(pickle.dumps(block)).to_empty(device="cpu")
    reset(block)
    assert block(torch.randn(512, 256)).square().mean().item() * 24 == pytest.approx(1, rel=0.2)
    assert not any(layer.bias.any() for layer in block.children())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
def test_the_layers_are_torchs_own():
    block = nt.matched_feed_forward("swiglu", 16)
    assert {type(layer) for layer in block.children()} == {nn.Linear}
    quantized = torch.ao.quantization.quantize_dynamic(block, {nn.Linear})
    assert {type(layer) for layer in quantized.children()} == {torch.ao.nn.quantized.dynamic.Linear}


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    with torch.serialization.safe_globals([nt.FeedForward, nn.Linear]):
        return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("duplicate", [saved_and_loaded, copy.deepcopy])
def test_a_copy_resets_its_own_weights(duplicate):
    block = nt.matched_feed_forward("swiglu", 64, residual_branches=24)
    twin, before = duplicate(block), block.down.weight.clone()
    reset_each(twin)
    assert torch.equal(block.down.weight, before) and not torch.equal(twin.down.weight, before)
    assert twin.down.weight.std().item() == pytest.approx(before.std().item(), rel=0.05)
    assert b"nonlin" not in pickle.dumps(twin.down)


def test_a_dropped_block_frees_its_weights_at_once():
    layer = weakref.ref(nt.matched_feed_forward("swiglu", 16).down)
    assert layer() is None


def test_a_matched_block_runs_fused(monkeypatch):
    monkeypatch.delattr(nt.FeedForward, "layer_by_layer")
    assert nt.matched_feed_forward("swiglu", 16)(torch.ones(2, 16)).shape == (2, 16)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nt.Swish(beta=3.0, learnable=True),
        lambda: nt.SwiGLU(beta=3.0, learnable=True),
        lambda: nt.PReLU(4, init=0.7),
        lambda: nt.XIELU(0.3, 2.0),
        lambda: nt.Mixture(["relu", "tanh"], [2.0, -1.0]),
    ],
)
def test_other_modules_reset_to_what_they_were_built_with(build):
    module = build().to("meta").to_empty(device="cpu")
    reset_each(module)
    torch.testing.assert_close(module.state_dict(), build().state_dict(), rtol=0, atol=0)
