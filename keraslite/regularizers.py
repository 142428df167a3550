"""Penalties on weights or activity, which are added to the loss.

Common arguments:
    x: The weight, or the layer's output, that is penalised.
    l1: The factor of the sum of absolute values, which drives some weights to 0.
    l2: The factor of the sum of squares, which keeps all weights small.
"""

import sys
from typing import Any

from keraslite import arguments, ops
from keraslite.serialization import Configurable, lookup_functions

get, serialize, deserialize = lookup_functions("regularizers")


def _factor(name: str, value: float | None, default: float) -> float:
    return default if value is None else arguments.number(name, value, 0, sys.float_info.max)


class Regularizer(Configurable):
    """Subclasses implement `__call__(x)`, which returns a scalar."""

    def __init__(self) -> None:
        pass

    def __call__(self, x: Any) -> Any:
        """The scalar that is added to the loss."""
        return 0.0


class L1(Regularizer):
    """l1 * sum(|x|)."""

    def __init__(self, l1: float | None = 0.01) -> None:
        self.l1 = _factor("l1", l1, 0.01)

    def __call__(self, x: Any) -> Any:
        return self.l1 * ops.sum(ops.absolute(x))


class L2(Regularizer):
    """l2 * sum(x ** 2).

    >>> float(L2(0.5)([3.0, 4.0]))
    12.5
    """

    def __init__(self, l2: float | None = 0.01) -> None:
        self.l2 = _factor("l2", l2, 0.01)

    def __call__(self, x: Any) -> Any:
        return self.l2 * ops.sum(ops.square(x))


class L1L2(Regularizer):
    """l1 * sum(|x|) + l2 * sum(x ** 2)."""

    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1, self.l2 = _factor("l1", l1, 0.0), _factor("l2", l2, 0.0)

    def __call__(self, x: Any) -> Any:
        terms = ((self.l1, ops.absolute), (self.l2, ops.square))
        penalties = (factor * ops.sum(size(x)) for factor, size in terms if factor)
        return sum(penalties, ops.zeros((), ops.dtype(x)))


l1, l2, l1_l2 = L1, L2, L1L2
