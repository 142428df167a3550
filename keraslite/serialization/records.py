"""Enum members, dataclasses, named tuples and other plain objects, as data and back.

No constructor runs, since it might change values that it has changed once already.
"""

import dataclasses
import enum
from types import SimpleNamespace
from typing import Any

from keraslite.backend import watching
from keraslite.serialization import changes


def is_record(value: object) -> bool:
    """Whether `state_of` gives all that there is to this object, which has no config."""
    is_users = changes.is_options(value) or isinstance(value, enum.Enum | tuple)
    return is_users and not hasattr(value, "get_config") and _can_make(type(value))


def _can_make(cls: Any) -> bool:
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    if issubclass(cls, enum.Enum) or cls is SimpleNamespace:
        return True
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return cls.__new__ is object.__new__ and (dataclasses.is_dataclass(cls) or not has_slots)


def state_of(record: Any) -> dict[str, Any]:
    if isinstance(record, enum.Enum):
        return {"value": record.value}
    if isinstance(record, tuple):
        return dict(record._asdict())  # type: ignore[attr-defined]
    return changes.fields_of(record)


def classes_in(value: object) -> dict[str, type]:
    """The classes of the records within `value`, by their qualified names."""
    found: dict[int, Any] = {}
    pending: list[Any] = [value]
    while pending:
        item = pending.pop()
        if id(item) not in found and (is_record(item) or isinstance(item, watching.CONTAINERS)):
            found[id(item)] = item
            pending += state_of(item).values() if is_record(item) else watching.items_of(item)
    return {type(x).__qualname__: type(x) for x in found.values() if is_record(x)}


def make(cls: Any, state: dict[str, Any]) -> Any:
    """The inverse of `state_of`."""
    if not _can_make(cls) or any(name.startswith("__") for name in state):
        raise ValueError(f"A config cannot make a {cls!r:.80} from the fields {[*state]!r:.80}.")
    if issubclass(cls, enum.Enum):
        return cls(state["value"])
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [state[name] for name in cls._fields])
    record = cls.__new__(cls)
    for name, value in state.items():
        object.__setattr__(record, name, value)
    return record
