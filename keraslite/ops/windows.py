"""Convolution and pooling, over any number of spatial axes and in either data format.

Common arguments:
    inputs: Shape (batch, *space, channels), or with the channels second for "channels_first".
    strides: The step between windows: one number, or one for each spatial axis.
    padding: "valid" takes only whole windows. "same" pads the inputs evenly.
    dilation_rate: The step between the elements of a window.
    pool_size: The size of a window: one number, or one for each spatial axis.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.shapes import window_positions
from keraslite.backend.contract.sizes import fits, identical, known, larger
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor, as_float, as_tensor, primitive, promote, tabulate
from keraslite.ops import equivalents, reductions, reordering
from keraslite.ops.elementwise import add
from keraslite.ops.shaping import moveaxis, narrow, pad, reshape, stack
from keraslite.symbolic import operation

PADDINGS = ("valid", "same")


def to_channels_last(x: Tensor, data_format: str | None) -> Tensor:
    if x.ndim < 3:
        raise ValueError(f"Expected a batch, spatial and channel axes; received shape {x.shape}.")
    return moveaxis(x, 1, -1) if standardize_data_format(data_format) == "channels_first" else x


def from_channels_last(x: Tensor, data_format: str | None) -> Tensor:
    return moveaxis(x, -1, 1) if standardize_data_format(data_format) == "channels_first" else x


class Window(NamedTuple):
    """A window that slides over the spatial axes of (batch, *space, channels)."""

    size: Shape
    strides: Shape
    dilation: Shape
    padding: str

    @classmethod
    def over(cls, x: Tensor, size: Any, strides: Any, padding: str, dilation: Any = 1) -> "Window":
        """From arguments as users give them."""
        rank = x.ndim - 2
        return cls(
            arguments.integers("window size", size, rank),
            arguments.integers("strides", strides, rank),
            arguments.integers("dilation_rate", dilation, rank),
            arguments.one_of("padding", padding, PADDINGS),
        )

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * rate + 1 for n, rate in zip(self.size, self.dilation, strict=True))

    def margins(self, space: Shape) -> list[tuple[int, int]]:
        """The padding before and after each axis. An odd element goes after."""
        totals = [
            larger(span - 1 - (length - 1) % step, 0) if self.padding == "same" else 0
            for length, span, step in zip(space, self.spans, self.strides, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]

    def padded(self, x: Tensor, fill: Any = None) -> Tensor:
        margins = self.margins(x.shape[1:-1])
        if not all(identical(after, 0) for _, after in margins):
            x = pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
        window_positions(x.shape[1:-1], self.size, self.strides, self.dilation)
        return x

    def counts(self, *space: int) -> NDArray[Any]:
        """How many elements of each window are not padding, to broadcast against the result."""
        counts = np.ones(())
        for length, (before, after), size, step in zip(
            space, self.margins(space), self.size, self.strides, strict=True
        ):
            starts = np.arange(-before, length + after - size + 1, step)
            inside = np.minimum(starts + size, length) - np.maximum(starts, 0)
            counts = np.multiply.outer(counts, inside if np.ptp(inside) else inside[:1])
        return counts[..., None]

    def tiles(self, axis: int) -> bool:
        """Whether the windows cover `axis` without gap or overlap, so that a reshape finds them."""
        return self.size[axis - 1] == self.strides[axis - 1] == self.spans[axis - 1]

    def taps(self, x: Tensor, axis: int) -> list[Tensor]:
        """For each place in the window, the slice along `axis` that it passes over."""
        span, step, rate = (part[axis - 1] for part in (self.spans, self.strides, self.dilation))
        reach = x.shape[axis] - span + 1
        steps = tuple(step if index == axis else 1 for index in range(x.ndim))

        def tap(start: int) -> Tensor:
            starts = tuple(start if index == axis else 0 for index in range(x.ndim))
            stops = (*x.shape[:axis], start + (reach - 1) // step * step + 1, *x.shape[axis + 1 :])
            return primitive("slice", x, starts=starts, stops=stops, steps=steps)

        return [tap(start) for start in range(0, span, rate)]

    def unfolded(self, x: Tensor, axis: int) -> Tensor:
        """`x` with `axis` replaced by two: the window's position, and the place within it."""
        if not self.tiles(axis):
            return stack(self.taps(x, axis), axis + 1)
        size = self.size[axis - 1]
        count = x.shape[axis] // size
        whole = narrow(x, axis, 0, count * size)
        return reshape(whole, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def _operands(inputs: Any, kernel: Any, data_format: str | None) -> tuple[Tensor, Tensor]:
    x, weights = promote(inputs, kernel, at_least=2)
    if weights.ndim != x.ndim or identical(weights.size, 0):
        raise ValueError(
            f"A kernel of shape {weights.shape} does not fit inputs of shape {x.shape}: it needs "
            "a size for each spatial axis, then two for the channels."
        )
    return to_channels_last(x, data_format), weights


@operation
def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """Cross-correlate with a kernel of shape (*window, channels // groups, filters).

    With `padding="same"`, each spatial size becomes ceil(size / stride).

    Args:
        kernel: Shape (*window, channels // groups, filters).
    """
    x, kernel = _operands(inputs, kernel, data_format)
    window = Window.over(x, kernel.shape[:-2], strides, padding, dilation_rate)
    outputs = equivalents.conv(
        x,
        kernel,
        strides=window.strides,
        dilation=window.dilation,
        padding=tuple(window.margins(x.shape[1:-1])),
        # Channels that are not known yet are taken to form one group.
        groups=known(larger(x.shape[-1] // kernel.shape[-2], 1)) or 1,
    )
    return from_channels_last(outputs, data_format)


@operation
def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """Convolve each channel alone, with a kernel of shape (*window, channels, multiplier).

    Args:
        kernel: Shape (*window, channels, multiplier).
    """
    x, kernel = _operands(inputs, kernel, data_format)
    *size, channels, multiplier = kernel.shape
    if not fits(channels, x.shape[-1]):
        raise ValueError(f"A depthwise kernel {kernel.shape} does not fit {x.shape[-1]} channels.")
    grouped = reshape(kernel, (*size, 1, channels * multiplier))
    outputs = conv(x, grouped, strides, padding, "channels_last", dilation_rate)
    return from_channels_last(outputs, data_format)


@operation
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """`depthwise_conv`, then a `conv` that mixes the channels.

    Args:
        depthwise_kernel: Shape (*window, channels, multiplier).
        pointwise_kernel: Shape (1, ..., 1, channels * multiplier, filters).
    """
    x = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(x, pointwise_kernel, data_format=data_format)


def checked_output_padding(output_padding: Any, strides: Shape) -> Shape | None:
    if output_padding is None:
        return None
    extras = arguments.integers("output_padding", output_padding, len(strides), minimum=0)
    if any(extra >= step for extra, step in zip(extras, strides, strict=True)):
        raise ValueError(f"`output_padding` {extras} must be less than `strides` {strides}.")
    return extras


def _transposed_extent(length: int, span: int, step: int, extra: int | None, same: bool) -> slice:
    """Which positions along one axis a transposed convolution returns."""
    if extra is None:
        tail = step if same else max(span, step)
    else:
        tail = extra + (span % 2 if same else span)
    start = max(span - tail, 0) // 2
    return slice(start, start + (length - 1) * step + tail)


@operation
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    """The transpose of `conv`, with a kernel of shape (*window, filters, channels).

    With `padding="same"` and no `output_padding`, each spatial size is multiplied by its stride.

    Args:
        kernel: Shape (*window, filters, channels).
        strides: How far apart neighbouring inputs land: one number, or one for each spatial axis.
        padding: "valid" keeps all that the windows reach. "same" trims it to size * stride.
        output_padding: How much to add at the end of each spatial axis, less than the stride. It
            chooses among the sizes that `conv` maps to one.
    """
    x, kernel = _operands(inputs, kernel, data_format)
    if not fits(kernel.shape[-1], x.shape[-1]):
        raise ValueError(f"A transposed kernel {kernel.shape} does not fit {x.shape[-1]} channels.")
    window = Window.over(x, kernel.shape[:-2], strides, padding, dilation_rate)
    extras = checked_output_padding(output_padding, window.strides) or (None,) * (x.ndim - 2)
    space, kept = [], []
    for length, span, step, extra in zip(
        x.shape[1:-1], window.spans, window.strides, extras, strict=True
    ):
        extent = _transposed_extent(length, span, step, extra, window.padding == "same")
        space.append(larger((length - 1) * step + span, extent.stop))
        kept.append(extent)
    steps = {"strides": window.strides, "dilation": window.dilation}
    outputs = primitive("conv_transpose", x, kernel, space=tuple(space), groups=1, **steps)
    return from_channels_last(outputs[:, *kept], data_format)


@operation
def max_pool(
    inputs: Any,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The maximum of each window. Of tied maxima, the first takes the gradient.

    Args:
        strides: The step between windows, by default `pool_size`.
    """
    x = to_channels_last(as_tensor(inputs), data_format)
    window = Window.over(x, pool_size, pool_size if strides is None else strides, padding)
    lowest = -math.inf if is_float(x.dtype) else np.iinfo(x.dtype).min if x.dtype != bool else 0
    pooled = reordering.max_pool(x, window.size, window.strides, lambda x: window.padded(x, lowest))
    return from_channels_last(pooled, data_format)


@operation
def average_pool(
    inputs: Any,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The mean of each window. Padding is not counted.

    Args:
        strides: The step between windows, by default `pool_size`.
    """
    x = to_channels_last(as_float(inputs), data_format)
    window = Window.over(x, pool_size, pool_size if strides is None else strides, padding)
    # One axis at a time, a window of h by w takes h + w additions rather than h * w.
    total = window.padded(reductions.widened(x))
    for axis in range(1, x.ndim - 1):
        if window.tiles(axis):
            total = reductions.sum(window.unfolded(total, axis), axis + 1)
        else:
            total = functools.reduce(add, window.taps(total, axis))
    counts = tabulate(window.counts, x.shape[1:-1], (*total.shape[1:-1], 1), total.dtype)
    return from_channels_last(as_tensor(total / counts, x.dtype), data_format)
