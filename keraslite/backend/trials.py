"""Running a function on sizes that are not known at all, as when a model is being built.

Sizes that meet are assumed to fit. If Python never looks at a size, one run holds for every size.
Otherwise plain integers may depend on the example that it saw, so the function runs again with
other examples, and only the sizes on which all of those runs agree count as known.
"""

import contextvars
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from keraslite.backend import tree
from keraslite.backend.contract import expressions as algebra
from keraslite.backend.contract.expressions import Expression
from keraslite.backend.contract.sizes import Scope, Size
from keraslite.backend.frames import Frame, Mode, current_frame, mode, observer
from keraslite.backend.leftovers import Attributes
from keraslite.backend.tensor import TracingError
from keraslite.backend.watching import Watched

R = TypeVar("R")
# The example for all symbols, and the symbols that have another.
Examples: TypeAlias = tuple[int, dict[str, int]]
# The symbols that Python looked at in one run, with their examples.
Seen: TypeAlias = frozenset[tuple[str, int]]

# Even and odd, tiny and large, so that a size made from one by any usual rule varies among them.
# An example that the function refuses, such as one past the end of a table, is passed over.
# Two are long, which shows the sizes that stop growing, as `min(n, 100)` does.
LONG_EXAMPLES = (960, 1920)
EXAMPLES = (12, 1, 7, *LONG_EXAMPLES)
# Tried until two examples have run, for code that needs its size to be a multiple of something.
MORE_EXAMPLES = (2, 3, 4, 5, 8, 10, 16, 32, 64, 224, 448, 1800, 3600, 3840)
# Python may loop over an example, or allocate its square.
LARGEST_EXAMPLE = 5000
# Code that refuses all of those is meant for longer inputs, such as a few seconds of sound.
LARGEST_DEMANDED_EXAMPLE = 1 << 20
MOST_TRIALS = 64

current_trial: contextvars.ContextVar["Trial | None"] = contextvars.ContextVar(
    "trial", default=None
)


class _Reached(BaseException):
    """Ends a trial at the first layer that it would build. No `except Exception` stops it."""

    def __init__(self, shapes: object) -> None:
        self.shapes = shapes


