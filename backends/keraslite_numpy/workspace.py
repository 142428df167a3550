"""The memory that programs run in, which all of them share.

A program leaves nothing in its scratch memory between calls. So one block, as large as the largest
program needs, serves them all, and another is made only when several run at once.
"""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keraslite.backend.contract import Arrays, Spec
from keraslite.backend.contract.memory import aligned_empty
from keraslite_numpy.graph import Host

# With this much room to spare, growing batch shapes seldom need a new block. Pages that are never
# written take no memory.
_SPARE = 0.25


class Mirror:
    """A loop's buffer for one carry, which is often given the copy that it returned last time.

    A training loop is, and need not copy the weights in again. Arrays are never changed.
    """

    def __init__(self, spec: Spec) -> None:
        self._array = aligned_empty(*spec)
        self.bytes = self._array.reshape(-1).view(np.uint8)
        self._twin: weakref.ref[Host] | None = None

    def load(self, x: Host) -> None:
        twin, self._twin = self._twin, None
        if twin is None or twin() is not x:
            self._array[...] = x

    def copy(self) -> Host:
        twin = self._array.copy()
        self._twin = weakref.ref(twin)
        return twin


class Memory(NamedTuple):
    """What one generated function works in. Each thread that runs its tiles has scratch too."""

    scratch: Host
    tile_scratch: Sequence[Host] = ()
    mirrors: Sequence[Mirror] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """Generated code, and the memory that it needs. `bind` makes a function on such memory."""

    bind: Callable[[Memory], Callable[..., Arrays]]
    scratch_bytes: int
    tile_bytes: int
    threads: int
    mirrored: tuple[Spec, ...]
    # Roughly the memory that the code and its constants take, which is not shared.
    kept_bytes: int

    @property
    def size(self) -> int:
        return self.scratch_bytes + self.threads * self.tile_bytes


class _Workspace:
    """A block of memory that serves one call at a time, with the functions made on it so far."""

    def __init__(self, program: Program) -> None:
        self.size = int(program.size * (1 + _SPARE))
        # The block goes when the program that needed it goes, so a deleted model frees its memory.
        self.sized_for = weakref.ref(program, _drop_unneeded)
        self._bytes = aligned_empty((self.size,), np.dtype(np.uint8))
        self._functions = weakref.WeakKeyDictionary[Program, Callable[..., Arrays]]()
        self._mirrors = weakref.WeakValueDictionary[tuple[tuple[Spec, ...], int], Mirror]()

    def function(self, program: Program) -> Callable[..., Arrays]:
        function = self._functions.get(program)
        if function is None:
            function = self._functions[program] = program.bind(self._memory(program))
        return function

    def _memory(self, program: Program) -> Memory:
        tiles = self._bytes[program.scratch_bytes : program.size]
        # Mirrors outlive a call, so they lie apart. Programs that carry the same arrays, as one
        # model's training steps do for every batch shape, share them.
        mirrors = [
            self._mirrors.setdefault((program.mirrored, index), Mirror(spec))
            for index, spec in enumerate(program.mirrored)
        ]
        return Memory(self._bytes, np.split(tiles, program.threads), mirrors)


# A thread owns a workspace once it has removed it from this list. That needs no lock, which a
# signal handler or a forked child might find held.
_idle: list[_Workspace] = []


def _drop_unneeded(_: object) -> None:
    for workspace in _idle.copy():
        if workspace.sized_for() is None:
            with contextlib.suppress(ValueError):
                _idle.remove(workspace)


def _take(size: int) -> _Workspace | None:
    """The smallest idle workspace of at least `size` bytes. If all are too small, one is freed."""
    while idle := _idle[::-1]:
        # Of equal ones the latest is chosen, as it is likely in cache.
        best = idle[0] if len(idle) == 1 else min(idle, key=lambda x: (x.size < size, x.size))
        try:
            _idle.remove(best)
        except ValueError:  # Another thread came first.
            continue
        return best if best.size >= size else None
    return None


def run(program: Program, arrays: Arrays) -> Arrays:
    workspace = _take(program.size) or _Workspace(program)
    outputs = workspace.function(program)(*arrays)
    # After an interrupt this is not reached, since other threads may still be writing there.
    _idle.append(workspace)
    if workspace.sized_for() is None:
        _drop_unneeded(None)
    return outputs
