"""Averages, counts and ranks."""

import math
from typing import Any

from keraslite.backend import checks
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import fits, identical, smaller
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.ops import reductions
from keraslite.ops.axes import listed_axes, one_axis
from keraslite.ops.elementwise import isnan, logical_and, rsqrt, subtract, where, widened
from keraslite.ops.indexing import pick_along
from keraslite.ops.shaping import broadcast_to, expand_dims, moveaxis, narrow, reshape
from keraslite.ops.sorting import sort
from keraslite.symbolic import operation


def _along(values: Any, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis."""
    return reshape(values, (-1, *(1,) * (rank - 1 - one_axis(axis, rank))))


def in_lines(x: Tensor, axes: Shape) -> Tensor:
    """`x` with `axes` joined into one last axis."""
    kept = x.ndim - len(axes)
    moved = moveaxis(x, axes, range(kept, x.ndim))
    return reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))


@operation
def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    """The mean, under `weights` that have the shape of `x` or lie along `axis`.

    Args:
        weights: A weight for each element, or for each position along `axis`. None is all equal.
    """
    if weights is None:
        return reductions.mean(x, axis)
    x, weights = promote(x, weights, at_least=2)
    if not fits(weights.shape, x.shape):
        axes = listed_axes(axis, x.ndim)
        if axis is None or not fits(weights.shape, tuple(x.shape[index] for index in axes)):
            raise ValueError(f"Weights {weights.shape} do not fit axis {axis} of shape {x.shape}.")
        others = [x.shape[index] for index in range(x.ndim) if index not in axes]
        weights = broadcast_to(weights, (*others, *weights.shape))
        weights = moveaxis(weights, range(len(others), x.ndim), axes)
    wide = widened(weights)
    return as_tensor(reductions.sum(x * wide, axis) / reductions.sum(wide, axis), x.dtype)


@operation
def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the middle two."""
    x = as_float(x)
    axes = listed_axes(axis, x.ndim)
    lines = in_lines(x, axes)
    if identical(count := lines.shape[-1], 0):
        return reductions.mean(x, axes, keepdims)
    ordered = sort(lines)
    middle = reductions.mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)
    middle = where(isnan(ordered[..., -1]), math.nan, middle)
    return expand_dims(middle, axes) if keepdims else middle


@operation
def moments(
    x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the variance. They always cover the whole batch, on however many devices.

    Args:
        axes: The axis or axes to reduce.
        synchronized: Has no effect, since the statistics always cover all devices.
    """
    return reductions.mean(x, axes, keepdims), reductions.var(x, axes, keepdims)


@operation
def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 0.001,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with vectors along `axis`.

    Args:
        mean, variance: The statistics, each a vector along `axis`.
        axis: The axis of the features.
        offset: A vector to add last. None is 0.
        scale: A vector to multiply by. None is 1.
        epsilon: What is added to the variance.
    """
    x = as_float(x)
    wide = widened(x)
    statistics = (mean, variance, 0 if offset is None else offset, 1 if scale is None else scale)
    mean, variance, offset, scale = (
        _along(as_tensor(vector, wide.dtype), axis, x.ndim) for vector in statistics
    )
    return as_tensor((wide - mean) * (rsqrt(variance + epsilon) * scale) + offset, x.dtype)


@operation
def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    """How many elements are not zero."""
    return reductions.sum(as_tensor(x, "bool"), axis)


@operation
def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times.

    Args:
        a: The tensor whose neighbours are subtracted.
        n: How many times to do so. Each shortens the axis by 1.
        axis: The axis along which they are neighbours.
    """
    if n < 0:
        raise ValueError(f"`n` must not be negative; received {n}.")
    x = as_tensor(a)
    axis = one_axis(axis, x.ndim)
    for _ in range(n):
        size = x.shape[axis]
        gap = smaller(size, 1)
        x = as_tensor(subtract(narrow(x, axis, gap, size), narrow(x, axis, 0, size - gap)), x.dtype)
    return x


@operation
def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """Whether fewer than `k` classes score above the target's class. A NaN score never is.

    Args:
        targets: An integer label for each row.
        predictions: Scores, with the classes on the last axis.
        k: How many of the best classes count.
    """
    scores = as_tensor(predictions)
    classes = scores.shape[-1]
    labels = checks.as_indices(as_tensor(targets), classes, "label", f"of {classes} classes")
    if not fits(labels.shape, scores.shape[:-1]):
        raise ValueError(f"Targets {labels.shape} do not fit predictions {scores.shape}.")
    own = pick_along(scores, expand_dims(labels, -1), labels.ndim)
    return logical_and(reductions.sum(scores > own, -1) < k, ~isnan(own[..., 0]))
