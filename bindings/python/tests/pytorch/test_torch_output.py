"""Softmax and the losses on tensors."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import nonlin.torch as nt

LABELS = torch.tensor([[0, 2, -100], [3, 1, 1]])
TARGETS = torch.linspace(0, 1, 24, dtype=torch.float64).reshape(2, 4, 3)
# Each takes logits of the shape [2, 4, 3].
PAIRS = {
    "softmax": (lambda x: nt.softmax(x, 1), lambda x: F.softmax(x, 1)),
    "log_softmax": (nt.LogSoftmax(), nn.LogSoftmax(-1)),
    "cross_entropy": (lambda x: nt.cross_entropy(x, LABELS), lambda x: F.cross_entropy(x, LABELS)),
    "smoothed": (
        lambda x: nt.CrossEntropyLoss(label_smoothing=0.1, reduction="none")(x, LABELS),
        lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1, reduction="none"),
    ),
    "binary": (lambda x: nt.BCEWithLogitsLoss()(x, TARGETS), lambda x: nn.BCEWithLogitsLoss()(x, TARGETS)),
}
each_pair = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


def logits():
    return torch.randn(3, 2, 4, dtype=torch.float64).permute(1, 2, 0).requires_grad_()


@each_pair
def test_values_and_two_derivatives(ours, theirs):
    x = logits()
    assert_close(ours(x), theirs(x))
    assert_close(ours(x.detach().contiguous()), theirs(x))
    assert torch.autograd.gradcheck(ours, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, x)


@each_pair
def test_transforms_and_the_compiler(ours, theirs):
    batch, x = torch.stack([logits(), logits()]), logits()
    assert_close(torch.vmap(torch.func.jacrev(ours))(batch), torch.vmap(torch.func.jacrev(theirs))(batch))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(call(x).square().sum(), x) for call in (compiled, theirs)))


def test_opcheck():
    torch.library.opcheck(torch.ops.nonlin.softmax.default, (logits(), 1, True, False))
    torch.library.opcheck(torch.ops.nonlin.cross_entropy.default, (logits(), LABELS, torch.empty(0), -100, 0.1, "none"))
    weighted = logits(), TARGETS, torch.empty(0), torch.rand(3), "mean"
    torch.library.opcheck(torch.ops.nonlin.binary_cross_entropy.default, weighted)


def test_channels_last_scalars_and_other_devices():
    x = torch.randn(2, 20, 3, 3).to(memory_format=torch.channels_last)
    assert_close(nt.softmax(x, axis=1), x.softmax(1))
    assert nt.softmax(torch.tensor(3.0)) == 1
    assert nt.log_softmax(x.to("meta"), dtype=torch.float64, zeros_if_masked=True).dtype == torch.float64


def test_a_masked_row_of_zeros_passes_no_gradient():
    x = torch.tensor([[-torch.inf, -torch.inf], [0, 0]], requires_grad=True)
    y = nt.softmax(x, zeros_if_masked=True)
    y[:, 0].sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([[0, 0], [0.5, 0.5]], [[0, 0], [0.25, -0.25]])


def test_a_masked_row_of_logarithms_passes_no_gradient():
    x = torch.tensor([[-torch.inf, -torch.inf], [0, 0]], requires_grad=True)
    nt.log_softmax(x, zeros_if_masked=True).backward(torch.tensor([[1.0, 0], [1, 0]]))
    assert_close(x.grad, torch.tensor([[0, 0], [0.5, -0.5]]))


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cross_entropy", (LABELS.abs() % 4, None, None, 1)),
        ("cross_entropy", (LABELS, None, False)),
        ("cross_entropy", (LABELS, None, None, -100, None, "none", 0.1)),
        ("binary_cross_entropy_with_logits", (TARGETS, None, None, False)),
        ("binary_cross_entropy_with_logits", (TARGETS, None, None, None, "sum", torch.tensor(2.0))),
    ],
)
def test_the_losses_take_arguments_in_torchs_order(name, arguments):
    x = logits()
    assert_close(getattr(nt, name)(x, *arguments), getattr(F, name)(x, *arguments))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_labels_of_any_integer_type(reduction):
    x = logits()
    assert_close(*(nt.cross_entropy(x, labels, reduction=reduction) for labels in (LABELS.int(), LABELS)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_cross_entropy_without_gradients_follows_the_labels_wherever_they_lie(dtype):
    x = logits().detach().to(dtype)
    shifted = torch.cat([LABELS, LABELS.flip(0)])[2:]
    for labels in (LABELS, LABELS.T.contiguous().T, shifted, LABELS[:1].expand(2, 3)):
        assert_close(nt.cross_entropy(x, labels), F.cross_entropy(x.double(), labels).to(dtype))
    kept = LABELS.clamp(0)
    assert_close(nt.cross_entropy(x, kept, ignore_index=1), F.cross_entropy(x.double(), kept, ignore_index=1).to(dtype))
    with pytest.raises(ValueError, match="target has shape"):
        nt.cross_entropy(x, LABELS.reshape(3, 2))
    with pytest.raises(ValueError, match="label"):
        nt.cross_entropy(x, kept + 1)
    # Having been seen as labels, they must not pass for floats.
    assert torch.equal(nt.relu(LABELS), kept)


def test_the_dropout_module_leaves_its_input_alone_as_torchs_does():
    x = logits()
    y = x.tanh()
    nt.AlphaDropout(0.5, inplace=True)(y).sum().backward()
    assert torch.equal(y, x.tanh())


def test_a_loss_scale_saves_an_f16_gradient_from_underflow():
    x = torch.zeros(1024, 2, dtype=torch.float16)
    x[:, 0] = 14
    with torch.autocast("cpu", torch.float16):
        loss = nt.cross_entropy(x.requires_grad_(), torch.zeros(1024, dtype=torch.long))
    (loss * 2**20).backward()
    assert loss.dtype == torch.float32
    assert_close(x.grad[0], torch.tensor([-1024, 1024]).mul(torch.tensor(-14.0).sigmoid()).half())


def test_a_task_gives_an_activation_and_a_loss():
    x, layer = logits(), nt.output_layer("multi_class")
    assert_close((layer.activation(x), layer.loss(x, LABELS)), (x.softmax(1), F.cross_entropy(x, LABELS)))
    assert nt.output_layer("binary") == (nt.sigmoid, nt.binary_cross_entropy_with_logits)
    assert nt.output_layer("regression").loss(torch.zeros(2), torch.tensor([1.0, 3.0])) == 5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nt.cross_entropy(x, LABELS + 1), ValueError, "-99 at 2, expected a class from 0 to 3"),
        (lambda x: nt.cross_entropy(x, LABELS[0]), ValueError, "target has shape"),
        (lambda x: nt.binary_cross_entropy_with_logits(x, TARGETS[0]), ValueError, "target has shape"),
        (lambda x: nt.cross_entropy(x, LABELS * 1j), TypeError, "target has dtype"),
        (lambda x: nt.squared_error(x, x[0]), ValueError, "target has shape"),
        (lambda x: nt.softmax(x, 3), IndexError, "dim is 3"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(logits())
