"""Telling whether a model still predicts as it did, on any backend and in any process."""

import contextlib
import functools
import hashlib
import inspect
import json
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from keraslite.backend.dropping import DropRate
from keraslite.backend.user_code import is_built_in
from keraslite.backend.variables import Variable, snapshot
from keraslite.backend.watching import members
from keraslite.layers.input import InputLayer

if TYPE_CHECKING:
    from keraslite.training.trainer import Trainer


# The endings of the names of settings that change no prediction, or that are hashed in another way.
_IGNORED = (
    "name", "trainable", "seed", "dtype", "initializer", "regularizer", "constraint",
    "dropout", "vocabulary", "vocabulary_size", "idf_weights", "unroll",
)  # fmt: skip


class Fingerprint:
    """Hashes of a model's weights, dropout rates, vocabularies, layers and layers' settings.

    Arrays never change, so they are hashed again only once a Variable holds another array.
    """

    def __init__(self) -> None:
        self._parts: tuple[object, list[Variable], bytes, dict[str, str]] = None, [], b"", {}
        self._last: tuple[object, list[Callable[[], object]], str] = None, [], ""

    def of(self, model: "Trainer") -> dict[str, str]:
        """The hashes by name: one of the weights and layers, and one for each kind of setting."""
        # The engine has new facts after any edit to the model's layers.
        facts, parts = model._keras_engine.refresh(), self._parts
        if parts[0] is not facts:
            parts = self._parts = facts, *_parts(model), _settings(model)
        _, variables, description, settings = parts
        values = list(snapshot(variables).values())
        seen, arrays, digest = self._last
        if seen is facts and all(x() is y.raw for x, y in zip(arrays, values, strict=True)):
            return settings | {"weights": digest}
        hasher = hashlib.sha256(description)
        for value in values:
            hasher.update(np.ascontiguousarray(value.host()).reshape(-1).view(np.uint8).data)
        self._last = facts, [_reference(value.raw) for value in values], hasher.hexdigest()
        return settings | {"weights": hasher.hexdigest()}

    def matches(self, model: "Trainer", saved: dict[str, str]) -> bool:
        """Another release may have more settings or fewer, so only those of both are compared."""
        return all(saved.get(name, digest) == digest for name, digest in self.of(model).items())


def _parts(model: "Trainer") -> tuple[list[Variable], bytes]:
    layers = model._flatten_layers()
    rates = [rate.threshold for layer in layers for rate in members(layer, DropRate)]
    vocabularies = [
        list(map(str, layer.get_vocabulary()))
        for layer in layers
        if hasattr(layer, "get_vocabulary")
    ]
    description = ascii([vocabularies, sorted(_kinds(model))])
    return [*model.weights, *rates], hashlib.sha256(description.encode()).digest()


def _kinds(model: Any) -> Iterator[tuple[str, str]]:
    """The class and activation of each layer, which show an edit that touches no weight."""
    for layer in model.layers:
        if hasattr(layer, "_keras_engine"):
            yield from _kinds(layer)
        elif not isinstance(layer, InputLayer):
            activation = getattr(layer, "activation", None)
            yield type(layer).__name__, getattr(activation, "__name__", "")


def _settings(model: "Trainer") -> dict[str, str]:
    """For each setting of the built-in layers, such as "Rescaling.scale", a hash of its values."""
    found: dict[str, list[str]] = {}
    for layer in model._flatten_layers():
        kind: type = type(layer)
        if not is_built_in(kind) or isinstance(layer, InputLayer):
            continue
        for name in _arguments(kind) & vars(layer).keys():
            # Settings that are objects, such as a wrapped layer, are left out.
            with contextlib.suppress(TypeError):
                value = json.dumps(getattr(layer, name), default=_plain, sort_keys=True)
                found.setdefault(f"{kind.__name__}.{name}", []).append(value)
    return {k: hashlib.sha256(ascii(x).encode()).hexdigest()[:16] for k, x in found.items()}


@functools.cache
def _arguments(kind: type) -> set[str]:
    """The names that the constructors of a class and of its bases take, but for the ignored."""
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    names = {name for function in constructors for name in inspect.signature(function).parameters}
    return {name for name in names if not name.endswith(_IGNORED)}


def _plain(value: Any) -> Any:
    """What JSON holds of an array or a function."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if inspect.isfunction(value):
        return value.__name__
    raise TypeError(value)


def _reference(array: object) -> Callable[[], object]:
    """A weak reference, which lets old weights be freed. NumPy's scalars take none."""
    with contextlib.suppress(TypeError):
        return weakref.ref(array)
    return lambda: array
