"""Bringing each layer's output to its size as the batch reaches it, so that one pass serves every layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nonlin._text import printable

from .._flow import layer_call, operation_name
from .geometry import geometry
from .plan import Setting

# So few units can all come out near zero by chance, and dividing by that would give huge weights.
_TOO_FEW_UNITS = 3


def root_mean_square(x: Tensor) -> float:
    """0 for an empty tensor."""
    x = x.detach()
    values = torch.cat([part.flatten() for part in x.unbind()]) if x.is_nested else x.to_dense()
    largest = float(values.abs().max()) if values.numel() else 0.0
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt((values / largest).float().square().mean())


class Rescaler(TorchFunctionMode):
    """A layer that runs more than once is rescaled at its first call with a signal."""

    def __init__(self, settings: dict[nn.Module, Setting], names: dict[nn.Module, str]) -> None:
        super().__init__()
        self._pending = {id(layer.weight): layer for layer, setting in settings.items() if setting.size is not None}
        self._settings, self._names, self._has_signal = settings, names, False

    def check_signal(self) -> None:
        if self._pending and not self._has_signal:
            raise ValueError("the batch gives every layer an output that is empty or all zero, expected real data")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        call = layer_call(operation_name(func), args, kwargs)
        # A layer that is left at zero passes no signal on, which is no fault of the batch.
        self._has_signal = self._has_signal or (call is not None and root_mean_square(call.input) != 0)
        if call is None or (layer := self._pending.get(id(call.weight))) is None:
            return result
        shape, wanted = geometry(layer), self._settings[layer].size
        # A frozen bias does not scale with the weights.
        has_bias = isinstance(layer.bias, Tensor) and bool(layer.bias.any())
        if shape.outputs <= _TOO_FEW_UNITS or has_bias:
            size = root_mean_square(call.input) * root_mean_square(call.weight) * math.sqrt(shape.fan_in)
        else:
            size = root_mean_square(result[0] if isinstance(result, tuple) else result)
        if not size or wanted is None:
            return result
        call.weight.detach().mul_(wanted / size)
        if not (math.isfinite(size) and call.weight.isfinite().all()):
            where = printable(self._names[layer]) or "the model"
            raise ValueError(f"the batch gives {where} an output of size {size:.3g}, which cannot be rescaled")
        del self._pending[id(call.weight)]
        torch.clear_autocast_cache()
        return func(*args, **kwargs)
