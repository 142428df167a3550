"""Layers that apply an activation function."""

from typing import Any

from keraslite import activations
from keraslite.layers.layer import Layer


class Activation(Layer):
    """Applies a function of `keraslite.activations`, given by name or itself.

    >>> Activation("relu")([[-1.0, 2.0]]).tolist()
    [[0.0, 2.0]]
    """

    supports_masking = True

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return self.activation(inputs)
