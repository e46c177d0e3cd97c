"""Weighted minimax polynomials whose coefficients are exact in the type that evaluates them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

mp.mp.dps = 40

Real = Any  # mpmath has no type annotations.
Floats = NDArray[np.float64]
Rounding = Callable[[Real], float]


def to_f32(value: Real) -> float:
    return float(np.float32(float(value)))


def to_f64(value: Real) -> float:
    return float(value)


def nodes(low: Real, high: Real, count: int) -> list[Real]:
    """Chebyshev points, which crowd the ends, where a polynomial's error swings fastest."""
    return [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]


@dataclass
class Problem:
    """Minimise the largest |p(point) - target| * weight."""

    points: Sequence[Real]
    targets: Sequence[Real]
    weights: Sequence[Real]

    def residuals(self, coefficients: Sequence[Real]) -> Floats:
        descending = list(reversed(coefficients))
        rows = zip(self.points, self.targets, self.weights, strict=True)
        return np.array([float((y - mp.polyval(descending, x)) * w) for x, y, w in rows])


def _lawson(basis: Floats, residuals: Floats, rounds: int) -> Floats:
    """Least squares, reweighted towards the points of largest error until it is minimax."""
    norms = np.abs(basis).max(axis=0)
    orthogonal, triangle = np.linalg.qr(basis / norms)
    emphasis = np.ones(len(residuals))
    for _ in range(rounds):
        weighted = orthogonal.T * emphasis
        step = np.linalg.solve(weighted @ orthogonal, weighted @ residuals)
        errors = np.abs(residuals - orthogonal @ step)
        emphasis = emphasis * errors / max((emphasis * errors).max(), 1e-300) + 1e-9
    return np.asarray(np.linalg.solve(triangle, step) / norms)


def fit(
    problem: Problem, degree: int, rounding: Rounding, fixed: Mapping[int, float], rounds: int = 40
) -> tuple[list[float], float]:
    """The coefficients, constant first, and their largest weighted error.

    They are rounded one at a time, largest effect first, so that the rest absorb each rounding.
    Corrections are solved in f64 against exact residuals, which is enough for f64 fits too.
    """
    points = np.array([float(x) for x in problem.points])
    weights = np.array([float(w) for w in problem.weights])
    basis = np.vander(points, degree + 1, increasing=True) * weights[:, None]
    coefficients = [mp.mpf(fixed.get(power, 0)) for power in range(degree + 1)]
    free = [power for power in range(degree + 1) if power not in fixed]
    refinements = 3 if rounding is to_f64 else 1
    while free:
        for _ in range(refinements):
            steps = _lawson(basis[:, free], problem.residuals(coefficients), rounds)
            for power, step in zip(free, steps, strict=True):
                coefficients[power] += step
        refinements = 1
        lowest = free.pop(0)
        coefficients[lowest] = mp.mpf(rounding(coefficients[lowest]))
    return [float(c) for c in coefficients], float(np.abs(problem.residuals(coefficients)).max())


def shortest_fit(
    problem: Problem, tolerance: float, rounding: Rounding, fixed: Mapping[int, float]
) -> tuple[list[float], float]:
    """The fit of lowest degree that meets the tolerance."""
    for degree in range(max(fixed, default=0) + 1, 32):
        coefficients, error = fit(problem, degree, rounding, fixed)
        if error <= tolerance:
            return coefficients, error
    raise ValueError(f"no polynomial reaches {tolerance}")
