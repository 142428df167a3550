"""Convolution.

Accelerators use XLA's convolution and its gradients as they are. On the CPU those gradients come
in layouts that, inside a loop, where every training step runs, miss the fast kernel and take
several times as long. So there each gradient is written as a plain channels-last convolution.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Shape
from keraslite.backend.contract.shapes import Margins
from keraslite_jax import products
from keraslite_jax.depthwise import depthwise
from keraslite_jax.geometry import Geometry, define_gradient, flipped, padded
from keraslite_jax.products import laid_out, rows

# The kernel is slow on windows of fewer numbers than this; a fused sum of products is not.
_SMALLEST_NATIVE_WINDOW = 32
# Up to these, adding up the patches' gradients costs less than flipping and turning the kernel.
_MOST_ROWS_A_FILTER, _MOST_ADDED_TAPS = 4, 49


def _native(
    x: Array, kernel: Array, strides: Shape, padding: Any, dilation: Shape, groups: int = 1
) -> Array:
    rank = len(strides)
    if products.on_cpu() and math.prod(kernel.shape[:-2]) > math.prod(x.shape[1:-1]):
        # XLA would swap the image with a kernel that is larger, and then take 30 times as long.
        x, padding = products.held_back(padded(x, padding)), ((0, 0),) * rank
    image = (0, rank + 1, *range(1, rank + 1))
    layout = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    return lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout, groups)


def conv(
    x: Array, kernel: Array, *, strides: Shape, dilation: Shape, padding: Margins, groups: int
) -> Array:
    if not products.on_cpu():
        return _native(x, kernel, strides, padding, dilation, groups)
    geometry = Geometry(x.shape[1:-1], kernel.shape[:-2], strides, dilation, padding)
    depth, filters = kernel.shape[-2:]
    if groups == 1:
        return (_in_slices if len(strides) > 2 else _gather)(geometry, x, kernel)
    if depth == 1:
        return depthwise(geometry, jnp.repeat(x, filters // groups, -1), kernel)
    steps: dict[str, Any] = {"strides": strides, "dilation": dilation, "padding": padding}
    pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
    return jnp.concatenate([conv(*pair, **steps, groups=1) for pair in pairs], -1)


def _in_slices(geometry: Geometry, x: Array, kernel: Array) -> Array:
    """XLA takes ten times as long over volumes as over images, so each slice becomes an image.

    The window's places along the first axis become more filters or more channels, whichever are
    fewer.
    """
    _, window, strides, dilation, padding = geometry

    def over_slices(x: Array, kernel: Array) -> Array:
        images = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
        y = conv(
            images,
            kernel,
            strides=strides[1:],
            dilation=dilation[1:],
            padding=padding[1:],
            groups=1,
        )
        return y.reshape(*x.shape[:2], *y.shape[1:])

    if kernel.shape[-1] < kernel.shape[-2] and strides[0] == 1:
        sums = over_slices(x, jnp.concatenate(list(kernel), -1))
        return _shifted_and_added(sums, 0, window[0], dilation[0], padding[0])
    ones = (1,) * (len(window) - 1)
    size, step, rate = ((part[0], *ones) for part in (window, strides, dilation))
    along = Geometry(geometry.space, size, step, rate, (padding[0], *((0, 0) for _ in ones)))
    return over_slices(products.held_back(_patches(along, x)), jnp.concatenate(list(kernel), -2))


def conv_transpose(
    y: Array, kernel: Array, *, space: Shape, strides: Shape, dilation: Shape, groups: int
) -> Array:
    padding = ((0, 0),) * len(space)
    if products.on_cpu() and groups == 1 and len(space) < 3:
        return _spread(Geometry(space, kernel.shape[:-2], strides, dilation, padding), y, kernel)
    x = jnp.zeros((len(y), *space, kernel.shape[-2] * groups), y.dtype)
    forward = functools.partial(conv, strides=strides, dilation=dilation, padding=padding)
    _, transpose = jax.vjp(lambda x: forward(x, kernel, groups=groups), x)
    return transpose(y)[0]


def _patches(geometry: Geometry, x: Array) -> Array:
    return jnp.concatenate(geometry.taps(x), axis=-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _gather(geometry: Geometry, x: Array, kernel: Array) -> Array:
    if max(geometry.window) == 1:
        return products.matmul(_patches(geometry, x), rows(kernel))
    return _correlated(geometry, x, kernel)


def _correlated(geometry: Geometry, x: Array, kernel: Array) -> Array:
    if math.prod(kernel.shape[:-1]) >= _SMALLEST_NATIVE_WINDOW:
        return _by_shifting(x, kernel, geometry.strides, geometry.padding, geometry.dilation)
    wide = jnp.promote_types(x.dtype, np.float32)
    planes = (part for tap in geometry.taps(x) for part in jnp.split(tap, x.shape[-1], -1))
    filters = kernel.shape[-1]
    # Filters past the last whole vector would be summed one at a time.
    spare = -filters % products.VECTOR if filters > products.VECTOR else 0
    weights = products.held_back(jnp.pad(rows(kernel), ((0, 0), (0, spare)))).astype(wide)
    terms = (a.astype(wide) * b for a, b in zip(planes, weights, strict=True))
    return products.held_back(functools.reduce(jnp.add, terms).astype(x.dtype))[..., :filters]


def _by_shifting(
    x: Array, kernel: Array, strides: Shape, padding: Margins, dilation: Shape, axis: int = 0
) -> Array:
    """`_native`, which gathers each window anew, and so is slow with few filters to a channel.

    There the window's places along `axis` become more filters, whose outputs are then shifted and
    added.
    """
    length, (channels, filters) = kernel.shape[axis], kernel.shape[-2:]
    if axis == len(strides) or 2 * filters > channels or length == 1 or strides[axis] > 1:
        return _native(x, kernel, strides, padding, dilation)
    flat = jnp.concatenate(jnp.split(kernel, length, axis), axis=-1)
    others = (*padding[:axis], (0, 0), *padding[axis + 1 :])
    sums = _by_shifting(x, flat, strides, others, dilation, axis + 1)
    return _shifted_and_added(sums, axis, length, dilation[axis], padding[axis])


def _shifted_and_added(
    sums: Array, axis: int, length: int, rate: int, margins: tuple[int, int]
) -> Array:
    """The outputs, from `sums` whose channels hold each of `length` places along a spatial axis."""
    (before, after), none = margins, [(0, 0)] * (sums.ndim - 2)

    def shifted(place: int, part: Array) -> Array:
        own = before - place * rate, after - (length - 1 - place) * rate
        return padded(part, [*none[:axis], own, *none[axis + 1 :]])

    parts = itertools.starmap(shifted, enumerate(jnp.split(sums, length, -1)))
    return products.held_back(functools.reduce(jnp.add, parts))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(geometry: Geometry, y: Array, kernel: Array) -> Array:
    """The transpose of `_gather`."""
    space, window, strides, dilation, padding = geometry
    has_few_rows = math.prod(y.shape[:-1]) <= _MOST_ROWS_A_FILTER * y.shape[-1]
    is_small = has_few_rows and math.prod(window) <= _MOST_ADDED_TAPS
    if max(window) == 1 or is_small or min(max(strides), max(dilation)) > 1:
        x = jax.ShapeDtypeStruct((len(y), *space, kernel.shape[-2]), y.dtype)
        patches = products.matmul(y, rows(kernel).T)
        return jax.linear_transpose(functools.partial(_patches, geometry), x)(patches)[0]
    # Each phase of the stride is a convolution of its own. They run as one, side by side in the
    # channels, and are then interleaved: no zeros are put between the elements of `y`.
    rank, (channels, filters) = len(space), kernel.shape[-2:]
    reach = tuple(math.ceil(size / step) for size, step in zip(window, strides, strict=True))
    spare = [(0, -size % step) for size, step in zip(window, strides, strict=True)]
    phased = jnp.pad(kernel, [*spare, (0, 0), (0, 0)])
    phased = phased.reshape(*_interleaved(reach, strides), channels, filters)
    phased = phased.transpose(
        *range(0, 2 * rank, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank
    )
    phased = flipped(phased.reshape(*reach, filters, -1))
    # A cell is one stride of the padded input. Those that hold only padding are left out.
    margins, cuts = [], []
    for size, count, length, step, rate, (before, _) in zip(
        space, y.shape[1:-1], reach, strides, dilation, padding, strict=True
    ):
        stop = math.ceil((before + size) / step)
        margins.append(((length - 1) * rate - before // step, stop - count))
        cuts.append((-(before % step), before + size - stop * step))
    undoing = Geometry(y.shape[1:-1], reach, (1,) * rank, dilation, tuple(margins))
    result = _correlated(undoing, y, phased)
    cells = result.shape[1:-1]
    result = result.reshape(len(y), *cells, *strides, channels)
    order = _interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1))
    covered = [count * step for count, step in zip(cells, strides, strict=True)]
    result = result.transpose(0, *order, 2 * rank + 1).reshape(len(y), *covered, channels)
    return padded(result, cuts)


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return list(itertools.chain(*zip(first, second, strict=True)))


def _kernel_gradient(geometry: Geometry, x: Array, y: Array, kernel: Array) -> Array:
    if max(geometry.window) == 1:
        return products.over_rows(rows(_patches(geometry, x)), rows(y)).reshape(kernel.shape)
    if max(geometry.strides) == 1 and y.shape[-1] < x.shape[-1]:
        # Windows are gathered from the narrower operand: the gradient of the convolution undone.
        undone = _kernel_gradient(geometry.undoing(y), y, x, kernel.mT)
        return flipped(undone).mT
    if x.shape[-1] == 1:
        area, places = math.prod(geometry.window), math.prod(y.shape[1:-1])
        planes = laid_out(jnp.concatenate(geometry.taps(x), axis=1).reshape(len(x), area, places))
        slopes = products.matmul(planes, y.reshape(len(y), places, y.shape[-1]))
        return slopes.sum(0).reshape(kernel.shape)
    # With the batch as its channels, `y` is a kernel that `x` is convolved with.
    x, y = (laid_out(jnp.moveaxis(products.held_back(z), 0, -2)) for z in (x, y))
    if products.divided.value:  # Merged with the axes before it, the batch could not stay divided.
        x = jnp.moveaxis(x, -1, 0)
    else:
        x = products.transposed(rows(x)).reshape(x.shape[-1], *x.shape[:-1])
    result = _native(x, y, geometry.dilation, geometry.padding, geometry.strides)
    return jnp.moveaxis(result[(slice(None), *map(slice, geometry.window))], 0, -2)


define_gradient(
    _gather,
    lambda geometry, saved, g: (
        _spread(geometry, g, saved[1]),
        _kernel_gradient(geometry, saved[0], g, saved[1]),
    ),
)
define_gradient(
    _spread,
    lambda geometry, saved, g: (
        _gather(geometry, g, saved[1]),
        _kernel_gradient(geometry, g, *saved),
    ),
)
