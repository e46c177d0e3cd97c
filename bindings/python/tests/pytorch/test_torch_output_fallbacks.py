"""Softmax and the losses on tensors that are not dense and on the CPU: nested, distributed, and on a GPU."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import nonlin.torch as nt

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
each_layout = pytest.mark.parametrize("layout", [torch.jagged, torch.strided])


def assert_same_with_gradients(found, expected, leaves):
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(sum(y.sin().sum() for y in ys), leaves) for ys in (found, expected)))


@each_layout
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [1, 2, -1])
def test_softmax_of_nested_tensors(layout, name, dim):
    parts = [torch.randn(length, 3, 4, requires_grad=True) for length in (2, 5)]
    x, expected = (
        torch.nested.as_nested_tensor(parts, layout=layout),
        [getattr(F, name)(it, dim % 4 - 1) for it in parts],
    )
    y = getattr(nt, name)(x, dim, zeros_if_masked=True)
    assert (x + y).is_nested
    assert_same_with_gradients(y.unbind(), expected, parts)
    with torch.inference_mode():
        assert_close(getattr(nt, name)(torch.nested.nested_tensor(parts, layout=layout), dim).unbind(), expected)


@pytest.mark.parametrize("dim", [1, 2])
def test_softmax_of_jagged_tensors_with_gaps_or_transposed(dim):
    gapped = torch.nested.narrow(torch.randn(2, 6, 3), 1, torch.tensor([1, 0]), torch.tensor([2, 5]), torch.jagged)
    for x in (gapped, gapped.contiguous().transpose(1, 2)):
        assert_close(nt.softmax(x, dim).unbind(), [part.softmax(dim - 1) for part in x.unbind()])
    with pytest.raises(ValueError, match="dim is 0"):
        nt.softmax(gapped, 0)


@each_layout
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_losses_of_nested_tensors(layout, reduction, mode):
    def nested(rows):
        return torch.nested.as_nested_tensor([*rows.split([2, 5])], layout=layout)

    x, soft, weight = torch.randn(7, 4, requires_grad=True), torch.rand(7, 4), torch.rand(4)
    labels, options = torch.tensor([0, 3, -100, 1, 2, 2, 0]), {"weight": weight, "reduction": reduction}
    for name, target, with_classes_second in (
        ("cross_entropy", labels, lambda each: each.transpose(1, 2) if each.dim() == 3 else each),
        ("cross_entropy", soft, lambda each: each.transpose(1, 2)),
        ("binary_cross_entropy_with_logits", soft, lambda each: each),
    ):
        expected = getattr(F, name)(x, target, **options)
        with mode():
            found = getattr(nt, name)(*(with_classes_second(nested(each)) for each in (x, target)), **options)
            found = torch.cat(found.unbind()) if reduction == "none" else found
        assert_close(found, expected)
        if mode is contextlib.nullcontext:
            assert_same_with_gradients([found], [expected], x)
    with mode():
        assert_close(nt.squared_error(nested(x), nested(soft)), F.mse_loss(x, soft))


@pytest.fixture(scope="module")
def mesh():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


CALLS = {
    "softmax": lambda x, labels, soft, weight: nt.softmax(x, 0, zeros_if_masked=True),
    "log_softmax": lambda x, labels, soft, weight: nt.log_softmax(x),
    "labels": lambda x, labels, soft, weight: nt.cross_entropy(x, labels),
    "smoothed": lambda x, labels, soft, weight: nt.cross_entropy(x, labels, weight, label_smoothing=0.1),
    "soft": lambda x, labels, soft, weight: nt.cross_entropy(x, soft, weight, reduction="none"),
    "binary": lambda x, labels, soft, weight: nt.binary_cross_entropy_with_logits(x, soft, pos_weight=weight),
    "squared": lambda x, labels, soft, weight: nt.squared_error(x, soft),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dtensors(mesh, call, dtype):
    x, weight = torch.randn(4, 6, dtype=dtype, requires_grad=True), torch.rand(6)
    targets = torch.tensor([0, -100, 5, 2]), torch.rand(4, 6, dtype=dtype)
    sharded = [distribute_tensor(each, mesh, [Shard(0)]) for each in (x, *targets)]
    found, expected = call(*sharded, weight).full_tensor(), call(x, *targets, weight)
    assert_close(found, expected)
    (gradient,), grad = torch.autograd.grad(found, sharded[0], grad := torch.randn_like(expected)), grad
    rounded_output = 0.02 if dtype == torch.bfloat16 else 1e-5
    assert_close(gradient.full_tensor(), torch.autograd.grad(expected, x, grad)[0], atol=rounded_output, rtol=0)
    with torch.inference_mode():
        assert_close(call(*sharded, weight).full_tensor(), expected)


def test_cross_entropy_with_sharded_classes(mesh):
    x, labels = torch.randn(4, 6, requires_grad=True), torch.tensor([0, -100, 5, 2])
    sharded, expected = distribute_tensor(x, mesh, [Shard(1)]), F.cross_entropy(x, labels)
    with loss_parallel():
        loss = nt.cross_entropy(sharded, labels)
        loss.backward()
    assert_close((loss.full_tensor(), sharded.grad.full_tensor()), (expected, torch.autograd.grad(expected, x)[0]))


@contextlib.contextmanager
def fake_gpu(autocast):
    """`torch.autocast` turns itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", autocast)
    try:
        with FakeTensorMode():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_types_on_a_gpu_are_torchs(autocast, dtype):
    with fake_gpu(autocast):
        x, labels = torch.empty(4, 6, dtype=dtype, device="cuda"), torch.zeros(4, dtype=torch.long, device="cuda")
        for call in (
            lambda library: library.softmax(x, 1),
            lambda library: library.log_softmax(x, 1),
            lambda library: library.softmax(x, 1, dtype=torch.float16),
            lambda library: library.cross_entropy(x, labels),
            lambda library: library.cross_entropy(x, labels, reduction="none", label_smoothing=0.1),
            lambda library: library.binary_cross_entropy_with_logits(x, x, reduction="none"),
            lambda library: (nt.squared_error if library is nt else F.mse_loss)(x, x),
            lambda library: library.alpha_dropout(x, 0.5, True),
        ):
            assert call(nt).dtype == call(F).dtype


class LargestF32(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize("autocast", [False, True])
def test_16_bit_logits_on_a_gpu_are_never_widened_whole(autocast):
    with fake_gpu(autocast):
        x = torch.empty(4096, 32_000, dtype=torch.float16, device="cuda")
        labels, weight = x.new_zeros(4096, dtype=torch.long), x.new_ones(32_000, dtype=torch.float32)
        for target, options, most in (
            (labels, {}, 4096),
            (labels, {"weight": weight, "reduction": "none"}, 32_000),
            (labels, {"label_smoothing": 0.1}, 2**24),
            (x, {}, 2**24),
        ):
            with LargestF32() as seen:
                nt.cross_entropy(x, target, **options)
            assert 4096 <= seen.elements <= most
