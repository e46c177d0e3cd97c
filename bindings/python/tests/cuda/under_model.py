"""Tests that `test_model.py` runs in a process with the modelled driver."""

import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest
import torch

import nonlin
import nonlin.torch as nt
from nonlin import _native
from nonlin.torch import _calls, _cuda, _direct, _functions

DRIVER = ctypes.CDLL("libcuda.so")
DTYPES = {0: np.float32, 2: ml_dtypes.bfloat16}
# ReGLU is exact, so every element must match the CPU's.
REGLU = _native.Function("reglu", True, {})


def launches():
    return ctypes.c_long.in_dll(DRIVER, "launches").value


class Fenced:
    """An array at some offset from a 16-byte boundary, between numbers that must stay as they are."""

    def __init__(self, shape, dtype, offset, seed):
        size = int(np.prod(shape))
        self.all = np.random.default_rng(seed).integers(-9, 9, size + 64).astype(dtype)
        self.start = 16 + (-self.all.ctypes.data % 16) // self.all.itemsize + offset
        self.before, self.array = self.all.copy(), self.all[self.start : self.start + size].reshape(shape)
        self.address = self.all.ctypes.data + self.start * self.all.itemsize

    def holds(self, expected):
        self.before[self.start : self.start + self.array.size] = expected.ravel()
        return np.array_equal(self.all, self.before)


@pytest.mark.parametrize("one_block", ["0", "1"])
@pytest.mark.parametrize("code", DTYPES)
@pytest.mark.parametrize("layout", ["gate_first", "value_first", "interleaved"])
def test_packed_rows_of_any_width_and_alignment(layout, code, one_block, monkeypatch):
    monkeypatch.setenv("MODEL_ONE_BLOCK", one_block)
    forward, backward = (_native.CudaKernel(REGLU, direction, code, layout, 1) for direction in (False, True))
    for rows, width in [(1, 1), (70, 1), (3, 7), (300, 8), (5, 3420), (2, 4096), (9, 33), (0, 8), (8, 0)]:
        for offsets in [(0, 0, 0), (1, 0, 0), (0, 3, 0), (0, 0, 2)]:
            x, dx = (Fenced((rows, 2 * width), DTYPES[code], offsets[index], index) for index in (0, 2))
            y, grad = (Fenced((rows, width), DTYPES[code], offsets[index], 3 + index) for index in (2, 1))
            count = launches()
            forward.launch_packed(0, rows, width, [x.address, y.address])
            backward.launch_packed(0, rows, width, [x.address, grad.address, dx.address])
            assert launches() - count == (2 if rows * width else 0)
            halves = np.s_[:, :width], np.s_[:, width:]
            gates, values = {"gate_first": halves, "value_first": halves[::-1]}.get(
                layout, (np.s_[:, ::2], np.s_[:, 1::2])
            )
            expected = np.empty_like(x.array)
            expected[gates], expected[values] = nonlin.gated_backward(
                "reglu", x.array[gates], x.array[values], grad.array
            )
            assert y.holds(nonlin.reglu(x.array[gates], x.array[values]))
            assert dx.holds(expected)


@pytest.mark.parametrize("code", DTYPES)
def test_dense_arrays_in_place(code):
    kernel = _native.CudaKernel(_native.Function("relu", False, {}), False, code, None, 0)
    for length in [*range(20), 255, 256, 257, 9001]:
        for offset in (0, 1):
            x = Fenced((length,), DTYPES[code], offset, length)
            expected = nonlin.relu(x.array)
            kernel.launch(0, length, [x.address, x.address])
            assert x.holds(expected)


