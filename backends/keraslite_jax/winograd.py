"""The gradients of a wide 3x3 convolution, by the algorithm of `contract.winograd`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from keraslite.backend.contract import Array, Shape, winograd
from keraslite.backend.contract.shapes import Margins
from keraslite.backend.contract.winograd import SIDE, SPAN, to_whole_tiles, transforms
from keraslite_jax import products, tracing
from keraslite_jax.geometry import Geometry, padded
from keraslite_jax.products import held_back

# Transformed images are over twice as large, so past this a batch goes a few images at a time.
MOST_SCRATCH_BYTES = 128 << 20


def pays(geometry: Geometry, y: Array, kernel: Array) -> bool:
    if products.divided.value or not (y.size and kernel.size):
        return False
    images, steps = _images_at_once(y, kernel), (geometry.strides, geometry.dilation)
    return winograd.pays(images, y.shape[1:-1], kernel.shape, *steps)


def _images_at_once(y: Array, kernel: Array) -> int:
    """The largest divisor of the batch that fits the scratch space, or 0 if one image does not."""
    each = math.prod(winograd.tiles(y.shape[1:-1])) * SPAN**2 * sum(kernel.shape[-2:])
    most = min(MOST_SCRATCH_BYTES // (each * y.dtype.itemsize), len(y))
    return next((count for count in range(most, 0, -1) if len(y) % count == 0), 0)


def _in_parts(step: Callable[..., Any], total: Array, images: int, *xs: Array) -> Any:
    if images == len(xs[0]):
        return step(total, xs)
    return lax.scan(step, total, [x.reshape(-1, images, *x.shape[1:]) for x in xs])


def _weighted_sum(weights: NDArray[Any], parts: Sequence[Array]) -> Array:
    """One fused pass, in which each row of `weights` is broadcast against its part."""
    terms = map(tracing.multiply, weights.astype(parts[0].dtype), parts)
    return held_back(functools.reduce(lax.add, terms))


def _transformed(matrix: NDArray[Any], x: Array, margins: Margins) -> Array:
    """The tiles of the padded `x`, with shape (36 places, tiles, channels)."""
    x, size = held_back(padded(x, margins)), matrix.shape[1]
    # The first pass runs along the width. It adds a leading axis, so the height comes next.
    for _ in range(2):
        stop = x.shape[2] - size + 1
        parts = [lax.slice_in_dim(x, start, stop + start, SIDE, axis=2) for start in range(size)]
        x = _weighted_sum(matrix.T.reshape(size, SPAN, *[1] * x.ndim), parts)
    return x.reshape(SPAN**2, -1, x.shape[-1])


def _images(y: Array, space: Shape) -> Array:
    """The outputs that the transformed tiles `y` stand for."""
    matrix, (rows, columns), depth = transforms().outputs, winograd.tiles(space), y.shape[-1]
    y = _weighted_sum(matrix[..., None, None], list(y.reshape(SPAN, SPAN, -1, 1, columns, depth)))
    y = _weighted_sum(matrix[..., None], list(y[..., None, :]))
    return y.reshape(-1, rows * SIDE, columns * SIDE, depth)[:, : space[0], : space[1]]


def input_gradient(geometry: Geometry, y: Array, kernel: Array) -> Array:
    """A convolution of `y` with the kernel reversed, and with its channels and filters swapped."""
    reversing = transforms().kernel[:, ::-1]
    weights = np.kron(reversing, reversing).astype(y.dtype) @ held_back(kernel).reshape(9, -1)
    weights = held_back(weights).reshape(-1, *kernel.shape[-2:]).mT
    margins = to_whole_tiles(geometry.space, geometry.undoing(y).padding)

    def step(_: None, part: Sequence[Array]) -> tuple[None, Array]:
        tiles = _transformed(transforms().inputs, part[0], margins)
        return None, _images(held_back(tiles @ weights), geometry.space)

    _, x = _in_parts(step, None, _images_at_once(y, kernel), y)
    return x.reshape(len(y), *geometry.space, kernel.shape[-2])


def kernel_gradient(geometry: Geometry, x: Array, y: Array, kernel: Array) -> Array:
    matrices, space = transforms(), y.shape[1:-1]

    def step(total: Array, part: Sequence[Array]) -> tuple[Array, None]:
        inputs = _transformed(matrices.inputs, part[0], to_whole_tiles(space, geometry.padding))
        slopes = _transformed(matrices.outputs, part[1], to_whole_tiles(space))
        return total + held_back(inputs.mT @ slopes), None

    zeros = jnp.zeros((SPAN**2, *kernel.shape[-2:]), x.dtype)
    total, _ = _in_parts(step, zeros, _images_at_once(y, kernel), x, y)
    back = np.kron(matrices.kernel, matrices.kernel).T.astype(x.dtype)
    return held_back(back @ total.reshape(SPAN**2, -1)).reshape(kernel.shape)
