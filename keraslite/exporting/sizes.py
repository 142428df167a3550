"""The unknown sizes of an export, and what the model's Python code wants to know about them.

The file must be right at every size. So a comparison is answered each way in turn, which gives one
recording for each path through the code, and a request for a size's value is refused.
"""

import itertools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from keraslite.backend.contract import expressions as algebra
from keraslite.backend.contract.expressions import Expression
from keraslite.backend.contract.program import ExportError
from keraslite.backend.contract.sizes import Scope, Size
from keraslite.layers import calls

# For each difference of two sizes that Python compared, its sign: -1, 0 or 1.
Signs: TypeAlias = dict[Expression, int]

BATCH = "batch"
# The sizes at which an export is checked. The first that the model accepts are used.
_BATCH_SIZES = (3, 1, 2, 4, 8)
_LENGTHS = (7, 12, 3, 2, 16, 37, 32, 64, 75, 96, 128, 224, 256, 299, 384, 512, 1)
_LARGEST_CHECKED_SIZE = 4096
# For a model that takes none of those, such as one of sound. Their product stays within the last.
_LONG_LENGTHS = (1024, 2048, 4096, 8000, 16000, 48000, 160000, 2**20)
_LIBRARIES = Path(__file__).parents[1], Path(np.__file__).parent


class Conditions(NamedTuple):
    """What holds of the sizes for which the code takes one path, and does not raise."""

    signs: Signs
    zeros: set[Expression]
    naturals: set[Expression]

    def hold(self, sizes: Mapping[str, int], maxima: Mapping[str, frozenset[Expression]]) -> bool:
        values = {name: algebra.constant(size) for name, size in sizes.items()}

        def value(expression: Expression) -> int:
            return algebra.value_of(algebra.substitute(expression, values)) or 0

        try:
            for name, members in maxima.items():
                values[name] = algebra.constant(max(map(value, members)))
            return (
                all(_sign(value(x)) == sign for x, sign in self.signs.items())
                and not any(map(value, self.zeros))
                and all(value(x) >= 0 for x in self.naturals)
            )
        except ZeroDivisionError:
            return False

    def candidates(self, names: Sequence[str], turn: int) -> Iterator[dict[str, int]]:
        """Sizes that may meet the conditions. Each `turn` starts with another batch size."""
        special = sorted(
            {
                abs(offset) // abs(scale) + step
                for x in (*self.signs, *self.zeros, *self.naturals)
                for (_, offset), (_, scale) in itertools.permutations(x, 2)
                for step in (0, 1, -1)
            }
        )
        special = [size for size in special if 1 <= size <= _LARGEST_CHECKED_SIZE]
        batch_sizes = dict.fromkeys([*_BATCH_SIZES[turn:], *_BATCH_SIZES, *special])
        lengths = dict.fromkeys([*_LENGTHS[turn:], *special])
        for batch, length, step in itertools.product(batch_sizes, lengths, (1, 0, -1)):
            # Sizes that differ show whether one was taken for another.
            others = itertools.count(length, step)
            sizes = {name: batch if name == BATCH else next(others) for name in names}
            if min(sizes.values(), default=1) > 0:
                yield sizes


def long_sizes(names: Sequence[str], turn: int) -> Iterator[dict[str, int]]:
    """Sizes for inputs that must be long. Each `turn` has another batch size."""
    for length in _LONG_LENGTHS:
        sizes = {name: turn + 1 if name == BATCH else length for name in names}
        if length ** len(set(names) - {BATCH}) <= _LONG_LENGTHS[-1]:
            yield sizes


def running_layer() -> str:
    """The name and the class of the innermost layer that is being called, if any."""
    layer = calls.current_layer.get()
    return "" if layer is None else f"{layer.name!r} ({type(layer).__name__})"


def _culprit() -> str:
    return f"Layer {running_layer()}" if running_layer() else "The model"


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)


class ExportScope(Scope):
    """Assumes that sizes which meet fit each other, and answers comparisons as it is told."""

    def __init__(self) -> None:
        super().__init__()
        # Who compared sizes last, for an error's message.
        self.comparer = ""
        self.start({})

    def start(self, signs: Signs) -> None:
        """Begin a path on which comparisons come out with these signs."""
        self.conditions = Conditions(dict(signs), set(), set())
        # Kept because the model's own handlers, or a library's C code, may swallow the exception.
        self.refusal: ExportError | None = None

    def refuse(self, message: str) -> NoReturn:
        self.refusal = self.refusal or ExportError(message)
        raise self.refusal

    def show(self, size: Size) -> str:
        return algebra.text(size.expression)

    def look(self, expression: Expression) -> int:
        self.refuse(
            f"{_culprit()} needs the size `{algebra.text(expression)}` as a Python number, as "
            "`len`, `range`, `float` and NumPy do, so the file would be right for only one size. "
            "Use `ops.shape(x)[i]` with ops, `ops.scan` for a loop, and `ops.convert_to_tensor` on "
            "a NumPy table before you slice it, or fix that size with "
            f"`input_signature=[InputSpec(shape=..., dtype=...)]`.{_users_line()}"
        )

    def compare(self, difference: Expression) -> int:
        # Of a difference and its negative only one is kept, so that their answers agree.
        side = _sign(difference[-1][1])
        difference = algebra.scaled(difference, side)
        signs = self.conditions.signs
        if difference not in signs:
            self.comparer = _culprit()
            signs[difference] = _sign(self.at_examples(difference))
        return side * signs[difference]

    def assume_equal(self, a: Size, b: int, broadcasting: bool) -> bool:
        left, right = a.expression, a.beside(b)
        zero = algebra.subtract(left, right)
        if broadcasting:
            for side in (left, right):
                zero = algebra.multiply(zero, algebra.subtract(side, algebra.constant(1)))
        low, high = algebra.bounds(algebra.without_common_symbols(zero))
        self.conditions.zeros.add(zero)
        return low <= 0 <= high

    def assume_not_negative(self, size: Size) -> bool:
        self.conditions.naturals.add(size.expression)
        return True


def _users_line() -> str:
    """Where the user's own code is, if the recording has entered any."""
    for call in reversed(traceback.extract_stack()):
        path = Path(call.filename)
        if path.parent == Path(__file__).parent and call.name == "_record_path":
            break
        if not any(map(path.is_relative_to, _LIBRARIES)):
            return f" See {path}, line {call.lineno}: {call.line}"
    return ""


def other_paths(taken: Signs, given: int) -> Iterator[Signs]:
    """The paths that leave this one at some comparison after the first `given`."""
    steps = list(taken.items())
    for count, (difference, sign) in enumerate(steps[given:], start=given):
        low, high = algebra.bounds(algebra.without_common_symbols(difference))
        for other in {*range(_sign(low), _sign(high) + 1)} - {sign}:
            yield dict([*steps[:count], (difference, other)])
