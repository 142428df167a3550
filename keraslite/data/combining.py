"""The stages that make one dataset of several."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.data import elements, ordering, specs
from keraslite.data.passes import Order, Pass
from keraslite.data.stage import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    Gather,
    Positions,
    Shuffling,
    Stage,
    as_indices,
    attempt,
    between,
    shortest,
)
from keraslite.data.values import Element


def _would_drift(one: Stage, other: Stage) -> bool:
    """Whether two stages are aligned in their first pass, but would not be in later ones."""
    if not one.changes_order or (other.changes_order and one.cuts == other.cuts):
        return False
    starts = {sum(chosen.start for chosen in x.cuts) for x in (one, other)}
    if len(starts) > 1 or len(one.shufflings) != len(other.shufflings):
        return False
    return all(map(Shuffling.may_match, one.shufflings, other.shufflings))


class Zip(Stage):
    """One element of each source, nested as `structure` says."""

    def __init__(self, sources: Sequence[Stage], structure: tree.Structure) -> None:
        super().__init__(*sources)
        self._structure, self.length = structure, shortest(x.length for x in sources)
        self.is_indexed = all(source.is_indexed for source in sources)
        origins = itertools.zip_longest(*(source.sliced_from for source in sources))
        self.sliced_from = [self._nested(*parts) for parts in origins]
        shuffled = [source for source in sources if source.is_reshuffled]
        self.is_reshuffled = bool(shuffled) and all(x in shuffled or not x.orders for x in sources)
        self.self_zips += len(set(shuffled)) < len(shuffled)
        # These keep their first order, since inputs that lose their labels do more harm.
        self._pinned = [x for x in sources if any(_would_drift(x, other) for other in sources)]

    def _with_passes(self, this_pass: Pass) -> Iterator[tuple[Stage, Pass]]:
        """A source that is given again gets another order and other draws, as MixUp needs."""
        for index, source in enumerate(self.sources):
            repeats = self.sources[:index].count(source)
            own = this_pass.pinned() if source in self._pinned else this_pass
            # Large numbers keep these passes apart from those of `repeat`, and of an inner `zip`.
            yield source, own.branch(repeats * ((1 << 48) + (self.self_zips << 40)))

    def _nested(self, *parts: Element) -> Element:
        return tree.join(self._structure, parts)

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        def own(source: Stage) -> Positions:
            if not isinstance(positions, range):
                return positions
            return source.everything[positions.start : positions.stop : positions.step]

        streams = [x.read(its_pass, own(x)) for x, its_pass in self._with_passes(this_pass)]
        return (attempt(this_pass, self._nested, *parts) for parts in zip(*streams, strict=False))

    def gatherer(self, this_pass: Pass) -> Gather | None:
        gathers = [x for source, own in self._with_passes(this_pass) if (x := source.gatherer(own))]
        if len(gathers) < len(self.sources):
            return None
        return lambda positions: self._nested(*(gather(positions) for gather in gathers))

    def remixed_part(self, chosen: range) -> Stage:
        parts = {x: ordering.part(x, slice(chosen.start, chosen.stop)) for x in self.sources}
        return Zip([parts[source] for source in self.sources], self._structure)

    def spec(self) -> Element:
        return self._nested(*(source.spec() for source in self.sources))


class Concatenate(Stage):
    def __init__(self, first: Stage, second: Stage) -> None:
        super().__init__(first, second)
        lengths = first.length, second.length
        self.length = sum(lengths) if min(lengths) >= 0 else UNKNOWN_CARDINALITY
        if INFINITE_CARDINALITY in lengths:
            self.length = INFINITE_CARDINALITY
        self.is_indexed = first.is_indexed and second.is_indexed

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        first, second = self.sources
        # The second's draws must not depend on whether the first was read or skipped.
        later = this_pass.branch(1)._replace(keys={})
        if self.is_indexed:
            indices = as_indices(positions)
            is_later = indices >= first.length
            streams = (
                first.read(this_pass, indices[~is_later]),
                second.read(later, indices[is_later] - first.length),
            )
            return (next(streams[side]) for side in is_later.tolist())
        return between(itertools.chain(first.stream(this_pass), second.stream(later)), positions)

    def spec(self) -> Element:
        return elements.combined(_common_spec, [source.spec() for source in self.sources])


def _common_spec(pair: Sequence[specs.TensorSpec]) -> specs.TensorSpec:
    first, second = (spec.shape for spec in pair)
    if first is None or second is None or len(first) != len(second):
        return specs.TensorSpec(None, pair[0].dtype)
    sizes = [a if a == b else None for a, b in zip(first, second, strict=True)]
    return specs.TensorSpec(sizes, pair[0].dtype)


class Sample(Stage):
    """Each element comes from a source chosen at random, in proportion to its weight."""

    def __init__(
        self, sources: Sequence[Stage], weights: NDArray[np.float64], seed: int | None, stops: bool
    ) -> None:
        super().__init__(*sources)
        self._weights, self._stops, self._order = weights, stops, Order(seed)
        self.orders += (self._order,)
        pairs = zip(sources, weights, strict=True)
        endless = [source.is_endless for source, weight in pairs if weight]
        if all(endless) if stops else any(endless):
            self.length = INFINITE_CARDINALITY

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        generator = np.random.default_rng(this_pass.key_for(self._order))
        streams, weights = [x.stream(this_pass) for x in self.sources], self._weights.copy()
        while (bounds := weights.cumsum())[-1]:
            chosen = bounds.searchsorted(generator.random() * bounds[-1], "right")
            if taken := list(itertools.islice(streams[chosen], 1)):
                yield taken[0]
            elif self._stops:
                return
            else:
                weights[chosen] = 0
