"""The ranges from which the augmentation layers draw."""

from typing import Any, TypeAlias

import numpy as np

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor

Bounds: TypeAlias = tuple[float, float]
# A pair of bounds, or one number that stands for a pair.
Factor: TypeAlias = float | Bounds | list[float]


def _pair(name: str, factor: Any) -> tuple[Any, Any]:
    if len(factor) != 2:
        raise ValueError(f"`{name}` must be a number or a pair of them; received {factor!r}.")
    return factor[0], factor[1]


def bounds(name: str, factor: Factor, least: float = -1) -> Bounds:
    """A pair from `least` to 1, in order. A single `f` is (-f, f), but never below `least`."""
    if not isinstance(factor, list | tuple):
        size = abs(arguments.number(name, factor, least, 1))
        return max(-size, float(least)), size
    low, high = sorted(arguments.number(name, bound, least, 1) for bound in _pair(name, factor))
    return low, high


def contrast_margins(name: str, factor: Factor) -> Bounds:
    """How far below and above 1 a contrast may be. One number is both."""
    lower, upper = _pair(name, factor) if isinstance(factor, list | tuple) else (factor, factor)
    upper = arguments.number(name, upper, 0)
    return arguments.number(name, lower, -upper, 1), upper


def checked_range(value_range: Any) -> Bounds:
    if np.shape(value_range) != (2,) or not value_range[0] < value_range[1]:
        raise ValueError(f"`value_range` must be (low, high); received {value_range!r}.")
    return value_range[0], value_range[1]


def between(limits: Bounds, draw: Tensor) -> Tensor:
    """A draw from [0, 1), moved to lie within `limits`."""
    moved: Tensor = limits[0] + draw * (limits[1] - limits[0])
    return moved


def signs(draw: Tensor) -> Tensor:
    """-1 or 1 with equal chances, for a draw from [0, 1)."""
    return ops.where(draw < 0.5, 1.0, -1.0)
