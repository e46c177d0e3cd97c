"""What `initialize` did."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from nonlin._text import printable

from .._patch.report import _grouped


@dataclass(frozen=True)
class InitializedLayer:
    # The activation that follows, or "gated value", "residual", "output" or "none".
    activation: str
    scheme: str
    # The RMS of the weights, as they were left.
    scale: float
    mirrored: bool


@dataclass(frozen=True, repr=False)
class InitializeReport:
    """`layers` is in the order of execution. `skipped` maps a module's name to why it was left alone."""

    layers: dict[str, InitializedLayer]
    # The RMS gain of each normalisation that ends a residual branch.
    branch_gains: dict[str, float]
    skipped: dict[str, str]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        kinds = {
            name: f"{layer.activation}, {layer.scheme}{', mirrored' * layer.mirrored}"
            for name, layer in self.layers.items()
        }
        scales = defaultdict(list)
        for name, kind in kinds.items():
            scales[kind].append(self.layers[name].scale)
        spans = {kind: " to ".join(dict.fromkeys((f"{min(it):.3g}", f"{max(it):.3g}"))) for kind, it in scales.items()}
        lines = [f"set {len(kinds)}", *_grouped({name: f"{it}, scale {spans[it]}" for name, it in kinds.items()})]
        lines += _grouped({name: f"ends a branch, gain {gain:.3g}" for name, gain in self.branch_gains.items()})
        lines += [f"left alone {len(self.skipped)}", *_grouped(self.skipped)]
        return "\n".join(map(printable, [*lines, *(f"warning: {text}" for text in self.warnings)]))
