"""Making tensors, converting them, and asking about them.

Common arguments:
    fill_value: A number, or a tensor that broadcasts to the result.
    N: The number of rows.
    M: The number of columns, by default `N`.
    k: Which diagonal: 0 is the main one, and positive ones lie above it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import all_known, larger
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, promote, tabulate
from keraslite.hints import Tensors
from keraslite.ops.elementwise import floor, greater_equal, where
from keraslite.ops.shaping import broadcast_to, moveaxis, reshape
from keraslite.symbolic import KerasTensor, operation


def convert_to_tensor(
    x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    """`x` as a Tensor. Python floats become floatx and int64 becomes int32, unless `dtype` says.

    Args:
        x: A tensor, a variable, any library's array, a number or nested lists.
        dtype: The dtype to convert to. By default it follows from `x`.
    """
    if sparse or ragged:
        raise ValueError("keraslite has no `sparse` or `ragged` tensors.")
    return array(x, dtype)


@operation
def array(x: Any, dtype: Any = None) -> Tensor:
    """`x` as a Tensor, like `convert_to_tensor`.

    Args:
        x: A tensor, a variable, any library's array, a number or nested lists.
        dtype: The dtype to convert to. By default it follows from `x`.
    """
    return as_tensor(x, dtype)


def convert_to_numpy(x: Any) -> NDArray[Any]:
    """A NumPy copy of `x`."""
    return x.numpy() if isinstance(x, HasValue) else np.array(x)


@operation
def cast(x: Any, dtype: Any) -> Tensor:
    """`x` in another dtype.

    Args:
        dtype: The new dtype. Floats become integers by rounding towards 0.
    """
    return as_tensor(x, dtypes.as_dtype(dtype))


@operation
def copy(x: Any) -> Tensor:
    """The present value of `x`. Tensors are immutable, so this costs nothing."""
    return as_tensor(x)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a Tensor.

    Args:
        x: Any object.
    """
    return isinstance(x, Tensor)


def shape(x: Any) -> Shape:
    """The shape as Python integers, in compiled code too; None for an unknown symbolic size."""
    return tuple(x.shape) if hasattr(x, "shape") else as_tensor(x).shape


def ndim(x: Any) -> int:
    """The number of axes."""
    return len(shape(x))


@operation
def size(x: Any) -> Tensor:
    """The number of elements."""
    return as_tensor(math.prod(shape(x)))


def dtype(x: Any) -> str:
    """The name of the dtype."""
    return x.dtype if isinstance(x, KerasTensor) else as_tensor(x).dtype.name


@operation
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor of `fill_value`, in floatx by default."""
    return broadcast_to(cast(fill_value, dtype), shape)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


def empty(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor whose values do not matter. They are zeros."""
    return zeros(shape, dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype)


@operation
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor of `fill_value` with the shape and, by default, the dtype of `x`.

    Args:
        dtype: The dtype of the result, by default that of `x`.
    """
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@operation
def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    """Zeros with the shape and, by default, the dtype of `x`.

    Args:
        dtype: The dtype of the result, by default that of `x`.
    """
    return full_like(x, 0, dtype)


@operation
def ones_like(x: Any, dtype: Any = None) -> Tensor:
    """Ones with the shape and, by default, the dtype of `x`.

    Args:
        dtype: The dtype of the result, by default that of `x`.
    """
    return full_like(x, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """Values from `start` up to but excluding `stop`; from 0 to `start` if there is no `stop`.

    Args:
        start: The first value or, with no `stop`, the limit.
        stop: The limit, which is not included.
        step: The difference of neighbours, by default 1.
        dtype: The dtype of the result, by default that of the other arguments.
    """
    if dtype is None:
        dtype = promote(*[x for x in (start, stop, step) if x is not None])[0].dtype
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = start, stop, 1 if step is None else step
    if not all_known(bounds) and all(isinstance(x, int) for x in bounds):
        return tabulate(np.arange, bounds, (larger(-((start - stop) // bounds[2]), 0),), dtype)
    return as_tensor(np.arange(*[convert_to_numpy(x).item() for x in bounds]), dtype)


@operation
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Tensors:
    """`num` evenly spaced values from `start` to `stop`, along a new `axis`.

    Args:
        start: The first value. A tensor gives a sequence for each of its elements.
        stop: The last value, which broadcasts with `start`.
        num: The number of values.
        endpoint: If false, the values end one step short of `stop`.
        retstep: Whether to return the pair (values, step).
        dtype: The dtype of the result, by default the float dtype of the two ends.
        axis: The place of the new axis in the result.
    """
    ends_dtype = promote(start, stop, at_least=2)[0].dtype
    dtype = ends_dtype if dtype is None else dtypes.as_dtype(dtype)
    # In float64, so that a value which is whole does not fall just short and get rounded down.
    first, last = as_tensor(start, "float64"), as_tensor(stop, "float64")
    step = (last - first) / larger(num - 1 if endpoint else num, 1)
    counts = reshape(arange(num, dtype="float64"), (num, *(1,) * step.ndim))
    values = counts * step + first
    if endpoint:
        values = where(counts == larger(num - 1, 1), last, values)
    values = cast(moveaxis(floor(values) if dtype.kind in "iu" else values, 0, axis), dtype)
    return (values, cast(step, ends_dtype)) if retstep else values


def _diagonal_offsets(rows: int, columns: int | None) -> Tensor:
    """Row index minus column index."""
    offsets: Tensor = arange(rows)[:, None] - arange(rows if columns is None else columns)
    return offsets


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """Ones on the `k`th diagonal of an `N` by `M` matrix."""
    return cast(_diagonal_offsets(N, M) == -k, dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """Ones on and below the `k`th diagonal of an `N` by `M` matrix."""
    return cast(greater_equal(_diagonal_offsets(N, M), -k), dtype)


def _triangle(x: Tensor, k: int) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"A triangle needs at least two axes; received shape {x.shape}.")
    return tri(x.shape[-2], x.shape[-1], k, "bool")


@operation
def tril(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros above the `k`th diagonal of its last two axes."""
    x = as_tensor(x)
    return where(_triangle(x, k), x, False)


@operation
def triu(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros below the `k`th diagonal of its last two axes."""
    x = as_tensor(x)
    return where(_triangle(x, k - 1), False, x)
