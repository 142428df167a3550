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
from keraslite_jax import products
from keraslite_jax.pooling import taps

# The kernel is slow on windows of fewer numbers than this; patches times a matrix is not.
_SMALLEST_NATIVE_WINDOW = 32


class _Sweep(NamedTuple):
    """How a window moves over an input of this spatial shape."""

    space: Shape
    window: Shape
    strides: Shape
    dilation: Shape


def _native(
    x: Array, kernel: Array, strides: Shape, padding: Any, dilation: Shape, groups: int = 1
) -> Array:
    rank = len(strides)
    image = (0, rank + 1, *range(1, rank + 1))
    layout = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    return lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout, groups)


def conv(x: Array, kernel: Array, *, strides: Shape, dilation: Shape, groups: int) -> Array:
    if not products.on_cpu():
        return _native(x, kernel, strides, "VALID", dilation, groups)
    sweep = _Sweep(x.shape[1:-1], kernel.shape[:-2], strides, dilation)
    depth, filters = kernel.shape[-2:]
    if groups == 1:
        return _gather(sweep, x, kernel)
    if depth == 1 and filters == groups:
        return _depthwise(sweep, x, kernel)
    patches = _patches(sweep, x)
    places, area = patches.shape[:-1], math.prod(sweep.window)
    operands = (
        patches.reshape(*places, area, groups, depth),
        kernel.reshape(area, depth, groups, -1),
    )
    return jnp.einsum("...tgd,tdgf->...gf", *operands).reshape(*places, filters)


def conv_transpose(
    y: Array, kernel: Array, *, space: Shape, strides: Shape, dilation: Shape, groups: int
) -> Array:
    if products.on_cpu() and groups == 1:
        return _spread(_Sweep(space, kernel.shape[:-2], strides, dilation), y, kernel)
    x = jnp.zeros((len(y), *space, kernel.shape[-2] * groups), y.dtype)
    _, transpose = jax.vjp(
        lambda x: conv(x, kernel, strides=strides, dilation=dilation, groups=groups), x
    )
    return transpose(y)[0]


def _rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _patches(sweep: _Sweep, x: Array) -> Array:
    return jnp.concatenate(taps(x, *sweep[1:]), axis=-1)


def _by_patches(kernel: Array) -> bool:
    return max(kernel.shape[:-2]) == 1 or math.prod(kernel.shape[:-1]) < _SMALLEST_NATIVE_WINDOW


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _gather(sweep: _Sweep, x: Array, kernel: Array) -> Array:
    if _by_patches(kernel):
        return products.matmul(_patches(sweep, x), _rows(kernel))
    return _native(x, kernel, sweep.strides, "VALID", sweep.dilation)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(sweep: _Sweep, y: Array, kernel: Array) -> Array:
    """The transpose of `_gather`."""
    space, window, strides, dilation = sweep
    if max(window) == 1 or min(max(strides), max(dilation)) > 1:
        x = jax.ShapeDtypeStruct((len(y), *space, kernel.shape[-2]), y.dtype)
        patches = products.matmul(y, _rows(kernel).T)
        return jax.linear_transpose(functools.partial(_patches, sweep), x)(patches)[0]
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
    result = _native(y, phased, (1,) * rank, _margins(reach, dilation), dilation)
    cells = result.shape[1:-1]
    result = result.reshape(len(y), *cells, *strides, channels)
    order = _interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1))
    covered = [count * step for count, step in zip(cells, strides, strict=True)]
    result = result.transpose(0, *order, 2 * rank + 1).reshape(len(y), *covered, channels)
    widths = [(0, size - done, 0) for size, done in zip(space, covered, strict=True)]
    return lax.pad(result, np.zeros((), y.dtype), [(0, 0, 0), *widths, (0, 0, 0)])


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return list(itertools.chain(*zip(first, second, strict=True)))


def _reversed(kernel: Array) -> Array:
    return lax.rev(kernel, range(kernel.ndim - 2))


def _margins(window: Shape, dilation: Shape) -> list[tuple[int, int]]:
    """The padding with which a reversed kernel undoes a sweep of stride 1."""
    return [((size - 1) * rate,) * 2 for size, rate in zip(window, dilation, strict=True)]


def _kernel_gradient(sweep: _Sweep, x: Array, y: Array, kernel: Array) -> Array:
    if _by_patches(kernel):
        return (_rows(_patches(sweep, x)).T @ _rows(y)).reshape(kernel.shape)
    # With the batch as its channels, `y` is a kernel that `x` is convolved with.
    x, y = jnp.moveaxis(x, 0, -2), jnp.moveaxis(y, 0, -2)
    x = products.transposed(_rows(x)).reshape(x.shape[-1], *x.shape[:-1])
    result = _native(x, y, sweep.dilation, "VALID", sweep.strides)
    return jnp.moveaxis(result[(slice(None), *map(slice, sweep.window))], 0, -2)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _depthwise(sweep: _Sweep, x: Array, kernel: Array) -> Array:
    return sum(
        tap * weights for tap, weights in zip(taps(x, *sweep[1:]), _rows(kernel), strict=True)
    )


def _depthwise_back(sweep: _Sweep, saved: Any, g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    reach = zip(
        sweep.space,
        g.shape[1:-1],
        sweep.strides,
        _margins(sweep.window, sweep.dilation),
        strict=True,
    )
    widths = [
        (margin, size - (count - 1) * step - 1, step - 1)
        for size, count, step, (margin, _) in reach
    ]
    spaced = lax.pad(g, np.zeros((), g.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    undoing = _Sweep(spaced.shape[1:-1], sweep.window, (1,) * len(widths), sweep.dilation)
    slopes = [_rows(tap * g).sum(0) for tap in taps(x, *sweep[1:])]
    return _depthwise(undoing, spaced, _reversed(kernel)), jnp.stack(slopes).reshape(kernel.shape)


def _define_gradient(function: Any, backward: Any) -> None:
    function.defvjp(lambda sweep, *operands: (function(sweep, *operands), operands), backward)


_define_gradient(
    _gather,
    lambda sweep, saved, g: (
        _spread(sweep, g, saved[1]),
        _kernel_gradient(sweep, saved[0], g, saved[1]),
    ),
)
_define_gradient(
    _spread,
    lambda sweep, saved, g: (_gather(sweep, g, saved[1]), _kernel_gradient(sweep, g, *saved)),
)
_define_gradient(_depthwise, _depthwise_back)
