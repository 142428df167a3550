"""Planning memory: blocks that are handed out again as soon as their contents are dead.

A plan only gives each block an offset. `workspace` supplies the memory when the program runs.
"""

import math
from dataclasses import dataclass

import numpy as np

from keraslite.backend.contract import DType, Shape, Spec
from keraslite.backend.contract.memory import CACHE_LINE
from keraslite_numpy.graph import Host, Value
from keraslite_numpy.workspace import Memory

# A block is not spent on an array this many times smaller, which might then hold it for long.
_MOST_WASTE = 4


@dataclass(frozen=True, slots=True)
class View:
    """Where an array lies: in the scratch memory, or in the mirror of this number."""

    shape: Shape
    dtype: DType
    offset: int
    strides: Shape
    mirror: int | None

    def __call__(self, memory: Memory) -> Host:
        base = memory.scratch if self.mirror is None else memory.mirrors[self.mirror].bytes
        return np.ndarray(self.shape, self.dtype, base, self.offset, self.strides)


class Storage:
    """A block of memory, and the number of reads that are still to come from it."""

    def __init__(self, size: int, offset: int = 0, mirror: int | None = None) -> None:
        self.size, self._offset, self.mirror = size, offset, mirror
        # NumPy works out the layout of views on this stand-in. Never written, it takes no pages.
        self._stand_in = np.empty(size, np.uint8)
        self.readers = 0
        # Held by a loop for its carry, so never handed to anything else meanwhile.
        self.reserved = mirror is not None

    @classmethod
    def borrowed(cls) -> "Storage":
        """Counts the reads of memory that belongs to the caller."""
        storage = cls(0)
        storage.reserved = True
        return storage

    def array(self, spec: Spec | Value) -> Host:
        """A stand-in for an array at the start of the block."""
        return np.ndarray(spec.shape, spec.dtype, self._stand_in)

    def locate(self, array: Host) -> View:
        """Where a stand-in, or a view of one, will lie when the program runs."""
        start = array.ctypes.data - self._stand_in.ctypes.data if array.size else 0
        return View(array.shape, array.dtype, self._offset + start, array.strides, self.mirror)


def size_of(spec: Spec | Value) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


class Pool:
    """Lays out blocks in one run of scratch memory, of `size` bytes so far."""

    def __init__(self) -> None:
        self._free: dict[int, list[Storage]] = {}
        self.size = 0

    def take(self, spec: Spec | Value) -> Storage:
        """The smallest free block that fits; of those the latest, as it is likely in cache."""
        needed = size_of(spec)
        fitting = [
            size
            for size, free in self._free.items()
            if free and needed <= size <= needed * _MOST_WASTE
        ]
        if fitting:
            return self._free[min(fitting)].pop()
        storage = Storage(needed, self.size)
        self.size += needed + -needed % CACHE_LINE
        return storage

    def release(self, storage: Storage) -> None:
        """Count one read as done."""
        storage.readers -= 1
        if not storage.readers and not storage.reserved:
            self._free.setdefault(storage.size, []).append(storage)
