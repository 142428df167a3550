"""Proving that a step treats each row alone, so that how rows are batched cannot matter.

The step runs on shapes, with a symbol for the number of rows. An axis whose size holds that symbol
is a batch axis, and every primitive must leave it alone. The proof fails as soon as Python looks
at the symbol, or it is used as a number, or it would have to be assumed to fit some size.

Python can also tell the symbol from an integer without a look, as `type` does. So the proof counts
for a number of rows only if a run with that plain integer has the same transcript.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from keraslite.backend import tree
from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.expressions import Expression
from keraslite.backend.contract.shapes import ELEMENTWISE, routine_axes
from keraslite.backend.contract.sizes import Scope, all_known, identical, known
from keraslite.backend.frames import Frame, Mode, observer, outside_frames
from keraslite.backend.interruptions import isolated
from keraslite.backend.leftovers import Attributes
from keraslite.backend.tensor import HasValue, Tensor
from keraslite.backend.transcripts import Transcript, current_transcript, transcribed

Step: TypeAlias = Callable[[Any], Any]

_ALONG_AXES = frozenset(
    ["sum", "prod", "max", "min", "peak", "argmax", "argsort", "cumsum", "flip", "concatenate"]
)
_WINDOWS = frozenset(["conv", "conv_transpose", "max_pool"])


class Footprint(NamedTuple):
    # A row's share of the step's largest tensor.
    bytes_a_row: int
    # Whether the step has a loop over time, which works on a small part of that at once.
    loops: bool


class _RowsMayMix(BaseException):
    """Ends the proof. It is no `Exception`, so that the step's own handlers let it pass."""


class _Proof(Scope):
    """Observes a run on a symbolic number of rows, and ends it as soon as rows could mix."""

    def __init__(self, example: int) -> None:
        super().__init__()
        self.rows = self.symbol("rows", example)
        self.bytes_a_row, self.loops = 1, False
        # Kept because a bare `except`, or a library's C code, may swallow the exception.
        self.has_failed = False

    def _fail(self) -> NoReturn:
        self.has_failed = True
        raise _RowsMayMix

    def look(self, expression: Expression) -> int:
        self._fail()

    def _axes(self, shape: Shape) -> list[int]:
        """The batch axes. Along each, every row must have the same number of adjacent places."""
        axes = [axis for axis, size in enumerate(shape) if known(size) is None]
        for axis in axes:
            each = known(shape[axis] // self.rows)
            if each is None or not identical(each * self.rows, shape[axis]):
                self._fail()
        return axes

    def __call__(
        self, name: str, operands: Sequence[Tensor], params: dict[str, Any], result: Spec | None
    ) -> None:
        if name in ("random_bits", "dropout", "tabulate"):
            self._fail()
        shapes = [x.shape for x in operands]
        if result is None:  # A loop, over the first axis.
            self.loops = True
            if not all_known(shapes[0][0]):
                self._fail()
        elif not all_known(shapes, result.shape, *params.values()):
            after = self._axes(result.shape)
            if len(after) != 1 or not self._keeps_rows(name, shapes, params, result.shape):
                self._fail()
            size = math.prod(result.shape) * result.dtype.itemsize // self.rows
            self.bytes_a_row = max(self.bytes_a_row, size)

    def _keeps_rows(
        self, name: str, shapes: list[Shape], params: dict[str, Any], result: Shape
    ) -> bool:
        first, *others = map(self._axes, shapes)
        (after,) = self._axes(result)
        if name in ELEMENTWISE or name in ("broadcast_to", "transpose"):
            return True
        if name in _ALONG_AXES:
            return not set(first).union(*others) & set(params.get("axes", [params.get("axis")]))
        if name == "reshape":
            # A row's elements stay together only if what comes before the axis is the same.
            return bool(first) and math.prod(shapes[0][: first[0]]) == math.prod(result[:after])
        if name == "slice":
            is_whole = first == [after] and identical(shapes[0][after], result[after])
            return is_whole and all_known(params["starts"], params["steps"])
        if name == "pad":
            return first == [after] and identical(params["widths"][after], (0, 0, 0))
        if name == "take":
            return 0 not in first
        if name == "routine":
            used = routine_axes(**params)
            return used is not None and first == [after] and after < len(shapes[0]) - used
        if name == "matmul":
            return len(shapes[0]) - 1 not in first
        return name in _WINDOWS and first == [0] and not any(others)


@isolated
def abstractly(step: Step, data: Any, rows: int | None = None) -> tuple[Any, Frame]:
    """Run `step` on the shapes of `data`, perhaps with another number of rows."""

    def stand_in(x: Any) -> Tensor | None:
        if x is None:
            return None
        spec = Spec((x.shape[0] if rows is None else rows, *x.shape[1:]), x.dtype)
        return Tensor(transcribed("data", (), [spec])[0])

    with outside_frames(), Frame(Mode.ABSTRACT) as frame:
        return step(tree.map_structure(stand_in, data)), frame


@isolated
def _transcribe(step: Step, data: Any, rows: int, observe: Any) -> tuple[Transcript, Any, Frame]:
    current_transcript.set(transcript := Transcript())
    observer.set(observe)
    outputs, frame = abstractly(step, data, rows)
    leaves, structure = tree.split(outputs)
    tensors = [x.value for x in leaves if isinstance(x, HasValue)]
    transcribed("outputs", tensors, structure=structure, writes=len(frame.writes))
    transcript.close()
    return transcript, outputs, frame


class Prover:
    """Finds the footprints of one step. It keeps its latest proof, for other numbers of rows."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._shapes: Hashable = None
        self._proof: tuple[Footprint, Transcript] | None = None

    def footprint(self, data: Any, count: int) -> Footprint | None:
        """The memory that the step needs on `count` such rows. None if it may mix them.

        It may if it reduces over them, draws random numbers, assigns a Variable, or depends in any
        way on how many there are.
        """
        leaves, structure = tree.split(data)
        shapes = structure, *(x if x is None else (x.shape[1:], x.dtype) for x in leaves)
        if shapes == self._shapes and self._proof is None:
            return None
        try:
            real, _, frame = _transcribe(self._step, data, count, lambda *_: None)
        except Exception:  # A step that fails proves nothing.
            return None
        if shapes != self._shapes:
            proof = _prove(self._step, data, count, Attributes(frame.watched.values()))
            self._shapes, self._proof = shapes, proof
        if self._proof is None:
            return None
        footprint, symbolic = self._proof
        return footprint if symbolic.steps(rows=count) == real.steps() else None


@isolated
def _prove(
    step: Step, data: Any, example: int, attributes: Attributes
) -> tuple[Footprint, Transcript] | None:
    with _Proof(example) as proof:
        try:
            transcript, outputs, frame = _transcribe(step, data, proof.rows, proof)
            sizes = [getattr(x, "shape", ())[:1] for x in tree.flatten(outputs) if x is not None]
            has_all_rows = all(identical(size, (proof.rows,)) for size in sizes)
        except (Exception, _RowsMayMix):
            return None
        finally:
            attributes.forget(proof)
    if proof.has_failed or frame.writes or not has_all_rows or transcript.uses_totals():
        return None
    if sizes and transcript.totals:  # Prediction pads batches, and the totals would count that.
        return None
    return Footprint(proof.bytes_a_row, proof.loops), transcript
