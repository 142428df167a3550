"""Where batches come from: arrays, a PyDataset, a Dataset, or any iterable."""

import collections
import contextlib
import itertools
import math
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import processes, tree
from keraslite.backend.contract import bits
from keraslite.columns import is_frame
from keraslite.symbolic import KerasTensor
from keraslite.training.data import prefetch
from keraslite.training.data.adapter import Adapter
from keraslite.training.data.blocks import Batch, Block, Pace, Rows, grouped, lone, map_arrays
from keraslite.training.data.triples import Triple, length_of, unpack_x_y_sample_weight
from keraslite.training.placement import Sharding

if TYPE_CHECKING:
    from keraslite.data.cursor import Cursor
    from keraslite.data.dataset import Dataset

DEFAULT_BATCH_SIZE = 32
NO_BATCH = "The data is empty: `x` gave no batch."
_NO_END = (
    "This {} has no end, so say how many batches to take: `steps_per_epoch` or "
    "`validation_steps` in fit, and `steps` in evaluate or predict."
)
# A block of a Dataset that loads ahead is no longer than its buffer, which so refills meanwhile.
_MOST_LOADED_BATCHES = 10

Blocks = Generator[Block, None, None]

# The streams and datasets, by id, that a run of this process has already moved on.
_used: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Epoch(NamedTuple):
    """Which batches to give. The defaults are the first ones, in order."""

    number: int = 0
    first_step: int = 0
    shuffle: bool | str = False
    # The state of the model's shuffle generator, which takes one step an epoch.
    key: int = 0

    def key_before(self, epochs: int) -> int:
        """The key that the run had so many epochs earlier."""
        return (self.key - epochs * bits.KEY_STEP) & bits.MASK_64


class Source(ABC):
    """Gives the batches of an epoch, at most `limit`. `steps` is their number, if that is known."""

    steps: int | None

    def __init__(self, adapter: Adapter, limit: int | None) -> None:
        self.adapter, self._limit = adapter, limit

    @abstractmethod
    def sample(self) -> Triple:
        """A batch to build the model on. It is not used up."""

    @abstractmethod
    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks: ...

    def expect(self, key: int) -> None:  # noqa: B027
        """Learn from `fit`, before a sample is taken, the key that decides the first order."""

    def skip(self, epochs: int, resumed: bool) -> None:  # noqa: B027
        """Go to where `epochs` epochs end. With `resumed`, an interrupted run is to be repeated."""

    def _portion(self, epoch: Epoch, total: int) -> tuple[range, int]:
        """Which of the `total` batches of a pass over the data are the epoch's, and the pass's key.

        With fewer steps than batches, one pass takes several epochs.
        """
        steps = self._limit or total
        earlier = epoch.number % math.ceil(total / steps)
        portion = range(total)[earlier * steps :][:steps]
        if len(portion) < steps:
            _warn_short(len(portion), steps)
        return portion[epoch.first_step :], epoch.key_before(earlier)

    def _read(self, batch: Any) -> Triple:
        return self.adapter.read(*unpack_x_y_sample_weight(batch))

    def _shards(self, given: Iterator[Any], sharding: Sharding) -> Iterator[Batch]:
        """This process's rows of batches that every process is given."""
        for first in itertools.islice(given, 1):  # Read whole, for the processes to compare.
            data = first.data if type(first) is Batch else self.adapter.take(self._read(first))
            sharding.require_same(data)
            yield sharding.shard(data)
        for data in map(self._read, given):
            shard = sharding.own_rows(length_of(data))
            yield Batch(self.adapter.take(data, shard or slice(None)), None, shard is not None)


def _warn_short(count: int, steps: int) -> None:
    warnings.warn(f"The input ran out of data after {count} of {steps} steps.", stacklevel=2)


def _permutation(count: int, key: int) -> NDArray[Any]:
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    np.random.default_rng(key).shuffle(order)
    return order


