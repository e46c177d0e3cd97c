"""`initialize` on the parts that real models have, and what it must leave as it was."""

import copy

import pytest
import torch
from networks import Calling
from torch import nn

import nonlin.torch as nt

pytestmark = pytest.mark.filterwarnings("error:nonlin.torch.initialize")


def rms(x):
    return float(x.detach().square().mean().sqrt())


def roles(report):
    return {name: layer.activation for name, layer in report.layers.items()}


def mlp():
    return nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.GELU(), nn.Linear(32, 8))


def assert_same_state(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


class Residual(nn.Sequential):
    def forward(self, x):
        branch = super().forward(x)
        branch += x
        return branch


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(32, 64), nn.Linear(32, 64), nn.Linear(64, 32)
        self.act = nn.SiLU()

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


def test_looks_through_normalisation_and_dropout():
    model, x = mlp().eval(), 50 * torch.randn(64, 8)
    report = nt.initialize(model, x)
    assert roles(report) == {"0": "gelu", "4": "output"}
    assert not report.layers["0"].mirrored
    assert report.to_dict()["layers"]["0"]["scale"] == pytest.approx(rms(model[0].weight))
    assert [rms(model[0](x)), rms(model(x))] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "branch",
    [
        lambda: (nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32)),
        lambda: (nn.Linear(32, 32), nn.ReLU()),
        lambda: (nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32), nn.BatchNorm1d(32)),
        lambda: (nn.GELU(), nn.Linear(32, 32)),
        lambda: (nn.LayerNorm(32), Gated(), nn.Dropout(0.1)),
        lambda: (nn.RMSNorm(32), nt.FeedForward(32)),
    ],
)
@pytest.mark.parametrize("scale", [0.02, 30])
def test_deep_residual_streams_keep_their_size(branch, scale):
    model = nn.Sequential(*(Residual(*branch()) for _ in range(50)))
    nt.initialize(model, scale * torch.randn(64, 32))
    fresh = scale * torch.randn(64, 32)
    assert 1 < rms(model(fresh)) / rms(fresh) < 2


@pytest.mark.parametrize(("block", "name"), [(Gated, "silu"), (lambda: nt.FeedForward(32), "swiglu")])
def test_gated_blocks(block, name):
    model, x = block(), torch.randn(64, 32)
    assert roles(nt.initialize(model, x)) == {"gate": name, "up": "gated value", "down": "output"}
    assert [rms(layer(x)) for layer in (model.gate, model.up, model)] == pytest.approx([1, 1, 1], rel=1e-4)


def test_patched_model_gets_the_same_weights_and_stays_patched(fused):
    plain, patched, x = Gated(), Gated(), torch.randn(64, 32)
    nt.patch(patched)
    for model in (plain, patched):
        torch.manual_seed(1)
        nt.initialize(model, x)
    assert_same_state(plain, patched)
    patched(x)
    assert fused


@pytest.mark.parametrize("training", [True, False])
def test_torch_encoder_layer(training):
    model = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).train(training)
    report = nt.initialize(model, {"src": torch.randn(4, 5, 16)})
    assert roles(report) == {"self_attn.out_proj": "residual", "linear1": "gelu", "linear2": "residual"}


def test_hugging_face_model():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    embedding = model.lm_head.weight.clone()
    report = nt.initialize(model, {"input_ids": torch.randint(50, (4, 8))})
    assert [*roles(report).values()] == ["none", "residual", "gelu_tanh", "residual"] * 2
    assert report.skipped["lm_head"] == "shares its weight with transformer.wte"
    assert torch.equal(model.lm_head.weight, embedding)


