"""Tensors that know only torch's own operations: nested ones and DTensors."""

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn import functional as F
from torch.testing import assert_close

import nonlin.torch as nt

CALLS = {
    "silu": (nt.silu, F.silu),
    "in place": (lambda x: nt.relu(x * 2, inplace=True), lambda x: F.relu(x * 2)),
    "swiglu": (lambda x: nt.swiglu(x, x), lambda x: F.silu(x) * x),
    "clamped": (
        lambda x: nt.swiglu_clamp_input(x, x, limit=0.7),
        lambda x: F.silu(x.clamp(max=0.7)) * x.clamp(-0.7, 0.7),
    ),
    "softmax": (lambda x: nt.softmax(x, -1), lambda x: x.softmax(-1)),
    "halves": (lambda x: nt.gated_packed("glu", x, layout="value_first"), F.glu),
    "pairs": (
        lambda x: nt.gated_packed("reglu", x, layout="interleaved"),
        lambda x: x[..., ::2].relu() * x[..., 1::2],
    ),
    "backward": (lambda x: nt.backward("tanh", x, x), lambda x: x * (1 - x.tanh().square())),
}
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]


@pytest.fixture(scope="module")
def mesh():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.fixture(params=["strided", "jagged", "distributed"])
def wrapper(request):
    """Functions to and from a plain [5, 8] tensor."""
    if request.param == "distributed":
        mesh = request.getfixturevalue("mesh")
        return lambda x: distributed.tensor.DTensor.from_local(x, mesh, [Shard(0)]), lambda y: y.full_tensor()
    layout = getattr(torch, request.param)
    return lambda x: torch.nested.as_nested_tensor([x[:2], x[2:]], layout=layout), lambda y: torch.cat(y.unbind())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CALLS)
def test_values_and_gradients_in_every_mode(case, mode, wrapper):
    (ours, theirs), (wrap, unwrap), x = CALLS[case], wrapper, torch.randn(5, 8, requires_grad=case != "backward")
    with mode():
        found, expected = unwrap(ours(wrap(x))), theirs(x)
    assert_close(found, expected)
    if expected.requires_grad:
        grad = torch.randn_like(expected)
        assert_close(*(torch.autograd.grad(y, x, grad) for y in (found, expected)))


def test_a_packed_gate_keeps_the_raggedness_of_its_input():
    x = torch.nested.as_nested_tensor([torch.randn(2, 8), torch.randn(4, 8)], layout=torch.jagged)
    assert nt.gated_packed("swiglu", x, layout="gate_first").shape == (*x.shape[:2], 4)
    with pytest.raises(ValueError, match="ragged"):
        nt.gated_packed("swiglu", x, layout="gate_first", dim=1)


def test_the_backward_pass_of_a_packed_gate_needs_no_kernel(mesh):
    x, grad, arguments = torch.randn(5, 8), torch.randn(5, 4), (1, "gate_first", "swiglu", "", [])
    sharded = (distribute_tensor(tensor, mesh, [Shard(0)]) for tensor in (x, grad))
    found = torch.ops.nonlin.gated_packed_backward(*sharded, *arguments)
    assert_close(found.full_tensor(), torch.ops.nonlin.gated_packed_backward(x, grad, *arguments))


def test_a_sharded_parameter_gets_the_weights_of_a_whole_one(mesh):
    layer = fully_shard(nn.Linear(6, 4), mesh=mesh)
    nt.init.weights_(layer.weight, "relu", seed=3)
    assert torch.equal(layer.weight.full_tensor(), nt.init.weights_(torch.empty(4, 6), "relu", seed=3))
