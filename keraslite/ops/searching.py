"""Finding the places of values among others: searches, bins and quantiles."""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments
from keraslite.backend import checks, dtypes
from keraslite.backend.contract.sizes import identical, known
from keraslite.backend.tensor import Tensor, as_float, as_tensor, primitive, promote
from keraslite.ops import reductions
from keraslite.ops.axes import listed_axes
from keraslite.ops.creation import full, linspace, ones, zeros
from keraslite.ops.elementwise import (
    ceil,
    floor,
    isfinite,
    isnan,
    logical_or,
    minimum,
    where,
    widened,
)
from keraslite.ops.fusing import fused
from keraslite.ops.indexing import pick_along
from keraslite.ops.shaping import expand_dims, flip, gather, moveaxis, ravel, reshape
from keraslite.ops.sorting import argsort, sort
from keraslite.ops.statistics import in_lines
from keraslite.ops.transforms import stop_gradient
from keraslite.symbolic import operation

METHODS = ("linear", "lower", "higher", "midpoint", "nearest")
# Up to this many, comparing with each element takes less time than a binary search's lookups.
_MOST_COMPARED = 16


def _places(ordered: Tensor, values: Tensor, is_right: bool) -> Tensor:
    """How many of `ordered` come before each value. NaN is the largest, as it is in a sort."""

    def precedes(element: Tensor) -> Tensor:
        if is_right:
            return logical_or(element <= values, isnan(values))
        return logical_or(element < values, isnan(values) & ~isnan(element))

    length, size = ordered.shape[0], known(ordered.shape[0])
    count = zeros(values.shape, "int32")
    if size is not None and size <= _MOST_COMPARED:
        return sum((as_tensor(precedes(ordered[i]), "int32") for i in range(size)), count)
    # Each round settles one bit of the count, from the highest down.
    for bit in reversed(range(31 if size is None else size.bit_length())):
        longer = minimum(count + 2**bit, length)
        count = where(precedes(gather(ordered, longer - 1, 0)), longer, count)
    return count


def _vector_and_values(name: str, vector: Any, values: Any) -> list[Tensor]:
    pair = promote(vector, values)
    if pair[0].ndim != 1:
        raise ValueError(f"`{name}` must have one axis; received shape {pair[0].shape}.")
    return pair


@operation
@fused
def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    """For each value, the int32 index at which inserting it would keep a sequence in order.

    Args:
        sorted_sequence: A vector in ascending order.
        values: What to look for, in any shape.
        side: Whether a value goes to the "left" or the "right" of those that equal it.
    """
    is_right = arguments.one_of("side", side, ("left", "right")) == "right"
    ordered, values = _vector_and_values("sorted_sequence", sorted_sequence, values)
    return _places(ordered, values, is_right)


@operation
@fused
def digitize(x: Any, bins: Any) -> Tensor:
    """For each element, the int32 `i` with `bins[i - 1] <= x < bins[i]`.

    Args:
        bins: A vector of edges in ascending order. If they descend, the two comparisons are
            reversed, as in NumPy.
    """
    edges, x = _vector_and_values("bins", bins, x)
    if identical(edges.size, 0):
        return zeros(x.shape, "int32")
    descends = edges[-1] < edges[0]
    edges = where(descends, flip(edges), edges)
    checks.require(edges[:-1] <= edges[1:], lambda: ValueError("`bins` must ascend or descend."))
    places = _places(edges, x, is_right=True)
    return where(descends, edges.size - places, places)


