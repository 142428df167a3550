"""Kernels that move elements without changing them."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend.contract import Shape, Spec
from keraslite_numpy.graph import Host, Kernel, Node, Value, apply, define

# The starts, stops and steps of a slice.
Region: TypeAlias = tuple[Shape, Shape, Shape]

# A copy gains from treating the last axis as one item with this many, of at most these bytes.
_FEWEST_RUNS, _LONGEST_RUN = 256, 256


def _index(region: Region) -> Any:
    return (*map(slice, *region), ...)


@define("identity", lambda x: Spec(x.shape, x.dtype), view=True)
@define("stop_gradient", view=True)
def _identity(result: Spec, x: Spec) -> Kernel:
    return lambda x: x


@define("reshape", view=True)
def _reshape(result: Spec, x: Spec, *, shape: Shape) -> Kernel:
    return operator.methodcaller("reshape", shape)


@define("transpose", view=True)
def _transpose(result: Spec, x: Spec, *, axes: Shape) -> Kernel:
    return operator.methodcaller("transpose", axes)


@define("broadcast_to", view=True)
def _broadcast_to(result: Spec, x: Spec, *, shape: Shape) -> Kernel:
    return lambda x: np.broadcast_to(x, shape)


@define("flip", view=True)
def _flip(result: Spec, x: Spec, *, axes: Shape) -> Kernel:
    steps = [slice(None, None, -1 if axis in axes else 1) for axis in range(len(x.shape))]
    return operator.itemgetter((*steps, ...))


@define("slice", view=True)
def _slice(result: Spec, x: Spec, *, starts: Shape, stops: Shape, steps: Shape) -> Kernel:
    return operator.itemgetter(_index((starts, stops, steps)))


def _copier(spec: Spec) -> Kernel:
    """`copy(x, out)` for strided arrays of this shape. A short last axis is one item."""
    size = math.prod(spec.shape[-1:]) * spec.dtype.itemsize
    is_worth_it = math.prod(spec.shape[:-1]) >= _FEWEST_RUNS and 0 < size <= _LONGEST_RUN
    run, step = np.dtype((np.void, size)), spec.dtype.itemsize

    def copy(x: Host, out: Host) -> None:
        if is_worth_it and x.strides[-1] == out.strides[-1] == step:
            x, out = x.view(run), out.view(run)
        out[...] = x

    return copy


@define("copy", lambda x: Spec(x.shape, x.dtype), elementwise=True)
def _copy(result: Spec, x: Spec) -> Kernel:
    """The same values, contiguous in memory. Lowering also broadcasts with it."""
    return _copier(result) if x.shape == result.shape else lambda x, out: out.__setitem__(..., x)


@define("bitcast", lambda x, dtype: Spec(x.shape, dtype), view=True)
def _bitcast(result: Spec, x: Spec, *, dtype: Any) -> Kernel:
    return operator.methodcaller("view", dtype)


@define("assemble", lambda *pieces, shape, regions: Spec(shape, pieces[0].dtype))
def _assemble(result: Spec, *pieces: Spec, shape: Shape, regions: tuple[Region, ...]) -> Kernel:
    """Zeros with each piece added into its region: padding, joining, and the gradient of slices."""
    indices = [_index(region) for region in regions]
    disjoint, copiers = _disjoint(regions), list(map(_copier, pieces))
    covered = disjoint and sum(math.prod(piece.shape) for piece in pieces) == math.prod(shape)

    def kernel(*pieces: Host, out: Host) -> None:
        if not covered:
            out.fill(0)
        for index, piece, copy in zip(indices, pieces, copiers, strict=True):
            if disjoint:
                copy(piece, out[index])
            else:
                target = out[index]
                np.add(target, piece, target)

    return kernel


def _disjoint(regions: tuple[Region, ...]) -> bool:
    """True if the regions are distinct cells of one grid, which is how slices usually fall."""
    cells = [tuple(map(range, *region)) for region in regions]
    for spans in map(set, zip(*cells, strict=True)):
        if len(spans) > 1 and sum(map(len, spans)) != len(set().union(*spans)):
            return False
    return len(set(cells)) == len(cells)


def pad(x: Value, *, widths: tuple[tuple[int, int, int], ...]) -> Value:
    starts, stops, steps, shape = [], [], [], []
    for size, (before, after, between) in zip(x.shape, widths, strict=True):
        starts.append(before)
        stops.append(before + size + between * max(size - 1, 0))
        steps.append(between + 1)
        shape.append(stops[-1] + after)
    region = (tuple(starts), tuple(stops), tuple(steps))
    return apply("assemble", x, shape=tuple(shape), regions=(region,))


def band(shape: Shape, axis: int, start: int, stop: int) -> Region:
    """The region from `start` to `stop` along one axis."""
    rank = len(shape)
    starts = tuple(start if other == axis else 0 for other in range(rank))
    return starts, (*shape[:axis], stop, *shape[axis + 1 :]), (1,) * rank


def regions_of(node: Node) -> Sequence[Region]:
    """Where each operand of an `assemble` or a `concatenate` lies in its result."""
    if node.op == "assemble":
        return tuple(node.params["regions"])
    axis = node.params["axis"]
    edges = itertools.accumulate((x.shape[axis] for x in node.inputs), initial=0)
    return [band(node.shape, axis, *pair) for pair in itertools.pairwise(edges)]


def cut(x: Value, region: Region) -> Value:
    return apply("slice", x, starts=region[0], stops=region[1], steps=region[2])


@define("concatenate")
def _concatenate(result: Spec, *xs: Spec, axis: int) -> Kernel:
    return lambda *xs, out: np.concatenate(xs, axis, out)


@define("take")
def _take(result: Spec, x: Spec, indices: Spec) -> Kernel:
    return lambda x, indices, out: x.take(indices, 0, out, "clip")


@define("scatter_add")
def _scatter_add(result: Spec, updates: Spec, indices: Spec, *, rows: int) -> Kernel:
    width, unit = math.prod(result.shape[1:]), result.dtype
    # `add.at` is fast only on flat arrays, and takes as long for a complex number as for a float.
    if unit == np.float32 and width % 2 == 0:
        width, unit = width // 2, np.dtype(np.complex64)
    columns = np.arange(width)

    def kernel(updates: Host, indices: Host, out: Host) -> None:
        flat = out.reshape(-1)
        flat.view(np.uint8).fill(0)
        starts = np.clip(indices.reshape(-1, 1).astype(np.intp), 0, rows - 1) * width
        np.add.at(flat.view(unit), (starts + columns).ravel(), updates.ravel().view(unit))

    return kernel
