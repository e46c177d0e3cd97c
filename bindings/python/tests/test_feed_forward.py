"""Blocks on NumPy arrays."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin


def matrices(dtype=np.float32, d=19, h=45):
    draw = np.random.default_rng(0).standard_normal
    shapes = {"gate": (h, d), "up": (h, d), "down": (d, h), "gate_bias": h, "up_bias": h, "down_bias": d}
    return {name: (draw(shape) / 5).astype(dtype) for name, shape in shapes.items()}


def tokens(*shape, dtype=np.float32):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


def in_f64(name, x, weights):
    x, w = x.astype(float), {name: matrix.astype(float) for name, matrix in weights.items()}
    hidden = nonlin.gated(name, x @ w["gate"].T + w["gate_bias"], x @ w["up"].T + w["up_bias"])
    return hidden @ w["down"].T + w["down_bias"]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("shape", [(19,), (0, 19), (2, 17, 19)])
def test_f32_tokens_with_weights_of_any_type(dtype, shape):
    weights, x = matrices(dtype), tokens(*shape)
    y = nonlin.FeedForward("swiglu", **weights)(x)
    assert y.dtype == np.float32
    assert_allclose(y, in_f64("swiglu", x, weights), atol=1e-5)


@pytest.mark.parametrize(
    "relay",
    [
        np.asfortranarray,
        lambda w: np.repeat(w, 2, axis=-1)[..., ::2],
        lambda w: w[::-1].copy()[::-1],
        lambda w: w.astype(w.dtype.newbyteorder()),
        lambda w: np.frombuffer(b" " + w.tobytes(), w.dtype, offset=1).reshape(w.shape),
        np.ndarray.tolist,
    ],
)
def test_any_layout(relay):
    weights, x = matrices(), tokens(9, 19)
    block = nonlin.FeedForward("geglu", **{name: relay(matrix) for name, matrix in weights.items()})
    assert_allclose(block(relay(x)), in_f64("geglu", x, weights), atol=1e-5)


def test_weights_are_borrowed_until_packed():
    weights, x = matrices(), tokens(5, 19)
    block = nonlin.FeedForward("reglu", **weights)
    packed, pickled, before = block.packed(), pickle.loads(pickle.dumps(block)), block(x)
    weights["down"][:] = 0
    assert_array_equal(block(x), np.tile(weights["down_bias"], (5, 1)))
    assert_allclose(packed(x), before, atol=1e-6)
    assert_array_equal(pickled(x), before)


def test_out_may_be_the_input():
    block, x = nonlin.FeedForward("swiglu", **matrices()), tokens(300, 19)
    expected = block(x)
    assert block(x, out=x) is x
    assert_array_equal(x, expected)


def test_gradients_match_central_differences():
    weights, x, grad = matrices(), tokens(2, 7, 19), tokens(2, 7, 19)[::-1]
    block = nonlin.FeedForward("swiglu", **weights)
    y, saved = block.forward_saving(x)
    assert_array_equal(y, block(x))
    gradients, arguments = block.backward(saved, grad), {"x": x} | weights
    assert gradients.keys() == arguments.keys()
    for name, argument in arguments.items():
        direction = tokens(*argument.shape, dtype=float)
        moved = [arguments | {name: argument + step * direction} for step in (1e-6, -1e-6)]
        above, below = (np.vdot(in_f64("swiglu", each["x"], each), grad) for each in moved)
        assert np.vdot(gradients[name], direction) == pytest.approx((above - below) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"down": np.zeros((45, 19), np.float32)}, ValueError, r"`down` has shape \(45, 19\), expected \(45, 45\)"),
        ({"up_bias": np.zeros(3, np.float32)}, ValueError, "`up_bias`"),
        ({"up": np.zeros((45, 19))}, TypeError, "`up` has dtype float64"),
        ({"gate": None}, ValueError, "gate"),
        ({"limit": 3.0}, ValueError, "limit"),
        ({"x": np.zeros(18, np.float32)}, ValueError, "last axis of 19"),
    ],
)
def test_bad_arguments(change, error, message):
    arguments = matrices() | {"x": tokens(19)} | change
    x = arguments.pop("x")
    with pytest.raises(error, match=message):
        nonlin.FeedForward("swiglu", **arguments)(x)


@pytest.mark.parametrize("relay", [lambda w: w[::-1].copy()[::-1], lambda w: w.astype(w.dtype.newbyteorder())])
def test_edits_to_weights_in_any_layout_are_seen(relay):
    weights, x = {name: relay(matrix) for name, matrix in matrices().items()}, tokens(5, 19)
    block, router = nonlin.FeedForward("swiglu", **weights), relay(tokens(2, 19))
    other = nonlin.FeedForward("reglu", **matrices())
    experts = nonlin.MixtureOfExperts([block, other], router=router, top_k=1)
    for matrix in weights.values():
        matrix *= 2
    router[:] = 0
    for call in (block, experts, block.packed(), lambda x: block.forward_saving(x)[0]):
        assert_allclose(call(x), in_f64("swiglu", x, weights), rtol=1e-5, atol=1e-4)


def test_edits_between_the_two_passes_never_change_the_gradients():
    weights, x, grad = matrices(), tokens(7, 19), tokens(7, 19)
    block = nonlin.FeedForward("swiglu", **weights)
    _, saved = block.forward_saving(x)
    expected = block.backward(saved, grad)
    x[:] = 0
    assert_array_equal(block.backward(saved, grad)["up"], expected["up"])
    for name in ("gate", "up", "down"):
        weights[name][3, 4] *= -1
        with pytest.raises(ValueError, match="weights have changed"):
            block.backward(saved, grad)
        weights[name][3, 4] *= -1


@pytest.mark.parametrize("name", ["gelu", "relu", "swiglu"])
@pytest.mark.parametrize("relay", [np.ascontiguousarray, np.asfortranarray])
def test_a_bf16_token_does_not_move_with_its_batch(name, relay):
    fused, down = (relay(tokens(*shape, dtype=ml_dtypes.bfloat16) / 8) for shape in [(256, 64), (64, 128)])
    block = nonlin.FeedForward(name, gate=fused[::2] if name == "swiglu" else None, up=fused[1::2], down=down)
    x = tokens(70, 64, dtype=ml_dtypes.bfloat16)
    for call in (block, block.packed(), lambda x: block.forward_saving(x)[0]):
        for count in (1, 4, 16, 17, 41):
            # Another order of summing moves only the rare result that lies at a tie.
            assert np.mean(call(x[:count]) != block(x)[:count]) < 0.02


def test_running_out_of_memory_is_an_error():
    wide = np.broadcast_to(np.float32(1), (1 << 50, 1))
    block = nonlin.FeedForward("relu", up=wide, down=wide.T)
    experts = nonlin.MixtureOfExperts([block], router=[[1.0]], top_k=1)
    for call in (block.packed, lambda: block([1.0]), lambda: experts([1.0])):
        with pytest.raises(MemoryError, match="bytes could not be allocated"):
            call()
    assert nonlin.FeedForward("relu", up=[[2.0]], down=[[3.0]])([1.0]) == 6
