"""Running many steps in one dispatch, and finding the step that failed."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keraslite.backend import control_flow, tree
from keraslite.backend.compilation import CheckFailed, jit
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import transaction

# Long enough to hide the cost of a dispatch, short enough for Ctrl-C and the progress bar.
SECONDS_A_DISPATCH = 0.25


class Block(NamedTuple):
    """Batches of one shape, stacked. Rows from `count` on are padding.

    Every block of one batch shape has the same number of rows, so one compilation serves all.
    """

    data: Any
    count: int  # type: ignore[assignment]


class Runner:
    """Runs `step(batch)` over blocks. All state is as of the last step that succeeded.

    `verify(data, start, stop, outputs)` runs once a dispatch and may `checks.require` things.
    """

    def __init__(
        self, step: Callable[[Any], Any], verify: Callable[..., None] | None = None
    ) -> None:
        self._step, self._verify = step, verify
        self._compiled = jit(self._steps)
        self._stride = 1

    def _steps(self, data: Any, start: Tensor, stop: Tensor) -> Any:
        _, outputs = control_flow.loop(
            lambda _, batch: ((), self._step(batch)), (), data, start, stop
        )
        if self._verify is not None:
            self._verify(data, start, stop, outputs)
        return outputs

    def run(
        self, block: Block, eagerly: bool = False, longest: Callable[[], int] | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yield, for each dispatch, its number of steps and their outputs, stacked on the host.

        `longest()` is asked before each dispatch for the most steps that it may take.
        """
        backend = active()
        data = tree.map_structure(
            lambda x: x if x is None else Tensor(backend.from_host(x), backend), block.data
        )
        start, replaying = 0, False
        while start < block.count:
            count = 1 if eagerly or replaying else min(self._stride, block.count - start)
            count = min(count, longest()) if longest else count
            began = time.perf_counter()
            try:
                outputs = self._dispatch(data, start, start + count, eagerly)
            except CheckFailed:
                if count == 1:
                    raise
                # Nothing was committed. Go again a step at a time, up to the one that fails.
                replaying = True
                continue
            self._stride = max(1, int(count * SECONDS_A_DISPATCH / (time.perf_counter() - began)))
            yield count, outputs
            start += count

    def _dispatch(self, data: Any, start: int, stop: int, eagerly: bool) -> Any:
        bounds = as_tensor(start), as_tensor(stop)
        if eagerly:
            with transaction():
                outputs = self._steps(data, *bounds)
        else:
            outputs = (self._compiled if stop - start == 1 else self._compiled.attempt)(
                data, *bounds
            )
        return tree.map_structure(
            lambda x: x.host()[start:stop] if isinstance(x, Tensor) else x, outputs
        )
