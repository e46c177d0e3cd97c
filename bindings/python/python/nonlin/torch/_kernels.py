"""The native side of each operator: check the tensors, lay them out densely, and give their addresses to Rust.

A function is given as its name, its parameters' names joined by commas, and their values, since those are types
that an operator's schema can hold.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nonlin import _native

from . import _cuda

DTYPES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}
FORWARD, BACKWARD, SECOND = range(3)

STORAGES = _native.Storages(Tensor, torch.UntypedStorage)
check_storage = STORAGES.check
# An alias whose memory stays, even if another thread assigns to the tensor's `.data`.
held: Callable[[Tensor], Tensor] = STORAGES.alias


def share_torch_threads() -> None:
    """Run large calls on torch's OpenMP threads, which would otherwise spin against a second pool."""
    # A look-up in torch's extension also searches the libraries that it links.
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if entry is not None and (address := ctypes.cast(entry, ctypes.c_void_p).value):
        _native.use_openmp(address)


@functools.lru_cache(maxsize=1024)
def function(name: str, gated: bool, keys: str = "", *values: float) -> _native.Function:
    return _native.Function(name, gated, dict(zip(keys.split(",") if keys else (), values, strict=True)))


def _check(name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {tuple(shape)}")
    if tensor.dtype != dtype:
        raise TypeError(f"{name} has dtype {tensor.dtype}, expected {dtype}")


def is_aligned(x: Tensor) -> bool:
    """False only for a tensor over a buffer or a mapped file, at an odd offset."""
    return not x.data_ptr() % x.itemsize


def is_dense(x: Tensor) -> bool:
    """Whether it fills its memory in row-major or channels-last order."""
    return x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)


def row_major(x: Tensor) -> Tensor:
    return x.contiguous() if is_aligned(x) else x.clone(memory_format=torch.contiguous_format)


def laid_out_as(model: Tensor, inputs: dict[str, Tensor]) -> list[Tensor]:
    """The inputs in the dense `model`'s memory order, copied only where theirs differs."""
    dense = []
    for name, tensor in inputs.items():
        _check(name, tensor, model.shape, model.dtype)
        same = tensor.stride() == model.stride() or (tensor.is_contiguous() and model.is_contiguous())
        dense.append(tensor if is_aligned(tensor) and same else torch.empty_like(model).copy_(tensor))
    return dense


def extent(x: Tensor) -> tuple[int, int, int]:
    return DTYPES[x.dtype], x.numel(), torch.get_num_threads()


def elementwise(native: _native.Function, pass_: int, count: int, inputs: dict[str, Tensor]) -> list[Tensor]:
    """Run a pass with `count` outputs, which take the first input's memory order."""
    first = next(iter(inputs.values()))
    outputs = [torch.empty_like(first) for _ in range(count)]
    tensors = laid_out_as(outputs[0], inputs) + outputs
    if first.numel():
        native.run(pass_, *extent(first), *[tensor.data_ptr() for tensor in tensors])
    return outputs


def elementwise_on_gpu(kernel: _native.CudaKernel, count: int, inputs: dict[str, Tensor]) -> list[Tensor]:
    """As `elementwise`. The halves of one tensor, as `chunk` gives them, are read where they lie."""
    first = next(iter(inputs.values()))
    outputs = [torch.empty_like(first) for _ in range(count)]
    pitch = None if "value" not in inputs or first.is_contiguous() else _cuda.row_pitch(first, inputs["value"])
    if pitch and first.numel() and outputs[0].is_contiguous() and is_aligned(first) and is_aligned(inputs["value"]):
        _check("value", inputs["value"], first.shape, first.dtype)
        grads = laid_out_as(outputs[0], {"grad": inputs["grad"]}) if "grad" in inputs else []
        addresses = [tensor.data_ptr() for tensor in (first, inputs["value"], *grads, *outputs)]
        kernel.launch_rows(_cuda.stream(first), first.numel() // first.shape[-1], first.shape[-1], pitch, addresses)
    else:
        tensors = laid_out_as(outputs[0], inputs) + outputs
        kernel.launch(_cuda.stream(first), first.numel(), [tensor.data_ptr() for tensor in tensors])
    return outputs


def _packed_order(x: Tensor, dim: int, layout: str) -> list[int] | None:
    """The axes from outermost to innermost, if moving `dim` last is needed or saves a copy."""
    if dim == x.dim() - 1:
        return None
    order = [axis for axis in range(x.dim()) if axis != dim] + [dim]
    return order if layout == "interleaved" or (not x.is_contiguous() and x.permute(order).is_contiguous()) else None


def halved(x: Tensor, dim: int) -> tuple[int, ...]:
    """The shape of one half of a packed tensor."""
    shape = list(x.shape)
    if not 0 <= dim < len(shape) or shape[dim] % 2:
        raise ValueError(f"x has shape {tuple(shape)}, expected an even size on axis {dim}")
    shape[dim] //= 2
    return tuple(shape)


def packed_output(x: Tensor, grad: Tensor | None, dim: int, layout: str) -> Tensor:
    half = halved(x, dim)
    shape = half if grad is None else x.shape
    order = _packed_order(x, dim, layout)
    return x.new_empty(shape) if order is None else torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)


