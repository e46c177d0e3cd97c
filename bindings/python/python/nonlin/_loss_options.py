"""The checks of the losses' options, which arrays and tensors share."""

import math
from collections.abc import Sequence
from typing import Any


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"`reduction` is {reduction!r}, expected 'mean', 'sum' or 'none'")


def check_class_options(classes: int, weight: Any, ignored_among_probabilities: int | None, smoothing: float) -> None:
    if weight is not None and tuple(weight.shape) != (classes,):
        raise ValueError(f"`weight` has shape {tuple(weight.shape)}, expected one for each of {classes} classes")
    if ignored_among_probabilities is not None and ignored_among_probabilities >= 0:
        raise ValueError(f"`ignore_index` is {ignored_among_probabilities}, but probabilities have no label to ignore")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"`label_smoothing` is {smoothing}, expected a number from 0 to 1")


def check_broadcast(name: str, own: Sequence[int], shape: Sequence[int]) -> None:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    if len(own) > len(shape) or any(size != 1 and size != full for size, full in pairs):
        raise ValueError(f"`{name}` has shape {tuple(own)}, expected one that broadcasts to {tuple(shape)}")


def weight_span(name: str, own: Sequence[int], shape: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """The least shape of a weight that the kernel can repeat over `shape`, and how many elements share each."""
    check_broadcast(name, own, shape)
    varying = [axis for axis, size in enumerate(own, len(shape) - len(own)) if size != 1]
    if not varying:
        return tuple(own), 1
    first, end = varying[0], varying[-1] + 1
    return (1,) * first + tuple(shape[first:end]) + (1,) * (len(shape) - end), math.prod(shape[end:])
