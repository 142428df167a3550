"""Rearranging, joining and splitting."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import tree
from keraslite.backend.contract.sizes import all_known, at_most, fits, identical, larger, smaller
from keraslite.backend.recording import replaceable
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, primitive, promote, tabulate
from keraslite.ops.axes import listed_axes, one_axis, sizes
from keraslite.ops.spans import span
from keraslite.symbolic import operation


@operation
def reshape(x: Any, newshape: Any) -> Tensor:
    """The same elements in a new shape. One size may be -1, for whatever is left.

    Args:
        newshape: The new sizes, with the same product as the old.
    """
    x, shape = as_tensor(x), sizes(newshape)
    free = [axis for axis, size in enumerate(shape) if type(size) is int and size == -1]
    if len(free) == 1:
        total, rest = x.size, -math.prod(shape)
        if at_most(1, rest) and fits(total // rest * rest, total):
            shape = (*shape[: free[0]], total // rest, *shape[free[0] + 1 :])
    return _same(x) if identical(shape, x.shape) else primitive("reshape", x, shape=shape)


def _same(x: Tensor) -> Tensor:
    """`x` without its mask and logits, which no rearrangement keeps."""
    return Tensor(x.raw, x.backend)


@operation
def ravel(x: Any) -> Tensor:
    """All elements along one axis."""
    x = as_tensor(x)
    return reshape(x, x.size)


@operation
def expand_dims(x: Any, axis: Any) -> Tensor:
    """`x` with a new axis of size 1 at each position in `axis`.

    Args:
        axis: The place, or places, of the new axes in the result.
    """
    x = as_tensor(x)
    rank = x.ndim + len(sizes(axis))
    new, old = listed_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if index in new else next(old) for index in range(rank)])


@operation
def squeeze(x: Any, axis: Any = None) -> Tensor:
    """`x` without the given axes of size 1, or without all of them.

    Args:
        axis: The axis or axes to drop. None drops all that have size 1.
    """
    x = as_tensor(x)
    axes = listed_axes(axis, x.ndim)
    if axis is None:
        # An unknown size is taken not to be 1, or the result would have no known rank.
        return reshape(x, [size for size in x.shape if at_most(2, size) or identical(size, 0)])
    if not all(fits(x.shape[index], 1) for index in axes):
        raise ValueError(f"Cannot squeeze axis {axis} of shape {x.shape}: its size is not 1.")
    return reshape(x, [size for index, size in enumerate(x.shape) if index not in axes])


@operation
def transpose(x: Any, axes: Any = None) -> Tensor:
    """`x` with its axes in the given order, or reversed.

    Args:
        axes: For each axis of the result, the axis of `x` that it is.
    """
    x = as_tensor(x)
    order = listed_axes(axes, x.ndim)[:: -1 if axes is None else 1]
    return _same(x) if order == tuple(range(x.ndim)) else primitive("transpose", x, axes=order)


@operation
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged.

    Args:
        axis1, axis2: The axes to exchange.
    """
    x = as_tensor(x)
    a, b = one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operation
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """`x` with the `source` axes at `destination`, and the others in their order.

    Args:
        source: The axis or axes to move.
        destination: The place of each in the result.
    """
    x = as_tensor(x)
    moved = dict(zip(listed_axes(destination, x.ndim), listed_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@operation
def broadcast_to(x: Any, shape: Any) -> Tensor:
    """`x` repeated along new and unit axes."""
    x, shape = as_tensor(x), sizes(shape)
    return _same(x) if identical(shape, x.shape) else primitive("broadcast_to", x, shape=shape)


@operation
def flip(x: Any, axis: Any = None) -> Tensor:
    """`x` reversed along `axis`, or along all axes."""
    x = as_tensor(x)
    return primitive("flip", x, axes=tuple(sorted(listed_axes(axis, x.ndim))))


def _joinable(xs: Any) -> list[Tensor]:
    if not len(xs):
        raise ValueError("There is nothing to join: the list of tensors is empty.")
    return promote(*xs)


@operation
def concatenate(xs: Sequence[Any], axis: int | None = 0) -> Tensor:
    """The tensors joined along an existing axis, or flattened and joined for None.

    Args:
        axis: The axis to join along. The tensors must agree on all others.
    """
    tensors = _joinable(xs)
    if axis is None:
        tensors, axis = [ravel(x) for x in tensors], 0
    return primitive("concatenate", *tensors, axis=one_axis(axis, tensors[0].ndim))


@operation
def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis.

    Args:
        x: A list of tensors.
        axis: The place of the new axis in the result.
    """
    tensors = _joinable(x)
    if not all(fits(tensor.shape, tensors[0].shape) for tensor in tensors):
        raise ValueError(f"Only equal shapes stack; received {[t.shape for t in tensors]}.")
    return concatenate([expand_dims(tensor, axis) for tensor in tensors], axis)


def narrow(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """`x[start:stop]` along a non-negative axis, with bounds that are in range."""
    starts = tuple(start if index == axis else 0 for index in range(x.ndim))
    stops = (*x.shape[:axis], stop, *x.shape[axis + 1 :])
    return primitive("slice", x, starts=starts, stops=stops, steps=(1,) * x.ndim)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take` along a non-negative axis, for indices that are known to be in range."""
    rows = primitive("take", moveaxis(x, axis, 0), indices)
    return moveaxis(rows, range(indices.ndim), range(axis, axis + indices.ndim))


@operation
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut into that many equal parts, or at those positions.

    Args:
        indices_or_sections: The number of parts, or a list of the positions to cut at.
        axis: The axis to cut.
    """
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    length, cuts = x.shape[axis], sizes(indices_or_sections)
    if isinstance(indices_or_sections, int) or not np.ndim(indices_or_sections):
        if cuts[0] <= 0 or not fits(length // cuts[0] * cuts[0], length):
            raise ValueError(f"An axis of size {length} does not split into {cuts[0]} equal parts.")
        each = length // cuts[0]
        return [narrow(x, axis, each * part, each * (part + 1)) for part in range(cuts[0])]
    spans = [span(slice(a, b), length) for a, b in itertools.pairwise((0, *cuts, length))]
    return [narrow(x, axis, part.start, part.stop) for part in spans]


@operation
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """As `split`, but the axis need not divide evenly: the first parts are then one longer.

    Args:
        indices_or_sections: The number of parts, or a list of the positions to cut at.
        axis: The axis to cut.
    """
    x = as_tensor(x)
    if np.ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    axis, parts = (
        one_axis(axis, x.ndim),
        arguments.integer("indices_or_sections", indices_or_sections),
    )
    each, spare = x.shape[axis] // parts, x.shape[axis] % parts
    cuts = [part * each + smaller(part, spare) for part in range(parts + 1)]
    return [narrow(x, axis, *ends) for ends in itertools.pairwise(cuts)]


@operation
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices of `x` along `axis`, which they lose.

    Args:
        num: The size of `axis`, which must be given if that is unknown.
        axis: The axis to take apart.
    """
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    if num is not None and not fits(num, x.shape[axis]):
        raise ValueError(f"`num` is {num}, but axis {axis} of shape {x.shape} has another size.")
    count = x.shape[axis] if num is None else num
    return [squeeze(narrow(x, axis, index, index + 1), axis) for index in range(count)]


@operation
def tile(x: Any, repeats: Any) -> Tensor:
    """`x` laid end to end `repeats` times along each axis.

    Args:
        repeats: A count for each axis. Fewer counts are for the last axes, and more add axes in
            front.
    """
    x, counts = as_tensor(x), sizes(repeats)
    rank = max(x.ndim, len(counts))
    pairs = list(
        zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape, strict=True)
    )
    spaced = reshape(x, [size for _, length in pairs for size in (1, length)])
    return reshape(broadcast_to(spaced, list(itertools.chain(*pairs))), list(map(math.prod, pairs)))


@operation
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element `repeats` times along `axis`, or along the flattened tensor.

    Args:
        repeats: One count for all elements, or one for each position along `axis`.
        axis: The axis to repeat along. None flattens `x` first.
    """
    x = ravel(x) if axis is None else as_tensor(x)
    axis, counts = one_axis(axis or 0, x.ndim), sizes(repeats)
    if len(counts) != 1:
        if not fits(len(counts), x.shape[axis]):
            raise ValueError(f"{len(counts)} `repeats` do not fit axis {axis} of shape {x.shape}.")
        return gather(x, as_tensor(np.repeat(np.arange(len(counts)), counts)), axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, counts[0], *after))
    return reshape(spread, (*before, length * counts[0], *after))


@operation
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """`x` shifted along `axis`, with what falls off one end coming in at the other.

    Args:
        shift: How far elements move towards the end: one number, or one for each axis.
        axis: The axis or axes to shift along. None shifts the flattened tensor, and restores its
            shape.
    """
    tensor = as_tensor(x)
    if axis is None:
        return reshape(roll(ravel(tensor), shift, 0), tensor.shape)
    if isinstance(shift, HasValue) and not shift.shape:
        for along in listed_axes(axis, tensor.ndim):
            length = tensor.shape[along]
            positions = tabulate(np.arange, (length,), (length,), int)
            tensor = gather(tensor, (positions - shift) % larger(length, 1), along)
        return tensor
    shifts = sizes(shift)
    for which, index in zip(*np.broadcast_arrays(range(len(shifts)), sizes(axis)), strict=True):
        along = one_axis(index, tensor.ndim)
        length = tensor.shape[along]
        cut = -shifts[which] % larger(length, 1)
        parts = narrow(tensor, along, cut, length), narrow(tensor, along, 0, cut)
        tensor = concatenate(parts, along)
    return tensor


@operation
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    """`x` with (before, after) elements added on each axis.

    Args:
        pad_width: A pair (before, after) for each axis, or one pair or number for all.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
        constant_values: The number to pad with in "constant" mode, by default 0.
    """
    tensor = as_tensor(x)
    try:
        widths = _pairs(pad_width, tensor.ndim)
    except ValueError:
        raise ValueError(f"pad_width {pad_width} does not fit shape {tensor.shape}.") from None
    if mode == "constant":
        return _pad_constant(tensor, tuple((*sizes(pair), 0) for pair in widths), constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap") or constant_values is not None:
        raise ValueError(f"Cannot pad with mode={mode!r} and constant_values={constant_values}.")

    for axis, pair in enumerate(widths):
        if not identical(pair, [0, 0]):
            tensor = _extended(tensor, axis, mode, *pair)
    return tensor


def _extended(x: Tensor, axis: int, mode: str, before: int, after: int) -> Tensor:
    length = x.shape[axis]
    if not (all_known(length, before, after) and 0 <= before < length and 0 <= after < length):
        return gather(x, padded_positions(mode, length, before, after), axis)
    # Joining slices is faster than gathering, which moves the axis first and back.
    if mode == "wrap":
        head, tail = narrow(x, axis, length - before, length), narrow(x, axis, 0, after)
    elif mode == "edge":
        head = repeat(narrow(x, axis, 0, 1), before, axis)
        tail = repeat(narrow(x, axis, length - 1, length), after, axis)
    else:
        skipped = int(mode == "reflect")
        head = flip(narrow(x, axis, skipped, before + skipped), axis)
        tail = flip(narrow(x, axis, length - after - skipped, length - skipped), axis)
    return concatenate([head, x, tail], axis)


@replaceable
def padded_positions(mode: str, *extent: int) -> Tensor:
    """Where each element of a padded axis comes from. `extent` is (length, before, after)."""

    def positions(length: int, *pair: int) -> Any:
        return np.pad(np.arange(length), pair, mode)  # type: ignore[call-overload]

    return tabulate(positions, extent, (sum(extent),), int)


def _pairs(widths: Any, rank: int) -> list[list[int]]:
    """`widths` broadcast to a (before, after) for each axis."""
    if all_known(widths):
        pairs: list[list[int]] = np.broadcast_to(np.asarray(widths), (rank, 2)).tolist()
        return pairs
    # NumPy would look at an unknown size, so it is given each size's place in the list.
    leaves, structure = tree.split(widths)
    places = _pairs(tree.join(structure, range(len(leaves))), rank)
    return [[leaves[place] for place in pair] for pair in places]


def _pad_constant(x: Tensor, widths: Any, value: Any) -> Tensor:
    padded = primitive("pad", x, widths=widths)
    if value is None or (isinstance(value, int | float) and value == 0):
        return padded
    if np.ndim(value):
        raise ValueError(f"`constant_values` must be one number; received {value}.")
    inside = primitive("pad", broadcast_to(True, x.shape), widths=widths)
    return primitive("where", inside, padded, as_tensor(value, x.dtype))
