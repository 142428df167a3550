"""The frontend's hand-written gradients, as JAX's `custom_vjp`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from keraslite.backend.contract import Array, Arrays
from keraslite_jax import loops

Backward: TypeAlias = Callable[[Arrays, Arrays], Sequence[Array]]


def call(
    forward: Callable[[Arrays], tuple[Arrays, Arrays]], backward: Backward, xs: Arrays
) -> Arrays:
    """As `custom_gradient` in the contract. It reads no gradient of an operand that is constant."""

    def push(operands: list[Any]) -> tuple[Arrays, Any]:
        values = [x.value for x in operands]
        outputs, saved = forward(values)
        if any(isinstance(x, jax.core.Tracer) for x in values):
            outputs = _with_same_rule(backward, values, outputs, saved)
        # JAX may trace this for several sets of perturbed operands, and keeps only one structure of
        # what is saved. So each flag is the length, 0 or 1, of an array that is always there.
        wanted = [np.zeros(int(x.perturbed and _is_float(x.value)), bool) for x in operands]
        return outputs, (saved, wanted)

    def pull(residuals: Any, upstream: Arrays) -> tuple[Arrays]:
        saved, wanted = residuals
        gradients = backward(saved, list(map(_as_array, upstream)))
        # Operands past the last gradient are the outputs that `_with_same_rule` passes through.
        asked = (flag.size and i < len(gradients) for i, flag in enumerate(wanted))
        return ([gradients[i] if is_asked else None for i, is_asked in enumerate(asked)],)

    function = jax.custom_vjp(lambda xs: forward(xs)[0])
    function.defvjp(loops.overwriting()(push), loops.overwriting()(pull), symbolic_zeros=True)
    return function(xs)


def _with_same_rule(backward: Backward, xs: Arrays, outputs: Arrays, saved: Arrays) -> Arrays:
    """`outputs`, for which an enclosing gradient also asks `backward`.

    JAX would differentiate what computed them instead. That is left to it where more than operands
    are saved, since it has to differentiate those anyway.
    """
    positions = {id(x): position for position, x in enumerate(xs)}
    if not all(id(x) in positions for x in saved):
        return outputs
    kept, count = [positions[id(x)] for x in saved], len(xs)
    return call(lambda given: (given[count:], [given[i] for i in kept]), backward, [*xs, *outputs])


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _as_array(g: Array) -> Array:
    # JAX gives integer outputs a cotangent of a dtype that nothing else knows.
    if g.dtype == jax.dtypes.float0:
        return np.zeros(g.shape, bool)
    return jnp.zeros(g.shape, g.dtype) if isinstance(g, SymbolicZero) else g