@operation
@fused
def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`.

    Args:
        x1: The elements to look for.
        x2: The elements to look among, in any shape.
        assume_unique: NumPy's hint that neither has repeats. It has no effect here.
        invert: Whether to ask instead if each element is missing.
    """
    x, pool = promote(x1, x2)
    if identical(pool.size, 0):
        return full(x.shape, invert, "bool")
    pool = sort(ravel(pool))
    nearest = gather(pool, minimum(_places(pool, x, is_right=False), pool.size - 1), 0)
    found: Tensor = nearest != x if invert else nearest == x
    return found


@operation
@fused
def histogram(
    x: Any, bins: int = 10, range: Sequence[float] | None = None
) -> tuple[Tensor, Tensor]:
    """The counts in bins of equal width, as floats, and the `bins + 1` edges of those.

    A bin holds its lower edge, and the last one also its upper edge.

    Args:
        bins: The number of bins.
        range: The lowest and highest edge, by default the extremes of `x`. Elements outside it, and
            NaN, are not counted.
    """
    given, bins = as_float(x), arguments.integer("bins", bins)
    x = stop_gradient(ravel(widened(given)))
    if range is not None and len(range) != 2:
        raise ValueError(f"`range` must be a pair (low, high); received {range!r}.")
    ends: Sequence[Any] = (0, 1) if range is None else range
    if range is None and not identical(x.size, 0):
        ends = reductions.min(x), reductions.max(x)
    low, high = (as_tensor(end, x.dtype) for end in ends)
    checks.require(
        isfinite(low) & isfinite(high) & (low <= high),
        lambda: ValueError(f"A histogram needs a finite, ascending `range`, not ({low}, {high})."),
    )
    spare = as_tensor(low == high, x.dtype) / 2
    edges = linspace(low - spare, high + spare, bins + 1)
    # Those that are not counted go to two more bins, at either end.
    places = where(x == edges[-1], bins, _places(edges, x, is_right=True))
    counts = primitive("scatter_add", ones(x.shape, "int32"), places, rows=bins + 2)
    return as_tensor(counts[1:-1], x.dtype), as_tensor(edges, given.dtype)


@operation
def quantile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which the share `q` of the elements lie; NaN if one of them is.

    Args:
        q: A share from 0 to 1, or a vector of them, which gives the result a new first axis.
        method: What to take between two elements: a "linear" blend, the "lower", the "higher",
            their "midpoint", or the "nearest" (of two that are equally near, the lower).

    >>> quantile([1, 2, 3, 4, 5], [0.25, 0.625]).tolist()
    [2.0, 3.5]
    """
    x, method = as_float(x), arguments.one_of("method", method, METHODS)
    shares = as_tensor(q, dtypes.promote(x.dtype, dtypes.FLOAT32))
    if shares.ndim > 1:
        raise ValueError(f"`q` must be a number or a vector; received shape {shares.shape}.")
    return _quantile(x, shares, listed_axes(axis, x.ndim), method, keepdims)


@fused
def _quantile(x: Tensor, q: Tensor, axes: tuple[int, ...], method: str, keepdims: bool) -> Tensor:
    checks.require(
        (q >= 0) & (q <= 1), lambda: ValueError(f"`q` must be from 0 to 1; received {q}.")
    )
    lines = in_lines(widened(x), axes)
    *kept, count = lines.shape
    if identical(count, 0):
        result = full((*kept, q.size), float("nan"), x.dtype)
    else:
        order, position = argsort(lines), reshape(q, (*(1,) * len(kept), q.size)) * (count - 1)

        def ranked(rank: Tensor) -> Tensor:
            places = pick_along(order, minimum(as_tensor(rank, "int32"), count - 1), len(kept))
            return pick_along(lines, places, len(kept))

        below = floor(position)
        result = _between(ranked(below), ranked(ceil(position)), position - below, method)
        result = where(isnan(pick_along(lines, order[..., -1:], len(kept))), float("nan"), result)
    result = reshape(moveaxis(result, -1, 0), (*q.shape, *kept))
    result = expand_dims(result, [axis + q.ndim for axis in axes]) if keepdims else result
    return as_tensor(result, x.dtype)


def _between(low: Tensor, high: Tensor, share: Tensor, method: str) -> Tensor:
    if method in ("lower", "higher"):
        return low if method == "lower" else high
    if method == "nearest":
        return where(share <= 0.5, low, high)
    weight = share if method == "linear" else 0.5
    # At a whole position, an infinite element must not be multiplied by a weight of 0.
    return where(share == 0, low, low * (1 - weight) + high * weight)
