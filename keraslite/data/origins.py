"""The stages that start a chain."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from keraslite.columns import is_frame
from keraslite.data import background, elements, specs
from keraslite.data.passes import Pass
from keraslite.data.stage import Gather, Indices, Positions, Stage, as_indices, attempt, numbers
from keraslite.data.values import Element
from keraslite.training.data.arrays import as_arrays

_END = object()
_ROWS_AT_ONCE = 32


class Rows(Stage):
    """`length` elements, of which `load` gives any as a batch with arrays of its own.

    If that `does_work`, several threads call it at once.
    """

    is_indexed = True

    def __init__(self, length: int, load: Gather, does_work: bool = False) -> None:
        super().__init__()
        self.length, self._load, self.does_work = length, load, does_work

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        calls = (functools.partial(attempt, this_pass, self._one, x) for x in numbers(positions))
        if self.does_work:
            return background.on_all_cores(calls, len(positions))
        return (call() for call in calls) if this_pass.is_tolerant else self._in_bulk(positions)

    def _in_bulk(self, positions: Positions) -> Iterator[Element]:
        for start in range(0, len(positions), _ROWS_AT_ONCE):
            yield from elements.each_row(
                self._load(as_indices(positions[start : start + _ROWS_AT_ONCE]))
            )

    def _one(self, position: int) -> Element:
        return elements.rows_of(self._load(np.array([position])), 0)

    def gatherer(self, this_pass: Pass) -> Gather | None:
        return self._load

    def spec(self) -> Element:
        batch = self._load(np.arange(min(self.length, 1)))
        return specs.without_rows(elements.map_leaves(specs.spec_of, batch))


def sliced(tensors: Any) -> Rows:
    """The rows of arrays, which are not copied until they are read."""
    arrays = _readable(tensors)
    rows = Rows(elements.row_count(arrays), functools.partial(elements.rows_of, arrays))
    rows.sliced_from = [arrays]
    return rows


def _readable(value: Any) -> Element:
    if isinstance(value, tuple):
        return elements.rebuilt(value, list(map(_readable, value)))
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items()}
    if value is None:
        return None
    # Frames, HDF5 datasets and sparse matrices stay as they are stored, as they do in `fit`.
    if is_frame(value) or (getattr(value, "shape", None) and not hasattr(value, "iloc")):
        array = as_arrays(value, "tensors")
    else:
        array = elements.to_array(value)
    return array.astype(object) if array.dtype.kind in "SU" else array


def counted(values: range, dtype: Any) -> Rows:
    def load(positions: Indices) -> Element:
        return (values.start + positions * values.step).astype(dtype)

    return Rows(len(values), load)


class Listed(Stage):
    """Elements that are already made, and may differ in shape."""

    is_indexed = True

    def __init__(self, items: Sequence[Element]) -> None:
        super().__init__()
        self._items, self.length = items, len(items)

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        return (elements.copied(self._items[position]) for position in numbers(positions))

    def spec(self) -> Element:
        return elements.map_leaves(specs.spec_of, self.first())


class Generated(Stage):
    """What an iterable gives. `make` makes it anew for each pass."""

    def __init__(self, make: Callable[[], Iterable[Any]], declared: Element) -> None:
        super().__init__()
        self._make, self._declared, self.does_work = make, declared, True

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        # One context serves the whole pass, since a generator may yield within a `with` block.
        context = copy_context()
        supply = iter(context.run(this_pass.call, self, -1, self._make))
        for position in itertools.count():
            value = attempt(
                this_pass, context.run, this_pass.call, self, position, next, supply, _END
            )
            if value is _END:
                return
            yield attempt(this_pass, self._element, value)

    def _element(self, value: Any) -> Element:
        if self._declared is None:
            return elements.owned(value)
        return specs.conformed(value, self._declared)

    def spec(self) -> Element:
        return self._declared or elements.map_leaves(specs.spec_of, self.first())
