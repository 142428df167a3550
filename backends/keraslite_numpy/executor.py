"""What `compile` returns: a function traced once and replayed."""

import threading
from collections.abc import Callable

import numpy as np

from keraslite.backend.contract import Arrays
from keraslite_numpy.codegen import Writer
from keraslite_numpy.graph import Block, placeholder
from keraslite_numpy.simplify import simplify


class Executable:
    def __init__(self, fn: Callable[[Arrays], Arrays]) -> None:
        self._fn = fn
        self._program: Block | None = None
        self._lock = threading.Lock()
        # Each has buffers of its own, and serves one thread at a time.
        self._idle: list[Callable[..., Arrays]] = []

    def __call__(self, arrays: Arrays) -> Arrays:
        try:
            run = self._idle.pop()
        except IndexError:
            run = Writer().function(self._traced(arrays))
        try:
            with np.errstate(all="ignore"):
                return run(*arrays)
        finally:
            self._idle.append(run)

    def _traced(self, arrays: Arrays) -> Block:
        with self._lock:
            if self._program is None:
                params = [placeholder(x) for x in arrays]
                self._program = simplify(Block(params, self._fn(list(params))))
            return self._program
