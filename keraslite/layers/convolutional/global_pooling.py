"""Pooling over all spatial axes."""

from typing import Any

from keraslite import ops
from keraslite.backend.contract.sizes import fits
from keraslite.layers.core.spatial import Spatial
from keraslite.ops.reductions import widened


class GlobalPooling(Spatial):
    """Reduces to (batch, channels), or with `keepdims` to spatial axes of size 1."""

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.keepdims = keepdims


class GlobalMaxPooling(GlobalPooling):
    _keras_keeps_integers = True

    def call(self, inputs: Any) -> Any:
        return ops.max(inputs, self._keras_spatial_axes, self.keepdims)


class GlobalAveragePooling(GlobalPooling):
    def call(self, inputs: Any) -> Any:
        return ops.mean(inputs, self._keras_spatial_axes, self.keepdims)


class GlobalMaxPooling1D(GlobalMaxPooling, rank=1):
    """The maximum over the steps of (batch, steps, channels), masked or not.

    >>> GlobalMaxPooling1D()([[[1.0], [3.0]]]).tolist()
    [[3.0]]
    """


class GlobalMaxPooling2D(GlobalMaxPooling, rank=2):
    """The maximum of each channel of (batch, height, width, channels).

    >>> GlobalMaxPooling2D()(ops.ones((2, 4, 4, 3))).shape
    (2, 3)
    """


class GlobalMaxPooling3D(GlobalMaxPooling, rank=3):
    """The maximum of each channel of (batch, depth, height, width, channels).

    >>> GlobalMaxPooling3D()(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 3)
    """


class GlobalAveragePooling1D(GlobalAveragePooling, rank=1):
    """The mean over the unmasked steps of (batch, steps, channels); 0 where there is none.

    >>> GlobalAveragePooling1D()([[[1.0], [3.0], [9.0]]], mask=[[True, True, False]]).tolist()
    [[2.0]]
    """

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return super().call(inputs)
        mask, (steps,) = ops.cast(mask, "bool"), self._keras_spatial_axes
        if not fits(mask.shape[1:], (inputs.shape[steps],)):
            raise ValueError(f"The mask must be (batch, steps); received shape {mask.shape}.")
        mask = ops.expand_dims(mask, self._keras_channel_axis)
        total = ops.sum(widened(ops.where(mask, inputs, 0)), steps, self.keepdims)
        count = ops.maximum(ops.sum(mask, steps, self.keepdims), 1)
        return ops.cast(total / count, self.compute_dtype)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class GlobalAveragePooling2D(GlobalAveragePooling, rank=2):
    """The mean of each channel of (batch, height, width, channels).

    >>> GlobalAveragePooling2D(keepdims=True)(ops.ones((2, 4, 4, 3))).shape
    (2, 1, 1, 3)
    """


class GlobalAveragePooling3D(GlobalAveragePooling, rank=3):
    """The mean of each channel of (batch, depth, height, width, channels).

    >>> GlobalAveragePooling3D()(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 3)
    """
