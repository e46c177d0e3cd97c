"""Telling weights that start at zero on purpose, as LoRA's do, from zeros that would never learn."""

from collections.abc import Container
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from .._flow import BETWEEN, Flow, Kind, Node, call_layer_by_layer, outside_inference_mode, record_gradients, tensors_of
from .._graph import Trial
from .geometry import geometry


def _with_signal(flow: Flow, zeros: Container[nn.Module | None]) -> set[Node]:
    """The nodes that the batch reaches without passing through zero weights."""
    reached: set[Node] = set()
    for node in flow:
        if node.layer not in zeros and (not node.inputs or not reached.isdisjoint(node.inputs)):
            reached.add(node)
    return reached


def _learning(
    model: nn.Module, layers: list[nn.Module], moved: list[nn.Module], /, *args: Any, **kwargs: Any
) -> list[nn.Module]:
    """Those of `layers` that get a gradient once the weights of `moved` are no longer zero, or where none can tell."""
    for layer in moved:
        nn.init.normal_(layer.get_parameter("weight"), std=geometry(layer).fan_in ** -0.5)
    record_gradients(model)
    outputs = [it for it in tensors_of(call_layer_by_layer(model, nullcontext(), *args, **kwargs)) if it.requires_grad]
    weights = [layer.get_parameter("weight") for layer in layers]
    if not outputs or any(weight.is_inference() for weight in weights):
        return layers
    try:
        gradients = torch.autograd.grad(outputs, weights, [torch.randn_like(it) for it in outputs], allow_unused=True)
    except RuntimeError as error:
        if "use_reentrant" not in str(error):
            raise
        return layers
    return [layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is None or gradient.any()]


def deliberate_zeros(model: nn.Module, batch: Any, flow: Flow, skipped: Container[nn.Module]) -> list[nn.Module]:
    """The layers with zero weights that the batch reaches, and that get a gradient."""
    layers = dict.fromkeys(node.layer for node in flow)
    zeros = {it for it in layers if it is not None and it not in skipped and not it.get_parameter("weight").any()}
    if not zeros:
        return []
    reached = _with_signal(flow, zeros)
    fed = {node.layer for node in flow if not node.inputs or node.inputs[0] in reached}
    # A branch that is added to a signal counts even if this batch gives it no gradient, as an idle expert's LoRA does.
    sums = [node for node in flow if node.kind is Kind.SUM and node in reached]
    added = {term.back_through(*BETWEEN)[0].layer for node in sums for term in node.inputs}
    candidates = [layer for layer in layers if layer in zeros and layer in fed]
    kept = [layer for layer in candidates if layer in added]
    # One zero may hide another's gradient for the first step, as a diffusion transformer's output layer does.
    while rest := [layer for layer in candidates if layer not in kept]:
        with outside_inference_mode():
            found = Trial(model, batch).run(partial(_learning, model, rest, kept))
        if not found:
            break
        kept += found
    return kept
