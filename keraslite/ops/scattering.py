"""Writing values at indices, into a new tensor."""

import math
from typing import Any

from keraslite import arguments
from keraslite.backend import checks
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.ops.axes import sizes
from keraslite.ops.creation import arange, ones, zeros
from keraslite.ops.elementwise import add, clip, where, widened
from keraslite.ops.indexing import box_start, checked_positions
from keraslite.ops.shaping import broadcast_to, expand_dims, gather, narrow, reshape, unstack
from keraslite.symbolic import operation


@operation
def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    """Zeros of this `shape`, with `values` added at `indices`, whose last axis is coordinates."""
    indices, values, shape = as_tensor(indices), as_tensor(values), sizes(shape)
    if not indices.ndim or not 1 <= indices.shape[-1] <= len(shape):
        raise ValueError(f"Indices {indices.shape} do not hold coordinates in shape {shape}.")
    leading, rest = shape[: indices.shape[-1]], shape[indices.shape[-1] :]
    flat = zeros(indices.shape[:-1], "int32")
    for axis, coordinates in enumerate(unstack(indices, axis=-1)):
        flat = flat * shape[axis] + checked_positions(coordinates, shape[axis], axis)
    updates = broadcast_to(widened(values), flat.shape + rest)
    total = primitive("scatter_add", updates, flat, rows=math.prod(leading))
    return as_tensor(reshape(total, shape), values.dtype)


@operation
def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    """`inputs` with `updates` put at distinct `indices`, or added there for reduction "add"."""
    x, indices = as_tensor(inputs), as_tensor(indices)
    placed = scatter(indices, as_tensor(updates, x.dtype), x.shape)
    if reduction == "add":
        return add(x, placed)
    arguments.refuse("scatter_update", reduction=reduction)
    hits = scatter(indices, 1, x.shape[: indices.shape[-1]])
    checks.require(hits <= 1, lambda: ValueError("scatter_update received one index twice."))
    return where(expand_dims(hits, range(hits.ndim, x.ndim)), placed, x)


@operation
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    """`inputs` with `updates` put in the box whose corner, which may be traced, is given."""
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


@operation
def segment_sum(
    data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """The sum of the rows of `data` in each segment. A negative id belongs to none.

    Compiled code needs `num_segments`. The ids may come in any order, whatever `sorted` says.
    """
    data, ids = as_tensor(data), as_tensor(segment_ids)
    count = _count_of(ids) if num_segments is None else num_segments
    reason = f"there are {count} segments"
    rows = checks.as_indices(where(ids < 0, 0, ids), larger(count, 1), "segment id", reason)
    rows = where(ids < 0, count, rows)
    total = primitive("scatter_add", widened(data), rows, rows=count + 1)
    return as_tensor(narrow(total, 0, 0, count), data.dtype)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """How often each integer from 0 occurs along the last axis. It needs known values."""
    arguments.refuse("bincount", sparse=sparse)
    x = as_tensor(x)
    bins, rows = max(_count_of(x), minlength), math.prod(x.shape[:-1])
    ids = checks.as_indices(x, bins, "value", "bincount counts from 0")
    ids += reshape(arange(rows) * bins, (*x.shape[:-1], 1))
    # As in NumPy, weights that are bytes or booleans add up to more than their dtype holds.
    terms = ones(x.shape, "int32") if weights is None else as_tensor(weights)
    counts = segment_sum(terms if is_float(terms.dtype) else widened(terms), ids, rows * bins)
    return reshape(counts, (*x.shape[:-1], bins))
