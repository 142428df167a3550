"""Random changes that keep an image's size."""

import math
from typing import Any

import numpy as np

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing import sampling
from keraslite.layers.preprocessing.images import RandomImageLayer
from keraslite.layers.preprocessing.options import rechecked

_WARP_OPTIONS = ("fill_mode", "interpolation", "data_format")


def _bounds(name: str, factor: Any) -> tuple[float, float]:
    """A pair as it is, in order; a single number `f` as (-f, f)."""
    if not isinstance(factor, list | tuple):
        size = abs(arguments.number(name, factor, -1, 1))
        return -size, size
    if len(factor) != 2:
        raise ValueError(f"`{name}` must be a number or a pair of them; received {factor!r}.")
    low, high = sorted(arguments.number(name, bound, -1, 1) for bound in factor)
    return low, high


def _between(bounds: tuple[float, float], draw: Tensor) -> Any:
    return bounds[0] + draw * (bounds[1] - bounds[0])


@rechecked("mode", "data_format", seed=0)
class RandomFlip(RandomImageLayer):
    """Mirrors each image, with probability 1/2 for each direction that `mode` names.

    >>> RandomFlip("horizontal")(ops.ones((5, 8, 8, 3))).shape
    (5, 8, 8, 3)
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        modes = ("horizontal", "vertical", "horizontal_and_vertical")
        self.mode = arguments.one_of("mode", mode, modes)

    def _augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        for axis, direction in ((1, "vertical"), (2, "horizontal")):
            if direction in self.mode:
                chosen = ops.expand_dims(draws[axis - 1], -1) < 0.5
                images = ops.where(chosen, ops.flip(images, axis), images)
        return images


@rechecked("factor", "value_range", "data_format", seed=0)
class RandomContrast(RandomImageLayer):
    """`(x - mean) * c + mean` for each channel of each image, clipped to `value_range`.

    `c` is uniform from `1 - lower` to `1 + upper`. `factor` is that pair, or one number for both.

    >>> RandomContrast(0.5)(ops.full((1, 1, 2), 9.0)).tolist()
    [[[9.0, 9.0]]]
    """

    def __init__(
        self, factor: Any, value_range: Any = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        pair = factor if isinstance(factor, list | tuple) else (factor, factor)
        if len(pair) != 2:
            raise ValueError(f"`factor` must be a number or a pair of them; received {factor!r}.")
        upper = arguments.number("factor", pair[1], 0)
        self.factor = (arguments.number("factor", pair[0], -upper, 1), upper)
        if np.shape(value_range) != (2,) or not value_range[0] < value_range[1]:
            raise ValueError(f"`value_range` must be (low, high); received {value_range!r}.")
        self.value_range = tuple(value_range)

    def _augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        if are_masks:
            return images
        contrast = _between((1 - self.factor[0], 1 + self.factor[1]), ops.expand_dims(draws[0], -1))
        mean = ops.mean(images, axis=(1, 2), keepdims=True)
        return ops.clip(
            (images - mean) * ops.cast(contrast, images.dtype) + mean, *self.value_range
        )


class _RandomWarp(RandomImageLayer):
    """Reads each output pixel from another place. `fill_mode` says what lies past the edges."""

    def __init__(
        self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.fill_mode = arguments.one_of("fill_mode", fill_mode, sampling.FILL_MODES)
        self.interpolation = arguments.one_of("interpolation", interpolation, sampling.METHODS)
        self.fill_value = fill_value

    def _source(self, y: Tensor, x: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Where to read the pixels at `y` (height, 1) and `x` (width,), counted from the centre."""
        raise NotImplementedError

    def _augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        _, height, width, _ = images.shape
        middle_y, middle_x = (ops.cast(size - 1, "float32") / 2 for size in (height, width))
        y = ops.expand_dims(ops.arange(height, dtype="float32"), 1) - middle_y
        y, x = self._source(y, ops.arange(width, dtype="float32") - middle_x, draws)
        method = "nearest" if are_masks else self.interpolation
        return sampling.sample(
            images, y + middle_y, x + middle_x, method, self.fill_mode, self.fill_value
        )


@rechecked("factor", *_WARP_OPTIONS, seed=0)
class RandomRotation(_RandomWarp):
    """Turns each image anticlockwise by a fraction of a full turn, uniform within `factor`.

    `factor` is a pair of bounds, or `f` for (-f, f).

    >>> quarter = RandomRotation((0.25, 0.25), interpolation="nearest")
    >>> quarter(np.array([[[1], [2]], [[3], [4]]]))[..., 0].tolist()
    [[2.0, 4.0], [1.0, 3.0]]
    """

    def __init__(
        self,
        factor: Any,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs
        )
        self.factor = _bounds("factor", factor)

    def _source(self, y: Tensor, x: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor]:
        angle = _between(_bounds("factor", self.factor), draws[0]) * math.tau
        cos, sin = ops.cos(angle), ops.sin(angle)
        return sin * x + cos * y, cos * x - sin * y


@rechecked("height_factor", "width_factor", *_WARP_OPTIONS, seed=0)
class RandomTranslation(_RandomWarp):
    """Moves each image down and right by fractions of its size, uniform within the factors.

    A factor is a pair of bounds, or `f` for (-f, f).

    >>> right = RandomTranslation(0, (0.5, 0.5), fill_mode="constant")
    >>> right(np.array([[[1], [2], [3], [4]]]))[..., 0].tolist()
    [[0.0, 0.0, 1.0, 2.0]]
    """

    def __init__(
        self,
        height_factor: Any,
        width_factor: Any,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs
        )
        self.height_factor, self.width_factor = height_factor, width_factor
        self._ranges()

    def _ranges(self) -> tuple[Any, Any]:
        return _bounds("height_factor", self.height_factor), _bounds(
            "width_factor", self.width_factor
        )

    def _source(self, y: Tensor, x: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor]:
        down, right = map(_between, self._ranges(), draws)
        return y - down * y.shape[0], x - right * x.shape[0]


@rechecked("height_factor", "width_factor", *_WARP_OPTIONS, seed=0)
class RandomZoom(_RandomWarp):
    """Shows `1 + z` times as much of each image, so a positive `z` zooms out.

    `z` is uniform within a factor: a pair of bounds, or `f` for (-f, f). Without `width_factor`,
    images keep their proportions.

    >>> closer = RandomZoom((-0.5, -0.5))
    >>> closer(np.array([[[0], [4], [8]]]))[..., 0].tolist()
    [[2.0, 4.0, 6.0]]
    """

    def __init__(
        self,
        height_factor: Any,
        width_factor: Any = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs
        )
        self.height_factor, self.width_factor = height_factor, width_factor
        if any(low == -1 for low, _ in self._ranges()):
            raise ValueError("`height_factor` and `width_factor` must stay above -1.")

    def _ranges(self) -> list[tuple[float, float]]:
        ranges = [_bounds("height_factor", self.height_factor)]
        if self.width_factor is not None:
            ranges.append(_bounds("width_factor", self.width_factor))
        return ranges

    def _source(self, y: Tensor, x: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor]:
        zooms = list(map(_between, self._ranges(), draws))
        return y * (1 + zooms[0]), x * (1 + zooms[-1])
