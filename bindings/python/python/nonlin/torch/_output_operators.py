"""The operators for softmax and the losses."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from nonlin import _native

from . import _batching, _loss_kernels
from . import _output_formulas as formulas
from ._direct import is_plain
from ._dispatch import Operator
from ._kernels import DTYPES, extent, laid_out_as
from ._operators import pull_back
from ._precision import loss_dtype

_WITH_LABELS = frozenset({*DTYPES, torch.int64})


def _softmax_kernel(x: Tensor, grad: Tensor | None, dim: int, form: tuple[bool, bool]) -> Tensor:
    out = torch.empty_like(x)
    dense = laid_out_as(out, {"x": x} if grad is None else {"y": x, "grad": grad})
    if x.numel():
        addresses = dense[0].data_ptr(), 0 if grad is None else dense[1].data_ptr(), out.data_ptr()
        _native.softmax_run(extent(x), (out.shape[dim], out.stride(dim)), form, addresses)
    return out


def _softmax_derivative(grad: Tensor, y: Tensor, dim: int, log: bool, zeros_if_masked: bool) -> tuple[Tensor]:
    if log and zeros_if_masked:
        # Such a row is constant, but the formula would pass its gradient through.
        grad = grad.masked_fill(y.isneginf().all(dim, keepdim=True), 0)
    # With gradients on, this may be differentiated in turn.
    return ((formulas.softmax_backward if torch.is_grad_enabled() else softmax_backward)(y, grad, dim, log),)


softmax_backward: Operator[Tensor] = Operator(
    "softmax_backward(Tensor y, Tensor grad, int dim, bool log) -> Tensor",
    kernel=lambda y, grad, dim, log: _softmax_kernel(y, grad, dim, (log, False)),
    fake=lambda y, *_: torch.empty_like(y),
    batched=_batching.along_axis,
    equivalent=formulas.softmax_backward,
)
softmax: Operator[Tensor] = Operator(
    "softmax(Tensor x, int dim, bool log, bool zeros_if_masked) -> Tensor",
    kernel=lambda x, dim, *form: _softmax_kernel(x, None, dim, form),
    fake=lambda x, *_: torch.empty_like(x),
    batched=_batching.along_axis,
    derivative=_softmax_derivative,
    equivalent=formulas.softmax,
    saves_output=True,
)


class _Loss:
    """A loss of logits, targets and some `weights`. It takes those tensors, its `options` and the reduction.

    The backward pass starts again from the logits, so a loss scale comes in before any rounding. A weight that is
    not given is None, which the registered operators take as an empty tensor.
    """

    def __init__(
        self,
        name: str,
        weights: Sequence[str],
        options: str,
        kernel: Callable[..., tuple[Tensor, Any]],
        formula: Callable[..., Tensor],
        unreduced_shape: Callable[[torch.Size], Sequence[int]],
    ) -> None:
        self.count, self.kernel, self.formula = 2 + len(weights), kernel, formula
        tensors = "".join(f"Tensor {tensor}, " for tensor in ("logits", "targets", *weights))

        def fake(logits: Tensor, targets: Tensor, *rest: Any) -> Tensor:
            shape = unreduced_shape(logits.shape) if rest[-1] == "none" else ()
            return logits.new_empty(shape, dtype=loss_dtype(logits, targets))

        def from_operator(call: Callable[..., Any], has_grad: bool = False) -> Callable[..., Any]:
            def adapted(*args: Any) -> Any:
                given = [weight if weight.numel() else None for weight in args[2 : self.count]]
                return call(
                    *args[self.count : self.count + has_grad], *args[:2], *given, *args[self.count + has_grad :]
                )

            return adapted

        self._forward: Operator[Tensor] = Operator(
            f"{name}({tensors}{options}str reduction) -> Tensor",
            kernel=from_operator(lambda *args: kernel(None, *args)[0]),
            fake=fake,
            batched=_batching.one_by_one,
            derivative=lambda grad, *args: from_operator(lambda *given: self.derivative(grad, *given))(*args),
            equivalent=from_operator(formula),
            later_dtypes=_WITH_LABELS,
        )
        self._backward: Operator[Tensor] = Operator(
            f"{name}_backward({tensors}Tensor grad, {options}str reduction) -> Tensor",
            kernel=from_operator(self.gradient, has_grad=True),
            fake=lambda logits, *_: logits.new_empty(logits.shape),
            batched=_batching.one_by_one,
            equivalent=from_operator(lambda grad, *args: self._pulled_back([0], grad, args)[0], has_grad=True),
            later_dtypes=_WITH_LABELS,
        )

    def __call__(self, *args: Any) -> Tensor:
        needs_grad = False
        for tensor in args[: self.count]:
            if tensor is not None:
                if not is_plain(tensor, _WITH_LABELS):
                    return self._forward(*self._tensors(args), *args[self.count :])
                needs_grad = needs_grad or tensor.requires_grad
        if needs_grad and torch.is_grad_enabled():
            return cast(Tensor, _Eager.apply(self, *args))
        return self.kernel(None, *args)[0]

    def _tensors(self, args: Sequence[Any]) -> list[Tensor]:
        return [torch.empty(0, device=args[0].device) if each is None else each for each in args[: self.count]]

    def gradient(self, grad: Tensor, *args: Any) -> Tensor:
        gradient: Tensor = self.kernel(grad if args[-1] == "none" else grad.item(), *args)[1]
        return gradient

    def _pulled_back(self, wanted: Sequence[int], grad: Tensor, args: Sequence[Any]) -> dict[int, Tensor]:
        """The gradients of the arguments with these numbers, from the formula."""

        def loss(*tensors: Tensor) -> Tensor:
            return self.formula(*(dict(enumerate(args)) | dict(zip(wanted, tensors, strict=True))).values())

        return dict(zip(wanted, pull_back(loss, [args[index] for index in wanted], grad, ()), strict=True))

    def derivative(self, grad: Tensor, *args: Any, found: Tensor | None = None) -> list[Tensor | None]:
        """Each tensor's gradient. That of the logits may have been `found` already."""
        wanted = [index for index in range(1, self.count) if args[index] is not None and args[index].requires_grad]
        if torch.is_grad_enabled():
            # These may be differentiated in turn.
            gradients = self._pulled_back([0, *wanted], grad, args)
        else:
            gradients = self._pulled_back(wanted, grad, args) if wanted else {}
            if found is None:
                found = self._backward(*self._tensors(args), grad, *args[self.count :])
            gradients[0] = found
        return [gradients.get(index) for index in range(self.count)]


