"""Sparing work before a max pool, by looking at how a compiled function made its input.

Each function here makes anew the steps that it changes. The backend drops the first ones, unless
something else uses them too.
"""

import math
from collections.abc import Callable
from typing import Any

from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.sizes import all_known, identical
from keraslite.backend.tensor import Tensor, primitive
from keraslite.ops import equivalents

# A convolution is cut down only to this share of its outputs or less. On a large image the border
# is too little to repay a copy of the inputs.
_LARGEST_SHARE = 0.9


def _is_bias(x: Tensor, source: Tensor, bias: Tensor) -> bool:
    return identical((source.shape, math.prod(bias.shape[:-1])), (x.shape, 1))


def max_pool(x: Tensor, window: Shape, strides: Shape, pad: Callable[[Tensor], Tensor]) -> Tensor:
    """The primitive, of `pad(x)`. A ReLU or a bias keeps a channel's order, so it comes after."""
    match x.origin if is_float(x.dtype) else None:
        case "relu", (source,), _:
            return primitive("relu", max_pool(source, window, strides, pad))
        case "add", (source, bias), _ if _is_bias(x, source, bias):
            return primitive("add", max_pool(source, window, strides, pad), bias)
    x = pad(x)
    if x.origin and x.origin[0] == "conv" and all_known(space := x.shape[1:-1]):
        axes = zip(space, window, strides, strict=True)
        read = tuple(length - (length - size) % step for length, size, step in axes)
        x = _corner(x, read) if _repays(x, read) else x
    return equivalents.max_pool(x, window, strides)


def _repays(x: Tensor, space: Shape) -> bool:
    return math.prod(space) <= _LARGEST_SHARE * math.prod(x.shape[1:-1])


def _reach(space: Shape, window: Shape, strides: Shape, dilation: Shape) -> list[int]:
    """How many places along each axis the first `space` windows cover."""
    axes = zip(space, window, strides, dilation, strict=True)
    return [(count - 1) * step + (size - 1) * rate + 1 for count, size, step, rate in axes]


def _corner(x: Tensor, space: Shape) -> Tensor:
    """The first `space` places along each spatial axis. The others are not computed at all.

    A pool of 2 never reads the last row and column of 11 by 11 outputs, which are a sixth of them.
    """
    if space == x.shape[1:-1]:
        return x
    match x.origin if _repays(x, space) else None:
        case "relu", (source,), _:
            return primitive("relu", _corner(source, space))
        case "add", (source, bias), _ if _is_bias(x, source, bias):
            return primitive("add", _corner(source, space), bias)
        case "max_pool", (source,), settings if all_known(source.shape[1:-1]):
            reach = _reach(space, settings["window"], settings["strides"], (1,) * len(space))
            return primitive("max_pool", _corner(source, tuple(reach)), **settings)
        case "conv", (source, kernel), settings if all_known(source.shape[1:-1]):
            return _corner_of_conv(source, kernel, space, settings)
    stops = (x.shape[0], *space, x.shape[-1])
    return primitive("slice", x, starts=(0,) * x.ndim, stops=stops, steps=(1,) * x.ndim)


def _corner_of_conv(x: Tensor, kernel: Tensor, space: Shape, settings: dict[str, Any]) -> Tensor:
    reach = _reach(space, kernel.shape[:-2], settings["strides"], settings["dilation"])
    read, padding = [], []
    for length, covered, (before, _) in zip(x.shape[1:-1], reach, settings["padding"], strict=True):
        read.append(min(covered - before, length))
        padding.append((before, covered - before - read[-1]))
    return primitive(
        "conv", _corner(x, tuple(read)), kernel, **settings | {"padding": tuple(padding)}
    )
