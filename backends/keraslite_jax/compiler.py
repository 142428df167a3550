"""Compiling a function on its first call, in the way that suits its program."""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from keraslite_jax import halves, products
from keraslite_jax.options import compiler_options

# Up to this many elements, waking a second thread takes longer than an elementwise pass.
_LARGEST_SERIAL_ARRAY = 1 << 15
_NO_PASS = ("while", "scan", "dynamic_update_slice", "broadcast_in_dim")


def _is_small(program: core.Jaxpr) -> bool:
    results = (x for e in program.eqns if e.primitive.name not in _NO_PASS for x in e.outvars)
    if any(math.prod(getattr(x.aval, "shape", ())) > _LARGEST_SERIAL_ARRAY for x in results):
        return False
    return all(map(_is_small, core.subjaxprs(program)))


def _names(program: core.Jaxpr) -> set[str]:
    own = {e.params["name"] for e in program.eqns if e.primitive.name == "name"}
    return own.union(*map(_names, core.subjaxprs(program)))


def _fastest(traced: Any, arrays: Any) -> Callable[..., Any]:
    program = traced.trace(arrays).jaxpr
    is_small, names = _is_small(program.jaxpr), _names(program.jaxpr)
    if not is_small and halves.BATCH in names:
        from keraslite_jax.halves import pair

        if by_halves := pair.compiled(program):
            return by_halves
    # Inference runs in lanes that keep every core busy, and there Eigen's products are faster.
    options = compiler_options(is_small, is_small or halves.INFERENCE_BATCH not in names)
    return jax.jit(traced, compiler_options=options)


def compiled(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not products.on_cpu():
        return jax.jit(fn)
    traced: Any = jax.jit(fn, inline=True)
    chosen: list[Callable[..., Any]] = []
    lock = threading.Lock()

    def run(arrays: Any) -> Any:
        if not chosen:
            with lock:  # Threads that came together would each compile.
                if not chosen:
                    outputs = (function := _fastest(traced, arrays))(arrays)
                    chosen.append(function)
                    return outputs
        return chosen[0](arrays)

    return run
