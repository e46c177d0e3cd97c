"""Where nonlin is faster than torch. These are fixed rules, so that runs and ranks agree."""

import sys

import torch
from torch import Tensor
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling

from nonlin import _native

from .._checkpoints import is_checkpointed
from .._direct import is_plain
from .._kernels import is_dense
from .install import Refusal

# torch runs these at the speed of memory already.
MEMORY_BOUND = frozenset({"identity", "relu", "relu6", "leaky_relu", "hard_sigmoid", "hard_swish"})
# torch differentiates these from their output, which the next layer keeps anyway.
_CHEAP_BACKWARD = frozenset({"sigmoid", "tanh"})
# Below these, the cost of a call outweighs what the kernel saves.
_MIN_ELEMENTS = 1 << 14
_MIN_ELEMENTS_WITH_GRAD = 1 << 18
_MIN_TOKENS_WITH_GRAD = 8
_MIN_WEIGHTS_WITH_GRAD = 1 << 21
# With no time to save in the activation, only large products gain.
_MIN_WEIGHTS_IF_MEMORY_BOUND = 1 << 18
# torch's matrix products use these instructions, and nonlin's do not.
_MATRIX_UNITS = {torch.bfloat16: ("amx_bf16", "bf16", "sve_bf16"), torch.float16: ("amx_fp16",)}

VECTORISED = _native.isa() != "portable"
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def block_dtypes(features: dict[str, object]) -> tuple[torch.dtype, ...]:
    return tuple(dtype for dtype in _DTYPES if not any(map(features.get, _MATRIX_UNITS.get(dtype, ()))))


BLOCK_DTYPES = block_dtypes(dict(torch.cpu.get_capabilities()))


def activation_gains(name: str, inplace: bool, x: Tensor) -> bool:
    # The compiler does better by fusing the original with its neighbours. Size comes early, to keep small calls cheap.
    if is_dynamo_compiling() or _is_tracing() or type(x) is not Tensor or x.numel() < _MIN_ELEMENTS:
        return False
    if not is_plain(x, _DTYPES):
        return False
    # In place, nonlin would have to copy the input for the backward pass.
    differentiated = x.requires_grad and torch.is_grad_enabled()
    if differentiated and (inplace or name in _CHEAP_BACKWARD or x.numel() < _MIN_ELEMENTS_WITH_GRAD):
        return False
    return is_dense(x) and not is_checkpointed()


def fewest_tokens(name: str, weights: int) -> tuple[int, int] | None:
    """From how many tokens a block with this many weights gains, without and with gradients. None if it never does."""
    if not weights or (name in MEMORY_BOUND and weights < _MIN_WEIGHTS_IF_MEMORY_BOUND):
        return None
    return 1, _MIN_TOKENS_WITH_GRAD if weights >= _MIN_WEIGHTS_WITH_GRAD else sys.maxsize


def dtype_gains(dtype: torch.dtype) -> bool:
    # Under autocast torch keeps its 16-bit copies of the weights from call to call.
    return VECTORISED and dtype in BLOCK_DTYPES and not torch.is_autocast_enabled("cpu")


def check_vectorised() -> None:
    if not VECTORISED:
        raise Refusal("nonlin's portable code is not faster than torch")
