"""Writing down what an abstract run computes, so that two runs can be compared."""

import functools
import hashlib
import itertools
import math
from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from keraslite.backend.contract import Array, Spec, expressions
from keraslite.backend.contract.expressions import Expression
from keraslite.backend.contract.sizes import Size
from keraslite.backend.frames import observer

# Where these keep the number of elements, they keep their order too. Ops skip them for one row.
_RESHAPING = ("reshape", "broadcast_to")


class _Value(NamedTuple):
    # The number of a result, or what identifies any other array.
    source: Hashable
    shape: tuple[int, ...]
    dtype: Any


class _Entry(NamedTuple):
    name: Hashable
    operands: list[_Value]
    params: dict[str, Any]
    results: list[_Value]


class Transcript:
    """Each step of a run: its settings, and which earlier results and constants it took."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        # By id. Each array is held beside its value, so that no other can get that id.
        self._values: dict[int, tuple[Array, _Value]] = {}
        self._numbers = itertools.count()
        # The ids of the Variables that were assigned within `adding_up_rows`.
        self.totals: set[int] = set()

    def add(
        self, name: Hashable, operands: Iterable[Array], params: dict[str, Any], specs: list[Spec]
    ) -> None:
        if observer.get() is not None:
            taken = list(map(self._value_of, operands))
            results = [self._register(spec, next(self._numbers)) for spec in specs]
            self._entries.append(_Entry(name, taken, params, results))
        # Of a block that only adds up rows, all that matters is what goes in.
        elif taken := [self._values[id(x)][1] for x in operands if id(x) in self._values]:
            self._entries.append(_Entry(None, taken, {}, []))

    def note_writes(self, variables: Iterable[object]) -> None:
        if observer.get() is None:
            self.totals.update(map(id, variables))

    def uses_totals(self) -> bool:
        """Whether anything rests on a running total, which differs with how rows are batched.

        A step may read its totals for logs that it then drops.
        """
        following: set[Hashable] = set()
        for name, operands, _, results in self._entries:
            if name in self.totals or any(x.source in following for x in operands):
                if not results:
                    return True
                following.update(x.source for x in results)
        return False

    def close(self) -> None:
        """Let go of the run's constants."""
        self._values.clear()

    def _register(self, array: Array, source: Hashable) -> _Value:
        value = _Value(source, array.shape, array.dtype)
        self._values[id(array)] = array, value
        return value

    def _value_of(self, array: Array) -> _Value:
        if id(array) in self._values:
            return self._values[id(array)][1]
        if isinstance(array, Spec):  # A stand-in that no step gave.
            return self._register(array, next(self._numbers))
        content = np.ascontiguousarray(array).view("B").data
        return self._register(array, hashlib.sha256(content).digest())

    def steps(self, **sizes: int) -> list[object]:
        """What to compare: the steps but those that only reshape, with these sizes for symbols."""
        values = {name: expressions.constant(size) for name, size in sizes.items()}

        @functools.cache
        def value_of(size: Expression) -> int | None:
            return expressions.value_of(expressions.substitute(size, values))

        def plain(item: Any) -> Any:
            if isinstance(item, (list, tuple)):
                return [x if type(x) is int else plain(x) for x in item]
            return value_of(item.original) if type(item) is Size else item

        # Results are numbered afresh, since one run may have had more reshapes.
        labels: dict[Hashable, Hashable] = {}
        fresh = itertools.count()

        def label(source: Hashable) -> Hashable:
            if type(source) is int and source not in labels:
                labels[source] = next(fresh)
            return labels.get(source, source)

        steps: list[object] = []
        added_up: set[Hashable] = set()
        for name, operands, params, results in self._entries:
            shapes = [plain(x.shape) for x in operands + results]
            if name is None:
                added_up.update(label(x.source) for x in operands)
            elif name in _RESHAPING and math.prod(shapes[0]) == math.prod(shapes[1]):
                labels[results[0].source] = label(operands[0].source)
            else:
                sources = [(label(x.source), x.dtype) for x in operands + results]
                steps.append((name, sources, shapes, plain(list(params.items()))))
        return [*steps, added_up, self.totals]


current_transcript: ContextVar[Transcript | None] = ContextVar("transcript", default=None)


def transcribed(
    name: Hashable, operands: Iterable[Any], specs: Iterable[Spec] = (), /, **params: Any
) -> list[Spec]:
    """`specs`, which any open transcript notes as the results of a step on these tensors."""
    if (transcript := current_transcript.get()) is None:
        return list(specs)
    fresh = [Spec(*spec) for spec in specs]  # A shape rule may have returned its operand's own.
    transcript.add(name, [x.raw for x in operands], params, fresh)
    return fresh
