"""`patch` on Hugging Face's and timm's architectures: tiny random ones, and with --slow the real ones."""

import copy

import peft
import pytest
import timm
import torch
import transformers as hf
from torch import nn
from torch.testing import assert_close
from transformers.activations import ACT2FN

import nonlin.torch as nt

pytestmark = pytest.mark.usefixtures("fused")
IDS = torch.randint(3, 50, (2, 9), generator=torch.Generator().manual_seed(1))
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "pad_token_id": 0}
DECODER = SIZES | {"intermediate_size": 44, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2}
T5 = {"vocab_size": 50, "d_model": 32, "d_ff": 44, "d_kv": 16, "num_layers": 1, "decoder_start_token_id": 0}
CAUSAL, MASKED, SEQ2SEQ = hf.AutoModelForCausalLM, hf.AutoModelForMaskedLM, hf.AutoModelForSeq2SeqLM
TINY = {
    "llama": (CAUSAL, "llama", DECODER | {"mlp_bias": True}, "silu"),
    "mistral": (CAUSAL, "mistral", DECODER, "silu"),
    "qwen2": (CAUSAL, "qwen2", DECODER, "silu"),
    "gemma": (CAUSAL, "gemma", DECODER, "gelu_tanh"),
    "gemma2": (CAUSAL, "gemma2", DECODER, "gelu_tanh"),
    "phi3": (CAUSAL, "phi3", DECODER, "silu"),
    "gpt2": (CAUSAL, "gpt2", SIZES, "gelu_tanh"),
    "bert": (MASKED, "bert", SIZES | {"intermediate_size": 44, "chunk_size_feed_forward": 9}, "gelu"),
    "distilbert": (MASKED, "distilbert", SIZES | {"hidden_dim": 44}, "gelu"),
    "t5": (SEQ2SEQ, "t5", T5, "relu"),
    "flan-t5": (SEQ2SEQ, "t5", T5 | {"feed_forward_proj": "gated-gelu"}, "gelu_tanh"),
}
TEXT = "The harbour was quiet that morning, and the boats lay still while the gulls argued over the nets. " * 3


def tiny(name):
    loader, kind, options, _ = TINY[name]
    return loader.from_config(hf.AutoConfig.for_model(kind, **options)).eval()


def losses(model, ids, steps, rate):
    torch.manual_seed(2)
    optimizer, curve = torch.optim.AdamW(model.train().parameters(), rate), []
    for _ in range(steps):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        curve.append(loss.item())
    return curve


@pytest.mark.parametrize("name", TINY)
def test_an_architecture_keeps_its_outputs_and_its_loss_curve(name, fused):
    original = tiny(name)
    model = copy.deepcopy(original)
    nt.patch(model)
    fused.clear()
    ours, theirs = (each(IDS, labels=IDS).logits for each in (model, original))
    assert_close(ours, theirs, rtol=1e-5, atol=1e-5 * theirs.abs().max().item())
    assert fused == [TINY[name][3]] * 2

    fused.clear()
    expected = losses(original, IDS, 8, 3e-3)
    assert losses(model, IDS, 8, 3e-3) == pytest.approx(expected, rel=1e-4)
    assert expected[-1] < 0.9 * expected[0]
    # T5's dropout is inside its blocks.
    assert len(fused) == (0 if "t5" in name else 16)


