"""Reading and writing images through Pillow."""

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.settings import floatx, standardize_data_format

COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_RESAMPLINGS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("Images need Pillow: pip install pillow.") from error
    return Image


def open_image(path: Any) -> Any:
    """The decoded image, with its file closed."""
    pillow = _pillow()
    try:
        with pillow.open(path) as image:
            image.load()
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        if getattr(error, "filename", None):
            raise
        raise DamagedImageError(f"Cannot read the image {path}: {error}") from error
    return image


class DamagedImageError(OSError, ValueError):
    """A file is not a whole image. Pillow's own error for that is an OSError."""


def in_mode(image: Any, mode: str) -> Any:
    """The image with 8 bits a channel, in one of Pillow's modes."""
    if image.mode.startswith("I;16"):
        # Pillow would clip, and leave nearly every pixel white.
        image = _pillow().fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def central_box(size: tuple[int, int], target: tuple[int, int]) -> tuple[int, int, int, int]:
    """The largest box with the proportions of `target`. All are as in Pillow: x before y."""
    width = min(size[0], max(size[1] * target[0] // target[1], 1))
    height = min(size[1], max(size[0] * target[1] // target[0], 1))
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def load_img(
    path: Any,
    color_mode: str = "rgb",
    target_size: Any = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Any:
    """A Pillow image from a path or a binary file, resized to `target_size`, (height, width).

    With `keep_aspect_ratio` it is first cropped around its centre. 16-bit grey images keep their
    depth in `"grayscale"` mode.
    """
    mode = COLOR_MODES[arguments.one_of("color_mode", color_mode, COLOR_MODES)]
    resampling = arguments.one_of("interpolation", interpolation, _RESAMPLINGS)
    image = open_image(path)
    if not (mode == "L" and image.mode.startswith("I")):
        image = in_mode(image, mode)
    if target_size is None:
        return image
    # Scripts often pass a model's whole input shape, with its channels.
    height, width = arguments.integers("target_size", tuple(target_size)[:2], 2)
    box = central_box(image.size, (width, height)) if keep_aspect_ratio else None
    return image.resize((width, height), _pillow().Resampling[resampling.upper()], box)


def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> NDArray[Any]:
    """A Pillow image as an array with three axes, of floats by default."""
    array = np.array(img, dtype or floatx())
    if array.ndim not in (2, 3):
        raise ValueError(f"An image has 2 or 3 axes, but this has shape {array.shape}.")
    array = np.atleast_3d(array)
    channels_first = standardize_data_format(data_format) == "channels_first"
    return array.transpose(2, 0, 1) if channels_first else array


def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None
) -> Any:
    """An array with 1, 3 or 4 channels as a Pillow image. `scale` stretches it over 0 to 255.

    >>> array_to_img(np.zeros((4, 6, 3))).size
    (6, 4)
    """
    array = np.asarray(x, dtype or floatx())
    channel_axis = 0 if standardize_data_format(data_format) == "channels_first" else -1
    if array.ndim != 3 or array.shape[channel_axis] not in (1, 3, 4):
        raise ValueError(
            f"An image needs 3 axes, with 1, 3 or 4 channels on axis {channel_axis}; "
            f"received shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError("An image cannot hold NaN or infinite values.")
    array = np.moveaxis(array, channel_axis, -1)
    if scale:
        array = array - float(array.min())
        array = array / (array.max() or 1) * 255
    if array.shape[-1] > 1:
        return _pillow().fromarray(array.clip(0, 255).astype(np.uint8))
    grey = array[..., 0].clip(0)
    return _pillow().fromarray(grey.astype(np.int32 if grey.max() >= 256 else np.uint8))


def save_img(
    path: Any,
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Write an array as an image, in the format that the path names. `kwargs` go to Pillow."""
    image = array_to_img(x, data_format, scale)
    if file_format is None and not isinstance(path, str | os.PathLike):
        raise ValueError("Saving to an open file needs `file_format`, such as 'png'.")
    name = (file_format or os.path.splitext(path)[1][1:]).lower()
    file_format = _pillow().registered_extensions().get(f".{name}", file_format)
    if image.mode == "RGBA" and file_format == "JPEG":
        warnings.warn(
            "JPEG has no alpha channel, so this RGBA image is saved as RGB.", stacklevel=2
        )
        image = image.convert("RGB")
    elif image.mode == "I" and file_format == "PNG":
        image = image.convert("I;16")
    image.save(path, file_format, **kwargs)
