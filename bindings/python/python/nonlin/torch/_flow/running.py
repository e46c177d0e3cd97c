"""Running a model so that each of its operations can be seen."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from nonlin._text import printable

from .._block_module import FeedForward
from .._patch.install import original_code


def is_offloaded(model: nn.Module) -> bool:
    """Whether `accelerate` keeps weights elsewhere, and loads them only while their module runs."""
    has_loader = any("_hf_hook" in vars(module) for module in model.modules())
    return has_loader and any(weight.is_meta for weight in model.parameters())


def check_materialised(model: nn.Module) -> None:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if is_lazy(tensor):
            raise ValueError(f"{printable(name)} is lazy and has no shape yet; run the model once first")
        if tensor.is_meta:
            raise ValueError(f"{printable(name)} is on the meta device and has no values; load them into memory first")


def tensors_of(output: Any) -> list[Tensor]:
    found = []
    for leaf in tree_leaves(output):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif is_dataclass(leaf):
            found += tensors_of([getattr(leaf, field.name) for field in fields(leaf)])
    return found


def outside_inference_mode() -> AbstractContextManager[Any]:
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()


def record_gradients(model: nn.Module) -> None:
    """For the rest of a trial run, even a frozen model records gradients, and no rank waits for another's."""
    torch.set_grad_enabled(True)
    for module in model.modules():
        if isinstance(module, DistributedDataParallel):
            module.require_backward_grad_sync = False
        for weight in module._parameters.values():
            if (
                weight is not None
                and weight.is_floating_point()
                and not (weight.requires_grad or weight.is_inference())
            ):
                weight.requires_grad_()


def call_layer_by_layer(model: nn.Module, mode: AbstractContextManager[Any], /, *args: Any, **kwargs: Any) -> Any:
    """One pass of the model's original code under `mode`. It leaves hooks behind, so it belongs in a trial run."""
    for module in model.modules():
        if isinstance(module, FeedForward):
            # A block runs layer by layer if a layer has a hook.
            module.up.register_forward_pre_hook(lambda *_: None)
    if any(it.requires_grad for it in tensors_of((args, kwargs))):
        # The model may differentiate by its input, as a force field does.
        torch.set_grad_enabled(True)
    with original_code(model), mode:
        return model(*args, **kwargs)
