"""What `patch` did, and how it changed a run of the user's example."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from nonlin._text import printable


@dataclass(frozen=True)
class Measurement:
    seconds_before: float
    seconds_after: float
    # The largest absolute difference in any floating-point output, or None if there is no such output.
    max_difference: float | None
    # The replaced modules that the example never reached, or that left all of its calls to their original code.
    idle: list[str]


@dataclass(frozen=True, repr=False)
class PatchReport:
    """`replaced` maps a module's name to what now runs there, and `skipped` to why it was left alone."""

    replaced: dict[str, str]
    skipped: dict[str, str]
    measurement: Measurement | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        lines = [f"replaced {len(self.replaced)}", *_grouped(self.replaced)]
        lines += [f"left alone {len(self.skipped)}", *_grouped(self.skipped)]
        if (measured := self.measurement) is not None:
            before, after = measured.seconds_before, measured.seconds_after
            gain = f"{before / after:.2f}x" if len(measured.idle) < len(self.replaced) else "no replacement ran"
            lines.append(f"example: {before * 1e3:.3g} ms before, {after * 1e3:.3g} ms after ({gain})")
            lines += _grouped(dict.fromkeys(measured.idle, "idle on this example"))
            if measured.max_difference is not None:
                lines.append(f"largest output difference: {measured.max_difference:.2g}")
        return "\n".join(lines)


def _grouped(entries: dict[str, str]) -> list[str]:
    groups = defaultdict(list)
    for name, text in entries.items():
        groups[printable(text)].append(printable(name) or "the model")
    return [f"  {first}{f' and {len(rest)} more' if rest else ''}: {text}" for text, (first, *rest) in groups.items()]
