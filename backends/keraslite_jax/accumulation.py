"""Adding up 16-bit floats in float32.

A bfloat16 total stops growing at 256 times its terms. JAX adds in the dtype of the values wherever
a gradient has several terms: for a value that is broadcast, gathered, or used more than once.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from keraslite.backend.contract import Array

P = ParamSpec("P")
R = TypeVar("R")

_HALVES = (np.dtype(jnp.float16), np.dtype(jnp.bfloat16))
# While differentiating: each traced 16-bit array, by its id, and its copy in float32.
_copies: ContextVar[dict[int, tuple[Array, Array]] | None] = ContextVar("copies", default=None)


def is_half(x: Array) -> bool:
    return x.dtype in _HALVES


def widened(x: Array) -> Array:
    return jax.lax.convert_element_type(x, np.float32) if is_half(x) else x


def in_float32(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn`, and so its gradient, computed in float32 if its first operand has 16 bits."""

    @functools.wraps(fn)
    def call(*operands: Array, **params: object) -> Array:
        if not is_half(operands[0]):
            return fn(*operands, **params)
        return fn(*map(widened, operands), **params).astype(operands[0].dtype)

    return call


def _remember(arrays: Iterable[Array]) -> None:
    copies = _copies.get()
    for x in arrays:
        if copies is not None and isinstance(x, jax.core.Tracer) and is_half(x):
            copies.setdefault(id(x), (x, widened(x)))


@contextlib.contextmanager
def differentiating(xs: list[Array]) -> Iterator[None]:
    """Within the block, the gradients from all uses of a 16-bit array are added in float32.

    Each such array, starting with `xs`, gets one float32 copy. Every `shared` operation then reads
    its own rounding of that copy, so the gradients meet at the copy. That also holds for the steps
    of a loop. Compilation removes each such pair of conversions.
    """
    outer = _copies.get()
    token = _copies.set({} if outer is None else outer)
    try:
        _remember(xs)
        yield
    finally:
        _copies.reset(token)


def shared(operation: Callable[P, R]) -> Callable[P, R]:
    """`operation`, taking part in what `differentiating` describes."""

    @functools.wraps(operation)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        copies = _copies.get()
        if copies is None:
            return operation(*args, **kwargs)

        def rounded(x: Array) -> Array:
            return copies[id(x)][1].astype(x.dtype) if id(x) in copies else x

        args = jax.tree.map(rounded, args) if copies else args
        known = len(copies)
        result = operation(*args, **kwargs)
        while len(copies) > known:  # These belong to the trace of a loop's body, which is over.
            copies.popitem()
        # An operand that came back unchanged may belong to an enclosing trace.
        given = set(map(id, jax.tree.leaves(args)))
        _remember(x for x in jax.tree.leaves(result) if id(x) not in given)
        return result

    return call
