"""DropBlock."""

from typing import Any

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend.contract.sizes import smaller
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor, as_float, primitive
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.regularization.base import RateLayer


class DropBlock2D(RateLayer):
    """Drops rectangles of each channel of an image, since neighbouring pixels say the same.

    A block of h by w starts, at each place where it fits in an image of H by W, with probability

        gamma = rate * H * W / (h * w * (H - h + 1) * (W - w + 1))

    Each sample is then divided by the share of it that was kept. Blocks may overlap, so a little
    less than `rate` is dropped. A block larger than the image is cut to it.
    Ghiasi et al., "DropBlock: A regularization method for convolutional networks", 2018.

    Args:
        block_size: The side of a dropped square, or the (height, width) of a rectangle.

    >>> DropBlock2D(0.1, block_size=3)(ops.ones((2, 8, 8, 4)), training=True).shape
    (2, 8, 8, 4)
    """

    def __init__(
        self,
        rate: float,
        block_size: Any = 7,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, seed, **kwargs)
        self.block_size = arguments.integers("block_size", block_size, 2)
        self.data_format = standardize_data_format(data_format)
        self.input_spec = InputSpec(ndim=4)

    def _keras_noisy(self, inputs: Tensor) -> Any:
        channel_axis = 3 if self.data_format == "channels_last" else 1
        x = ops.moveaxis(as_float(inputs), channel_axis, 3)
        kept = self._keras_outside_blocks(*x.shape)
        share = ops.mean(
            ops.cast(kept, "float32" if x.dtype.itemsize < 4 else x.dtype), (1, 2, 3), True
        )
        scaled = ops.cast(x * ops.divide_no_nan(1, share), x.dtype)
        return ops.moveaxis(ops.where(kept, scaled, 0), 3, channel_axis)

    def _keras_outside_blocks(self, batch: int, height: int, width: int, channels: int) -> Tensor:
        tall, wide = smaller(self.block_size[0], height), smaller(self.block_size[1], width)
        rows, columns = height - tall + 1, width - wide + 1
        coverage = ops.cast(height * width, "float64") / (tall * wide * rows * columns)
        gamma = (1 - self._keras_kept_share()) * coverage
        threshold = ops.cast(ops.minimum(gamma * 2**32, 2**32 - 1), "uint32")
        starts = K.random_bits((batch, rows, columns, channels), self.seed_generator) < threshold
        # The window keeps its full size in a smaller image, since an export needs a fixed one.
        down, across = self.block_size
        margins = (0, 0), (down - 1, tall - 1), (across - 1, wide - 1), (0, 0)
        covered = ops.pad(ops.cast(starts, "uint8"), margins)
        # One axis at a time costs h + w passes instead of h * w.
        for window in ((down, 1), (1, across)):
            covered = primitive("max_pool", covered, window=window, strides=(1, 1))
        return ops.equal(covered, 0)
