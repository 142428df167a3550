"""Tracing a program without leaving anything of it in JAX's own caches.

Most of `jax.numpy` is wrapped in `jax.jit`, and JAX keeps such a function's trace for each shape
for as long as the process lives. A search over models meets new shapes without end, and would
leave megabytes of traces behind for each model.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from keraslite.backend.contract import Array, Arrays
from keraslite.backend.contract.base import Function

P = ParamSpec("P")
R = TypeVar("R")

_in_program = ContextVar("in_program", default=False)


def program(fn: Function) -> Function:
    """`fn` for `jax.jit` to trace. It is a new function, so its traces last only as long as it."""

    def run(arrays: Arrays) -> Arrays:
        context = copy_context()
        context.run(_in_program.set, True)
        return context.run(fn, arrays)

    return run


def inlined(fn: Callable[..., R], static: Sequence[str] = ()) -> Any:
    """`jax.jit(fn)`, whose operations become the caller's own when the caller is traced."""
    # From JAX 0.11, True would keep the call in the trace, which hides a step from `jaxprs`.
    while_tracing = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
    return jax.jit(fn, static_argnames=static, inline=while_tracing)


def uncached(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn`, whose inner `jit`s are skipped within a `program`. JAX would unroll a loop in it."""

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not _in_program.get():
            return fn(*args, **kwargs)
        with jax.disable_jit():
            return fn(*args, **kwargs)

    return call


def fused(fn: Callable[..., R], static: Sequence[str]) -> Callable[..., R]:
    """`fn` as one dispatch when run eagerly, and as its plain operations within a `program`."""
    jitted = inlined(fn, static)

    def call(*operands: Array, **params: object) -> R:
        if not _in_program.get():
            result: R = jitted(*operands, **params)
            return result
        # As under `jit`, a constant must follow JAX's arithmetic and not NumPy's.
        return fn(*map(jnp.asarray, operands), **params)

    return call


def _arithmetic(
    general: Callable[..., Array], of_floats: Callable[..., Array]
) -> Callable[..., Array]:
    """`general`, or within a `program` the same operation from `lax`, which is quicker to trace."""

    def call(x: Array, y: Array) -> Array:
        if not (_in_program.get() and x.dtype == y.dtype and x.dtype.kind == "f"):
            return general(x, y)
        rank = max(x.ndim, y.ndim)
        x, y = (
            lax.expand_dims(z, range(rank - z.ndim)) if 0 < z.ndim < rank else z for z in (x, y)
        )
        return of_floats(x, y)

    return call


add, subtract = _arithmetic(jnp.add, lax.add), _arithmetic(jnp.subtract, lax.sub)
multiply, divide = _arithmetic(jnp.multiply, lax.mul), _arithmetic(jnp.divide, lax.div)


@functools.cache
def _trace_states() -> tuple[Callable[[], object], object]:
    """What gives JAX's present state of tracing, and the state outside all transforms."""
    from jax.extend.core import get_opaque_trace_state

    with jax.ensure_compile_time_eval():
        return get_opaque_trace_state, get_opaque_trace_state()


def is_top_level() -> bool:
    """Whether none of JAX's transforms is running."""
    present, outermost = _trace_states()
    return present() == outermost
