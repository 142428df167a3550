"""Reading images at positions between their pixels, and past their edges.

Common arguments:
    fill_mode: What lies past the edges of `a b c d`: "constant" (`fill_value`), "nearest"
        (`a a | a b c d`), "wrap" (`c d | a b c d`), "reflect" (`b a | a b c d`) or "mirror"
        (`c b | a b c d`).
    fill_value: The value past the edges, for "constant".
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import dtypes
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import estimate, fits, larger, stretches
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops.creation import arange
from keraslite.ops.elementwise import floor, minimum, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.pixels import on_batch, saturated
from keraslite.ops.shaping import expand_dims, gather, pad, reshape, unstack
from keraslite.symbolic import operation

FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
# The order of the polynomial that each interpolation lays between pixels.
ORDERS = {"nearest": 0, "bilinear": 1}


def _rounded(x: Tensor) -> Tensor:
    """The nearest whole number. Halves go away from zero, as in Keras."""
    below = floor(x)
    return where(where(x < 0, x - below > 0.5, x - below >= 0.5), below + 1, below)


def _inside(position: Tensor, size: int, fill_mode: str) -> Tensor:
    """The pixel that a whole position stands for. For "constant", it is the nearest."""
    if fill_mode not in ("constant", "nearest"):
        period = {"wrap": size, "reflect": 2 * size, "mirror": larger(2 * size - 2, 1)}[fill_mode]
        # Much faster than an integer remainder. The half keeps rounding away from the steps.
        position -= floor((position + 0.5) / period) * period
        if fill_mode != "wrap":
            position = minimum(position, period - (fill_mode == "reflect") - position)
    # Unlike `clip`, this sends NaN to the first pixel. Each backend casts NaN to another integer.
    return as_tensor(where(position > 0, minimum(position, size - 1), 0), "int32")


def sample(
    images: Tensor, positions: Sequence[Tensor], order: int, fill_mode: str, fill_value: Any
) -> Tensor:
    """The pixels of `images` (batch, *space, channels), in their dtype, at float `positions`.

    There is one tensor of positions for each spatial axis. They have one rank, and broadcast
    together to the shape (batch, ...) that the result has before its channels.
    """
    dtype, fill_value = images.dtype, 0 if fill_value is None else fill_value
    if np.ndim(fill_value) and fill_mode == "constant":
        raise ValueError(f"`fill_value` must be one number; received {fill_value}.")
    # With a border of the fill value, reading past an edge is reading the nearest pixel. That
    # copies the images, so a few points are instead each tested for lying inside.
    points = max(estimate(position.size) for position in positions)
    has_border = fill_mode == "constant" and estimate(math.prod(images.shape[1:-1])) <= points
    if has_border:
        images = pad(images, [(0, 0), *[(1, 1)] * len(positions), (0, 0)], "constant", fill_value)
    count, *space, channels = images.shape
    pixels = reshape(images, (count * math.prod(space), channels))

    def read(start: Tensor, axis: int) -> Tensor:
        """Blend along `axis` and the later axes, within the slices that `start` numbers."""
        if axis == len(space):
            values = gather(pixels, start, 0)
            return widened(as_float(values)) if order else values
        position, size = positions[axis], space[axis]

        def at(whole: Tensor) -> Tensor:
            place = _inside(whole + 1 if has_border else whole, size, fill_mode)
            values = read(start * size + place, axis + 1)
            if has_border or fill_mode != "constant":
                return values
            fill = as_tensor(as_tensor(fill_value, dtype), values.dtype)
            return where(expand_dims((whole >= 0) & (whole < size), -1), values, fill)

        if not order:
            return at(_rounded(position))
        below = floor(position)
        low, high = at(below), at(below + 1)
        share = as_tensor(expand_dims(position - below, -1), low.dtype)
        blended: Tensor = low * (1 - share) + high * share
        return blended

    result = read(reshape(arange(count), (count, *(1,) * (positions[0].ndim - 1))), 0)
    return saturated(_rounded(result) if order and not is_float(dtype) else result, dtype)


def _as_positions(values: Any, images: Tensor) -> Tensor:
    """`values` in floats that are at least as wide as float32, and as those of `images`."""
    return as_tensor(values, dtypes.promote(images.dtype, dtypes.FLOAT32))


@operation
def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    """The images, moved, rotated, sheared or scaled. Gradients reach `transform` too.

    Args:
        transform: `[a0, a1, a2, b0, b1, b2, c0, c1]`, for all images or in a row for each. The
            output at column x and row y is the input at column `(a0 x + a1 y + a2) / k` and row
            `(b0 x + b1 y + b2) / k`, where `k = c0 x + c1 y + 1`.
        interpolation: "nearest" or "bilinear".

    >>> shift = [1, 0, 1, 0, 1, 0, 0, 0]
    >>> affine_transform([[[1.0], [2.0], [3.0]]], shift)[0, :, 0].tolist()
    [2.0, 3.0, 0.0]
    """
    order = ORDERS[arguments.one_of("interpolation", interpolation, ORDERS)]
    fill_mode, x = arguments.one_of("fill_mode", fill_mode, FILL_MODES), as_tensor(images)
    return _transformed(x, _as_positions(transform, x), order, fill_mode, fill_value, data_format)


@fused
def _transformed(
    images: Tensor,
    transform: Tensor,
    order: int,
    fill_mode: str,
    fill: Any,
    data_format: str | None,
) -> Tensor:
    def warp(batch: Tensor) -> Tensor:
        count, height, width, _ = batch.shape
        rows = transform if transform.ndim != 1 else expand_dims(transform, 0)
        if not (rows.ndim == 2 and fits(rows.shape[1], 8) and stretches(rows.shape[0], count)):
            raise ValueError(
                f"`transform` must have shape (8,) or ({count}, 8); received {transform.shape}."
            )
        a0, a1, a2, b0, b1, b2, c0, c1 = unstack(expand_dims(rows, (1, 2)), 8, -1)
        y, x = arange(height, dtype=rows.dtype)[:, None], arange(width, dtype=rows.dtype)
        k = c0 * x + c1 * y + 1
        positions = (b0 * x + b1 * y + b2) / k, (a0 * x + a1 * y + a2) / k
        return sample(batch, positions, order, fill_mode, fill)

    return on_batch(warp, images, 2, data_format)


@operation
@fused
def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0
) -> Tensor:
    """The values of `inputs` at coordinates that need not be whole, nor inside it.

    Args:
        inputs: A tensor of any rank.
        coordinates: Shape (rank of `inputs`, ...). The result has its other axes.
        order: 0 for the nearest element, or 1 for linear interpolation.
    """
    order = arguments.one_of("order", order, ORDERS.values())
    fill_mode, x = arguments.one_of("fill_mode", fill_mode, FILL_MODES), as_tensor(inputs)
    # Past 2**24, float32 no longer tells neighbouring places apart.
    is_long = max(map(estimate, x.shape), default=0) > 2**24
    points = as_tensor(coordinates, "float64") if is_long else _as_positions(coordinates, x)
    if not x.ndim or points.ndim < 2 or not fits(points.shape[0], x.ndim):
        raise ValueError(
            f"Inputs of shape {x.shape} need `coordinates` of shape ({x.ndim}, points, ...); "
            f"received {points.shape}."
        )
    positions = unstack(expand_dims(points, 1), x.ndim)
    values = sample(expand_dims(x, (0, -1)), positions, order, fill_mode, fill_value)
    return reshape(values, points.shape[1:])
