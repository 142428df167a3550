"""The contract's routines, as `references` defines them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array, references


def _scatter_reduce(updates: Array, indices: Array, *, rows: int, reduction: str) -> Array:
    shape = (rows, *updates.shape[indices.ndim :])
    places = jnp.full(shape, references.neutral(reduction, updates.dtype)).at[indices]
    combine = {"max": places.max, "min": places.min, "mul": places.multiply}[reduction]
    return combine(updates, mode="clip", wrap_negative_indices=False)


def _complex(x: Array) -> Array:
    return lax.complex(x[..., 0], x[..., 1])


def _pairs(z: Array) -> Array:
    return jnp.stack([z.real, z.imag], -1)


def _joined(x: Array, factors: Sequence[Array]) -> Array:
    batch = x.shape[:-2]
    flat = [y.reshape(*batch, math.prod(y.shape[len(batch) :])) for y in factors]
    return jnp.concatenate(flat, -1)


def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "arctan2": jnp.arctan2,
    "scatter_reduce": _scatter_reduce,
    "fft": lambda x, rank: _pairs(jnp.fft.fftn(_complex(x), axes=range(-rank, 0))),
    "rfft": lambda x: _pairs(jnp.fft.rfft(x)),
    "irfft": lambda x, length: jnp.fft.irfft(_complex(x), length),
    "cholesky": lambda x: lax.linalg.cholesky(x, symmetrize_input=False),
    "det": jnp.linalg.det,
    "solve": jnp.linalg.solve,
    "solve_triangular": _solve_triangular,
    "eigh": lambda x: _joined(x, jnp.linalg.eigh(x, symmetrize_input=False)),
    "qr": lambda x, full: _joined(x, lax.linalg.qr(x, full_matrices=full)),
    "svd": lambda x, full: _joined(x, jnp.linalg.svd(x, full)),
    "singular_values": jnp.linalg.svdvals,
}
PARAMETERS = ("kind", "rows", "reduction", "rank", "length", "lower", "full")


def compute(*operands: Array, kind: str, **params: Any) -> Array:
    return _FUNCTIONS[kind](*operands, **params)
