"""Layers that enlarge the spatial axes by whole factors."""

from typing import Any

from keraslite import arguments, ops
from keraslite.layers.core.spatial import Spatial
from keraslite.ops.axes import sizes


class UpSampling(Spatial):
    """Repeats each element `size` times along each spatial axis.

    Args:
        size: The whole factor by which to enlarge: one for all spatial axes, or one for each.
    """

    _keras_keeps_integers = True

    def __init__(self, size: Any, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        factors = arguments.integers("size", size, self.rank)
        self.size: Any = factors[0] if self.rank == 1 else factors

    def call(self, inputs: Any) -> Any:
        for axis, factor in zip(self._keras_spatial_axes, sizes(self.size), strict=True):
            inputs = ops.repeat(inputs, factor, axis)
        return inputs


class UpSampling1D(UpSampling, rank=1):
    """Repeats each step of (batch, steps, channels) `size` times.

    >>> UpSampling1D()([[[1.0], [2.0]]]).tolist()
    [[[1.0], [1.0], [2.0], [2.0]]]
    """

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(size, "channels_last", **kwargs)


class UpSampling2D(UpSampling, rank=2):
    """Enlarges (batch, height, width, channels) by any `interpolation` of `ops.image.resize`.

    Args:
        interpolation: "nearest" repeats pixels. "bilinear", "bicubic", "lanczos3" and "lanczos5"
            blend them.

    >>> UpSampling2D(interpolation="bilinear")(ops.ones((2, 4, 4, 3))).shape
    (2, 8, 8, 3)
    """

    def __init__(
        self,
        size: Any = (2, 2),
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(size, data_format, **kwargs)
        self.interpolation = arguments.one_of(
            "interpolation", interpolation, ops.image.INTERPOLATIONS
        )

    def call(self, inputs: Any) -> Any:
        if self.interpolation == "nearest":
            return super().call(inputs)
        pairs = zip(self._keras_spatial_axes, self.size, strict=True)
        target = [inputs.shape[axis] * factor for axis, factor in pairs]
        return ops.image.resize(inputs, target, self.interpolation, data_format=self.data_format)


class UpSampling3D(UpSampling, rank=3, size=(2, 2, 2)):
    """Repeats each voxel of (batch, depth, height, width, channels).

    >>> UpSampling3D()(ops.ones((2, 2, 2, 2, 3))).shape
    (2, 4, 4, 4, 3)
    """
