"""The contract's routines, as `references` defines them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array, references
from keraslite_jax import cumulative, matrices, products

# arctan(t) = t * P(t * t), by a Chebyshev fit of P on [0, 1]. Highest power first.
_ARCTAN = (
    -0.00174391448,
    0.0106820202,
    -0.0307206852,
    0.0574676606,
    -0.0837237149,
    0.109403358,
    -0.14261609,
    0.199982355,
    -0.333332826,
    0.999999998,
)


def _arctan2(y: Array, x: Array) -> Array:
    """In float32 on a CPU it is a polynomial, since XLA's own is not vectorized."""
    if x.dtype != jnp.float32 or not products.on_cpu():
        return jnp.arctan2(y, x)
    is_steep = abs(y) > abs(x)
    short, long = jnp.where(is_steep, abs(x), abs(y)), jnp.where(is_steep, abs(y), abs(x))
    # Two zeros make an angle of 0, and two infinities one of 45 degrees.
    is_odd = (short == long) & ((long == 0) | (long == jnp.inf))
    ratio = jnp.where(is_odd, jnp.sign(long), short / jnp.where(is_odd, 1, long))
    terms: Sequence[Array] = _ARCTAN
    angle = ratio * functools.reduce(lambda total, term: total * ratio**2 + term, terms)
    angle = jnp.where(is_steep, math.pi / 2 - angle, angle)
    angle = jnp.where(jnp.signbit(x), math.pi - angle, angle)
    return jnp.where(jnp.signbit(y), -angle, angle)


def _scatter_reduce(updates: Array, indices: Array, *, rows: int, reduction: str) -> Array:
    shape = (rows, *updates.shape[indices.ndim :])
    places = jnp.full(shape, references.neutral(reduction, updates.dtype)).at[indices]
    combine = {"max": places.max, "min": places.min, "mul": places.multiply}[reduction]
    return combine(updates, mode="clip", wrap_negative_indices=False)


def _frames(x: Array, *, length: int, stride: int) -> Array:
    def frame(start: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, start, length, x.ndim - 1, allow_negative_indices=False)

    return jax.vmap(frame, out_axes=-2)(jnp.arange(0, x.shape[-1] - length + 1, stride, "int32"))


def _complex(x: Array) -> Array:
    return lax.complex(x[..., 0], x[..., 1])


def _pairs(z: Array) -> Array:
    return jnp.stack([z.real, z.imag], -1)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "arctan2": _arctan2,
    "cumprod": lambda x: cumulative.cumprod(x, x.ndim - 1),
    "scatter_reduce": _scatter_reduce,
    "frames": _frames,
    "fft": lambda x, rank: _pairs(jnp.fft.fftn(_complex(x), axes=range(-rank, 0))),
    "rfft": lambda x: _pairs(jnp.fft.rfft(x)),
    "irfft": lambda x, length: jnp.fft.irfft(_complex(x), length),
    **matrices.FUNCTIONS,
}
PARAMETERS = ("kind", "rows", "reduction", "rank", "length", "stride", "lower", "transpose", "full")


def compute(*operands: Array, kind: str, **params: Any) -> Array:
    # The frontend has their gradients. Under a second one JAX would seek its own, and lacks some.
    return _FUNCTIONS[kind](*map(lax.stop_gradient, operands), **params)
