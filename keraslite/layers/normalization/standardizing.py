"""The arithmetic that the normalization layers share."""

import functools
import math
from typing import Any

from keraslite import ops
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.gradients import with_gradient
from keraslite.backend.recording import replaceable
from keraslite.backend.tensor import Tensor


@replaceable
def standardize(
    x: Tensor, axes: Shape, epsilon: float, scale: Any = None, mask: Any = None, center: bool = True
) -> tuple[Tensor, Tensor | None, Tensor]:
    """`(x - mean) / sqrt(variance + epsilon) * scale`, then that mean and variance, as constants.

    The statistics are taken over `axes`, which they keep at size 1, from the elements that `mask`
    allows. `scale` has their shape, and `mask` their rank. Without `center` there is no mean.

    The gradient is written by hand, since it then takes fewer passes over the data. It is made of
    ordinary operations, so it has gradients too.
    """
    forward = functools.partial(_forward, axes, epsilon, center)
    backward = functools.partial(_backward, axes, center)
    outputs, mean, variance = with_gradient(forward, backward, x, scale, mask)
    return outputs, ops.stop_gradient(mean) if center else None, ops.stop_gradient(variance)


def _kept(x: Any, mask: Tensor | None) -> Any:
    return x if mask is None else ops.where(mask, x, 0)


def _count(x: Tensor, axes: Shape, mask: Tensor | None) -> Any:
    """How many elements each statistic is taken from; 1 for none, so that it comes out as 0."""
    if mask is None:
        return larger(math.prod(x.shape[axis] for axis in axes), 1)
    repeats = math.prod(x.shape[axis] for axis in axes if identical(mask.shape[axis], 1))
    return ops.maximum(ops.cast(ops.sum(mask, axes, keepdims=True), x.dtype) * repeats, 1)


def _forward(
    axes: Shape, epsilon: float, center: bool, x: Tensor, scale: Any, mask: Tensor | None
) -> tuple[Any, Any]:
    count = _count(x, axes, mask)
    mean = ops.sum(_kept(x, mask), axes, keepdims=True) / count if center else None
    centered = x - mean if center else x
    # From the centered values: mean(x²) - mean(x)² loses every digit when the mean is large.
    variance = ops.sum(ops.square(_kept(centered, mask)), axes, keepdims=True) / count
    inverse = ops.rsqrt(variance + epsilon)
    outputs = centered * (inverse if scale is None else inverse * scale)
    return (outputs, mean, variance), (centered, inverse, scale, mask)


def _backward(axes: Shape, center: bool, saved: Any, upstream: Any) -> tuple[Any, Any, None]:
    (centered, inverse, scale, mask), gradient = saved, upstream[0]
    count = _count(centered, axes, mask)
    alignment = ops.sum(gradient * centered, axes, keepdims=True) * inverse
    through_statistics = centered * (alignment * inverse / count)
    if center:
        through_statistics += ops.sum(gradient, axes, keepdims=True) / count
    remainder = gradient - _kept(through_statistics, mask)
    if scale is None:
        return remainder * inverse, None, None
    return remainder * (inverse * scale), alignment, None
