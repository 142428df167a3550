"""Running a block of steps in one call of compiled code."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keraslite.backend import control_flow, passes, rows, selection, tree
from keraslite.backend.compilation import CheckFailed, Compiled
from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import commit, transaction
from keraslite.training import placement
from keraslite.training.data.blocks import Block, capacity_for, map_arrays, signature
from keraslite.training.data.triples import Triple, is_uneven, length_of
from keraslite.training.steps import Step
from keraslite.workers import kept_threads

T = TypeVar("T")

# Long enough to hide the cost of a dispatch, short enough for the progress bar.
SECONDS_A_DISPATCH = 0.5
# A dispatch copies the state, so to hold this many slow steps it may take as many times as long.
MOST_STRETCH = 4
# A thread repays its start once the largest tensors of its steps add up to this.
FEWEST_BYTES_A_THREAD = 1 << 20
# Each thread holds a step's temporaries, and a step with a larger tensor fills the cores alone.
MOST_BYTES_A_THREADED_STEP = 64 << 20
# A part's largest tensor may be as large as the weights divided by this.
WEIGHTS_A_PART = 16
# Several batches keep the threads busy undivided, so parts pay only this far beyond the limit.
LIMITS_A_WHOLE_BATCH = 3

_threads = kept_threads()


class Result(NamedTuple):
    """How many steps a dispatch ran, their outputs stacked on the host, and `Step.finish`'s."""

    steps: int
    outputs: Any
    logs: dict[str, Any]


def to_host(outputs: Any, index: Any = ...) -> Any:
    """A copy of `tensor[index]` for each tensor among `outputs`."""
    return map_arrays(lambda x: np.array(as_tensor(x).host()[index]) if is_array(x) else x, outputs)


def _take_rows(data: Triple, start: int, count: int) -> Triple:
    """`count` rows from `start`. Past the end, the last row is repeated."""
    taken = np.minimum(np.arange(start, start + count), length_of(data) - 1)
    part: Triple = map_arrays(lambda x: x[taken], data)
    return part


