"""The values of traced tensors that follow from sizes and constants alone.

Programs compute shapes as tensors, as in `ops.concatenate([ops.shape(x)[:1], [1, 1]])`. A trace
has no value for the result, so it notes how each such tensor was made. The recipe is followed, in
NumPy, only if Python asks for the value. The traced program is the same either way.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract import Array, Spec
from keraslite.backend.contract.sizes import all_known, larger, smaller
from keraslite.backend.frames import Mode, current_frame

Formula: TypeAlias = Callable[..., Any]


def _ints(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, sizes))


def _along_axes(reduce: Formula) -> Formula:
    return lambda x, axes: reduce(x, axes)


# The primitives that only move elements.
_MOVES: dict[str, Formula] = {
    "reshape": lambda x, shape: x.reshape(_ints(shape)),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, _ints(shape)),
    "transpose": _along_axes(np.transpose),
    "flip": _along_axes(np.flip),
    "slice": lambda x, starts, stops, steps: x[tuple(map(slice, starts, stops, steps))],
    "concatenate": lambda *xs, axis: np.concatenate(xs, axis),
    "cast": lambda x, dtype: x,
    "stop_gradient": lambda x: x,
}
_UFUNCS = """add subtract multiply divide floor_divide fmod power maximum minimum negative abs sign
    floor round sqrt exp log equal not_equal less less_equal where""".split()  # noqa: SIM905
FORMULAS: dict[str, Formula] = {
    **_MOVES,
    **{name: getattr(np, name) for name in _UFUNCS},
    **{name: _along_axes(getattr(np, name)) for name in ("sum", "prod", "max", "min")},
    "cumsum": np.cumsum,
    "take": lambda x, indices: x[indices],
}
# What can be computed on unknown sizes without a look at them.
_PAIRWISE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "maximum": larger,
    "minimum": smaller,
}
_TOTALS: dict[str, Callable[[list[int]], int]] = {"sum": sum, "prod": math.prod}


class Recipe:
    """A tensor as `formula(*operands)`. If a primitive made it, `name` is that primitive's."""

    def __init__(
        self, spec: Spec, formula: Formula, operands: Sequence["Recipe"] = (), name: str = ""
    ) -> None:
        self._spec, self._formula, self._operands, self._name = spec, formula, operands, name

    @functools.cached_property
    def values(self) -> NDArray[Any]:
        """The values. Finding them is a look at each unknown size that they depend on."""
        with np.errstate(all="ignore"):
            result = np.asarray(self._formula(*[x.values for x in self._operands]))
            return np.broadcast_to(result.astype(self._spec.dtype), _ints(self._spec.shape))

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The integers in a flat list, in which unknown sizes stay unknown if they can."""
        specs = [self._spec, *(x._spec for x in self._operands)]
        if all(x.dtype.kind == "i" and x.dtype.itemsize >= 4 and all_known(x.shape) for x in specs):
            if self._name in _MOVES:
                return self._moved()
            if self._name in _PAIRWISE:
                return list(map(_PAIRWISE[self._name], *map(self._spread, self._operands)))
            if self._name in _TOTALS and math.prod(self._spec.shape) == 1:
                return [_TOTALS[self._name](self._operands[0].sizes)]
        return list(self.values.ravel().tolist())

    def _places(self, first: int = 0) -> NDArray[Any]:
        """The number of each element. NumPy moves these, since it would look at the sizes."""
        shape = _ints(self._spec.shape)
        return np.arange(first, first + math.prod(shape)).reshape(shape)

    def _moved(self) -> list[int]:
        pool: list[int] = []
        places = []
        for operand in self._operands:
            places.append(operand._places(len(pool)))
            pool += operand.sizes
        return [pool[place] for place in np.ravel(self._formula(*places))]

    def _spread(self, operand: "Recipe") -> list[int]:
        places = np.broadcast_to(operand._places(), _ints(self._spec.shape))
        return [operand.sizes[place] for place in places.flat]


def of_sizes(spec: Spec, sizes: Sequence[int]) -> Recipe:
    """The recipe of a tensor that holds these sizes, in row-major order."""
    recipe = Recipe(spec, lambda: np.reshape(_ints(sizes), spec.shape))
    recipe.sizes = list(sizes)
    return recipe


def _noted() -> dict[int, tuple[Array, Recipe]]:
    """The recipes of the trace under way, by the id of an array that is kept alive beside each."""
    frame = current_frame.get()
    if frame is None or frame.mode is Mode.EAGER:
        return {}
    while frame.parent is not None and frame.parent.mode is not Mode.EAGER:
        frame = frame.parent
    noted: dict[int, tuple[Array, Recipe]] = frame.notes.setdefault(Recipe, {})
    return noted


def note(array: Array, recipe: Recipe) -> None:
    _noted()[id(array)] = array, recipe


def noted_for(array: Array) -> Recipe | None:
    return _noted().get(id(array), (None, None))[1]
