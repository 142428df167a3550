"""Running an op that is made of many primitives as one compiled program, even in eager code."""

import functools
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

import numpy as np

from keraslite.backend.compilation import CheckFailed, Compiled
from keraslite.backend.frames import Mode, current_frame, mode
from keraslite.backend.packing import Layout, pack
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, is_array
from keraslite.ops.routines import is_traced

P = ParamSpec("P")
R = TypeVar("R")

# More arguments than this are data in a list, whose values must not each get a program.
_MOST_LEAVES = 24
_SETTINGS_AND_TENSORS = (int, str, np.dtype, HasValue)


class _Unfusable(Exception):
    """An argument is neither a tensor nor a setting."""


def _checked(leaf: object) -> object:
    # As a key, -0.0 would find the program of 0.0.
    if isinstance(leaf, float) and repr(float(leaf)) != "-0.0":
        return float(leaf)  # `pack` would take NumPy's subclass for an array.
    # 64-bit NumPy data does not act as its tensor does: it adopts its neighbours' dtype.
    is_narrow = isinstance(leaf, np.ndarray) and leaf.itemsize < 8 and is_array(leaf)
    if is_narrow or isinstance(leaf, _SETTINGS_AND_TENSORS):
        return leaf
    raise _Unfusable


def fused(function: Callable[P, R]) -> Callable[P, R]:
    """Compile the eager calls of a pure function, on a backend whose dispatches are costly.

    Each new shape, and each new value of an argument that is no tensor, compiles again.
    """

    compiled = Compiled(function)

    def outside_frame(tensors: list[Tensor], layout: Layout) -> Any:
        # A pure function has no use for an eager frame, such as that of a metric's update.
        current_frame.set(None)
        return compiled.propose_packed(tensors, layout)[0]

    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        if mode() is Mode.EAGER and active().fuses_eager_ops():
            try:
                tensors, layout = pack((args, kwargs), prepare=_checked)
                is_short = tensors and len(layout.leaves) <= _MOST_LEAVES
                if is_short and not any(map(is_traced, tensors)):
                    result: R = copy_context().run(outside_frame, tensors, layout)
                    return result
            except (_Unfusable, TypeError, ValueError, CheckFailed):
                # Eager code can read a setting that was given as a tensor, and words any error.
                pass
        return function(*args, **kwargs)

    return dispatch
