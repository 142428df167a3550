"""Constants that depend on sizes. Ops compute them in NumPy, and the file must do so itself."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import ops
from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.sizes import all_known, known
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.exporting.recorder import Recorder
from keraslite.ops import image, indexing
from keraslite.ops.windows import Window

_INT64 = np.dtype("int64")


def tabulate(
    recorder: Recorder,
    original: Callable[..., Tensor],
    function: Callable[..., Any],
    sizes: Shape,
    shape: Shape,
    dtype: Any,
) -> Tensor:
    if all_known(sizes):
        return original(function, sizes, shape, dtype)
    if function is int:
        table = recorder.record("size", Spec((), _INT64), size=sizes[0])
    elif function is np.arange:
        table = recorder.record("range", Spec(shape, _INT64))
        table = table * sizes[2] + sizes[0] if len(sizes) == 3 else table
    elif function is indexing.counted:
        table = ops.reshape(ops.arange(math.prod(shape)), shape)
    elif function is image.nearest:
        old, new = sizes
        table = (2 * ops.arange(new, dtype=_INT64) + 1) * old // (2 * new)
    elif getattr(function, "__func__", None) is Window.counts:
        table = _counts(function.__self__, sizes, shape)  # type: ignore[attr-defined]
    else:
        # A function that only arranges the sizes runs as it is. Any other looks, and is refused.
        table = _stacked(function(*sizes))
    return as_tensor(table, dtype)


def _stacked(sizes: Any) -> Tensor:
    if isinstance(sizes, list | tuple):
        return ops.stack([_stacked(size) for size in sizes])
    return as_tensor(sizes, _INT64 if isinstance(sizes, int) else None)


def _counts(window: Window, space: Shape, shape: Shape) -> Tensor:
    counts = as_tensor(1)
    for axis, (before, _) in enumerate(window.margins(space)):
        starts = ops.arange(shape[axis]) * window.strides[axis] - before
        inside = ops.minimum(starts + window.size[axis], space[axis]) - ops.maximum(starts, 0)
        counts = counts[..., None] * inside
    return ops.expand_dims(counts, -1)


def padded_positions(
    recorder: Recorder, original: Callable[..., Tensor], mode: str, *extent: int
) -> Tensor:
    if all_known(extent):
        return original(mode, *extent)
    length, before, after = extent
    places = ops.arange(-before, length + after)
    if mode == "edge":
        return ops.clip(places, 0, length - 1)
    if mode == "wrap":
        return ops.mod(places, length)
    # The positions go back and forth. Only "symmetric" repeats the element at which they turn.
    turn = 2 * length - (1 if mode == "symmetric" else 2)
    places = ops.mod(places, ops.maximum(turn + (mode == "symmetric"), 1))
    return ops.minimum(places, turn - places)


def filtered(
    recorder: Recorder,
    original: Callable[..., Tensor],
    x: Tensor,
    axis: int,
    new: int,
    interpolation: str,
    antialias: bool,
) -> Tensor:
    old = x.shape[axis]
    if (
        interpolation == "bilinear"
        and not antialias
        and x.dtype == "float32"
        and not recorder.open_gradients
    ):
        shape = (*x.shape[:axis], new, *x.shape[axis + 1 :])
        return recorder.record("resize", Spec(shape, x.dtype), x)
    if known(old) is not None and known(new) is not None:
        return original(x, axis, new, interpolation, antialias)
    ratio = as_tensor(old, "float64") / new
    centres = (ops.arange(new, dtype="float64") + 0.5) * ratio - 0.5
    distance = ops.abs(ops.arange(old, dtype="float64")[:, None] - centres)
    distance = ops.cast(distance / ops.maximum(ratio, 1) if antialias else distance, x.dtype)
    if interpolation == "bilinear":
        radius, weights = 1, 1 - distance
    elif interpolation == "bicubic":
        radius, weights = 2, _cubic(distance)
    else:
        radius = int(interpolation.removeprefix("lanczos"))
        weights = _sinc(distance) * _sinc(distance / radius)
    weights = ops.where(distance < radius, weights, 0)
    return ops.moveaxis(ops.moveaxis(x, axis, -1) @ (weights / ops.sum(weights, 0)), -1, axis)


def _cubic(distance: Tensor) -> Tensor:
    near = 1 + distance**2 * (1.5 * distance - 2.5)
    return ops.where(distance < 1, near, -0.5 * (distance - 1) * (distance - 2) ** 2)


def _sinc(x: Tensor) -> Tensor:
    return ops.where(x == 0, 1, ops.sin(math.pi * x) / (math.pi * x))
