"""Proving that a step treats each row alone, so that how rows are batched cannot matter.

The step runs on shapes, with a prime number of rows. An axis whose size is a multiple of that
prime is then the batch axis, and every primitive must leave it alone.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keraslite.backend import tree
from keraslite.backend.contract import Shape, Spec
from keraslite.backend.frames import Frame, Mode, observer, outside_frames
from keraslite.backend.tensor import Tensor

PRIMES = (1009, 2003)

_ELEMENTWISE = frozenset(
    "negative abs sign floor round exp expm1 log log1p sqrt sin cos arccos tanh erf sigmoid relu "  # noqa: SIM905
    "stop_gradient cast add subtract multiply divide floor_divide power maximum minimum equal "
    "fmod not_equal less less_equal where broadcast_to transpose".split()
)
_ALONG_AXES = frozenset(
    ["sum", "prod", "max", "min", "peak", "argmax", "argsort", "cumsum", "flip", "concatenate"]
)
_WINDOWS = frozenset(["conv", "conv_transpose", "max_pool"])


class Footprint(NamedTuple):
    # A row's share of the step's largest tensor.
    bytes_a_row: int
    # Whether the step has a loop over time, which works on a small part of that at once.
    loops: bool


class _RowsMix(Exception):
    pass


class _Witness:
    """Watches one abstract run, and raises as soon as rows could mix."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        # What must not depend on the number of rows: each primitive, and the constants it took.
        self.program: list[Any] = []
        self.largest_bytes = 1

    def _axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if size and size % self._rows == 0]

    def __call__(
        self, name: str, operands: Sequence[Tensor], params: dict[str, Any], result: Spec | None
    ) -> None:
        constants = [x for x in operands if x.is_known]
        if name in ("random_bits", "dropout") or any(self._axes(x.shape) for x in constants):
            raise _RowsMix
        self.program.append((name, [x.host().tobytes() for x in constants if x.size <= 64]))
        shapes = [x.shape for x in operands]
        if result is None:  # A loop, over the first axis.
            if 0 in self._axes(shapes[0]):
                raise _RowsMix
        elif any(map(self._axes, [*shapes, result.shape])):
            after = self._axes(result.shape)
            if len(after) != 1 or not self._keeps_rows(name, shapes, params, result.shape):
                raise _RowsMix
            size = math.prod(result.shape) * result.dtype.itemsize
            self.largest_bytes = max(self.largest_bytes, size)

    def _keeps_rows(
        self, name: str, shapes: list[Shape], params: dict[str, Any], result: Shape
    ) -> bool:
        first, *others = map(self._axes, shapes)
        (after,) = self._axes(result)
        if name in _ELEMENTWISE:
            return True
        if name in _ALONG_AXES:
            return not set(first) & set(params.get("axes", [params.get("axis")]))
        if name == "reshape":
            # A row's elements stay together only if what comes before the axis is the same.
            return math.prod(shapes[0][: first[0]]) == math.prod(result[:after])
        if name == "slice":
            return first == [after] and shapes[0][after] == result[after]
        if name == "pad":
            return not any(params["widths"][after])
        if name == "take":
            return 0 not in first
        if name == "matmul":
            return len(shapes[0]) - 1 not in first
        return name in _WINDOWS and first == [0] and not any(others)


def abstractly(step: Callable[[Any], Any], data: Any, rows: int | None = None) -> tuple[Any, Frame]:
    """Run `step` on the shapes of `data`, perhaps with another number of rows."""
    stand_in = tree.map_structure(
        lambda x: x if x is None else Tensor(Spec((rows or len(x), *x.shape[1:]), x.dtype)), data
    )
    with outside_frames(), Frame(Mode.ABSTRACT) as frame:
        return step(stand_in), frame


def footprint(step: Callable[[Any], Any], data: Any) -> Footprint | None:
    """That of `step`, or None unless rows surely stay apart.

    They do not if the step reduces over them, draws random numbers, assigns a Variable, or uses
    the batch's size as a number.
    """
    witnesses = [_Witness(rows) for rows in PRIMES]
    for witness, rows in zip(witnesses, PRIMES, strict=True):
        token = observer.set(witness)
        try:
            outputs, frame = abstractly(step, data, rows)
        except Exception:  # Also a step that needs its own batch size, which proves nothing.
            return None
        finally:
            observer.reset(token)
        leaves = [x for x in tree.flatten(outputs) if x is not None]
        if frame.writes or any(getattr(x, "shape", ())[:1] != (rows,) for x in leaves):
            return None
    first, second = witnesses
    if first.program != second.program:
        return None
    loops = any(name == "scan" for name, _ in first.program)
    return Footprint(math.ceil(first.largest_bytes / PRIMES[0]), loops)