class Dispatcher:
    """Compiles and runs a `Step`. All state is as of the last step that succeeded."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self._loop = Compiled(self._steps, for_inference=not step.trains)
        self._once = Compiled(
            lambda x, y=None, weight=None, *args: step((x, y, weight), *args), keeps_losses=False
        )
        self._part = Compiled(step, for_inference=True, keeps_losses=False)
        # Whether layers add losses in its steps. Those of the last step stay in `model.losses`.
        self._adds_losses = False
        # What was found out about each shape of batch. The engine empties it after any edit.
        self.known: dict[Hashable, Any] = {}
        # The shapes of streamed batches that have come in long runs, and so have a full block.
        self.long_shapes: set[Hashable] = set()
        self._lock = threading.RLock()

    @property
    def compilations(self) -> int:
        return self._loop.compilations + self._once.compilations + self._part.compilations

    def clear(self) -> None:
        for compiled in (self._loop, self._once, self._part):
            compiled.clear()
        self.known = {}

    def capacity(self, data: Triple) -> int:
        """The number of such batches in a full block."""
        is_counted = self.step.predicts and not self.step.is_eager(data)
        return capacity_for(data, self._output_bytes(data) if is_counted else 0)

    def stride(self, shape: Hashable) -> int | None:
        """How many steps on batches of this signature make a dispatch, once known."""
        return self.known.get(("stride", shape, selection.active()))

    def footprint(self, data: Triple, *counts: int) -> rows.Footprint | None:
        """None unless each row gets the same results in this batch as in those of `counts` rows."""
        if self.step.is_eager(data) or not self.step.may_merge():
            return None
        if self.step.predicts and not self.compilations:
            self._output_bytes(data)  # The true shapes build the model, and word any error.
        prove = self.known.setdefault("prover", rows.Prover(self.step)).footprint
        shape, footprint = signature(data, 1), None
        for count in (length_of(data), *filter(None, counts)):
            if not (footprint := self.find((shape, count), functools.partial(prove, data, count))):
                break
        return footprint

    def run(self, block: Block, start: int, count: int) -> Result:
        """Run `count` batches from `start`, or fewer but at least one if a later one would fail."""
        if self.step.predicts and not block.is_shard:
            data = block.batch(start)
            if block.count == 1 or self._part_rows(data, LIMITS_A_WHOLE_BATCH):
                return Result(1, map_arrays(lambda x: x[None], self.run_batch(data)), {})
        if self.step.is_eager(block.data):
            outputs, logs = self._eagerly(placement.whole_batch(block, start).data, transaction)
            return Result(1, to_host(outputs, None), to_host(logs, None))
        key, may_retrace = ("stride", block.signature, selection.active()), True
        while True:
            began = time.perf_counter()
            try:
                result = self._dispatch(block, start, start + count)
            except CheckFailed as error:
                failure = error
            else:
                steps = count * SECONDS_A_DISPATCH / max(time.perf_counter() - began, 1e-6)
                if key not in self.known:
                    self.step.engine.refresh(after_trace=True)
                self.known[key] = int(max(steps, MOST_STRETCH * min(steps, 1), 1))
                return result
            # Nothing was committed. Close in on the step that fails, which explains itself eagerly.
            if count == 1:
                self._eagerly(placement.whole_batch(block, start).data, Frame)
                if not may_retrace:
                    raise failure
                # The eager step may have found masked NaN, which a new trace will steer around.
                self.clear()
                may_retrace = False
            count = max(count // 2, 1)

    def run_batch(self, data: Triple, *args: Any) -> Any:
        """The predictions for one batch, with no loop around the step."""
        if self.step.is_eager(data):
            return to_host(self._eagerly(data, transaction, *args)[0])
        count, padded = (size := length_of(data)), placement.padded_size(size)
        if count > 1 and not args and (part_rows := self._part_rows(data)):
            return self._in_parts(data, part_rows)
        if args or padded == count or is_uneven(data) or not self.footprint(data, padded):
            padded = count
        else:  # A few sizes serve all. Repeating a row, unlike adding zeros, fails no check.
            data = _take_rows(data, 0, padded)
        # For one row, walking the whole triple costs as much as a layer.
        is_plain = data[1] is None and data[2] is None and not args
        operands = [placement.place(data[0])] if is_plain else [*placement.place(data), *args]
        compilations, outputs = self._once.compilations, self._once(*operands)
        if compilations != self._once.compilations:
            self.step.engine.refresh(after_trace=True)
        return to_host(outputs, ... if padded == count else slice(count))

    def _part_rows(self, data: Triple, whole_limits: int = 0) -> int | None:
        """How many rows of this batch to predict at a time, or None for all of them at once.

        A batch also stays whole up to `whole_limits` times the backend's limit.
        """

        def choose() -> tuple[int, int] | None:
            limit = selection.active().inference_limits(False).divided_bytes
            if limit is None or placement.is_distributed() or is_uneven(data):
                return None
            # A loop's time step is small however long the sequence, and needs all the rows it has.
            if (footprint := self.footprint(data)) is None or footprint.loops:
                return None
            # Each part reads all the weights again, which must stay the lesser cost.
            weights = sum(x.size * np.dtype(x.dtype).itemsize for x in self.step.model.weights)
            fitting = max(limit, weights // WEIGHTS_A_PART) // footprint.bytes_a_row
            part_rows = 1 << max(fitting.bit_length() - 1, 0)
            return part_rows, max(part_rows, whole_limits * limit // footprint.bytes_a_row)

        key = ("parts", whole_limits, signature(data, 1), selection.active())
        part_rows, most_whole_rows = self.find(key, choose) or (0, 0)
        is_divided = part_rows and most_whole_rows < length_of(data)
        return part_rows if is_divided and self.footprint(data, part_rows) else None

    def _in_parts(self, data: Triple, part_rows: int) -> Any:
        """Predict a few rows at a time, which stay in cache and need no freshly mapped memory."""
        count, compilations = length_of(data), self._part.compilations

        def predict(start: int) -> Any:
            outputs = self._part(placement.place(_take_rows(data, start, part_rows)))
            return to_host(outputs, slice(count - start))

        starts = range(0, count, part_rows)
        threads = 1 if current_frame.get() else self._most_threads(has_scan=False)
        pending = [_threads(threads).submit(predict, x) for x in starts] if threads > 1 else []
        try:
            parts = [part.result() for part in pending] or list(map(predict, starts))
        finally:
            for part in pending:
                part.cancel()  # After an error or Ctrl-C, those that have not begun never do.
        if compilations != self._part.compilations:
            self.step.engine.refresh(after_trace=True)
        return map_arrays(lambda *rows: np.concatenate(rows), *parts)

    def find(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which runs on shapes. It is kept until the model is edited."""
        known = self.known
        if key not in known:
            with self._lock:  # The first abstract run builds the model, which threads may race to.
                if key not in known:
                    known[key] = isolated(compute)()
                    self.step.engine.refresh(after_trace=True)
        found: T = known[key]
        return found

    def _output_bytes(self, data: Triple) -> int:
        def measure() -> int:
            outputs = tree.flatten(rows.abstractly(self.step, data)[0])
            return sum(x.size * x.dtype.itemsize for x in outputs if x is not None)

        return self.find(("outputs", signature(data)), measure)

    def _steps(self, data: Triple, start: Tensor, stop: Tensor) -> tuple[Any, dict[str, Any]]:
        # Prediction has no use for added losses, which may cost more than the model.
        step = passes.Carried(self.step, keeps_losses=not self.step.predicts)
        outputs, losses = control_flow.loop(lambda _, x: ((), step(x)), (), data, start, stop)[1]
        self._adds_losses |= step.record(losses, stop)
        return outputs, self.step.finish(outputs)

    @isolated
    def _eagerly(self, data: Triple, frame: Callable[[], Frame], *args: Any) -> tuple[Any, Any]:
        with frame():
            outputs = self.step(placement.place(data, eager=True), *args)
            return outputs, self.step.finish(outputs)

    def _dispatch(self, block: Block, start: int, stop: int) -> Result:
        def operands(*edges: int) -> tuple[Any, ...]:
            return block.placed, *(Tensor(np.array(edge, np.int32)) for edge in edges)

        if block.placed is None:
            placement.place_block(block, beforehand=stop < block.count)
        if (count := self._thread_count(block, stop - start)) == 1:
            outputs, logs = self._loop.attempt(*operands(start, stop))
            return Result(stop - start, to_host(outputs, slice(start, stop)), to_host(logs, None))
        # A backend spreads one small operation over its cores poorly, and whole steps well.
        parts = list(itertools.pairwise(np.linspace(start, stop, count + 1, dtype=int)))
        outputs, logs = zip(*self._side_by_side([operands(*part) for part in parts]), strict=True)
        stacks = map(to_host, outputs, itertools.starmap(slice, parts))
        # Each thread's logs are of its own batches. A dispatch of no steps gives those of all.
        logs = logs[0] and self._loop.attempt(*operands(0, 0))[1]
        joined = map_arrays(lambda *stack: np.concatenate(stack), *stacks)
        return Result(stop - start, joined, to_host(logs, None))

    def _thread_count(self, block: Block, steps: int) -> int:
        if steps < 2 or self.step.trains or placement.is_distributed() or current_frame.get():
            return 1
        footprint = self.footprint(data := block.batch(0))
        if footprint is None or self._adds_losses or not self.step.may_reorder():
            return 1
        if (size := footprint.bytes_a_row * length_of(data)) > MOST_BYTES_A_THREADED_STEP:
            return 1
        most = self._most_threads(footprint.loops)
        return max(min(most, steps, size * steps // FEWEST_BYTES_A_THREAD), 1)

    def _most_threads(self, has_scan: bool) -> int:
        # Python may refuse new threads once the main one has ended.
        is_alive = threading.main_thread().is_alive()
        return selection.active().inference_limits(has_scan).threads if is_alive else 1

    def _side_by_side(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        """The results of steps that assign Variables only by adding to them, a thread a call."""
        threads = _threads(len(calls) - 1)
        others = [threads.submit(self._loop.propose, call, {}, True) for call in calls[1:]]
        try:
            first = self._loop.propose(calls[0], {})
        finally:
            for other in others:
                other.exception()  # Waits, so that no step outlives the dispatch.
        results, writes = zip(first, *(other.result() for other in others), strict=True)
        with np.errstate(all="ignore"):
            commit({x: Tensor(np.asarray(sum(own[x].host() for own in writes))) for x in writes[0]})
        return list(results)
