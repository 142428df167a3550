"""Where batches come from: arrays, a PyDataset, or any iterable."""

import collections
import contextlib
import itertools
import math
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import tree
from keraslite.backend.contract import bits
from keraslite.columns import is_frame
from keraslite.prefetching.batches import load, prefetched
from keraslite.symbolic import KerasTensor
from keraslite.training.data.adapter import Adapter
from keraslite.training.data.blocks import Batch, Block, Pace, Rows, grouped, lone, map_arrays
from keraslite.training.data.triples import Triple, length_of, unpack_x_y_sample_weight
from keraslite.training.placement import Sharding

DEFAULT_BATCH_SIZE = 32
NO_BATCH = "The data is empty: `x` gave no batch."
NO_END = (
    "This {} has no end, so say how many batches to take: `steps_per_epoch` or "
    "`validation_steps` in fit, and `steps` in evaluate or predict."
)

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
            warn_short(len(portion), steps)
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


def warn_short(count: int, steps: int) -> None:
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

    def sizes(self, *counts: int) -> set[int]:
        """The numbers of rows that its batches have, when `merged` by any of these counts."""
        total, full = len(self.rows), [self.batch_size * count for count in counts]
        return {min(size, total) for size in full} | {total % size for size in full}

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
            raise ValueError(NO_END.format("PyDataset"))

    def sample(self) -> Triple:
        return self.adapter.finish(load(self._dataset, 0, self._copy))

    def skip(self, epochs: int, resumed: bool) -> None:
        for _ in range(epochs if resumed and self._is_fresh else 0):  # Its hooks may shuffle it.
            self._dataset.on_epoch_begin()
            self._dataset.on_epoch_end()

    def blocks(self, epoch: Epoch, pace: Pace, sharding: Sharding) -> Blocks:
        dataset = self._dataset
        dataset.on_epoch_begin()
        indices = sharding.own_turns(self._indices(epoch))
        loaded = prefetched(dataset, indices, self._copy, epoch.key)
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
            warn_short(count, self._limit)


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
    if hasattr(type(x), "_keras_source"):  # A `data.Dataset` brings its own.
        source: Source = x._keras_source(adapter, steps, carries_on)
        return source
    if hasattr(type(x), "num_batches") and hasattr(x, "on_epoch_end"):
        return PyDatasetSource(adapter, x, steps)
    if not steps and hasattr(x, "cardinality") and x.cardinality() == -1:  # TensorFlow's.
        raise ValueError(NO_END.format("dataset"))
    return StreamSource(adapter, x, steps, carries_on)
