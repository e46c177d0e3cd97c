"""The feed-forward block as a function with autograd, and as registered operators for the compiler."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _disabled_torch_function_impl
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter
from torch.nn import functional as F
from torch.utils.flop_counter import register_flop_formula

from nonlin._shapes import MATRICES, check_block, check_tokens

from . import _block_kernels as kernels
from ._block_kernels import Matrices
from ._calls import flattened, forward, gated, native_function
from ._direct import direct_feed_forward, is_plain
from ._dispatch import lacks_kernel, saved_copy

_TENSORS = "Tensor x, Tensor up, Tensor down, Tensor? gate, Tensor? up_bias, Tensor? gate_bias, Tensor? down_bias"
_FUNCTION = "str name, str keys, float[] values"
# `x` and the matrices.
_COUNT = 1 + len(MATRICES)


def _composed(x: Tensor, matrices: Matrices, name: str, parameters: dict[str, Any]) -> Tensor:
    """The block from torch's linears, which take every device, type and transform."""
    if isinstance(x, Tensor) and x.dtype == torch.float16 and x.is_cpu and not torch.is_autocast_enabled("cpu"):
        # As in the kernel, a hidden value may be past float16's range.
        return _composed(x.float(), matrices, name, parameters).half()
    up, down, gate, up_bias, gate_bias, down_bias = (None if it is None else it.to(x.dtype) for it in matrices)
    assert up is not None and down is not None
    hidden = F.linear(x, up, up_bias)
    if gate is None:
        return F.linear(forward(name, hidden, **parameters), down, down_bias)
    return F.linear(gated(name, F.linear(x, gate, gate_bias), hidden, **parameters), down, down_bias)


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    x, *matrices, saves = args[: _COUNT + 1]
    saved = kernels.new_saved(x, matrices) if saves else None
    return kernels.forward(x, matrices, saved, *args[_COUNT + 1 :]), x.new_empty(0) if saved is None else saved


def _forward_fake(*args: Any) -> tuple[Tensor, Tensor]:
    x, *matrices, saves = args[: _COUNT + 1]
    return kernels.new_output(x, matrices), kernels.new_saved(x, matrices) if saves else x.new_empty(0)


def _backward(x: Tensor, *args: Any) -> list[Tensor]:
    return kernels.backward(x, args[: _COUNT - 1], *args[_COUNT - 1 :])


def _keep(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_COUNT], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.saves, *ctx.function = inputs[_COUNT:]


def _pull_back(ctx: Any, grad: Tensor, inputs: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Tensor]:
    """Gradients that can be differentiated or batched in turn."""
    name, keys, values = ctx.function
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, an input that is used twice, or that `x` came from, gets only this use's gradient.
        x, *matrices = views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        assert x is not None
        y = _composed(x, matrices, name, dict(zip(keys.split(","), values, strict=False)))
    sources: list[Any] = [view for view, want in zip(views, wanted, strict=True) if want]
    return torch.autograd.grad(y, sources, grad, create_graph=create_graph)


def _derivative(ctx: Any, grad: Tensor | None, _: Any = None) -> tuple[Tensor | None, ...]:
    *inputs, saved = ctx.saved_tensors
    wanted = [want and grad is not None for want in ctx.needs_input_grad[:_COUNT]]
    gradients: Sequence[Tensor]
    if grad is None:
        gradients = ()
    elif torch.is_grad_enabled() or not ctx.saves or _is_batched(grad):
        gradients = _pull_back(ctx, grad, inputs, wanted)
    else:
        gradients = (_backward if is_plain(grad) else _backward_operator)(*inputs, saved, grad, wanted, *ctx.function)
    return *kernels.spread(gradients, wanted), None, None, None, None


def _is_batched(grad: Tensor) -> bool:
    return _are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(grad)


