"""Keeping the elements of the first pass, in memory or on disk."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator

from keraslite import filesystem
from keraslite.data import elements
from keraslite.data.passes import Pass
from keraslite.data.stage import Failure, OneToOne, Positions, Stage, as_indices, numbers
from keraslite.data.values import Element


class InMemory:
    """Elements by position. Each reader gets a copy, since a later `map` may work in place."""

    def __init__(self) -> None:
        self.entries: dict[int, Element] = {}

    def put(self, position: int, element: Element) -> None:
        self.entries[position] = element

    def get(self, position: int) -> Element:
        return elements.copied(self.entries[position])


class OnDisk(InMemory):
    """The same in a file with no name, which no other program reads and no later run finds."""

    def __init__(self, filename: filesystem.FilePath) -> None:
        super().__init__()
        path = filesystem.local_path(filename)
        folder = path if os.path.isdir(path) else os.path.dirname(path) or os.curdir
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"There is no folder {folder} for the cache {path}.")
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, position: int, element: Element) -> None:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(element, self._file, pickle.HIGHEST_PROTOCOL)
            self.entries[position] = offset

    def get(self, position: int) -> Element:
        with self._lock:
            self._file.seek(self.entries[position])
            return pickle.load(self._file)


class Cache(OneToOne):
    """A pass that stops early keeps what it has read, and the next goes on from there."""

    def __init__(self, source: Stage, filename: filesystem.FilePath) -> None:
        super().__init__(source)
        self._store = OnDisk(filename) if filename else InMemory()
        self._failures: dict[int, Failure] = {}
        # The length of a source that is not indexed, once it has been read to its end.
        self._end: int | None = None
        self.is_reshuffled = self.changes_order = False
        # Whichever pass comes to an element first must make the same of it.
        self._filling = Pass.imposed(0)

    @property
    def is_slow(self) -> bool:
        is_full = len(self._store.entries) in (self.length, self._end)
        return type(self._store) is OnDisk or (not is_full and super().is_slow)

    def _has(self, position: int) -> bool:
        return position in self._store.entries or position in self._failures

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        filling = self._filling._replace(is_tolerant=this_pass.is_tolerant)
        filled = self._fill_indexed if self.is_indexed else self._fill_in_order
        for position in filled(filling, positions):
            if (failure := self._failures.get(position)) and not this_pass.is_tolerant:
                raise failure.error
            yield failure or self._store.get(position)

    def _keep(self, position: int, element: Element) -> None:
        if type(element) is Failure:
            self._failures[position] = element
        else:
            self._store.put(position, element)

    def _fill_indexed(self, filling: Pass, positions: Positions) -> Iterator[int]:
        """Each of the positions, once its element is stored."""
        if len(self._store.entries) == self.length:
            yield from numbers(positions)
            return
        lacks = [not self._has(position) for position in numbers(positions)]
        supply = self.source.read(filling, as_indices(positions)[lacks])
        for position, is_lacking in zip(numbers(positions), lacks, strict=True):
            if is_lacking:
                self._keep(position, next(supply))
            yield position

    def _fill_in_order(self, filling: Pass, positions: Positions) -> Iterator[int]:
        assert isinstance(positions, range)
        start = len(self._store.entries) + len(self._failures)
        yield from range(positions.start, min(start, positions.stop))
        if self._end is not None or start >= positions.stop:
            return
        position = start
        for element in self.source.read(filling, range(start, positions.stop)):
            if not self._has(position):
                self._keep(position, element)
            if position >= positions.start:
                yield position
            position += 1
        if position < positions.stop:
            self._end = position
