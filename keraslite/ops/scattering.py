"""Writing values at indices, into a new tensor.

Common arguments:
    indices: Integers whose last axis holds coordinates along the first axes of the result.
    data: Rows to combine.
    segment_ids: The segment of each row, in any order. A negative id belongs to none.
    num_segments: The number of rows of the result, by default the largest id plus 1. Compiled code
        needs it.
    sorted: A hint that the ids ascend. It has no effect here.
"""

import math
from typing import Any

from keraslite import arguments
from keraslite.backend import checks
from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.ops.axes import sizes
from keraslite.ops.creation import arange, ones, zeros
from keraslite.ops.elementwise import add, clip, maximum, minimum, multiply, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.indexing import box_start, checked_positions
from keraslite.ops.routines import routine
from keraslite.ops.shaping import broadcast_to, expand_dims, gather, narrow, reshape, unstack
from keraslite.symbolic import operation

_COMBINATIONS = {"max": maximum, "min": minimum, "mul": multiply}


def _addressed(indices: Any, values: Tensor, shape: Shape) -> tuple[Tensor, Tensor, int]:
    """Values for the rows of a flattened `shape`, the row that each goes to, and the row count."""
    indices = as_tensor(indices)
    if not indices.ndim or not 1 <= indices.shape[-1] <= len(shape):
        raise ValueError(f"Indices {indices.shape} do not hold coordinates in shape {shape}.")
    leading, rest = shape[: indices.shape[-1]], shape[indices.shape[-1] :]
    flat = zeros(indices.shape[:-1], "int32")
    for axis, coordinates in enumerate(unstack(indices, axis=-1)):
        flat = flat * shape[axis] + checked_positions(coordinates, shape[axis], axis)
    return broadcast_to(values, flat.shape + rest), flat, math.prod(leading)


def _reduced(updates: Tensor, indices: Tensor, rows: int, reduction: str) -> Tensor:
    """For each row, the "max", "min" or "mul" of the updates that go to it."""
    # Integers keep their dtype, whose extremes stand in a row that has no update.
    wide = widened(updates) if is_float(updates.dtype) else updates
    wide = as_tensor(wide, "uint8") if wide.dtype.kind == "b" else wide
    result = routine("scatter_reduce", _reduced_rule, wide, indices, rows=rows, reduction=reduction)
    return as_tensor(result, updates.dtype)


def _reduced_rule(
    gradient: Tensor, updates: Tensor, indices: Tensor, rows: int, reduction: str
) -> tuple[Tensor, None]:
    def of_its_row(values: Tensor) -> Tensor:
        return primitive("take", values, indices)

    def totals(terms: Tensor) -> Tensor:
        return primitive("scatter_add", as_tensor(terms, updates.dtype), indices, rows=rows)

    if reduction != "mul":  # Tied extremes share the gradient.
        wins = updates == of_its_row(_reduced(updates, indices, rows, reduction))
        return where(wins, of_its_row(gradient / maximum(totals(wins), 1)), 0), None
    # The product of the other factors, without dividing by a zero.
    is_zero = updates == 0
    factors = where(is_zero, 1, updates)
    others = of_its_row(gradient * _reduced(factors, indices, rows, reduction)) / factors
    # One zero among the others stays a factor, since the gradient's own gradient depends on it.
    zeros_beside, zero = of_its_row(totals(is_zero)) - is_zero, where(is_zero, updates, 0)
    lone_zero = where(zeros_beside == 1, of_its_row(totals(zero)) - zero, 0)
    return where(zeros_beside == 0, others, others * lone_zero), None


@operation
def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    """Zeros of this `shape`, with `values` added at `indices`.

    Args:
        values: An element, or a slice of the remaining axes, for each index.
    """
    values, shape = as_tensor(values), sizes(shape)
    updates, flat, rows = _addressed(indices, widened(values), shape)
    return as_tensor(
        reshape(primitive("scatter_add", updates, flat, rows=rows), shape), values.dtype
    )


