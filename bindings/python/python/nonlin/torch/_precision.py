"""The types that formulas in torch's operations run in. As in the kernels, 16 bits are only for storage."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def loss_dtype(outputs: Tensor, targets: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (outputs.dtype, targets.dtype) else torch.float32


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    # Asking for the device builds an object, which shows in a small call.
    device = "cpu" if x.is_cpu else x.device.type
    return device != "meta" and torch.is_autocast_enabled(device)
