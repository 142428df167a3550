"""The stages that call a user's function on each element."""

import collections
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any

import numpy as np

from keraslite.backend import seeds
from keraslite.data import background, elements, passes, specs
from keraslite.data.binding import bound
from keraslite.data.passes import Order, Pass
from keraslite.data.stage import Failure, OneToOne, Positions, Stage, attempt, numbers
from keraslite.data.values import Element, for_users
from keraslite.prefetching.turns import Turns

_ONE_ARRAY: tuple[set[type], ...] = (set(), {int}, {float}, {bool}, {str}, {bytes})


class Calling(Stage):
    """A stage that holds such a function."""

    def _hold(self, function: Callable[..., Any], name: str) -> None:
        if not callable(function):
            raise TypeError(f"`{name}` must be a function; received {function!r:.80}.")
        self._function, self.does_work = bound(function), True

    def _call(self, this_pass: Pass, position: int, element: Element) -> Any:
        """The function's result. The items of a plain tuple are its several arguments."""
        element = elements.map_leaves(for_users, element)
        args = element if type(element) is tuple else (element,)
        try:
            return copy_context().run(this_pass.call, self, position, self._function, *args)
        except StopIteration as error:  # Passed on, it would silently end the dataset.
            raise RuntimeError(f"{self._function!r} raised StopIteration.") from error


def _as_element(result: Any) -> Element:
    """A list is several results, as in `tf.data`. Plain ids or words are one array."""
    if isinstance(result, list) and set(map(type, result)) not in _ONE_ARRAY:
        result = tuple(result)
    return elements.owned(result)


class _Call:
    """One call of a function, which `Turns` makes as it loads a batch, and may make again."""

    def __init__(self, function: Callable[[int, Element], Any], element: Element) -> None:
        self._function, self._element = function, element

    def __getitem__(self, position: int) -> Any:
        return self._function(position, elements.copied(self._element))  # It may edit its argument.


class Map(Calling, OneToOne):
    def __init__(self, source: Stage, function: Callable[..., Any], threads: int) -> None:
        super().__init__(source)
        self._hold(function, "map_func")
        self._threads = threads

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        pairs = zip(numbers(positions), self.source.read(this_pass, positions), strict=False)
        turns = Turns()

        def guarded(position: int, element: Element) -> Element:
            call = _Call(functools.partial(self._call, this_pass), element)
            return turns.confirmed(call, turns.load(call, position, _as_element), _as_element)

        def mapped(position: int, element: Element, is_alone: bool = False) -> Element:
            function = functools.partial(self._mapped, this_pass) if is_alone else guarded
            return attempt(this_pass, function, position, element)

        calls = (functools.partial(mapped, *pair) for pair in pairs)
        return background.in_parallel(calls, self._threads)

    def remixed_part(self, chosen: range) -> Stage | None:
        part = self.source.remixed_part(chosen)
        return part and Map(part, self._function, self._threads)

    def _mapped(self, this_pass: Pass, position: int, element: Element) -> Element:
        return _as_element(self._call(this_pass, position, element))

    def spec(self) -> Element:
        """That of the first result, in which a size varies if it is one that varies before."""
        given = self.source.first()
        pairs = zip(elements.leaves_of(self.source.spec()), elements.leaves_of(given), strict=True)
        varying = {
            (axis, size)
            for spec, leaf in pairs
            for axis, size in enumerate(getattr(leaf, "shape", ()))
            if spec.shape is None or spec.shape[axis] is None
        }

        def loosened(leaf: Any) -> specs.TensorSpec:
            spec = specs.spec_of(leaf)
            sizes = [None if pair in varying else pair[1] for pair in enumerate(spec.shape)]
            return specs.TensorSpec(sizes, spec.dtype)

        return elements.map_leaves(loosened, self._mapped(Pass.imposed(0), 0, given))


class Filter(Calling):
    """The elements that pass a test. If it `stops`, only those before the first that does not."""

    def __init__(self, source: Stage, predicate: Callable[..., Any], stops: bool = False) -> None:
        super().__init__(source)
        self._hold(predicate, "predicate")
        self._stops = stops

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        for position, element in enumerate(self.source.stream(this_pass)):
            if verdict := attempt(this_pass, self._passes, this_pass, position, element):
                yield verdict if type(verdict) is Failure else element
            elif self._stops:
                return

    def _passes(self, this_pass: Pass, position: int, element: Element) -> bool:
        verdict = np.asarray(self._call(this_pass, position, element))
        if verdict.size != 1 or verdict.dtype.kind not in "biu":
            raise ValueError(
                f"`predicate` must return one boolean, but returned {verdict!r:.60}. To choose "
                "single examples, use it before `batch` or after `unbatch`."
            )
        return bool(verdict)


class Interleave(Calling):
    """Takes `block` elements in turn from each of `cycle` datasets, which the function makes."""

    def __init__(
        self, source: Stage, function: Callable[..., Any], cycle: int, block: int, parallel: bool
    ) -> None:
        super().__init__(source)
        self._hold(function, "map_func")
        self._cycle, self._block, self._parallel = cycle, block, parallel
        self._order = Order(None)
        self.orders += (self._order,)

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        unopened = itertools.starmap(
            functools.partial(self._inner, this_pass), enumerate(self.source.stream(this_pass))
        )
        slots = collections.deque[Iterator[Element] | None]([None] * self._cycle)
        while slots:
            if (inner := slots.popleft() or next(unopened, None)) is not None:
                count = 0
                for element in itertools.islice(inner, self._block):
                    count += 1
                    yield element
                slots.append(inner if count == self._block else None)

    def _inner(self, this_pass: Pass, position: int, element: Element) -> Iterator[Element]:
        key = passes.mixed(this_pass.key_for(self._order), position)
        stage = attempt(this_pass, self._inner_stage, this_pass, key, position, element)
        if type(stage) is Failure:
            return iter([stage])
        draws = passes.mixed(this_pass.draws, position)
        stream: Iterator[Element] = stage.stream(
            this_pass._replace(order=key, draws=draws, keys={})
        )
        is_ahead = self._parallel and stage.is_slow
        return background.ahead(stream, 2 * self._block) if is_ahead else stream

    def _inner_stage(self, this_pass: Pass, key: int, position: int, element: Element) -> Stage:
        with seeds.following(key):  # Another thread may be taking seeds from the global sequence.
            dataset = self._call(this_pass, position, element)
        if not isinstance(stage := getattr(dataset, "_keras_stage", None), Stage):
            raise TypeError(f"`map_func` must return a Dataset, but returned {dataset!r:.80}.")
        return stage

    def spec(self) -> Element:
        return self._inner_stage(Pass.imposed(0), 0, 0, self.source.first()).spec()


class IgnoreErrors(Stage):
    def __init__(self, source: Stage, warns: bool) -> None:
        super().__init__(source)
        self._warns = warns

    def stream(self, this_pass: Pass) -> Iterator[Element]:
        count, error = 0, None
        for element in self.source.stream(this_pass._replace(is_tolerant=True)):
            if type(element) is not Failure:
                count += 1
                yield element
                continue
            error = element.error
            if self._warns:
                warnings.warn(f"An element of the dataset was left out: {error!r}", stacklevel=2)
        if error is not None and not count:
            warnings.warn(f"Every element of the dataset failed: {error!r}", stacklevel=2)

    def spec(self) -> Element:
        try:
            return self.source.spec()
        except Exception:  # The first element may be one of those that fail.
            return elements.map_leaves(specs.spec_of, self.first())
