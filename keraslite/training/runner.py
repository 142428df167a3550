"""Running many steps in one dispatch, and finding the step that failed."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend import control_flow, selection, tree
from keraslite.backend.compilation import CheckFailed, jit
from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.rows import Footprint
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import transaction
from keraslite.training import lanes, sharing
from keraslite.training.arrays import is_text
from keraslite.training.batches import Block, map_arrays, signature
from keraslite.training.intake import length_of
from keraslite.training.triples import Triple

# Long enough to hide the cost of a dispatch, short enough for Ctrl-C and the progress bar.
SECONDS_A_DISPATCH = 0.5


def place(data: Any, eager: bool = False) -> Any:
    """A batch of host arrays that nobody will change, as tensors.

    A distribution divides it among the devices, unless it is for an uncompiled step.
    """
    if selection.spread is not None and not eager:
        sharing.require_same(data)
        return sharing.dealt(data, 0, is_share=False)
    return map_arrays(lambda array: array if is_text(array) else Tensor(array), data)


def place_block(block: Block, beforehand: bool) -> None:
    """As `place`. A dispatch moves its own arguments fastest, so moving `beforehand` is rare."""
    if selection.spread is not None:
        if not block.is_share:
            sharing.require_same(map_arrays(lambda x: x[: block.count], block.data))
        block.placed = sharing.dealt(block.data, 1, block.is_share)
    elif beforehand:
        backend = selection.active()
        block.placed = map_arrays(lambda x: Tensor(backend.from_host(x), backend), block.data)
    else:
        block.placed = place(block.data)


def to_host(outputs: Any, index: Any) -> Any:
    """A copy of `tensor[index]` for each tensor among `outputs`."""
    return map_arrays(lambda x: np.array(as_tensor(x).host()[index]) if is_array(x) else x, outputs)


def arguments_of(block: Block, start: int, stop: int) -> tuple[Any, ...]:
    return block.placed, Tensor(np.array(start, np.int32)), Tensor(np.array(stop, np.int32))


class Runner:
    """Runs a model's `step(batch)` over blocks. All state is as of the last step that succeeded.

    `verify(outputs)` runs once a dispatch, before anything is committed, and may
    `checks.require` things.
    """

    _trains = False

    def __init__(
        self,
        model: Any,
        step: Callable[[Triple], Any],
        verify: Callable[[Any], None] = lambda _: None,
    ) -> None:
        self._model, self._step, self._verify = model, step, verify
        self._compiled = jit(self._steps)
        # How many steps take about SECONDS_A_DISPATCH.
        self.stride = 1

    @property
    def compilations(self) -> int:
        return self._compiled.compilations

    def is_eager(self, data: Triple) -> bool:
        """Whether steps on such data run uncompiled. Compiled code cannot take strings."""
        return self._model.run_eagerly or any(map(is_text, tree.flatten(data[0])))

    def output_bytes(self, data: Triple) -> int:
        """The size of one step's outputs, where that is worth counting."""
        return 0

    def footprint(self, data: Triple) -> Footprint | None:
        """`rows.footprint` of the step: None unless batching cannot change its results."""
        if self.is_eager(data):
            return None
        key = self, "rows", signature(data, 1)
        # A layer may read its own metric's running total, whose updates the proof does not see.
        found: Footprint | None = self._model._memo.get(
            key, lambda: None if self._model._holds_metrics() else self._prove_rows_apart(data)
        )
        return found

    def _prove_rows_apart(self, data: Triple) -> Footprint | None:
        return None

    def advance(self, block: Block, start: int, most: int) -> tuple[int, Any]:
        """Run at least one and at most `most` batches from `start`.

        Returns their number, and their outputs stacked on the host.
        """
        if self.is_eager(block.data):
            with transaction():
                outputs = self._eagerly(block, start)
            return 1, to_host(outputs, None)
        count, failed = min(most, self.stride, block.count - start), False
        while True:
            began = time.perf_counter()
            try:
                outputs = self._dispatch(block, start, start + count)
                break
            except CheckFailed as error:
                failure = error
            # Nothing was committed. Close in on the step that fails, which explains itself eagerly.
            if count == 1:
                with Frame():
                    self._eagerly(block, start)
                raise failure
            count, failed = count // 2, True
        pace = SECONDS_A_DISPATCH / max(time.perf_counter() - began, 1e-6)
        self.stride = count if failed else max(1, int(count * pace))
        return count, outputs

    def _dispatch(self, block: Block, start: int, stop: int) -> Any:
        if block.placed is None:
            place_block(block, beforehand=stop < block.count)
        parts = lanes.divided(start, stop, self._lanes(block, stop - start))
        calls = [arguments_of(block, part.start, part.stop) for part in parts]
        if len(calls) == 1:
            return to_host(self._compiled.attempt(*calls[0]), parts[0])
        outputs = lanes.side_by_side(self._compiled, calls)
        return self._joined_lanes(block, list(map(to_host, outputs, parts)))

    def _lanes(self, block: Block, steps: int) -> int:
        """How many threads share these steps of the block."""
        if steps < 2 or selection.spread is not None or current_frame.get() is not None:
            return 1
        footprint = self.footprint(data := block.batch(0).data)
        if (
            footprint is None
            or (size := footprint.bytes_a_row * length_of(data)) > lanes.MOST_BYTES
        ):
            return 1
        most = min(steps, selection.active().lanes(footprint.loops))
        return max(min(most, size * steps // lanes.FEWEST_BYTES), 1)

    def _joined_lanes(self, block: Block, outputs: list[Any]) -> Any:
        return map_arrays(lambda *parts: np.concatenate(parts), *outputs)

    def _steps(self, data: Triple, start: Tensor, stop: Tensor) -> Any:
        outputs = self._loop(self._step, data, start, stop)
        self._verify(outputs)
        return outputs

    def _loop(
        self, step: Callable[[Triple], Any], data: Triple, start: Tensor, stop: Tensor
    ) -> Any:
        def marked(x: Tensor) -> Tensor:
            return Tensor(x.backend.batched(x.raw, self._trains), x.backend) if x.backend else x

        def advance(carry: Any, batch: Triple) -> tuple[Any, Any]:
            return carry, step(map_arrays(marked, batch))

        return control_flow.loop(advance, (), data, start, stop)[1]

    def _eagerly(self, block: Block, index: int) -> Any:
        outputs = self._step(place(block.batch(index).data, eager=True))
        self._verify(outputs)
        return outputs