def test_frozen_tied_computed_and_idle_layers():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.tied, self.frozen, self.idle, self.normed = (nn.Linear(8, 8) for _ in range(5))
            self.tied.weight = self.first.weight
            self.frozen.requires_grad_(False)
            nn.utils.parametrizations.weight_norm(self.normed)

        def forward(self, x, y):
            return self.normed(self.frozen(self.tied(self.first(x + y).relu())))

    model = Model()
    before = copy.deepcopy(model)
    report = nt.initialize(model, (torch.randn(16, 8), torch.randn(16, 8)))
    assert roles(report) == {"first": "relu"}
    assert {"tied", "frozen", "idle", "normed"} <= set(report.skipped)
    for name in ("frozen", "idle", "normed"):
        assert_same_state(model.get_submodule(name), before.get_submodule(name))


def test_follows_the_seed():
    x, models = torch.randn(16, 8), [mlp() for _ in range(3)]
    for model, seed in zip(models, (1, 1, 2), strict=True):
        torch.manual_seed(seed)
        nt.initialize(model, x)
    assert_same_state(models[0], models[1])
    assert not torch.equal(models[0][0].weight, models[2][0].weight)


def test_leaves_the_rest_as_found_and_runs_twice():
    model, x, runs = nn.Sequential(nn.ReLU(inplace=True), *mlp()), torch.randn(16, 8), []
    model(x.clone()).sum().backward()
    model[3].eval()
    model.register_forward_hook(lambda *_: runs.append(1))
    norm, batch, grads = copy.deepcopy(model[2]), x.clone(), [it.grad.clone() for it in model.parameters()]
    nt.initialize(model, x)
    assert_same_state(model[2], norm)
    torch.testing.assert_close([x, *(it.grad for it in model.parameters())], [batch, *grads], rtol=0, atol=0)
    assert [module.training for module in model] == [True, True, True, False, True, True]
    assert sum(len(it._forward_hooks) + len(it._forward_pre_hooks) for it in model.modules()) == 1
    assert len(runs) == 2


@pytest.mark.parametrize("good_runs", [0, 1])
def test_nothing_changes_if_the_model_raises(good_runs):
    # A generator is not wound back after each run.
    model, runs = mlp(), (run for run in range(2))
    before = copy.deepcopy(model)
    model.register_forward_hook(lambda *_: [][0] if next(runs) == good_runs else None)
    with pytest.raises(IndexError):
        nt.initialize(model, torch.randn(16, 8))
    assert_same_state(model, before)


@pytest.mark.parametrize("batch", [torch.full((4, 8), torch.nan), torch.zeros(4, 8), torch.zeros(0, 8)])
def test_batch_without_a_signal_is_refused(batch):
    model = mlp().eval()
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="the batch gives"):
        nt.initialize(model, batch)
    assert_same_state(model, before)


def test_models_without_weights_are_refused():
    with pytest.raises(ValueError, match="lazy"):
        nt.initialize(nn.LazyLinear(4), torch.randn(2, 4))
    with pytest.raises(ValueError, match="meta"):
        nt.initialize(nn.Linear(4, 4, device="meta"), torch.randn(2, 4))
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module"):
        nt.initialize(torch.relu, torch.randn(2, 4))


def lora_llama(**options):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))
    return peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear", **options))


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("start", ["pissa", "olora", "orthogonal", False])
def test_lora_that_does_not_start_at_zero_is_left_alone(start, use_dora):
    model, ids = lora_llama(init_lora_weights=start, use_dora=use_dora, lora_dropout=0.1), torch.randint(50, (4, 8))
    expected = model.eval()(ids).logits
    with pytest.warns(UserWarning, match="no linear or convolution layer could be set"):
        report = nt.initialize(model.train(), ids)
    assert torch.equal(model.eval()(ids).logits, expected)
    assert ["lora_" in name for name, why in report.skipped.items() if "adapter" in why] == [True] * 14


