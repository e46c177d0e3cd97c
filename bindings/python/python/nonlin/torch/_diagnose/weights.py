"""What the weights before a site say about it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.parametrize import is_parametrized

from .._initialize.geometry import geometry
from .gathered import Gathered, Site
from .tensors import is_readable

_OFF_BELOW_ZERO = {"relu", "relu2", "relu6", "reglu"}
# No normalised value is taken to lie further than this from zero.
_FURTHEST_DEVIATION = 100.0
# Nor any input of a layer further than this.
_LARGEST_INPUT = 1e4


def _rows(layer: nn.Module) -> Tensor:
    """Each unit's weights as a row."""
    shape, weight = geometry(layer), layer.get_parameter("weight")
    if shape.is_transposed:
        return weight.reshape(shape.groups, -1, *weight.shape[1:]).transpose(1, 2).reshape(shape.outputs, -1)
    return weight.reshape(shape.outputs, -1)


def _furthest_normalised(norm: nn.Module, layer: nn.Module | None) -> Tensor | float:
    """How far from zero a unit's value can be once it is normalised."""
    if layer is None or not isinstance(norm, _BatchNorm):
        return _FURTHEST_DEVIATION
    # Weight decay can take a unit's weights to nothing, and then the division by epsilon cannot bring it back.
    reach = _LARGEST_INPUT * _rows(layer).float().abs().sum(1)
    if norm.training or norm.running_mean is None or norm.running_var is None:
        furthest = 2 * reach / math.sqrt(norm.eps)
    else:
        bias = getattr(layer, "bias", None)
        centre = norm.running_mean.float() - (0 if bias is None else bias)
        furthest = (centre.abs() + reach) / (norm.running_var.float() + norm.eps).sqrt()
    return furthest.clamp(max=_FURTHEST_DEVIATION)


def _dead(site: Site) -> Tensor | None:
    """Whether each unit's input is at most zero, whatever comes into the modules before it."""
    if site.normaliser is not None:
        scale, shift = (getattr(site.normaliser, name, None) for name in ("weight", "bias"))
        if isinstance(scale, Tensor) and isinstance(shift, Tensor) and scale.shape == (site.key.units,):
            return shift.float() + _furthest_normalised(site.normaliser, site.layer) * scale.float().abs() <= 0
    elif site.layer is not None:
        rows, bias = _rows(site.layer), getattr(site.layer, "bias", None)
        is_off = rows.amax(1) <= 0
        if not site.layer_input_is_nonnegative and is_off.any():
            is_off &= rows.amin(1) >= 0
        return is_off if bias is None else is_off & (bias <= 0)
    return None


def _can_read(module: nn.Module) -> bool:
    """An offloaded or sharded weight is not all here, and computing a parametrised one may change the module."""
    return not is_parametrized(module) and all(map(is_readable, module.parameters(recurse=False)))


def weight_facts(site: Site, gathered: Gathered) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if not all(_can_read(module) for module in (site.layer, site.normaliser) if module is not None):
        return facts
    if site.layer is not None and site.normaliser is None:
        shape, weight = geometry(site.layer), site.layer.get_parameter("weight")
        norm = torch.linalg.vector_norm(weight, dtype=torch.promote_types(weight.dtype, torch.float32))
        if math.isfinite(rms := float(norm) / math.sqrt(max(weight.numel(), 1))):
            fan_out = shape.outputs // shape.groups * math.prod(shape.kernel)
            name = gathered.name(site.layer)
            facts["layer"] = {"name": name, "fan_in": shape.fan_in, "fan_out": fan_out, "weight_rms": rms}
    if site.activation.name in _OFF_BELOW_ZERO and (dead := _dead(site)) is not None:
        facts["dead_by_weights"] = dead.nonzero().flatten().tolist()
    return facts
