"""How `fit`, `evaluate` and `predict` read a dataset."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Any

from keraslite.backend import processes, tree
from keraslite.data import background
from keraslite.data.passes import Pass
from keraslite.data.stage import Stage
from keraslite.data.values import Element
from keraslite.training.data.adapter import Adapter
from keraslite.training.data.arrays import Table
from keraslite.training.data.blocks import Batch, Pace, grouped
from keraslite.training.data.sources import NO_BATCH, NO_END, Blocks, Epoch, Source, warn_short
from keraslite.training.data.triples import Triple
from keraslite.training.placement import Sharding


class Cursor:
    """Reads the `positions` of the pass that `key` decides, or with None those of the next pass.

    A thread loads ahead where that is of use, but a user's generator stays on the user's thread.
    """

    def __init__(self, stage: Stage, key: int | None, positions: range) -> None:
        self.key, self.position = key, positions.start
        this_pass = Pass.following(stage.orders) if key is None else Pass.imposed(key, stage.orders)
        self._stream = stage.read(this_pass, positions)
        if stage.is_indexed and stage.is_slow and not isinstance(stage, background.Prefetch):
            # The first batch is read to build the model. The others must wait for the first hooks,
            # which may change what a `map` does.
            self._stream = background.ahead(self._stream, background.DEFAULT_BUFFER, waits=True)
        self._peeked: list[Element] = []

    def peek(self) -> list[Element]:
        """The next element in a list, which at the end is empty. It is not used up."""
        self._peeked = self._peeked or list(itertools.islice(self._stream, 1))
        return self._peeked

    def take(self, count: int | None) -> Iterator[Element]:
        for _ in itertools.count() if count is None else range(count):
            if not self.peek():
                return
            self.position += 1
            yield self._peeked.pop()

    def skip_to(self, position: int) -> None:
        collections.deque(self.take(position - self.position), 0)


class DatasetSource(Source):
    """With `carries_on`, an epoch starts where the last one stopped.

    Each pass in `fit` follows from the key of the epoch in which it began, so that a resumed run
    finds its place from the model's state alone.
    """

    def __init__(self, adapter: Adapter, stage: Stage, limit: int | None, carries_on: bool) -> None:
        super().__init__(adapter, limit)
        self._stage, self._carries_on = stage, carries_on
        if self._stage.is_endless and not limit:
            raise ValueError(NO_END.format("Dataset"))
        if not self._stage.length:
            raise ValueError(NO_BATCH)
        self._unchecked = [x for x in stage.sliced_from if Table in map(type, tree.flatten(x))]
        self.steps = limit or (self._stage.length if self._stage.length > 0 else None)
        self._positions = self._stage.everything[: None if carries_on else limit]
        self._key: int | None = None
        self._cursor: Cursor | None = None
        self._sample: Triple | None = None
        # The epoch in which the current pass began, for a dataset whose length is not known.
        self._began = 0

    def expect(self, key: int) -> None:
        self._key = key

    def sample(self) -> Triple:
        if self._sample is None:
            if not (first := self._cursor_at(self._key, 0).peek()):
                raise ValueError(NO_BATCH)
            self._sample = self.adapter.take(self._read(first[0]))
        return self._sample

    def _read(self, batch: Any) -> Triple:
        try:
            data = super()._read(batch)
        except ValueError as error:
            error.add_note("Each element of a Dataset must be a whole batch, as `batch` makes.")
            raise
        for origin in self._unchecked:
            # A `map` that changed the number of columns has made others, which have no names.
            widths = [getattr(x, "shape", ())[-1:] for x in tree.flatten(data[:2])]
            pairs = zip(tree.flatten(origin), widths, strict=False)
            kept = [x if type(x) is Table and x.shape[1:] == n else None for x, n in pairs]
            if any(kept):
                self.adapter.check_columns((kept, None, None))
        self._unchecked = []
        return data

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        if sharding.splits and self._stage.is_indexed:
            batches = self._exchanged(epoch, sharding)
        else:
            batches = self._shards(self._epoch(epoch), sharding)
        # Blocks no longer than the buffer, so that it fills again while one is running.
        most = background.DEFAULT_BUFFER if self._stage.is_slow else None
        try:
            yield from grouped(batches, pace, most)
        except BaseException:
            self._cursor = None  # This ends its threads, which a kept traceback would prolong.
            raise

    def _exchanged(self, epoch: Epoch, sharding: Sharding) -> Iterator[Batch]:
        """Each process loads some of the batches, and passes them to the others."""
        portion, key = self._portion(epoch, self._stage.length)
        turns = portion[processes.index() :: processes.count()]
        cursor = Cursor(self._stage, key, turns)
        own = (self.adapter.take(self._read(batch)) for batch in cursor.take(None))
        return sharding.exchanged(own, self.sample)

    def _cursor_at(self, key: int | None, position: int) -> Cursor:
        """The open cursor if it can go on to there, and otherwise a new one."""
        cursor, is_counted = self._cursor, self._stage.length > 0 or self._stage.is_endless
        # Only reading a dataset of unknown length shows where it ends.
        start = position if is_counted else 0
        if cursor is None or cursor.key != key or not start <= cursor.position <= position:
            cursor = self._cursor = Cursor(self._stage, key, self._positions[start:])
        cursor.skip_to(position)
        return cursor

    def _epoch(self, epoch: Epoch) -> Iterator[Any]:
        limit = self._limit or 0
        key, start = self._place_of(epoch) if self._carries_on else (self._key, 0)
        cursor = self._cursor_at(key, start + epoch.first_step)
        yield from cursor.take(limit - epoch.first_step if limit else None)
        if 0 < cursor.position - start < limit:
            warn_short(cursor.position - start, limit)

    def _place_of(self, epoch: Epoch) -> tuple[int, int]:
        """The key of the pass that this epoch is in, and the position at which it starts."""
        limit, length = self._limit, self._stage.length
        if not limit:
            return epoch.key, 0
        if length > 0 or self._stage.is_endless:
            earlier = epoch.number % math.ceil(length / limit) if length > 0 else epoch.number
            return epoch.key_before(earlier), earlier * limit
        while earlier := epoch.number - self._began:
            cursor = self._cursor_at(epoch.key_before(earlier), earlier * limit)
            if cursor.peek():
                break
            self._began += max(math.ceil(cursor.position / limit), 1)
        return epoch.key_before(earlier), earlier * limit
