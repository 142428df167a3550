"""Sine and cosine. XLA calls the C library for each element on the CPU; a polynomial vectorizes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array
from keraslite_jax import products

_FEWEST_ELEMENTS = 1 << 12
# Pi in parts whose products with a count of half turns are exact, up to this angle.
_PI_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)
_LARGEST_ANGLE = 1000
# Taylor's series of sin(r) / r in r * r, which is within rounding up to pi / 2.
_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7))]


def _shifted_sine(x: Array, half_turns: float) -> Array:
    """sin(x + half_turns * pi), in float32."""
    count = jnp.round(x / math.pi + half_turns)
    for part in _PI_PARTS:
        x = x - (count - half_turns) * part
    total = _SERIES[0]
    for coefficient in _SERIES[1:]:
        total = total * (x * x) + coefficient
    return jnp.where(count.astype("int32") % 2, -x, x) * total


def _wave(exact: Any, half_turns: float) -> Any:
    def wave(x: Array) -> Array:
        if not products.on_cpu() or x.dtype != "float32" or x.size < _FEWEST_ELEMENTS:
            return exact(x)
        in_range = jnp.all(jnp.abs(x) < _LARGEST_ANGLE)
        return lax.cond(in_range, lambda x: _shifted_sine(x, half_turns), exact, x)

    return jax.custom_jvp(wave)


sin, cos = _wave(jnp.sin, 0), _wave(jnp.cos, 0.5)
sin.defjvps(lambda slope, _, x: slope * cos(x))
cos.defjvps(lambda slope, _, x: -slope * sin(x))
