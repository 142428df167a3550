"""Resizing decoded images in NumPy, where each new size costs no compilation.

Pillow's filters widen when shrinking, so their pixels would differ from those of the `Resizing`
layer and from those that Keras's models were trained on.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.ops import image

METHODS = (*image.INTERPOLATIONS, "area")


def resized(pixels: NDArray[Any], size: tuple[int, ...], method: str) -> NDArray[Any]:
    """Images (count, height, width, channels) at `size`."""
    for axis, new in enumerate(size, 1):
        if new != pixels.shape[axis]:
            sources, weights = _taps(pixels.shape[axis], new, method)
            # NumPy is slow to broadcast along an axis as short as the channels.
            spread = (
                weights[..., None].repeat(pixels.shape[3], 2)
                if axis == 2
                else weights[..., None, None]
            )
            mixed = _weighted(pixels.take(sources[0], axis), spread[0])
            for source, weight in zip(sources[1:], spread[1:], strict=True):
                mixed += _weighted(pixels.take(source, axis), weight)
            pixels = mixed
    return pixels


def _weighted(taken: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    floats = taken.astype(np.float32, copy=False)
    floats *= weights
    return floats


def letterboxed(pixels: NDArray[Any], size: tuple[int, ...], method: str) -> NDArray[Any]:
    """Images as large as fits in `size` with their own proportions, centred on zeros."""
    _, height, width, _ = pixels.shape
    inner = min(size[0], height * size[1] / width), min(size[1], width * size[0] / height)
    fitted = resized(pixels, tuple(max(int(length), 1) for length in inner), method)
    before = [int((whole - length) / 2) for whole, length in zip(size, inner, strict=True)]
    margins = [
        (before[axis], size[axis] - before[axis] - fitted.shape[axis + 1]) for axis in (0, 1)
    ]
    return np.pad(fitted, [(0, 0), *margins, (0, 0)])


@functools.lru_cache(maxsize=1024)
def _taps(old: int, new: int, method: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The old pixels that each new one mixes, and their weights: both (taps, new)."""
    places = np.arange(new)[:, None]
    if method == "nearest":
        sources, weights = (2 * places + 1) * old // (2 * new), np.ones((new, 1))
    elif method == "area":
        sources = places * old // new + np.arange(math.ceil(old / new) + 1)
        starts, stops = sources * new / old, (sources + 1) * new / old
        weights = (np.minimum(stops, places + 1) - np.maximum(starts, places)).clip(0)
    else:
        sources, weights = image._filter_taps(old, new, method, False)
    return sources.clip(0, old - 1).T.copy(), weights.T.astype(np.float32, order="C")
