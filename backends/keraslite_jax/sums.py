"""Sums, also those that undo a broadcast, kept from the shapes on which XLA is slow on a CPU."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array, Arrays, Shape
from keraslite_jax import products, tracing
from keraslite_jax.accumulation import in_float32, is_half

_MOST_UNROLLED_ROWS, _MOST_FOLDS = 64, 8
# A smaller array stays in a core's cache, where writing it out costs little.
_SMALLEST_FOLDED = 1 << 19
# Summing longer rows over the leading axes takes XLA up to a hundred times as long as a product.
_LONGEST_SUMMED_ROW = 1 << 13


def total(x: Array, axes: Shape) -> Array:
    if products.on_cpu() and jnp.issubdtype(x.dtype, jnp.floating) and x.size and axes:
        rest = x.shape[len(axes) :]
        if max(axes) == len(axes) - 1 and _is_long_row(rest, x.dtype):
            flat = x.reshape(-1, math.prod(rest))
            return products.held_back(jnp.ones(len(flat), x.dtype) @ flat).reshape(rest)
        if x.ndim > 3 and axes == tuple(range(1, x.ndim - 1)):
            return _folded(x, axes, 1, x.shape[1] if x.shape[1] <= _MOST_UNROLLED_ROWS else 1)
        if x.ndim > 2 and axes == tuple(range(x.ndim - 1)) and x.size >= _SMALLEST_FOLDED:
            # On several devices, parts of the batch would have to be gathered.
            ways = itertools.product(range(1, _MOST_FOLDS + 1), axes[products.divided.value :])
            parts, axis = max((parts, axis) for parts, axis in ways if x.shape[axis] % parts == 0)
            return _folded(x, axes, axis, parts)
        if axes == (x.ndim - 1,) and x.size >= _SMALLEST_FOLDED:
            for parts in (4, 3, 2):
                if x.shape[-1] % (parts * products.VECTOR) == 0:
                    return _folded(x, axes, x.ndim - 1, parts)
        if x.ndim > 3 and axes == (*range(1, x.ndim - 2), x.ndim - 1):  # Groups of channels.
            channels = total(x.reshape(*x.shape[:-2], -1), axes[:-1])
            return products.held_back(channels).reshape(len(x), *x.shape[-2:]).sum(-1)
    return jnp.sum(x, axes, promote_integers=False)


def _is_long_row(shape: Shape, dtype: Any) -> bool:
    return math.prod(shape) > _LONGEST_SUMMED_ROW and bool(dtype == "float32")


def broadcasting(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn`, where `broadcast_to` repeats each operand whose gradient JAX would sum poorly.

    Those are the 16-bit operands, and long ones such as a position embedding.
    """

    def call(*operands: Array) -> Array:
        x, y = operands[-2:]
        if is_half(y) or (x.shape != y.shape and min(x.size, y.size) > _LONGEST_SUMMED_ROW):
            shape = jnp.broadcast_shapes(*(z.shape for z in operands))
            x, y = (broadcast_to(z, shape) if isinstance(z, jax.core.Tracer) else z for z in (x, y))
        return fn(*operands[:-2], x, y)

    return call


def broadcast_to(x: Array, shape: Shape) -> Array:
    if x.size >= math.prod(shape) or not isinstance(x, jax.core.Tracer):
        return jnp.broadcast_to(x, shape)
    if is_half(x):
        return in_float32(broadcast_to)(x, shape=shape)
    if _is_long_row(x.shape, x.dtype) and products.on_cpu():
        return _repeated(x.reshape((1,) * (len(shape) - x.ndim) + x.shape), shape)
    return jnp.broadcast_to(x, shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _repeated(x: Array, shape: Shape) -> Array:
    return jnp.broadcast_to(x, shape)


@tracing.uncached
def _gathered_back(shape: Shape, x: Array, g: Array) -> tuple[Array]:
    axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    return (total(g, axes).reshape(x.shape),)


_repeated.defvjp(lambda x, shape: (_repeated(x, shape), x), _gathered_back)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _folded(x: Array, axes: Shape, axis: int, parts: int) -> Array:
    """The sum over `axes`, after `parts` equal parts of `axis` were added to each other.

    XLA hands a sum to a library, which either needs `x` written out whole, or computes it slowly.
    Adding the parts is an elementwise pass, which computes `x` on the way and writes little.
    """
    return jnp.sum(
        products.materialized(functools.reduce(lax.add, jnp.split(x, parts, axis))), axes
    )


@_folded.defjvp
def _(axes: Shape, axis: int, parts: int, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    return _folded(primals[0], axes, axis, parts), jnp.sum(tangents[0], axes)