def test_places_past_32_bits(monkeypatch):
    relu = _native.CudaKernel(_native.Function("relu", False, {}), False, 2, None, 0)
    reglu = _native.CudaKernel(REGLU, False, 2, None, 0)
    no_reserve = 0x4000
    memory = mmap.mmap(-1, 2 * (2**32 + 99), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    x, y = np.frombuffer(memory, ml_dtypes.bfloat16), np.zeros((2, 8), ml_dtypes.bfloat16)
    x[:8], x[2**32 : 2**32 + 8] = 2, 3
    reglu.launch_rows(0, 2, 8, 2**32, [x.ctypes.data, x.ctypes.data, y.ctypes.data])
    assert y.tolist() == [[4] * 8, [9] * 8]
    monkeypatch.setenv("MODEL_END_BLOCKS", "1")
    for offset in (0, 1):
        x[2**31], x[-99:] = -1, -1
        relu.launch(0, x.size - offset, [x[offset:].ctypes.data] * 2)
        assert x[2**31] == -1
        assert not x[-99 + offset :].any()


def test_bad_arguments_and_devices(monkeypatch):
    kernel = _native.CudaKernel(REGLU, False, 0, None, 0)
    for arrays, message in [([16, 16], "expected gate, value, y"), ([16, 0, 16], "`value`"), ([16, 16, 18], "`y`")]:
        with pytest.raises(ValueError, match=message):
            kernel.launch(0, 4, arrays)
    with pytest.raises(RuntimeError, match="no CUDA device 9"):
        _native.CudaKernel(REGLU, False, 0, None, 9)
    with pytest.raises(RuntimeError, match="f64"):
        _native.CudaKernel(REGLU, False, 1, None, 0)
    monkeypatch.setenv("MODEL_MAJOR", "7")
    with pytest.raises(RuntimeError, match="sm_70"):
        _native.CudaKernel(REGLU, False, 0, None, 3)


@pytest.fixture
def on_gpu(monkeypatch):
    """Makes `nonlin.torch` take the CPU for a GPU."""
    monkeypatch.setattr(_cuda, "is_on_gpu", lambda x: True)
    monkeypatch.setattr(_cuda, "stream", lambda x: 77)
    for module in (_calls, _functions):
        monkeypatch.setattr(module, "direct_forward", lambda *_: None)
    torch.manual_seed(0)


F = torch.nn.functional
CALLS = {
    "dense": (nt.gelu, F.gelu),
    "transposed": (lambda x: nt.silu(x.mT), lambda x: F.silu(x.mT)),
    "halves": (lambda x: nt.swiglu(*x.chunk(2, -1)), lambda x: F.silu(x[..., :10]) * x[..., 10:]),
    "uneven": (lambda x: nt.swiglu(x[:, 1:, :4], x[:, :3, 4:8]), lambda x: F.silu(x[:, 1:, :4]) * x[:, :3, 4:8]),
    "packed": (lambda x: nt.gated_packed("glu", x, layout="value_first", dim=1), lambda x: F.glu(x, 1)),
    "pairs": (
        lambda x: nt.gated_packed("glu", x, layout="interleaved"),
        lambda x: x[..., ::2].sigmoid() * x[..., 1::2],
    ),
}


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("case", CALLS)
def test_torch_runs_the_kernels_on_its_stream(case, compiled):
    ours, theirs = CALLS[case]
    x = torch.randn(3, 4, 20, requires_grad=True)
    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    ours(x)
    count = launches()
    found, expected = ours(x), theirs(x)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, x, grad), torch.autograd.grad(expected, x, grad))
    assert launches() - count == 2
    assert ctypes.c_long.in_dll(DRIVER, "last_stream").value == 77


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("case", CALLS)
def test_second_derivatives_and_f64_go_through_torch(case):
    def penalty_gradient(call, x):
        (slope,) = torch.autograd.grad(call(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    for dtype in (torch.float32, torch.float64):
        x = torch.randn(3, 4, 20, dtype=dtype, requires_grad=True)
        torch.testing.assert_close(*(penalty_gradient(call, x) for call in CALLS[case]))


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("case", CALLS)
def test_gradients_with_a_graph_work_under_saved_tensor_hooks(case):
    x = torch.randn(3, 4, 20, requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        torch.testing.assert_close(*(torch.autograd.grad(call(x).sum(), x, create_graph=True) for call in CALLS[case]))


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("case", CALLS)
def test_inference_runs_the_kernels(case):
    (ours, theirs), x = CALLS[case], torch.randn(3, 4, 20)
    ours(x)
    count = launches()
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(nt.swiglu(x, x + 1), F.silu(x) * (x + 1))
    assert launches() - count >= 2


@pytest.mark.usefixtures("on_gpu")
def test_a_kernel_that_fails_its_check_gives_way_to_torch(monkeypatch):
    monkeypatch.setenv("MODEL_MISCOMPILES", "1")
    x = torch.randn(99, dtype=torch.bfloat16)
    with pytest.warns(RuntimeWarning, match="nonlin_mish_bf16 gave .* where the CPU gives"):
        assert torch.equal(nt.mish(x), F.mish(x))


@pytest.mark.usefixtures("on_gpu")
def test_a_changing_parameter_stops_compiling(monkeypatch):
    monkeypatch.setattr(_cuda, "MOST_PARAMETER_SETS", 1)
    x = torch.randn(9)
    assert torch.equal(nt.leaky_relu(x, 0.5), F.leaky_relu(x, 0.5))
    with pytest.warns(RuntimeWarning, match="sets of parameters"):
        assert torch.equal(nt.leaky_relu(x, 0.25), F.leaky_relu(x, 0.25))


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_in_place_is_one_launch_and_copies_only_for_the_backward_pass(requires_grad):
    source = torch.randn(3, 20, requires_grad=requires_grad)
    nt.silu(source)
    x, count = source * 1, launches()
    with torch.profiler.profile() as profile:
        assert nt.silu(x, inplace=True) is x
    assert launches() - count == 1
    assert sum(event.name == "aten::copy_" for event in profile.events()) == requires_grad
    torch.testing.assert_close(x, F.silu(source))


def test_the_fast_path_launches_only_on_dense_inputs_that_lie_alike():
    on_host = {
        "describe_on_gpu": _direct.TORCH["describe"],
        "allocate_on_gpu": _direct.TORCH["allocate"],
        "current_stream": lambda device: 55,
    }
    launch, elsewhere = (
        _native.Direct(_direct.TORCH | on_host | {"current_gpu": lambda gpu=gpu: gpu}).launch for gpu in (-1, 1)
    )
    forward, backward = (_native.CudaKernel(REGLU, direction, 0, None, 0) for direction in (False, True))
    gate, value, grad = torch.randint(-9, 9, (3, 5, 7)).float()
    assert torch.equal(launch(forward, 1, gate, value)[0], gate.relu() * value)
    expected = [(gate > 0) * value * grad, gate.relu() * grad]
    torch.testing.assert_close(launch(backward, 2, gate, value, grad), expected, rtol=0, atol=0)
    assert ctypes.c_long.in_dll(DRIVER, "last_stream").value == 55
    for other in (value[:4], value.T.contiguous().T, value.double(), value.clone().requires_grad_(), 1.0):
        assert launch(forward, 1, gate, other) is None
    assert launch(forward, 1, gate[:, ::2], value[:, ::2]) is None
    assert elsewhere(forward, 1, gate, value) is None
