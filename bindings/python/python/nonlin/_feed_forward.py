"""Feed-forward blocks on NumPy arrays."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import OWN_THREADS, Array, as_array, check_out, native_order
from ._native import Block, Function, dtype_code, matrix_fingerprint
from ._shapes import MATRICES, check_block, check_tokens


def _numbers(name: str, operand: ArrayLike) -> Array:
    """An array of a type that blocks take, over the operand's own memory if it has any."""
    array = as_array(name, operand)
    if array.dtype.kind in "biu" or array.itemsize == 8:
        if not isinstance(operand, (list, tuple)):
            raise TypeError(f"`{name}` has dtype {array.dtype}, expected float32, bfloat16 or float16")
        return array.astype(np.float32)
    # A view of our own keeps its shape whatever is done to the caller's array.
    return array.view()


def _is_readable(array: Array) -> bool:
    """False if it is byte-swapped, reversed, or strided by parts of an element."""
    return array.dtype.isnative and all(stride >= 0 and not stride % array.itemsize for stride in array.strides)


def _readable(array: Array) -> Array:
    """The array, or a copy to use for one call only, since it would not follow an edit."""
    return array if _is_readable(array) else np.array(array, native_order(array.dtype), order="C")


def _described(array: Array | None) -> Any:
    if array is None:
        return None
    matrix, size = array if array.ndim == 2 else array[None], array.itemsize
    across, along = matrix.strides
    return matrix.ctypes.data, dtype_code(matrix.dtype), *matrix.shape, across // size, along // size


def _rows(array: Array) -> Array:
    return array if array.ndim == 2 else array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


class Saved(NamedTuple):
    """What a block's backward pass needs of its forward pass."""

    x: Array
    pre_activations: Array
    # Of each weight matrix, so that an edit between the two passes is seen.
    fingerprints: tuple[int, ...] = ()


class FeedForward:
    """`down(act(up x))`, or `down(act(gate x) * up x)` if there is a `gate`.

    `name` is an activation's or, with `gate`, a gate's. Weights are [out, in], in float32, bfloat16 or float16. They
    are read where they lie, so pass `w.T` for weights that are stored [in, out], and slices for a fused matrix.
    """

    def __init__(
        self,
        name: str,
        *,
        up: ArrayLike,
        down: ArrayLike,
        gate: ArrayLike | None = None,
        up_bias: ArrayLike | None = None,
        gate_bias: ArrayLike | None = None,
        down_bias: ArrayLike | None = None,
        **params: float,
    ) -> None:
        self._function = Function(name, gate is not None, params)
        given = zip(MATRICES, (up, down, gate, up_bias, gate_bias, down_bias), strict=True)
        matrices = [None if matrix is None else _numbers(name, matrix) for name, matrix in given]
        check_block(matrices)
        self._kinds = {
            name: (it.shape, native_order(it.dtype))
            for name, it in zip(MATRICES, matrices, strict=True)
            if it is not None
        }
        (self.hidden, self.inputs), self.outputs = self._kinds["up"][0], self._kinds["down"][0][0]
        self._borrow(matrices)

    def _borrow(self, matrices: list[Array | None]) -> None:
        self._matrices: list[Array | None] | None = matrices
        is_readable = all(_is_readable(matrix) for matrix in matrices if matrix is not None)
        self._block = Block(self._function, [*map(_described, matrices)]) if is_readable else None

    def _present(self) -> "FeedForward":
        """Itself, or a block over fresh copies of the weights that cannot be read where they lie."""
        if self._block is not None or self._matrices is None:
            return self
        present = copy.copy(self)
        present._borrow([None if matrix is None else _readable(matrix) for matrix in self._matrices])
        return present

    def _native_block(self) -> Block:
        assert self._block is not None
        return self._block

    def _fingerprints(self) -> tuple[int, ...]:
        return tuple(matrix_fingerprint(_described(it)) for it in (self._matrices or ())[:3] if it is not None)

    def __getstate__(self) -> dict[str, Any]:
        if self._matrices is None:
            raise TypeError("a packed block cannot be pickled or copied: do that to the block that it came from")
        return {name: value for name, value in vars(self).items() if name != "_block"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._borrow(state["_matrices"])

    def __repr__(self) -> str:
        packed = ", packed" if self._matrices is None else ""
        return f"FeedForward({self._function!r}, {self.inputs} → {self.hidden} → {self.outputs}{packed})"

    def packed(self) -> "FeedForward":
        """A block with its own copy of the weights, in which the ReLU family skips the units that are zero."""
        if self._matrices is None:
            return self
        packed = copy.copy(self._present())
        packed._block, packed._matrices = packed._native_block().packed(), None
        return packed

    def __call__(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The block at each token along the last axis of `x`, in the type of `x`. `out` may be `x`."""
        x = self._tokens(x)
        shape = (*x.shape[:-1], self.outputs)
        if out is not None:
            check_out(out, shape, x.dtype)
        y = self._present()._forward(x, None)
        if out is None:
            return y
        out[...] = y
        return out

    def forward_saving(self, x: ArrayLike) -> tuple[Array, Saved]:
        """The block's output, and what `backward` needs, which includes a copy of `x`."""
        x, present = self._tokens(x).copy(), self._present()
        shape = math.prod(x.shape[:-1]), self.hidden * (1 + self._function.gated)
        # A pre-activation may be past float16's range.
        pre_activations = np.empty(shape, np.float32 if x.dtype == np.float16 else x.dtype)
        return present._forward(x, pre_activations), Saved(x, pre_activations, present._fingerprints())

    def backward(self, saved: Saved, grad: ArrayLike) -> dict[str, Array]:
        """The gradient of "x" and of each weight and bias, by its argument's name, given that of the output."""
        x, grad, present = self._tokens(saved.x), _readable(_numbers("grad", grad)), self._present()
        if grad.shape != (shape := (*x.shape[:-1], self.outputs)):
            raise ValueError(f"`grad` has shape {grad.shape}, expected {shape}")
        if saved.fingerprints and (now := present._fingerprints()) and now != saved.fingerprints:
            raise ValueError("the weights have changed since `forward_saving`: call `backward` before updating them")
        gradients = {name: np.empty(*kind) for name, kind in ({"x": (x.shape, x.dtype)} | self._kinds).items()}
        inputs = [*map(_rows, (x, _readable(_numbers("saved", saved.pre_activations)), grad))]
        targets = [_rows(gradients["x"]), *map(gradients.get, MATRICES)]
        present._native_block().backward(OWN_THREADS, [*map(_described, inputs)], [*map(_described, targets)])
        return gradients

    def _tokens(self, x: ArrayLike) -> Array:
        x = _readable(_numbers("x", x))
        check_tokens(x.shape, self.inputs)
        return x

    def _forward(self, x: Array, saved: Array | None) -> Array:
        rows, y = _rows(x), np.empty((*x.shape[:-1], self.outputs), x.dtype)
        self._native_block().forward(OWN_THREADS, _described(rows), _described(_rows(y)), _described(saved))
        return y
