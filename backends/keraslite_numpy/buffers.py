"""Planning memory: blocks that are handed out again as soon as their contents are dead.

A plan only gives each block an offset. `workspace` supplies the memory when the program runs.
"""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from keraslite.backend.contract import DType, Shape, Spec
from keraslite.backend.contract.memory import CACHE_LINE
from keraslite_numpy.graph import Host, Value
from keraslite_numpy.workspace import Memory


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

    def __init__(self, stand_in: Host, offset: int = 0, mirror: int | None = None) -> None:
        self.size, self.offset, self.mirror = stand_in.nbytes, offset, mirror
        # NumPy works out the layout of views on this stand-in. Never written, it takes no pages.
        self._stand_in = stand_in
        self.readers = 0
        # Held by a loop for its carry, so never handed to anything else meanwhile.
        self.reserved = mirror is not None

    @classmethod
    def borrowed(cls) -> "Storage":
        """Counts the reads of memory that belongs to the caller."""
        storage = cls(np.empty(0))
        storage.reserved = True
        return storage

    def array(self, spec: Spec | Value) -> Host:
        """A stand-in for an array at the start of the block."""
        return np.ndarray(spec.shape, spec.dtype, self._stand_in)

    def locate(self, array: Host) -> View:
        """Where a stand-in, or a view of one, will lie when the program runs."""
        start = array.ctypes.data - self._stand_in.ctypes.data if array.size else 0
        return View(array.shape, array.dtype, self.offset + start, array.strides, self.mirror)


def size_of(spec: Spec | Value) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


class _Gaps:
    """The free stretches of memory, of which none touch. A long unrolled loop leaves thousands."""

    def __init__(self) -> None:
        self._stop_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}
        # The starts of the gaps of each size, with the latest last, and those sizes in order.
        self._of_size: dict[int, dict[int, None]] = {}
        self._sizes: list[int] = []

    def add(self, start: int, stop: int) -> None:
        self._stop_of[start], self.start_of[stop] = stop, start
        if stop - start not in self._of_size:
            bisect.insort(self._sizes, stop - start)
        self._of_size.setdefault(stop - start, {})[start] = None

    def remove(self, start: int) -> int:
        """Where the gap that began at `start` stopped. That is `start` itself if there was none."""
        if (stop := self._stop_of.pop(start, start)) > start:
            del self.start_of[stop], self._of_size[stop - start][start]
            if not self._of_size[stop - start]:
                del self._of_size[stop - start]
                del self._sizes[bisect.bisect_left(self._sizes, stop - start)]
        return stop

    def best(self, size: int) -> int | None:
        """The start of the smallest gap that fits; of those the latest, which may be in cache."""
        if (place := bisect.bisect_left(self._sizes, size)) == len(self._sizes):
            return None
        return next(reversed(self._of_size[self._sizes[place]]))


class Pool:
    """Lays out blocks in one run of scratch memory, of `size` bytes so far."""

    def __init__(self) -> None:
        self._gaps = _Gaps()
        self._stand_ins: dict[int, Host] = {}
        self.size = 0

    def take(self, spec: Spec | Value) -> Storage:
        """Part of the best gap or, if none fits, memory at the end."""
        needed = max(math.ceil(size_of(spec) / CACHE_LINE), 1) * CACHE_LINE
        if (start := self._gaps.best(needed)) is None:
            start = self._gaps.start_of.get(self.size, self.size)
        if start + needed < (stop := self._gaps.remove(start)):
            self._gaps.add(start + needed, stop)
        self.size = max(self.size, start + needed)
        if needed not in self._stand_ins:
            self._stand_ins[needed] = np.empty(needed, np.uint8)
        return Storage(self._stand_ins[needed], start)

    def release(self, storage: Storage) -> None:
        """Count one read as done."""
        storage.readers -= 1
        if not storage.readers and not storage.reserved:
            start = self._gaps.start_of.get(storage.offset, storage.offset)
            self._gaps.remove(start)
            self._gaps.add(start, self._gaps.remove(storage.offset + storage.size))