@pytest.mark.parametrize(
    ("forward", "adapters"),
    [
        (lambda self, x: self.frozen(x) + self.b(self.a(x).relu()) * 2, {"a", "b"}),
        (lambda self, x: self.a(x) + self.frozen(x) + self.b(x), {"a", "b"}),
        (lambda self, x: (y := (x := self.frozen(x)) + self.a(x)) + self.b(y), {"a"}),
        (lambda self, x: self.b((y := self.a(x)) + self.frozen(y)), set()),
        (lambda self, x: self.frozen(y := self.a(x)) + self.b(y), {"b"}),
    ],
)
def test_only_branches_added_to_a_frozen_layer_are_adapters(forward, adapters):
    body = Calling(forward, frozen=nn.Linear(8, 8).requires_grad_(False), a=nn.Linear(8, 8), b=nn.Linear(8, 8))
    report = nt.initialize(nn.Sequential(body, nn.Linear(8, 8)), torch.randn(32, 8))
    assert {name[2:] for name, why in report.skipped.items() if "adapter" in why} == adapters
    assert set(report.layers) == {"1", *(f"0.{name}" for name in {"a", "b"} - adapters)}


@pytest.mark.parametrize("tokens", [1, 8])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_lora_still_starts_as_its_base_model(tokens, mode):
    model, ids = lora_llama(), torch.randint(50, (4, 8))
    expected = model(ids).logits
    with mode():
        # With one token, the queries get no gradient.
        report = nt.initialize(model, ids[:, :tokens])
    assert torch.equal(model(ids).logits, expected)
    assert ["lora_A" in name for name in report.layers] == [True] * 7
    assert ["lora_B" in name for name, why in report.skipped.items() if "zero" in why] == [True] * 7


def zeroed(inputs, outputs, bias=0.0):
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, bias)
    return layer


class Modulated(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.branch = zeroed(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return x + self.scale(x) * self.branch(x)


@pytest.mark.parametrize(
    ("parts", "kept"),
    [
        (lambda: (nn.Linear(8, 8), nn.ReLU(), zeroed(8, 8, -4.6)), {"2"}),
        (lambda: (zeroed(8, 8), nn.Tanh(), nn.Linear(8, 8)), {"0"}),
        (lambda: (Modulated(), zeroed(8, 8)), {"0.scale", "1"}),
        (lambda: (zeroed(8, 8), nn.ReLU(), nn.Linear(8, 8)), set()),
        (lambda: (zeroed(8, 8, 0.1), nn.Sigmoid(), zeroed(8, 8, 0.1), nn.Sigmoid(), zeroed(8, 8)), set()),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_zeros_are_kept_where_they_can_learn(parts, kept, mode):
    model = nn.Sequential(*parts())
    before = copy.deepcopy(model)
    with mode():
        report = nt.initialize(model, torch.randn(16, 8))
    assert set(report.skipped) == kept
    for name in kept:
        assert_same_state(model.get_submodule(name), before.get_submodule(name))
    assert all(model.get_submodule(name).weight.all() for name in report.layers)
    assert all(weight.grad is None for weight in model.parameters())


def test_a_warning_that_is_made_an_error_changes_nothing():
    model = nn.Sequential(*(Gated() for _ in range(3)), nn.Linear(32, 32), nt.ReLU2(), nn.Linear(32, 32), nt.ReLU2())
    model.append(nn.Linear(32, 32))
    before = copy.deepcopy(model)
    with pytest.raises(UserWarning, match="no setting is stable"):
        nt.initialize(model, torch.randn(16, 32))
    assert_same_state(model, before)


def test_names_cannot_steer_a_terminal():
    name, x = "a\x1b[2J\n\u202eé", torch.randn(16, 8)
    model = nn.Sequential()
    model.add_module(name, nn.Linear(8, 8))
    model.extend([nt.ReLU2(), nn.Linear(8, 8), nt.ReLU2(), nn.Linear(8, 8)])
    with pytest.warns(UserWarning) as caught:
        report = nt.initialize(model, x)
    with pytest.raises(ValueError) as not_finite:
        nt.initialize(model, x / 0)
    with pytest.raises(ValueError) as meta:
        nt.initialize(model.to("meta"), x)
    for text in map(str, (report, caught[0].message, not_finite.value, meta.value)):
        assert text.replace("\n", "").isprintable() and r"a\x1b[2J\n\u202eé" in text
    assert name in report.layers
