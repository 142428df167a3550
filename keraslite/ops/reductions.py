"""Reductions along axes. Half-precision floats are accumulated in float32."""

import math
from typing import Any

from keraslite.backend import settings
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor, as_float, as_tensor, primitive
from keraslite.ops.axes import listed_axes, one_axis
from keraslite.ops.elementwise import (
    absolute,
    exp,
    isfinite,
    log,
    maximum,
    minimum,
    power,
    sqrt,
    square,
    where,
)
from keraslite.ops.shaping import expand_dims, ravel, reshape
from keraslite.symbolic import operation


def widened(x: Any) -> Tensor:
    """`x` in a dtype wide enough to add up: at least int32, or float32."""
    x = as_tensor(x)
    if x.dtype.itemsize >= 4:
        return as_tensor(x)
    return as_tensor(
        x, "float32" if is_float(x.dtype) else "uint32" if x.dtype.kind == "u" else "int32"
    )


def _reduce(name: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = tuple(sorted(listed_axes(axis, x.ndim)))
    result = primitive(name, x, axes=axes) if axes else x
    return expand_dims(result, axes) if keepdims else result


def _like(result: Tensor, x: Tensor) -> Tensor:
    return as_tensor(result, x.dtype) if is_float(x.dtype) else result


@operation
def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum."""
    x = as_tensor(x)
    return _like(_reduce("sum", widened(x), axis, keepdims), x)


@operation
def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product."""
    x = as_tensor(x, dtype)
    return as_tensor(_like(_reduce("prod", widened(x), axis, keepdims), x), dtype)


@operation
def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean, as floats."""
    x = as_float(x)
    count = math.prod(x.shape[index] for index in listed_axes(axis, x.ndim))
    return _like(_reduce("sum", widened(x), axis, keepdims) / count, x)


@operation
def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean squared distance from the mean."""
    x = as_float(x)
    wide = widened(x)
    return _like(mean(square(wide - mean(wide, axis, keepdims=True)), axis, keepdims), x)


@operation
def std(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    x = as_float(x)
    return _like(sqrt(var(widened(x), axis, keepdims)), x)


def _extremum(name: str, x: Tensor, axis: Any, keepdims: bool, initial: Any) -> Tensor:
    if initial is None:
        return _reduce(name, x, axis, keepdims)
    if not x.size:
        return as_tensor(sum(x, axis, keepdims) + initial, x.dtype)
    return (maximum if name == "max" else minimum)(_reduce(name, x, axis, keepdims), initial)


@operation
def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The largest element, or `initial` if that is larger."""
    return _extremum("max", as_tensor(x), axis, keepdims, initial)


@operation
def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The smallest element, or `initial` if that is smaller."""
    return _extremum("min", as_tensor(x), axis, keepdims, initial)


amax, amin = max, min


@operation
def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    x = as_tensor(x, "bool")
    return max(x, axis, keepdims, None if x.size else False)


@operation
def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    x = as_tensor(x, "bool")
    return min(x, axis, keepdims, None if x.size else True)


def reversed_order(x: Tensor) -> Tensor:
    """Values that sort the other way round, without overflow at the ends of an integer range."""
    if x.dtype.kind in "iu":
        flipped: Tensor = (2 ** (8 * x.dtype.itemsize) - 1 if x.dtype.kind == "u" else -1) - x
    else:
        flipped = ~x if x.dtype.kind == "b" else -x
    return flipped


@operation
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first maximum along `axis`, or in the flattened tensor."""
    x = as_tensor(x)
    if axis is None:
        return reshape(argmax(ravel(x), 0), (1,) * x.ndim if keepdims else ())
    index = primitive("argmax", x, axis=one_axis(axis, x.ndim))
    return expand_dims(index, axis) if keepdims else index


@operation
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first minimum along `axis`, or in the flattened tensor."""
    return argmax(reversed_order(as_tensor(x)), axis, keepdims)


@operation
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or along the flattened tensor."""
    x = as_tensor(ravel(x) if axis is None else x, dtype)
    total = primitive("cumsum", widened(x), axis=one_axis(axis or 0, x.ndim))
    return total if x.dtype.kind == "b" else as_tensor(total, x.dtype)


@operation
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = as_float(x)
    peak = primitive("stop_gradient", max(x, axis, keepdims=True))
    peak = where(isfinite(peak), peak, 0)
    total = log(sum(exp(widened(x) - peak), axis, keepdims))
    return _like(total + reshape(peak, total.shape), x)


@operation
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A vector norm along one axis, or a matrix norm ("fro", 1, -1, inf, -inf) over two."""
    x = as_float(x)
    axes = listed_axes(axis, x.ndim)
    if ord is None or (ord, len(axes)) in (("fro", 2), (2, 1)):
        return _like(sqrt(sum(square(widened(x)), axes, keepdims)), x)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        totals = sum(absolute(x), axes[abs(ord) != 1], keepdims=True)
        return (max if ord > 0 else min)(totals, axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError(f"keraslite has no norm with ord={ord!r} over {len(axes)} axes.")
    if math.isinf(ord):
        return (max if ord > 0 else min)(absolute(x), axes, keepdims)
    if ord == 0:
        return _like(sum(x != 0, axes, keepdims), x)
    return power(sum(power(absolute(x), ord), axes, keepdims), 1 / ord)


@operation
def normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    """`x` over its norm along `axis`, or over `epsilon` where that is larger."""
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"`order` must be a positive integer; received {order!r}.")
    x = as_float(x)
    wide, floor = widened(x), settings.epsilon() if epsilon is None else epsilon
    if order == 2:
        # Bounded before the root, whose slope is infinite at 0.
        return _like(wide / sqrt(maximum(sum(square(wide), axis, keepdims=True), floor**2)), x)
    return _like(wide / maximum(norm(wide, order, axis, keepdims=True), floor), x)
