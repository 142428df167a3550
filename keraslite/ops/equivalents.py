"""Convolutions and pools in equal forms that take less work, chosen by their spatial sizes."""

import math
from typing import Any

from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import all_known
from keraslite.backend.tensor import Tensor, primitive
from keraslite.ops.shaping import narrow, reshape

# From this many places, a window is pooled one axis at a time.
_FEWEST_SEPARATED_PLACES = 16


def conv(x: Tensor, kernel: Tensor, **settings: Any) -> Tensor:
    """The primitive, on the part of the kernel that matters."""
    if not all_known(x.shape[1:], kernel.shape):
        return primitive("conv", x, kernel, **settings)
    steps = settings["strides"], settings["dilation"], settings["padding"]
    kernel, settings["padding"] = _without_idle_taps(x.shape[1:-1], kernel, *steps)
    # Axes that the window takes whole, as it does the embeddings of a text, are more channels.
    rank = x.ndim - 2
    axes = zip(x.shape[1:-1], kernel.shape, settings["padding"], settings["dilation"], strict=False)
    is_whole = [(size, pads, rate) == (length, (0, 0), 1) for length, size, pads, rate in axes]
    kept = max((axis + 1 for axis in range(rank) if not is_whole[axis]), default=0)
    depth = math.prod(kernel.shape[kept:-1])
    if kernel.shape[-2] == x.shape[-1] < depth:
        ones = (1,) * (rank - kept)
        x = reshape(x, (*x.shape[: kept + 1], *ones, depth))
        kernel = reshape(kernel, (*kernel.shape[:kept], *ones, depth, kernel.shape[-1]))
    return primitive("conv", x, kernel, **settings)


def _without_idle_taps(
    space: Shape, kernel: Tensor, strides: Shape, dilation: Shape, padding: Any
) -> tuple[Tensor, Any]:
    """The kernel and the padding, less the outer taps that only ever lie on padding.

    On the 1 by 1 maps that end a network for small images, those are eight taps of nine.
    """
    margins = []
    for axis, (length, step, rate, (before, after)) in enumerate(
        zip(space, strides, dilation, padding, strict=True)
    ):
        size = kernel.shape[axis]
        last_start = (length + before + after - (size - 1) * rate - 1) // step * step
        first = max(math.ceil((before - last_start) / rate), 0)
        stop = min((before + length - 1) // rate + 1, size)
        cut = before - first * rate, after - (size - stop) * rate
        if 0 < stop - first < size and min(cut) >= 0:
            kernel, (before, after) = narrow(kernel, axis, first, stop), cut
        margins.append((before, after))
    return kernel, tuple(margins)


def max_pool(x: Tensor, window: Shape, strides: Shape) -> Tensor:
    """The primitive. One axis at a time, a window of h by w takes h + w passes and not h * w."""
    if math.prod(window) < _FEWEST_SEPARATED_PLACES or math.prod(window) == max(window):
        return primitive("max_pool", x, window=window, strides=strides)
    # With the last axis first, the first of tied maxima still takes the gradient.
    for axis in reversed(range(len(window))):
        size, step = (
            tuple(n if index == axis else 1 for index, n in enumerate(sizes))
            for sizes in (window, strides)
        )
        x = primitive("max_pool", x, window=size, strides=step) if max(*size, *step) > 1 else x
    return x
