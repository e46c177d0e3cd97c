"""`diagnose` on Hugging Face's and timm's architectures: tiny random ones, and with --slow the real ones."""

from pydoc_data.topics import topics

import pytest
import timm
import torch
import transformers as hf
from networks import faults, sites
from sklearn.datasets import load_sample_images
from test_patch_models import CAUSAL, SEQ2SEQ, TINY, tiny

import nonlin.torch as nt

GATES = {"silu": "swiglu", "gelu_tanh": "geglu_tanh"}


def errors(report):
    return [kind for kind, finding in faults(report).items() if finding["severity"] == "error"]


@pytest.mark.parametrize("name", ["llama", "gemma", "phi3", "gpt2", "distilbert", "t5", "flan-t5"])
def test_a_fresh_language_model(name):
    ids, mask = torch.randint(3, 50, (8, 18)), torch.arange(18) < torch.arange(11, 19)[:, None]
    batch = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids}
    report = nt.diagnose(tiny(name), [batch], loss=lambda output, _: output.loss)
    assert faults(report) == {}
    first, second = report.to_dict()["sites"][:2]
    activation = TINY[name][3]
    assert first["activation"] == (activation if name in ("gpt2", "distilbert", "t5") else GATES[activation])
    # A decoder's tokens are not the ones that the mask is for.
    assert (first["samples"], second["samples"]) == (mask.sum(), ids.numel() if "t5" in name else mask.sum())


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["resnet10t", "convnext_atto", "mobilenetv3_small_050"])
def test_a_fresh_image_model(name, training):
    assert faults(nt.diagnose(timm.create_model(name).train(training), [torch.randn(8, 3, 64, 64)])) == {}


def prose(name, rows):
    """Rows of 64 tokens from Python's own manual."""
    text = " ".join(" ".join(topics.values()).split()[: 64 * rows])
    ids = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    return ids[0, : 64 * rows].view(rows, 64)


def photographs():
    images = torch.stack([torch.tensor(image[100:324, 200:424]) for image in load_sample_images().images])
    return (images.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loader", "activations"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", CAUSAL, ["swiglu"] * 30),
        ("openai-community/gpt2", CAUSAL, ["gelu_tanh"] * 12),
        ("google/flan-t5-small", SEQ2SEQ, ["geglu_tanh"] * 16),
        ("google-t5/t5-small", SEQ2SEQ, ["relu"] * 12),
        ("sentence-transformers/all-MiniLM-L6-v2", hf.AutoModel, ["gelu"] * 6 + ["tanh"]),
    ],
)
def test_a_real_language_model_raises_no_error(name, loader, activations):
    ids = prose(name, 2)
    batch = {"input_ids": ids} | ({"decoder_input_ids": ids} if loader is SEQ2SEQ else {})
    model, products = loader.from_pretrained(name, dtype=torch.float32), []
    for path, module in model.named_modules():
        if path.endswith("down_proj"):
            module.register_forward_pre_hook(lambda _, args: products.append(args[0].detach().square().mean((0, 1))))
    report = nt.diagnose(model, [batch])
    found = report.to_dict()["sites"]
    assert errors(report) == []
    assert [site["activation"] for site in found] == activations
    assert not any(site["dead"] for site in found)
    if "SmolLM2" in name:
        never_positive = [torch.tensor(site["positive_shares"]) == 0 for site in found]
        assert any((sizes[shut] > sizes.median()).any() for sizes, shut in zip(products, never_positive, strict=True))
        assert not any(site["never_active"] for site in found)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("resnet18.a1_in1k", 17), ("efficientnet_b0.ra_in1k", 65)])
@pytest.mark.parametrize("images", [photographs, lambda: torch.randn(2, 3, 224, 224)])
def test_a_real_image_model_raises_no_error(name, count, images):
    report = nt.diagnose(timm.create_model(name, pretrained=True).eval(), [images()])
    found = report.to_dict()["sites"]
    assert (errors(report), len(found)) == ([], count)
    assert found[0]["dead"] == ([11, 39, 47, 52, 60] if "resnet" in name else [])


@pytest.mark.slow
def test_t5s_rare_units_wake_with_more_tokens_and_are_not_dead():
    def logging_to(log):
        return lambda _, __, y: log.append(y.detach().amax((0, 1)) > 0)

    name = "google-t5/t5-small"
    model, ids = hf.T5EncoderModel.from_pretrained(name), prose(name, 64)
    few, fired = sites(model, ids[:4]), {block.layer[1].DenseReluDense.act: [] for block in model.encoder.block}
    for activation, log in fired.items():
        activation.register_forward_hook(logging_to(log))
    report = nt.diagnose(model, ids.split(8))
    many = report.to_dict()["sites"]
    for before, site, flags in zip(few, many, fired.values(), strict=True):
        assert site["never_active"] == (~torch.stack(flags).any(0)).nonzero().flatten().tolist()
        assert set(site["never_active"]) < set(before["never_active"])
        assert site["zero_share"] > 0.9
        assert before["dead"] == site["dead"] == []
    assert faults(report) == {}
