"""What `compile` returns: a function traced once and replayed."""

import threading

import numpy as np

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite_numpy import blas, workspace
from keraslite_numpy.codegen import generate
from keraslite_numpy.graph import Block, placeholder
from keraslite_numpy.lowering import lower
from keraslite_numpy.narrow_products import ARCHITECTURES, stack_products
from keraslite_numpy.packing import pack
from keraslite_numpy.simplify import simplify
from keraslite_numpy.tiling import tile
from keraslite_numpy.widening import noting_gradients, widen


class Executable:
    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self._program: workspace.Program | None = None
        self._lock = threading.Lock()

    @property
    def kept_bytes(self) -> int:
        return 0 if self._program is None else self._program.kept_bytes

    def __call__(self, arrays: Arrays) -> Arrays:
        program = self._program or self._compile(arrays)
        with np.errstate(all="ignore"):
            if program.threads > 1:
                return blas.serially(workspace.run, program, arrays)
            return workspace.run(program, arrays)

    def _compile(self, arrays: Arrays) -> workspace.Program:
        with self._lock:
            if self._program is None:
                params = [placeholder(x) for x in arrays]
                with noting_gradients() as gradients:
                    block = simplify(Block(params, self._fn(list(params))))
                # Inference rounds every result, so that `predict` equals a direct call.
                block, threads = tile(pack(widen(block) if gradients else block))
                if threads > 1 and blas.architecture() in ARCHITECTURES:
                    block = stack_products(block)
                self._program = generate(lower(block), threads)
            return self._program
