"""Loading, converting and saving single images."""

import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, filesystem
from keraslite.backend import dtypes
from keraslite.backend.settings import floatx, standardize_data_format
from keraslite.utils import decoding
from keraslite.utils.decoding import COLOR_MODES, pillow

if TYPE_CHECKING:
    from PIL.Image import Image

_RESAMPLINGS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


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
) -> "Image":
    """A Pillow image from a file.

    Pillow's colour modes have 8 bits a channel, so a 16-bit image is scaled to them. In
    `"grayscale"` mode, a grey image of 16 bits, 32 bits or floats keeps its values.

    Args:
        path: A path, or a binary file.
        color_mode: "grayscale", "rgb" or "rgba".
        target_size: The (height, width) to resize to.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Whether to crop the image around its centre before resizing it.
    """
    mode = COLOR_MODES[arguments.one_of("color_mode", color_mode, COLOR_MODES)]
    resampling = arguments.one_of("interpolation", interpolation, _RESAMPLINGS)
    image = decoding.read_image(path, mode)
    if target_size is None:
        return image
    # Scripts often pass a model's whole input shape, with its channels.
    height, width = arguments.integers("target_size", tuple(target_size)[:2], 2)
    box = central_box(image.size, (width, height)) if keep_aspect_ratio else None
    # Older releases of Pillow have no filters for 16 bits.
    wide = image.convert("I") if image.mode == "I;16" else image
    resized = wide.resize((width, height), pillow().Resampling[resampling.upper()], box)
    return resized if wide is image else _in_16_bits(resized)


def _in_16_bits(image: "Image") -> "Image":
    narrow: Image = pillow().fromarray(np.asarray(image).clip(0, 65535).astype("<u2"))
    return narrow


def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> NDArray[Any]:
    """A Pillow image as an array with three axes.

    Args:
        img: The image, or an array of its pixels.
        data_format: "channels_last" or "channels_first". By default, the global setting.
        dtype: By default floatx, or float32 where half precision would round the pixels. An
            integer dtype that cannot hold them is refused.
    """
    array = dtypes.numbers_in(img)
    if dtype is None:
        too_coarse = dtypes.as_dtype(floatx()).itemsize < 4 and array.dtype.itemsize > 1
        dtype = dtypes.as_dtype("float32" if too_coarse else floatx())
    array = dtypes.to_array(array, np.dtype(dtype))
    if array.ndim not in (2, 3):
        raise ValueError(f"An image has 2 or 3 axes, but this has shape {array.shape}.")
    array = np.atleast_3d(array)
    channels_first = standardize_data_format(data_format) == "channels_first"
    return array.transpose(2, 0, 1) if channels_first else array


def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None
) -> "Image":
    """An array with 1, 3 or 4 channels as a Pillow image.

    Args:
        x: The pixels, with three axes.
        data_format: "channels_last" or "channels_first". By default, the global setting.
        scale: Whether to stretch the values over 0 to 255. Otherwise colours are clipped to that
            range, and grey values only at 0.
        dtype: The dtype to compute in, if it is float32 or float64. An integer dtype drops
            fractions first.

    >>> array_to_img(np.zeros((4, 6, 3))).size
    (6, 4)
    """
    wanted = np.dtype(dtype) if dtype else dtypes.as_dtype(floatx())
    is_exact = not scale and np.asarray(x).dtype.kind in "iu"
    array = np.asarray(x, np.float64 if is_exact else np.promote_types(wanted, np.float32))
    array = np.trunc(array, dtype=np.float64) if wanted.kind in "iu" else array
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
        pixels = array.clip(0, 255).astype(np.uint8)
    else:
        grey = array[..., 0].astype(np.float64).clip(0, np.iinfo(np.int32).max)
        pixels = grey.astype(np.int32 if grey.max() >= 256 else np.uint8)
    image: Image = pillow().fromarray(pixels)
    return image


def save_img(
    path: Any,
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Write an array as an image.

    Args:
        path: A path, or a binary file.
        x: The pixels, with three axes, of which one has 1, 3 or 4 channels.
        data_format: "channels_last" or "channels_first". By default, the global setting.
        file_format: Such as "png". By default, the format that the path's suffix names.
        scale: Whether to stretch the values over 0 to 255. Otherwise grey values above 255 are
            written in 16 bits or, in a TIFF, in 32 if they need them.
        **kwargs: Options for Pillow's `Image.save`.
    """
    image = array_to_img(x, data_format, scale)
    if isinstance(path, str | os.PathLike):
        path = filesystem.writable_path(path)
    elif file_format is None:
        raise ValueError("Saving to an open file needs `file_format`, such as 'png'.")
    name = (file_format or os.path.splitext(path)[1][1:]).lower()
    file_format = pillow().registered_extensions().get(f".{name}", file_format)
    if image.mode == "RGBA" and file_format == "JPEG":
        warnings.warn(
            "JPEG has no alpha channel, so this RGBA image is saved as RGB.", stacklevel=2
        )
        image = image.convert("RGB")
    elif image.mode == "I":
        image = _deep_grey_for(image, file_format)
    image.save(path, file_format, **kwargs)


def _deep_grey_for(image: "Image", file_format: str | None) -> "Image":
    """An image of 32-bit integers, in a mode in which this format keeps its values."""
    brightest = int(np.asarray(image).max())
    if file_format in ("PNG", "TIFF", "JPEG2000", "PPM") and brightest <= 65535:
        # Pillow writes 32-bit integers to a PGM file as 16 bits.
        return image if file_format == "PPM" else _in_16_bits(image)
    if file_format != "TIFF":
        raise ValueError(
            f"The {file_format} format cannot hold the grey value {brightest}. Save the image as "
            "a TIFF, or pass scale=True."
        )
    return image
