"""Piecewise fits of an activation's lower tail, in the two layouts that `math/curve.rs` reads."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from minimax import Problem, Real, fit, nodes, to_f32

Function = Callable[[Real], Real]
COLUMNS = 16


def gelu_share(a: Real) -> Real:
    return mp.ncdf(-a)


def gelu_slope(a: Real) -> Real:
    return mp.ncdf(-a) - a * mp.npdf(a)


@dataclass
class Curves:
    """f(-a) = -a * share(a) and f'(-a) = slope(a), for a from 0."""

    name: str
    share: Function
    slope: Function
    rows_per_unit: int
    row_reach: float
    column_reach: float
    # The column of a is round(a * (linear + quadratic * a)).
    linear: float
    share_degree: int
    slope_degree: int

    @property
    def quadratic(self) -> float:
        return to_f32((COLUMNS - 0.501 - self.linear * self.column_reach) / self.column_reach**2)

    def column_start(self, column: float) -> Real:
        index = max(column - 0.5, 0)
        return 2 * index / (self.linear + mp.sqrt(self.linear**2 + 4 * self.quadratic * index))


CURVES = [Curves("gelu", gelu_share, gelu_slope, 64, 7.5, 7.0, 0.625, 7, 7)]


def piece(function: Function, low: Real, high: Real, centre: float, degree: int) -> tuple[list[float], float]:
    points = nodes(low, high, 4 * degree + 4)
    targets = [function(a) for a in points]
    # Near the slope's root the contract allows an absolute error instead of a relative one.
    floor = 0.06 if high < 2.4 and function(mp.mpf(3)) < 0 else 0
    weights = [1 / max(abs(y), floor) for y in targets]
    problem = Problem([a - centre for a in points], targets, weights)
    return fit(problem, degree, to_f32, {0: 0.5} if centre == 0 else {}, 12)


def rows(curves: Curves, function: Function) -> tuple[bytes, float]:
    """One cubic for each step up to 8, as little-endian f32, and the worst relative error within reach."""
    step = 1 / curves.rows_per_unit
    centres = [row * step for row in range(8 * curves.rows_per_unit)]
    fits = [piece(function, max(c - step / 2, 0), c + step / 2, c, 3) for c in centres]
    worst = max(error for c, (_, error) in zip(centres, fits, strict=True) if c <= curves.row_reach)
    return np.array([cubic for cubic, _ in fits], "<f4").tobytes(), worst


def column_centre(share: Function, low: Real, high: Real) -> float:
    """A point where the share is almost exact in f32, towards its small end so that few terms cancel."""
    if low == 0:
        return 0.0
    candidates = [to_f32(low + (high - low) * (0.6 + i / 2000)) for i in range(200)]
    return min(candidates, key=lambda c: abs(to_f32(share(mp.mpf(c))) / share(mp.mpf(c)) - 1))


def columns(curves: Curves, function: Function, degree: int) -> tuple[list[float], list[list[float]], float]:
    """The pieces' centres, their coefficients by power, and the worst relative error."""
    spans = list(itertools.pairwise(curves.column_start(column) for column in range(COLUMNS + 1)))
    centres = [column_centre(curves.share, low, high) for low, high in spans]
    fits = [piece(function, low, high, c, degree) for (low, high), c in zip(spans, centres, strict=True)]
    by_power = [[coefficients[power] for coefficients, _ in fits] for power in range(degree + 1)]
    return centres, by_power, max(error for _, error in fits)
