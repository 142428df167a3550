"""The one driver: a pass of steps over a source, between the callbacks' batch hooks."""

import contextlib
import math
import warnings
from typing import Any

import numpy as np

from keraslite.backend import selection, tree
from keraslite.callbacks import CallbackList
from keraslite.callbacks.callback import UNLIMITED
from keraslite.training import finiteness, placement
from keraslite.training.data.blocks import Block, signature
from keraslite.training.data.sources import ArraySource, Epoch, Source
from keraslite.training.data.triples import Triple
from keraslite.training.dispatch import SECONDS_A_DISPATCH, Dispatcher
from keraslite.training.engine import Engine, Mode

# Fewer batches of one shape than this run one by one, which spares compiling a full block.
SHORTEST_RUN = 4

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


def last_logs(outputs: dict[str, Any]) -> dict[str, Any]:
    """The logs of a dispatch's last step, flat and in name order, with scalars as floats."""
    logs: dict[str, Any] = {}
    for name, value in sorted(outputs.items()):
        if isinstance(value, dict):
            logs |= last_logs(value)
        else:
            value = tree.map_structure(lambda x: x[-1] if isinstance(x, np.ndarray) else x, value)
            logs[name] = float(value) if isinstance(value, np.generic | int) else value
    return logs


class Driver:
    """Runs one epoch. `step` is the number of the next batch, and `logs` are the latest."""

    def __init__(
        self,
        engine: Engine,
        mode: Mode,
        source: Source,
        callbacks: CallbackList,
        epoch: Epoch | None = None,
    ) -> None:
        self._engine, self._mode, self._source, self._callbacks = engine, mode, source, callbacks
        self._epoch = epoch or Epoch()
        self.step = self._epoch.first_step
        self.logs: dict[str, Any] = {}
        # In prediction, the stacked outputs of each dispatch.
        self.outputs: list[Any] = []

    @property
    def _dispatcher(self) -> Dispatcher:
        return self._engine.dispatcher(self._mode)  # A hook may have called `compile`.

    def run(self) -> None:
        needs, predicts = self._source.adapter.needs, self._mode == "predict"
        sharding = placement.Sharding(predicts, needs.reads_text and not needs.host_stage)
        source, merged = self._merged()
        streamed = not isinstance(source, ArraySource) or needs.host_stage is not None
        read, is_eager = source.blocks(self._epoch, self, sharding), self._dispatcher.step.is_eager
        blocks = placement.prefetched_to_device(map(sharding.mark, read), is_eager, streamed)
        with contextlib.closing(read), contextlib.closing(blocks):
            for block in blocks:
                if not self._run_block(block, merged):
                    break
        self._agree("end")

    def _run_block(self, block: Block, merged: int) -> bool:
        """Returns whether to go on."""
        start, last = 0, self._source.steps if merged > 1 else None
        while start < block.count:
            getattr(self._callbacks, f"on_{self._mode}_batch_begin")(self.step)
            count = self.advance(block, start)
            start, self.step = start + count, min(self.step + count * merged, last or UNLIMITED)
            getattr(self._callbacks, f"on_{self._mode}_batch_end")(self.step - 1, self.logs)
            if self._is_stopped():
                return False
        return True

    def advance(self, block: Block, start: int) -> int:
        """Make one dispatch from this batch of the block, and return how many steps it ran."""
        engine, dispatcher = self._engine, self._dispatcher
        engine.prepare(self._mode, lambda: block.batch(start))  # A hook may edit the model.
        most = min(self._steps_until_needed(), dispatcher.stride(block.signature) or 1)
        # Each process has its own clock, and perhaps its own callbacks.
        most = self._agree((block.signature[1:], block.count), min(most, block.count - start))
        if self._mode == "predict":
            result = dispatcher.run(block, start, most)
            self.outputs.append(result.outputs)
            self.logs = last_logs({"outputs": result.outputs})
            return result.steps
        try:
            with engine.lock:
                result = dispatcher.run(block, start, most)
        except finiteness.NonFiniteError as error:
            batch = placement.whole_batch(block, start)
            when = f"step {self.step + 1} of epoch {self._epoch.number + 1}"
            raise finiteness.explained(error, engine.model, batch, self.step, when) from None
        before, self.logs = self.logs, last_logs(result.outputs | result.logs)
        if self._mode == "train":
            engine.input_columns = self._source.adapter.columns or None
        elif _is_finite(before) and not _is_finite(self.logs):
            batches = (placement.whole_batch(block, start + i) for i in range(result.steps))
            cause = finiteness.first_bad_value(batches, self.step)
            cause = cause or "the data is finite, so look at the weights or the loss"
            warnings.warn(f"The evaluated loss is {self.logs['loss']}: {cause}.", stacklevel=2)
        return result.steps

    def _merged(self) -> tuple[Source, int]:
        """The source with each so many batches as one, where neither results nor hooks can tell."""
        source, count, prove = self._source, 1, self._dispatcher.footprint
        if self._mode == "train" or not isinstance(source, ArraySource):
            return source, 1
        is_free = self._steps_until_needed() == UNLIMITED and not source.adapter.needs.host_stage
        is_whole = 1 < source.total == source.steps
        if is_free and is_whole and (footprint := prove(first := source.sample())):
            limits = selection.active().inference_limits(footprint.loops)
            rows = min(limits.merged_bytes // footprint.bytes_a_row, limits.merged_rows)
            count = placement.batches_to_merge(rows, source.batch_size)
            count = count if count > 1 and prove(first, *source.sizes(1, count)) else 1
        count = self._agree("merging", count)
        return source.merged(count) if count > 1 else source, count

    def _is_stopped(self) -> bool:
        return bool(getattr(self._engine.model, _STOP_FLAGS[self._mode]))

    def _steps_until_needed(self) -> int:
        if self._is_stopped() or self._engine.model.run_eagerly:
            return 1
        return self._callbacks.steps_until_needed(self._mode, self.step)

    def _agree(self, doing: Any, steps: int = 0) -> int:
        return placement.agree((self._mode, self.step, doing), steps)

    # The `Pace` that the source follows.

    def capacity(self, data: Triple) -> int:
        return self._dispatcher.capacity(data)

    def read_ahead(self, data: Triple) -> int:
        stride = self._dispatcher.stride(signature(data)) or SHORTEST_RUN
        return self._agree("reading", min(self._steps_until_needed(), stride, self.capacity(data)))

    def is_overdue(self, count: int, seconds: float) -> bool:
        if placement.is_multiprocess() and count.bit_count() > 1:  # Agreeing takes a round trip.
            return False
        return not self._agree("waiting", seconds < SECONDS_A_DISPATCH / 2)

    def runs_together(self, data: Triple, count: int) -> bool:
        shape, long_shapes = signature(data), self._dispatcher.long_shapes
        if count > 1 and count >= min(SHORTEST_RUN, self.capacity(data)):
            long_shapes.add(shape)
        return shape in long_shapes and (count > 1 or self._steps_until_needed() > 1)


def _is_finite(logs: dict[str, Any]) -> bool:
    return not isinstance(loss := logs.get("loss"), float) or math.isfinite(loss)
