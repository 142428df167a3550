"""Grids, diagonals, and NumPy's shorthands for joining.

Common arguments:
    offset, k: Which diagonal: 0 is the main one, and positive ones lie above it.
    axis1: The axis of the matrices' rows.
    axis2: The axis of their columns.
"""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments
from keraslite.backend.contract.sizes import larger, smaller
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.ops import reductions
from keraslite.ops.creation import arange, eye
from keraslite.ops.elementwise import where
from keraslite.ops.indexing import get_item
from keraslite.ops.shaping import broadcast_to, concatenate, moveaxis, pad, reshape
from keraslite.symbolic import operation


def _at_least(rank: int, xs: Sequence[Any]) -> list[Tensor]:
    return [reshape(x, (1,) * (rank - x.ndim) + x.shape) for x in map(as_tensor, xs)]


@operation
def hstack(xs: Sequence[Any]) -> Tensor:
    """The tensors joined along their second axis; vectors, along their only one."""
    tensors = _at_least(1, xs)
    return concatenate(tensors, int(any(x.ndim > 1 for x in tensors)))


@operation
def vstack(xs: Sequence[Any]) -> Tensor:
    """The tensors joined along their first axis, with each vector as one row."""
    return concatenate(_at_least(2, xs))


@operation
def append(x1: Any, x2: Any, axis: int | None = None) -> Tensor:
    """`x1` and `x2` joined along `axis`, or flattened and joined.

    Args:
        x1: The tensor that comes first.
        x2: The tensor that follows it.
        axis: The axis to join along. None flattens both first.
    """
    return concatenate([x1, x2], axis)


@operation
def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    """Each vector spread over the grid of them all. "xy" exchanges the first two axes.

    Args:
        *x: A vector of coordinates for each axis of the grid.
        indexing: With "ij", vector `i` runs along axis `i`. With "xy", the first two swap axes.
    """
    axes = list(range(len(x)))
    if arguments.one_of("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    vectors = list(map(as_tensor, x))
    shape = [vectors[axis].size for axis in axes]
    return [
        broadcast_to(reshape(vector, (vector.size, *(1,) * (len(x) - 1 - axis))), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def identity(n: int, dtype: Any = None) -> Tensor:
    """The `n` by `n` identity matrix.

    Args:
        n: The number of rows and columns.
    """
    return eye(n, dtype=dtype)


@operation
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements `offset` above the diagonal of two axes, along a new last axis."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    x = x[..., larger(-offset, 0) :, larger(offset, 0) :]
    steps = arange(smaller(*x.shape[-2:]))
    return get_item(x, (..., steps, steps))


@operation
def diag(x: Any, k: int = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or the matrix that has a vector there."""
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix; received shape {x.shape}.")
    above, below = max(k, 0), max(-k, 0)
    return pad(where(eye(x.size, dtype="bool"), x, False), ((below, above), (above, below)))


@operation
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


def nonzero(x: Any) -> Tensor:
    """The indices of the elements that are not zero, a row an axis. It needs known values."""
    return where(x)
