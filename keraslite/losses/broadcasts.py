"""Finding out what a user's function of targets and outputs broadcasts, with nothing computed."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.shapes import ELEMENTWISE
from keraslite.backend.contract.sizes import Scope, estimate, identical
from keraslite.backend.frames import Frame, Mode, observer
from keraslite.backend.tensor import Tensor, TracingError

_TARGETS, _OUTPUTS = frozenset({"targets"}), frozenset({"outputs"})
_REDUCTIONS = frozenset({"sum", "prod", "max", "min", "peak", "argmax"})
# The primitives that do the same to every column of the outputs.
_EVEN_HANDED = ELEMENTWISE | {"sum", "reshape", "broadcast_to", "tabulate"}


class _Lineage(NamedTuple):
    """How a tensor came about."""

    # Which of the function's two arguments it was computed from.
    sources: frozenset[str] = frozenset()
    is_reduced: bool = False
    # Whether the function gave it a new axis, as `x[:, None]` does, and so means to broadcast it.
    is_expanded: bool = False


class Broadcasts:
    """What happens when `fn` runs on the shapes of a pair, with a symbol for the batch's size."""

    def __init__(self, fn: Callable[..., Any], y_true: Tensor, y_pred: Tensor) -> None:
        self.error: Exception | None = None
        # The sources of each tensor that was reduced over the batch.
        self.batch_reductions: list[frozenset[str]] = []
        self._clash: tuple[Shape, Shape] | None = None
        self._is_pairwise = self._stretches_targets = self._tells_columns_apart = False
        # By the id of each tensor's spec, which is kept so that the id is not used again.
        self._lineages: dict[int, tuple[Spec, _Lineage]] = {}
        # In an empty context, the run adds nothing to a frame, a proof or a layer's losses.
        contextvars.Context().run(self._run, fn, y_true, y_pred)

    @property
    def clash(self) -> tuple[Shape, Shape] | None:
        """Two shapes whose batch axes miss each other only because their ranks differ.

        None also for a function that plainly means to compare each sample with every other.
        """
        return None if self._is_pairwise else self._clash

    @property
    def repeats_targets(self) -> bool:
        """Whether all columns get one target and one formula, and so would learn the same."""
        return self._stretches_targets and not (self._tells_columns_apart or self.error)

    @property
    def is_sound(self) -> bool:
        return self.error is None and self.clash is None

    @property
    def needs_values(self) -> bool:
        return isinstance(self.error, TracingError)

    @property
    def reduces_targets_alone(self) -> bool:
        return _TARGETS in self.batch_reductions

    def _run(self, fn: Callable[..., Any], y_true: Tensor, y_pred: Tensor) -> None:
        count = estimate(y_pred.shape[0]) if y_pred.ndim else 0
        with Scope() as scope, Frame(Mode.ABSTRACT):
            self._rows = scope.symbol("rows", count)

            def stand_in(x: Tensor, sources: frozenset[str]) -> Tensor:
                shape = tuple(map(estimate, x.shape))
                if count and shape[:1] == (count,):
                    shape = (self._rows, *shape[1:])
                spec = Spec(shape, x.dtype)
                self._lineages[id(spec)] = spec, _Lineage(sources)
                mask = None if x._keras_mask is None else stand_in(x._keras_mask, sources)
                return Tensor(spec).with_mask(mask)

            self._pair = stand_in(y_true, _TARGETS), stand_in(y_pred, _OUTPUTS)
            observer.set(self._observe)
            try:
                fn(*self._pair)
            except Exception as error:
                self.error = error

    def _lineage(self, x: Tensor) -> _Lineage:
        return self._lineages[id(x.raw)][1] if id(x.raw) in self._lineages else _Lineage()

    def _batch_axes(self, shape: Shape) -> list[int]:
        """Counted from the end, as broadcasting aligns them."""
        return [axis for axis in range(-len(shape), 0) if identical(shape[axis], self._rows)]

    def _observe(
        self, name: str, operands: Sequence[Tensor], params: dict[str, Any], result: Spec | None
    ) -> None:
        lineages = [self._lineage(x) for x in operands]
        self._tells_columns_apart |= name not in _EVEN_HANDED or any(
            not lineage.sources and not identical(x.size, 1)
            for x, lineage in zip(operands, lineages, strict=True)
        )
        if result is None or not operands:
            return
        sources = frozenset[str]().union(*(lineage.sources for lineage in lineages))
        is_expanded = any(
            lineage.is_expanded and x.ndim == len(result.shape)
            for x, lineage in zip(operands, lineages, strict=True)
        )
        if name == "reshape" and len(result.shape) > operands[0].ndim:
            is_expanded = not lineages[0].is_reduced  # That would be `keepdims`.
        self._lineages[id(result)] = result, _Lineage(sources, name in _REDUCTIONS, is_expanded)
        if (
            name in _REDUCTIONS
            and self._batch_axes(operands[0].shape)
            and not self._batch_axes(result.shape)
        ):
            self.batch_reductions.append(sources)
        clash = name in ELEMENTWISE and self._check_elementwise(operands, result)
        was_square = any(len(self._batch_axes(x.shape)) > 1 for x in operands)
        if len(self._batch_axes(result.shape)) > 1 and not (clash or was_square):
            self._is_pairwise = True

    def _check_elementwise(self, operands: Sequence[Tensor], result: Spec) -> bool:
        """Note what this operation broadcasts. Returns whether its operands' batch axes clash."""
        y_true, y_pred = self._pair
        if identical(result.shape, y_pred.shape) and not identical(y_true.shape, y_pred.shape):
            self._stretches_targets |= any(
                self._lineage(x).sources == _TARGETS and identical(x.shape, y_true.shape)
                for x in operands
            )
        batched = [x for x in operands if len(self._batch_axes(x.shape)) == 1]
        for short in batched:
            for long in batched:
                first, second = self._lineage(short), self._lineage(long)
                is_own_pairs = first.sources == second.sources and len(first.sources) < 2
                if (
                    short.ndim < long.ndim
                    and self._batch_axes(short.shape) != self._batch_axes(long.shape)
                    and not (second.is_expanded or is_own_pairs)
                ):
                    self._clash = self._clash or (short.shape, long.shape)
                    return True
        return False
