"""Reductions along axes. Half-precision floats are accumulated in float32.

Common arguments:
    initial: A value that takes part beside the elements, and so is the result for an empty axis.
"""

import math
from typing import Any

import numpy as np

from keraslite.backend import dtypes, settings
from keraslite.backend.contract import DType, Shape, is_float
from keraslite.backend.contract.sizes import identical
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
from keraslite.ops.elementwise import widened as widened
from keraslite.ops.shaping import expand_dims, moveaxis, ravel, reshape
from keraslite.symbolic import operation


def _reduce(name: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = tuple(sorted(listed_axes(axis, x.ndim)))
    result = primitive(name, x, axes=axes) if axes else x
    return expand_dims(result, axes) if keepdims else result


def _is_empty(x: Tensor) -> bool:
    return identical(x.size, 0)


def _like(result: Tensor, x: Tensor) -> Tensor:
    return as_tensor(result, x.dtype) if is_float(x.dtype) else result


def _as_wide_floats(x: Any) -> tuple[Tensor, DType]:
    """`x` in floats that hold it and its sums, and the dtype that a statistic of it has."""
    is_host = isinstance(x, np.ndarray) and x.dtype.kind in "iu"
    tensor = as_tensor(x, x.dtype if is_host else None)
    if is_float(tensor.dtype):
        return widened(tensor), tensor.dtype
    floatx = dtypes.as_dtype(None)
    wide = "float64" if tensor.dtype.itemsize >= 4 else dtypes.promote(floatx, dtypes.FLOAT32)
    return as_tensor(tensor, wide), floatx


def peak(x: Tensor, axis: Any) -> Tensor:
    """The maximum to subtract before `exp`, as a constant. It may skip NaN, which `exp` keeps."""
    return _reduce("peak", primitive("stop_gradient", x), axis, keepdims=True)


def _root(total: Tensor, order: float) -> Tensor:
    """total ** (1 / order), with a slope of 0 in place of the infinite one at 0."""
    is_zero = total == 0
    safe = where(is_zero, 1, total)
    return where(is_zero, 0, sqrt(safe) if order == 2 else power(safe, 1 / order))


@operation
def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum."""
    x = as_tensor(x)
    return _like(_reduce("sum", widened(x), axis, keepdims), x)


@operation
def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product.

    Args:
        dtype: The dtype that `x` is cast to, and that the result has. By default it is that of `x`,
            but at least 32 bits for integers.
    """
    x = as_tensor(x, dtype)
    return as_tensor(_like(_reduce("prod", widened(x), axis, keepdims), x), dtype)


@operation
def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean, as floats."""
    wide, dtype = _as_wide_floats(x)
    count = math.prod(wide.shape[index] for index in listed_axes(axis, wide.ndim))
    return as_tensor(_reduce("sum", wide, axis, keepdims) / count, dtype)


@operation
def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean squared distance from the mean."""
    wide, dtype = _as_wide_floats(x)
    return as_tensor(mean(square(wide - mean(wide, axis, keepdims=True)), axis, keepdims), dtype)


@operation
def std(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Where that is 0, so is the gradient."""
    wide, dtype = _as_wide_floats(x)
    return as_tensor(_root(var(wide, axis, keepdims), 2), dtype)


def _extremum(name: str, x: Tensor, axis: Any, keepdims: bool, initial: Any) -> Tensor:
    if initial is None:
        return _reduce(name, x, axis, keepdims)
    if _is_empty(x):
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
    return max(x, axis, keepdims, False if _is_empty(x) else None)


@operation
def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    x = as_tensor(x, "bool")
    return min(x, axis, keepdims, True if _is_empty(x) else None)


def _reversed_order(x: Tensor) -> Tensor:
    """Values that sort the other way round, without overflow at the ends of an integer range."""
    if x.dtype.kind in "iu":
        flipped: Tensor = (2 ** (8 * x.dtype.itemsize) - 1 if x.dtype.kind == "u" else -1) - x
    else:
        flipped = ~x if x.dtype.kind == "b" else -x
    return flipped


@operation
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first maximum along `axis`, or in the flattened tensor.

    Args:
        axis: The axis to search along. None searches the flattened tensor.
    """
    x = as_tensor(x)
    if axis is None:
        return reshape(argmax(ravel(x), 0), (1,) * x.ndim if keepdims else ())
    index = primitive("argmax", x, axis=one_axis(axis, x.ndim))
    return expand_dims(index, axis) if keepdims else index


@operation
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first minimum along `axis`, or in the flattened tensor.

    Args:
        axis: The axis to search along. None searches the flattened tensor.
    """
    return argmax(_reversed_order(as_tensor(x)), axis, keepdims)


@operation
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or along the flattened tensor.

    Args:
        axis: The axis to run along. None runs along the flattened tensor.
        dtype: The dtype that `x` is cast to, and that the result has. By default it is that of `x`,
            but at least 32 bits for integers.
    """
    x = as_tensor(ravel(x) if axis is None else x, dtype)
    total = primitive("cumsum", widened(x), axis=one_axis(axis or 0, x.ndim))
    return as_tensor(_like(total, x), dtype)


@operation
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = as_float(x)
    shift = sum(x, axis, keepdims=True) if _is_empty(x) else peak(x, axis)
    shift = where(isfinite(shift), shift, 0)
    total = log(sum(exp(widened(x) - shift), axis, keepdims))
    return _like(total + reshape(shift, total.shape), x)


@operation
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A vector norm along one axis, or a matrix norm over two.

    Its gradient is finite everywhere. That of the Euclidean norm is 0 at a zero vector.

    Args:
        ord: None is the root of the sum of squares. For vectors, any power p, with inf and -inf
            for the extremes and 0 for the count of non-zeros. For matrices "fro"; 1 or inf, the
            largest sum of a column or a row; 2, the largest singular value; their negatives, for
            the smallest; or "nuc", the sum of the singular values.
        axis: One axis, two axes, or None for all.
    """
    x = as_float(x)
    return _like(_norm(widened(x), ord, listed_axes(axis, x.ndim), keepdims), x)


def _norm(x: Tensor, order: Any, axes: Shape, keepdims: bool) -> Tensor:
    if order is None or (order, len(axes)) in (("fro", 2), (2, 1)):
        return _root(sum(square(x), axes, keepdims), 2)
    if len(axes) == 2 and order in (2, -2, "nuc"):
        from keraslite.ops.factorizations import singular_values

        values = singular_values(moveaxis(x, axes, (-2, -1)))
        result = {2: max, -2: min, "nuc": sum}[order](values, -1)
        return expand_dims(result, axes) if keepdims else result
    lengths = absolute(x)
    if len(axes) == 2 and order in (1, -1, math.inf, -math.inf):
        lengths = sum(lengths, axes[abs(order) != 1], keepdims=True)
    elif len(axes) != 1 or isinstance(order, str):
        raise ValueError(f"keraslite has no norm with ord={order!r} over {len(axes)} axes.")
    if len(axes) == 2 or math.isinf(order):
        return (max if order > 0 else min)(lengths, axes, keepdims, 0 if _is_empty(x) else None)
    if order == 0:
        return sum(as_tensor(x != 0, x.dtype), axes, keepdims)
    if order >= 1:
        return _root(sum(power(lengths, order), axes, keepdims), order)
    # Below 1, the power itself has an infinite slope at each element that is 0.
    total = sum(_root(lengths, 1 / order), axes, keepdims)
    if order > 0:
        return _root(total, order)
    # A negative power of 0 is infinite, which makes the norm 0.
    vanishes = any(x == 0, axes, keepdims) & (total >= 0)
    return where(vanishes, 0, power(where(vanishes, 1, total), 1 / order))


@operation
def normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    """`x` over its norm along `axis`, or over `epsilon` where that is larger.

    A zero vector stays zero, and passes its gradient on unchanged.

    Args:
        order: The power of the norm, a positive integer.
        epsilon: The smallest divisor, by default `config.epsilon()`.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"`order` must be a positive integer; received {order!r}.")
    x = as_float(x)
    wide, floor = widened(x), settings.epsilon() if epsilon is None else epsilon
    length = norm(wide, None if order == 2 else order, axis, keepdims=True)
    # Over `epsilon`, a zero vector's gradient would be huge, and infinite in float16.
    return _like(wide / where(length == 0, 1, maximum(length, floor)), x)
