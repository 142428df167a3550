"""Picking elements. An index out of range is an error on every backend, compiled or not.

Common arguments:
    axis: The axis to pick along. None flattens `x` first.
"""

import builtins
import math
from typing import Any

import numpy as np

from keraslite.backend import checks, tables
from keraslite.backend.contract import shapes
from keraslite.backend.contract.sizes import all_known, as_size, at_most, fits, identical
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, is_array, primitive, tabulate
from keraslite.ops.axes import one_axis, sizes
from keraslite.ops.creation import arange, cast
from keraslite.ops.elementwise import where
from keraslite.ops.shaping import (
    expand_dims,
    flip,
    gather,
    moveaxis,
    narrow,
    ravel,
    reshape,
    transpose,
)
from keraslite.ops.spans import Span, from_the_start, span
from keraslite.symbolic import operation


def checked_positions(indices: Any, size: int, axis: int) -> Tensor:
    """Checked indices, with negative ones counted from the end."""
    tensor = as_tensor(indices, "int32" if isinstance(indices, list) and not indices else None)
    if tensor.dtype.kind not in "iu":
        raise TypeError(f"Indices must be integers, not {tensor.dtype}. Use ops.cast.")
    checks.require_in_range(
        tensor,
        -size,
        size,
        lambda bad: f"Index {bad} is out of range for axis {axis} of size {size}.",
    )
    if tensor.is_constant and all_known(size):
        return as_tensor(np.asarray(tensor.raw, np.int64) % max(size, 1))
    tensor = cast(tensor, "int32")
    return where(tensor < 0, tensor + size, tensor)


