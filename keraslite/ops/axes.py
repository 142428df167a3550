"""Reading the axes and sizes that users pass."""

import operator
from typing import Any

from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import as_size, open_scopes


def one_axis(axis: Any, rank: int) -> int:
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise ValueError(f"Axis {index} is out of range for a tensor with {rank} axes.")
    return index % rank


def listed_axes(axis: Any, rank: int) -> Shape:
    """Distinct non-negative axes, in the order given. None means all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(one_axis(index, rank) for index in sizes(axis))
    if len(set(axes)) != len(axes):
        raise ValueError(f"Axes {axis} name the same axis twice.")
    return axes


def sizes(value: Any) -> Shape:
    """An integer, or a sequence of them, as a tuple."""
    several = isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0
    items = tuple(value) if several else (value,)
    if any(item is None for item in items):
        raise ValueError(f"{value} holds an unknown size (None). In a reshape, write -1 for it.")
    return tuple(map(as_size if open_scopes else operator.index, items))