class _Eager(torch.autograd.Function):
    """For plain tensors. It finds the gradient along with a reduced loss, which serves if that is the whole objective."""

    @staticmethod
    def forward(ctx: Any, loss: _Loss, *args: Any) -> Tensor:
        value, gradient = loss.kernel(1.0 if args[-1] != "none" and ctx.needs_input_grad[1] else None, *args)
        ctx.loss, ctx.options = loss, args[loss.count :]
        ctx.save_for_backward(gradient, *args[: loss.count])
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Sequence[Any]:
        (found, *tensors), loss, options = ctx.saved_tensors, ctx.loss, ctx.options
        if torch.is_grad_enabled() or not is_plain(grad):
            found = None
        elif found is None or torch._C._autograd._get_current_graph_task_keep_graph() or grad.item() != 1:
            found = loss.gradient(grad, *tensors, *options)
        return None, *loss.derivative(grad, *tensors, *options, found=found), *[None] * len(options)


cross_entropy = _Loss(
    "cross_entropy",
    ["weight"],
    "int ignored, float smoothing, ",
    _loss_kernels.cross_entropy,
    formulas.cross_entropy,
    lambda shape: shape[:1] + shape[2:],
)
binary_cross_entropy = _Loss(
    "binary_cross_entropy",
    ["weight", "pos_weight"],
    "",
    _loss_kernels.binary_cross_entropy,
    formulas.binary_cross_entropy,
    tuple,
)
