"""Activations that are fitted at run time."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _files, _native
from ._arrays import Array
from ._calls import forward

_KIND, _MOST_MIB = "fitted table", 16
# Every table that this process has, by its name.
KNOWN: dict[str, "Fitted"] = {}


class Fitted(str):
    """A fitted activation. It is its own name, so it goes wherever a name goes, and its pickle carries the table.

    `error` is the largest measured |error| / max(1, |f|), which is at `worst_input`. `slope_error` is the derivative's.
    """

    tolerance: float
    error: float
    worst_input: float
    slope_error: float
    pieces: int
    degree: int
    _json: str

    def __new__(cls, text: str) -> "Fitted":
        """From what `to_json` gave."""
        saved = _files.parse_json(text.removeprefix("\ufeff"), _KIND)
        self = super().__new__(cls, _native.load_fitted(text))
        vars(self).update({key: saved[key] for key in ("tolerance", "error", "worst_input", "slope_error")})
        self.pieces, self.degree, self._json = 2 * len(saved["starts"]), int(saved["degree"]), text
        KNOWN[str(self)] = self
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self._json,)

    def __call__(self, x: ArrayLike, out: Array | None = None) -> Any:
        return forward(self, x, out=out)

    def to_json(self) -> str:
        return self._json

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as JSON. If that fails, the path is as it was."""
        _native.write_file(path, self._json + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Fitted":
        """Read what `save` wrote."""
        return _files.load(path, _KIND, _MOST_MIB, cls)


Fitted.__module__ = "nonlin"


def fit(function: Callable[[Array], ArrayLike], tolerance: float = 1e-6) -> Fitted:
    """A vectorised activation, with its derivative, within `tolerance * max(1, |f|)` of `function` for every float32.

    `function` takes and returns float64 arrays. It must be continuous and approach a straight line on each side.
    If not, a `ValueError` says where and why.
    """

    def values(x: Array) -> Array:
        # The inputs span float32's range, where a harmless step such as exp(-x) overflows.
        with np.errstate(all="ignore"):
            y = np.asarray(function(x))
        if y.dtype.kind not in "biuf":
            raise TypeError(f"`function` gave the dtype {y.dtype}, expected float64")
        if y.shape != x.shape:
            raise ValueError(f"`function` gave the shape {y.shape} for an input of {x.shape}, expected the same")
        return np.array(y, np.float64, order="C")

    if not callable(function):
        raise TypeError(f"`function` is a {type(function).__name__}, expected a function of an array")
    return Fitted(_native.fit(values, tolerance))


def with_table(name: str) -> str:
    """The name, in a form that still means something in another process."""
    return KNOWN.get(name, name)
