"""Decoding a JPEG or PNG file whose header has been seen before.

Pillow parses a header in Python, which for a small image takes longer than decoding it. The files
of a data set often have the same header, byte for byte, and then Pillow's findings are reused.
"""

import collections
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_HEADER = 1 << 12
# A chunk of a PNG has its length and its type before its data, and a checksum after.
_BEFORE_DATA, _AFTER_DATA = 8, 4


class _Header(NamedTuple):
    content: bytes
    is_png: bool
    mode: str
    size: tuple[int, int]
    # The name of Pillow's decoder, and that decoder's arguments.
    decoder: str
    options: Any


_latest: collections.deque[_Header] = collections.deque(maxlen=8)


def remember(content: bytes, image: "Image", tiles: list[Any]) -> None:
    """Note how Pillow decoded this file, if its header alone decided that."""
    is_special = {"interlace", "transparency", "loop"} & image.info.keys()
    if is_special or len(tiles) != 1 or image.mode not in ("L", "RGB", "RGBA"):
        return
    decoder, _, offset, options = tiles[0]
    if image.format == "PNG" and options == image.mode:
        end = offset - _BEFORE_DATA
    elif image.format == "JPEG":
        end = _start_of_scan(content)
    else:
        return
    if end <= _LONGEST_HEADER:
        is_png = image.format == "PNG"
        _latest.appendleft(_Header(content[:end], is_png, image.mode, image.size, decoder, options))


def _start_of_scan(content: bytes) -> int:
    """Where a JPEG's header ends. Each of its segments is a marker and a length of two bytes."""
    position = 2
    while position <= _LONGEST_HEADER and content[position : position + 2] != b"\xff\xda":
        position += 2 + int.from_bytes(content[position + 2 : position + 4])
    return position + 2


def decoded(content: bytes, pillow: ModuleType) -> "Image | None":
    """The image, or None if its header is new or the file is damaged."""
    for header in tuple(_latest):
        if content.startswith(header.content):
            data = _pixel_chunks(content, len(header.content)) if header.is_png else content
            try:
                image: Image = pillow.frombytes(
                    header.mode, header.size, data, header.decoder, header.options
                )
            except ValueError:
                return None
            return image
    return None


def _pixel_chunks(content: bytes, position: int) -> bytes:
    chunks = []
    while content[position + 4 : (start := position + _BEFORE_DATA)] == b"IDAT":
        stop = start + int.from_bytes(content[position : position + 4])
        chunks.append(content[start:stop])
        position = stop + _AFTER_DATA
    return b"".join(chunks)
