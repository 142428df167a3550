"""Max pooling: native on accelerators, and on the CPU in forms that XLA fuses into one pass."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Shape
from keraslite_jax import extrema, products, tracing
from keraslite_jax.accumulation import in_float32
from keraslite_jax.geometry import padded, taps


def max_pool(x: Array, *, window: Shape, strides: Shape) -> Array:
    # Where windows overlap, an element's gradient is a sum over all those that it wins.
    overlaps = any(size > step for size, step in zip(window, strides, strict=True))
    return (in_float32(_pooled) if overlaps else _pooled)(x, window=window, strides=strides)


def _pooled(x: Array, *, window: Shape, strides: Shape) -> Array:
    # In float64, the native kernel's second derivative loses half of its digits on a GPU.
    if not products.on_cpu() and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= 4:
        lowest = np.array(-np.inf, x.dtype)
        return lax.reduce_window(x, lowest, lax.max, (1, *window, 1), (1, *strides, 1), "VALID")
    return _max_pool(x, window, strides)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: Array, window: Shape, strides: Shape) -> Array:
    values = taps(x, window, strides, (1,) * len(window))
    return products.materialized(functools.reduce(extrema.larger, values))


def _with_winners(x: Array, window: Shape, strides: Shape) -> tuple[Array, Any]:
    """The pooled values, and the place of each in its window. See `extrema` for why not `==`."""
    best, *others = taps(x, window, strides, (1,) * len(window))
    winners = jnp.zeros(best.shape, np.min_scalar_type(math.prod(window)))
    for place, tap in enumerate(others, 1):
        winners, best = jnp.where(tap > best, place, winners), jnp.maximum(best, tap)
    # An empty array carries the input's shape to the backward pass.
    return _max_pool(x, window, strides), (products.materialized(winners), x[:0])


@tracing.uncached
def _to_winners(window: Shape, strides: Shape, saved: Any, g: Array) -> tuple[Array]:
    """Each element's gradient in one pass, over the input seen as cells of one stride each."""
    (winners, empty), rank = saved, len(window)
    # How many windows overlap a cell, along each axis.
    reach = tuple(math.ceil(size / step) for size, step in zip(window, strides, strict=True))
    margins, ones = [(n - 1, n - 1) for n in reach], (1,) * rank
    all_winners, all_g = (
        taps(products.materialized(padded(x, margins)), reach, ones, ones) for x in (winners, g)
    )
    # Past the window's end is a place that never wins.
    places = np.arange(math.prod(window), dtype=winners.dtype).reshape(window)
    spare = [(0, -size % step) for size, step in zip(window, strides, strict=True)]
    places = np.pad(places, spare, constant_values=places.size)
    inner, shares = tuple(range(2, 2 * rank + 1, 2)), []
    for cell, won, slope in zip(np.ndindex(reach), all_winners[::-1], all_g[::-1], strict=True):
        own = places[tuple(slice(i * n, (i + 1) * n) for i, n in zip(cell, strides, strict=True))]
        own = np.expand_dims(own, (0, *(axis - 1 for axis in inner), -1))
        shares.append(
            jnp.where(jnp.expand_dims(won, inner) == own, jnp.expand_dims(slope, inner), 0)
        )
    covered = [count * step for count, step in zip(all_g[0].shape[1:-1], strides, strict=True)]
    whole = functools.reduce(jnp.add, shares).reshape(len(g), *covered, g.shape[-1])
    rest = [(0, size - count) for size, count in zip(empty.shape[1:-1], covered, strict=True)]
    return (padded(whole, rest),)


_max_pool.defvjp(_with_winners, _to_winners)
