"""Sorting. Equal elements keep their order.

Common arguments:
    axis: The axis to sort along. None flattens `x` first.
"""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract.sizes import all_known, as_size, at_most
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.ops import reductions
from keraslite.ops.axes import one_axis
from keraslite.ops.elementwise import subtract
from keraslite.ops.fusing import fused
from keraslite.ops.indexing import pick_along
from keraslite.ops.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    flip,
    narrow,
    ravel,
    reshape,
)
from keraslite.symbolic import operation

# With fewer, `top_k` sorts them all.
_FEWEST_VALUES_A_RESULT = 16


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
    try:
        count = as_size(k)
    except TypeError as error:
        raise TypeError(f"`k` must be an integer whose value is known; received {k!r}.") from error
    return _top(as_tensor(x), count)


@fused
def _top(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if not x.ndim or not at_most(0, k, x.shape[-1]):
        raise ValueError(f"Cannot take the top {k} along the last axis of shape {x.shape}.")
    indices = _largest(primitive("stop_gradient", x), k)
    return pick_along(x, indices, x.ndim - 1), indices


def _largest(x: Tensor, k: int) -> Tensor:
    *rows, length = x.shape
    last = len(rows)
    if not (all_known(length, k) and 0 < k * _FEWEST_VALUES_A_RESULT <= length):
        # Sorted from the far end, equal values keep their order, and NaN counts as the largest.
        order = flip(argsort(flip(x, -1)), -1)
        return subtract(length - 1, narrow(order, last, 0, k))
    # The k largest values lie in the k runs with the largest maxima, or after the last whole run.
    width = math.isqrt(length // k)
    whole = length // width * width
    peaks = reductions.max(reshape(narrow(x, last, 0, whole), (*rows, whole // width, width)), -1)
    starts = expand_dims(sort(_largest(peaks, k)), -1) * width
    in_runs = reshape(starts + np.arange(width, dtype="int32"), (*rows, k * width))
    rest = broadcast_to(np.arange(whole, length, dtype="int32"), (*rows, length - whole))
    places = concatenate([in_runs, rest], -1)
    return pick_along(places, _largest(pick_along(x, places, last), k), last)