_operator = torch.library.custom_op(
    "nonlin::feed_forward",
    _forward,
    mutates_args=(),
    device_types="cpu",
    schema=f"({_TENSORS}, bool saves, {_FUNCTION}) -> (Tensor, Tensor)",
)
_operator.register_fake(_forward_fake)
_operator.register_autograd(_derivative, setup_context=_keep)
_backward_operator = torch.library.custom_op(
    "nonlin::feed_forward_backward",
    _backward,
    mutates_args=(),
    device_types="cpu",
    schema=f"({_TENSORS}, Tensor saved, Tensor grad, bool[] wanted, {_FUNCTION}) -> Tensor[]",
)
_backward_operator.register_fake(lambda x, *args: kernels.new_gradients(x, args[: _COUNT - 1], args[_COUNT + 1]))


def _flops(x: torch.Size, *weights: torch.Size | None) -> int:
    return 2 * math.prod(x[:-1]) * sum(math.prod(shape) for shape in weights if shape is not None)


def _backward_flops(
    x: torch.Size, up: torch.Size, down: torch.Size, gate: torch.Size | None, *args: Any, **_: Any
) -> int:
    wants_x, *wants_weights = args[5][:4]
    gradients = [shape for shape, want in zip((up, down, gate), wants_weights, strict=True) if want]
    return _flops(x, down, *gradients, *((up, gate) if wants_x else ()))


register_flop_formula(torch.ops.nonlin.feed_forward)(lambda x, *args, **_: _flops(x, *args[:3]))
register_flop_formula(torch.ops.nonlin.feed_forward_backward)(_backward_flops)


class _Recorded(torch.autograd.Function):
    """The operator's autograd node without the dispatcher, which costs more than a small block."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        output = _forward(*args)
        _keep(ctx, args, output)
        return output

    backward = staticmethod(_derivative)


def feed_forward(
    name: str,
    x: Tensor,
    *,
    up: Tensor,
    down: Tensor,
    gate: Tensor | None = None,
    up_bias: Tensor | None = None,
    gate_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    **parameters: Any,
) -> Tensor:
    """`down(act(up x))`, or `down(act(gate x) * up x)` if there is a `gate`, in the type of `x`.

    Weights are [out, in] and are read where they lie, so `w.T` and the chunks of a fused matrix cost no copy. For the
    backward pass it saves only `x` and the pre-activations.
    """
    matrices: Matrices = up, down, gate, up_bias, gate_bias, down_bias
    is_learned = bool(parameters) and any(isinstance(value, Tensor) for value in parameters.values())
    if not (is_dynamo_compiling() or is_learned or torch.is_autocast_enabled("cpu")):
        direct: Tensor | None = direct_feed_forward(native_function(name, gate is not None, parameters), x, matrices)
        if direct is not None:
            return direct
    tensors = [x, *(matrix for matrix in matrices if matrix is not None)]
    if any(isinstance(tensor, torch.fx.Proxy) for tensor in tensors):
        return _composed(x, matrices, name, parameters)
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"feed_forward got {found}, expected floating-point tensors")
    check_block(matrices)
    are_plain = all(map(is_plain, tensors))
    if (
        any(tensor.dtype == torch.float64 for tensor in tensors)
        or is_learned
        or not (are_plain or _suits_operator(tensors))
    ):
        return _composed(x, matrices, name, parameters)
    check_tokens(x.shape, up.shape[1])
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        x, matrices = x.to(dtype), [None if matrix is None else matrix.to(dtype) for matrix in matrices]
    function = name, *flattened(parameters)
    saves = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if are_plain and not saves:
        return kernels.forward(x, matrices, None, *function)
    if saves and not (up.requires_grad or (gate is not None and gate.requires_grad)):
        # A frozen linear does not keep its input, so the caller may go on to `x += block(x)`.
        x = saved_copy(x)
    y: Tensor = (_Recorded.apply if are_plain else _operator)(x, *matrices, saves, *function)[0]
    return y


def _has_own_functions(tensor: Tensor) -> bool:
    """Such a subclass may give `F.linear` another meaning, as quantised weights do."""
    kind = type(tensor)
    return kind not in (Tensor, Parameter) and kind.__torch_function__ is not _disabled_torch_function_impl


def _suits_operator(tensors: Sequence[Tensor]) -> bool:
    """It has no rules for `torch.func` or for forward mode."""
    if any(map(lacks_kernel, tensors)) or any(map(_has_own_functions, tensors)) or _are_functorch_transforms_active():
        return False
    return is_compiling() or forward_ad._current_level < 0