@pytest.mark.parametrize("name", TINY)
@torch.no_grad()
def test_an_architectures_blocks_compile_once_for_all_layers(name, monkeypatch):
    model, x, graphs = tiny(name), torch.randn(2, 9, 32), []
    blocks = [model.get_submodule(path) for path, text in nt.patch(model).replaced.items() if "block" in text]
    monkeypatch.setattr("nonlin.torch._patch.fused.feed_forward", nt._block.feed_forward)
    method = {"bert": "feed_forward_chunk", "distilbert": "ff_chunk"}.get(name, "forward")
    torch.compiler.reset()

    def run(block):
        return getattr(block, method)(x)

    compiled = torch.compile(run, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    for block in blocks:
        assert_close(compiled(block), run(block))
    assert len(blocks) == 2 and len(graphs) == 1 and "nonlin" in graphs[0]


def test_hugging_faces_activations():
    names = dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), "gelu_tanh")
    names |= {"gelu_python_tanh": "gelu_tanh", "gelu_python": "gelu", "swish": "silu", "gelu_10": None, "prelu": None}
    names |= {name: name for name in ("gelu", "quick_gelu", "silu", "mish", "relu2", "sigmoid", "tanh")}
    assert {name: nt.patch(ACT2FN[name]).replaced.get("") for name in names} == names


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: timm.layers.Mlp(8, 20), ["gelu"]),
        (lambda: timm.layers.Mlp(8, 20, act_layer=timm.layers.activations.QuickGELU), ["quick_gelu"]),
        (lambda: timm.layers.Mlp(8, 20, norm_layer=nn.LayerNorm), []),
        (lambda: timm.layers.GluMlp(8, 20), ["sigmoid"]),
        (lambda: timm.layers.SwiGLUPacked(8, 20), ["silu"]),
        (lambda: timm.layers.SwiGLU(8, 20), ["silu"]),
        (lambda: nn.TransformerEncoderLayer(8, 2, 20, activation="gelu"), ["gelu"]),
    ],
)
def test_timms_and_torchs_blocks(make, expected, fused):
    model, x = make().eval(), torch.randn(2, 5, 8)
    y = model(x)
    nt.patch(model)
    fused.clear()
    assert_close(model(x), y)
    assert fused == expected


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(("name", "target"), [("llama", "up_proj"), ("bert", "intermediate.dense")])
def test_lora_is_never_bypassed(name, target, before, fused):
    model = tiny(name)
    if not before:
        nt.patch(model)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=[target], init_lora_weights=False)).eval()
    if before:
        assert sum("not a plain linear" in reason for reason in nt.patch(model).skipped.values()) == 2
    fused.clear()
    y = model(IDS).logits
    assert not fused
    nt.unpatch(model)
    assert_close(y, model(IDS).logits)


def test_t5_with_its_last_projection_in_f32_runs_its_own_code():
    model = tiny("flan-t5").encoder.block[0].layer[1].DenseReluDense
    nt.patch(model)
    model.half().wo.float()
    x = torch.randn(3, 32).half()
    assert torch.equal(model(x), type(model).__base__.forward(model, x))


def test_saving_tied_weights_and_generation(tmp_path):
    model = tiny("gpt2")
    expected = model.generate(IDS, max_new_tokens=4)
    nt.patch(model)
    model.save_pretrained(tmp_path)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert torch.equal(model.generate(IDS, max_new_tokens=4), expected)
    assert_close(CAUSAL.from_pretrained(tmp_path).state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loader", "blocks"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", CAUSAL, ["silu"] * 30),
        ("openai-community/gpt2", CAUSAL, ["gelu_tanh"] * 12),
        ("google/flan-t5-small", SEQ2SEQ, ["gelu_tanh"] * 16),
        ("google-t5/t5-small", SEQ2SEQ, ["relu"] * 12),
        ("sentence-transformers/all-MiniLM-L6-v2", hf.AutoModel, ["gelu"] * 6),
    ],
)
@torch.no_grad()
def test_a_real_language_model(name, loader, blocks, fused):
    model = loader.from_pretrained(name, dtype=torch.float32)
    ids = hf.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids

    def output():
        return model(ids)[0] if loader is hf.AutoModel else model(ids, labels=ids).logits.log_softmax(-1)

    expected = output()
    nt.patch(model)
    fused.clear()
    assert_close(output(), expected, rtol=0, atol=1e-3)
    assert fused == blocks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "replaced"), [("resnet18.a1_in1k", set()), ("efficientnet_b0.ra_in1k", {"silu", "sigmoid"})]
)
@torch.no_grad()
def test_a_real_image_model(name, replaced):
    model, x = timm.create_model(name, pretrained=True).eval(), torch.randn(1, 3, 224, 224)
    expected = model(x).log_softmax(-1)
    assert set(nt.patch(model).replaced.values()) == replaced
    assert_close(model(x).log_softmax(-1), expected, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_real_fine_tune_follows_the_loss_curve(fused):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = hf.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[:, :24]
    expected = losses(CAUSAL.from_pretrained(name, dtype=torch.float32), ids, 5, 2e-5)
    model = CAUSAL.from_pretrained(name, dtype=torch.float32)
    nt.patch(model)
    fused.clear()
    assert losses(model, ids, 5, 2e-5) == pytest.approx(expected, abs=1e-3)
    assert expected[-1] < 0.9 * expected[0]
    assert len(fused) == 5 * 30
