"""The stamp that says which release of Keras a layer came from, and so whose rules it follows.

A layer gets it when one of Keras's files is loaded, and keeps it through every kind of copy.
`layers/rules.py` lists what depends on it.
"""

import inspect
import re
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Release: TypeAlias = tuple[int, ...]

KEY = "keras_release"


def stamp(obj: T, release: str | None) -> T:
    """Give `release`, such as "3.8", to `obj` and the layers within it, if it is a layer."""
    if release is not None and hasattr(obj, "_flatten_layers"):
        if not re.fullmatch(r"\d+\.\d+", str(release)):
            raise ValueError(f"`{KEY}` must be a release such as '3.8'; received {release!r:.40}.")
        for layer in obj._flatten_layers():
            layer._keras_release = tuple(map(int, str(release).split(".")))
    return obj


def stamp_of(obj: object) -> str | None:
    """What `stamp` gave to `obj`. None if it follows keraslite's own rules."""
    release = getattr(obj, "_keras_release", None)
    return release and ".".join(map(str, release))


def config_entry(layer: Any) -> dict[str, str]:
    """What the stamp adds to the config of `layer`, provided that `from_config` can take it."""
    if (release := stamp_of(layer)) is None:
        return {}
    is_ours = layer.from_config.__module__.startswith("keraslite.")
    constructor = inspect.unwrap(type(layer).__init__)
    return {KEY: release} if is_ours or inspect.getfullargspec(constructor).varkw else {}
