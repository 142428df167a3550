"""Activation functions."""

from typing import Any

from keraslite import ops
from keraslite.serialization import lookup_functions

_get, serialize, deserialize = lookup_functions("activations")


def get(identifier: Any) -> Any:
    """The activation for a name or config. None is `linear`."""
    return linear if identifier is None else _get(identifier)


def linear(x: Any) -> Any:
    """x."""
    return x


def relu(x: Any) -> Any:
    """max(x, 0)."""
    return ops.relu(x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return ops.sigmoid(x)


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x) / sum(exp(x)) along `axis`."""
    return ops.softmax(x, axis)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return ops.tanh(x)
