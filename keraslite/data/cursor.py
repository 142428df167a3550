"""A place in a pass over a dataset, for readers such as `fit` that stop and go on."""

import collections
import itertools
from collections.abc import Iterator

from keraslite.data import background
from keraslite.data.passes import Pass
from keraslite.data.stage import Stage
from keraslite.data.values import Element


class Cursor:
    """Reads the `positions` of the pass that `key` decides, or with None those of the next pass.

    A thread loads ahead where that is of use, but a user's generator stays on the user's thread.
    """

    def __init__(self, stage: Stage, key: int | None, positions: range) -> None:
        self.key, self.position = key, positions.start
        this_pass = Pass.following(stage.orders) if key is None else Pass.imposed(key, stage.orders)
        self._stream = stage.read(this_pass, positions)
        if stage.is_indexed and stage.is_slow and not isinstance(stage, background.Prefetch):
            self._stream = background.ahead(self._stream, background.DEFAULT_BUFFER)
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
