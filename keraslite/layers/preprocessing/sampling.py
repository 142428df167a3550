"""Reading images at positions between their pixels, and past their edges."""

from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.ops.shaping import gather

FILL_MODES = ("reflect", "wrap", "constant", "nearest")
METHODS = ("nearest", "bilinear")


def sample(
    images: Tensor, y: Tensor, x: Tensor, method: str, fill_mode: str, fill_value: float
) -> Tensor:
    """The pixels of `images` (N, H, W, C) at `y` and `x`, which broadcast to (N, H, W)."""
    count, height, width, channels = images.shape
    if fill_mode == "constant":
        # With a border of the fill value, reading past an edge is reading the nearest pixel.
        border = ((0, 0), (1, 1), (1, 1), (0, 0))
        bordered = ops.pad(images, border, constant_values=fill_value)
        return sample(bordered, y + 1, x + 1, method, "nearest", fill_value)
    pixels = ops.reshape(images, (count * height * width, channels))
    first_rows = ops.reshape(ops.arange(count) * height, (count, 1, 1))

    def along(position: Tensor, size: int, read: Any) -> Any:
        """Blend what `read` gives at the whole positions around `position`."""
        if method == "nearest":
            return read(_inside(ops.floor(position + 0.5), size, fill_mode))
        before = ops.floor(position)
        share = ops.cast(ops.expand_dims(position - before, -1), images.dtype)
        low, high = (read(_inside(whole, size, fill_mode)) for whole in (before, before + 1))
        return low + (high - low) * share

    def read_row(row: Tensor) -> Any:
        start = (first_rows + row) * width
        return along(x, width, lambda column: gather(pixels, start + column, 0))

    result: Tensor = along(y, height, read_row)
    return result


def _inside(position: Tensor, size: int, fill_mode: str) -> Tensor:
    """The pixel that a whole position stands for."""
    if fill_mode != "nearest":
        period = size if fill_mode == "wrap" else 2 * size
        # Much faster than an integer remainder. The half keeps rounding away from the steps.
        position = position - ops.floor((position + 0.5) / period) * period
    if fill_mode == "reflect":
        position = ops.minimum(position, 2 * size - 1 - position)
    if fill_mode == "nearest":
        position = ops.clip(position, 0, size - 1)
    return ops.cast(position, "int32")
