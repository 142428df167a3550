"""Where batches come from: arrays, a PyDataset, or any iterable."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import processes, selection, tree
from keraslite.backend.contract import bits
from keraslite.backend.rows import Footprint
from keraslite.training import sharing
from keraslite.training.batches import Batch, Block, Pace, Rows, gathered, grouped
from keraslite.training.intake import Intake, length_of
from keraslite.training.prefetch import moved_ahead, prefetched
from keraslite.training.triples import Triple, unpack_x_y_sample_weight

DEFAULT_BATCH_SIZE = 32
NO_BATCH = "The data is empty: `x` gave no batch."

Blocks = Generator[Block, None, None]


class Epoch(NamedTuple):
    """Which batches to give. The defaults are the first ones, in order."""

    number: int = 0
    first_step: int = 0
    shuffle: bool | str = False
    # The state of the model's shuffle generator, which takes one step an epoch.
    key: int = 0


class Source:
    """Gives the batches of an epoch. `steps` is their number, where that is known."""

    steps: int | None

    def __init__(self, intake: Intake, limit: int | None) -> None:
        self.intake, self._limit = intake, limit

    def sample(self) -> Triple:
        """A batch to build the model on. It is not used up."""
        raise NotImplementedError

    def blocks(self, epoch: Epoch, pace: Pace) -> Blocks:
        raise NotImplementedError

    def mergeable(self, footprint: Callable[[Triple], Footprint | None]) -> int:
        """How many batches are best run as one, by a step that has this `rows.footprint`."""
        return 1

    def merged(self, count: int) -> "Source":
        """The same samples, with each `count` batches as one."""
        raise NotImplementedError

    def _portion(self, epoch: Epoch, total: int) -> tuple[range, int]:
        """Which of the `total` batches of a pass over the data are the epoch's, and the pass's key.

        With fewer steps than batches, one pass takes several epochs.
        """
        steps = self._limit or total
        earlier = epoch.number % math.ceil(total / steps)
        portion = range(total)[earlier * steps :][:steps]
        if len(portion) < steps:
            _warn_short(len(portion), steps)
        return portion[epoch.first_step :], (epoch.key - earlier * bits.KEY_STEP) & bits.MASK_64

    def _read(self, batch: Any, only_share: bool = False) -> Batch:
        data = self.intake.read(*unpack_x_y_sample_weight(batch))
        if only_share and sharing.divides(count := length_of(data)):
            own = sharing.share_of(np.arange(count), 0)
            return Batch(self.intake.take(data, slice(own[0], own[-1] + 1)), is_share=True)
        return Batch(self.intake.take(data))


def _delivered(blocks: Iterator[Block], pace: Pace, streamed: bool = True) -> Iterator[Block]:
    return moved_ahead(
        map(Block.as_share, blocks) if pace.presplit else blocks, pace.move, streamed
    )


def _warn_short(count: int, steps: int) -> None:
    warnings.warn(f"The input ran out of data after {count} of {steps} steps.", stacklevel=2)


def _permutation(count: int, key: int) -> NDArray[Any]:
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    np.random.default_rng(key).shuffle(order)
    return order


class ArraySource(Source):
    """Some `rows` of data that `intake` has read."""

    def __init__(
        self, intake: Intake, data: Triple, rows: range, batch_size: int | None, limit: int | None
    ) -> None:
        super().__init__(intake, limit)
        self.data, self._rows = data, rows
        self.batch_size = batch_size or (math.ceil(len(rows) / limit) if limit else 0)
        self.batch_size = self.batch_size or DEFAULT_BATCH_SIZE
        self._total = math.ceil(len(rows) / self.batch_size)
        self.steps = limit or self._total

    def mergeable(self, footprint: Callable[[Triple], Footprint | None]) -> int:
        if self.steps == 1 or self.steps != self._total or self.intake.needs.host_stage:
            return 1
        if (found := footprint(self.sample())) is None:
            return 1
        rows, room = selection.active().merge_limits(found.loops)
        fitting = min(room // found.bytes_a_row, rows) * sharing.device_count()
        return 1 << max((fitting // self.batch_size).bit_length() - 1, 0)

    def merged(self, count: int) -> Source:
        return ArraySource(self.intake, self.data, self._rows, self.batch_size * count, None)

    def sample(self) -> Triple:
        rows = self._rows[: self.batch_size]
        return self.intake.take(self.data, slice(rows.start, rows.stop))

    def blocks(self, epoch: Epoch, pace: Pace) -> Blocks:
        portion, key = self._portion(epoch, self._total)
        size = self.batch_size
        order = self._order(epoch.shuffle, key)[portion.start * size : portion.stop * size]
        if self.intake.needs.host_stage is None:
            yield from _delivered(gathered(self.intake, self.data, order, size, pace), pace, False)
            return
        # The host layers may give each batch a shape of its own.
        rows = (np.asarray(order[start : start + size]) for start in range(0, len(order), size))
        batches = (Batch(self.intake.take(self.data, x), x) for x in rows)
        yield from _delivered(grouped(batches, pace), pace)

    def _order(self, shuffle: bool | str, key: int) -> Rows:
        rows, size = self._rows, self.batch_size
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


class DatasetSource(Source):
    """A PyDataset: batches by number."""

    def __init__(self, intake: Intake, dataset: Any, limit: int | None) -> None:
        super().__init__(intake, limit)
        self._dataset = dataset
        if dataset.num_batches == 0:
            raise ValueError("The data is empty: the PyDataset has 0 batches.")
        self.steps = limit or dataset.num_batches
        if self.steps is None:
            raise ValueError(
                "This PyDataset has no end, so say how many batches to take: `steps_per_epoch` "
                "or `validation_steps` in fit, and `steps` in evaluate or predict."
            )

    def sample(self) -> Triple:
        return self._read(self._dataset[0]).data

    def blocks(self, epoch: Epoch, pace: Pace) -> Blocks:
        dataset = self._dataset
        dataset.on_epoch_begin()
        indices, needs = self._indices(epoch), self.intake.needs
        numeric = needs.host_stage or not needs.reads_text
        in_turns = processes.count() > 1 and numeric and not pace.presplit
        if in_turns:
            indices = itertools.islice(indices, processes.index(), None, processes.count())
        with contextlib.closing(prefetched(dataset, indices)) as loaded:
            batches: Iterator[Batch] = map(self._read, loaded)
            if in_turns:
                own = (batch.data for batch in batches)
                batches = (Batch(x).shared_out() for x in sharing.passed_round(own, self.sample()))
            # Blocks no longer than the queue, so that it fills again while one is running.
            most = dataset.max_queue_size if dataset.workers else math.inf
            yield from _delivered(grouped(batches, pace, most), pace)
        dataset.on_epoch_end()

    def _indices(self, epoch: Epoch) -> Iterable[int]:
        total = self._dataset.num_batches
        if total is None and self._limit:
            return range(
                epoch.number * self._limit + epoch.first_step, (epoch.number + 1) * self._limit
            )
        if not total:
            return ()
        portion, key = self._portion(epoch, total)
        if not epoch.shuffle:
            return portion
        if hasattr(self._dataset, "_seek"):  # It also shuffles the samples among its batches.
            self._dataset._seek(key)
        return map(int, _permutation(total, key)[portion.start : portion.stop])


class StreamSource(Source):
    """Any iterable of batches. With `carries_on`, an epoch starts where the last one stopped."""

    def __init__(self, intake: Intake, stream: Any, limit: int | None, carries_on: bool) -> None:
        super().__init__(intake, limit)
        self._stream, self._carries_on = stream, carries_on
        self._iterator: Iterator[Any] | None = None
        self._peeked: list[Batch] = []
        self.steps = limit
        with contextlib.suppress(TypeError):
            self.steps = limit or len(stream)

    def sample(self) -> Triple:
        if not self._peeked:
            self._peeked = list(itertools.islice(self._remaining(), 1))
        if not self._peeked:
            raise ValueError(NO_BATCH)
        return self._peeked[0].data

    def _remaining(self, shares: bool = False) -> Iterator[Batch]:
        """With `shares`, only the first batch is read whole, for the processes to compare."""
        if self._iterator is None:
            self._iterator = iter(self._stream)
        firsts = self._peeked or map(self._read, itertools.islice(self._iterator, 1))
        self._peeked = []
        for first in firsts:
            if shares:
                sharing.require_same(first.data)
            yield first.shared_out() if shares else first
            for batch in self._iterator:
                yield self._read(batch, shares)
        self._iterator = None

    def _epoch(self, shares: bool) -> Iterator[Batch]:
        count, started = 0, self._iterator is not None
        for batch in itertools.islice(self._remaining(shares), self._limit):
            count += 1
            yield batch
        if started and not count:  # The last epoch ended exactly with the data.
            yield from self._epoch(shares)
        elif self._limit and 0 < count < self._limit:
            _warn_short(count, self._limit)
        if not self._carries_on:
            self._iterator = None

    def blocks(self, epoch: Epoch, pace: Pace) -> Blocks:
        batches = itertools.islice(self._epoch(pace.shares(self.intake)), epoch.first_step, None)
        yield from _delivered(grouped(batches, pace), pace)


def is_stream(intake: Intake, x: Any) -> bool:
    """Whether `x` gives batches, rather than holding all the samples."""
    if isinstance(x, list):
        return _lists_batches(x, intake.needs.inputs)
    if x is None or isinstance(x, tuple | dict | str | bytes | range):
        return False
    iterable = hasattr(x, "__iter__") or hasattr(x, "__getitem__")
    return iterable and not hasattr(x, "shape") and not hasattr(x, "__array__")


def _lists_batches(items: list[Any], inputs: list[Any]) -> bool:
    """Whether a list holds batches such as `(x, y)`, rather than the model's several inputs."""
    leaves = tree.flatten(items[:1])
    if not leaves or not getattr(leaves[0], "shape", ()) or len(leaves) * len(items) == len(inputs):
        return False
    kinds = (tuple, dict, list) if inputs else (tuple, dict)
    return all(isinstance(item, kinds) for item in items)


