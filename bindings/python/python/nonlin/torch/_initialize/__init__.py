"""`initialize`: weights that suit each layer's activation, rescaled on real data."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nonlin._text import printable

from .._flow import Kind, Node, call_layer_by_layer, check_materialised, is_offloaded, watch
from .._graph import Trial
from .._patch import _check_model
from .adapters import adapter_layers
from .eligible import left_alone
from .plan import Plan, make_plan
from .report import InitializedLayer, InitializeReport
from .rescale import Rescaler, root_mean_square
from .weights import draw, own_parameters
from .zeros import deliberate_zeros

__all__ = ["InitializeReport", "initialize"]


def _check_settable(model: nn.Module) -> None:
    _check_model(model)
    if is_offloaded(model):
        raise ValueError("the model's weights are offloaded, so they cannot be set; expected a model that is in memory")
    check_materialised(model)
    if any(isinstance(it, DistributedDataParallel) and it.process_group.size() > 1 for it in model.modules()):
        raise ValueError("each rank would get different weights; expected the model before DistributedDataParallel")


def _apply(model: nn.Module, batch: Any, plan: Plan, names: dict[nn.Module, str]) -> None:
    for layer, setting in plan.settings.items():
        draw(layer, setting)
    for normaliser, gain in plan.largest_gains.items():
        normaliser.get_parameter("weight").clamp_(-gain, gain)
    rescaler = Rescaler(plan.settings, names)
    weights = [layer.get_parameter("weight") for layer in plan.settings]
    Trial(model, batch, exempt=weights).run(partial(call_layer_by_layer, model, rescaler))
    rescaler.check_signal()


def _report(plan: Plan, skipped: dict[nn.Module, str], names: dict[nn.Module, str]) -> InitializeReport:
    layers = {
        names[layer]: InitializedLayer(
            setting.role, setting.scheme, root_mean_square(layer.get_parameter("weight")), setting.mirrored
        )
        for layer, setting in plan.settings.items()
    }
    gains = {names[module]: root_mean_square(module.get_parameter("weight")) for module in plan.largest_gains}
    cautions = plan.cautions if layers else ["no linear or convolution layer could be set"]
    return InitializeReport(layers, gains, {names[module]: reason for module, reason in skipped.items()}, cautions)


def initialize(model: nn.Module, batch: Any) -> InitializeReport:
    """Replace the weights of `model`'s linear and convolution layers, to suit their activations and `batch`.

    It is for training from scratch: freeze any part that is pretrained. Frozen layers, their adapters and deliberate
    zeros are left alone, and nothing changes if the call raises. `batch` is the model's input: a tensor, a tuple of
    arguments or a dict of keyword arguments. The model runs in the mode that it is in.
    """
    _check_settable(model)
    names = {module: name for name, module in model.named_modules()}
    sizes: dict[Node, float] = {}

    def note_size(node: Node, tensor: Tensor) -> None:
        # No layer lies before these, so new weights will not change them.
        if not node.depth and node.kind is not Kind.OTHER and tensor.is_floating_point():
            sizes[node] = root_mean_square(tensor)

    with torch.no_grad():
        flow = watch(model, batch, note_size)
        skipped = left_alone(model, flow)
        zeros = deliberate_zeros(model, batch, flow, skipped)
        skipped |= dict.fromkeys(zeros, "starts at zero on purpose")
        for layer in adapter_layers(flow, zeros):
            skipped.setdefault(layer, "an adapter: its branch is added to a frozen layer's output")
        plan = make_plan(flow, sizes, skipped, names)
        changed = [tensor for module in (*plan.settings, *plan.largest_gains) for tensor in own_parameters(module)]
        before = [tensor.clone() for tensor in changed]
        try:
            _apply(model, batch, plan, names)
            report = _report(plan, skipped, names)
            for caution in report.warnings:
                warnings.warn(f"nonlin.torch.initialize: {printable(caution)}", stacklevel=2)
        except BaseException:
            for tensor, values in zip(changed, before, strict=True):
                tensor.copy_(values)
            torch.clear_autocast_cache()
            raise
    return report
