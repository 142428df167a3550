"""Letting several threads load from a PyDataset at once, but only while that is safe.

Loads take turns until two in a row have shown that the dataset does not reuse its memory. Each
later batch is examined too. One that another load may have overwritten is loaded again, alone.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from keraslite.prefetching.buffers import Array, Memory, Witness, examined

# What a `copy` makes of a batch: nested arrays that nothing else holds.
Copied: TypeAlias = Any


class _Load:
    """One call of `__getitem__`. It has no `memory` until it ends, nor if it fails."""

    def __init__(self) -> None:
        self.memory: Memory | None = None
        self.has_ended = threading.Event()


class Loaded(NamedTuple):
    """A copied batch that is not confirmed yet."""

    data: Copied
    number: int
    memory: Memory
    # Whether its arrays were private, or views of arrays that loads are known to leave alone.
    is_familiar: bool
    # The loads that ran at some time during this one.
    company: list[_Load]


class Turns:
    """What is known of one dataset's use of memory, and the loads from it that are under way."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: dict[_Load, list[_Load]] = {}
        self._is_parallel = self._reuses_memory = self._gives_views = False
        self._witness: Witness | None = None
        # By id, the arrays of which batches may be views.
        self._trusted: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def begin_pass(self) -> None:
        """Take turns again if batches are views, since shuffling may have replaced their arrays."""
        with self._changed:
            if self._gives_views:
                self._is_parallel = False

    def load(self, dataset: Any, index: int, copy: Callable[[Any], Copied]) -> Loaded:
        """One batch, loaded alone or beside others. Only `confirmed` gives its data."""
        this = _Load()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._is_parallel or not self._running)
                for others in self._running.values():
                    others.append(this)
                self._running[this] = company = list(self._running)
            data, memory = examined(lambda: dataset[index], copy)
            with self._changed:
                # The batch is copied, so a load that starts from here on is not its company.
                del self._running[this]
                this.memory = memory
                is_familiar = self._is_familiar(memory)
                if self._is_parallel:
                    self._is_parallel = is_familiar
                elif not (company or self._reuses_memory):
                    self._learn(Witness(dataset, index, memory))
            return Loaded(data, index, memory, is_familiar, company)
        finally:
            with self._changed:
                self._running.pop(this, None)
                this.has_ended.set()
                self._changed.notify_all()

    def confirmed(self, dataset: Any, loaded: Loaded, copy: Callable[[Any], Copied]) -> Copied:
        """The batch, once no other load can have written to it before it was copied."""
        while loaded.company and not (loaded.is_familiar and self._was_left_alone(loaded)):
            with self._changed:
                self._is_parallel, self._reuses_memory = False, True
            loaded = self.load(dataset, loaded.number, copy)
        return loaded.data

    def _is_familiar(self, memory: Memory) -> bool:
        return not memory.is_held and all(key in self._trusted for key in memory.owners)

    def _learn(self, latest: Witness) -> None:
        earlier, self._witness = self._witness, latest
        if earlier is None or earlier.index == latest.index:
            return
        before, now = earlier.memory, latest.memory
        if earlier.was_overwritten_by(now):
            self._reuses_memory, self._witness = True, None
        elif not (before.is_held or now.is_held) and now.owners.keys() <= before.owners.keys():
            self._trusted.update(now.owners)
            self._gives_views |= bool(now.owners)
            self._is_parallel, self._witness = True, None

    def _was_left_alone(self, loaded: Loaded) -> bool:
        for other in loaded.company if loaded.memory.borrowed else ():
            other.has_ended.wait()
            if other.memory is None or other.memory.overlaps(loaded.memory):
                return False
        return True


_by_dataset: dict[int, Turns] = {}


def turns_of(dataset: object) -> Turns:
    """The dataset's `Turns`, which last as long as it does."""
    if id(dataset) not in _by_dataset:
        weakref.finalize(dataset, _by_dataset.pop, id(dataset), None)
    return _by_dataset.setdefault(id(dataset), Turns())