def open_source(
    intake: Intake,
    data: Triple,
    batch_size: int | None,
    steps: int | None,
    carries_on: bool = False,
) -> Source:
    """The source for what the user gave as `(x, y, sample_weight)`."""
    x, y, sample_weight = data
    batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size)
    steps = None if steps is None else arguments.integer("steps", steps)
    has_rest = y is not None or sample_weight is not None
    if (has_rest and isinstance(x, list)) or not is_stream(intake, x):
        data = intake.read(*data)
        return ArraySource(intake, data, range(length_of(data)), batch_size, steps)
    kind = type(x).__name__
    if has_rest:
        raise ValueError(
            f"`{'sample_weight' if y is None else 'y'}` cannot be given beside a {kind}: "
            "it must come in the batches, as (x, y) or (x, y, sample_weight)."
        )
    source: Source
    if hasattr(type(x), "num_batches") and hasattr(x, "on_epoch_end"):
        source = DatasetSource(intake, x, steps)
    else:
        source = StreamSource(intake, x, steps, carries_on)
    if batch_size and source.steps != 1 and (size := length_of(source.sample())) != batch_size:
        raise ValueError(
            f"`batch_size` is {batch_size}, but this {kind} makes its own batches, of {size}. "
            "Leave the argument out."
        )
    return source
