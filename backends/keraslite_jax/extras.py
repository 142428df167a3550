"""Recomputing, printing, and working with a user's JAX code."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from numpy.typing import NDArray

from keraslite.backend.contract import Array, Arrays, Spec
from keraslite.backend.contract.base import Function
from keraslite.backend.contract.extras import (
    ARRAY_HOLDERS,
    TRACERS,
    ArrayHolder,
    Extras,
    JaxCode,
    Nested,
)
from keraslite_jax import accumulation, products

_registered: set[type] = set()


def _register(holder: ArrayHolder, backend: Extras) -> None:
    """Let `jax.jit` and its kin take and return this class, and `jax.numpy` compute with it."""

    def join(_: None, leaves: list[Any]) -> object:
        # `jax.tree.map` may have put anything in the array's place.
        return holder.wrap(leaves[0], backend) if isinstance(leaves[0], jax.Array) else leaves[0]

    def array(item: object) -> Array:
        return holder.unwrap(item, backend)

    jax.tree_util.register_pytree_node(holder.cls, lambda item: ([array(item)], None), join)
    holder.cls.__jax_array__ = lambda item: jnp.asarray(array(item))  # type: ignore[attr-defined]
    _registered.add(holder.cls)


def _narrowed(x: Array) -> Array:
    """A model widens its integer data to 64 bits, which JAX code does not expect."""
    return x.astype(np.int32) if x.dtype == np.int64 else x


@jax.custom_jvp
def _together(xs: Nested) -> Nested:
    """`xs`, whose gradients must all be found before any of them is used.

    XLA would leave the gradients of a block's weights for last, and keep the activations for them.
    """
    return xs


def _push_together(operands: tuple[Nested], tangents: tuple[Nested]) -> tuple[Nested, Nested]:
    leaves, structure = jax.tree.flatten(tangents[0])
    # What needs no gradient, such as a frozen weight, is left out, so that none is computed.
    tied = iter(lax.optimization_barrier([x for x in leaves if type(x) is not SymbolicZero]))
    results = [x if type(x) is SymbolicZero else next(tied) for x in leaves]
    return _together(operands[0]), jax.tree.unflatten(structure, results)


_together.defjvp(_push_together, symbolic_zeros=True)


class _JaxCode:
    def map(self, fn: Callable[..., Any], tree: Nested, /, *others: Nested) -> Nested:
        return jax.tree.map(fn, tree, *others, is_leaf=lambda x: type(x) in _registered)

    def key(self, word: Array, /) -> Array:
        with jax.enable_x64(True):
            return jnp.stack([word >> np.uint64(32), word]).astype(np.uint32)

    def run(self, fn: Function, xs: Arrays, /) -> Arrays:
        with jax.enable_x64(any(x.dtype == np.float64 for x in xs)):
            return fn([jnp.asarray(_narrowed(x)) for x in xs])

    def specs(self, fn: Function, xs: list[Spec], /) -> list[Spec]:
        with jax.enable_x64(True):
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs]
            results = jax.eval_shape(functools.partial(self.run, fn), shapes)
        return [Spec(x.shape, x.dtype) for x in results]


class JaxExtras(Extras):
    def __init__(self) -> None:
        if jax.core.Tracer not in TRACERS:
            TRACERS.append(jax.core.Tracer)
        for holder in ARRAY_HOLDERS:
            if holder.cls not in _registered:
                _register(holder, self)

    @accumulation.shared
    def checkpoint(self, fn: Function, xs: Arrays, /) -> Arrays:
        with jax.enable_x64(True):
            closed, weights = jax.closure_convert(fn, xs)
            # Recomputing needs barriers, on which XLA fails in a loop over only tiny arrays.
            if not products.on_cpu() or any(map(products.can_hold_back, [*xs, *weights])):
                (xs, weights), closed = _together((xs, weights)), jax.checkpoint(closed)
            outputs: Arrays = closed(xs, *weights)
        return outputs

    def show(
        self, flag: Array, xs: Arrays, write: Callable[[list[NDArray[Any]]], None], /
    ) -> Array:
        dtypes = [x.dtype for x in xs]

        def on_host(flag: Array, *words: Array) -> NDArray[Any]:
            pairs = zip(map(np.array, words), dtypes, strict=True)
            write([x.view(dtype)[..., 0] if dtype.itemsize == 8 else x for x, dtype in pairs])
            return np.asarray(flag)

        with jax.enable_x64(True):
            # The callback may run on a thread that has no 64-bit types, so those go as two words.
            words = [
                lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x
                for x in lax.stop_gradient(xs)
            ]
            result = jax.ShapeDtypeStruct((), bool)
            return jax.pure_callback(on_host, result, flag, *words, vmap_method="sequential")

    def jax_code(self) -> JaxCode:
        return _JaxCode()
