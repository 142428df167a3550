"""Projections that an optimizer applies to weights after each update.

Norms are taken over `axis`: 0 is each unit's incoming weights in a Dense kernel, and [0, 1, 2]
each filter of a Conv2D kernel.

Common arguments:
    w: The weights as the optimizer's update left them.
    axis: The axis, or axes, that each norm is taken over.
    max_value: Weights whose norm is larger are scaled down to this norm.
"""

from typing import Any

from keraslite import arguments, ops
from keraslite.backend import epsilon
from keraslite.serialization import Configurable, lookup_functions

get, serialize, deserialize = lookup_functions("constraints")


class Constraint(Configurable):
    """Subclasses implement `__call__(w)`, which returns the allowed weights nearest to `w`."""

    def __init__(self) -> None:
        pass

    def __call__(self, w: Any) -> Any:
        """The allowed weights that are nearest to `w`."""
        return w


class NonNeg(Constraint):
    """Negative weights become 0."""

    def __call__(self, w: Any) -> Any:
        return ops.maximum(w, 0)


class _Rescaling(Constraint):
    axis: Any

    def __call__(self, w: Any) -> Any:
        norms = ops.norm(w, axis=self.axis, keepdims=True)
        return ops.multiply(w, self._wanted(norms) / (epsilon() + norms))

    def _wanted(self, norms: Any) -> Any:
        raise NotImplementedError


class UnitNorm(_Rescaling):
    """Norms of 1."""

    def __init__(self, axis: Any = 0) -> None:
        self.axis = axis

    def _wanted(self, norms: Any) -> Any:
        return 1


class MaxNorm(_Rescaling):
    """Norms of at most `max_value`, the usual companion of dropout.

    >>> np.round(MaxNorm(1)([3.0, 4.0]).tolist(), 3).tolist()
    [0.6, 0.8]
    """

    def __init__(self, max_value: float = 2, axis: Any = 0) -> None:
        self.max_value, self.axis = arguments.number("max_value", max_value, 0), axis

    def _wanted(self, norms: Any) -> Any:
        return ops.minimum(norms, self.max_value)


class MinMaxNorm(_Rescaling):
    """Norms moved the share `rate` of the way into the range from `min_value` to `max_value`.

    Args:
        min_value: The lower end of the range of norms.
        max_value: The upper end of that range.
        rate: From 0 to 1. With 1 each update ends within the range; with less, only nearer to it.
    """

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Any = 0
    ) -> None:
        self.min_value = arguments.number("min_value", min_value)
        self.max_value = arguments.number("max_value", max_value, max(self.min_value, 0))
        self.rate, self.axis = arguments.number("rate", rate, 0, 1), axis

    def _wanted(self, norms: Any) -> Any:
        return self.rate * ops.clip(norms, self.min_value, self.max_value) + (1 - self.rate) * norms


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
