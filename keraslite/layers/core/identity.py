"""Layers that return their input."""

from typing import Any

from keraslite import regularizers
from keraslite.layers.layer import Layer


class Identity(Layer):
    """Returns its input, which may be nested: a placeholder, or a way to name a tensor.

    >>> Identity()([[1.0, 2.0]]).tolist()
    [[1.0, 2.0]]
    """

    supports_masking = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def call(self, inputs: Any) -> Any:
        return inputs


def _factor(name: str) -> property:
    """One factor of a layer's `L1L2` activity regularizer, as an attribute of the layer."""

    def read(layer: Layer) -> float:
        return float(getattr(layer.activity_regularizer, name, 0.0))

    def write(layer: Any, value: float) -> None:
        factors = {"l1": layer.l1, "l2": layer.l2, name: value}
        layer.activity_regularizer = regularizers.L1L2(**factors)

    return property(read, write)


class ActivityRegularization(Identity):
    """Returns its input, and adds `l1 * sum(|x|) + l2 * sum(x ** 2)` a sample to the loss.

    Args:
        l1: The factor of the sum of absolute values, which drives some activations to 0.
        l2: The factor of the sum of squares, which keeps all activations small.

    >>> layer = ActivityRegularization(l1=0.5)
    >>> _ = layer([[1.0, -3.0]])
    >>> float(layer.losses[0])
    2.0
    """

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(activity_regularizer=regularizers.L1L2(l1, l2), **kwargs)

    l1, l2 = _factor("l1"), _factor("l2")

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config.pop("activity_regularizer", None)
        return config
