"""The CUDA kernels: loading and checking each once, and the stream that it runs on."""

import collections
import contextlib
import ctypes
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from nonlin import _native

DTYPES = {torch.float32: 0, torch.bfloat16: 2, torch.float16: 3}
# Parameters are compiled in, so one that changes at every step must not compile for ever.
MOST_PARAMETER_SETS = 16

Passes = tuple[_native.CudaKernel, _native.CudaKernel]
_loaded: dict[tuple[object, ...], Passes | None] = {}
_parameter_sets: dict[str, set[tuple[object, ...]]] = collections.defaultdict(set)


def is_on_gpu(x: Tensor) -> bool:
    return x.is_cuda


def stream(x: Tensor) -> int:
    return torch._C._cuda_getCurrentRawStream(x.get_device())


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


@functools.cache
def load_compiler() -> None:
    """Chooses the NVRTC that torch ships. A stub of torch's links it, after which it is found by its name."""
    if torch.version.cuda:
        _native.use_nvrtc_of(int(torch.version.cuda.partition(".")[0]))
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libcaffe2_nvrtc.so"))


def passes(x: Tensor, gated: bool, layout: str | None, name: str, keys: str, values: Sequence[float]) -> Passes | None:
    """The forward and backward kernels for tensors like `x`, or None if torch's operations have to run."""
    key = (name, gated, layout, keys, *values, x.dtype, x.get_device())
    if key in _loaded:
        return _loaded[key]
    # The check waits for the device, which a capture forbids. ROCm's tensors also say that they are CUDA's.
    if x.dtype not in DTYPES or _is_capturing() or torch.version.hip:
        return None
    function = _native.Function(name, gated, dict(zip(keys.split(",") if keys else (), values, strict=True)))
    seen = _parameter_sets[name]
    if (keys, *values) not in seen and len(seen) >= MOST_PARAMETER_SETS:
        _warn(name, f"it has been given more than {MOST_PARAMETER_SETS} sets of parameters")
        return None
    seen.add((keys, *values))
    load_compiler()
    try:
        forward = _native.CudaKernel(function, False, DTYPES[x.dtype], layout, max(x.get_device(), 0))
        _loaded[key] = forward, _native.CudaKernel(function, True, DTYPES[x.dtype], layout, max(x.get_device(), 0))
    except RuntimeError as error:
        _loaded[key] = None
        _warn(name, str(error))
    return _loaded[key]


def _warn(name: str, reason: str) -> None:
    warnings.warn(f"nonlin runs {name} on CUDA through torch's own operations: {reason}", RuntimeWarning, stacklevel=2)


def row_pitch(gate: Tensor, value: Tensor) -> int | None:
    """How far apart the rows lie, if these are like the halves of a contiguous tensor."""
    if gate.dim() < 2 or gate.stride() != value.stride() or gate.stride(-1) != 1:
        return None
    pitch = span = gate.stride(-2)
    for size, stride in zip(gate.shape[-2::-1], gate.stride()[-2::-1], strict=True):
        if size > 1 and stride != span:
            return None
        span *= size
    return pitch if pitch > gate.shape[-1] else None
