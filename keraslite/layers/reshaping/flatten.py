"""Layers that rearrange their input."""

import math
from typing import Any

from keraslite import ops
from keraslite.backend.settings import standardize_data_format
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer


class Flatten(Layer):
    """Joins all axes but the batch. Channels that come first are moved last beforehand.

    >>> Flatten()(ops.ones((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = standardize_data_format(data_format)
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Any) -> Any:
        if self.data_format == "channels_first" and inputs.ndim > 2:
            inputs = ops.moveaxis(inputs, 1, -1)
        return ops.reshape(inputs, (len(inputs), math.prod(inputs.shape[1:])))