def _first_use(stream: Any) -> bool:
    is_first = id(stream) not in _used
    with contextlib.suppress(TypeError):  # Built-in containers take no weak reference.
        _used[id(stream)] = stream
    return is_first


class ArraySource(Source):
    """Some `rows` of data that `adapter` has read."""

    def __init__(
        self, adapter: Adapter, data: Triple, rows: range, batch_size: int | None, limit: int | None
    ) -> None:
        super().__init__(adapter, limit)
        self.data, self.rows = data, rows
        default = math.ceil(len(rows) / limit) if limit else DEFAULT_BATCH_SIZE
        self.batch_size = batch_size or default
        self.total = math.ceil(len(rows) / self.batch_size)
        self.steps = limit or self.total

    def merged(self, count: int) -> "ArraySource":
        """The same samples, with each `count` batches as one."""
        return ArraySource(self.adapter, self.data, self.rows, self.batch_size * count, None)

    def sample(self) -> Triple:
        return self._take(self.rows[: self.batch_size])

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        portion, key = self._portion(epoch, self.total)
        size = self.batch_size
        order = self._order(epoch.shuffle, key)[portion.start * size : portion.stop * size]
        if self.adapter.needs.host_stage:  # The host layers may give each batch its own shape.
            parts = (order[start : start + size] for start in range(0, len(order), size))
            yield from grouped((Batch(self._take(x), x) for x in parts), pace)
            return
        if whole := len(order) - len(order) % size:
            capacity = pace.capacity(first := self._take(order[:size]))
            sharding.require_same(first)
            for start in range(0, whole, capacity * size):
                rows = order[start : min(start + capacity * size, whole)]
                yield self._block(rows, capacity, sharding.own_rows(size))
        if whole < len(order):
            yield lone(Batch(self._take(order[whole:]), order[whole:]))

    def _block(self, rows: Rows, capacity: int, shard: slice | None) -> Block:
        count = len(rows) // self.batch_size
        own = rows if shard is None else np.reshape(rows, (count, -1))[:, shard].ravel()
        height = len(own) // count
        data = self._take(own, capacity * height)
        stacked = map_arrays(lambda x: x.reshape(capacity, height, *x.shape[1:]), data)
        return Block(stacked, count, rows, shard is not None)

    def _take(self, rows: Rows, padded: int = 0) -> Triple:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self.adapter.take(self.data, index, padded)

    def _order(self, shuffle: bool | str, key: int) -> Rows:
        rows, size = self.rows, self.batch_size
        if not shuffle:
            return rows
        if shuffle == "batch":
            order = np.arange(len(rows))
            whole = order[: len(rows) - len(rows) % size].reshape(-1, size)
            whole[:] = whole[_permutation(len(whole), key)]
        else:
            order = _permutation(len(rows), key)
        order += rows.start
        return order


class PyDatasetSource(Source):
    """A PyDataset: batches by number."""

    def __init__(self, adapter: Adapter, dataset: Any, limit: int | None) -> None:
        super().__init__(adapter, limit)
        self._dataset, self._is_fresh = dataset, _first_use(dataset)
        if dataset.num_batches == 0:
            raise ValueError("The data is empty: the PyDataset has 0 batches.")
        self.steps = limit or dataset.num_batches
        if self.steps is None:
            raise ValueError(_NO_END.format("PyDataset"))

    def sample(self) -> Triple:
        return self.adapter.finish(prefetch.load(self._dataset, 0, self._copy))

    def skip(self, epochs: int, resumed: bool) -> None:
        for _ in range(epochs if resumed and self._is_fresh else 0):  # Its hooks may shuffle it.
            self._dataset.on_epoch_begin()
            self._dataset.on_epoch_end()

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        dataset = self._dataset
        dataset.on_epoch_begin()
        indices = sharding.own_turns(self._indices(epoch))
        loaded = prefetch.prefetched(dataset, indices, self._copy, epoch.key)
        with contextlib.closing(loaded):
            batches = sharding.exchanged(map(self.adapter.finish, loaded), self.sample)
            # Blocks no longer than the queue, so that it fills again while one is running.
            yield from grouped(batches, pace, dataset.max_queue_size if dataset.workers else None)
        dataset.on_epoch_end()

    def _copy(self, batch: Any) -> Triple:
        return self.adapter.copy(self._read(batch))

    def _indices(self, epoch: Epoch) -> Iterable[int]:
        total = self._dataset.num_batches
        if total is None and self._limit:
            start = epoch.number * self._limit
            return range(start + epoch.first_step, start + self._limit)
        if not total:
            return ()
        portion, key = self._portion(epoch, total)
        if not epoch.shuffle:
            return portion
        return map(int, _permutation(total, key)[portion.start : portion.stop])


