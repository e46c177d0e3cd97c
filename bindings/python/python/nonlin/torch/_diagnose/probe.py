"""Running one batch forward and backward."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from .._flow import tensors_of
from .._graph import copy_tensors, unguarded
from .calls import Recorder
from .collector import Collector
from .masks import counted
from .tensors import is_finite


def _arguments(model: nn.Module, batch: Any, has_target: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The part of a batch that is the model's input. The rest is for the loss."""
    if not isinstance(batch, Mapping | tuple | list):
        return (batch,), {}
    parameters = inspect.signature(model.forward).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    if isinstance(batch, Mapping):
        taken = {key: batch[key] for key in batch if key in parameters or inspect.Parameter.VAR_KEYWORD in kinds}
        return ((), taken) if taken else ((batch,), {})
    places = [it for it in parameters.values() if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    required = sum(it.default is it.empty for it in places)
    most = len(batch) if inspect.Parameter.VAR_POSITIONAL in kinds else len(places)
    return tuple(batch[: min(most, max(required, len(batch) - has_target, 1))]), {}


def _random_gradient(output: Tensor, recorder: Recorder, generator: torch.Generator) -> Tensor:
    """Uniform, which is the quickest to draw, with variance 1. Padding gets none."""
    gradient = torch.empty(output.shape, device="cpu").uniform_(-(3**0.5), 3**0.5, generator=generator)
    mask = recorder.runs.last_mask
    if mask is not None and output.dim() > 2 and output.shape[:2] == mask.shape:
        gradient[~mask] = 0
    return gradient.to(output)


def _checked(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(f"loss returned a {type(loss).__name__}, expected a tensor with one element")
    if loss.numel() != 1:
        raise ValueError(f"loss returned a tensor of shape {tuple(loss.shape)}, expected one element")
    return loss


def _target(loss: Callable[[Any, Any], Tensor], batch: Any) -> Any:
    """torch's own losses take the labels, and any other takes the whole batch."""
    is_torchs = (getattr(loss, "__module__", None) or "").startswith(("torch.nn.", "torch._C."))
    return batch[-1] if is_torchs and isinstance(batch, tuple | list) else batch


def _has_custom_backward(ends: list[Tensor]) -> bool:
    pending = [end.grad_fn for end in ends]
    seen = set(pending)
    while pending:
        if isinstance(node := pending.pop(), BackwardCFunction):
            return True
        for earlier, _ in node.next_functions if node else ():
            if earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return False


def probe(
    collector: Collector,
    recorder: Recorder,
    loss: Callable[[Any, Any], Tensor] | None,
    generator: torch.Generator,
    batch: Any,
) -> None:
    args, kwargs = _arguments(collector.model, batch, loss is not None)
    if loss is not None or type(batch) is not Tensor:
        # The model may work in place on an input that the loss reads, or that came from inference mode.
        args, kwargs = copy_tensors((args, kwargs))
    recorder.runs.edges = edges = list[GradientEdge]()
    recorder.runs.last_mask = None
    recorder.batch_mask = counted(batch.get("attention_mask")) if isinstance(batch, Mapping) else None
    with recorder:
        output = collector.model(*args, **kwargs)
        ends = tensors_of(output) if loss is None else [_checked(loss(output, _target(loss, batch)))]
        with DisableTorchFunction():
            # The logarithm of a negative number has a finite gradient, so no site would show it.
            if loss is not None and not is_finite(ends[0]):
                recorder.note_non_finite_loss(output)
            ends = [end for end in ends if end.requires_grad]
            recorder.runs.edges = None
            if not (ends and edges):
                return
            seeds = None if loss else [_random_gradient(end, recorder, generator) for end in ends]
            # Asking for these alone leaves out the weights' gradients, which are half of the work.
            backward = partial(torch.autograd.grad, ends, edges, seeds, allow_unused=True)
            try:
                # Torch's own backward formulas write to no weight.
                backward() if recorder.has_gradient_hooks or _has_custom_backward(ends) else unguarded(backward)
            except RuntimeError as error:
                if "use_reentrant" not in str(error):
                    raise
                collector.gathered.note("gradients behind a reentrant checkpoint; pass use_reentrant=False to see them")