@operation
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or the elements of the flattened tensor.

    Args:
        indices: Integers in any shape, which replaces `axis`. Negative ones count from the end.
    """
    tensor = ravel(x) if axis is None else as_tensor(x)
    along = one_axis(axis or 0, tensor.ndim)
    positions = checked_positions(indices, tensor.shape[along], along)
    tables.note_take(x, positions, axis)
    return gather(tensor, positions, along)


def _pick(x: Tensor, positions: list[Tensor]) -> Tensor:
    """Index the leading axes of `x` together, by positions that broadcast and are in range."""
    leading, rest = x.shape[: len(positions)], x.shape[len(positions) :]
    flat = positions[0]
    for size, position in zip(leading[1:], positions[1:], strict=True):
        flat = flat * size + position
    return primitive("take", reshape(x, (math.prod(leading), *rest)), flat)


def counted(*shape: int) -> Any:
    """0, 1, 2 and so on, in this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def pick_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for a non-negative axis, and positions that are known to be in range."""
    shapes.broadcast(*[(*t.shape[:axis], 1, *t.shape[axis + 1 :]) for t in (x, positions)])

    def counting(along: int) -> Tensor:
        shape = (*(1,) * along, x.shape[along], *(1,) * (x.ndim - along - 1))
        return tabulate(counted, shape, shape, int)

    return _pick(x, [positions if index == axis else counting(index) for index in range(x.ndim)])


@operation
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """For each line of `x` along `axis`, the elements at that line of `indices`.

    Args:
        indices: Integers with as many axes as `x`, whose other axes broadcast with it.
    """
    x = ravel(x) if axis is None else as_tensor(x)
    axis = one_axis(axis or 0, x.ndim)
    positions = checked_positions(indices, x.shape[axis], axis)
    if positions.ndim != x.ndim:
        raise ValueError(f"Indices {positions.shape} need as many axes as the tensor {x.shape}.")
    return pick_along(x, positions, axis)


def box_start(start: Any, size: int, length: int) -> Tensor:
    """The first of `size` positions that fit an axis. `start` may be traced, or negative."""
    first = as_tensor(start, "int32")
    first = where(first < 0, first + length, first)
    checks.require(
        (first >= 0) & (first + size <= length),
        lambda: checks.IndexRangeError(
            f"{size} elements from position {int(start)} do not fit an axis of size {length}."
        ),
    )
    return first


@operation
def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    """The box of this `shape` whose corner is at `start_indices`. A size of -1 runs to the end.

    Args:
        start_indices: The first index on each axis. They may be traced, or negative.
        shape: The size of the box on each axis.
    """
    x = as_tensor(inputs)
    if not len(start_indices) == len(shape) == x.ndim:
        raise ValueError(f"A slice of shape {x.shape} needs a start and a size for each axis.")
    for axis, (start, size) in enumerate(zip(start_indices, sizes(shape), strict=True)):
        to_the_end = identical(size, -1)
        if isinstance(start, HasValue) and not to_the_end:
            x = gather(x, box_start(start, size, x.shape[axis]) + arange(size), axis)
        else:
            first = from_the_start(as_size(start), x.shape[axis])
            x = narrow(x, axis, first, x.shape[axis] if to_the_end else first + size)
    return x


@operation
def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    """1 at each label's place along a new `axis`. A negative label, used for padding, is all 0.

    Args:
        x: Whole numbers below `num_classes`.
        axis: The place of the new axis in the result.
    """
    if sparse:
        raise ValueError("keraslite has no `sparse` tensors.")
    labels = as_tensor(x)
    checks.require_whole(labels, "label", num_classes)
    checks.require_in_range(
        labels,
        np.iinfo("int32").min,
        num_classes,
        lambda bad: (
            f"one_hot received {bad}, but {num_classes} classes run from 0 to {num_classes - 1}."
        ),
    )
    hot = expand_dims(cast(labels, "int32"), -1) == arange(num_classes)
    return moveaxis(cast(hot, dtype), -1, axis)


@operation
def get_item(x: Any, key: Any) -> Tensor:
    """`x[key]`, by NumPy's rules. A boolean mask needs known values, so it cannot be compiled.

    Args:
        key: Integers, slices, None, `...`, and arrays of indices or booleans, alone or in a tuple.
    """
    x = as_tensor(x)
    entries, together = _expand(key, x.shape)
    x = _apply_slices(x, [entry for entry in entries if entry is not None])
    if new_axes := [axis for axis, entry in enumerate(entries) if entry is None]:
        x = expand_dims(x, new_axes)
    picked = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, Tensor)}
    if not picked:
        return reshape(
            x, [n for n, entry in zip(x.shape, entries, strict=True) if not isinstance(entry, int)]
        )
    # Beside an index array, NumPy treats a plain integer as one too.
    picked |= {axis: as_tensor(0) for axis, entry in enumerate(entries) if isinstance(entry, int)}
    axes = sorted(picked)
    others = [axis for axis in range(x.ndim) if axis not in picked]
    result = _pick(transpose(x, axes + others), [picked[axis] for axis in axes])
    rank = result.ndim - len(others)
    return moveaxis(result, range(rank), range(axes[0], axes[0] + rank)) if together else result


def _expand(key: Any, shape: shapes.Shape) -> tuple[list[Any], bool]:
    """A slice, an integer or positions for each axis, with None for new axes.

    Also whether the index arrays stand side by side, which decides where their axes go.
    """
    given: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, np.integer):
            entry = int(entry)
        if isinstance(entry, list | range | tuple) or is_array(entry):
            entry = as_tensor(list(entry) if isinstance(entry, range) else entry)
            entry = cast(entry, "int32") if entry.dtype.kind == "f" and not entry.size else entry
        elif isinstance(entry, bool) or not (
            entry is None or entry is ... or isinstance(entry, int | builtins.slice)
        ):
            raise TypeError(f"Cannot index a tensor with {entry!r}.")
        given.append(entry)

    def width(entry: Any) -> int:
        is_mask = isinstance(entry, Tensor) and entry.dtype.kind == "b"
        return 0 if entry is None or entry is ... else entry.ndim if is_mask else 1

    spare, ellipses = len(shape) - sum(map(width, given)), sum(entry is ... for entry in given)
    if spare < 0 or ellipses > 1:
        raise IndexError(f"The index {key!r} does not fit a tensor of shape {shape}.")
    arrays = [place for place, entry in enumerate(given) if isinstance(entry, Tensor | int)]
    entries: list[Any] = []
    for entry in given if ellipses else [*given, ...]:
        axis = sum(earlier is not None for earlier in entries)
        if entry is ...:
            entries += [builtins.slice(None)] * spare
        elif isinstance(entry, Tensor) and entry.dtype.kind == "b":
            if not fits(entry.shape, shape[axis : axis + entry.ndim]):
                raise IndexError(f"A mask of shape {entry.shape} does not fit shape {shape}.")
            entries += map(as_tensor, entry.host().nonzero())
        elif isinstance(entry, int) and at_most(-shape[axis], entry, shape[axis] - 1):
            entries.append(from_the_start(entry, shape[axis]))
        elif isinstance(entry, Tensor | int):
            entries.append(checked_positions(entry, shape[axis], axis))
        else:
            entries.append(entry)
    return entries, not arrays or arrays[-1] - arrays[0] == len(arrays) - 1


def _apply_slices(x: Tensor, entries: list[Any]) -> Tensor:
    spans = [
        span(entry, size)
        if isinstance(entry, builtins.slice)
        else Span(entry, entry + 1)
        if isinstance(entry, int)
        else Span(0, size)
        for entry, size in zip(entries, x.shape, strict=True)
    ]
    if not spans:
        return x
    starts, stops, steps, reversed_ = zip(*spans, strict=True)
    if not identical((starts, stops, steps), ((0,) * x.ndim, x.shape, (1,) * x.ndim)):
        x = primitive("slice", x, starts=starts, stops=stops, steps=steps)
    backwards = [axis for axis, flag in enumerate(reversed_) if flag]
    return flip(x, backwards) if backwards else x
