"""Making one batch of samples that differ in size, for a model that starts by resizing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite.layers.layer import Layer


def to_one_size(model: Any, samples: Sequence[Any]) -> Sequence[Any]:
    """Samples of one shape for which `model` computes what it would for each of `samples` alone.

    That takes a first layer with the method `_keras_to_one_size(sample)`. Without one, or if
    their shapes are equal already, the samples are returned as they are.
    """
    if len({np.shape(sample) for sample in samples}) == 1:
        return samples
    resize = getattr(_first_layer(model), "_keras_to_one_size", None)
    return [resize(sample) for sample in samples] if resize else samples


def _first_layer(layer: object) -> Layer | None:
    """The one layer that sees the input of `layer`: itself, or one within a model at any depth."""
    # A user's own `call` may do anything to the samples before it resizes them.
    if not isinstance(layer, Layer) or not type(layer).call.__module__.startswith("keraslite."):
        return None
    if (graph := getattr(layer, "_keras_graph", None)) is None:
        return layer
    source, *others = graph.inputs
    readers = [node for node in graph.nodes if any(x is source for x in node.input_tensors)]
    if others or len(readers) != 1 or any(x is source for x in graph.outputs):
        return None
    return _first_layer(readers[0].operation)
