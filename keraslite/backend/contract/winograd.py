"""What the backends share of Winograd's algorithm, which they use for a convolution's gradients.

An image is cut into overlapping tiles of 6 by 6 inputs. Once tiles and kernel are transformed, 36
matrix products over the channels do the work of the 144 that a tile's 4 by 4 outputs would take
(Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).

Each output carries rounding from its whole tile. So the convolution itself is never computed this
way: an exact zero or a tie would become noise, which changes the slope of a ReLU or a max pool.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract.shapes import Margins, Shape

WINDOW = (3, 3)
# The sides of a tile's outputs, and of its inputs.
SIDE, SPAN = 4, 6
# Where the polynomials are evaluated. These round less than the usual 0, 1, -1, 2 and -2.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
# Transforming one number takes about as long as this many multiplications within a product.
_TRANSFORM_COST = 70
# The estimate is rough and the program grows, so it must promise no more than this of the time.
_MOST_TIME = 0.75


class Transforms(NamedTuple):
    """Along one axis, the matrices that take each of these to the 6 places of a tile."""

    inputs: NDArray[np.float64]
    kernel: NDArray[np.float64]
    outputs: NDArray[np.float64]


@functools.cache
def transforms() -> Transforms:
    def powers(count: int) -> NDArray[np.float64]:
        # The last row stands for the point at infinity.
        return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])

    inputs = np.linalg.inv(powers(SPAN)).T
    scales = np.abs(inputs).max(1, keepdims=True)
    return Transforms(inputs / scales, powers(WINDOW[0]) * scales, powers(SIDE))


def tiles(space: Shape) -> Shape:
    """How many tiles cover these outputs, along each axis."""
    return tuple(math.ceil(size / SIDE) for size in space)


def to_whole_tiles(space: Shape, padding: Margins = ((0, 0), (0, 0))) -> Margins:
    """`padding`, and after it as much as makes whole tiles of these outputs."""
    return tuple((a, b + -size % SIDE) for size, (a, b) in zip(space, padding, strict=True))


def pays(images: int, space: Shape, kernel: Shape, strides: Shape, dilation: Shape) -> bool:
    """Whether it is faster for this many outputs of shape `space`, and a kernel of this shape."""
    if kernel[:-2] != WINDOW or max(*strides, *dilation) > 1:
        return False
    count, pairs = images * math.prod(tiles(space)), math.prod(kernel[-2:])
    cost = SPAN**2 * (count * pairs + _TRANSFORM_COST * (count * sum(kernel[-2:]) + pairs))
    return cost < _MOST_TIME * images * math.prod(space) * math.prod(kernel)
