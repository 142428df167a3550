"""The frontend's hand-written gradients, as JAX's `custom_vjp`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from keraslite.backend.contract import Array, Arrays
from keraslite_jax import loops


def call(
    forward: Callable[[Arrays], tuple[Arrays, Arrays]],
    backward: Callable[[Arrays, Arrays], Sequence[Array]],
    xs: Arrays,
) -> Arrays:
    """As `custom_gradient` in the contract. It reads no gradient of an operand that is constant."""

    def push(operands: list[Any]) -> tuple[Arrays, Any]:
        outputs, saved = forward([x.value for x in operands])
        # JAX may trace this for several sets of perturbed operands, and keeps only one structure of
        # what is saved. So each flag is the length, 0 or 1, of an array that is always there.
        wanted = [np.zeros(int(x.perturbed and _is_float(x.value)), bool) for x in operands]
        return outputs, (saved, wanted)

    def pull(residuals: Any, upstream: Arrays) -> tuple[Arrays]:
        saved, wanted = residuals
        gradients = backward(saved, list(map(_as_array, upstream)))
        return ([gradients[i] if flag.size else None for i, flag in enumerate(wanted)],)

    function = jax.custom_vjp(lambda xs: forward(xs)[0])
    function.defvjp(loops.overwriting()(push), loops.overwriting()(pull), symbolic_zeros=True)
    return function(xs)


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _as_array(g: Array) -> Array:
    # JAX gives integer outputs a cotangent of a dtype that nothing else knows.
    if g.dtype == jax.dtypes.float0:
        return np.zeros(g.shape, bool)
    return jnp.zeros(g.shape, g.dtype) if isinstance(g, SymbolicZero) else g
