"""Running sums and products.

On a CPU, XLA's own are not vectorized. A loop along the axis is, wherever several runs lie side by
side. It also takes the terms in NumPy's order.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array
from keraslite_jax import products

_FEWEST_RUNS, _SMALLEST_LOOPED = 16, 1 << 13
# XLA adds in blocks, which rounds less over a long run than adding term by term.
_LONGEST_RUN = 4096


def _running(
    native: Callable[[Array, int], Array], combine: Callable[[Array, Array], Array], neutral: float
) -> Callable[[Array, int], Array]:
    def run(x: Array, axis: int) -> Array:
        length = x.shape[axis]
        suits = x.size >= max(_SMALLEST_LOOPED, _FEWEST_RUNS * length) and length <= _LONGEST_RUN
        if not (suits and products.on_cpu()) or products.divided.value:
            return native(x, axis)
        terms = jnp.moveaxis(x, axis, 0)
        start = lax.full_like(terms[0], neutral)
        with jax.disable_jit(False):  # Within a program, JAX would unroll the loop.
            _, totals = lax.scan(lambda total, term: (combine(total, term),) * 2, start, terms)
        return jnp.moveaxis(totals, 0, axis)

    return run


# Only negative zero leaves every number as it is.
cumsum, cumprod = _running(lax.cumsum, lax.add, -0.0), _running(lax.cumprod, lax.mul, 1)
