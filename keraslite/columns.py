"""Holding data frames to the columns that a model was trained on."""

from collections.abc import Iterable
from typing import Any, TypeAlias

# For each input and then each target, the names of its frame's columns, or None.
Columns: TypeAlias = list[list[str] | None]


def is_frame(value: Any) -> bool:
    """Whether `value` is a data frame, eager or lazy, of any library."""
    return hasattr(type(value), "columns")


def names_of(value: Any) -> list[str] | None:
    """The names of a frame's columns. None for anything else."""
    if not is_frame(value):
        return None
    is_arrow = hasattr(type(value), "column_names")  # Its `columns` are the data themselves.
    return list(map(str, value.column_names if is_arrow else value.columns))


def require_same(given: Iterable[list[str] | None], trained: Columns) -> None:
    """Refuse columns in another order, or changed in part. Wholly other names go by position."""
    for names, known in zip(given, trained, strict=False):
        if not names or not known or names == known:
            continue
        if sorted(names) == sorted(known):
            problem = "The frame's columns are in another order than in training"
        elif any(not name.isdecimal() for name in set(names) & set(known)):
            problem = "The frame has other columns than in training"
        else:
            continue
        raise ValueError(
            f"{problem}: {names!s:.300}, not {known!s:.300}. Select the training columns in "
            "their order, or pass frame.to_numpy() to go by position."
        )
