"""The operators for the losses."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _batching, _loss_kernels
from . import _output_formulas as formulas
from ._direct import is_plain
from ._dispatch import Operator
from ._kernels import DTYPES
from ._operators import pull_back
from ._output_operators import softmax
from ._precision import loss_dtype

_WITH_LABELS = frozenset({*DTYPES, torch.int64})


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
        target_gradient: Callable[..., Tensor],
        unreduced_shape: Callable[[torch.Size], Sequence[int]],
    ) -> None:
        self.count, self.kernel, self.formula, self.target_gradient = 2 + len(weights), kernel, formula, target_gradient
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
            return cast(Tensor, _record(self, *args))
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
            gradients = {0: self._backward(*self._tensors(args), grad, *args[self.count :]) if found is None else found}
            if wanted == [1]:
                gradients[1] = self.target_gradient(grad, *args)
            elif wanted:
                # Unless it is recorded, a pull-back cannot run under saved-tensor hooks.
                with torch.enable_grad():
                    gradients |= {index: each.detach() for index, each in self._pulled_back(wanted, grad, args).items()}
        return [gradients.get(index) for index in range(self.count)]


class _Eager(torch.autograd.function._SingleLevelFunction):
    """For plain tensors. A reduced loss comes with its gradient, which serves if the loss is the whole objective."""

    @staticmethod
    def forward(ctx: Any, loss: _Loss, *args: Any) -> Tensor:
        value, gradient = loss.kernel(1.0 if args[-1] != "none" and ctx.needs_input_grad[1] else None, *args)
        ctx.loss, ctx.options = loss, args[loss.count :]
        ctx.save_for_backward(gradient, *args[: loss.count])
        return value

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Sequence[Any]:
        (grad,), (found, *tensors), loss, options = grads, ctx.saved_tensors, ctx.loss, ctx.options
        if torch.is_grad_enabled() or not is_plain(grad):
            found = None
        elif found is None or torch._C._autograd._get_current_graph_task_keep_graph() or grad.item() != 1:
            found = loss.gradient(grad, *tensors, *options)
        if found is not None and not any(ctx.needs_input_grad[2:]):
            return None, found, *[None] * (loss.count - 1 + len(options))
        return None, *loss.derivative(grad, *tensors, *options, found=found), *[None] * len(options)


_record: Any = _Eager.apply  # type: ignore[attr-defined]


def _finite(x: Tensor) -> Tensor:
    """Where a logit is infinite its target gets no gradient, which would reach a masked teacher as NaN."""
    return x.nan_to_num(math.nan, 0, 0)


def _class_target_gradient(
    grad: Tensor, logits: Tensor, targets: Tensor, weight: Tensor | None, _: int, smoothing: float, reduction: str
) -> Tensor:
    rows = math.prod(logits.shape[:1] + logits.shape[2:]) if reduction == "mean" else 1
    factor = (grad.unsqueeze(1) if reduction == "none" else grad) * (smoothing - 1) / rows
    factor = factor if weight is None else factor * formulas.along_classes(weight.to(grad.dtype), logits)
    return _finite(softmax(logits.to(grad.dtype), 1, True, True)).mul_(factor)


def _binary_target_gradient(
    grad: Tensor, logits: Tensor, targets: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    x, factor = logits.to(grad.dtype), grad / (-logits.numel() if reduction == "mean" else -1)
    slope = _finite(x)
    if pos_weight is not None:
        slope = slope.addcmul(_finite(formulas.surprise_at(x)), 1 - pos_weight.to(x.dtype))
    return slope * (factor if weight is None else factor * weight.to(x.dtype))


cross_entropy = _Loss(
    "cross_entropy",
    ["weight"],
    "int ignored, float smoothing, ",
    _loss_kernels.cross_entropy,
    formulas.cross_entropy,
    _class_target_gradient,
    lambda shape: shape[:1] + shape[2:],
)
binary_cross_entropy = _Loss(
    "binary_cross_entropy",
    ["weight", "pos_weight"],
    "",
    _loss_kernels.binary_cross_entropy,
    formulas.binary_cross_entropy,
    _binary_target_gradient,
    tuple,
)
