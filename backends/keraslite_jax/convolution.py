"""Convolution.

Accelerators use XLA's convolution and its gradients as they are. On the CPU those gradients come
in layouts that, inside a loop, where every training step runs, miss the fast kernel and take
several times as long. So there each gradient is written as a plain channels-last convolution.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Shape
from keraslite.backend.contract.shapes import Margins
from keraslite_jax import products, tracing
from keraslite_jax.pooling import taps
from keraslite_jax.products import laid_out, rows

# The kernel is slow on windows of fewer numbers than this; a fused sum of products is not.
_SMALLEST_NATIVE_WINDOW = 32
_VECTOR = 16
_MOST_FOLDS = 8


class _Geometry(NamedTuple):
    """How a window moves over an input of this spatial shape, once that is padded."""

    space: Shape
    window: Shape
    strides: Shape
    dilation: Shape
    padding: Margins

    def taps(self, x: Array) -> list[Array]:
        return taps(
            products.held_back(_padded(x, self.padding)), self.window, self.strides, self.dilation
        )

    def undoing(self, y: Array) -> "_Geometry":
        """At a stride of 1, the geometry over the output `y` that gives the input's shape."""
        reaches = ((size - 1) * rate for size, rate in zip(self.window, self.dilation, strict=True))
        padding = tuple((n - a, n - b) for n, (a, b) in zip(reaches, self.padding, strict=True))
        return self._replace(space=y.shape[1:-1], padding=padding)


def _padded(x: Array, margins: Iterable[tuple[int, int]]) -> Array:
    """Zeros around the spatial axes. A negative margin cuts instead."""
    widths = [(before, after, 0) for before, after in ((0, 0), *margins, (0, 0))]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def _native(
    x: Array, kernel: Array, strides: Shape, padding: Any, dilation: Shape, groups: int = 1
) -> Array:
    rank = len(strides)
    image = (0, rank + 1, *range(1, rank + 1))
    layout = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    return lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout, groups)


