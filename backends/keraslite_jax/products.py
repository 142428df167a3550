"""Matrix products, and laying arrays out for XLA's CPU kernels."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array
from keraslite_jax import tracing

# The float32 numbers in the widest vector.
VECTOR = 16
_SMALLEST_MATERIALIZED = 1 << 14
# XLA makes one kernel of a loop that moves fewer than 1,024 bytes, and fails on a barrier there.
_FEWEST_HELD_BYTES = 1024

# True while tracing for several devices. JAX's caches of traces tell its values apart.
divided = jax.make_user_context(default_value=False)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def can_hold_back(x: Array) -> bool:
    """Whether `x` may pass through `lax.optimization_barrier`."""
    return bool(x.size * x.dtype.itemsize >= _FEWEST_HELD_BYTES)


def held_back(x: Array) -> Array:
    """`x`, computed once. Fused into its users, it may be recomputed, and in a slower loop."""
    return lax.optimization_barrier(x) if on_cpu() and can_hold_back(x) else x


def materialized(x: Array) -> Array:
    """`held_back`, where `x` is large enough for that to repay a kernel of its own."""
    return held_back(x) if x.size >= _SMALLEST_MATERIALIZED else x


def laid_out(x: Array) -> Array:
    """`x` in row-major memory, where XLA would only relabel the axes of another array."""
    if divided.value or not can_hold_back(x):  # XLA would gather a constrained array whole.
        return held_back(x)
    try:
        from jax.experimental.layout import Layout, with_layout_constraint
    except ImportError:  # The API is public, but may still move. Only speed depends on it.
        return held_back(x)
    return held_back(with_layout_constraint(x, Layout(tuple(range(x.ndim)))))


def transposed(x: Array) -> Array:
    """`x.mT` as a pass of its own. Fused with what computes `x`, it is not vectorized."""
    return laid_out(held_back(x).mT)


def rows(x: Array) -> Array:
    return jnp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def matmul(x: Array, y: Array) -> Array:
    multiply = _product if on_cpu() else jnp.matmul
    if y.ndim > 2:
        return multiply(x, y)
    return multiply(rows(x), y).reshape(*x.shape[:-1], y.shape[-1])


@jax.custom_vjp
def _product(x: Array, y: Array) -> Array:
    if x.dtype == jnp.bfloat16:
        # XLA uses a CPU's bfloat16 instructions only for float32 totals and a row-major `y`.
        product = jnp.matmul(x, laid_out(y), preferred_element_type=jnp.float32)
    else:
        product = jnp.matmul(x, y)
    # XLA would draw a whole stack of layers into a reduction after it, at a quarter of the speed.
    return (held_back(product) if y.ndim == 2 else product).astype(jnp.result_type(x, y))


_product.defvjp(
    lambda x, y: (_product(x, y), (x, y)),
    tracing.uncached(lambda saved, g: (_product(g, saved[1].mT), over_rows(saved[0], g))),
)


def over_rows(x: Array, y: Array) -> Array:
    """`x.T @ y`. XLA's fast kernel takes no transposed left side, so one side is copied first."""
    *_, count, height = x.shape
    width = y.shape[-1]
    # A result too small to hold back would be folded into the product, which is then the slow one.
    is_tiny = not can_hold_back(jax.ShapeDtypeStruct((height, width), x.dtype))
    if is_tiny or count * height < (count + height) * width:
        return _product(transposed(x), y)
    return transposed(_product(transposed(y), x))
