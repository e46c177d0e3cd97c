"""The operators for the losses."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C._autograd import _get_current_graph_task_keep_graph, _top_saved_tensors_default_hooks

from . import _batching, _loss_kernels
from . import _output_formulas as formulas
from ._direct import holds_values, is_plain, is_watched
from ._dispatch import Operator, saved_copy
from ._kernels import DTYPES
from ._operators import pull_back
from ._output_operators import softmax
from ._precision import loss_dtype

_WITH_LABELS = frozenset({*DTYPES, torch.int64})


class _Loss:
    """A loss of logits, targets and some `weights`. It takes those tensors, its `options` and the reduction.

    The backward pass starts again from the logits, so a loss scale comes in before any rounding. A weight that is
    not given is None, which the registered operators take as an empty tensor. With `allows_edits`, the logits may be
    edited in place before the backward pass.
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
        allows_edits: bool,
    ) -> None:
        self.allows_edits = allows_edits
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
            copies_input=lambda *_: allows_edits,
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
        if is_watched():
            return self._by_operator(args)
        logits, others_need_grad = args[0], False
        if not holds_values(logits, DTYPES, False):
            return self._by_operator(args)
        for tensor in args[1 : self.count]:
            if tensor is not None:
                if not holds_values(tensor, _WITH_LABELS, False):
                    return self._by_operator(args)
                others_need_grad = others_need_grad or tensor.requires_grad
        if not ((others_need_grad or logits.requires_grad) and is_grad_enabled()):
            return self.kernel(None, *args)[0]
        if _top_saved_tensors_default_hooks(False) is not None:
            # A checkpoint's two passes must save the same tensors, and a mode may be watching the other.
            return self._by_operator(args)
        # Whether the logits' gradient, found now, could be scaled to give all that the backward pass returns.
        is_scalable = not others_need_grad and (
            logits.dtype != torch.float16 if args[-1] != "none" else self.allows_edits and logits.itemsize > 2
        )
        if self.allows_edits and not is_scalable:
            args = saved_copy(logits), *args[1:]
        loss: Tensor = _record((self, is_scalable, args[self.count :]), *args[: self.count])
        return loss

    def _by_operator(self, args: Sequence[Any]) -> Tensor:
        return self._forward(*self._tensors(args), *args[self.count :])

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
        if is_grad_enabled():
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
    """For plain tensors. The loss comes with its gradient where that is likely to serve, and to save a pass."""

    @staticmethod
    def forward(ctx: Any, call: tuple[_Loss, bool, tuple[Any, ...]], *tensors: Any) -> Tensor:
        loss, is_scalable, options = ctx.call = call
        is_early = is_scalable or (options[-1] != "none" and tensors[0].requires_grad)
        value, ctx.found = loss.kernel(1.0 if is_early else None, *tensors, *options)
        if is_early and options[-1] == "none":
            ctx.total = value.sum().item()
        ctx.save_for_backward(*tensors)
        return value

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Sequence[Any]:
        (grad,), (loss, is_scalable, options), early = grads, ctx.call, ctx.found
        if is_last_use := not _get_current_graph_task_keep_graph():
            ctx.found = None
        if is_grad_enabled():
            return None, *loss.derivative(grad, *ctx.saved_tensors, *options)
        is_direct, others = is_plain(grad), (None,) * (loss.count - 1)
        found, is_reduced = None, options[-1] != "none"
        if early is not None and is_direct:
            if is_reduced:
                found = early if is_last_use and grad.item() == 1 else None
            elif math.isfinite(ctx.total + grad.sum().item()):
                # Otherwise a product may be NaN in a row that is ignored, or whose loss is masked.
                found = torch.mul(early, grad.unsqueeze(1), out=early if is_last_use else None)
        if found is not None and is_scalable:
            return None, found, *others
        try:
            tensors = ctx.saved_tensors
        except RuntimeError:
            if early is None or not is_scalable:
                raise
            # They have been edited. Scaling costs one more rounding, where a copy would cost every call a pass.
            return None, early * (grad if is_reduced else grad.unsqueeze(1)), *others
        if found is None and is_direct:
            found = loss.gradient(grad, *tensors, *options)
        if found is not None and not any(ctx.needs_input_grad[2:]):
            return None, found, *others
        return None, *loss.derivative(grad, *tensors, *options, found=found)


_record: Any = _Eager.apply  # type: ignore[attr-defined]


def _finite(x: Tensor) -> Tensor:
    """Where a logit is infinite its target gets no gradient, which would reach a masked teacher as NaN."""
    return x.nan_to_num(math.nan, 0, 0)


def _class_target_gradient(
    grad: Tensor, logits: Tensor, targets: Tensor, weight: Tensor | None, _: int, smoothing: float, reduction: str
) -> Tensor:
    rows = math.prod(_loss_kernels.row_shape(logits.shape)) if reduction == "mean" else 1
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
    _loss_kernels.row_shape,
    allows_edits=True,
)
binary_cross_entropy = _Loss(
    "binary_cross_entropy",
    ["weight", "pos_weight"],
    "",
    _loss_kernels.binary_cross_entropy,
    formulas.binary_cross_entropy,
    _binary_target_gradient,
    tuple,
    allows_edits=False,
)
