"""A pass of Monte Carlo prediction over data, one batch at a time."""

import contextlib
import math
import warnings
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keraslite import arguments
from keraslite.backend import seeds
from keraslite.backend.interruptions import interruptible
from keraslite.backend.tensor import Tensor
from keraslite.training import loops, placement
from keraslite.training.data.adapter import NoSamplesError
from keraslite.training.data.blocks import map_arrays, signature
from keraslite.training.data.sources import NO_BATCH, ArraySource, Epoch, Source, open_source
from keraslite.training.data.triples import Triple, length_of
from keraslite.training.engine import Engine
from keraslite.uncertainty import row_noise
from keraslite.uncertainty.sampling import Noise, Readout, SampleStep, turns_of

T = TypeVar("T")

# Every sample passes over all the weights, so small rows come in larger batches than in `predict`.
_MOST_MERGED_BATCHES = 8
# The largest tensor of such a batch stays within this.
_MOST_MERGED_BYTES = 16 << 20


class Feed(NamedTuple):
    """The user's data, and how to go through it."""

    x: Any
    batch_size: int | None
    verbose: Any
    steps: int | None


class _OneAtATime:
    """The `Pace` at which a source gives each batch as a block of its own."""

    def capacity(self, data: Triple) -> int:
        return 1

    def read_ahead(self, data: Triple) -> int:
        return 1

    def is_overdue(self, count: int, seconds: float) -> bool:
        return True

    def runs_together(self, data: Triple, count: int) -> bool:
        return True


class Batch:
    """Runs readouts on one batch. `data` has the targets too, if the pass was asked for them."""

    def __init__(self, owner: "Pass", data: Triple, first_row: int, most_rows: int | None) -> None:
        self._owner, self.data, self.rows = owner, data, length_of(data)
        self._dispatcher = dispatcher = owner.engine.dispatcher("sample", SampleStep)
        step, inputs = dispatcher.step, (data[0], None, None) if owner.has_targets else data
        assert isinstance(step, SampleStep)
        key = "noise", signature(inputs, 1)
        self.noise: Noise = dispatcher.find(key, lambda: step.noise(inputs))
        owner.has_noise |= self.noise.exists
        # Without noise, one sample of a network says all. None stands for all the salts.
        self.salts_that_differ = None if self.noise.exists else 1
        size = self.rows
        padded = min(placement.padded_size(size), most_rows or 2**63)
        if padded > size and self.noise.axes is not None and dispatcher.footprint(inputs, padded):
            size = padded  # A few sizes serve all. Repeating a row fails no check.
            inputs = map_arrays(lambda x: x[np.minimum(np.arange(size), self.rows - 1)], inputs)
        self.padded_rows = size
        self._inputs, self._first_row = inputs, 0 if owner.shares_noise else first_row
        positions = np.zeros(size, int) if owner.shares_noise else first_row + np.arange(size)
        self._words = Tensor(row_noise.words_of(positions))

    def read(self, readout: Readout, *options: Any, salts: int | None = None) -> Any:
        """What `readout` gives on the host, from the first so many `salts`, by default all."""
        used = self._owner.salts[:salts]
        if self.noise.axes is None:  # The rows have no noise of their own, so each batch must.
            used = used + np.uint64(seeds.key_of(self._first_row))
        axes = self.noise.axes or row_noise.RowAxes()
        result = self._dispatcher.run_batch(
            self._inputs, axes, self._words, readout, Tensor(used), *options
        )
        if self.padded_rows == self.rows:
            return result
        return map_arrays(lambda x: x[: self.rows] if isinstance(x, np.ndarray) else x, result)