def packed(
    native: _native.Function | _native.CudaKernel, x: Tensor, grad: Tensor | None, dim: int, layout: str
) -> Tensor:
    """A gate's values, or with `grad` the gradient of `x`."""
    out = packed_output(x, grad, dim, layout)
    if grad is not None:
        _check("grad", grad, halved(x, dim), x.dtype)
    if order := _packed_order(x, dim, layout):
        x, grad, dim = x.permute(order), None if grad is None else grad.permute(order), -1
    x, grad = row_major(x), None if grad is None else row_major(grad)
    dtype, length, threads = extent(x)
    if length:
        width = x.stride(dim) * x.size(dim) // 2
        if isinstance(native, _native.CudaKernel):
            addresses = [tensor.data_ptr() for tensor in (x, grad, out) if tensor is not None]
            native.launch_packed(_cuda.stream(x), length // (2 * width), width, addresses)
        else:
            grad_address = 0 if grad is None else grad.data_ptr()
            native.run_packed(dtype, length, width, layout, threads, x.data_ptr(), grad_address, out.data_ptr())
    return out


def swish_function(beta: Tensor, gated: bool) -> _native.Function:
    # Not cached: a learned value seldom comes twice.
    return _native.Function("swish", gated, {"beta": beta.item()})


def swish_backward(beta: Tensor, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
    """The gradients of the inputs before `grad`, then that of β."""
    native = swish_function(beta, "value" in inputs)
    dense = laid_out_as(torch.empty_like(next(iter(inputs.values()))), inputs)
    gradients = elementwise(native, BACKWARD, len(inputs) - 1, dict(zip(inputs, dense, strict=True)))
    addresses = [tensor.data_ptr() for tensor in dense]
    total = native.parameter_gradient("beta", *extent(dense[0]), *addresses) if dense[0].numel() else 0.0
    return *gradients, torch.full_like(beta, total, dtype=torch.float64).to(beta.dtype)


def learned_function(values: Tensor, name: str, keys: str) -> _native.Function:
    return _native.Function(name, False, dict(zip(keys.split(","), values.tolist(), strict=True)))


def learned_backward(x: Tensor, values: Tensor, grad: Tensor, name: str, keys: str) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and of the parameters."""
    native = learned_function(values, name, keys)
    x, grad = laid_out_as(torch.empty_like(x), {"x": x, "grad": grad})
    sums = [native.parameter_gradient(key, *extent(x), x.data_ptr(), grad.data_ptr()) for key in keys.split(",")]
    return elementwise(native, BACKWARD, 1, {"x": x, "grad": grad})[0], values.new_tensor(sums)


def check_slopes(x: Tensor, weight: Tensor, axis: int) -> None:
    channels = x.shape[axis] if 0 <= axis < x.dim() else 1
    if weight.dim() > 1 or (weight.numel() != 1 and weight.numel() != channels):
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}, expected 1 slope or one for each index of axis {axis}"
            f" of an input with shape {tuple(x.shape)}"
        )


def prelu(x: Tensor, weight: Tensor, grad: Tensor | None, axis: int) -> tuple[Tensor, ...]:
    """The values, or with `grad` the gradients of `x` and `weight`."""
    check_slopes(x, weight, axis)
    _check("weight", weight, weight.shape, x.dtype)
    out = torch.empty_like(x)
    slopes = row_major(weight)
    dense = laid_out_as(out, {"x": x} if grad is None else {"x": x, "grad": grad})
    sums = None if grad is None else weight.new_zeros(weight.shape, dtype=torch.float64)
    dtype, length, threads = extent(x)
    if length:
        # In any dense order, an axis's stride is the length of the runs that share a slope.
        inner = out.stride(axis) if slopes.numel() > 1 else 1
        arguments = dtype, length, slopes.numel(), inner, threads, dense[0].data_ptr(), slopes.data_ptr()
        _native.prelu_run(*arguments, 0 if grad is None else dense[1].data_ptr(), out.data_ptr())
        if sums is not None:
            _native.prelu_slope_gradient(*arguments, dense[1].data_ptr(), sums.data_ptr())
    return (out,) if sums is None else (out, sums.to(weight.dtype))
