"""Compiling a function on its first call, with the options of XLA that suit its program."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite_jax import disk_cache, options, products, residency, tracing

# Up to this many elements, waking a second thread takes longer than an elementwise pass.
_LARGEST_SERIAL_ARRAY = 1 << 15
_NO_PASS = ("while", "scan", "dynamic_update_slice", "broadcast_in_dim")

_calls = itertools.count()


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


def _compile(fn: Function, arrays: Arrays, is_inference: bool) -> tuple[Any, jax.stages.Compiled]:
    """`fn` compiled for `arrays`: what to call, usually a `jax.jit`, and its executable."""
    traced = jax.jit(tracing.program(fn), inline=True)
    wanted = options.for_program(_is_small(traced.trace(arrays).jaxpr), is_inference)

    def attempt() -> tuple[Any, jax.stages.Compiled]:
        accepted = options.without_refused(wanted)
        function = jax.jit(traced, compiler_options=accepted)
        executable, was_cached = disk_cache.compile(function.lower(arrays), accepted)
        return executable if was_cached else function, executable

    try:
        return attempt()
    except options.REFUSALS:
        # Trying each option takes a compilation, so it waits until one of them may be at fault.
        if not options.find_refused(wanted):
            raise
    return attempt()


class _CpuProgram:
    def __init__(self, fn: Function, is_inference: bool) -> None:
        self._fn, self._is_inference = fn, is_inference
        self._function: Function | None = None
        # The first is set from compiling until the first `unload`, and the second after that.
        self._compiled: tuple[Any, jax.stages.Compiled] | None = None
        self._reload: Callable[[], Function] | None = None
        self._lock = threading.Lock()
        self.last_call = 0

    def __call__(self, arrays: Arrays) -> Arrays:
        self.last_call = next(_calls)
        return (self._function or self._load(arrays))(arrays)

    def _load(self, arrays: Arrays) -> Function:
        with self._lock:  # Threads that came together would each compile.
            if (function := self._function) is not None:
                return function
            if self._reload is None:
                self._compiled = _compile(self._fn, arrays, self._is_inference)
                function = self._compiled[0]
            else:
                function = self._reload()
            self._function = function
        residency.admit(self)
        return function

    def unload(self) -> None:
        """Free the machine code. A call in progress keeps it until it ends."""
        if self._compiled is not None:
            (function, executable), self._compiled = self._compiled, None
            self._reload = residency.stored(executable)
            if function is not executable:
                function.clear_cache()
        self._function = None


def compiled(fn: Function, is_inference: bool = False) -> Function:
    return _CpuProgram(fn, is_inference) if products.on_cpu() else jax.jit(tracing.program(fn))
