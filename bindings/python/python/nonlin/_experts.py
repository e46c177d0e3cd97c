"""Mixtures of experts on NumPy arrays."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import OWN_THREADS, Array
from ._feed_forward import FeedForward, _described, _numbers, _readable, _rows
from ._native import experts_run
from ._shapes import check_tokens


class MixtureOfExperts:
    """Sends each token through the `top_k` blocks that a softmax router finds likeliest, and sums them by probability.

    `router` is [experts, in]. With `renormalize`, the kept probabilities are scaled to sum to 1. It is for inference.
    """

    def __init__(
        self,
        experts: Sequence[FeedForward],
        *,
        router: ArrayLike,
        top_k: int,
        renormalize: bool = True,
        router_bias: ArrayLike | None = None,
    ) -> None:
        self._experts = list(experts)
        if not self._experts or not all(isinstance(expert, FeedForward) for expert in self._experts):
            raise TypeError("`experts` is empty or holds something else, expected `nonlin.FeedForward` blocks")
        self.inputs, self.outputs, count = self._experts[0].inputs, self._experts[0].outputs, len(self._experts)
        self._router = _numbers("router", router)
        self._bias = None if router_bias is None else _numbers("router_bias", router_bias)
        for name, array, shape in (
            ("router", self._router, (count, self.inputs)),
            ("router_bias", self._bias, (count,)),
        ):
            if array is not None and array.shape != shape:
                raise ValueError(f"`{name}` has shape {array.shape}, expected {shape}")
        self.top_k, self.renormalize = operator.index(top_k), bool(renormalize)
        if not 1 <= self.top_k <= count:
            raise ValueError(f"`top_k` is {top_k}, expected 1 to the {count} experts")
        # This checks the experts against each other.
        self(np.empty((0, self.inputs), np.float32))

    def __repr__(self) -> str:
        return f"MixtureOfExperts({self.top_k} of {len(self._experts)}, {self.inputs} → {self.outputs})"

    def __call__(self, x: ArrayLike) -> Array:
        """The block at each token along the last axis of `x`, in the type of `x`."""
        x = _readable(_numbers("x", x))
        check_tokens(x.shape, self.inputs)
        rows, y = _rows(x), np.empty((*x.shape[:-1], self.outputs), x.dtype)
        weights, bias = _readable(self._router), None if self._bias is None else _readable(self._bias)
        router = _described(weights), _described(bias), self.top_k, self.renormalize
        experts = [expert._present() for expert in self._experts]
        blocks = [expert._native_block() for expert in experts]
        experts_run(blocks, router, OWN_THREADS, (_described(rows), _described(_rows(y))))
        return y
