"""Making a plain `nn.Linear` reset to a scheme of `nonlin.init`.

It cannot be a subclass, as quantisers and loaders ask for the exact class. Nor can its parent reset it, as FSDP resets
only the modules that hold parameters. So the layer gets its own `reset_parameters`, which pickles leave out.
"""

import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from nonlin._fit import with_table

from .init import weights_

_SCHEME = "init_scheme"


class _WeakMethod:
    """A bound method would make a cycle, and the weights would outlive the layer's last reference."""

    def __init__(self, function: Callable[..., Any], layer: nn.Module | None) -> None:
        self._function, self._layer = function, weakref.ref(layer)

    def __call__(self, *args: Any) -> Any:
        return self._function(self._layer(), *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WeakMethod, (self._function, self._layer())


def _reset(layer: nn.Linear, seed: int | None = None) -> None:
    scheme, options = vars(layer)[_SCHEME]
    weights_(layer.weight, scheme, seed=seed, **options)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _state(layer: nn.Linear) -> dict[str, Any]:
    state = type(layer).__getstate__(layer)  # type: ignore[no-untyped-call]
    return {name: value for name, value in state.items() if not isinstance(value, _WeakMethod)}


def follow_scheme(layer: nn.Module) -> None:
    """Gives a layer that has a scheme its methods, as a copy needs."""
    if _SCHEME in vars(layer):
        vars(layer).update(reset_parameters=_WeakMethod(_reset, layer), __getstate__=_WeakMethod(_state, layer))


def set_scheme(layer: nn.Linear, seed: int, scheme: str, /, **options: Any) -> None:
    """Draws the weights from `scheme` and zeroes the bias, now and at each reset."""
    vars(layer)[_SCHEME] = with_table(scheme), options
    follow_scheme(layer)
    _reset(layer, seed)
