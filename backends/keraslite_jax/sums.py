"""Sums."""

import functools

import jax
import jax.numpy as jnp

from keraslite.backend.contract import Array, Shape
from keraslite_jax import products

_MOST_UNROLLED_ROWS = 64


def total(x: Array, axes: Shape) -> Array:
    is_global_pooling = x.ndim > 3 and axes == tuple(range(1, x.ndim - 1)) and x.size > 0
    if is_global_pooling and products.on_cpu() and jnp.issubdtype(x.dtype, jnp.floating):
        return _over_space(x, axes)
    return jnp.sum(x, axes, promote_integers=False)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _over_space(x: Array, axes: Shape) -> Array:
    """XLA would hand this sum, with all that feeds it, to a library that is slow at it."""
    if x.shape[1] <= _MOST_UNROLLED_ROWS:
        x = sum(jnp.split(x, x.shape[1], axis=1))
    return jnp.sum(products.materialized(x), axes)


@_over_space.defjvp
def _(axes: Shape, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _over_space(primals[0], axes), jnp.sum(tangents[0], axes)
