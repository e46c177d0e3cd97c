"""Formulas in torch's operations, on 16-bit and infinite input, against the kernels that they stand in for."""

import math

import pytest
import torch
from torch.testing import assert_close

import nonlin.torch as nt

# Each has its parameter's first value, and takes the input and that parameter.
CALLS = {
    "softmax": ([1.0], lambda x, _: nt.softmax(x)),
    "log_softmax": ([1.0], lambda x, _: nt.log_softmax(x)),
    "swish": (1.3, lambda x, beta: nt.swish(x, beta)),
    "swiglu": (1.3, lambda x, beta: nt.swiglu(x, torch.full_like(x, 1.7), beta=beta)),
    "xielu": (0.7, lambda x, p: nt.xielu(x, p=p)),
    "mixture": ([0.3, -0.9, 0.7], lambda x, weights: nt.mixture(["relu2", "tanh", "silu"], x, weights)),
}


def assert_within_a_rounding(found, expected):
    assert found.dtype == expected.dtype and expected.isfinite().all()
    numbers = torch.finfo(found.dtype)
    assert_close(found, expected, rtol=max(numbers.eps, 1e-5), atol=2e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("start", "call"), CALLS.values(), ids=CALLS)
def test_16_bit_input_is_computed_and_summed_in_f32(dtype, start, call):
    inputs = (torch.randn(70_000) * 2).to(dtype).requires_grad_(), torch.tensor(start, requires_grad=True)
    y = call(*inputs)
    grad = torch.full_like(y, 3)
    expected = torch.autograd.grad(y, inputs, grad, materialize_grads=True)
    for found, wanted in zip(torch.func.vjp(call, *inputs)[1](grad), expected, strict=True):
        assert_within_a_rounding(found, wanted)
    value, tangent = torch.func.jvp(call, inputs, (grad, torch.zeros_like(inputs[1])))
    assert_within_a_rounding(value, y)
    wide = torch.func.jvp(call, (inputs[0].float(), inputs[1]), (grad.float(), torch.zeros_like(inputs[1])))[1]
    assert_within_a_rounding(tangent, wide.to(dtype))


def test_a_mixtures_terms_may_pass_the_range_of_f16():
    x, weights = torch.tensor([300.0], dtype=torch.float16), torch.tensor([0.5])

    def call(x, weights):
        return nt.mixture(["relu2"], x, weights).sum()

    assert torch.func.grad(call, 1)(x, weights) == 90_000
    assert torch.func.jvp(call, (x, weights), (x * 0, weights * 0))[0] == call(x, weights) == 44_992


@pytest.mark.parametrize(("name", "start"), [("swish", 1.3), ("swish", -2.0), ("swish", 0.0), ("xielu", 0.7)])
def test_learned_activations_have_their_limits(name, start):
    inputs = torch.tensor([-math.inf, -1e38, 0.5, 1e18, math.inf], requires_grad=True), torch.tensor(start)
    with torch.autograd.forward_ad.dual_level():
        found = CALLS[name][1](*inputs)
    expected = CALLS[name][1](*inputs)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, inputs[0], torch.full_like(y, 2)) for y in (found, expected)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_alpha_dropout_has_the_kernels_two_outcomes(dtype):
    for number in (0.3, -7.7, math.inf, -math.inf):
        x = torch.full((200,), number, dtype=dtype)
        with torch.autograd.forward_ad.dual_level():
            found = nt.alpha_dropout(x, 0.3, True)
        assert_close(found.unique(), nt.alpha_dropout(x, 0.3, seed=0).unique(), rtol=1e-6, atol=0)
