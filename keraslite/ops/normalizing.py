"""Normalizing each sample by its own statistics, which are computed in at least float32.

Common arguments:
    axis: The axis, or the axes, that the statistics are taken over.
    epsilon: What is added under the root. By default it is `config.epsilon()`.
"""

from typing import Any

from keraslite.backend import settings
from keraslite.backend.contract import Shape
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops.axes import listed_axes
from keraslite.ops.elementwise import rsqrt, square, widened
from keraslite.ops.fusing import fused
from keraslite.ops.reductions import mean, var
from keraslite.ops.shaping import reshape
from keraslite.symbolic import operation


def _over_root(x: Tensor, power: Tensor, epsilon: float | None) -> Tensor:
    scaled: Tensor = x * rsqrt(power + (settings.epsilon() if epsilon is None else epsilon))
    return scaled


def _spread(weights: Any, x: Tensor, axes: Shape) -> Tensor:
    """Weights that have only the sizes of `axes`, shaped to broadcast against `x`."""
    tensor = as_tensor(weights, x.dtype)
    if tensor.ndim in (0, x.ndim) or axes == (x.ndim - 1,):
        return tensor
    return reshape(tensor, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])


@operation
@fused
def layer_normalization(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta.

    Args:
        gamma: The factor, with the sizes of `axis`. None is 1.
        beta: The offset, with the sizes of `axis`. None is 0.
        rms_scaling: Whether to leave out the mean and `beta`. The divisor is still the root of the
            variance; `rms_normalization` uses the mean square.
    """
    x = as_float(x)
    wide, axes = widened(x), listed_axes(axis, x.ndim)
    if rms_scaling:
        result = _over_root(wide, var(wide, axes, keepdims=True), epsilon)
    else:
        centered = wide - mean(wide, axes, keepdims=True)
        result = _over_root(centered, mean(square(centered), axes, keepdims=True), epsilon)
    if gamma is not None:
        result *= _spread(gamma, wide, axes)
    if beta is not None and not rms_scaling:
        result += _spread(beta, wide, axes)
    return as_tensor(result, x.dtype)


@operation
@fused
def rms_normalization(
    x: Any, scale: Any = None, axis: Any = -1, epsilon: float | None = None
) -> Tensor:
    """x / sqrt(mean(x ** 2) + epsilon) * scale.

    Args:
        scale: The factor, which broadcasts against `x`. None is 1.
    """
    x = as_float(x)
    wide = widened(x) if x.ndim else reshape(widened(x), 1)
    result = _over_root(wide, mean(square(wide), axis, keepdims=True), epsilon)
    return as_tensor(result if scale is None else result * as_tensor(scale, wide.dtype), x.dtype)
