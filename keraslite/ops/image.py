"""Operations on images, one or a batch of them.

Common arguments:
    target_height: The height of the result.
    target_width: The width of the result.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import (
    all_known,
    as_size,
    at_most,
    identical,
    larger,
    none_negative,
    smaller,
)
from keraslite.backend.recording import replaceable
from keraslite.backend.tensor import Tensor, as_float, as_tensor, tabulate
from keraslite.ops import reductions
from keraslite.ops.axes import sizes
from keraslite.ops.blurring import gaussian_blur, ssim
from keraslite.ops.colors import hsv_to_rgb, rgb_to_grayscale, rgb_to_hsv
from keraslite.ops.pixels import on_batch, saturated
from keraslite.ops.products import matmul
from keraslite.ops.shaping import (
    gather,
    moveaxis,
    narrow,
    pad,
    reshape,
    transpose,
)
from keraslite.ops.warping import affine_transform, map_coordinates
from keraslite.ops.windows import Window
from keraslite.symbolic import operation

__all__ = [
    "affine_transform",
    "crop_images",
    "extract_patches",
    "gaussian_blur",
    "hsv_to_rgb",
    "map_coordinates",
    "pad_images",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "ssim",
]

Host = NDArray[Any]

# A product with a mostly zero matrix beats gathering taps until the matrix is this much larger.
_MOST_PIXELS_A_TAP = 128
# Rows this long are mixed where they lie, which spares moving their axis last and back.
_SHORTEST_MIXED_ROW = 16


def _cubic(distance: Host) -> Host:
    """Keys' cubic with a = -1/2."""
    near = 1 + distance**2 * (1.5 * distance - 2.5)
    weights: Host = np.where(distance < 1, near, -0.5 * (distance - 1) * (distance - 2) ** 2)
    return weights


def _lanczos(radius: int, distance: Host) -> Host:
    weights: Host = np.sinc(distance) * np.sinc(distance / radius)
    return weights


# Each filter's radius, and its weight at a distance within that radius.
_FILTERS: dict[str, tuple[int, Callable[[Host], Host]]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, _cubic),
    "lanczos3": (3, functools.partial(_lanczos, 3)),
    "lanczos5": (5, functools.partial(_lanczos, 5)),
}
INTERPOLATIONS = ("nearest", *_FILTERS)


