"""Convolution as patches times a matrix."""

import functools
import math

import numpy as np

from keraslite.backend.contract import Shape
from keraslite.backend.contract.shapes import Margins, window_positions
from keraslite_numpy.backward import multiplied
from keraslite_numpy.depthwise import Axis
from keraslite_numpy.graph import Value, apply, custom_gradient
from keraslite_numpy.movement import cut, pad

# With more filters to a channel, the patches of a gradient take longer than folding it.
_MOST_FILTERS_A_CHANNEL = 8
# With more channels to a filter, folding the outputs takes less than the patches of the inputs.
_FEWEST_CHANNELS_A_FILTER = 4


def _reshape(x: Value, *shape: int) -> Value:
    return apply("reshape", x, shape=shape)


def _permute(x: Value, *axes: int) -> Value:
    return apply("transpose", x, axes=axes)


def _grouped_kernel(kernel: Value, groups: int) -> Value:
    """The kernel as one matrix a group: (groups, window * depth, filters // groups)."""
    rows = math.prod(kernel.shape[:-1])
    return _permute(_reshape(kernel, rows, groups, kernel.shape[-1] // groups), 1, 0, 2)


def _padded(x: Value, padding: Margins) -> Value:
    """Zeros around the spatial axes. A negative margin cuts instead."""
    margins = ((0, 0), *padding, (0, 0))
    if np.min(margins) < 0:
        starts = tuple(max(-before, 0) for before, _ in margins)
        stops = tuple(n + min(after, 0) for n, (_, after) in zip(x.shape, margins, strict=True))
        x = cut(x, (starts, stops, (1,) * len(starts)))
    if np.max(margins) > 0:
        x = pad(x, widths=tuple((max(before, 0), max(after, 0), 0) for before, after in margins))
    return x


def _rows(x: Value, leading: int) -> Value:
    """`x` as a matrix, with a row for each index into its `leading` axes."""
    return _reshape(x, math.prod(x.shape[:leading]), math.prod(x.shape[leading:]))


def conv(
    x: Value, kernel: Value, *, strides: Shape, dilation: Shape, padding: Margins, groups: int
) -> Value:
    *window, depth, filters = kernel.shape
    if depth == 1 < groups <= filters:
        if groups < filters:  # Each channel comes once for each of its filters.
            shape = (*x.shape, filters // groups)
            copies = apply("broadcast_to", _reshape(x, *x.shape, 1), shape=shape)
            x = _reshape(apply("copy", copies), *x.shape[:-1], filters)
        return _depthwise(x, kernel, strides, dilation, padding)
    plain = functools.partial(_conv, strides=strides, dilation=dilation, groups=groups)
    is_narrowing = 0 < _FEWEST_CHANNELS_A_FILTER * filters <= depth and 0 not in x.shape
    if is_narrowing and groups == max(strides) == 1 < max(window):
        return _conv_by_folding(x, kernel, dilation, padding)
    is_dense = groups == strides[-1] == 1 < window[-1]
    if not is_dense or filters > _MOST_FILTERS_A_CHANNEL * depth or 0 in x.shape:
        return plain(_padded(x, padding), kernel)

    def forward(_: list[Value]) -> tuple[list[Value], list[Value]]:
        padded = _padded(x, padding)
        return [plain(padded, kernel)], [padded]

    def backward(saved: list[Value], upstream: list[Value]) -> list[Value]:
        (y,), leading = upstream, len(window) + 1
        patches = apply("patches", *saved, window=tuple(window), strides=strides, dilation=dilation)
        slopes = multiplied(_rows(patches, leading), _rows(y, leading))
        spread = _spread(y, kernel, saved[0].shape[1:-1], strides, dilation, padding)
        return [spread, _reshape(slopes, *kernel.shape)]

    return custom_gradient(forward, backward, [x, kernel])[0]


def _depthwise(x: Value, kernel: Value, strides: Shape, dilation: Shape, padding: Margins) -> Value:
    space, (*window, _, channels) = x.shape[1:-1], kernel.shape
    padded = tuple(size + sum(margins) for size, margins in zip(space, padding, strict=True))
    places = window_positions(padded, tuple(window), strides, dilation)
    moves = map(Axis, space, places, window, strides, dilation, (before for before, _ in padding))
    return apply("depthwise", x, _reshape(kernel, 1, *window, channels), moves=tuple(moves))


def _conv_by_folding(x: Value, kernel: Value, dilation: Shape, padding: Margins) -> Value:
    """At a stride of 1, as a transposed convolution, whose patches are as deep as the outputs."""
    rank = len(dilation)
    reach = [(size - 1) * rate for size, rate in zip(kernel.shape, dilation, strict=False)]
    turned = _permute(apply("flip", kernel, axes=tuple(range(rank))), *range(rank), rank + 1, rank)
    space = tuple(size + n for size, n in zip(x.shape[1:-1], reach, strict=True))
    full = conv_transpose(x, turned, space=space, strides=(1,) * rank, dilation=dilation, groups=1)
    return _padded(full, tuple((a - n, b - n) for (a, b), n in zip(padding, reach, strict=True)))


def _spread(
    y: Value, kernel: Value, space: Shape, strides: Shape, dilation: Shape, padding: Margins
) -> Value:
    """The gradient of the inputs, which span `space` once padded, if the last stride is 1.

    Along the last axis that is a convolution with the kernel reversed. Only the other axes are
    folded, which adds far fewer slices.
    """
    *window, width, depth, _ = kernel.shape
    rank, reach, (before, after) = len(space), (width - 1) * dilation[-1], padding[-1]
    ones = (1,) * (rank - 1)
    y = _padded(y, ((0, 0),) * (rank - 1) + ((reach - before, reach - after),))
    runs = apply("patches", y, window=(*ones, width), strides=(*ones, 1), dilation=dilation)
    turned = _permute(
        apply("flip", kernel, axes=(rank - 1,)), rank - 1, rank + 1, *range(rank - 1), rank
    )
    parts = apply("matmul", _rows(runs, rank + 1), _rows(apply("copy", turned), 2))
    places = runs.shape[: rank + 1]
    folded = apply(
        "fold",
        _reshape(parts, *places, *window, 1, depth),
        space=(*space[:-1], places[-1]),
        window=(*window, 1),
        strides=strides,
        dilation=dilation,
    )
    return _padded(folded, (*((-a, -b) for a, b in padding[:-1]), (0, 0)))


def _conv(x: Value, kernel: Value, *, strides: Shape, dilation: Shape, groups: int) -> Value:
    window, depth, filters = kernel.shape[:-2], kernel.shape[-2], kernel.shape[-1]
    # A window of one element that misses none has the input itself for its patches.
    geometry = {"window": window, "strides": strides, "dilation": dilation}
    patches = x if max(*window, *strides) == 1 else apply("patches", x, **geometry)
    places = patches.shape[: len(window) + 1]
    rows, area = math.prod(places), math.prod(window)
    if groups == 1:
        matrix = _reshape(kernel, area * depth, filters)
        result = apply("matmul", _reshape(patches, rows, area * depth), matrix)
    else:
        grouped = _permute(_reshape(patches, rows, area, groups, depth), 2, 0, 1, 3)
        grouped = _reshape(grouped, groups, rows, area * depth)
        result = _permute(apply("matmul", grouped, _grouped_kernel(kernel, groups)), 1, 0, 2)
    return _reshape(result, *places, filters)


def conv_transpose(
    y: Value, kernel: Value, *, space: Shape, strides: Shape, dilation: Shape, groups: int
) -> Value:
    window, depth, filters = kernel.shape[:-2], kernel.shape[-2], kernel.shape[-1]
    rows, area = math.prod(y.shape[:-1]), math.prod(window)
    if groups == 1:
        matrix = _permute(_reshape(kernel, area * depth, filters), 1, 0)
        patches = apply("matmul", _reshape(y, rows, filters), matrix)
    else:
        grouped = _permute(_reshape(y, rows, groups, filters // groups), 1, 0, 2)
        grouped = apply("matmul", grouped, _permute(_grouped_kernel(kernel, groups), 0, 2, 1))
        patches = _permute(_reshape(grouped, groups, rows, area, depth), 1, 2, 0, 3)
    patches = _reshape(patches, *y.shape[:-1], *window, groups * depth)
    return apply("fold", patches, space=space, window=window, strides=strides, dilation=dilation)
