"""Loading, converting and resizing single images."""

from typing import Any

import numpy as np

from keraslite import arguments, ops
from keraslite.utils.images import array_to_img, img_to_array, load_img, save_img

__all__ = ["array_to_img", "img_to_array", "load_img", "save_img", "smart_resize"]


def smart_resize(
    x: Any,
    size: tuple[int, int],
    interpolation: str = "bilinear",
    data_format: str = "channels_last",
) -> Any:
    """Images cropped around their centre to the proportions of `size`, and resized to it.

    Args:
        x: An image or a batch. A NumPy array gives an array, and a tensor a tensor.
        size: The (height, width) of the result.
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5".
        data_format: "channels_last" or "channels_first".

    >>> smart_resize(np.ones((8, 20, 3), "float32"), (4, 4)).shape
    (4, 4, 3)
    """
    wanted = arguments.integers("size", size, 2)
    resized = ops.image.resize(
        x, wanted, interpolation, crop_to_aspect_ratio=True, data_format=data_format
    )
    return np.asarray(resized) if isinstance(x, np.ndarray) else resized
