"""Layers as plain data, and back."""

from collections.abc import Mapping
from typing import Any

from keraslite.hints import AnyLayer
from keraslite.layers.layer import Layer
from keraslite.serialization import deserialize_keras_object, serialize_keras_object


def serialize(layer: Layer) -> dict[str, Any]:
    """The class and the config of a layer, as data that JSON can hold. Weights are left out.

    Args:
        layer: A layer or a model.
    """
    config: dict[str, Any] = serialize_keras_object(layer)
    return config


def deserialize(
    config: dict[str, Any], custom_objects: Mapping[str, Any] | None = None
) -> AnyLayer:
    """The inverse of `serialize`: a layer with new weights.

    Args:
        config: A dict with a `class_name` and a `config`.
        custom_objects: Your own classes and functions by name, unless they are registered.
    """
    layer = deserialize_keras_object(config, custom_objects)
    if not isinstance(layer, Layer):
        raise ValueError(f"`config` must describe a layer; received {config!r:.200}.")
    return layer
