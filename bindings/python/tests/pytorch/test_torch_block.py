"""`feed_forward` and `FeedForward`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import nonlin.torch as nt


def reference(module, x):
    return module.down(F.silu(module.gate(x)) * module.up(x))


def value_and_gradients(call, module, x):
    x = x.detach().requires_grad_()
    y = call(x)
    return [y, *torch.autograd.grad(y.double().square().sum(), [x, *module.parameters()])]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 2e-2), (torch.float16, 2e-3)])
@pytest.mark.parametrize("shape", [(0, 21), (21,), (3, 11, 21), (1100, 21)])
def test_against_f64(dtype, tolerance, shape):
    module, x = nt.FeedForward(21, 37, bias=True, out_dim=10, dtype=dtype), torch.randn(shape, dtype=dtype)
    wide = copy.deepcopy(module).double()
    expected = value_and_gradients(lambda x: reference(wide, x), wide, x.double())
    for actual, exact in zip(value_and_gradients(module, module, x), expected, strict=True):
        assert actual.dtype == dtype and actual.shape == exact.shape
        assert (actual - exact).norm() <= tolerance * exact.norm()


def test_transposed_and_fused_weights_get_their_gradients():
    fused, down, x = (torch.randn(shape, requires_grad=True) for shape in [(8, 24), (12, 8), (40, 8)])
    gate, up = fused.T.chunk(2)
    ours, theirs = nt.feed_forward("geglu", x, gate=gate, up=up, down=down.T), (F.gelu(x @ gate.T) * (x @ up.T)) @ down
    gradients = [torch.autograd.grad(y.sum(), [fused, down, x], retain_graph=True) for y in (ours, theirs)]
    assert_close(*gradients, rtol=1e-5, atol=1e-3)


def test_it_saves_only_the_input_and_the_pre_activations():
    module, kept = nt.FeedForward(8, 20), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        module(torch.randn(5, 8))
    assert sum(tensor.numel() for tensor in kept if not isinstance(tensor, nn.Parameter)) == 5 * (8 + 2 * 20)


def test_values_past_f16s_range_inside_the_block():
    x = torch.full((2, 1), 512.0, dtype=torch.float16, requires_grad=True)
    large, small = torch.full((1, 1), 512.0, dtype=torch.float16), torch.full((1, 1), 2.0**-24, dtype=torch.float16)
    y = nt.feed_forward("swiglu", x, gate=large, up=large, down=small)
    y.sum().backward()
    assert y.tolist() == [[4096], [4096]] and x.grad.tolist() == [[16], [16]]


def test_a_gradient_penalty_through_shared_weights():
    module, x = nt.FeedForward(6, 9), torch.randn(4, 6, requires_grad=True)

    def penalty(call):
        first = torch.autograd.grad(call(call(x)).sum(), [x, module.up.weight], create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), [*module.parameters()])

    assert_close(penalty(module), penalty(lambda x: reference(module, x)))


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        torch.func.jacrev,
        torch.func.jacfwd,
        lambda call: lambda x: torch.autograd.functional.jacobian(call, x, vectorize=True),
    ],
)
def test_transforms(transform):
    module, x = nt.FeedForward(4, 6), torch.randn(3, 4)
    assert_close(transform(module)(x), transform(lambda x: reference(module, x))(x))


def test_compiled_with_no_graph_break():
    module = nt.FeedForward(8, activation="gelu", bias=True)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for x in (torch.randn(2, 5, 8), torch.randn(2, 7, 8)):
        assert_close(value_and_gradients(compiled, module, x), value_and_gradients(module, module, x), rtol=0, atol=0)


def test_opcheck():
    x, up, down, gate = (torch.randn(shape, requires_grad=True) for shape in [(3, 4), (5, 4), (4, 5), (5, 4)])
    arguments = x, up, down, gate, None, torch.randn(5), None, True, "swiglu", "beta", [1.5]
    torch.library.opcheck(torch.ops.nonlin.feed_forward.default, arguments)


def test_autocast_gives_low_precision_output_and_f32_gradients():
    module, x = nt.FeedForward(8), torch.randn(3, 8)
    with torch.autocast("cpu"):
        y = module(x)
    y.sum().backward()
    assert (y.dtype, module.up.weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_close(y.float(), reference(module, x), atol=1e-2, rtol=0)


def test_a_frozen_block_allows_a_residual_in_place():
    module, x = nt.FeedForward(8).requires_grad_(False), torch.randn(3, 8)

    def residual(call):
        return value_and_gradients(lambda x: (stream := x * 1).add_(call(stream)), nn.Identity(), x)

    assert_close(residual(module), residual(lambda x: reference(module, x)))


def test_a_subclass_keeps_its_own_linear():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs or {})
            return 2 * result if func is F.linear else result

    module, x = nt.FeedForward(8), torch.randn(3, 8)
    expected = 2 * module(x)
    module.up._parameters["weight"] = module.up.weight.detach().as_subclass(Doubling)
    assert_close(module(x), expected)


def test_a_hook_on_a_layer_runs():
    module = nt.FeedForward(8)
    module.up.register_forward_hook(lambda _, __, output: output * 0)
    assert not module(torch.randn(3, 8)).any()


def test_widths_and_pickling():
    assert nt.FeedForward(96, activation="relu").up.out_features == 384
    module, x = nt.FeedForward(96, activation="elu", gated=True, alpha=0.5), torch.randn(96)
    assert module.gate.out_features == 256
    assert torch.equal(pickle.loads(pickle.dumps(module))(x), module(x))
    assert_close(module(x), module.down(F.elu(module.gate(x), 0.5) * module.up(x)))


@pytest.mark.parametrize("frozen", [(), ("gate",), ("gate", "up", "down")])
@pytest.mark.parametrize("input_needs_grad", [False, True])
def test_it_counts_the_flops_of_its_linears(frozen, input_needs_grad):
    def flops(call):
        with FlopCounterMode(display=False) as counter:
            if (y := call(x)).requires_grad:
                y.sum().backward()
        return counter.get_total_flops()

    module, x = nt.FeedForward(8, 20, out_dim=5), torch.randn(2, 3, 8, requires_grad=input_needs_grad)
    for name in frozen:
        getattr(module, name).requires_grad_(False)
    assert flops(module) == flops(lambda x: reference(module, x)) > 0


def test_f16_hidden_values_may_pass_its_range_under_transforms_too():
    module, x = nt.FeedForward(4, 4, dtype=torch.float16), torch.ones(1, 4, dtype=torch.float16)
    for layer, weight in ((module.gate, 100), (module.up, 100), (module.down, 2**-10)):
        nn.init.constant_(layer.weight, weight)
    for y in (module(x), torch.func.vmap(module)(x), torch.func.jvp(module, (x,), (x,))[0]):
        assert y.tolist() == [[625] * 4]
    for create_graph in (False, True):
        (gradient,) = torch.autograd.grad(module(x).sum() / 128, module.down.weight, create_graph=create_graph)
        assert gradient.unique().item() == 1250