def conv(
    x: Array, kernel: Array, *, strides: Shape, dilation: Shape, padding: Margins, groups: int
) -> Array:
    if not products.on_cpu():
        return _native(x, kernel, strides, padding, dilation, groups)
    geometry = _Geometry(x.shape[1:-1], kernel.shape[:-2], strides, dilation, padding)
    depth, filters = kernel.shape[-2:]
    if groups == 1:
        return _gather(geometry, x, kernel)
    if depth == 1:
        return _depthwise(geometry, jnp.repeat(x, filters // groups, -1), kernel)
    pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
    return jnp.concatenate([_gather(geometry, *pair) for pair in pairs], -1)


def conv_transpose(
    y: Array, kernel: Array, *, space: Shape, strides: Shape, dilation: Shape, groups: int
) -> Array:
    padding = ((0, 0),) * len(space)
    if products.on_cpu() and groups == 1:
        return _spread(_Geometry(space, kernel.shape[:-2], strides, dilation, padding), y, kernel)
    x = jnp.zeros((len(y), *space, kernel.shape[-2] * groups), y.dtype)
    forward = functools.partial(conv, strides=strides, dilation=dilation, padding=padding)
    _, transpose = jax.vjp(lambda x: forward(x, kernel, groups=groups), x)
    return transpose(y)[0]


def _patches(geometry: _Geometry, x: Array) -> Array:
    return jnp.concatenate(geometry.taps(x), axis=-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _gather(geometry: _Geometry, x: Array, kernel: Array) -> Array:
    if max(geometry.window) == 1:
        return products.matmul(_patches(geometry, x), rows(kernel))
    return _correlated(geometry, x, kernel)


def _correlated(geometry: _Geometry, x: Array, kernel: Array) -> Array:
    if math.prod(kernel.shape[:-1]) >= _SMALLEST_NATIVE_WINDOW:
        return _by_shifting(x, kernel, geometry.strides, geometry.padding, geometry.dilation)
    wide = jnp.promote_types(x.dtype, np.float32)
    planes = (part for tap in geometry.taps(x) for part in jnp.split(tap, x.shape[-1], -1))
    filters = kernel.shape[-1]
    # Filters past the last whole vector would be summed one at a time.
    spare = -filters % _VECTOR if filters > _VECTOR else 0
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

    def along(margins: Margins, margin: tuple[int, int]) -> Margins:
        return (*margins[:axis], margin, *margins[axis + 1 :])

    flat = jnp.concatenate(jnp.split(kernel, length, axis), axis=-1)
    sums = _by_shifting(x, flat, strides, along(padding, (0, 0)), dilation, axis + 1)
    (before, after), rate, none = padding[axis], dilation[axis], ((0, 0),) * len(strides)
    shifted = (
        _padded(part, along(none, (before - place * rate, after - (length - 1 - place) * rate)))
        for place, part in enumerate(jnp.split(sums, length, -1))
    )
    return products.held_back(functools.reduce(jnp.add, shifted))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(geometry: _Geometry, y: Array, kernel: Array) -> Array:
    """The transpose of `_gather`."""
    space, window, strides, dilation, padding = geometry
    if max(window) == 1 or min(max(strides), max(dilation)) > 1:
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
    phased = _reversed(phased.reshape(*reach, filters, -1))
    # A cell is one stride of the padded input. Those that hold only padding are left out.
    margins, cuts = [], []
    for size, count, length, step, rate, (before, _) in zip(
        space, y.shape[1:-1], reach, strides, dilation, padding, strict=True
    ):
        stop = math.ceil((before + size) / step)
        margins.append(((length - 1) * rate - before // step, stop - count))
        cuts.append((-(before % step), before + size - stop * step))
    undoing = _Geometry(y.shape[1:-1], reach, (1,) * rank, dilation, tuple(margins))
    result = _correlated(undoing, y, phased)
    cells = result.shape[1:-1]
    result = result.reshape(len(y), *cells, *strides, channels)
    order = _interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1))
    covered = [count * step for count, step in zip(cells, strides, strict=True)]
    result = result.transpose(0, *order, 2 * rank + 1).reshape(len(y), *covered, channels)
    return _padded(result, cuts)


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return list(itertools.chain(*zip(first, second, strict=True)))


def _reversed(kernel: Array) -> Array:
    return lax.rev(kernel, range(kernel.ndim - 2))


def _kernel_gradient(geometry: _Geometry, x: Array, y: Array, kernel: Array) -> Array:
    if max(geometry.window) == 1:
        return products.over_rows(rows(_patches(geometry, x)), rows(y)).reshape(kernel.shape)
    if max(geometry.strides) == 1 and y.shape[-1] < x.shape[-1]:
        # Windows are gathered from the narrower operand: the gradient of the convolution undone.
        undone = _kernel_gradient(geometry.undoing(y), y, x, kernel.mT)
        return _reversed(undone).mT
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


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _depthwise(geometry: _Geometry, x: Array, kernel: Array) -> Array:
    return sum(tap * weights for tap, weights in zip(geometry.taps(x), rows(kernel), strict=True))


def _depthwise_back(geometry: _Geometry, saved: Any, g: Array) -> tuple[Array, Array]:
    x, kernel = saved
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
    slopes = [_sum_of_products(tap, g) for tap in geometry.taps(x)]
    return _depthwise(undoing, spaced, _reversed(kernel)), jnp.stack(slopes).reshape(kernel.shape)


def _sum_of_products(tap: Array, g: Array) -> Array:
    """The sum of `tap * g` for each channel.

    XLA's fast sum would first copy the tap, which is a slice. So an elementwise pass, which reads
    it in place, adds a few parts to each other, and leaves only that much less to be summed.
    """
    # On several devices, parts of the batch would have to be gathered.
    axes = range(products.divided.value, g.ndim - 1)
    counts = range(1, _MOST_FOLDS + 1)
    count, axis = max((n, -axis) for axis in axes for n in counts if g.shape[axis] % n == 0)
    parts = (jnp.split(operand, count, -axis) for operand in (tap, g))
    return rows(products.held_back(functools.reduce(jnp.add, map(jnp.multiply, *parts)))).sum(0)


def _define_gradient(function: Any, backward: Any) -> None:
    function.defvjp(
        lambda geometry, *operands: (function(geometry, *operands), operands),
        tracing.uncached(backward),
    )


_define_gradient(
    _gather,
    lambda geometry, saved, g: (
        _spread(geometry, g, saved[1]),
        _kernel_gradient(geometry, saved[0], g, saved[1]),
    ),
)
_define_gradient(
    _spread,
    lambda geometry, saved, g: (
        _gather(geometry, g, saved[1]),
        _kernel_gradient(geometry, g, *saved),
    ),
)
_define_gradient(_depthwise, _depthwise_back)