@operation
def extract_patches(
    images: Any,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Each window, flattened in the order (row, column, channel), as the channels of one pixel.

    Three sizes take patches of volumes.

    Args:
        size: The height and width of a patch, or one number for both.
        strides: The steps between patches, by default `size`.
        dilation_rate: The steps between the pixels of a patch.
        padding: "valid" takes only whole patches. "same" adds zeros around the images.

    >>> extract_patches(np.ones((2, 20, 20, 3)), 5).shape
    (2, 4, 4, 75)
    """
    rank = 3 if len(sizes(size)) == 3 else 2

    def extract(x: Tensor) -> Tensor:
        window = Window.over(x, size, size if strides is None else strides, padding, dilation_rate)
        x = functools.reduce(window.unfolded, range(rank, 0, -1), window.padded(x))
        x = transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1))
        return reshape(x, (*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :])))

    return on_batch(extract, images, rank, data_format)


@operation
def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """The images at `size`, (height, width), in their own dtype: integers are rounded and clipped.

    Args:
        size: The new (height, width).
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5".
        antialias: Whether to widen the filter when shrinking, so that no pixel is skipped.
        crop_to_aspect_ratio: Whether to avoid distortion by first cropping around the centre.
        pad_to_aspect_ratio: Whether to avoid distortion by first padding evenly.
        fill_mode: How to pad. It must be "constant".
        fill_value: The value to pad with.

    >>> resize(np.array([[[0.0], [4.0]]]), (1, 4))[0, :, 0].tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    interpolation = arguments.one_of("interpolation", interpolation, INTERPOLATIONS)
    arguments.one_of("fill_mode", fill_mode, ("constant",))
    target = sizes(size)
    if len(target) != 2 or not all(at_most(1, length) for length in target):
        raise ValueError(f"`size` must be a positive height and width; received {size!r}.")
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")

    def resized(x: Tensor) -> Tensor:
        if identical(math.prod(x.shape[1:3]), 0):
            raise ValueError(f"Cannot resize an empty image of size {x.shape[1:3]}.")
        dtype = x.dtype
        if crop_to_aspect_ratio:
            x = _cropped_like(x, target)
        if pad_to_aspect_ratio:
            x = _padded_like(x, target, fill_value)
        for axis, length in enumerate(target, start=1):
            if identical(length, x.shape[axis]):
                continue
            if interpolation == "nearest":
                x = gather(x, tabulate(nearest, (x.shape[axis], length), (length,), int), axis)
            else:
                wide = reductions.widened(as_float(x))
                x = filtered(wide, axis, length, interpolation, antialias)
        return saturated(x, dtype)

    return on_batch(resized, images, 2, data_format)


def _proportional(x: Tensor, target: Shape) -> tuple[int, int]:
    """The height that suits the images' width at the target's aspect ratio, and the converse."""
    return x.shape[2] * target[0] // target[1], x.shape[1] * target[1] // target[0]


def _cropped_like(x: Tensor, target: Shape) -> Tensor:
    for axis, length in enumerate(_proportional(x, target), start=1):
        kept = smaller(larger(length, 1), x.shape[axis])
        start = (x.shape[axis] - kept) // 2
        x = narrow(x, axis, start, start + kept)
    return x


def _padded_like(x: Tensor, target: Shape, fill: float) -> Tensor:
    pairs = zip(_proportional(x, target), x.shape[1:3], strict=True)
    margins = [(larger(wanted - length, 0) // 2,) * 2 for wanted, length in pairs]
    return pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)


def nearest(old: int, new: int) -> Host:
    """For each new pixel, the old one at its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _filter_taps(old: int, new: int, interpolation: str, antialias: bool) -> tuple[Host, Host]:
    """For each new pixel, the old pixels that it mixes and their weights: both (new, taps)."""
    radius, weigh = _FILTERS[interpolation]
    stretch = max(old / new, 1) if antialias else 1
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    reach = math.ceil(radius * stretch)
    sources = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
    distance = np.abs(sources - centres) / stretch
    weights = np.where((distance < radius) & (sources >= 0) & (sources < old), weigh(distance), 0)
    return sources.clip(0, old - 1), weights / weights.sum(axis=1, keepdims=True)


@replaceable
def filtered(x: Tensor, axis: int, new: int, interpolation: str, antialias: bool) -> Tensor:
    """`x` with `new` pixels along `axis`."""
    old = x.shape[axis]
    taps = functools.cache(lambda old, new: _filter_taps(old, new, interpolation, antialias))

    def as_matrix(old: int, new: int) -> Host:
        (sources, weights), matrix = taps(old, new), np.zeros((old, new))
        np.add.at(matrix, (sources, np.arange(new)[:, None]), weights)
        return matrix

    if all_known(old, new):
        sources, weights = taps(old, new)
        if old > _MOST_PIXELS_A_TAP * sources.shape[1]:
            spread = weights.reshape(*sources.shape, *[1] * (x.ndim - axis - 1))
            return reductions.sum(gather(x, as_tensor(sources), axis) * spread, axis + 1)
    matrix = tabulate(as_matrix, (old, new), (old, new), x.dtype)
    if all_known(rest := x.shape[axis + 1 :]) and math.prod(rest) >= _SHORTEST_MIXED_ROW:
        mixed = matmul(transpose(matrix), reshape(x, (*x.shape[: axis + 1], math.prod(rest))))
        return reshape(mixed, (*x.shape[:axis], new, *rest))
    return moveaxis(matmul(moveaxis(x, axis, -1), matrix), -1, axis)


def _margins(
    length: int, names: tuple[str, str, str], given: tuple[int | None, ...], sign: int
) -> tuple[int, int]:
    """The two margins of an axis, from any two of them and the new length.

    `sign` is 1 if the margins are added, and -1 if they are cut off.
    """
    listed = ", ".join(f"{name}={value}" for name, value in zip(names, given, strict=True))
    if sum(value is None for value in given) != 1:
        raise ValueError(f"Give exactly two of {', '.join(names)}; received {listed}.")
    before, after, target = (0 if value is None else as_size(value) for value in given)
    if given[2] is not None:
        rest = sign * (target - length) - before - after
        before, after = (rest, after) if given[0] is None else (before, rest)
    if not none_negative((before, after, length + sign * (before + after))):
        raise ValueError(f"An axis of {length} pixels does not allow {listed}.")
    return before, after


@operation
def pad_images(
    images: Any,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """The images in a frame of zeros. For each axis, give two of its three numbers.

    Args:
        top_padding, bottom_padding: How many rows to add on that side.
        left_padding, right_padding: How many columns to add on that side.
    """

    def framed(x: Tensor) -> Tensor:
        names = "top_padding", "bottom_padding", "target_height"
        rows = _margins(x.shape[1], names, (top_padding, bottom_padding, target_height), 1)
        names = "left_padding", "right_padding", "target_width"
        columns = _margins(x.shape[2], names, (left_padding, right_padding, target_width), 1)
        return pad(x, [(0, 0), rows, columns, (0, 0)])

    return on_batch(framed, images, 2, data_format)


@operation
def crop_images(
    images: Any,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """A box out of the images. For each axis, give two of its three numbers.

    Args:
        top_cropping, bottom_cropping: How many rows to cut off on that side.
        left_cropping, right_cropping: How many columns to cut off on that side.
    """

    def cropped(x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        names = "top_cropping", "bottom_cropping", "target_height"
        top, bottom = _margins(height, names, (top_cropping, bottom_cropping, target_height), -1)
        names = "left_cropping", "right_cropping", "target_width"
        left, right = _margins(width, names, (left_cropping, right_cropping, target_width), -1)
        return narrow(narrow(x, 1, top, height - bottom), 2, left, width - right)

    return on_batch(cropped, images, 2, data_format)
