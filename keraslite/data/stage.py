"""The base of the stages that a dataset is a chain of."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.data.passes import Order, Pass
from keraslite.data.values import Element

INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2
# Stands for the end of a dataset whose length is unknown or infinite.
ENDLESS = sys.maxsize

Indices: TypeAlias = NDArray[np.int64]
# Which elements to read. Only a stage that `is_indexed` gets anything but a range of step 1.
Positions: TypeAlias = range | Indices
# Gives the elements at some positions as one batch.
Gather: TypeAlias = Callable[[Indices], Element]


class Failure:
    """Stands for an element that could not be made, on its way to `ignore_errors`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def attempt(this_pass: Pass, function: Callable[..., Element], *args: Any) -> Element:
    """`function(*args)`. In a tolerant pass, an error or a failed argument gives a Failure."""
    if not this_pass.is_tolerant:
        return function(*args)
    try:
        return next((x for x in args if type(x) is Failure), None) or function(*args)
    except Exception as error:
        return Failure(error)


def as_indices(positions: Positions) -> Indices:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def numbers(positions: Positions) -> Iterable[int]:
    return positions if isinstance(positions, range) else map(int, positions)


def between(stream: Iterable[Element], positions: Positions) -> Iterator[Element]:
    """The elements at `positions`, which is a range, by reading past those before it."""
    assert isinstance(positions, range)
    return itertools.islice(stream, positions.start, positions.stop)


def shortest(lengths: Iterable[int]) -> int:
    """The length of datasets that are read together until one ends."""
    ending = [length for length in lengths if length != INFINITE_CARDINALITY]
    return min(ending, default=INFINITE_CARDINALITY)  # UNKNOWN_CARDINALITY is the least of all.


class Shuffling(NamedTuple):
    """What decides the order that a `shuffle` gives."""

    seed: int
    buffer_size: int
    length: int

    def may_match(self, other: "Shuffling") -> bool:
        """An unknown length may be that of the other."""
        lengths = {x.length for x in (self, other) if x.length >= 0}
        sizes = {min([x.buffer_size, *lengths]) for x in (self, other)}
        return self.seed == other.seed and len(lengths) < 2 and len(sizes) == 1


class Stage:
    """Gives elements, which it takes from its `sources` unless it is the first of the chain."""

    length = UNKNOWN_CARDINALITY
    # Whether any element can be read without those before it. Then the length is known and finite.
    is_indexed = False
    # Whether the order is random, and new in each pass.
    is_reshuffled = False
    # Whether this stage itself opens files or calls a user's code.
    does_work = False

    def __init__(self, *sources: "Stage") -> None:
        self.sources = sources
        # Those of this stage and of all before it.
        self.orders: tuple[Order, ...] = tuple({x: None for s in sources for x in s.orders})
        # Whether a shuffle gives it a new order in each pass. Unlike `is_reshuffled`, this stays
        # true through stages such as `filter`.
        self.changes_order: bool = any(source.changes_order for source in sources)
        # The shuffles so far, and the positions that `take`, `skip` and `shard` have chosen since
        # the first. They tell `zip` which datasets are aligned.
        shuffled = [source for source in sources if source.shufflings]
        self.shufflings: tuple[Shuffling, ...] = shuffled[0].shufflings if shuffled else ()
        self.cuts: tuple[range, ...] = shuffled[0].cuts if shuffled else ()
        # How deeply `zip` has paired a reshuffled dataset with itself on the way here.
        self.self_zips: int = max((source.self_zips for source in sources), default=0)
        # For each source that an element may come from, the arrays and frames whose row it was.
        self.sliced_from: list[Element] = [x for source in sources for x in source.sliced_from]

    @property
    def is_slow(self) -> bool:
        """Whether reading an element takes work that a thread could do in the background."""
        return self.does_work or any(source.is_slow for source in self.sources)

    @property
    def source(self) -> "Stage":
        return self.sources[0]

    @property
    def is_endless(self) -> bool:
        return self.length == INFINITE_CARDINALITY

    @property
    def everything(self) -> range:
        return range(self.length if self.length >= 0 else ENDLESS)

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        """The elements at `positions`, which are among `everything`."""
        return between(self.stream(this_pass), positions)

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        """All the elements. A stage overrides either this or `read`."""
        return self.read(this_pass, self.everything)

    def gatherer(self, this_pass: Pass) -> Gather | None:
        """What reads a whole batch at once, if that is possible without making each element."""
        return None

    def remixed_part(self, chosen: range) -> "Stage | None":
        """The elements at `chosen`, as this stage over parts of its sources, where that differs."""
        return None

    def spec(self) -> Element:
        """A `TensorSpec` for each array of an element."""
        return self.source.spec()

    def first(self) -> Element:
        """The first element, whose reading changes no later pass."""
        for element in self.read(Pass.imposed(0), self.everything[:1]):
            return element
        raise ValueError("The dataset is empty.")


class OneToOne(Stage):
    """A stage with one element for each of its source's."""

    def __init__(self, source: Stage) -> None:
        super().__init__(source)
        self.length, self.is_indexed = source.length, source.is_indexed
        self.is_reshuffled = source.is_reshuffled
