"""Matrix products, and laying arrays out for XLA's CPU kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array

_WIDEST_IDENTITY = 256
# Small loops are compiled whole, which a barrier would prevent.
_SMALLEST_MATERIALIZED = 1 << 14


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def materialized(x: Array) -> Array:
    """`x`, computed once. Fused into its users, it may be recomputed, and in a slower loop."""
    return lax.optimization_barrier(x) if on_cpu() and x.size >= _SMALLEST_MATERIALIZED else x


def matmul(x: Array, y: Array) -> Array:
    if y.ndim > 2:
        return jnp.matmul(x, y)
    rows = jnp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    return jnp.matmul(rows, y).reshape(*x.shape[:-1], y.shape[-1])


def transposed(x: Array) -> Array:
    """`x.T` laid out in memory. A product with the identity does that faster than XLA's copy."""
    if x.shape[1] > _WIDEST_IDENTITY:
        return materialized(x.T)
    return lax.dot_general(np.eye(x.shape[1], dtype=x.dtype), x, (((1,), (1,)), ((), ())))
