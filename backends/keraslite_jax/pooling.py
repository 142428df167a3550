"""Max pooling: native on accelerators, and on the CPU in forms that XLA fuses into one pass."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Shape
from keraslite.backend.contract.shapes import window_positions
from keraslite_jax import products

# Up to this many slices are combined elementwise, which fuses with the code around it.
_MOST_UNROLLED = 4


def taps(x: Array, window: Shape, strides: Shape, dilation: Shape) -> list[Array]:
    """For each place in the window, the slice of `x` that it passes over."""
    positions = window_positions(x.shape[1:-1], window, strides, dilation)
    slices = []
    for tap in np.ndindex(window):
        starts = [offset * rate for offset, rate in zip(tap, dilation, strict=True)]
        stops = [
            a + (n - 1) * step + 1 for a, n, step in zip(starts, positions, strides, strict=True)
        ]
        slices.append(
            lax.slice(x, (0, *starts, 0), (len(x), *stops, x.shape[-1]), (1, *strides, 1))
        )
    return slices


def max_pool(x: Array, *, window: Shape, strides: Shape) -> Array:
    # In float64, the native kernel's second derivative loses half of its digits on a GPU.
    if not products.on_cpu() and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= 4:
        lowest = np.array(-np.inf, x.dtype)
        return lax.reduce_window(x, lowest, lax.max, (1, *window, 1), (1, *strides, 1), "VALID")
    if window != strides:
        return _max_pool(x, window, strides)
    # Windows that lie side by side are a reshape, and their gradient is then a single pass.
    counts = window_positions(x.shape[1:-1], window, strides, (1,) * len(window))
    pairs = list(zip(counts, window, strict=True))
    whole = lax.slice(x, (0,) * x.ndim, (len(x), *map(math.prod, pairs), x.shape[-1]))
    tiles = whole.reshape(len(x), *itertools.chain(*pairs), x.shape[-1])
    return _max_of_tiles(tiles).reshape(len(x), *counts, x.shape[-1])


def _within_tiles(combine: Any, tiles: Array) -> Array:
    """Reduce (batch, count, size, count, size, ..., channels) to sizes of 1."""
    for axis in range(2, tiles.ndim - 1, 2):
        if tiles.shape[axis] > _MOST_UNROLLED:
            tiles = combine.reduce(tiles, axis, keepdims=True)
        else:
            tiles = functools.reduce(combine, jnp.split(tiles, tiles.shape[axis], axis))
    return tiles


@jax.custom_jvp
def _max_of_tiles(tiles: Array) -> Array:
    return _within_tiles(jnp.maximum, tiles)


@_max_of_tiles.defjvp
def _max_of_tiles_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (tiles,), (slopes,) = primals, tangents
    pooled, axes = _max_of_tiles(tiles), tuple(range(2, tiles.ndim - 1, 2))
    window = [size if axis in axes else 1 for axis, size in enumerate(tiles.shape)]
    places = np.arange(math.prod(window), dtype=np.int32).reshape(window)
    first = _within_tiles(jnp.minimum, jnp.where(tiles == pooled, places, places.size))
    return pooled, jnp.where(places == first, slopes, 0).sum(axes, keepdims=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _max_pool(x: Array, window: Shape, strides: Shape) -> Array:
    return functools.reduce(jnp.maximum, taps(x, window, strides, (1,) * len(window)))


@_max_pool.defjvp
def _max_pool_jvp(
    window: Shape, strides: Shape, primals: Any, tangents: Any
) -> tuple[Array, Array]:
    pooled = _max_pool(primals[0], window, strides)
    values, slopes = (taps(x[0], window, strides, (1,) * len(window)) for x in (primals, tangents))
    slope = slopes[-1]
    for tap, tap_slope in zip(values[-2::-1], slopes[-2::-1], strict=True):
        slope = jnp.where(tap == pooled, tap_slope, slope)
    return pooled, slope
