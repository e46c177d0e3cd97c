"""PReLU, whose slopes are an array."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import OWN_THREADS, promote
from ._native import prelu_run


def prelu(x: ArrayLike, slope: ArrayLike, *, axis: int | None = None) -> Any:
    """`x` where it is positive, else `slope * x`, with one slope in all or one for each index of `axis`."""
    (array, slopes), dtype, code = promote({"x": x, "slope": slope})
    if slopes.ndim > 1:
        raise ValueError(f"`slope` has shape {slopes.shape}, expected a number or one axis")
    if axis is None:
        if slopes.size != 1:
            raise ValueError(f"`axis` is missing, expected the axis that the {slopes.size} slopes lie along")
    elif not -array.ndim <= operator.index(axis) < array.ndim:
        raise ValueError(f"`axis` is {axis}, expected one of the {array.ndim} axes of `x`")
    elif slopes.size not in (1, array.shape[axis]):
        raise ValueError(f"`slope` has {slopes.size} elements, expected 1 or the {array.shape[axis]} of axis {axis}")

    result = np.empty_like(array, dtype)
    if array.dtype != dtype or array.strides != result.strides or not array.flags.aligned:
        np.copyto(result, array, casting="unsafe")
        array = result
    slopes = np.require(slopes, dtype, ["C", "A"])
    # In memory, the slope changes once for each step along the axis.
    inner = 1 if axis is None or slopes.size == 1 else result.strides[axis] // dtype.itemsize
    x_at, slopes_at, result_at = (each.ctypes.data for each in (array, slopes, result))
    prelu_run(code, result.size, slopes.size, inner, OWN_THREADS, x_at, slopes_at, 0, result_at)
    return result if result.ndim else result[()]