class Pass:
    """Draws `samples` for each row. With `shares_noise`, all rows meet the same networks."""

    def __init__(
        self, engine: Engine, samples: int, seed: int | None, shares_noise: bool = False
    ) -> None:
        self.engine, self.shares_noise, self.has_targets = engine, shares_noise, False
        engine.refresh()  # After an edit to the model, this empties what the dispatcher knows.
        self._turns = engine.dispatcher("sample", SampleStep).find(
            "turns", lambda: turns_of(engine.model)
        )
        rounds = math.ceil(arguments.integer("samples", samples) / self._turns)
        if seed is None:  # It follows from `set_random_seed`, yet moves nothing that training uses.
            seed = int(engine.shuffle_seed.state) - next(engine.sampling_calls)
        self.salts = seeds.host_generator(seed).integers(0, 2**64, rounds, np.uint64)
        self.has_noise = False

    def predict(self, feed: Feed, work: Callable[[Batch], Any]) -> Any:
        """The arrays that `work` gives for each batch, joined along the rows."""
        try:
            source = loops.prediction_source(self.engine, feed.x, feed.batch_size, feed.steps)
        except (
            NoSamplesError
        ):  # Layers need not cope with no rows, so a blank one gives the shapes.
            empty = self.engine.adapter().one_batch(feed.x)
            blank = map_arrays(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), empty)
            return map_arrays(lambda y: y[:0], work(Batch(self, blank, 0, None)))
        pieces = self._run(source, feed, work)
        return map_arrays(lambda *parts: loops.joined(self.engine, list(parts)), *pieces)

    def score(self, feed: Feed, y: Any, work: Callable[[Batch], T]) -> list[T]:
        """What `work` gives for each batch of inputs and targets."""
        self.has_targets = True
        data = feed.x, y, None
        return self._run(
            open_source(self.engine.adapter(), data, feed.batch_size, feed.steps), feed, work
        )

    def warn_if_all_equal(self) -> None:
        if not self.has_noise and self._turns == 1:
            warnings.warn(
                f"Model {self.engine.model.name!r} has no active dropout, so all its samples are "
                "equal.",
                stacklevel=4,
            )

    def _merged(self, source: ArraySource) -> ArraySource:
        """Larger batches, as far as they fit in memory and cannot change what `predict` gives."""
        if source.steps == 1:
            return source
        first = source.sample()
        inputs = (first[0], None, None) if self.has_targets else first
        dispatcher = self.engine.dispatcher("sample", SampleStep)
        if (footprint := dispatcher.footprint(inputs)) is None:
            return source
        fitting = _MOST_MERGED_BYTES // (footprint.bytes_a_row * source.batch_size)
        count = min(1 << max(fitting.bit_length() - 1, 0), _MOST_MERGED_BATCHES)
        is_proved = count > 1 and dispatcher.footprint(inputs, *source.sizes(1, count))
        return source.merged(count) if is_proved else source

    @interruptible
    def _run(self, source: Source, feed: Feed, work: Callable[[Batch], T]) -> list[T]:
        if isinstance(source, ArraySource) and feed.batch_size is None and feed.steps is None:
            source = self._merged(source)
        most_rows = source.batch_size if isinstance(source, ArraySource) else None
        verbose = 0 if feed.verbose == "auto" and source.steps == 1 else feed.verbose
        callbacks = loops.callback_list(self.engine, None, verbose, source)
        results, first_row = [], 0
        with contextlib.closing(_batches(source)) as batches, callbacks:
            callbacks.on_predict_begin()
            for step, data in enumerate(batches):
                callbacks.on_predict_batch_begin(step)
                batch = Batch(self, data, first_row, most_rows)
                results.append(work(batch))
                first_row += batch.rows
                callbacks.on_predict_batch_end(step, {})
            if not results:
                raise ValueError(NO_BATCH)
            callbacks.on_predict_end()
        return results


def _batches(source: Source) -> Generator[Triple, None, None]:
    needs = source.adapter.needs
    sharding = placement.Sharding(True, needs.reads_text and not needs.host_stage)
    with contextlib.closing(source.blocks(Epoch(), _OneAtATime(), sharding)) as blocks:
        for block in blocks:
            for index in range(block.count):
                yield placement.whole_batch(block, index).data
