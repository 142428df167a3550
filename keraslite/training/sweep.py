"""One run of steps over data, between the callbacks' batch hooks."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from keraslite.backend import processes, selection, tree
from keraslite.callbacks import CallbackList
from keraslite.callbacks.callback import UNLIMITED
from keraslite.training import finiteness, sharing
from keraslite.training.batches import Block, Pace, signature
from keraslite.training.runner import Runner, place_block
from keraslite.training.sources import Epoch, Source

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


def callback_list(callbacks: Any, model: Any, verbose: Any, **options: Any) -> CallbackList:
    if isinstance(callbacks, CallbackList):
        return callbacks
    return CallbackList(
        callbacks, add_progbar=verbose != 0, model=model, verbose=verbose, **options
    )


class Sweep:
    """Iterating runs an epoch's steps, and gives the stacked outputs of each dispatch.

    `mode` is "train", "test" or "predict". `step` is the number of the next batch.
    """

    def __init__(
        self,
        model: Any,
        mode: str,
        runner: Runner,
        source: Source,
        callbacks: CallbackList,
        epoch: Epoch | None = None,
    ) -> None:
        self._model, self._mode, self._runner = model, mode, runner
        self._source, self._callbacks, self._epoch = source, callbacks, epoch or Epoch()
        self.step = self._epoch.first_step
        self.logs: dict[str, Any] = {}
        self._latest: tuple[Block, range] | None = None
        self._together = processes.count() > 1

    def __iter__(self) -> Iterator[Any]:
        yield from self._dispatches()
        self._in_step("end")

    def _dispatches(self) -> Iterator[Any]:
        mode, callbacks = self._mode, self._callbacks
        begin, end = (getattr(callbacks, f"on_{mode}_batch_{edge}") for edge in ("begin", "end"))
        move = self._move if selection.active().has_own_memory() else None
        pace = Pace(self._read_ahead, self._runner.output_bytes, move, sharing.is_presplit(mode))
        source, merged = self._source, self._mergeable()
        last = source.steps if merged > 1 and source.steps else UNLIMITED
        source = source.merged(merged) if merged > 1 else source
        with contextlib.closing(source.blocks(self._epoch, pace)) as blocks:
            for block in blocks:
                start = 0
                while start < block.count:
                    most = callbacks.steps_until_needed(mode, self.step)
                    begin(self.step)
                    count, outputs = self._advance(block, start, most)
                    self._latest = block, range(start, start + count)
                    start, self.step = start + count, min(self.step + count * merged, last)
                    self.logs = last_logs({"outputs": outputs} if mode == "predict" else outputs)
                    yield outputs
                    end(self.step - 1, self.logs)
                    if getattr(self._model, _STOP_FLAGS[mode]):
                        return

    def bad_value(self) -> str | None:
        """Where the latest dispatch's data has a NaN or infinity, in words."""
        assert self._latest is not None
        block, batches = self._latest
        first = self.step - batches.stop
        found = (finiteness.bad_value(block.batch(index), first + index) for index in batches)
        return next(filter(None, found), None)

    def _mergeable(self) -> int:
        """How many batches to run as one: several, where neither results nor callbacks can tell."""
        if self._mode == "train":
            return 1
        is_watched = self._callbacks.steps_until_needed(self._mode, 0) < UNLIMITED
        count = 1 if is_watched else self._source.mergeable(self._runner.footprint)
        return self._in_step("merging", count)

    def _read_ahead(self) -> int:
        # Never 1 for slow steps alone: that would compile a second program, for single batches.
        needed = self._callbacks.steps_until_needed(self._mode, self.step)
        wanted = 1 if self._model.run_eagerly else min(needed, max(self._runner.stride, 2))
        return self._in_step("reading", wanted)

    def _in_step(self, doing: Any, steps: int = 0) -> int:
        return sharing.in_step((self._mode, self.step, doing), steps) if self._together else steps

    def _move(self, block: Block) -> None:
        # Placing a whole batch consults the other processes, which only the main thread may do.
        rows = next(x for x in tree.flatten(block.data) if x is not None).shape[1]
        is_own = block.is_share and sharing.divides(rows * processes.count())
        if (is_own or not self._together) and not self._runner.is_eager(block.data):
            place_block(block, beforehand=True)

    def _advance(self, block: Block, start: int, most: int) -> tuple[int, Any]:
        if self._together:  # Each has its own clock, and perhaps its own callbacks.
            shapes = signature(block.data)[1:]
            most = self._in_step((shapes, block.count), min(most, self._runner.stride))
        try:
            return self._runner.advance(block, start, most)
        except finiteness.NonFiniteError as error:
            when = f"step {self.step + 1} of epoch {self._epoch.number + 1}"
            batch = block.batch(start)
            raise finiteness.explained(error, self._model, batch, self.step, when) from None
