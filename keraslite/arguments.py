"""Checking constructor arguments, with errors that name them."""

import numbers
from collections.abc import Collection
from typing import Any


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}; received {value!r}.")
    return int(value)


def integers(name: str, value: Any, count: int, minimum: int = 1) -> tuple[int, ...]:
    """One integer for all of `count` axes, or one for each."""
    items = tuple(value) if isinstance(value, list | tuple) else (value,) * count
    if len(items) != count:
        raise ValueError(f"`{name}` must be an integer or {count} of them; received {value!r}.")
    return tuple(integer(name, item, minimum) for item in items)


def number(name: str, value: Any, low: float = -float("inf"), high: float = float("inf")) -> float:
    """A real number from `low` to `high` inclusive, which NaN never is."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not low <= float(value) <= high
    ):
        raise ValueError(f"`{name}` must be a number from {low} to {high}; received {value!r}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    """One of `options`, in any letter case."""
    choice = value.lower() if isinstance(value, str) else value
    if choice not in options:
        raise ValueError(f"`{name}` must be one of {list(options)}; received {value!r}.")
    return choice


def refuse(owner: str, **arguments: Any) -> None:
    """Refuse by name each Keras argument that keraslite lacks, unless it is None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(
                f"keraslite's {owner} does not support `{name}`; received {value!r}."
            )
