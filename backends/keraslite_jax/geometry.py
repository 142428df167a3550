"""What the CPU's convolution and pooling share: how a window moves, and how gradients attach."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from keraslite.backend.contract import Array, Shape
from keraslite.backend.contract.shapes import Margins, window_positions
from keraslite_jax import products, tracing


class Geometry(NamedTuple):
    """How a window moves over an input of this spatial shape, once that is padded."""

    space: Shape
    window: Shape
    strides: Shape
    dilation: Shape
    padding: Margins

    def taps(self, x: Array) -> list[Array]:
        return taps(
            products.held_back(padded(x, self.padding)), self.window, self.strides, self.dilation
        )

    def undoing(self, y: Array) -> "Geometry":
        """At a stride of 1, the geometry over the output `y` that gives the input's shape."""
        reaches = ((size - 1) * rate for size, rate in zip(self.window, self.dilation, strict=True))
        padding = tuple((n - a, n - b) for n, (a, b) in zip(reaches, self.padding, strict=True))
        return self._replace(space=y.shape[1:-1], padding=padding)


def taps(x: Array, window: Shape, strides: Shape, dilation: Shape) -> list[Array]:
    """For each place in the window, the slice of `x` that it passes over."""
    shape = (len(x), *window_positions(x.shape[1:-1], window, strides, dilation), x.shape[-1])
    return [
        strided(x, (0, *map(operator.mul, tap, dilation), 0), shape, (1, *strides, 1))
        for tap in np.ndindex(window)
    ]


def strided(x: Array, starts: Shape, shape: Shape, steps: Shape) -> Array:
    """The slice of `x` that has this `shape`."""
    stops = [a + (n - 1) * step + 1 for a, n, step in zip(starts, shape, steps, strict=True)]
    return lax.slice(x, starts, stops, steps)


def padded(x: Array, margins: Iterable[tuple[int, int]]) -> Array:
    """Zeros around the spatial axes. A negative margin cuts instead."""
    widths = [(before, after, 0) for before, after in ((0, 0), *margins, (0, 0))]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def flipped(kernel: Array) -> Array:
    return lax.rev(kernel, range(kernel.ndim - 2))


def define_gradient(function: Any, backward: Any) -> None:
    def forward(geometry: Geometry, *operands: Array) -> tuple[Array, list[Array]]:
        # JAX would save an operand by its position, which it miscounts under a second gradient
        # of a loop. A name makes it a value of its own, and computes nothing.
        return function(geometry, *operands), [checkpoint_name(x, "operand") for x in operands]

    function.defvjp(forward, tracing.uncached(backward))
