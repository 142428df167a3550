"""The routines of linear algebra, which on a CPU are LAPACK's.

jaxlib shares a large batch of matrices among XLA's threads, and blocks one of them until the rest
are done. Two such calls at once can block every thread, for good. So batches go a few at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from keraslite.backend.contract import Array
from keraslite_jax import products

# jaxlib shares no batch of fewer operations than the first number. For a matrix it counts at most
# the second number times its rows, its columns, and the longest side of any operand.
_SMALLEST_SHARED, _MOST_OPERATIONS = 200_000, 10


def _in_parts(routine: Callable[..., Array], *operands: Array) -> Array:
    *batch, rows, columns = operands[0].shape
    cost = _MOST_OPERATIONS * rows * columns * max(max(x.shape[-2:]) for x in operands)
    count, most = math.prod(batch), max((_SMALLEST_SHARED - 1) // max(cost, 1), 1)
    if count <= most or not all(x.size for x in operands):
        return routine(*operands)
    flat = [x.reshape(count, *x.shape[-2:]) for x in operands]
    with jax.disable_jit(False):  # Within a program, JAX would unroll the loop.
        result = lax.map(lambda xs: routine(*xs), flat, batch_size=most)
    return result.reshape((*batch, *result.shape[1:]))


def _on_one_thread(routine: Callable[..., Array]) -> Callable[..., Array]:
    def run(*operands: Array, **params: Any) -> Array:
        if not products.on_cpu():
            return routine(*operands, **params)
        call = custom_vmap(lambda *xs: _in_parts(functools.partial(routine, **params), *xs))

        # A user's `jax.vmap` would otherwise make each part as many times larger.
        def over_axis(size: int, are_mapped: list[bool], *xs: Array) -> tuple[Array, bool]:
            pairs = zip(xs, are_mapped, strict=True)
            return call(*(x if mapped else lax.broadcast(x, (size,)) for x, mapped in pairs)), True

        call.def_vmap(over_axis)
        return call(*operands)

    return run


def _joined(x: Array, factors: Sequence[Array]) -> Array:
    batch = x.shape[:-2]
    flat = [y.reshape(*batch, math.prod(y.shape[len(batch) :])) for y in factors]
    return jnp.concatenate(flat, -1)


@_on_one_thread
def _det_by_elimination(x: Array) -> Array:
    sign, logarithm = jnp.linalg.slogdet(x)
    return sign * jnp.exp(logarithm)


def _det(x: Array) -> Array:
    """JAX's formula for three rows cancels so badly that it needs twice the digits."""
    if x.shape[-1] == 2 or (x.shape[-1], x.dtype) == (3, np.float32):
        return jnp.linalg.det(x.astype(np.float64)).astype(x.dtype)
    return _det_by_elimination(x)


def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    """LAPACK stores matrices by columns, so it takes the transpose of `a` without reordering it."""
    return lax.linalg.triangular_solve(a.mT, b, left_side=True, lower=not lower, transpose_a=True)


def _solve(a: Array, b: Array, *, transpose: bool) -> Array:
    """With and without `transpose` it factors the same matrix, which a program may then do once."""
    from jax.scipy.linalg import lu_factor, lu_solve

    return lu_solve(lu_factor(a), b, int(transpose)) if b.size else b


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "cholesky": _on_one_thread(functools.partial(lax.linalg.cholesky, symmetrize_input=False)),
    "det": _det,
    "solve": _on_one_thread(_solve),
    "solve_triangular": _on_one_thread(_solve_triangular),
    "eigh": _on_one_thread(lambda x: _joined(x, jnp.linalg.eigh(x, symmetrize_input=False))),
    "qr": _on_one_thread(lambda x, full: _joined(x, lax.linalg.qr(x, full_matrices=full))),
    "svd": _on_one_thread(lambda x, full: _joined(x, tuple(jnp.linalg.svd(x, full)))),
    "singular_values": _on_one_thread(jnp.linalg.svdvals),
}
