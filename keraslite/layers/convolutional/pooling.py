"""Pooling over windows."""

from typing import Any

from keraslite import arguments, ops
from keraslite.layers.core.spatial import Spatial
from keraslite.ops.windows import PADDINGS


class Pooling(Spatial):
    """Reduces each window to one value a channel.

    Args:
        pool_size: The window's size: one integer, or one for each spatial axis.
        strides: How far the window moves at a time. By default `pool_size`, so that none overlap.
    """

    def __init__(
        self,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, name=name, **kwargs)
        self.pool_size = arguments.integers("pool_size", pool_size, self.rank)
        self.strides = arguments.integers(
            "strides", pool_size if strides is None else strides, self.rank
        )
        self.padding = arguments.one_of("padding", padding, PADDINGS)


class MaxPooling(Pooling):
    _keras_keeps_integers = True

    def call(self, inputs: Any) -> Any:
        return ops.max_pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)


class AveragePooling(Pooling):
    def call(self, inputs: Any) -> Any:
        return ops.average_pool(
            inputs, self.pool_size, self.strides, self.padding, self.data_format
        )


class MaxPooling1D(MaxPooling, rank=1, pool_size=2):
    """The maximum of each window of (batch, steps, channels).

    >>> MaxPooling1D()([[[1.0], [3.0], [2.0], [0.0]]]).tolist()
    [[[3.0], [2.0]]]
    """


class MaxPooling2D(MaxPooling, rank=2, pool_size=(2, 2)):
    """The maximum of each window of (batch, height, width, channels).

    >>> MaxPooling2D()(ops.ones((2, 9, 9, 3))).shape
    (2, 4, 4, 3)
    """


class MaxPooling3D(MaxPooling, rank=3, pool_size=(2, 2, 2)):
    """The maximum of each window of (batch, depth, height, width, channels).

    >>> MaxPooling3D()(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 2, 2, 2, 3)
    """


class AveragePooling1D(AveragePooling, rank=1):
    """The mean of each window of (batch, steps, channels). Padding is not counted.

    >>> AveragePooling1D(2, padding="same")([[[1.0], [3.0], [5.0]]]).tolist()
    [[[2.0], [5.0]]]
    """


class AveragePooling2D(AveragePooling, rank=2):
    """The mean of each window of (batch, height, width, channels). Padding is not counted.

    >>> AveragePooling2D(2)(ops.ones((2, 8, 8, 3))).shape
    (2, 4, 4, 3)
    """


class AveragePooling3D(AveragePooling, rank=3):
    """The mean of each window of (batch, depth, height, width, channels). Padding is not counted.

    >>> AveragePooling3D(2)(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 2, 2, 2, 3)
    """