@operation
@fused
def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    """`inputs` with `updates` put at `indices`, or combined with what is there.

    Args:
        updates: An element, or a slice of the remaining axes, for each index.
        reduction: "add", "max", "min" or "mul", with which an index may come several times. None
            replaces, and needs distinct indices.
    """
    x, indices = as_tensor(inputs), as_tensor(indices)
    updates = as_tensor(updates, x.dtype)
    reduction = arguments.one_of("reduction", reduction, (None, "add", *_COMBINATIONS))
    if reduction in _COMBINATIONS:
        reduced = _reduced(*_addressed(indices, updates, x.shape), reduction)
        return _COMBINATIONS[reduction](x, reshape(reduced, x.shape))
    placed = scatter(indices, updates, x.shape)
    if reduction == "add":
        return add(x, placed)
    hits = scatter(indices, 1, x.shape[: indices.shape[-1]])
    checks.require(hits <= 1, lambda: ValueError("scatter_update received one index twice."))
    return where(expand_dims(hits, range(hits.ndim, x.ndim)), placed, x)


@operation
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    """`inputs` with `updates` put in the box whose corner, which may be traced, is given.

    Args:
        start_indices: The first index of the box on each axis.
        updates: The new contents of the box, with as many axes as `inputs`.
    """
    x = as_tensor(inputs)
    box, inside = as_tensor(updates, x.dtype), as_tensor(True)
    if not len(start_indices) == box.ndim == x.ndim:
        raise ValueError(f"An update of shape {x.shape} needs a start and a size for each axis.")
    for axis, (start, size) in enumerate(zip(start_indices, box.shape, strict=True)):
        offsets = arange(x.shape[axis]) - box_start(start, size, x.shape[axis])
        if not identical(size, x.shape[axis]) and not identical(box.size, 0):
            box = gather(box, clip(offsets, 0, size - 1), axis)
            inside &= expand_dims((offsets >= 0) & (offsets < size), range(1, x.ndim - axis))
    return x if identical(box.size, 0) else where(inside, box, x)


def _count_of(ids: Tensor) -> int:
    return max(int(ids.host().max()) + 1, 0) if ids.size else 0


def _segment_count(ids: Any, num_segments: int | None) -> int:
    return _count_of(as_tensor(ids)) if num_segments is None else num_segments


@fused
def _by_segment(data: Tensor, ids: Tensor, count: int, reduction: str) -> Tensor:
    reason = f"there are {count} segments"
    rows = checks.as_indices(where(ids < 0, 0, ids), larger(count, 1), "segment id", reason)
    rows = where(ids < 0, count, rows)
    if reduction == "add":
        result = primitive("scatter_add", widened(data), rows, rows=count + 1)
    else:
        result = _reduced(data, rows, count + 1, reduction)
    return as_tensor(narrow(result, 0, 0, count), data.dtype)


@operation
def segment_sum(
    data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """The sum of the rows of `data` in each segment."""
    count = _segment_count(segment_ids, num_segments)
    return _by_segment(as_tensor(data), as_tensor(segment_ids), count, "add")


@operation
def segment_max(
    data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """The maximum of the rows in each segment. An empty one has -inf, or the lowest integer."""
    count = _segment_count(segment_ids, num_segments)
    return _by_segment(as_tensor(data), as_tensor(segment_ids), count, "max")


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """How often each integer from 0 occurs along the last axis. It needs known values.

    Args:
        x: Integers from 0 up. Each row is counted by itself.
        weights: What each element adds to its bin in place of 1, shaped like `x`.
        minlength: The least number of bins.
    """
    arguments.refuse("bincount", sparse=sparse)
    x = as_tensor(x)
    bins, rows = max(_count_of(x), minlength), math.prod(x.shape[:-1])
    ids = checks.as_indices(x, bins, "value", "bincount counts from 0")
    ids += reshape(arange(rows) * bins, (*x.shape[:-1], 1))
    # As in NumPy, weights that are bytes or booleans add up to more than their dtype holds.
    terms = ones(x.shape, "int32") if weights is None else as_tensor(weights)
    counts = segment_sum(terms if is_float(terms.dtype) else widened(terms), ids, rows * bins)
    return reshape(counts, (*x.shape[:-1], bins))
