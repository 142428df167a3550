"""Converting images between colour spaces."""

from collections.abc import Callable
from typing import Any

from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops.elementwise import clip, floor, maximum, minimum, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.pixels import on_batch
from keraslite.ops.products import matmul
from keraslite.ops.routines import components
from keraslite.ops.shaping import stack
from keraslite.symbolic import operation

# The luma of ITU-R BT.601, rounded as in Keras.
_LUMA = [[0.2989], [0.587], [0.114]]
# Values below the precision of their dtype are black, since their hue would be noise.
_PRECISIONS = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}


def _require_three_channels(x: Tensor) -> None:
    if not fits(x.shape[-1], 3):
        raise ValueError(f"The images must have 3 channels; received {x.shape[-1]}.")


def _converted(
    convert: Callable[[Tensor], list[Tensor]], images: Any, data_format: str | None
) -> Tensor:
    def on_floats(x: Tensor) -> Tensor:
        _require_three_channels(x)
        if not is_float(x.dtype):
            raise ValueError(f"The images must be floats from 0 to 1; received {x.dtype}.")
        return as_tensor(stack(convert(x), -1), x.dtype)

    return on_batch(on_floats, images, 2, data_format)


@operation
@fused
def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    """One channel of 0.2989 R + 0.587 G + 0.114 B, which is rounded down for integers.

    Images that have one channel stay as they are.
    """

    def gray(x: Tensor) -> Tensor:
        if identical(x.shape[-1], 1):
            return x
        _require_three_channels(x)
        return as_tensor(matmul(widened(as_float(x)), _LUMA), x.dtype)

    return on_batch(gray, images, 2, data_format)


def _hsv(x: Tensor) -> list[Tensor]:
    x = widened(where(abs(x) < _PRECISIONS[x.dtype.name], 0, x))
    red, green, blue = components(x, 3)
    value = maximum(maximum(red, green), blue)
    spread = value - minimum(minimum(red, green), blue)
    # The largest channel picks a third of the circle, and the other two the place within it.
    is_red, is_green = value == red, value == green
    offset = where(is_red, green - blue, where(is_green, blue - red, red - green))
    turn = offset / (6 * where(spread > 0, spread, 1))
    hue = where(
        is_red, where(turn < 0, turn + 1, turn), where(is_green, turn + 1 / 3, turn + 2 / 3)
    )
    saturation = where(value > 0, spread / where(value > 0, value, 1), 0)
    return [where(spread > 0, hue, 0), saturation, value]


@operation
@fused
def rgb_to_hsv(images: Any, data_format: str | None = None) -> Tensor:
    """Hue, saturation and value. The first two run from 0 to 1; the value is the largest channel.

    >>> rgb_to_hsv([[[0.0, 1.0, 1.0]]]).tolist()
    [[[0.5, 1.0, 1.0]]]
    """
    return _converted(_hsv, images, data_format)


def _rgb(x: Tensor) -> list[Tensor]:
    hue, saturation, value = components(widened(x), 3)
    sixths = 6 * (hue - floor(hue))
    ramps = abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)
    return [value * (1 - saturation + saturation * clip(ramp, 0, 1)) for ramp in ramps]


@operation
@fused
def hsv_to_rgb(images: Any, data_format: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`. A hue outside the range from 0 to 1 wraps around."""
    return _converted(_rgb, images, data_format)
