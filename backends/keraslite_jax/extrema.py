"""Maxima and minima whose gradients survive compilation.

JAX's own rules ask which operand equals the result. XLA may compute that operand a second time,
with other rounding, and then none does: the gradient is silently zero, or NaN.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from keraslite.backend.contract import Array, Shape


def pairwise(choose: Any, beats: Any) -> Any:
    """`choose(x, y)`, where `beats(x, y)` says that it is `x`. A tie splits the gradient."""

    def tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
        (x, y), (dx, dy) = primals, tangents
        result: Array = function(x, y)
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return result, jnp.zeros(result.shape, jax.dtypes.float0)
        return result, jnp.where(beats(x, y), dx, jnp.where(x == y, (dx + dy) / 2, dy))

    function: Any = jax.custom_jvp(choose)
    function.defjvp(tangent)
    return function


def reduction(reduce: Any, locate: Any) -> Any:
    """`reduce(x, axes)`, where `locate` is its argmax or argmin. Ties split the gradient."""

    @functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
    def of_floats(x: Array, axes: Shape) -> Array:
        return reduce(x, axes)

    @of_floats.defjvp
    def _(axes: Shape, primals: Any, tangents: Any) -> tuple[Array, Array]:
        result = of_floats(primals[0], axes)
        length = math.prod(primals[0].shape[axis] for axis in axes)
        x, dx = (
            jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*result.shape, length)
            for (x,) in (primals, tangents)
        )
        first = locate(x, -1, keepdims=True) == jnp.arange(length)
        hits = (first | (x == result[..., None])).astype(x.dtype)
        return result, (dx * hits).sum(-1) / hits.sum(-1)

    return lambda x, axes: (of_floats if jnp.issubdtype(x.dtype, jnp.floating) else reduce)(x, axes)
