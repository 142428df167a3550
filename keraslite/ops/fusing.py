"""Running an op that is made of many primitives as one compiled program, even in eager code."""

import functools
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from keraslite.backend import tree
from keraslite.backend.compilation import Compiled
from keraslite.backend.frames import Mode, current_frame, mode
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, TracingError, as_tensor, is_array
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

    def run(call: _Call, *tensors: Tensor) -> R:
        supply = iter(tensors)
        leaves = [next(supply) if leaf is ... else leaf for leaf in call.leaves]
        args, kwargs = tree.join(call.structure, leaves)
        return function(*args, **kwargs)

    compiled = Compiled(run)

    def outside_frame(call: _Call, tensors: list[Tensor]) -> Any:
        # A pure function has no use for an eager frame, such as that of a metric's update.
        current_frame.set(None)
        return compiled(call, *tensors)

    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        if mode() is not Mode.EAGER or not active().fuses_eager_ops():
            return function(*args, **kwargs)
        leaves, structure = tree.split((args, kwargs))
        tensors = []
        for position, leaf in enumerate(leaves):
            if type(leaf) is Tensor or _is_tensor(leaf):
                tensors.append(as_tensor(leaf))
                leaves[position] = ...
            elif not isinstance(leaf, _SETTINGS):
                return function(*args, **kwargs)
        if not tensors or len(leaves) > _MOST_LEAVES or any(map(is_traced, tensors)):
            return function(*args, **kwargs)
        call = _Call(structure, tuple(leaves), tuple(map(type, leaves)))
        try:
            result: R = copy_context().run(outside_frame, call, tensors)
            return result
        except TracingError:
            pass
        # A setting, such as a length, was given as a tensor, whose value only eager code has.
        return function(*args, **kwargs)

    return dispatch