class DatasetSource(Source):
    """A `data.Dataset`. With `carries_on`, an epoch starts where the last one stopped.

    Each pass in `fit` follows from the key of the epoch in which it began, so that a resumed run
    finds its place from the model's state alone.
    """

    def __init__(
        self, adapter: Adapter, dataset: "Dataset", limit: int | None, carries_on: bool
    ) -> None:
        super().__init__(adapter, limit)
        self._dataset, self._stage, self._carries_on = dataset, dataset._keras_stage, carries_on
        if self._stage.is_endless and not limit:
            raise ValueError(_NO_END.format("Dataset"))
        if not self._stage.length:
            raise ValueError(NO_BATCH)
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
            return super()._read(batch)
        except ValueError as error:
            error.add_note("Each element of a Dataset must be a whole batch, as `batch` makes.")
            raise

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        if sharding.splits and self._stage.is_indexed:
            batches = self._exchanged(epoch, sharding)
        else:
            batches = self._shards(self._epoch(epoch), sharding)
        try:
            yield from grouped(batches, pace, _MOST_LOADED_BATCHES if self._stage.is_slow else None)
        except BaseException:
            self._cursor = None  # This ends its threads, which a kept traceback would prolong.
            raise

    def _exchanged(self, epoch: Epoch, sharding: Sharding) -> Iterator[Batch]:
        """Each process loads some of the batches, and passes them to the others."""
        portion, key = self._portion(epoch, self._stage.length)
        turns = portion[processes.index() :: processes.count()]
        cursor = self._dataset._keras_cursor(key, turns)
        own = (self.adapter.take(self._read(batch)) for batch in cursor.take(None))
        return sharding.exchanged(own, self.sample)

    def _cursor_at(self, key: int | None, position: int) -> "Cursor":
        """The open cursor if it can go on to there, and otherwise a new one."""
        cursor, is_counted = self._cursor, self._stage.length > 0 or self._stage.is_endless
        # Only reading a dataset of unknown length shows where it ends.
        start = position if is_counted else 0
        if cursor is None or cursor.key != key or not start <= cursor.position <= position:
            cursor = self._cursor = self._dataset._keras_cursor(key, self._positions[start:])
        cursor.skip_to(position)
        return cursor

    def _epoch(self, epoch: Epoch) -> Iterator[Any]:
        limit = self._limit or 0
        key, start = self._place_of(epoch) if self._carries_on else (self._key, 0)
        cursor = self._cursor_at(key, start + epoch.first_step)
        yield from cursor.take(limit - epoch.first_step if limit else None)
        if 0 < cursor.position - start < limit:
            _warn_short(cursor.position - start, limit)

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


