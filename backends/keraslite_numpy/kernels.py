"""Kernels for arithmetic, extrema and matrix products."""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract import Shape, Spec, is_float, references, shapes
from keraslite_numpy import constants
from keraslite_numpy.graph import Host, Kernel, define

_SAME_NAME = (
    *("negative", "abs", "floor", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos"),
    *("arccos", "tanh", "sign", "add", "subtract", "multiply", "divide", "floor_divide"),
    *("power", "fmod", "maximum", "minimum", "equal", "not_equal", "less", "less_equal"),
)
BLAS_DTYPES = (np.dtype("float32"), np.dtype("float64"))
_SMALLEST_BRANCHLESS = 1 << 11
# `argmax` is vectorized only on rows this long.
_SHORTEST_LOCATED_ROW, _FEWEST_SHIFTED_ROWS = 64, 256
_FEWEST_LOCATED_ROWS = 24
# Below this many multiplications `np.dot` wins by its lower overhead; above, it wastes a clear.
_SMALL_PRODUCT = 1 << 19
# erf(x) = tanh(x * P(x * x)), by a minimax fit of P on [0, 4]; by 5 it is exactly 1.
# Highest power first.
_ERF_COEFFICIENTS = (
    1.41893397e-07,
    -5.66902229e-06,
    8.76398327e-05,
    -6.19789477e-04,
    -1.91827035e-04,
    0.102769055,
    1.12837927,
)


def _define_ufunc(name: str, ufunc: Kernel) -> None:
    define(name, elementwise=True)(lambda *_: ufunc)


for _name in _SAME_NAME:
    _define_ufunc(_name, getattr(np, _name))
_define_ufunc("round", np.rint)


@define("relu", elementwise=True)
def _relu(result: Spec, x: Spec) -> Kernel:
    # `maximum` is not vectorized for a scalar. Zeros that are never written take no memory.
    zero = constants.zeros(x.shape, x.dtype)
    return lambda x, out: np.maximum(x, zero, out=out)


@define("sigmoid", elementwise=True)
def _sigmoid(result: Spec, x: Spec) -> Kernel:
    one = np.ones((), x.dtype)

    def kernel(x: Host, out: Host) -> None:
        np.negative(x, out)
        np.exp(out, out)
        np.add(out, one, out)
        np.divide(one, out, out)

    return kernel


@define("erf", elementwise=True)
def _erf(result: Spec, x: Spec) -> Kernel:
    def exact(x: Host, out: Host) -> None:
        out[...] = np.frompyfunc(math.erf, 1, 1)(x)

    def fitted(x: Host, out: Host) -> None:
        x = np.clip(x.astype(np.float32, copy=False), -5, 5)
        square = x * x
        total = square * _ERF_COEFFICIENTS[0]
        for coefficient in _ERF_COEFFICIENTS[1:-1]:
            total += coefficient
            total *= square
        total += _ERF_COEFFICIENTS[-1]
        total *= x
        np.tanh(total, out=out, casting="unsafe")

    return exact if x.dtype == np.float64 else fitted


@define("cast", lambda x, dtype, **_: Spec(x.shape, dtype), elementwise=True)
def _cast(result: Spec, x: Spec, *, dtype: Any, is_gradient: bool = False) -> Kernel:
    if x.shape:  # Assignment is quicker, but refuses a scalar that does not fit.
        return lambda x, out: out.__setitem__(..., x)
    return lambda x, out: np.copyto(out, x, "unsafe")


@define("keep", lambda x, mask: shapes.elementwise(mask, x), elementwise=True)
def _keep(result: Spec, x: Spec, mask: Spec) -> Kernel:
    """`where(mask, x, 0)`. Multiplying the bit patterns has no branch, and zeroes inf and NaN."""
    pattern = np.dtype(f"u{x.dtype.itemsize}")
    return lambda x, mask, out: np.multiply(x.view(pattern), mask, out.view(pattern))


@define("where", elementwise=True)
def _where(result: Spec, *_: Spec) -> Kernel:
    if math.prod(result.shape) < _SMALLEST_BRANCHLESS or not is_float(result.dtype):
        return lambda condition, x, y, out: np.copyto(out, np.where(condition, x, y))
    pattern = np.dtype(f"u{result.dtype.itemsize}")

    # `np.where` branches at each element, and mostly the wrong way. Bit patterns need no branch.
    def blend(condition: Host, x: Host, y: Host, out: Host) -> None:
        change = np.bitwise_xor(x.view(pattern), y.view(pattern), np.empty(out.shape, pattern))
        np.multiply(change, condition, change)
        np.bitwise_xor(change, y.view(pattern), out.view(pattern))

    return blend


@define("prod")
def _prod(result: Spec, x: Spec, *, axes: Shape) -> Kernel:
    return lambda x, out: np.multiply.reduce(x, axes, None, out)


def _by_shifting(ufunc: np.ufunc, length: int) -> Kernel:
    """Each pass over all of `x` halves the number of places that a row's extremum may be in."""

    def kernel(x: Host, out: Host) -> None:
        x, out, places = x.reshape(-1), out.reshape(-1), length
        while places > 2:
            shift = places // 2
            x, places = ufunc(x[:-shift], x[shift:]), places - shift
        ufunc(x[::length], x[places - 1 :: length], out=out)

    return kernel


def _define_extremum(name: str, ufunc: np.ufunc, locate: Kernel) -> None:
    @define(name)
    def _(result: Spec, x: Spec, *, axes: Shape) -> Kernel:
        rank, kept = len(x.shape), math.prod(result.shape)
        length = math.prod(x.shape[axis] for axis in axes)
        is_trailing = axes == tuple(range(rank - len(axes), rank))
        if not (is_trailing and kept >= _FEWEST_LOCATED_ROWS and x.dtype in BLAS_DTYPES):
            return lambda x, out: ufunc.reduce(x, axes, None, out)
        if length < _SHORTEST_LOCATED_ROW and kept >= _FEWEST_SHIFTED_ROWS and length:
            return _by_shifting(ufunc, length)
        starts = np.arange(kept) * length

        # `reduce` takes 70 ns to start on each row. Locating the extremum, or a NaN, takes 10.
        def by_position(x: Host, out: Host) -> None:
            x = x.reshape(kept, length)
            x.take(locate(x, 1) + starts, None, out.reshape(kept), "clip")

        return by_position


_define_extremum("max", np.maximum, np.ndarray.argmax)
_define_extremum("min", np.minimum, np.ndarray.argmin)


@define("argmax")
def _argmax(result: Spec, x: Spec, *, axis: int) -> Kernel:
    return lambda x, out: np.copyto(out, x.argmax(axis))


@define("argsort")
def _argsort(result: Spec, x: Spec, *, axis: int) -> Kernel:
    # Older releases of ml_dtypes sort bfloat16 wrongly around a NaN.
    dtype = np.float32 if x.dtype.kind == "V" else x.dtype
    return lambda x, out: np.copyto(out, x.astype(dtype, copy=False).argsort(axis, kind="stable"))


@define("matmul")
def _matmul(result: Spec, x: Spec, y: Spec) -> Kernel:
    if is_float(x.dtype) and x.dtype not in BLAS_DTYPES:
        return lambda x, y, out: np.copyto(out, x.astype("f") @ y.astype("f"), "unsafe")
    if len(x.shape) == 2 and math.prod(x.shape) * y.shape[-1] < _SMALL_PRODUCT:
        return np.ndarray.dot
    return np.matmul


@define("product", lambda x, y: Spec((x.shape[1], y.shape[1]), x.dtype))
def _product(result: Spec, x: Spec, y: Spec) -> Kernel:
    """`x.T @ y`: a sum over the rows of both, which is how a batch gives a weight its gradient."""
    multiply = _matmul(result, Spec(x.shape[::-1], x.dtype), y)
    return lambda x, y, out: multiply(x.T, y, out=out)


@define("routine")
def _routine(result: Spec, *operands: Spec, kind: str, **params: Any) -> Kernel:
    def unary(x: Host, out: Host) -> None:
        out[...] = references.compute(kind, x, **params)

    def binary(x: Host, y: Host, out: Host) -> None:
        out[...] = references.compute(kind, x, y, **params)

    return unary if len(operands) == 1 else binary
