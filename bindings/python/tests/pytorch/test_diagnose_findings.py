"""Each kind of fault is found, its fix clears it, and healthy networks raise nothing."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from networks import HEALTHY, ROWS, Calling, Residual, drawn, faults, mlp, sites
from torch import nn

import nonlin.torch as nt


@pytest.fixture
def x():
    return torch.randn(ROWS)


@pytest.mark.filterwarnings("ignore:nonlin.torch.initialize")
@pytest.mark.parametrize("initialized", [False, True])
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_fresh_network_raises_no_warning(name, initialized):
    make, shape = HEALTHY[name]
    model, x = make(), torch.randn(shape)
    if initialized:
        nt.initialize(model, x)
    report = nt.diagnose(model, [x, torch.randn(shape)])
    assert faults(report) == {}
    assert report.to_dict()["unseen"] == []


def with_dead_units():
    model = mlp(nn.ReLU)
    model[2].bias.data[:20] = -50
    return model


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("saturation", lambda: drawn(mlp(nn.Tanh), 10)),
        ("vanishing_signal", lambda: mlp(nn.ReLU, 12)),
        ("vanishing_gradient", lambda: drawn(mlp(nn.Tanh, 10), 0.4)),
        ("exploding_signal", lambda: drawn(mlp(nn.ReLU, 10), 4)),
        ("exploding_gradient", lambda: drawn(mlp(nn.ReLU, 10), 4)),
        ("init_mismatch", lambda: drawn(mlp(nn.ReLU, 20), 1)),
        ("selu_recipe", lambda: mlp(nn.SELU)),
    ],
)
def test_a_fault_of_the_weights_is_cleared_by_initialize(kind, make, x):
    model = make()
    fix = faults(nt.diagnose(model, [x]))[kind]["fix"]
    safe, _, rest = fix.partition("Only if the model is untrained, call `nonlin.torch.initialize(model, batch)`")
    assert safe and "initiali" not in safe.lower() and "replaces the weights" in rest
    nt.initialize(model, x)
    assert faults(nt.diagnose(model, [x])) == {}


def test_what_befalls_trained_models_has_a_fix_that_keeps_their_weights(x):
    model = with_dead_units()
    fixes = faults(nt.diagnose(model, [x]))["dead_units"]["fix"]
    fixes += faults(nt.diagnose(model, [x / 0]))["non_finite"]["fix"]
    with pytest.raises(ValueError, match="meta device") as raised:
        nt.diagnose(model.to("meta"), [x])
    assert not re.search("initiali|draw|prune|to_empty|reset", fixes + str(raised.value), re.IGNORECASE)


def selu(after=tuple, **options):
    return drawn(mlp(lambda: nn.Sequential(nn.SELU(), *after()), **options), 1)


@pytest.mark.parametrize(
    ("fix", "faulty", "mended"),
    [
        ("AlphaDropout", lambda: selu(lambda: [nn.Dropout(0.1)]), lambda: selu(lambda: [nn.AlphaDropout(0.1)])),
        ("Remove the batch", lambda: selu(before=lambda width: [nn.BatchNorm1d(width)]), selu),
        ("Remove the residual", lambda: Residual(*selu(outputs=32)), lambda: selu(outputs=32)),
        ("Widen", lambda: selu(width=4), lambda: selu(width=16)),
    ],
)
def test_selu_outside_its_recipe(fix, faulty, mended, x):
    assert fix in faults(nt.diagnose(faulty(), [x]))["selu_recipe"]["fix"]
    assert faults(nt.diagnose(mended(), [x])) == {}


@pytest.mark.parametrize(
    ("squash", "loss"),
    [
        (nn.Softmax(1), F.cross_entropy),
        (nt.Softmax(1), lambda logits, target: nt.cross_entropy(logits, target.argmax(1))),
        (nn.Sigmoid(), nn.BCEWithLogitsLoss()),
        (nt.Sigmoid(), nt.BCEWithLogitsLoss()),
    ],
)
def test_probabilities_in_a_loss_for_logits(squash, loss, x):
    def run(model):
        batch = x, torch.rand(len(x), 10).softmax(1)
        return faults(nt.diagnose(model, [batch], loss=lambda output, batch: loss(output, batch[1])))

    model = mlp(nn.ReLU).append(squash)
    found = run(model)["output_mismatch"]
    assert (found["severity"], found["site"]) == ("error", "7")
    assert "raw output" in found["fix"]
    assert run(model[:-1]) == {}


def test_the_right_losses_for_probabilities_raise_nothing(x):
    labels, targets = torch.randint(10, (len(x),)), torch.rand(len(x), 10)
    for squash, loss in [
        (nn.Sigmoid(), lambda output, _: F.binary_cross_entropy(output, targets)),
        (nn.LogSoftmax(1), lambda output, _: F.cross_entropy(output, labels)),
    ]:
        assert faults(nt.diagnose(mlp(nn.ReLU).append(squash), [x], loss=loss)) == {}


def test_linear_layers_with_nothing_between(x):
    model = nn.Sequential(nn.Linear(32, 64), nn.Dropout(0.1), nn.Linear(64, 10))
    found = faults(nt.diagnose(model, [x]))["linear_collapse"]
    assert found["site"] == "2"
    assert "Put an activation" in found["fix"]
    assert faults(nt.diagnose(model.insert(1, nn.ReLU()), [x])) == {}


def test_the_first_layer_to_go_non_finite_is_named(x):
    model = mlp(nn.ReLU)
    model[2].weight.data[0, 0] = torch.nan
    found = faults(nt.diagnose(model, [x]))["non_finite"]
    assert (found["severity"], found["site"]) == ("error", "2")
    assert "weights are finite" in found["fix"]
    model[2].reset_parameters()
    assert faults(nt.diagnose(model, [x])) == {}
    x[3, 3] = torch.inf
    assert faults(nt.diagnose(model, [x]))["non_finite"]["site"] == "the input of 0"


def test_values_near_the_limit_of_f16(x):
    model = drawn(mlp(nn.ReLU, 1), 1)
    assert "bf16 or f32" in faults(nt.diagnose(model.half(), [8000 * x.half()]))["non_finite"]["fix"]
    assert faults(nt.diagnose(model.bfloat16(), [8000 * x.bfloat16()])) == {}


def test_ten_sigmoid_layers_pass_back_at_most_a_quarter_each(x):
    model = mlp(nn.Sigmoid, 10)
    for layer in model[::2]:
        nn.init.orthogonal_(layer.weight)
    report = nt.diagnose(model, [x])
    norms = [site["gradient_norm"] for site in report.to_dict()["sites"]]
    assert len(norms) == 10
    assert all(0.2 < earlier / later <= 0.25 for earlier, later in itertools.pairwise(norms))
    found = faults(report)["vanishing_gradient"]
    assert (found["severity"], len(found["sites"])) == ("error", 10)
    assert "0.25" in found["message"]
    assert "`tanh`" in found["fix"]
    mended = mlp(nn.Tanh, 10)
    nt.initialize(mended, x)
    assert faults(nt.diagnose(mended, [x])) == {}


def test_weights_show_a_death_that_few_samples_cannot():
    model, x = mlp(nn.ReLU, 2, before=lambda width: [nn.Identity()]), torch.randn(2, 32)
    for layer in model[0], model[3]:
        layer.weight.data[5], layer.bias.data[5] = -0.01, -0.5
    first, second = sites(model, x)
    # Only the second layer's inputs cannot be negative.
    assert 5 in first["never_active"]
    assert (first["dead"], second["dead"]) == ([], [5])


def test_a_gate_that_is_never_positive_still_works(x):
    def forward(self, x):
        return F.silu(self.gate(x) - 4) * self.up(x)

    model = Calling(forward, gate=nn.Linear(32, 8), up=nn.Linear(32, 8))
    model.up.weight.data[3], model.up.bias.data[3] = 0, 0
    (site,) = sites(model, x)
    assert site["positive_shares"] == [0] * 8
    assert site["never_active"] == [3]


def test_a_faint_side_path_is_no_exploding_gradient(x):
    def forward(self, x):
        x = self.stem(x).relu()
        return x + 1e-6 * self.branch(x)

    assert faults(nt.diagnose(Calling(forward, stem=nn.Linear(32, 32), branch=mlp(nn.ReLU, 1, outputs=32)), [x])) == {}


def test_units_killed_by_a_high_learning_rate(x):
    model, labels = mlp(nn.ReLU), torch.randint(10, (len(x),))
    optimizer = torch.optim.Adam(model.parameters(), 1.0)
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()
    assert "learning rate" in faults(nt.diagnose(model, [x]))["dead_units"]["fix"]


def test_all_zero_weights_are_an_error(x):
    report = nt.diagnose(drawn(mlp(nn.Tanh), 0), [x])
    assert ("init_mismatch", "error") in [(finding["kind"], finding["severity"]) for finding in report.findings]


def test_inputs_that_saturate_the_first_layer_are_not_called_decay(x):
    kinds = faults(nt.diagnose(mlp(nn.Tanh), [255 * x]))
    assert "saturation" in kinds and "vanishing_signal" not in kinds


def test_a_narrow_layer_may_start_with_most_units_off(x):
    model = nn.Sequential(nn.Linear(ROWS[1], 20), nn.ReLU(), nn.Linear(20, 1))
    model[0].bias.data[:13] = -3.2
    report = nt.diagnose(model, [x])
    assert len(report.sites[0]["never_active"]) == 13 and faults(report) == {}
