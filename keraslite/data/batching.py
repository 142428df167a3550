"""The stages that group elements, and those that cut groups up again."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keraslite.data import background, elements, ordering, specs
from keraslite.data.passes import Pass
from keraslite.data.stage import (
    INFINITE_CARDINALITY,
    Failure,
    Gather,
    Positions,
    Stage,
    as_indices,
    attempt,
    numbers,
)
from keraslite.data.values import Element

# The most files that one thread reads for a batch.
_PIECE_SIZE = 32


class Batch(Stage):
    """`padding` holds the `padded_shapes` and `padding_values` of `padded_batch`."""

    def __init__(
        self, source: Stage, size: int, drops: bool, padding: tuple[Any, Any] | None = None
    ) -> None:
        super().__init__(source)
        self.size, self.drops, self.padding = size, drops, padding
        self.is_indexed, self.is_reshuffled = source.is_indexed, source.is_reshuffled
        rounded_up = source.length + (0 if drops else size - 1)
        self.length = source.length if source.length < 0 else rounded_up // size

    def _members(self, position: int) -> range:
        return self.source.everything[position * self.size : (position + 1) * self.size]

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        is_plain = self.padding is None and not this_pass.is_tolerant
        if is_plain and (gather := self.source.gatherer(this_pass)):
            if self.is_slow:
                return self._loaded(gather, positions)
            return (gather(as_indices(self._members(number))) for number in numbers(positions))
        return self._grouped(this_pass, positions)

    def _loaded(self, gather: Gather, positions: Positions) -> Iterator[Element]:
        """Threads load pieces of the next batches, and do not wait for each other between two."""

        def pieces(position: int) -> list[range]:
            members = self._members(position)
            return [members[start:][:_PIECE_SIZE] for start in range(0, len(members), _PIECE_SIZE)]

        wanted = itertools.chain.from_iterable(map(pieces, numbers(positions)))
        calls = (functools.partial(gather, as_indices(piece)) for piece in wanted)
        loaded = background.on_all_cores(calls, len(positions) * len(pieces(0)))
        for position in numbers(positions):
            yield elements.joined([next(loaded) for _ in pieces(position)])

    def _grouped(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        wanted: Positions
        if isinstance(positions, range) and positions.step == 1:
            wanted = self.source.everything[
                positions.start * self.size : positions.stop * self.size
            ]
        else:
            wanted = (as_indices(positions)[:, None] * self.size + np.arange(self.size)).ravel()
            wanted = wanted[wanted < self.source.length]
        supply = self.source.read(this_pass, wanted)
        for position in numbers(positions):
            members = list(itertools.islice(supply, len(self._members(position))))
            if not members or (self.drops and len(members) < self.size):
                return
            if this_pass.is_tolerant and not self.drops:  # The good members are not lost.
                members = [x for x in members if type(x) is not Failure] or members
            yield attempt(this_pass, self._joined, *members)

    def remixed_part(self, chosen: range) -> Stage:
        examples = ordering.part(
            self.source, slice(chosen.start * self.size, chosen.stop * self.size)
        )
        return Batch(examples, self.size, self.drops, self.padding)

    def _joined(self, *members: Element) -> Element:
        if self.padding is None:
            return elements.combined(elements.stacked, members)
        return elements.combined(elements.padded, members, *self.padding)

    def spec(self) -> Element:
        spec = self.source.spec()
        if self.padding is not None:
            spec = elements.combined(_padded_spec, [spec], self.padding[0])
        return specs.with_rows(spec, self.size if self.drops else None)


def _padded_spec(given: Sequence[specs.TensorSpec], wanted: Any) -> specs.TensorSpec:
    (spec,) = given
    if wanted is None:
        return specs.TensorSpec(spec.shape and [None] * len(spec.shape), spec.dtype)
    sizes = np.array(wanted, object, ndmin=1).tolist()
    return specs.TensorSpec([None if size == -1 else size for size in sizes], spec.dtype)


class Unbatch(Stage):
    def __init__(self, source: Stage) -> None:
        super().__init__(source)
        if source.is_endless:
            self.length = INFINITE_CARDINALITY
        elif isinstance(source, Batch) and source.length >= 0:
            self.length = len(source.source.everything[: source.length * source.size])

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        for batch in self.source.stream(this_pass):
            count = attempt(this_pass, elements.row_count, batch)
            if type(count) is Failure:
                yield count
            else:
                yield from elements.each_row(batch)

    def spec(self) -> Element:
        return specs.without_rows(self.source.spec())


class Rebatch(Stage):
    """Batches whose sizes cycle through `sizes`, cut from the source's batches."""

    def __init__(self, source: Stage, sizes: Sequence[int], drops: bool) -> None:
        super().__init__(source)
        self._sizes, self._drops = sizes, drops
        if len(sizes) == 1:
            self.length = Batch(Unbatch(source), sizes[0], drops).length

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        sizes, pieces = itertools.cycle(self._sizes), []
        missing = next(sizes)
        for batch in self.source.stream(this_pass):
            if type(batch) is Failure:
                yield batch
                continue
            start, count = 0, elements.row_count(batch)
            while start < count:
                stop = min(start + missing, count)
                pieces.append(elements.rows_of(batch, slice(start, stop)))
                start, missing = stop, missing - (stop - start)
                if not missing:
                    yield elements.joined(pieces)
                    pieces, missing = [], next(sizes)
        if pieces and not self._drops:
            yield elements.joined(pieces)

    def spec(self) -> Element:
        rows = self._sizes[0] if self._drops and len(set(self._sizes)) == 1 else None
        return specs.with_rows(specs.without_rows(self.source.spec()), rows)


class Window(Stage):
    """Sliding windows. `as_dataset` makes a dataset of one array's values in a window."""

    def __init__(
        self,
        source: Stage,
        size: int,
        shift: int,
        stride: int,
        drops: bool,
        as_dataset: Callable[[Sequence[Any]], Element],
    ) -> None:
        super().__init__(source)
        self._span, self._shift, self._stride = (size - 1) * stride + 1, shift, stride
        self._drops, self._as_dataset = drops, as_dataset
        starts = range(0, source.length - (self._span - 1) * drops, shift)
        self.length = source.length if source.length < 0 else len(starts)

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        supply = self.source.stream(this_pass)
        held = list(itertools.islice(supply, self._span))
        while len(held) >= (self._span if self._drops else 1):
            yield attempt(this_pass, self._window, *held[:: self._stride])
            collections.deque(itertools.islice(supply, max(self._shift - len(held), 0)), 0)
            held = held[self._shift :]
            held += itertools.islice(supply, self._span - len(held))

    def _window(self, *members: Element) -> Element:
        return elements.combined(self._as_dataset, members)
