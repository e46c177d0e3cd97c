"""The feed-forward block as a trainable module."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from nonlin import _native
from nonlin._fit import with_table

from ._block import feed_forward
from ._calls import forward, gated, native_function
from ._checkpoints import is_checkpointed
from ._hooks import has_global_hooks, is_intercepted
from ._layer_schemes import follow_scheme

_GATES = {name.replace("_", "") for name in _native.gates()}


def names_a_gate(name: str) -> bool:
    return name.lower().replace("_", "").replace("-", "") in _GATES


class FeedForward(nn.Module):
    """`down(act(up x))`, or `down(act(gate x) * up x)` for a gate's name, with `nn.Linear` layers of those names.

    `hidden` is 4·`dim` for a plain block, and for a gated one the width with as many parameters. `gated=True` makes a
    gate of any activation. Other keywords are the activation's parameters.
    """

    def __init__(
        self,
        dim: int,
        hidden: int | None = None,
        activation: str = "swiglu",
        *,
        out_dim: int | None = None,
        gated: bool | None = None,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **parameters: float,
    ) -> None:
        super().__init__()
        if gated is None:
            gated = names_a_gate(activation)
        native_function(activation, gated, parameters)
        if hidden is None:
            hidden = _native.matched_width(dim) if gated else 4 * dim
        self.activation, self.activation_parameters = with_table(activation), parameters
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        self.gate = nn.Linear(dim, hidden, **options) if gated else None
        self.up = nn.Linear(dim, hidden, **options)
        self.down = nn.Linear(hidden, dim if out_dim is None else out_dim, **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for layer in self.children():
            follow_scheme(layer)

    def reset_parameters(self) -> None:
        for layer in (self.gate, self.up, self.down):
            if layer is not None:
                layer.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        matrices: dict[str, Any] = {**self.activation_parameters}
        # A hook may come or go between a checkpoint's two passes. The compiler makes both from one trace.
        if has_global_hooks() or (not is_dynamo_compiling() and is_checkpointed()):
            return self.layer_by_layer(input)
        for name in ("gate", "up", "down"):
            # A module's attributes are slow to reach.
            if (layer := self._modules.get(name)) is not None:
                own = layer._parameters
                if type(layer) is not nn.Linear or is_intercepted(layer) or "weight" not in own or "bias" not in own:
                    return self.layer_by_layer(input)
                matrices[name], matrices[name + "_bias"] = own["weight"], own["bias"]
        return feed_forward(self.activation, input, **matrices)

    def layer_by_layer(self, input: Tensor) -> Tensor:
        """The same result from calling each layer, so that its hooks and wrappers run."""
        parameters: dict[str, Any] = self.activation_parameters
        if self.gate is None:
            hidden = forward(self.activation, self.up(input), **parameters)
        else:
            hidden = gated(self.activation, self.gate(input), self.up(input), **parameters)
        output: Tensor = self.down(hidden)
        return output

    def extra_repr(self) -> str:
        return ", ".join([repr(self.activation), *(f"{key}={it!r}" for key, it in self.activation_parameters.items())])


# Pickles name a class by its module, and only this path is public.
FeedForward.__module__ = "nonlin.torch"
