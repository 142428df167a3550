"""Memory for a large program's temporary arrays, kept from one call to the next.

XLA allocates a program's scratch space at each call, and the system clears each fresh page when it
is first touched, which can take a third of a large training step. But XLA also stores temporaries
in any result that has not been written yet, and a result can take over a donated argument. So a
large program gets extra results, which it fills last, and which its next call is given back.
"""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite_jax import heap, jaxprs

# A function of a program's arguments and buffers, which gives its results and buffers.
WithBuffers: TypeAlias = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]

# Below this, glibc hands out memory that it has used before.
FEWEST_BYTES = 32 << 20
FEWEST_ELEMENTS = 1 << 17


class Workspace:
    """The buffers of one program. A small program has none."""

    # Only the program that ran last keeps its buffers, so many shapes cost no more than one.
    _idle: ClassVar = weakref.WeakKeyDictionary["Workspace", Arrays]()

    def __init__(self, program: Any = None) -> None:
        sizes = [] if program is None else jaxprs.buffer_sizes(program, FEWEST_ELEMENTS)
        # XLA's order of operations keeps about a third more alive than that of the trace.
        sizes = [*sizes, *sizes[::3]] if sum(sizes) > FEWEST_BYTES else []
        self.specs: Arrays = [jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes]
        self._high_water = heap.HighWater()

    def run(self, function: WithBuffers, arrays: Arrays) -> Arrays:
        if not self.specs:
            return function(arrays, [])[0]
        # A thread that finds the buffers taken makes its own.
        buffers = self._idle.pop(self, None)
        self._idle.clear()
        self._high_water.trim_if_passed()
        results, buffers = function(arrays, buffers or self._blanks())
        if not isinstance(buffers[0], jax.core.Tracer):
            self._idle[self] = buffers
        return results

    def _blanks(self) -> Arrays:
        # `jnp.zeros` would compile a program for each size.
        zeros = np.zeros(max(x.size for x in self.specs), np.uint8)
        return [jax.device_put(zeros[: x.size], may_alias=False) for x in self.specs]


def with_buffers(fn: Function) -> WithBuffers:
    def run(arrays: Arrays, buffers: Arrays) -> tuple[Arrays, Arrays]:
        if not buffers:
            return fn(arrays), []
        # The barrier keeps XLA from filling the buffers first, or merging those of equal size.
        results, fills = lax.optimization_barrier((fn(arrays), [np.uint8(0)] * len(buffers)))
        # JAX drops an argument that nothing reads, and from 0.11 its `keep_unused` keeps the whole
        # program alive for good. So each buffer has a reader, which XLA then removes.
        pairs = zip(buffers, fills, strict=True)
        return results, [lax.select(np.False_, x, jnp.full_like(x, fill)) for x, fill in pairs]

    return run
