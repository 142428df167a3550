"""Sorting. Equal elements keep their order.

Common arguments:
    axis: The axis to sort along. None flattens `x` first.
"""

from typing import Any

from keraslite.backend.contract.sizes import at_most
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.ops.axes import one_axis
from keraslite.ops.elementwise import subtract
from keraslite.ops.indexing import pick_along
from keraslite.ops.shaping import flip, narrow, ravel
from keraslite.symbolic import operation


@operation
def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The int32 indices that sort `x` along `axis`, or sort the flattened tensor."""
    x = as_tensor(x)
    x = ravel(x) if axis is None or not x.ndim else x
    return primitive("argsort", x, axis=one_axis(axis or 0, x.ndim))


@operation
def sort(x: Any, axis: int | None = -1) -> Tensor:
    """`x` in ascending order along `axis`, or flattened."""
    x = ravel(x) if axis is None else as_tensor(x)
    return pick_along(x, argsort(x, axis), one_axis(axis or 0, x.ndim))


@operation
def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest values along the last axis, and their indices; always sorted and stable.

    Args:
        k: How many values to take.
        sorted, is_stable: Have no effect, since the result is always both.
    """
    x = as_tensor(x)
    if not x.ndim or not at_most(0, k, x.shape[-1]):
        raise ValueError(f"Cannot take the top {k} along the last axis of shape {x.shape}.")
    # Sorted from the far end, equal values keep their order, and NaN counts as the largest.
    order = flip(argsort(flip(x, -1)), -1)
    indices = subtract(x.shape[-1] - 1, narrow(order, x.ndim - 1, 0, k))
    return pick_along(x, indices, x.ndim - 1), indices
