"""Modules that nonlin could replace, but whose replacement would not run in this model."""

import sys

import torch
from torch import nn

from .fused import Rewritten
from .install import Refusal, Replacement, original_class

_TORCH_FUSES = "in evaluation torch runs this layer as one fused operation"
# Hugging Face's and torch's modules whose whole `forward` is checkpointed.
_CHECKPOINTED_WHOLE = {"GradientCheckpointingLayer", "CheckpointWrapper"}


def torch_fuses(module: nn.Module) -> bool:
    """Whether this is an encoder layer that, in evaluation without gradients, calls none of its children."""
    if not isinstance(module, nn.TransformerEncoderLayer):
        return False
    attention = module.self_attn
    return bool(
        original_class(module).forward is nn.TransformerEncoderLayer.forward
        and torch.backends.mha.get_fastpath_enabled()
        and module.activation_relu_or_gelu
        and getattr(attention, "batch_first", False)
        and getattr(attention, "in_proj_bias", None) is not None
        and getattr(attention, "num_heads", 1) % 2 == 0
    )


def check_gains_in_training(layer: nn.Module, found: Replacement, is_checkpointed: bool) -> None:
    """For a layer that torch fuses, so that only training is left."""
    if isinstance(found, Rewritten):
        modules = found.guard(layer) or {}
        if found.size.fewest_tokens[1] == sys.maxsize:
            raise Refusal(f"{_TORCH_FUSES}, and in training a block this small is not faster in nonlin")
        if any(modules[path].p != 0 for _, block in found.blocks for path in block.dropouts):
            raise Refusal(f"{_TORCH_FUSES}, and in training nonlin cannot fuse its block unless `dropout.p` is 0")
    if is_checkpointed:
        raise Refusal(f"{_TORCH_FUSES}, and in training it is checkpointed")
    if not layer.training:
        raise Refusal(f"{_TORCH_FUSES}; to speed up training, call `train()` and patch again")


def _class_names(module: nn.Module) -> set[str]:
    return {kind.__name__ for kind in type(module).__mro__}


def _checkpoints(module: nn.Module) -> bool:
    flags = (vars(module).get(name) for name in ("gradient_checkpointing", "grad_checkpointing"))
    return any(flag is True for flag in flags) or "CheckpointWrapper" in _class_names(module)


def checkpointed(model: nn.Module) -> set[nn.Module]:
    """The modules that Hugging Face's or timm's switch, or torch's wrapper, puts inside a checkpoint in training."""
    layers: list[nn.Module] = []
    for module in filter(_checkpoints, model.modules()):
        if _CHECKPOINTED_WHOLE & _class_names(module):
            layers.append(module)
        elif not any(_checkpoints(below) for child in module.children() for below in child.modules()):
            # With the switch on a model alone, its stack of layers is checkpointed, and not its stem or head.
            layers += (child for child in module.children() if isinstance(child, nn.ModuleList | nn.Sequential))
    return {module for layer in layers for module in layer.modules()}


def why_no_activations(model: nn.Module) -> str | None:
    """An activation has no weights to tell what it will be given, so the model's do."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    if weights and not any(weight.is_cpu for weight in weights):
        return "the model is not on the CPU, and `patch` replaces nothing elsewhere"
    if weights and all(weight.dtype == torch.float64 for weight in weights):
        return "nonlin is not faster in torch.float64"
    return None
