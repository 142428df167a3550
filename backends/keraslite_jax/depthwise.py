"""Depthwise convolution on a CPU, as elementwise passes. XLA's own takes many times as long.

The result and its gradient are each computed once. XLA would otherwise repeat the whole sum inside
every pass that reads them, of which a 7 by 7 window has dozens.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array
from keraslite_jax.geometry import Geometry, define_gradient, flipped, padded, strided
from keraslite_jax.products import held_back, rows

# A pass has one term for each place along the last spatial axis, so longer lines are cut in pieces.
_LONGEST_LINE, _PIECE = 64, 16


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def depthwise(geometry: Geometry, x: Array, kernel: Array) -> Array:
    flat = lax.expand_dims(rows(kernel), range(1, x.ndim - 1))
    weights = (lax.slice_in_dim(flat, n, n + 1) for n in range(len(flat)))
    return held_back(functools.reduce(lax.add, map(lax.mul, geometry.taps(x), weights)))


def _backward(geometry: Geometry, saved: Any, g: Array) -> tuple[Array, Array]:
    (x, kernel), g = saved, held_back(g)
    widths = [
        ((length - 1) * rate - before, before + size - (count - 1) * step - 1, step - 1)
        for count, size, length, step, rate, (before, _) in zip(
            g.shape[1:-1], *geometry, strict=True
        )
    ]
    spaced = lax.pad(g, np.zeros((), g.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    undoing = geometry._replace(
        space=spaced.shape[1:-1], strides=(1,) * len(widths), padding=((0, 0),) * len(widths)
    )
    slopes = _kernel_gradient(geometry, held_back(padded(x, geometry.padding)), g)
    return depthwise(undoing, spaced, flipped(kernel)), slopes.reshape(kernel.shape)


def _kernel_gradient(geometry: Geometry, x: Array, g: Array) -> Array:
    """The sum of `tap * g` for each tap of `x`, which is padded already.

    XLA's fast sum would first copy each tap. So for each row of the window, an elementwise pass
    reads `x` in place and adds up each line, which leaves little to be summed.
    """
    _, window, strides, dilation, _ = geometry
    *_, count, channels = g.shape
    if count > _LONGEST_LINE:
        return _in_pieces(geometry, x, g)
    sums, columns = [], [lax.slice_in_dim(g, n, n + 1, axis=-2) for n in range(count)]
    for row in np.ndindex(window[:-1]):
        starts = (0, *(place * rate for place, rate in zip(row, dilation, strict=False)))
        lines = jnp.zeros((*g.shape[:-2], window[-1], channels), g.dtype)
        for place in range(count):
            under = strided(
                x,
                (*starts, place * strides[-1], 0),
                lines.shape,
                (1, *strides[:-1], dilation[-1], 1),
            )
            lines = lax.add(lines, lax.mul(under, columns[place]))
        flat = (math.prod(g.shape[:-2]), window[-1] * channels)
        sums.append(held_back(lines).reshape(flat).sum(0))
    return jnp.stack(sums)


def _in_pieces(geometry: Geometry, x: Array, g: Array) -> Array:
    """`_kernel_gradient`, with each line's whole pieces along a new axis, and then the rest."""
    _, window, strides, dilation, _ = geometry
    pieces, step = g.shape[-2] // _PIECE, strides[-1]
    span = (_PIECE - 1) * step + (window[-1] - 1) * dilation[-1] + 1
    places = np.arange(pieces)[:, None] * _PIECE * step + np.arange(span)
    window, strides, dilation = ((*each[:-1], 1, each[-1]) for each in (window, strides, dilation))
    whole, rest = jnp.split(g, [pieces * _PIECE], -2)
    total = _kernel_gradient(
        geometry._replace(window=window, strides=strides, dilation=dilation),
        held_back(jnp.take(x, places, -2, mode="clip")),
        whole.reshape(*g.shape[:-2], pieces, _PIECE, g.shape[-1]),
    )
    return total + _kernel_gradient(geometry, x[..., pieces * _PIECE * step :, :], rest)


define_gradient(depthwise, _backward)
