"""Maxima and minima: where they are, and gradients that survive compilation.

JAX's own rules ask which operand equals the result. XLA may compute that operand a second time,
with other rounding, and then none does: the gradient is silently zero, or NaN.

On a CPU, XLA hands large reductions to a library whose maxima skip NaN, along with the elementwise
operations that feed them. The maxima here return NaN all the same.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Shape
from keraslite_jax import products, sums
from keraslite_jax.accumulation import widened

# Along a longer axis, XLA's argmax is not vectorized, and takes 20 times as long as a maximum.
_LONGEST_NATIVE_ARGMAX = 16
# An elementwise maximum of this many slices first shortens the axis, in one vectorized pass.
_MOST_FOLDS = 8


def argmax(x: Array, axis: int) -> Array:
    is_narrow_float = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= 4
    if not (is_narrow_float and products.on_cpu() and x.shape[axis] > _LONGEST_NATIVE_ARGMAX):
        return lax.argmax(x, axis, np.dtype("int32"))
    x, length = products.materialized(lax.stop_gradient(x)), x.shape[axis]
    width = max(math.ceil(length / _MOST_FOLDS), _LONGEST_NATIVE_ARGMAX)

    def keys(start: int) -> Array:
        """One integer holds a value's rank above its position, so the first of equals wins."""
        ranks = _rank(lax.slice_in_dim(x, start, start + width, axis=axis)).astype(np.int64)
        return (ranks << 32) - (start + lax.broadcasted_iota(np.int64, ranks.shape, axis))

    starts = (min(start, length - width) for start in range(0, length, width))
    return (-functools.reduce(jnp.maximum, map(keys, starts)).max(axis)).astype(np.int32)


def argsort(x: Array, axis: int) -> Array:
    """On a CPU, XLA sorts one array of integers faster than keys beside their indices."""
    if x.dtype.itemsize > 4 or not products.on_cpu():
        return jnp.argsort(x, axis).astype(np.int32)
    ranks = _rank(lax.stop_gradient(x)) if jnp.issubdtype(x.dtype, jnp.floating) else x
    # Each position lies in the 31 bits below its rank, which also makes the sort stable.
    keys = (ranks.astype(np.int64) << 31) | lax.broadcasted_iota(np.int64, x.shape, axis)
    return (lax.sort(keys, axis, is_stable=False) & (2**31 - 1)).astype(np.int32)


def _rank(x: Array) -> Array:
    """Integers in the order of the floats `x`. Both zeros are equal, and NaN is the largest."""
    word = lax.bitcast_convert_type(x.astype(np.float32), np.int32)
    largest = np.iinfo(np.int32).max
    return jnp.where(jnp.isnan(x), largest, jnp.where(word < 0, -(word & largest), word))


def _may_lose_nan(x: Array) -> bool:
    return products.on_cpu() and bool(jnp.issubdtype(x.dtype, jnp.floating))


def larger(x: Array, y: Array) -> Array:
    """`jnp.maximum`, as a selection that the library does not take."""
    return jnp.where((x > y) | jnp.isnan(x), x, y) if _may_lose_nan(x) else jnp.maximum(x, y)


def _smaller(x: Array, y: Array) -> Array:
    return jnp.where((x < y) | jnp.isnan(x), x, y) if _may_lose_nan(x) else jnp.minimum(x, y)


@jax.custom_jvp
def relu(x: Array) -> Array:
    zero = np.zeros((), x.dtype)
    return jnp.where(x <= 0, zero, x) if _may_lose_nan(x) else jnp.maximum(x, zero)


@relu.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The next product keeps the result anyway, so the input can go. Images are better left fused.
    y = relu(primals[0])
    y = products.materialized(y) if y.ndim < 4 else y
    return y, jnp.where(y > 0, tangents[0], np.zeros((), tangents[0].dtype))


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
    return sums.broadcasting(function)


maximum, minimum = pairwise(larger, jnp.greater), pairwise(_smaller, jnp.less)


def peak(x: Array, axes: Shape) -> Array:
    return jnp.max(lax.stop_gradient(x), axes)


def reduction(reduce: Any, sign: int) -> Any:
    """`reduce(x, axes)`, which is where `sign * x` is largest. Ties split the gradient."""

    @functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
    def of_floats(x: Array, axes: Shape, seeks_nan: bool) -> Array:
        if not seeks_nan:
            return reduce(x, axes)
        # Without signs, infinities cannot cancel, so the sum is NaN only if an element is.
        return jnp.where(jnp.isnan(jnp.abs(x).sum(axes)), np.nan, reduce(x, axes))

    @of_floats.defjvp
    def _(axes: Shape, seeks_nan: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
        result = of_floats(primals[0], axes, False)
        # The axes become one where the first of them is, which seldom moves anything.
        at, length = min(axes, default=0), math.prod(primals[0].shape[axis] for axis in axes)
        shape = (*result.shape[:at], length, *result.shape[at:])
        x, dx = (
            jnp.moveaxis(x, axes, range(at, at + len(axes))).reshape(shape)
            for (x,) in (primals, tangents)
        )
        first = jnp.expand_dims(argmax(sign * x, at), at)
        if seeks_nan:  # `argmax` stops at a NaN, which saves a pass to look for one.
            found = jnp.take_along_axis(lax.stop_gradient(x), first, at, mode="clip")
            result = jnp.where(jnp.isnan(found).reshape(result.shape), np.nan, result)
        is_first = first == lax.broadcasted_iota(np.int32, shape, at)
        hits = widened((is_first | (x == jnp.expand_dims(result, at))).astype(x.dtype))
        return result, ((widened(dx) * hits).sum(at) / hits.sum(at)).astype(x.dtype)

    def function(x: Array, axes: Shape) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return of_floats(x, axes, _may_lose_nan(x)) if is_float else reduce(x, axes)

    return function
