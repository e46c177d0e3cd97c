"""Fitted activations, xIELU and mixtures in PyTorch, and Hugging Face's names."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional as F
from torch.testing import assert_close
from transformers.activations import ACT2FN, XIELUActivation

import nonlin
import nonlin.torch as nt

X = 3 * torch.randn(7, 16, generator=torch.Generator().manual_seed(1))
TERMS = ["gelu", ("elu", {"alpha": 0.5}), "tanh"]


@pytest.fixture(scope="module")
def fitted():
    return nonlin.fit(lambda x: x / (1 + np.exp(-x)))


def gradients(module, x=X):
    x = x.clone().requires_grad_()
    y = module(x)
    return y, *torch.autograd.grad(y, [x, *module.parameters()], torch.cos(x.detach()))


@pytest.mark.parametrize("key", sorted(set(ACT2FN) - {"prelu"}))
def test_each_of_hugging_faces_names_resolves(key):
    theirs = XIELUActivation(dtype=torch.float64) if key == "xielu" else ACT2FN[key]
    x = torch.linspace(-12, 12, 241, dtype=torch.float64)
    assert_close(nt.forward(key, x), theirs(x), rtol=1e-8, atol=1e-8)


def test_xielu_shares_checkpoints_and_gradients_with_hugging_face():
    theirs, ours = XIELUActivation(1.3, 0.9, dtype=torch.float32), nt.XIELU()
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    assert_close(gradients(ours), gradients(theirs))
    assert_close(nt.XIELU().state_dict(), XIELUActivation(dtype=torch.float32).state_dict())
    with pytest.raises(ValueError, match=r"beta is 0\.25"):
        ours.load_state_dict(XIELUActivation(beta=0.25).state_dict())


@pytest.mark.parametrize(
    "call", [lambda x, w: nt.xielu(x, w[0], w[1]), lambda x, w: nt.mixture(TERMS, x, w)], ids=["xielu", "mixture"]
)
def test_learned_parameters_have_two_derivatives(call):
    inputs = X[:2, :4].double().requires_grad_(), torch.tensor([0.7, 1.1, -0.4]).double().requires_grad_()
    assert gradcheck(call, inputs)
    assert gradgradcheck(call, inputs)
    assert_close(torch.vmap(call, (0, None))(*inputs), call(*inputs))


def test_a_mixture_is_its_terms():
    module = nt.Mixture(TERMS, [0.5, -1.0, 2.0])
    x, weights = X.T.clone().requires_grad_(), module.weight.detach().clone().requires_grad_()
    y = weights[0] * F.gelu(x) + weights[1] * F.elu(x, 0.5) + weights[2] * x.tanh()
    expected = y, *torch.autograd.grad(y, [x, weights], x.detach().cos())
    assert_close(gradients(module, X.T), expected)
    numbers = X.T.numpy(), [0.5, -1.0, 2.0]
    found = nonlin.mixture(TERMS, *numbers), *nonlin.mixture_backward(TERMS, *numbers, np.cos(numbers[0]))
    assert_close([*map(torch.from_numpy, found)], expected, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_a_fitted_activation_trains_like_its_function(fitted):
    ours, theirs = (nt.FeedForward(16, 24, name, gated=True) for name in (fitted, "silu"))
    theirs.load_state_dict(ours.state_dict())
    assert_close(gradients(ours), gradients(theirs), rtol=1e-4, atol=1e-4)
    assert_close(gradients(nt.Fitted(fitted)), gradients(nn.SiLU()), rtol=0, atol=2e-5)
    assert nt.matched_feed_forward(fitted, 16)(X).shape == X.shape


def test_they_compile_copy_and_load_in_another_process(fitted, tmp_path):
    model = nn.Sequential(nt.Fitted(fitted), nt.FeedForward(16, 8, fitted), nt.XIELU(), nt.Mixture([fitted, "relu"]))
    assert_close(gradients(torch.compile(model, fullgraph=True, backend="aot_eager")), gradients(copy.deepcopy(model)))
    torch.save((model, X), tmp_path / "model.pt")
    code = "import sys, torch; m, x = torch.load(sys.argv[1], weights_only=False); torch.save(m(x), sys.stdout.buffer)"
    saved = subprocess.run([sys.executable, "-c", code, tmp_path / "model.pt"], capture_output=True, check=True).stdout
    assert_close(torch.load(io.BytesIO(saved)), model(X))


def test_diagnosis_sees_them_and_its_report_opens_without_the_table(tmp_path):
    rectifier = nonlin.fit(lambda x: np.maximum(np.tanh(x), 0))
    model = nn.Sequential(nn.Linear(16, 16), nt.Fitted(rectifier), nn.Linear(16, 16), nt.XIELU(), nn.Linear(16, 1))
    model[0].bias.data[3] = -1e4
    report = nt.diagnose(model, [torch.randn(512, 16)])
    sites = report.to_dict()["sites"]
    assert [site["activation"] for site in sites] == [rectifier, "xielu"]
    assert 3 in sites[0]["dead"] + sites[0]["never_active"]
    report.save(tmp_path / "report.json")
    code = "import sys, nonlin; nonlin.DiagnosisReport.load(sys.argv[1]).save(sys.argv[2])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "report.json", tmp_path / "report.html"], check=True)
    assert rectifier in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("fused")
def test_patch_takes_hugging_faces_xielu():
    module, x = XIELUActivation(1.3, 0.9, dtype=torch.float32), torch.randn(1 << 18)
    expected = gradients(module, x)
    assert nt.patch(module).replaced == {"": "xielu"}
    found = gradients(module, x)
    assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert "Nonlin" in found[0].grad_fn.name()
    assert nt.patch(XIELUActivation(beta=0.25)).skipped


def test_diagnosis_reports_a_mixture():
    report = nt.diagnose(nn.Sequential(nn.Linear(16, 16), nt.Mixture(TERMS), nn.Linear(16, 1)), [X]).to_dict()
    assert [site["activation"] for site in report["sites"]] == ["unknown"]


def test_integers_are_promoted():
    for module in (nt.Mixture(["relu", "tanh"]), nt.XIELU()):
        assert_close(module(torch.arange(4)), module(torch.arange(4.0)))


def test_a_list_of_tensors_gets_its_gradients():
    weight = torch.ones((), requires_grad=True)
    assert_close(torch.autograd.grad(nt.mixture(["relu", "tanh"], X, [weight, 2.0]).sum(), weight)[0], X.relu().sum())


def test_a_fitted_name_can_be_traced_and_given_shapes(fitted):
    assert_close(torch.fx.symbolic_trace(lambda x: nt.forward(fitted, x))(X), nt.forward(fitted, X))
    assert nt.forward(fitted, X.to("meta")).shape == X.shape


def test_patch_uses_a_table_only_where_the_model_does(fused):
    clip = nonlin.fit(lambda x: np.clip(x, -1, 1))
    assert not nt.patch(nn.Sequential(nn.Hardtanh())).replaced
    model = nn.Sequential(nn.Linear(16, 8), nt.Fitted(clip), nn.Linear(8, 16))
    expected = model(X)
    nt.patch(model)
    fused.clear()
    assert_close(model(X), expected)
    assert fused == [clip]
