"""Kernels for sums and running totals.

Terms that are added one after another all round the same way if they are alike, as the pixels of
a white background are. A million of them then miss by a percent, so long sums go in stages.
"""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract import Shape, Spec, is_float
from keraslite_numpy import constants
from keraslite_numpy.graph import Host, Kernel, define
from keraslite_numpy.kernels import BLAS_DTYPES

# The most terms that are added one after another, and how many a stage of a longer sum adds.
_MOST_SERIAL_TERMS, _TERMS_A_STAGE = 1024, 48
_MOST_ADDED_SLICES, _SHORTEST_ADDED_RUN = 4, 256


def _sum_between(before: int, length: int, dtype: Any) -> Kernel:
    """A sum over the middle one of three axes, along which `reduce` takes very short steps."""
    ones = constants.ones(length, dtype)

    def kernel(x: Host, out: Host) -> None:
        x, out = x.reshape(before, length, -1), out.reshape(before, -1)
        if length > _MOST_ADDED_SLICES:
            np.matmul(ones, x, out)
            return
        np.add(x[:, 0], x[:, 1], out)
        for index in range(2, length):
            np.add(out, x[:, index], out)

    return kernel


def _sum_in_stages(before: int, length: int, after: int, dtype: Any) -> Kernel:
    """`_sum_between`, after equal parts of the middle axis were added to each other."""
    parts = min(_TERMS_A_STAGE, math.isqrt(length))
    ones, width = constants.ones(parts, dtype), length // parts * after
    if length // parts > 2 * _TERMS_A_STAGE:
        finish = _sum_in_stages(before, length // parts, after, dtype)
    else:
        finish = _sum_between(before, length // parts, dtype)

    def kernel(x: Host, out: Host) -> None:
        x = x.reshape(before, length * after)
        partial = np.matmul(ones, x[:, : parts * width].reshape(before, parts, width))
        if length % parts:
            partial[:, : length % parts * after] += x[:, parts * width :]
        finish(partial, out)

    return kernel


def _sum_twice(result: Spec, x: Spec, first: Shape, then: Shape) -> Kernel:
    between = Spec(tuple(n for axis, n in enumerate(x.shape) if axis not in first), x.dtype)
    outer, inner = _sum(between, x, axes=first), _sum(result, between, axes=then)

    def kernel(x: Host, out: Host) -> None:
        outer(x, partial := np.empty(*between))
        inner(partial, out)

    return kernel


@define("sum")
def _sum(result: Spec, x: Spec, *, axes: Shape) -> Kernel:
    """Neighbouring axes are summed by a product with ones, several times faster."""
    rank, kept = len(x.shape), math.prod(result.shape)
    length = math.prod(x.shape[axis] for axis in axes)
    if x.dtype in BLAS_DTYPES and kept > 1 and length:
        are_neighbours = not axes or axes == tuple(range(axes[0], axes[-1] + 1))
        after = math.prod(x.shape[max(axes, default=rank) + 1 :])
        if are_neighbours and length > _MOST_SERIAL_TERMS and after > 1:
            return _sum_in_stages(kept // after, length, after, x.dtype)
        if axes == tuple(range(len(axes))):
            ones = constants.ones(length, x.dtype)
            return lambda x, out: ones.dot(x.reshape(length, kept), out.reshape(kept))
        if axes == tuple(range(rank - len(axes), rank)) and length <= _MOST_SERIAL_TERMS:
            ones = constants.ones(length, x.dtype)
            return lambda x, out: x.reshape(kept, length).dot(ones, out.reshape(kept))
        if are_neighbours and 1 < length <= _MOST_SERIAL_TERMS:
            return _sum_between(kept // after, length, x.dtype)
        if gap := next((n for n in range(1, len(axes)) if axes[n] > axes[n - 1] + 1), None):
            return _sum_twice(result, x, axes[:gap], tuple(axis - gap for axis in axes[gap:]))
    wide = np.dtype("float32") if is_float(x.dtype) and x.dtype.itemsize < 4 else None
    if wide is not None:
        return lambda x, out: np.copyto(out, np.add.reduce(x, axes, wide), "unsafe")
    if x.dtype in BLAS_DTYPES and length > _MOST_SERIAL_TERMS:
        # NumPy adds pairwise only along the axis that is last in memory.
        return lambda x, out: np.add.reduce(np.ascontiguousarray(x), axes, x.dtype, out)
    return lambda x, out: np.add.reduce(x, axes, x.dtype, out)


@define("cumsum")
def _cumsum(result: Spec, x: Spec, *, axis: int) -> Kernel:
    if is_float(x.dtype) and x.dtype.itemsize < 8 and x.shape[axis] > _MOST_SERIAL_TERMS:
        wide = Spec(x.shape, np.dtype("float64"))
        accumulate = _cumsum(wide, wide, axis=axis)

        def in_float64(x: Host, out: Host) -> None:
            accumulate(totals := x.astype(wide.dtype), totals)
            np.copyto(out, totals, "unsafe")

        return in_float64
    if math.prod(x.shape[axis + 1 :]) < _SHORTEST_ADDED_RUN or not x.shape[axis]:
        return lambda x, out: np.cumsum(x, axis, x.dtype, out)

    # `np.cumsum` runs down one column at a time, far apart in memory, where whole slices would do.
    def by_slices(x: Host, out: Host) -> None:
        x, out = np.moveaxis(x, axis, 0), np.moveaxis(out, axis, 0)
        out[0] = x[0]
        for before, term, total in zip(out, x[1:], out[1:], strict=False):
            np.add(before, term, total)

    return by_slices
