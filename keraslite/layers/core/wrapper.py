"""The base of layers that are built around another one."""

from typing import Any

from keraslite.layers.layer import Layer


class Wrapper(Layer):
    """A layer around another, which it builds and keeps in its config. Subclasses write `call`.

    Args:
        layer: The layer to wrap. It becomes the attribute `layer`.

    >>> class Residual(Wrapper):
    ...     def call(self, inputs):
    ...         return inputs + self.layer(inputs)
    >>> Residual(keraslite.layers.Dense(3))(ops.ones((2, 3))).shape
    (2, 3)
    """

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        if not isinstance(layer, Layer):
            raise ValueError(f"{type(self).__name__} wraps a Layer; received {layer!r}.")
        super().__init__(**kwargs)
        self.layer: Any = layer

    def build(self, input_shape: Any = None) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)
