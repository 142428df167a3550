"""Compiling a function on its first call, with the options of XLA that suit its program."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite_jax import disk_cache, heap, jaxprs, options, products, residency, tracing
from keraslite_jax.workspace import WithBuffers, Workspace, with_buffers

# Up to this many elements, waking a second thread takes longer than an elementwise pass.
_LARGEST_SERIAL_ARRAY = 1 << 15
_SLOW_SECONDS = 1.0


class _Code(NamedTuple):
    # What to call, which is usually a `jax.jit`.
    function: Any
    executable: jax.stages.Compiled
    # The bytes that it was loaded from, if it came from keraslite's cache.
    source: bytes | None
    # False if it may have come from JAX's cache, which gives no such bytes.
    can_be_stored: bool


def _compile(
    traced: Function,
    arrays: Arrays,
    buffers: Arrays,
    wanted: options.Options,
    lookup: disk_cache.Lookup,
) -> _Code:
    def attempt() -> _Code:
        accepted = options.without_refused(wanted)
        function = jax.jit(with_buffers(traced), compiler_options=accepted, donate_argnums=1)
        executable, source = lookup.compile(function.trace(arrays, buffers), accepted)
        called = executable if source else function
        return _Code(called, executable, source, not disk_cache.yields_to_jax())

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
        self._function: WithBuffers | None = None
        self._workspace = Workspace()
        # The first is set from compiling until the first `unload`, and the second after that.
        self._compiled: _Code | None = None
        self._reload: Callable[[], WithBuffers] | None = None
        self._lock = threading.Lock()

    def __call__(self, arrays: Arrays) -> Arrays:
        if tracing.is_top_level() and not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._run(arrays)
        # Machine code can only be run, also from within a user's own use of JAX.
        with jax.disable_jit(False):
            self._load(arrays)
            with jax.ensure_compile_time_eval():
                return self._run(arrays)

    def _run(self, arrays: Arrays) -> Arrays:
        function = self._function or self._load(arrays)
        return self._workspace.run(function, arrays)

    def _load(self, arrays: Arrays) -> WithBuffers:
        with self._lock:  # Threads that came together would each compile.
            if (function := self._function) is not None:
                return function
            if self._reload is None:
                self._compiled = self._trace_and_compile(arrays)
                function = self._compiled.function
            else:
                function = self._reload()
            self._function = function
        residency.admit(self)
        return function

    def _trace_and_compile(self, arrays: Arrays) -> _Code:
        lookup = disk_cache.Lookup(arrays, self._is_inference)
        traced = tracing.inlined(tracing.program(self._fn))
        program = traced.trace(arrays).jaxpr
        is_small = jaxprs.largest_pass(program) <= _LARGEST_SERIAL_ARRAY
        # Inference runs on several threads at once, and in parts that need little memory.
        if not (is_small or self._is_inference) and jax.device_count() == 1:
            self._workspace = Workspace(program)
        is_tiny = is_small and jaxprs.largest_factor(program) <= _LARGEST_SERIAL_ARRAY
        is_large = bool(self._workspace.specs)
        wanted = options.for_program(is_small, self._is_inference, is_tiny, is_large)
        began = time.perf_counter()
        compiled = _compile(traced, arrays, self._workspace.specs, wanted, lookup)
        if time.perf_counter() - began > _SLOW_SECONDS:
            heap.trim()
        return compiled

    def unload(self) -> None:
        """Free the machine code. A call in progress keeps it until it ends."""
        if self._compiled is not None:
            (function, executable, source, can_be_stored), self._compiled = self._compiled, None
            self._reload = residency.stored(executable, source) if can_be_stored else None
            if function is not executable:
                function.clear_cache()
        self._function = None


def compiled(fn: Function, is_inference: bool = False) -> Function:
    return _CpuProgram(fn, is_inference) if products.on_cpu() else jax.jit(tracing.program(fn))
