"""Reading constructor arguments that many layers have."""

import numbers
from typing import Any

from keraslite import constraints, initializers, regularizers
from keraslite.layers.layer import Layer


def configure_weight(
    layer: Layer, role: str, initializer: Any, regularizer: Any, constraint: Any
) -> None:
    """Set the attributes that the layer's config and its `_keras_add_configured_weight` read."""
    setattr(layer, f"{role}_initializer", initializers.get(initializer))
    setattr(layer, f"{role}_regularizer", regularizers.get(regularizer))
    setattr(layer, f"{role}_constraint", constraints.get(constraint))


def axis_argument(name: str, value: Any, several: bool = True) -> Any:
    """An axis as an int or, if `several` may be given and were, a list of them."""
    listed = several and isinstance(value, list | tuple)
    items = value if listed else [value]
    if not items or any(isinstance(x, bool) or not isinstance(x, numbers.Integral) for x in items):
        wanted = "an integer or a list of them" if several else "an integer"
        raise ValueError(f"`{name}` must be {wanted}; received {value!r}.")
    return list(map(int, items)) if listed else int(value)