class Trial(Scope):
    """One run. A symbol that Python looks at keeps its example's value from then on."""

    def __init__(self, search: "Search[Any]", example: int, own: dict[str, int], goal: object):
        super().__init__()
        self._search, self._example, self._own_examples = search, example, own
        # If this run is only to find the shapes that reach an unbuilt layer, that layer.
        self._goal = goal
        self.attributes = Attributes(search.owners())
        # The examples that Python saw, and others that might take it down another path.
        self.seen: dict[str, int] = {}
        self.hints: list[dict[str, int]] = []
        # The examples that a check may be waiting for, which are tried only if no other runs.
        self.demands: list[int] = []
        # Symbols that may stand for more than one size, so that what fits one settles nothing.
        self.ambiguous: set[str] = set()
        # The bindings that hold whatever the examples are.
        self._refinements: dict[str, Expression] = {}
        self._caps: dict[str, Expression] = {}
        self._zeros: list[Expression] = []
        self._naturals: list[Expression] = []
        self._is_open = True

    def close(self) -> None:
        self.attributes.forget(self)
        self._is_open, self.bindings = False, self._refinements

    def unknown(self, ambiguous: bool = False, cap: int | None = None) -> int:
        """A new symbol. `cap` is its value for all long enough inputs, if it has one."""
        name = f"n{len(self.examples)}"
        if ambiguous:
            self.ambiguous.add(name)
        example = self._own_examples.get(name, self._example)
        if cap is not None:
            self._caps[name] = algebra.constant(cap)
            example = cap if cap and example in LONG_EXAMPLES else example
        return self.symbol(name, example)

    @property
    def shortest_seen(self) -> float:
        """The least example that Python saw. One at its cap stands for inputs of any length."""
        uncapped = (
            n for name, n in self.seen.items() if self._caps.get(name) != algebra.constant(n)
        )
        return min(uncapped, default=math.inf)

    def certain(self, size: Size) -> int | None:
        return algebra.value_of(algebra.substitute(size.original, self._refinements))

    def cap(self, size: Size) -> int | None:
        expression = algebra.substitute(size.original, self._caps | self._refinements)
        long = {
            name: algebra.add(algebra.symbol(f"{name}_excess"), algebra.constant(2**31))
            for name in algebra.names_in(expression)
        }
        return algebra.value_of(algebra.substitute(expression, long))

    def show(self, size: Size) -> str:
        return str(self.certain(size))

    def look(self, expression: Expression) -> int:
        if not self._is_open:
            raise TypeError(
                "This size was unknown (None) when the model was built, and has no value now. "
                "Read sizes from the inputs in each call."
            )
        if mode() is not Mode.ABSTRACT:
            raise ValueError(
                "A weight cannot depend on a size that is unknown (None). Give the Input that size."
            )
        for name in algebra.names_in(expression):
            self.seen[name] = self.examples[name]
            self.bindings[name] = algebra.constant(self.examples[name])
        return super().look(expression)

    def compare(self, difference: Expression) -> int:
        self._hint_around(difference)
        return self.look(difference)

    def _hint_around(self, difference: Expression) -> None:
        """Suggest the examples at which a comparison with an integer changes its answer."""
        match algebra.sole_factor(difference):
            case algebra.Factor("symbol", name), scale, offset:
                root = -offset // scale
                near = (n for n in (root, root + 1, root - 1) if 1 <= n <= LARGEST_EXAMPLE)
                self.hints += [{name: n} for n in near]
                self.demands += [root + 1, root, 2 * root]
        for factor in algebra.factors(difference):
            if factor.kind == "floordiv" and (divisor := algebra.value_of(factor.operands[1])):
                self.demands += [divisor, 2 * divisor]

    def assume_not_negative(self, size: Size) -> bool:
        self._naturals.append(size.expression)
        return True

    def assume_equal(self, a: Size, b: int, broadcasting: bool) -> bool:
        left, right = a.expression, a.beside(b)
        difference = algebra.without_common_symbols(algebra.subtract(left, right))
        if algebra.value_of(difference) is not None:
            self._hint_around(algebra.subtract(a.original, right))
            return False
        if not broadcasting:
            self._zeros.append(difference)
            if possible := _can_be_zero(difference):
                self._refine(self._solution(difference) or self._multiples(difference))
            return possible
        first, second = algebra.name_of(left), algebra.name_of(right)
        if first and second:
            self.ambiguous |= {first, second}
            self._refine({max(first, second): algebra.symbol(min(first, second))})
            return True
        excesses = [algebra.subtract(side, algebra.constant(1)) for side in (left, right)]
        self._zeros.append(algebra.multiply(difference, algebra.multiply(*excesses)))
        return any(map(_can_be_zero, (difference, *excesses)))

    def _refine(self, values: dict[str, Expression]) -> None:
        self._refinements |= values
        self.bindings |= values

    def _solution(self, zero: Expression) -> dict[str, Expression]:
        """A symbol in terms of the others, if the equation `zero == 0` gives one."""
        for monomial, scale in reversed(zero):
            name = monomial[0].name if len(monomial) == 1 else ""
            rest = algebra.subtract(zero, ((monomial, scale),))
            is_free = name and name not in self.ambiguous | algebra.names_in(rest)
            if is_free and not any(c % scale for _, c in rest):
                return {name: algebra.floor_divide(rest, algebra.constant(-scale))}
        return {}

    def _multiples(self, zero: Expression) -> dict[str, Expression]:
        """Symbols as multiples, if the equation is like `n == n // 4 * 4`."""
        bare = {factor.name for factor in algebra.factors(zero)}
        divisors = {
            name: divisor
            for factor in algebra.factors(zero)
            if factor.kind == "floordiv"
            and (name := algebra.name_of(factor.operands[0]) or "?") in bare
            and (divisor := algebra.value_of(factor.operands[1]))
        }
        values = {n: algebra.scaled(algebra.symbol(f"{n}_{by}"), by) for n, by in divisors.items()}
        if algebra.substitute(zero, values) != algebra.ZERO:
            return {}
        for name, by in divisors.items():
            part = f"{name}_{by}"
            self.examples[part] = self._own_examples.get(part, -(-self.examples[name] // by))
        return values

    def check_examples(self) -> None:
        """Refuse examples that break what was assumed before Python looked at them."""
        if not self.looked:
            return
        zeros, naturals = (
            [algebra.substitute(assumed, self.bindings) for assumed in kind]
            for kind in (self._zeros, self._naturals)
        )
        if not all(map(_can_be_zero, zeros)) or any(algebra.bounds(n)[1] < 0 for n in naturals):
            raise ValueError("The sizes of the tensors do not fit each other.")

    def shapes_for(self, layer: object, shapes: Any) -> tuple[Any, Any]:
        """`shapes`, which have reached an unbuilt layer: for all inputs, and for long ones.

        Each has None for the sizes that may vary.
        """
        certain, at_caps = without_symbols(shapes), capped(shapes)
        if self._goal is not None:
            raise _Reached((certain, at_caps) if layer is self._goal else None)
        if not self.looked:
            return certain, at_caps
        found = self._search.shapes_that_reach(layer)
        structure = tree.split(certain)[1]

        def common(options: list[Any]) -> Any:
            rows = [row for row, nesting in map(tree.split, options) if nesting == structure]
            return tree.join(structure, agreed(*rows)) if rows else None

        certain = common([certain, *(first for first, _ in found.results)])
        long = [second for _, second in found.for_long_inputs]
        return certain, (len(found.results) > 1 and common(long)) or certain


def _can_be_zero(expression: Expression) -> bool:
    low, high = algebra.bounds(expression)
    step = math.gcd(*(c for monomial, c in expression if monomial)) or 1
    return low <= 0 <= high and not any(c % step for _, c in expression)


def without_symbols(nested: Any) -> Any:
    """`nested` with None for each symbolic size that is not certain."""
    return tree.map_structure(lambda x: x.scope.certain(x) if type(x) is Size else x, nested)


def capped(nested: Any) -> Any:
    """`nested` with the cap of each symbolic size, or None for one that has no cap."""
    return tree.map_structure(lambda x: x.scope.cap(x) if type(x) is Size else x, nested)


def agreed(first: Sequence[Any], *others: Sequence[Any]) -> tuple[Any, ...]:
    """The sizes that are the same in all the shapes, and None for the rest."""
    return tuple(
        None if isinstance(size, int) and any(size != other for other in rest) else size
        for size, *rest in zip(first, *others, strict=True)
    )


class Findings(NamedTuple, Generic[R]):
    """What a function gave in the trials that ran."""

    results: list[R]
    # The results for the longest examples. What these agree on is taken to hold for long inputs.
    for_long_inputs: list[R]
    # The examples that no other could replace.
    unvaried: set[int]
    # Whether Python looked at a size, so that the results are only known to hold for the examples.
    rest_on_examples: bool


def _findings(runs: dict[Seen, tuple[float, R]]) -> Findings[R]:
    lengths = sorted({length for length, _ in runs.values()}, reverse=True)
    # It takes two lengths to tell a size that has stopped growing, unless a cap is known already.
    long = lengths[:1] if math.inf in lengths else lengths[:2]
    return Findings(
        [result for _, result in runs.values()],
        [result for length, result in runs.values() if length in long],
        {example for _, example in frozenset.intersection(*runs)} if runs else set(),
        any(runs),
    )


class Search(Generic[R]):
    """Runs `run(trial)` abstractly, for as many examples as Python's looks make necessary.

    `owners()` are the objects on which it may store things. `likely` are further examples.
    """

    def __init__(
        self,
        run: Callable[[Trial], R],
        owners: Callable[[], Iterable[Watched]],
        likely: Iterable[int],
    ) -> None:
        self._run, self.owners = run, owners
        self._likely = sorted(n for n in set(likely) if 1 < n <= LARGEST_EXAMPLE)
        # A trial may start in the middle of another, and must find things as that one did.
        self._context = contextvars.copy_context()

    def findings(self) -> Findings[R]:
        """The result for each example that runs. If none does, the first one's error is raised."""
        results, failures = self._explore(None)
        if not results:
            raise failures[0]
        return _findings(results)

    def shapes_that_reach(self, layer: object) -> Findings[Any]:
        """For each example that gets as far as building `layer`, the shapes that it would give."""
        return _findings(self._explore(layer)[0])

    def _explore(self, goal: object) -> tuple[dict[Seen, tuple[float, Any]], list[Exception]]:
        plans: list[Examples] = [(example, {}) for example in EXAMPLES]
        spares = iter(MORE_EXAMPLES)
        demands: list[int] = []
        results: dict[Seen, tuple[float, Any]] = {}
        failures: list[Exception] = []
        for done, (example, own) in enumerate(itertools.islice(plans, MOST_TRIALS), start=1):
            trial = Trial(self, example, own, goal)
            try:
                found = self._context.copy().run(self._attempt, trial, goal)
            except Exception as error:
                failures.append(_explained(error, trial))
                demands += [n for n in trial.demands if 1 < n <= LARGEST_DEMANDED_EXAMPLE]
                if isinstance(error, TracingError) and done == 1:
                    break
            else:
                if found and not results and done > 1:
                    # The first examples failed. These have run, so try others that are near them.
                    plans[done:done] = [x for x in _variations(trial.seen, own) if x not in plans]
                if found:
                    results[frozenset(trial.seen.items())] = trial.shortest_seen, found[0]
            if not trial.looked:
                break
            for hint in trial.hints + _unequal(sorted(trial.seen)):
                if (plan := (EXAMPLES[0], own | hint)) not in plans:
                    plans.append(plan)
            if done == len(EXAMPLES) and not results:
                plans[done:done] = [(size, {}) for size in self._likely]
            if done == len(plans) and len(results) < 2:
                untried = (n for n in demands if (n, {}) not in plans)
                more = itertools.islice(itertools.chain(spares, untried), 1)
                plans += [(spare, {}) for spare in more]
        return results, failures

    def _attempt(self, trial: Trial, goal: object) -> list[Any]:
        current_trial.set(trial)
        current_frame.set(None)
        observer.set(None)
        with trial, Frame(Mode.ABSTRACT):
            try:
                result = self._run(trial)
                found: list[object] = [result] if goal is None else []
            except _Reached as reached:
                found = [] if reached.shapes is None else [reached.shapes]
            trial.check_examples()
        return found


def _variations(seen: dict[str, int], pinned: dict[str, int]) -> list[Examples]:
    """Examples that differ from `seen` in all the symbols that are not `pinned`, or in one."""
    together = [(example, pinned) for example in EXAMPLES]
    return together + [
        (EXAMPLES[0], seen | {name: other})
        for name, value in seen.items()
        for other in (*EXAMPLES, min(2 * value, LARGEST_EXAMPLE))
        if other != value
    ]


def _unequal(names: list[str]) -> list[dict[str, int]]:
    """Examples that tell several symbols apart, in rising and in falling order."""
    orders = (names, names[::-1]) if len(names) > 1 else ()
    return [{name: EXAMPLES[0] * n for n, name in enumerate(order, start=1)} for order in orders]


def _explained(error: Exception, trial: Trial) -> Exception:
    if trial.seen and isinstance(error, ValueError | IndexError | AssertionError):
        shown = " and ".join(map(str, sorted(set(trial.seen.values()))))
        error.add_note(
            f"Python needed the value of an unknown size (None), and was given {shown}. No other "
            "value ran either. Give the Input that size, or the layer a `compute_output_shape`."
        )
    return error
