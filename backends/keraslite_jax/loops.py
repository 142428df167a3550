"""Loops over the rows of arrays."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array, Arrays, Body
from keraslite_jax import products, tracing

_LARGEST_FLATTENED = 1 << 14

_overwrites: ContextVar[bool] = ContextVar("overwrites", default=False)


@contextlib.contextmanager
def overwriting() -> Iterator[None]:
    """Let a `scan` store its outputs over the rows that it has read, which are still in cache.

    JAX could no longer drop unused outputs, nor differentiate the loop as well. So this is for the
    forward and backward functions of a hand-written gradient.
    """
    token = _overwrites.set(True)
    try:
        yield
    finally:
        _overwrites.reset(token)


def _row(x: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def _with_row(x: Array, row: Array, index: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, row, index, 0, allow_negative_indices=False)


def _row_spec(x: Array) -> Array:
    return jax.ShapeDtypeStruct(x.shape[1:], x.dtype)


def _traced_once(body: Body, carry: Arrays, xs: Arrays) -> tuple[Body, Arrays]:
    """`body`, and the shapes of its outputs once they are stacked."""
    step = tracing.inlined(body)
    _, outputs = step.eval_shape(carry, list(map(_row_spec, xs)))
    return step, [jax.ShapeDtypeStruct((len(xs[0]), *y.shape), y.dtype) for y in outputs]


def scan(body: Body, carry: Arrays, xs: Arrays, *, reverse: bool) -> tuple[Arrays, Arrays]:
    if not (_overwrites.get() and products.on_cpu()):
        return lax.scan(body, carry, xs, reverse=reverse)
    step, stacked = _traced_once(body, carry, xs)
    buffers, homes = list(xs), []
    for y in stacked:
        alike = (i for i, x in enumerate(xs) if (x.shape, x.dtype) == (y.shape, y.dtype))
        free = (i for i in alike if i not in homes and products.can_hold_back(_row_spec(y)))
        homes.append(next(free, len(buffers)))
        if homes[-1] == len(buffers):
            buffers.append(jnp.zeros(y.shape, y.dtype))

    def advance(count: Array, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        count = count.astype("int32")  # Under `jax.vmap`, users may have no 64-bit types.
        index, buffers = len(xs[0]) - 1 - count if reverse else count, list(state[1])
        rows = [_row(x, index) for x in buffers[: len(xs)]]
        # Were the reading of a row fused with its writing, XLA would copy the array at each step.
        rows = [products.held_back(x) if i in homes else x for i, x in enumerate(rows)]
        carry, outputs = step(state[0], rows)
        for home, output in zip(homes, outputs, strict=True):
            buffers[home] = _with_row(buffers[home], output, index)
        return carry, buffers

    carry, buffers = lax.fori_loop(0, len(xs[0]), advance, (carry, buffers))
    return carry, [buffers[home] for home in homes]


def _as_carried(x: Array) -> Array:
    """Flat if its rows are shorter than a vector, as a classifier's kernel's often are.

    Its update is then vectorized. That costs a copy at each step, which only a small array repays.
    """
    has_short_rows = x.ndim > 1 and x.shape[-1] < products.VECTOR
    gains = has_short_rows and x.size <= _LARGEST_FLATTENED and products.on_cpu()
    return lax.reshape(x, (x.size,)) if gains else x


def loop(body: Body, carry: Arrays, xs: Arrays, start: Array, stop: Array) -> tuple[Arrays, Arrays]:
    step, stacked = _traced_once(body, carry, xs)

    def shaped(arrays: Arrays) -> Arrays:
        return [lax.reshape(x, first.shape) for x, first in zip(arrays, carry, strict=True)]

    def advance(state: tuple[Array, Arrays, Arrays]) -> tuple[Array, Arrays, Arrays]:
        index, carried, buffers = state
        carried, outputs = step(shaped(carried), [_row(x, index) for x in xs])
        buffers = [_with_row(*x, index) for x in zip(buffers, outputs, strict=True)]
        return index + 1, list(map(_as_carried, carried)), buffers

    first = start, list(map(_as_carried, carry)), [jnp.zeros(y.shape, y.dtype) for y in stacked]
    # `lax.fori_loop` would keep a trace of its condition for every model's shapes.
    _, carried, buffers = lax.while_loop(lambda state: state[0] < stop, advance, first)
    return shaped(carried), buffers
