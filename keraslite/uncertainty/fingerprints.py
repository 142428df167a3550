"""Telling whether a model still predicts as it did, on any backend and in any process."""

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from keraslite.backend.dropping import DropRate
from keraslite.backend.variables import Variable, snapshot
from keraslite.backend.watching import members
from keraslite.layers.input import InputLayer

if TYPE_CHECKING:
    from keraslite.training.trainer import Trainer


class Fingerprint:
    """A hash of a model's weights, dropout rates, vocabularies and kinds of layer.

    Arrays never change, so it is computed again only once a Variable holds another array.
    """

    def __init__(self) -> None:
        self._parts: tuple[object, list[Variable], bytes] = None, [], b""
        self._last: tuple[object, list[Callable[[], object]], str] = None, [], ""

    def of(self, model: "Trainer") -> str:
        # The engine has new facts after any edit to the model's layers.
        facts, parts = model._keras_engine.refresh(), self._parts
        if parts[0] is not facts:
            parts = self._parts = facts, *_parts(model)
        _, variables, description = parts
        values = list(snapshot(variables).values())
        seen, arrays, digest = self._last
        if seen is facts and all(x() is y.raw for x, y in zip(arrays, values, strict=True)):
            return digest
        hasher = hashlib.sha256(description)
        for value in values:
            hasher.update(np.ascontiguousarray(value.host()).reshape(-1).view(np.uint8).data)
        self._last = facts, [_reference(value.raw) for value in values], hasher.hexdigest()
        return hasher.hexdigest()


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
    """The class and activation of each layer, which show an edit that touches no weight.

    Whole configs would differ between releases, and with settings that only training uses.
    """
    for layer in model.layers:
        if hasattr(layer, "_keras_engine"):
            yield from _kinds(layer)
        elif not isinstance(layer, InputLayer):
            activation = getattr(layer, "activation", None)
            yield type(layer).__name__, getattr(activation, "__name__", "")


def _reference(array: object) -> Callable[[], object]:
    """A weak reference, which lets old weights be freed. NumPy's scalars take none."""
    with contextlib.suppress(TypeError):
        return weakref.ref(array)
    return lambda: array
