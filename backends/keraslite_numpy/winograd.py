"""The gradients of a wide 3x3 convolution, by the algorithm of `contract.winograd`.

The transforms are small matrix products, one a tile, since ufuncs would take a pass for each term.
"""

import math

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract import Shape, winograd
from keraslite.backend.contract.shapes import Margins
from keraslite.backend.contract.winograd import SIDE, SPAN, to_whole_tiles, transforms
from keraslite_numpy.graph import Host, Value, apply
from keraslite_numpy.movement import padded, permute, reshape


def _squared(matrix: NDArray[np.float64], like: Value) -> Host:
    """The transform along both axes of a tile."""
    return np.kron(matrix, matrix).astype(like.dtype)


def _on_each_tile(matrix: NDArray[np.float64], tiles: Value) -> Value:
    square = _squared(matrix, tiles)
    return apply("matmul", np.broadcast_to(square, (tiles.shape[0], *square.shape)), tiles)


def _transformed(matrix: NDArray[np.float64], x: Value, margins: Margins) -> Value:
    """The tiles of the padded `x`, with shape (36 places, tiles, channels)."""
    size, steps = matrix.shape[1], {"strides": (SIDE, SIDE), "dilation": (1, 1)}
    tiles = apply("patches", padded(x, margins), window=(size, size), **steps)
    tiles = reshape(tiles, math.prod(tiles.shape[:3]), size**2, x.shape[-1])
    return permute(_on_each_tile(matrix, tiles), 1, 0, 2)


def input_gradient(y: Value, kernel: Value, space: Shape, padding: Margins) -> Value:
    """A convolution of `y` with the kernel reversed, and with its channels and filters swapped."""
    matrices, (channels, filters) = transforms(), kernel.shape[-2:]
    reversing = _squared(matrices.kernel[:, ::-1], y)
    weights = apply("matmul", reversing, reshape(kernel, 9, channels * filters))
    weights = permute(reshape(weights, SPAN**2, channels, filters), 0, 2, 1)
    margins = to_whole_tiles(space, tuple((2 - before, 2 - after) for before, after in padding))
    tiles = apply("matmul", _transformed(matrices.inputs, y, margins), weights)
    tiles = _on_each_tile(matrices.outputs.T, permute(tiles, 1, 0, 2))
    count, (rows, columns) = y.shape[0], winograd.tiles(space)
    x = permute(reshape(tiles, count * rows, columns, SIDE, SIDE * channels), 0, 2, 1, 3)
    x = reshape(apply("copy", x), count, rows * SIDE, columns * SIDE, channels)
    return padded(x, tuple((0, -after) for _, after in to_whole_tiles(space)))


def kernel_gradient(x: Value, y: Value, padding: Margins) -> Value:
    matrices, space, shape = transforms(), y.shape[1:-1], (x.shape[-1], y.shape[-1])
    # Without fences, the large transforms would be kept from the forward pass until the update.
    inputs = _transformed(matrices.inputs, apply("fence", x), to_whole_tiles(space, padding))
    slopes = _transformed(matrices.outputs, y, to_whole_tiles(space))
    total = reshape(apply("matmul", permute(inputs, 0, 2, 1), slopes), SPAN**2, math.prod(shape))
    total = apply("fence", apply("matmul", _squared(matrices.kernel.T, x), total))
    return reshape(total, 3, 3, *shape)
