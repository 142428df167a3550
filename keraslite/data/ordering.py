"""The stages that choose and reorder the elements of one dataset."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from keraslite.data import elements, passes
from keraslite.data.passes import Order, Pass
from keraslite.data.stage import (
    ENDLESS,
    INFINITE_CARDINALITY,
    Gather,
    Indices,
    OneToOne,
    Positions,
    Shuffling,
    Stage,
    as_indices,
    between,
)
from keraslite.data.values import Element

# The places in a shuffle buffer are drawn this many at a time.
_DRAWS_AT_ONCE = 1024


class Shuffle(OneToOne):
    """Draws each element from a buffer of `size`. An indexed source needs only numbers in it.

    `first` is the order of the first pass, if that is to be a given one.
    """

    def __init__(
        self,
        source: Stage,
        size: int,
        seed: int | None,
        reshuffles: bool = True,
        first: Indices | None = None,
    ) -> None:
        super().__init__(source)
        self._size, self._reshuffles, self._first = size, reshuffles, first
        self._order, self.is_reshuffled = Order(seed), reshuffles and size > 1
        self.orders += (self._order,)
        self.shufflings += (Shuffling(self._order.seed, size, self.length),)
        self.changes_order = reshuffles
        self._permutation = functools.lru_cache(2)(
            functools.partial(_buffered_order, self.length, size)
        )

    def _own(self, this_pass: Pass) -> Pass:
        return this_pass if self._reshuffles else this_pass.pinned()

    def _sources_of(self, this_pass: Pass) -> Indices:
        if self._first is not None and not this_pass.order:
            return self._first
        return self._permutation(this_pass.key_for(self._order))

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        own = self._own(this_pass)
        if self.is_indexed:
            return self.source.read(own, self._sources_of(own)[as_indices(positions)])
        return between(self._buffered(own), positions)

    def _buffered(self, this_pass: Pass) -> Iterator[Element]:
        generator = np.random.default_rng(this_pass.key_for(self._order))
        supply = self.source.stream(this_pass)
        buffer = list(itertools.islice(supply, self._size))
        used = _DRAWS_AT_ONCE
        while used == _DRAWS_AT_ONCE:
            state, used = generator.bit_generator.state, 0
            places = generator.integers(self._size, size=_DRAWS_AT_ONCE)
            for place, element in zip(places, supply, strict=False):
                drawn, buffer[place], used = buffer[place], element, used + 1
                yield drawn
        # Take back the unused draws, so that one seed gives this order to an indexed source too.
        generator.bit_generator.state = state
        generator.integers(self._size, size=used)
        yield from map(buffer.__getitem__, generator.permutation(len(buffer)))

    def gatherer(self, this_pass: Pass) -> Gather | None:
        own = self._own(this_pass)
        if not self.is_indexed or (gather := self.source.gatherer(own)) is None:
            return None
        order = self._sources_of(own)
        return lambda positions: gather(order[positions])


def _buffered_order(length: int, size: int, key: int) -> Indices:
    """The order in which a buffer of `size` gives `length` elements."""
    generator = np.random.default_rng(key)
    if size >= length:
        return generator.permutation(length)
    # Each step empties one place in the buffer and refills it. The last steps empty every place.
    places = np.append(generator.integers(size, size=length - size), generator.permutation(size))
    steps = np.argsort(places, kind="stable")
    # A step takes what the step before it at that place put there, or else the first filling.
    is_first = np.diff(places[steps], prepend=-1) != 0
    order = np.empty(length, np.int64)
    order[steps] = np.where(is_first, places[steps], np.roll(steps, 1) + size)
    return order


class Part(Stage):
    """The elements at the positions `chosen`.

    Those of a finite dataset are chosen from its first order, so that `take` and `skip` split it
    for good. If it is reshuffled in each pass, so is the part, within itself.
    """

    def __init__(self, source: Stage, chosen: slice) -> None:
        super().__init__(source)
        self._chosen, self.is_indexed = source.everything[chosen], source.is_indexed
        self._is_pinned = not source.is_endless
        self.is_reshuffled = source.is_indexed and source.is_reshuffled
        if self._is_pinned and source.shufflings:
            self.cuts += (self._chosen,)
            self.changes_order = self.is_reshuffled
        is_counted = source.length >= 0 or not (self._is_pinned or chosen.stop is None)
        self.length = len(self._chosen) if is_counted or not self._chosen else source.length

    def _own(self, this_pass: Pass) -> Pass:
        return this_pass.pinned() if self._is_pinned else this_pass

    def _sources_of(self, this_pass: Pass) -> Positions:
        if not (self.is_reshuffled and this_pass.order):
            return self._chosen
        key = passes.mixed(this_pass.key_for(self.orders[-1]), self._chosen.start)
        return np.random.default_rng(key).permutation(as_indices(self._chosen))

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        own, wanted = self._own(this_pass), _picked(self._sources_of(this_pass), positions)
        if self.is_indexed or not isinstance(wanted, range):
            return self.source.read(own, wanted)
        span = self.source.everything[wanted.start : wanted.stop]
        return itertools.islice(self.source.read(own, span), 0, None, wanted.step)

    def gatherer(self, this_pass: Pass) -> Gather | None:
        if (gather := self.source.gatherer(self._own(this_pass))) is None:
            return None
        chosen = self._sources_of(this_pass)
        return lambda positions: gather(as_indices(_picked(chosen, positions)))


def part(source: Stage, chosen: slice) -> Stage:
    """`Part`, taken before `batch` and `zip`, so that examples move between batches and pairs."""
    positions = source.everything[chosen]
    may_remix = source.is_indexed and source.is_reshuffled and positions.step == 1
    if may_remix and positions and (remixed := source.remixed_part(positions)):
        return remixed
    if source.self_zips and not source.is_endless and positions and (chosen.start or chosen.step):
        raise ValueError(
            "This dataset pairs a shuffled one with itself, so its parts would share examples. "
            "Use `skip` and `shard` before `zip`."
        )
    return Part(source, chosen)


def _picked(chosen: Positions, positions: Positions) -> Positions:
    if isinstance(positions, range):
        return chosen[positions.start : positions.stop : positions.step]
    if isinstance(chosen, range):
        return chosen.start + positions * chosen.step
    return chosen[positions]


class Repeat(Stage):
    """`count` passes over the source, or passes without end if `count` is None."""

    def __init__(self, source: Stage, count: int | None) -> None:
        super().__init__(source)
        self._count = ENDLESS if count is None else count
        if count == 0 or source.length == 0:
            self.length = 0
        elif count is None:
            self.length = INFINITE_CARDINALITY
        else:
            self.length = source.length * (count if source.length > 0 else 1)

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        if (length := self.source.length) <= 0:
            yield from between(self._rounds(this_pass), positions)
            return
        assert isinstance(positions, range)
        for number in range(positions.start // length, -(-positions.stop // length)):
            start, stop = positions.start - number * length, positions.stop - number * length
            part = self.source.everything[max(start, 0) : stop]
            yield from self.source.read(this_pass.branch(number), part)

    def _rounds(self, this_pass: Pass) -> Iterator[Element]:
        for number in range(self._count):
            is_empty = True
            for element in self.source.stream(this_pass.branch(number)):
                is_empty = False
                yield element
            if is_empty:
                return

    def gatherer(self, this_pass: Pass) -> Gather | None:
        length = self.source.length
        of_round: Any = functools.lru_cache(2)(lambda n: self.source.gatherer(this_pass.branch(n)))
        if length <= 0 or of_round(0) is None:
            return None

        def gather(positions: Indices) -> Element:
            # The positions ascend, since this stage is not indexed.
            rounds, places = np.divmod(positions, length)
            touched = range(rounds[0], rounds[-1] + 1)
            return elements.joined([of_round(n)(places[rounds == n]) for n in touched])

        return gather
