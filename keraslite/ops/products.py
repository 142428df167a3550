"""Matrix and tensor products.

Common arguments:
    x1: The left factor.
    x2: The right factor.
"""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract import shapes
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_tensor, primitive, promote
from keraslite.ops.axes import listed_axes
from keraslite.ops.elementwise import multiply
from keraslite.ops.shaping import broadcast_to, expand_dims, ravel, reshape, squeeze, transpose
from keraslite.symbolic import operation


@operation
def matmul(x1: Any, x2: Any) -> Tensor:
    """The matrix product over the last two axes; the others broadcast. Vectors work as in NumPy."""
    a, b = promote(x1, x2, at_least=1)
    if not a.ndim or not b.ndim:
        raise ValueError(f"Cannot multiply shapes {a.shape} and {b.shape} as matrices.")
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if b.ndim > 2:
        batch = shapes.broadcast(a.shape[:-2], b.shape[:-2])
        a, b = broadcast_to(a, batch + a.shape[-2:]), broadcast_to(b, batch + b.shape[-2:])
    return primitive("matmul", a, b)


@operation
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes: two lists, or the last `axes` of `x1` and first of `x2`.

    Args:
        axes: How many axes to sum over, or a list of them for each factor.
    """
    a, b = promote(x1, x2)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    inner_a, inner_b = listed_axes(pairs[0], a.ndim), listed_axes(pairs[1], b.ndim)
    if not fits([a.shape[axis] for axis in inner_a], [b.shape[axis] for axis in inner_b]):
        raise ValueError(f"Axes {inner_a} of {a.shape} do not match axes {inner_b} of {b.shape}.")
    a = transpose(a, [*(axis for axis in range(a.ndim) if axis not in inner_a), *inner_a])
    b = transpose(b, [*inner_b, *(axis for axis in range(b.ndim) if axis not in inner_b)])
    rows, columns = a.shape[: a.ndim - len(inner_a)], b.shape[len(inner_b) :]
    inner = math.prod(b.shape[: len(inner_b)])
    product = matmul(reshape(a, (math.prod(rows), inner)), reshape(b, (inner, math.prod(columns))))
    return reshape(product, rows + columns)


@operation
def dot(x1: Any, x2: Any) -> Tensor:
    """NumPy's `dot`: the last axis of `x1` against the second to last, or only, axis of `x2`."""
    a, b = promote(x1, x2)
    if not a.ndim or not b.ndim:
        return multiply(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)))


@operation
def outer(x1: Any, x2: Any) -> Tensor:
    """Every product of an element of `x1` and one of `x2`, as a matrix."""
    return multiply(expand_dims(ravel(as_tensor(x1)), 1), ravel(x2))
