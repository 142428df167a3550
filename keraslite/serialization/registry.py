"""Finding classes and functions by the names that configs give."""

import contextlib
import difflib
import importlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from keraslite.backend.naming import snake_case

T = TypeVar("T")

# The only modules that a name is ever looked up in. More specific ones come first.
FAMILIES = (
    "optimizers.schedules",
    "optimizers",
    "layers",
    "models",
    "initializers",
    "regularizers",
    "constraints",
    "activations",
    "losses",
    "metrics",
)

_registered: dict[str, Any] = {}
_registered_names: dict[Any, str] = {}
_scoped: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """A decorator that lets saved models name this class or function as `package>name`."""

    def register(item: Any) -> Any:
        full_name = f"{package}>{name or item.__name__}"
        _registered[full_name], _registered_names[item] = item, full_name
        return item

    return register


def registered_name(item: Any) -> str:
    return _registered_names.get(item, item.__name__)


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Make these classes and functions known by these names within a `with` block."""
    token = _scoped.set({**(_scoped.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _scoped.reset(token)


def find_custom(name: str) -> Any:
    return (_scoped.get() or {}).get(name) or _registered.get(name)


def family_of(item: Any) -> str | None:
    """The public module of a built-in class or function; None for a user's."""
    module = f"{getattr(item, '__module__', '')}."
    return next((name for name in FAMILIES if module.startswith(f"keraslite.{name}.")), None)


def builtins_of(family: str) -> dict[str, Any]:
    """What a family's module defines and exports, by name."""
    members = vars(importlib.import_module(f"keraslite.{family}"))
    return {
        name: member
        for name, member in members.items()
        if callable(member)
        and family_of(member)
        and not name.startswith("_")
        and name not in ("get", "serialize", "deserialize")
    }


def find(name: str, family: str) -> Any:
    """A custom object or a member of `family`. `glorot_uniform` finds `GlorotUniform`."""
    members = builtins_of(family)
    found = find_custom(name) or members.get(name)
    for spelling in (snake_case, str.lower):
        matches = [
            member for key, member in members.items() if spelling(key) == name.strip().lower()
        ]
        found = found or next(iter(matches), None)
    if found is None:
        close = difflib.get_close_matches(name, members, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise ValueError(
            f"keraslite.{family} has no {name!r}. {hint}If it is your own, pass it in "
            "`custom_objects` or decorate it with `saving.register_keras_serializable()`."
        )
    return found
