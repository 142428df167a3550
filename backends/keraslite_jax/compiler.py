"""Compiling a function on its first call, with the options of XLA that suit its program."""

import math
import threading
from collections.abc import Iterator
from typing import Any

import jax

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite_jax import options, products

# Up to this many elements, waking a second thread takes longer than an elementwise pass.
_LARGEST_SERIAL_ARRAY = 1 << 15
_NO_PASS = ("while", "scan", "dynamic_update_slice", "broadcast_in_dim")


def _equations(program: Any) -> Iterator[Any]:
    """The operations of a jaxpr, and those of its loops, branches and calls."""
    for equation in program.eqns:
        yield equation
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if hasattr(inner, "eqns"):
                    yield from _equations(inner)


def _is_small(program: Any) -> bool:
    passes = (x for x in _equations(program) if x.primitive.name not in _NO_PASS)
    shapes = (getattr(result.aval, "shape", ()) for x in passes for result in x.outvars)
    return all(math.prod(shape) <= _LARGEST_SERIAL_ARRAY for shape in shapes)


def _first_call(traced: Any, arrays: Arrays, is_inference: bool) -> tuple[Function, Arrays]:
    """The compiled function, and its outputs for `arrays`."""
    wanted = options.for_program(_is_small(traced.trace(arrays).jaxpr), is_inference)
    function = jax.jit(traced, compiler_options=options.without_refused(wanted))
    try:
        return function, function(arrays)
    except options.REFUSALS:
        # Trying each option takes a compilation, so it waits until one of them may be at fault.
        if not options.find_refused(wanted):
            raise
    function = jax.jit(traced, compiler_options=options.without_refused(wanted))
    return function, function(arrays)


def compiled(fn: Function, is_inference: bool = False) -> Function:
    if not products.on_cpu():
        return jax.jit(fn)
    traced = jax.jit(fn, inline=True)
    chosen: list[Function] = []
    lock = threading.Lock()

    def run(arrays: Arrays) -> Arrays:
        if not chosen:
            with lock:  # Threads that came together would each compile.
                if not chosen:
                    function, outputs = _first_call(traced, arrays, is_inference)
                    chosen.append(function)
                    return outputs
        return chosen[0](arrays)

    return run
