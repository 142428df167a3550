"""Decoding image files through Pillow, whose own conversions clip whatever exceeds 8 bits."""

import io
import os
import re
import sys
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite import filesystem
from keraslite.utils import headers

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

ImageSource: TypeAlias = filesystem.FilePath | IO[bytes]

COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
# Pillow's weights of red, green and blue in grey, from ITU-R BT.601.
_LUMA = np.array([0.299, 0.587, 0.114])
_TIFF_BITS_PER_SAMPLE, _TIFF_SAMPLE_FORMAT, _TIFF_UNSIGNED = 258, 339, 1
_READ_BYTES = 1 << 16
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class DamagedImageError(OSError, ValueError):
    """A file is not a whole image. Pillow's own error for that is an OSError."""


class _InMemory(io.BytesIO):
    """A file that was read at once, which is quicker than Pillow's many small reads of it."""

    path: filesystem.FilePath

    def __repr__(self) -> str:
        return os.fspath(self.path)


def pillow() -> ModuleType:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("Images need Pillow: pip install pillow.") from error
    return Image


def read_image(source: ImageSource, mode: str) -> "Image":
    """The image in one of `COLOR_MODES`. For "L", a deeper grey image keeps its values."""
    image, _ = _decode(source)
    if not _is_deep_grey(image):
        return _converted(image, mode)
    grey, white = _grey_values(image)
    if mode == "L":
        if grey.dtype == np.uint32 and grey.max() >= 2**31:  # No integer mode holds these.
            grey = grey.astype(np.float32)
        elif image.mode != "I;16B":  # Pillow's filters and conversions misread that byte order.
            return image
        native: Image = pillow().fromarray(grey)
        return native
    if white is not None:
        grey = grey // ((white + 1) // 256)
    elif (misfits := grey[grey != np.trunc(grey.clip(0, 255))]).size:
        raise ValueError(
            f"The image {source} holds {grey.dtype} values such as {misfits[0]}, which 8-bit "
            "colour cannot hold, and whose range is unknown. Use color_mode='grayscale'."
        )
    return _converted(pillow().fromarray(grey.astype(np.uint8)), mode)


def read_pixels(path: filesystem.FilePath, mode: str) -> NDArray[Any]:
    """The image as (height, width, channels), with white at 255 and no precision lost.

    Values whose white is unknown stay as they are.
    """
    content = _content_of(path)
    if (familiar := headers.decoded(content, pillow())) is not None:
        return np.atleast_3d(np.asarray(_converted(familiar, mode)))
    file = _InMemory(content)
    file.path = path
    image, tiles = _decode(file)
    headers.remember(content, image, tiles)
    if _is_deep_grey(image):
        grey, white = _grey_values(image)
        return _with_channels(grey[..., None] * (1.0 if white is None else 255 / white), mode)
    if (colours := _deep_colours(path, image, tiles)) is not None:
        return _with_channels(colours, mode)
    return np.atleast_3d(np.asarray(_converted(image, mode)))


def _content_of(path: filesystem.FilePath) -> bytes:
    """A whole file, in half the system calls of `open`. Each lets another thread take over."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        return b"".join(iter(lambda: os.read(descriptor, _READ_BYTES), b""))
    finally:
        os.close(descriptor)


def _decode(source: ImageSource, layout: str | None = None) -> tuple["ImageFile", list[Any]]:
    """The image with its file closed, and Pillow's list of how each of its tiles was stored.

    `layout` is a raw mode of Pillow's to read the stored bytes with, in place of the file's own.
    """
    library = pillow()
    source = filesystem.local_path(source) if isinstance(source, str | os.PathLike) else source
    try:
        with library.open(source) as image:
            tiles = list(getattr(image, "tile", None) or ())
            if layout is not None:
                image.tile = [_with_layout(tile, layout) for tile in tiles]
            image.load()
    except (OSError, SyntaxError, ValueError, library.DecompressionBombError) as error:
        if getattr(error, "filename", None):
            raise
        raise DamagedImageError(f"Cannot read the image {source}: {error}") from error
    return image, tiles


def _with_layout(tile: Any, layout: str) -> Any:
    *place, options = tile
    changed = (*place, layout if isinstance(options, str) else (layout, *options[1:]))
    return tile._make(changed) if hasattr(tile, "_make") else changed


def _converted(image: "Image", mode: str) -> "Image":
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def _is_deep_grey(image: "Image") -> bool:
    return image.mode.startswith(("I", "F"))


def _grey_values(image: "Image") -> tuple[NDArray[Any], int | None]:
    """The values of a deep grey image, and that of white. None if the format does not fix it."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return values.astype(np.uint16), 2 ** tags.get(_TIFF_BITS_PER_SAMPLE, (16,))[0] - 1
    unsigned = tags and tags.get(_TIFF_SAMPLE_FORMAT, (_TIFF_UNSIGNED,))[0] == _TIFF_UNSIGNED
    # Pillow reads unsigned 32-bit integers as signed ones.
    return (values.view(np.uint32) if image.mode == "I" and unsigned else values), None


def _deep_colours(
    path: filesystem.FilePath, image: "Image", tiles: list[Any]
) -> NDArray[Any] | None:
    """The channels of a 16-bit colour image, with white at 255. None for any other image.

    Pillow keeps the high byte of each value. Told that the bytes are in the other order, it gives
    the low ones.
    """
    if image.format not in ("PNG", "TIFF", "PPM") or not tiles:
        return None
    codec, _, offset, options = tiles[0]
    if codec == "ppm" and image.mode == "RGB" and (white := options[-1]) > 255:
        stored = np.fromfile(path, ">u2", image.height * image.width * 3, offset=offset)
        return np.asarray(stored.reshape(image.height, image.width, 3) * (255 / white))
    layout = options if isinstance(options, str) else options[0]
    if layout == "LA;16B":  # Grey and alpha take four bytes, as many as 8-bit RGBA.
        pairs = np.asarray(_decode(path, "RGBA")[0]).view(">u2")
        return np.asarray(pairs[..., [0, 0, 0, 1]] / 257)
    if not (parts := re.fullmatch(r"(RGB[AX]?;16)([BLN])", layout)):
        return None
    low, _ = _decode(path, parts[1] + _OTHER_BYTE_ORDER[parts[2]])
    values = np.asarray(image, np.float64) * 256 + np.asarray(low)
    return np.asarray(values[..., : 4 if image.mode == "RGBA" else 3] / 257)


def _with_channels(pixels: NDArray[Any], mode: str) -> NDArray[np.float32]:
    """Grey, RGB or RGBA pixels with the channels of `mode`."""
    colours, alpha = pixels[..., :3], pixels[..., 3:]
    if mode == "L":
        channels = [colours if colours.shape[-1] == 1 else colours @ _LUMA[:, None]]
    else:
        channels = [np.broadcast_to(colours, (*pixels.shape[:2], 3))]
    if mode == "RGBA":
        channels.append(alpha if alpha.size else np.full_like(pixels[..., :1], 255))
    return np.concatenate(channels, axis=-1, dtype=np.float32)
