"""Running an op that is made of many primitives as one compiled program, even in eager code."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from keraslite.backend import tree
from keraslite.backend.compilation import Compiled
from keraslite.backend.frames import current_frame
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, is_array
from keraslite.ops.routines import is_traced

P = ParamSpec("P")
R = TypeVar("R")

# More arguments than this are data in a list, whose values must not each get a program.
_MOST_LEAVES = 24
_SETTINGS = (bool, int, float, str, type(None), np.dtype)


@dataclass(frozen=True)
class _Call:
    """A call without its tensors, each of which has left `...` in its place."""

    structure: tree.Structure
    leaves: tuple[Any, ...]
    # 1, 1.0 and True are equal, but are different arguments.
    types: tuple[type, ...]


def _is_tensor(leaf: object) -> bool:
    """Whether `leaf` acts as its tensor does. 64-bit NumPy data adopts its neighbours' dtype."""
    if isinstance(leaf, np.ndarray):
        return leaf.itemsize < 8 and is_array(leaf)
    return isinstance(leaf, HasValue)


def fused(function: Callable[P, R]) -> Callable[P, R]:
    """Compile the eager calls of a pure function, on a backend whose dispatches are costly.

    Each new shape, and each new value of an argument that is no tensor, compiles again.
    """

    def run(call: _Call, tensors: list[Tensor]) -> R:
        supply = iter(tensors)
        leaves = [next(supply) if leaf is ... else leaf for leaf in call.leaves]
        args, kwargs = tree.join(call.structure, leaves)
        return function(*args, **kwargs)

    compiled = Compiled(run)

    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        if current_frame.get() is not None or not active().fuses_eager_ops():
            return function(*args, **kwargs)
        leaves, structure = tree.split((args, kwargs))
        if len(leaves) > _MOST_LEAVES or not all(
            isinstance(leaf, _SETTINGS) or _is_tensor(leaf) for leaf in leaves
        ):
            return function(*args, **kwargs)
        tensors = [as_tensor(leaf) for leaf in leaves if _is_tensor(leaf)]
        if not tensors or any(map(is_traced, tensors)):
            return function(*args, **kwargs)
        rest = tuple(... if _is_tensor(leaf) else leaf for leaf in leaves)
        result: R = compiled(_Call(structure, rest, tuple(map(type, rest))), tensors)
        return result

    return dispatch
