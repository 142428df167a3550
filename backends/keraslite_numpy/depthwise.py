"""Depthwise convolution, as sums of products over a view of the windows.

A kernel here has the shape (samples, *window, channels), where one sample may stand for all. Each
sample then has its own gradient, so that both operations can be tiled and differentiated again.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from keraslite.backend.contract import Shape, Spec
from keraslite_numpy.graph import Host, Kernel, Value, apply, define

# `einsum` pauses at each row, so with few channels, neighbouring places are taken as one row.
_MOST_REPEATED_CHANNELS, _LONG_ROW = 256, 2048


class Axis(NamedTuple):
    """How the window moves along one spatial axis.

    Output `i` is the sum over taps `t` of what lies at `i * stride + t * dilation`. Input `j` lies
    at `before + j * spacing`, and zeros lie everywhere else.
    """

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int
    spacing: int = 1

    def undone(self) -> "Axis":
        """The movement of the flipped window that carries a gradient back to the inputs."""
        before = (self.taps - 1) * self.dilation - self.before
        return Axis(
            self.outputs, self.inputs, self.taps, self.spacing, self.dilation, before, self.stride
        )

    def extent(self) -> int:
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def placement(self) -> tuple[slice, slice]:
        """The inputs that fall within the `extent`, and where."""
        first = max(-(self.before // self.spacing), 0)
        stop = max(min((self.extent() - 1 - self.before) // self.spacing + 1, self.inputs), first)
        start, end = (self.before + j * self.spacing for j in (first, stop))
        return slice(first, stop), slice(start, end, self.spacing)


Axes = tuple[Axis, ...]


def _repeats(axes: Axes, channels: int) -> int:
    """How many places along the last axis make one row."""
    length = axes[-1].outputs
    if axes[-1].stride > 1 or channels >= _MOST_REPEATED_CHANNELS:
        return 1
    fewest = _LONG_ROW // channels
    return next((n for n in range(fewest, length // 2 + 1) if length % n == 0), length)


def _in_rows(x: Spec, axes: Axes) -> Shape:
    """The shape of the outputs, with rows in place of channels."""
    *outer, length = (axis.outputs for axis in axes)
    repeats = _repeats(axes, x.shape[-1])
    return (x.shape[0], *outer, length // repeats, x.shape[-1] * repeats)


def _viewer(x: Spec, axes: Axes) -> Callable[[Host], Host]:
    """What views the windows of `x`, as (samples, *taps, *places, row)."""
    kept, inside = ((slice(None), *cuts) for cuts in zip(*map(Axis.placement, axes), strict=True))
    samples, *places = _in_rows(x, axes)
    whole = (samples, *map(Axis.extent, axes), x.shape[-1])
    shape = (samples, *(axis.taps for axis in axes), *places)
    sample, *steps, channel = np.empty(whole, x.dtype).strides
    taps = (step * axis.dilation for step, axis in zip(steps, axes, strict=True))
    *moves, last = (step * axis.stride for step, axis in zip(steps, axes, strict=True))
    layout = (sample, *taps, *moves, last * _repeats(axes, x.shape[-1]), channel)

    def view(x: Host) -> Host:
        padded = np.zeros(whole, x.dtype)
        padded[inside] = x[kept]
        return as_strided(padded, shape, layout)

    return view


def _labels(rank: int) -> tuple[list[int], list[int], list[int]]:
    """`einsum`'s labels for the axes of the windows, of the kernel and of the outputs."""
    taps, places, row = range(1, rank + 1), range(rank + 1, 2 * rank + 1), 2 * rank + 1
    return [0, *taps, *places, row], [0, *taps, row], [0, *places, row]


def _like(x: Spec, space: list[int]) -> Spec:
    return Spec((x.shape[0], *space, x.shape[-1]), x.dtype)


@define("depthwise", lambda x, kernel, moves: _like(x, [axis.outputs for axis in moves]))
def _depthwise(y: Spec, x: Spec, kernel: Spec, *, moves: Axes) -> Kernel:
    if not math.prod(y.shape):
        return lambda x, kernel, out: None
    view, shape, repeats = _viewer(x, moves), _in_rows(x, moves), _repeats(moves, x.shape[-1])
    windows, weights, outputs = _labels(len(moves))

    def run(x: Host, kernel: Host, out: Host) -> None:
        np.einsum(
            view(x), windows, np.tile(kernel, repeats), weights, outputs, out=out.reshape(shape)
        )

    return run


@define("depthwise_slopes", lambda x, y, moves: _like(x, [axis.taps for axis in moves]))
def _slopes(kernel: Spec, x: Spec, y: Spec, *, moves: Axes) -> Kernel:
    """Each sample's gradient of the kernel, given that of the outputs."""
    if not math.prod(y.shape):
        return lambda x, y, out: out.fill(0)
    view, shape = _viewer(x, moves), _in_rows(x, moves)
    repeated = (*kernel.shape[:-1], _repeats(moves, x.shape[-1]), x.shape[-1])
    windows, weights, outputs = _labels(len(moves))

    def run(x: Host, y: Host, out: Host) -> None:
        sums = np.einsum(view(x), windows, y.reshape(shape), outputs, weights)
        np.add.reduce(sums.reshape(repeated), -2, out=out)

    return run


def spread(y: Value, kernel: Value, *, moves: Axes) -> Value:
    """The gradient of the inputs, given that of the outputs."""
    flipped = apply("flip", kernel, axes=tuple(range(1, len(moves) + 1)))
    return apply("depthwise", y, flipped, moves=tuple(map(Axis.undone, moves)))
