"""Matrix products whose gradients suit XLA's CPU kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array

# Narrower operands gain nothing from the fast kernel.
_NARROWEST_TRANSPOSED = 32
_WIDEST_IDENTITY = 256
# Small loops are compiled whole, which a barrier would prevent.
_SMALLEST_MATERIALIZED = 1 << 14


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def materialized(x: Array) -> Array:
    """`x`, computed once. Fused into its users, it may be recomputed, and in a slower loop."""
    return lax.optimization_barrier(x) if on_cpu() and x.size >= _SMALLEST_MATERIALIZED else x


def matmul(x: Array, y: Array) -> Array:
    if y.ndim > 2 or not jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.matmul(x, y)
    rows = jnp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    return _by_weights(rows, y).reshape(*x.shape[:-1], y.shape[-1])


def transposed(x: Array) -> Array:
    """`x.T` laid out in memory. A product with the identity does that faster than XLA's copy."""
    if x.shape[1] > _WIDEST_IDENTITY:
        return materialized(x.T)
    return lax.dot_general(np.eye(x.shape[1], dtype=x.dtype), x, (((1,), (1,)), ((), ())))


def over_rows(x: Array, y: Array) -> Array:
    """`x.T @ y`. XLA's fast CPU kernel takes no transposed left side, so it may pay to copy one."""
    narrow, wide = sorted((x.shape[1], y.shape[1]))
    if not on_cpu() or narrow < _NARROWEST_TRANSPOSED or wide < 2 * narrow or len(x) < 2 * wide:
        return lax.dot_general(x, y, (((0,), (0,)), ((), ())))
    if x.shape[1] == narrow:
        return transposed(x) @ y
    return materialized(transposed(y) @ x).T


@jax.custom_vjp
def _by_weights(x: Array, weights: Array) -> Array:
    return jnp.matmul(x, weights)


_by_weights.defvjp(
    lambda x, weights: (_by_weights(x, weights), (x, weights)),
    lambda saved, g: (jnp.matmul(g, saved[1].T), over_rows(saved[0], g)),
)
