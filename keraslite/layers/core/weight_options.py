"""Reading the constructor arguments that describe a weight."""

from typing import Any

from keraslite import constraints, initializers, regularizers
from keraslite.layers.layer import Layer


def configure_weight(
    layer: Layer, role: str, initializer: Any, regularizer: Any, constraint: Any
) -> None:
    """Set the attributes that the layer's config and its `_add_configured_weight` read."""
    setattr(layer, f"{role}_initializer", initializers.get(initializer))
    setattr(layer, f"{role}_regularizer", regularizers.get(regularizer))
    setattr(layer, f"{role}_constraint", constraints.get(constraint))
