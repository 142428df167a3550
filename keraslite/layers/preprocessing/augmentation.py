"""Random changes that move an image's pixels and keep its size."""

import math
from typing import Any

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing.factors import Bounds, Factor, between, bounds, signs
from keraslite.layers.preprocessing.images import RandomImageLayer
from keraslite.layers.preprocessing.options import rechecked
from keraslite.ops import warping

_FILL_MODES = ("reflect", "wrap", "constant", "nearest")
_WARP_OPTIONS = ("fill_mode", "interpolation", "data_format")


@rechecked("mode", "data_format", seed=0)
class RandomFlip(RandomImageLayer):
    """Mirrors each image, with probability 1/2 for each direction that `mode` names.

    >>> RandomFlip("horizontal")(ops.ones((5, 8, 8, 3))).shape
    (5, 8, 8, 3)

    Args:
        mode: "horizontal" (left to right), "vertical" or "horizontal_and_vertical".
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

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        for axis, direction in ((1, "vertical"), (2, "horizontal")):
            if direction in self.mode:
                chosen = ops.expand_dims(draws[axis - 1], -1) < 0.5
                images = ops.where(chosen, ops.flip(images, axis), images)
        return images


class _RandomWarp(RandomImageLayer):
    """Reads each output pixel from another place.

    Common arguments:
        fill_mode: What lies past the edges of `a b c d`: "reflect" (`b a | a b c d`), "wrap" (`c d
            | a b c d`), "nearest" (`a a | a b c d`) or "constant".
        interpolation: "bilinear" or "nearest". Segmentation masks always use "nearest".
        fill_value: The value past the edges, for "constant".
    """

    def __init__(
        self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.fill_mode = arguments.one_of("fill_mode", fill_mode, _FILL_MODES)
        self.interpolation = arguments.one_of("interpolation", interpolation, warping.ORDERS)
        self.fill_value = fill_value

    def _keras_source_points(
        self, y: Tensor, x: Tensor, draws: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Where to read the pixels at `y` (height, 1) and `x` (width,), counted from the centre."""
        raise NotImplementedError

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        _, height, width, _ = images.shape
        middle_y, middle_x = (ops.cast(size - 1, "float32") / 2 for size in (height, width))
        y = ops.expand_dims(ops.arange(height, dtype="float32"), 1) - middle_y
        y, x = self._keras_source_points(y, ops.arange(width, dtype="float32") - middle_x, draws)
        method = "nearest" if are_masks else self.interpolation
        order, positions = warping.ORDERS[method], (y + middle_y, x + middle_x)
        return warping.sample(images, positions, order, self.fill_mode, self.fill_value)


@rechecked("factor", *_WARP_OPTIONS, seed=0)
class RandomRotation(_RandomWarp):
    """Turns each image anticlockwise by a fraction of a full turn, uniform within `factor`.

    >>> quarter = RandomRotation((0.25, 0.25), interpolation="nearest")
    >>> quarter(np.array([[[1], [2]], [[3], [4]]]))[..., 0].tolist()
    [[2.0, 4.0], [1.0, 3.0]]

    Args:
        factor: A pair of bounds from -1 to 1, or `f` for (-f, f).
    """

    def __init__(
        self,
        factor: Factor,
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
        self.factor = bounds("factor", factor)

    def _keras_source_points(
        self, y: Tensor, x: Tensor, draws: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        angle = between(bounds("factor", self.factor), draws[0]) * math.tau
        cos, sin = ops.cos(angle), ops.sin(angle)
        return sin * x + cos * y, cos * x - sin * y


@rechecked("height_factor", "width_factor", *_WARP_OPTIONS, seed=0)
class RandomTranslation(_RandomWarp):
    """Moves each image down and right by fractions of its size, uniform within the factors.

    >>> right = RandomTranslation(0, (0.5, 0.5), fill_mode="constant")
    >>> right(np.array([[[1], [2], [3], [4]]]))[..., 0].tolist()
    [[0.0, 0.0, 1.0, 2.0]]

    Args:
        height_factor: Bounds from -1 to 1 for the move down, or `f` for (-f, f).
        width_factor: The same for the move to the right.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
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
        self._keras_ranges()

    def _keras_ranges(self) -> tuple[Any, Any]:
        return bounds("height_factor", self.height_factor), bounds(
            "width_factor", self.width_factor
        )

    def _keras_source_points(
        self, y: Tensor, x: Tensor, draws: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        down, right = map(between, self._keras_ranges(), draws)
        return y - down * y.shape[0], x - right * x.shape[0]


@rechecked("height_factor", "width_factor", *_WARP_OPTIONS, seed=0)
class RandomZoom(_RandomWarp):
    """Shows `1 + z` times as much of each image, so a positive `z` zooms out.

    >>> closer = RandomZoom((-0.5, -0.5))
    >>> closer(np.array([[[0], [4], [8]]]))[..., 0].tolist()
    [[2.0, 4.0, 6.0]]

    Args:
        height_factor: Bounds above -1 and up to 1 within which `z` is uniform, or `f` for (-f, f).
        width_factor: The same for the width. With None, images keep their proportions.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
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
        if any(low == -1 for low, _ in self._keras_ranges()):
            raise ValueError("`height_factor` and `width_factor` must stay above -1.")

    def _keras_ranges(self) -> list[tuple[float, float]]:
        ranges = [bounds("height_factor", self.height_factor)]
        if self.width_factor is not None:
            ranges.append(bounds("width_factor", self.width_factor))
        return ranges

    def _keras_source_points(
        self, y: Tensor, x: Tensor, draws: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        zooms = list(map(between, self._keras_ranges(), draws))
        return y * (1 + zooms[0]), x * (1 + zooms[-1])


@rechecked("x_factor", "y_factor", *_WARP_OPTIONS, seed=0)
class RandomShear(_RandomWarp):
    """Slants each image, with its top left corner held in place.

    The output at column x and row y is the input at column `x + a y` and row `y + b x`. The
    signs of `a` and `b` are both reversed for half of the images.

    >>> RandomShear(0.2, 0.2)(ops.ones((5, 8, 8, 3))).shape
    (5, 8, 8, 3)

    Args:
        x_factor: Bounds from 0 to 1 within which `a` is uniform, or `f` for (-f, f).
        y_factor: The same for `b`.
    """

    _keras_draw_count = 3

    def __init__(
        self,
        x_factor: Factor = 0.0,
        y_factor: Factor = 0.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs
        )
        self.x_factor, self.y_factor = x_factor, y_factor
        self._keras_ranges()

    def _keras_ranges(self) -> list[Bounds]:
        ranges = []
        for name in ("x_factor", "y_factor"):
            low, high = bounds(name, factor := getattr(self, name), 0)
            ranges.append((low if isinstance(factor, list | tuple) else -high, high))
        return ranges

    def _keras_source_points(
        self, y: Tensor, x: Tensor, draws: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        a, b = (signs(draws[2]) * slope for slope in map(between, self._keras_ranges(), draws))
        return y + b * (x - x[0]), x + a * (y - y[0])
