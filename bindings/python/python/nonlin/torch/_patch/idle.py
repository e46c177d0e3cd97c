"""Modules that nonlin could replace, but whose replacement would not run in this model."""

import torch
from torch import nn

from .. import _cuda
from .install import original_class

TORCH_FUSES = "in evaluation torch runs this layer as one fused operation; to speed up training, patch it in that mode"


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


def why_no_activations(model: nn.Module) -> str | None:
    """An activation has no weights to tell what it will be given, so the model's do."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    if weights and not any(weight.is_cpu and not _cuda.is_on_gpu(weight) for weight in weights):
        return "the model is not on the CPU, and only there is a lone activation faster in nonlin"
    if weights and all(weight.dtype == torch.float64 for weight in weights):
        return "nonlin is not faster in torch.float64"
    return None
