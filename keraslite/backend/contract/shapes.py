"""The shape and dtype that each primitive returns, and the operands that it refuses.

The frontend applies these rules before any backend runs, so every backend raises the same errors.
In an abstract run a size may be unknown, so the rules compare sizes with the functions of `sizes`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from keraslite.backend.contract.sizes import (
    at_most,
    broadcast_size,
    fits,
    identical,
    larger,
    none_negative,
    simpler,
    smaller,
    stretches,
)

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
# How many elements to add before and after each spatial axis.
Margins: TypeAlias = tuple[tuple[int, int], ...]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
UINT32: DType = np.dtype("uint32")
MAX_RANDOM_ELEMENTS = 2**32


class Spec(NamedTuple):
    """An array without its values."""

    shape: Shape
    dtype: DType


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def broadcast(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and not identical(shape, result):
            rank = max(len(shape), len(result))
            merged = tuple(map(broadcast_size, _ranked(result, rank), _ranked(shape, rank)))
            if None in merged:
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"Shapes {listed} cannot be broadcast together.")
            result = cast(Shape, merged)
    return result


def broadcasts_to(shape: Shape, full: Shape) -> bool:
    """Whether an array of this shape can be repeated, along new and unit axes, to `full`."""
    return len(shape) <= len(full) and all(map(stretches, shape[::-1], full[::-1]))


def _ranked(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def elementwise(*xs: Spec) -> Spec:
    return Spec(broadcast(*[x.shape for x in xs]), xs[-1].dtype)


def _comparison(x: Spec, y: Spec) -> Spec:
    return Spec(broadcast(x.shape, y.shape), BOOL)


def _unchanged(x: Spec, **_: object) -> Spec:
    return Spec(x.shape, x.dtype)


def _reduction(x: Spec, *, axes: Shape) -> Spec:
    return Spec(tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)


def _extremum(x: Spec, *, axes: Shape) -> Spec:
    if any(identical(x.shape[axis], 0) for axis in axes):
        raise ValueError(f"An empty axis has no maximum or minimum: shape {x.shape}, axes {axes}.")
    return _reduction(x, axes=axes)


def _reshape(x: Spec, *, shape: Shape) -> Spec:
    if not (none_negative(shape) and fits(math.prod(shape), math.prod(x.shape))):
        raise ValueError(f"Cannot reshape a tensor of shape {x.shape} to {shape}.")
    return Spec(shape, x.dtype)


def _transpose(x: Spec, *, axes: Shape) -> Spec:
    if sorted(axes) != list(range(len(x.shape))):
        raise ValueError(f"Axes {axes} are not a permutation of the axes of shape {x.shape}.")
    return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)


def _broadcast_to(x: Spec, *, shape: Shape) -> Spec:
    if not (none_negative(shape) and broadcasts_to(x.shape, shape)):
        raise ValueError(f"Cannot broadcast a tensor of shape {x.shape} to {shape}.")
    return Spec(shape, x.dtype)


def _slice(x: Spec, *, starts: Shape, stops: Shape, steps: Shape) -> Spec:
    lengths = tuple(map(operator.sub, stops, starts))
    margins = (*starts, *lengths, *map(operator.sub, x.shape, stops))
    if len(lengths) != len(x.shape) or not none_negative(margins) or min(steps, default=1) < 1:
        raise ValueError(f"The slice from {starts} to {stops} does not fit shape {x.shape}.")
    counts = [(length + step - 1) // step for length, step in zip(lengths, steps, strict=True)]
    return Spec(tuple(counts), x.dtype)


def _pad(x: Spec, *, widths: tuple[tuple[int, int, int], ...]) -> Spec:
    if len(widths) != len(x.shape) or not all(map(none_negative, widths)):
        raise ValueError(f"Padding {widths} must be non-negative, for each axis of {x.shape}.")
    shape = tuple(
        before + size + after + (between and between * larger(size - 1, 0))
        for size, (before, after, between) in zip(x.shape, widths, strict=True)
    )
    return Spec(shape, x.dtype)


def _concatenate(*xs: Spec, axis: int) -> Spec:
    # Each shape's rank, then its sizes on the other axes.
    outlines = [(len(x.shape), *x.shape[:axis], *x.shape[axis + 1 :]) for x in xs]
    common = outlines[0]
    if not identical(outlines, [common] * len(xs)):
        if not all(fits(common, other) for other in outlines):
            raise ValueError(
                f"Cannot concatenate shapes {[x.shape for x in xs]} along axis {axis}: "
                "the other axes must match."
            )
        common = tuple(functools.reduce(simpler, sizes) for sizes in zip(*outlines, strict=True))
    length = sum([x.shape[axis] for x in xs])
    return Spec((*common[1 : axis + 1], length, *common[axis + 1 :]), xs[0].dtype)


def _take(x: Spec, indices: Spec) -> Spec:
    if not x.shape or (identical(x.shape[0], 0) and not fits(math.prod(indices.shape), 0)):
        raise ValueError(f"A tensor of shape {x.shape} has no rows to take.")
    return Spec(indices.shape + x.shape[1:], x.dtype)


def _scatter_add(updates: Spec, indices: Spec, *, rows: int) -> Spec:
    rank = len(indices.shape)
    if not fits(updates.shape[:rank], indices.shape):
        raise ValueError(f"Updates {updates.shape} must start with the shape {indices.shape}.")
    return Spec((rows, *updates.shape[rank:]), updates.dtype)


def _matmul(x: Spec, y: Spec) -> Spec:
    ranked = len(x.shape) >= 2 and len(y.shape) >= 2
    batches_fit = len(y.shape) == 2 or fits(x.shape[:-2], y.shape[:-2])
    if not (ranked and batches_fit and fits(x.shape[-1], y.shape[-2])):
        raise ValueError(f"Cannot multiply matrices of shapes {x.shape} and {y.shape}.")
    return Spec((*x.shape[:-1], y.shape[-1]), x.dtype)


def window_positions(space: Shape, window: Shape, strides: Shape, dilation: Shape) -> Shape:
    """How many times a window fits along each spatial axis."""
    spans = tuple((size - 1) * rate + 1 for size, rate in zip(window, dilation, strict=True))
    if len(space) != len(spans) or not all(map(at_most, spans, space)):
        raise ValueError(f"A window that spans {spans} does not fit an input of size {space}.")
    return tuple((a - b) // step + 1 for a, b, step in zip(space, spans, strides, strict=True))


def _conv(
    x: Spec, kernel: Spec, *, strides: Shape, dilation: Shape, padding: Margins, groups: int
) -> Spec:
    *window, depth, filters = kernel.shape
    if not (fits(x.shape[-1], depth * groups) and fits(filters % groups, 0)):
        raise ValueError(
            f"A kernel of shape {kernel.shape} in {groups} group(s) does not fit an input "
            f"with {x.shape[-1]} channels."
        )
    padded = tuple(size + sum(pair) for size, pair in zip(x.shape[1:-1], padding, strict=True))
    space = window_positions(padded, tuple(window), strides, dilation)
    return Spec((x.shape[0], *space, filters), x.dtype)


def _conv_transpose(y: Spec, kernel: Spec, *, space: Shape, groups: int, **steps: Shape) -> Spec:
    x = Spec((y.shape[0], *space, kernel.shape[-2] * groups), y.dtype)
    convolved = _conv(x, kernel, padding=((0, 0),) * len(space), groups=groups, **steps)
    if not fits(convolved.shape, y.shape):
        raise ValueError(f"A kernel {kernel.shape} cannot spread shape {y.shape} to {x.shape}.")
    return x


def _max_pool(x: Spec, *, window: Shape, strides: Shape) -> Spec:
    space = window_positions(x.shape[1:-1], window, strides, (1,) * len(window))
    return Spec((x.shape[0], *space, x.shape[-1]), x.dtype)


def _random_bits(key: Spec, *, shape: Shape) -> Spec:
    if not (none_negative(shape) and at_most(math.prod(shape), MAX_RANDOM_ELEMENTS)):
        raise ValueError(f"One random draw holds 0 to 2**32 elements; received shape {shape}.")
    return Spec(shape, UINT32)


def _dropout(x: Spec, key: Spec, threshold: Spec, scale: Spec, *, noise_shape: Shape) -> Spec:
    noise = _broadcast_to(_random_bits(key, shape=noise_shape), shape=x.shape)
    return Spec(noise.shape, x.dtype)


def _qr_factors(rows: int, columns: int, *, full: bool) -> list[Shape]:
    inner = rows if full else smaller(rows, columns)
    return [(rows, inner), (inner, columns)]


def _svd_factors(rows: int, columns: int, *, full: bool) -> list[Shape]:
    rank = smaller(rows, columns)
    return [(rows, rows if full else rank), (rank,), (columns if full else rank, columns)]


# The factors of a (rows, columns) matrix. Their routine returns them flattened and joined.
FACTORS: dict[str, Callable[..., list[Shape]]] = {
    "eigh": lambda rows, columns: [(rows,), (rows, columns)],
    "qr": _qr_factors,
    "svd": _svd_factors,
}


def _ending(x: Spec, replaced: int, *sizes: int) -> Spec:
    """`x` with `sizes` in place of its last few axes."""
    return Spec((*x.shape[:-replaced], *sizes), x.dtype)


def _factorization(kind: str, x: Spec, **params: bool) -> Spec:
    return _ending(x, 2, sum(map(math.prod, FACTORS[kind](*x.shape[-2:], **params))))


ROUTINES: dict[str, Callable[..., Spec]] = {
    "arctan2": elementwise,
    "scatter_reduce": lambda *xs, rows, reduction: _scatter_add(*xs, rows=rows),
    "cumprod": _unchanged,
    "frames": lambda x, length, stride: _ending(x, 1, (x.shape[-1] - length) // stride + 1, length),
    "fft": _unchanged,
    "rfft": lambda x: _ending(x, 1, x.shape[-1] // 2 + 1, 2),
    "irfft": lambda x, length: _ending(x, 2, length),
    "cholesky": _unchanged,
    "det": lambda x: _ending(x, 2),
    "singular_values": lambda x: _ending(x, 2, smaller(*x.shape[-2:])),
    **dict.fromkeys(("solve", "solve_triangular"), lambda a, b, **_: _unchanged(b)),
    **{kind: functools.partial(_factorization, kind) for kind in FACTORS},
}


def routine_axes(kind: str, rank: int = 0, **_: object) -> int | None:
    """How many last axes of its operands a routine works along. None if it may use any."""
    if kind in ("cumprod", "frames", "rfft"):
        return 1
    return {"arctan2": 0, "fft": rank + 1, "scatter_reduce": None}.get(kind, 2)


_UNARY = ("negative", "abs", "sign", "floor", "round", "exp", "expm1", "log", "log1p", "sqrt")
_CURVES = ("sin", "cos", "arccos", "tanh", "erf", "sigmoid", "relu")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_DIVISIONS = ("divide", "floor_divide", "fmod")
_BINARY = ("add", "subtract", "multiply", *_DIVISIONS, "power", "maximum", "minimum")
# The primitives that compute each element of the result from the operands' elements there.
ELEMENTWISE = frozenset(
    (*_UNARY, *_CURVES, *_BINARY, *_COMPARISONS, "where", "cast", "stop_gradient")
)

PRIMITIVES: dict[str, Callable[..., Spec]] = {
    **dict.fromkeys((*_UNARY, *_CURVES, "stop_gradient", "cumsum", "flip"), _unchanged),
    **dict.fromkeys((*_BINARY, "where"), elementwise),
    **dict.fromkeys(_COMPARISONS, _comparison),
    **dict.fromkeys(("sum", "prod"), _reduction),
    **dict.fromkeys(("max", "min", "peak"), _extremum),
    "cast": lambda x, dtype: Spec(x.shape, dtype),
    "argmax": lambda x, axis: Spec(_extremum(x, axes=(axis,)).shape, INT32),
    "argsort": lambda x, axis: Spec(x.shape, INT32),
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "slice": _slice,
    "pad": _pad,
    "concatenate": _concatenate,
    "take": _take,
    "scatter_add": _scatter_add,
    "matmul": _matmul,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "random_bits": _random_bits,
    "dropout": _dropout,
    "routine": lambda *xs, kind, **params: ROUTINES[kind](*xs, **params),
}
