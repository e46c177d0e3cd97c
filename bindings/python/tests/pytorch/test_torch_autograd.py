"""First and second derivatives, and what autograd is told and given to keep."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional as F
from torch.testing import assert_close

import nonlin.torch as nt
from nonlin import _native


def leaf(*shape):
    return (2 * torch.randn(shape, dtype=torch.float64)).requires_grad_()


def check_two_derivatives(function, *inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs)
    # A gradient that may be differentiated again can take another route, which must give the same values.
    y = function(*inputs)
    grad = torch.randn_like(y)
    assert_close(torch.autograd.grad(y, inputs, grad, create_graph=True), torch.autograd.grad(y, inputs, grad))


@pytest.mark.parametrize("name", _native.activations())
def test_activations(name):
    check_two_derivatives(getattr(nt, name), leaf(6))


@pytest.mark.parametrize("name", _native.gates())
def test_gates(name):
    parameters = {"limit": 1.5} if name.startswith("swiglu_") else {}
    check_two_derivatives(partial(getattr(nt, name), **parameters), leaf(8), leaf(8))


@pytest.mark.parametrize("layout", ["gate_first", "value_first", "interleaved"])
@pytest.mark.parametrize("dim", [0, 1])
def test_packed_gates(layout, dim):
    check_two_derivatives(partial(nt.gated_packed, "swiglu", layout=layout, dim=dim), leaf(4, 4))


@pytest.mark.parametrize(("slopes", "axis"), [(1, None), (3, None), (2, -1)])
def test_prelu(slopes, axis):
    check_two_derivatives(
        lambda x, weight: nt.prelu(x.permute(2, 1, 0), weight, axis=axis), leaf(2, 3, 2), leaf(slopes)
    )


def test_learned_beta():
    check_two_derivatives(lambda x, beta: nt.swish(x.T, beta), leaf(2, 3), leaf())
    check_two_derivatives(lambda gate, value, beta: nt.swiglu(gate, value, beta=beta), leaf(4), leaf(4), leaf(1))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (nt.prelu, ([torch.nan, 1, -2], [0.25])),
        (nt.swish, ([torch.inf, 1, -torch.inf], 2)),
        # The gradient times the value overflows float16, but no result does.
        (lambda gate, value, beta: 1000 * nt.swiglu(gate, value, beta=beta), ([-8], [100], 1)),
    ],
)
def test_create_graph_does_not_change_a_learned_gradient_at_the_extremes(function, inputs):
    inputs = [torch.tensor(each, dtype=torch.float16, requires_grad=True) for each in inputs]
    gradients = (torch.autograd.grad(function(*inputs).sum(), inputs, create_graph=keep) for keep in (True, False))
    assert_close(*gradients, equal_nan=True)


def test_in_place_with_gradients():
    check_two_derivatives(lambda x: nt.silu(x * 1, inplace=True), leaf(5))
    with pytest.raises(RuntimeError, match="leaf"):
        nt.relu(leaf(3), inplace=True)


def test_a_third_derivative_is_refused():
    x = leaf()
    y = nt.gelu(x)
    for _ in range(2):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
    with pytest.raises(RuntimeError, match="up to the second"):
        y.backward()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nt.gelu, F.gelu),
        (nt.glu, F.glu),
        (lambda x: nt.swiglu(x, x.flip(0)), lambda x: F.silu(x) * x.flip(0)),
        (lambda x: nt.prelu(x, x[0]), lambda x: F.prelu(x, x[0])),
        (lambda x: nt.swish(x, x[0, 0]), lambda x: x * torch.sigmoid(x[0, 0] * x)),
    ],
)
def test_strided_upstream_gradients(ours, theirs):
    x = leaf(4, 6)
    rows, columns = theirs(x).shape
    source = torch.randn(12, 12, dtype=torch.float64)
    for grad in source[:columns, :rows].T, source[:rows, : 2 * columns : 2], source[0, 0].expand(rows, columns):
        before = grad.clone()
        assert_close(torch.autograd.grad(ours(x), x, grad), torch.autograd.grad(theirs(x), x, grad))
        assert torch.equal(grad, before)


def test_one_tensor_as_gate_and_value_that_another_node_saved():
    x = leaf(9)
    gradients = []
    for swiglu in nt.swiglu, lambda gate, value: F.silu(gate) * value:
        e = x.exp()
        gradients.append(torch.autograd.grad(swiglu(e, e).sum(), x))
        assert torch.equal(e, x.exp())
    assert_close(*gradients)


def test_a_gate_saves_only_its_inputs():
    gate, value, saved = leaf(4), leaf(4), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.data_ptr()), lambda _: None):
        nt.swiglu(gate, value)
        nt.gated_packed("geglu", value, layout="interleaved")
    assert saved == [gate.data_ptr(), value.data_ptr(), value.data_ptr()]


def test_autograd_notices_an_in_place_call_that_it_did_not_record():
    factor = torch.randn(3)
    y = leaf(3) * factor
    assert nt.relu(factor, inplace=True) is factor
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_inference_tensors_change_only_in_inference_mode():
    with torch.inference_mode():
        x = nt.relu_(torch.tensor([-1.0, 1.0]))
    assert x.tolist() == [0, 1]
    with pytest.raises(RuntimeError, match="inference tensor"):
        nt.relu_(x)


def test_a_kind_of_tensor_seen_without_gradients_still_gets_them():
    gate, value = torch.randn(2, 5)
    assert not nt.swiglu(gate, value).requires_grad
    assert nt.swiglu(gate, value.clone().requires_grad_()).requires_grad
    gate = gate.clone().requires_grad_()
    with torch.no_grad():
        assert not nt.silu(gate).requires_grad
    assert nt.silu(gate).requires_grad


@pytest.mark.parametrize("name", ["identity", "relu", "sigmoid", "tanh"])
@pytest.mark.parametrize("traced", [False, True])
def test_the_input_and_the_output_may_be_edited_where_torch_saves_no_input(name, traced):
    x = torch.tensor([-30.0, -1.0, 0.5, 30.0], requires_grad=True)
    plain = getattr(nt, name)
    call = torch.fx.symbolic_trace(lambda h: plain(h)) if traced else plain
    h = x * 1
    y = call(h)
    h += y
    y *= 0
    (through_call,) = torch.autograd.grad(h, x, torch.ones(4), retain_graph=True)
    slopes = nt.backward(name, x.detach(), torch.ones(4))
    assert torch.equal(through_call, 1 + slopes)


def test_an_edited_input_keeps_the_tail_of_the_derivative():
    x = torch.tensor([30.0], requires_grad=True)
    y = nt.sigmoid(h := x * 1)
    h.zero_()
    assert torch.autograd.grad(y, x)[0].item() == pytest.approx(9.357623e-14, rel=1e-6, abs=0)


def test_in_place_on_a_view_and_twice_differentiated():
    def call(x):
        h = x * 1
        nt.gelu(h[1], inplace=True)
        return h

    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, x) and torch.autograd.gradgradcheck(call, x)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[0], lambda x: (x * 1).chunk(2)[0]])
def test_in_place_is_refused_before_anything_is_written(view):
    x = view(torch.full((2, 3), -1.0, requires_grad=True))
    with pytest.raises(RuntimeError, match="in-?place"):
        nt.relu_(x)
    assert bool((x == -1).all())


@pytest.mark.parametrize(("name", "activation"), [("reglu", torch.relu), ("glu", torch.sigmoid), ("tanh", torch.tanh)])
def test_a_gate_may_be_edited_where_torch_does_not_save_it(name, activation):
    def gradients(call):
        h = x * 1
        h += call(h, value)
        return torch.autograd.grad(h.sum(), (x, value))

    x, value = (torch.randn(9, requires_grad=True) for _ in range(2))
    assert_close(gradients(lambda *both: nt.gated(name, *both)), gradients(lambda h, value: activation(h) * value))


def test_forward_mode_keeps_xielus_digits_at_its_root():
    x = torch.tensor([-2.43248415])
    assert torch.func.jvp(nt.xielu, (x,), (x,))[0].item() == pytest.approx(-1.105e-8, rel=1e-3, abs=0)