class StreamSource(Source):
    """Any iterable of batches. With `carries_on`, an epoch starts where the last one stopped."""

    def __init__(self, adapter: Adapter, stream: Any, limit: int | None, carries_on: bool) -> None:
        super().__init__(adapter, limit)
        self._stream, self._is_fresh = stream, _first_use(stream)
        self._restarts = not isinstance(stream, Iterator)
        self._carries_on = carries_on or not self._restarts
        self._iterator: Iterator[Any] | None = None
        self._peeked: list[Batch] = []
        self._length = None
        with contextlib.suppress(TypeError):
            self._length = len(stream)
        self.steps = limit or self._length

    def sample(self) -> Triple:
        if not self._peeked:
            firsts = itertools.islice(self._open(), 1)
            self._peeked = [Batch(self.adapter.take(self._read(batch))) for batch in firsts]
        if not self._peeked:
            raise ValueError(NO_BATCH)
        return self._peeked[0].data

    def skip(self, epochs: int, resumed: bool) -> None:
        replays = resumed and self._is_fresh
        if not (self._limit and self._carries_on):
            passes, epochs = epochs, 0
        elif self._restarts and self._length:
            passes, epochs = divmod(epochs, math.ceil(self._length / self._limit))
        else:  # Only reading it shows where it ends, and an iterator keeps its own place.
            passes, epochs = 0, epochs * (resumed if self._restarts else replays)
        for _ in range(passes * (replays and self._restarts)):  # Starting a pass may shuffle it.
            next(self._epoch(), None)
            self._iterator = None
        for _ in range(epochs):
            collections.deque(self._epoch(), 0)

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        given = itertools.islice(self._epoch(), epoch.first_step, None)
        yield from grouped(self._shards(given, sharding), pace)

    def _open(self) -> Iterator[Any]:
        if self._iterator is None:
            self._iterator = iter(self._stream)
        return self._iterator

    def _epoch(self) -> Iterator[Any]:
        """An epoch's batches as the stream gives them, but for one that `sample` has read."""
        count, started = 0, self._iterator is not None
        supply, self._peeked = itertools.chain(self._peeked, self._open()), []
        for batch in itertools.islice(supply, self._limit):
            count += 1
            yield batch
        if count != self._limit or not self._carries_on:
            self._iterator = None
        if started and not count:  # The last epoch ended exactly with the data.
            yield from self._epoch()
        elif self._limit and 0 < count < self._limit:
            _warn_short(count, self._limit)


def is_stream(x: Any, inputs: Sequence[KerasTensor]) -> bool:
    """Whether `x` gives batches, rather than holding all the samples for these model inputs."""
    if not isinstance(x, list):
        if x is None or isinstance(x, tuple | dict | str | bytes | range) or is_frame(x):
            return False
        iterable = hasattr(x, "__iter__") or hasattr(x, "__getitem__")
        return iterable and not hasattr(x, "shape") and not hasattr(x, "__array__")
    # A list holds either batches such as `(x, y)`, or the model's several inputs.
    leaves = tree.flatten(x[:1])
    if not leaves or not getattr(leaves[0], "shape", ()) or len(leaves) * len(x) == len(inputs):
        return False
    return all(isinstance(item, (tuple, dict, list) if inputs else (tuple, dict)) for item in x)


def open_source(
    adapter: Adapter,
    data: Triple,
    batch_size: int | None,
    steps: int | None,
    carries_on: bool = False,
) -> Source:
    """The source for the user's `(x, y, sample_weight)`. Only arrays use `batch_size`."""
    x, y, sample_weight = data
    batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size)
    steps = None if steps is None else arguments.integer("steps", steps)
    has_rest = y is not None or sample_weight is not None
    if (has_rest and isinstance(x, list)) or not is_stream(x, adapter.needs.inputs):
        data = adapter.read(*data)
        return ArraySource(adapter, data, range(length_of(data)), batch_size, steps)
    kind = type(x).__name__
    if has_rest:
        raise ValueError(
            f"`{'sample_weight' if y is None else 'y'}` cannot be given beside a {kind}: "
            "it must come in the batches, as (x, y) or (x, y, sample_weight)."
        )
    if hasattr(type(x), "_keras_cursor"):
        return DatasetSource(adapter, x, steps, carries_on)
    if hasattr(type(x), "num_batches") and hasattr(x, "on_epoch_end"):
        return PyDatasetSource(adapter, x, steps)
    return StreamSource(adapter, x, steps, carries_on)
