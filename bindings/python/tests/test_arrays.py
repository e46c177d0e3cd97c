"""Every form of input gives the bits that a plain copy of it gives."""

import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import nonlin

FLOATS = [np.float16, np.float32, np.float64, ml_dtypes.bfloat16]
ORDERS = list(itertools.permutations(range(3)))


def sample(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(0, 2, shape).astype(dtype)


def plain(x):
    return np.array(x, x.dtype if x.dtype.isnative else x.dtype.newbyteorder(), order="C", subok=False)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def read_only(x):
    x.flags.writeable = False
    return x


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


class Subclass(np.ndarray):
    pass


FORMS = {
    "fortran": np.asfortranarray,
    "permuted": lambda x: x.transpose(1, 0, 2),
    "strided": lambda x: x[:, ::2, ::3],
    "cropped": lambda x: x[:, 1:, :-2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "constant": lambda x: np.broadcast_to(x[:1, :1, :1], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel()[:99], 4),
    "new_axis": lambda x: x.transpose(1, 0, 2)[:, None],
    "read_only": read_only,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.kind == "f" else x,
    "misaligned": misaligned,
    "subclass": lambda x: x.view(Subclass),
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("shape", [(3, 5, 12), (7, 99, 120)])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", FORMS)
def test_any_layout(form, dtype, shape):
    x, u, grad = (FORMS[form](sample(shape, dtype, seed)) for seed in range(3))
    before = plain(x)
    assert_same(nonlin.gelu(x), nonlin.gelu(before))
    for other in (u, plain(u)):
        assert_same(nonlin.backward("mish", x, other), nonlin.backward("mish", before, plain(u)))
        assert_same(nonlin.swiglu(other, x), nonlin.swiglu(plain(u), before))
    expected = nonlin.gated_backward("geglu", before, plain(u), plain(grad))
    for pair in zip(nonlin.gated_backward("geglu", x, u, grad), expected, strict=True):
        assert_same(*pair)
    for axis in range(x.ndim):
        slopes = sample(x.shape[axis], dtype)
        along = np.expand_dims(slopes, [other for other in range(x.ndim) if other != axis])
        np.testing.assert_array_equal(nonlin.prelu(x, slopes, axis=axis), np.where(before > 0, before, before * along))
    assert_same(plain(x), before)


@pytest.mark.parametrize("form", ["fortran", "permuted", "strided", "reversed", "swapped", "misaligned", "subclass"])
def test_any_layout_of_out(form):
    out = FORMS[form](sample((7, 99, 120)))
    x = plain(out)
    assert nonlin.silu(out, out=out) is out
    assert_same(plain(out), nonlin.silu(x))
    assert nonlin.tanh(x, out=out) is out
    assert_same(plain(out), nonlin.tanh(x))


@pytest.mark.parametrize("size", [50, 300_000])
@pytest.mark.parametrize("shift", [-7, -1, 0, 1, 7])
@pytest.mark.parametrize("step", [1, -1])
def test_out_may_overlap_the_inputs(size, shift, step):
    memory = sample(size + 20)
    gate, value, out = memory[10:-10], memory[11:-9], memory[10 + shift : shift - 10][::step]
    expected = nonlin.swiglu(gate.copy(), value.copy())
    assert_same(nonlin.swiglu(gate, value, out=out), expected)
    expected = nonlin.gelu(gate.copy())
    assert_same(nonlin.gelu(gate, out=out), expected)


def test_out_may_be_every_input_or_a_transpose():
    x = sample((9, 9))
    expected = nonlin.swiglu(x, x)
    assert_same(nonlin.swiglu(x, x, out=x), expected)
    expected = nonlin.tanh(x)
    assert_same(nonlin.tanh(x, out=x.T), expected)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", ORDERS)
def test_dense_input_is_not_copied(order, monkeypatch):
    monkeypatch.delattr(nonlin._arrays, "apply")
    x = sample((64, 128, 128)).transpose(order)
    assert nonlin.gelu(x).strides == x.strides
    assert x.nbytes <= peak_bytes(lambda: nonlin.swiglu(x, x)) < 1.05 * x.nbytes
    assert peak_bytes(lambda: nonlin.prelu(x, sample(x.shape[1]), axis=1)) < 1.05 * x.nbytes
    assert peak_bytes(lambda: nonlin.gelu(x, out=x)) < 4096


def test_other_input_is_converted_in_pieces():
    x = sample((1024, 2048))[::-1, ::2]
    assert peak_bytes(lambda: nonlin.gelu(x)) < 1.2 * x.nbytes


@pytest.mark.parametrize(
    "x", [2, 2.0, True, [1, 2], [[1.0], [2.0]], [], np.float32(2), np.array(2, np.float16), np.array(2), range(3)]
)
def test_things_like_arrays(x):
    y, expected = nonlin.tanh(x), np.tanh(x)
    assert (type(y), y.dtype, y.shape) == (type(expected), expected.dtype, expected.shape)
    np.testing.assert_allclose(y, expected, rtol=5 * np.finfo(y.dtype).eps)


NUMPY_TYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]


@pytest.mark.parametrize("first", NUMPY_TYPES)
def test_promotion_is_that_of_numpy(first):
    gate = np.ones(3, first)
    for value in [np.full(3, 2).astype(second) for second in NUMPY_TYPES]:
        y = nonlin.bilinear(gate, value)
        assert y.dtype == np.hypot(gate, value).dtype
        np.testing.assert_array_equal(y, value)


@pytest.mark.parametrize("dtype", FLOATS)
def test_python_numbers_take_the_type_of_the_array(dtype):
    x = sample(5, dtype)
    assert_same(nonlin.backward("tanh", x, 1), nonlin.backward("tanh", x, np.ones_like(x)))
    assert_same(nonlin.prelu(x, 0.25), nonlin.leaky_relu(x, alpha=0.25))


def test_bfloat16_meets_other_types_in_float32():
    assert nonlin.bilinear(sample(3, ml_dtypes.bfloat16), sample(3, np.float16)).dtype == np.float32


def test_no_axes():
    out = np.empty(())
    assert nonlin.relu(np.array(3.0), out=out) is out
    assert out == 3
    assert nonlin.gated_backward("bilinear", *map(np.array, (2.0, 3.0, 5.0))) == (15, 10)
    assert nonlin.gated_backward("bilinear", 2, 3, 5) == (15, 10)
    assert nonlin.prelu(-2, 0.5) == -1


def test_gates_broadcast():
    np.testing.assert_array_equal(nonlin.reglu([[1], [2], [-3]], [10, 20]), [[10, 20], [20, 40], [0, 0]])


@pytest.mark.parametrize("form", [plain, np.asfortranarray, misaligned, FORMS["reversed"], FORMS["empty"]])
@pytest.mark.parametrize(
    ("layout", "gates", "values"),
    [
        ("gate_first", slice(37), slice(37, None)),
        ("Value-First", slice(37, None), slice(37)),
        ("interleaved", slice(0, None, 2), slice(1, None, 2)),
    ],
)
def test_packed(form, layout, gates, values):
    x = form(sample((2, 3, 74)))
    expected = nonlin.swiglu(plain(x[..., gates]), plain(x[..., values]), beta=2)
    assert_same(nonlin.gated_packed("swiglu", x, layout=layout, beta=2), expected)
    for out in (np.empty_like(expected), x[..., 3:40]):
        assert nonlin.gated_packed("swiglu", x, layout=layout, out=out, beta=2) is out
        assert_same(out, expected)


def test_packed_into_its_own_input():
    x = sample((40, 64))
    expected = nonlin.gated_packed("glu", x, layout="interleaved")
    assert_same(nonlin.gated_packed("glu", x, layout="interleaved", out=x.reshape(80, 32)[20:60]), expected)
    assert nonlin.gated_packed("glu", np.ones((3, 0)), layout="interleaved").shape == (3, 0)
