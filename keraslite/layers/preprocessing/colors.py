"""Random changes to an image's colours. Segmentation masks are left alone."""

from typing import Any

from keraslite import backend as K
from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing import factors
from keraslite.layers.preprocessing.factors import Bounds, Factor, between
from keraslite.layers.preprocessing.images import RandomImageLayer
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.precision import working_dtype


def _brightened(images: Tensor, factor: Bounds, value_range: Bounds, draw: Tensor) -> Tensor:
    shift = between(factor, ops.expand_dims(draw, -1)) * (value_range[1] - value_range[0])
    return ops.clip(images + ops.cast(shift, images.dtype), *value_range)


def _contrasted(images: Tensor, margins: Bounds, value_range: Bounds, draw: Tensor) -> Tensor:
    contrast = between((1 - margins[0], 1 + margins[1]), ops.expand_dims(draw, -1))
    mean = ops.mean(images, axis=(1, 2), keepdims=True)
    return ops.clip((images - mean) * ops.cast(contrast, images.dtype) + mean, *value_range)


@rechecked("factor", "value_range", "data_format", seed=0)
class RandomBrightness(RandomImageLayer):
    """Adds one number to all of each image, and clips it to `value_range`.

    >>> RandomBrightness((0.5, 0.5), (0, 1))([[[0.25, 0.75]]]).tolist()
    [[[0.75, 1.0]]]

    Args:
        factor: The bounds of what is added, as shares of the value range, from -1 (black) to 1
            (white). A single `f` stands for (-f, f).
    """

    def __init__(
        self, factor: Factor, value_range: Bounds = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.factor = factors.bounds("factor", factor)
        self.value_range = factors.checked_range(value_range)

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        return images if are_masks else _brightened(images, self.factor, self.value_range, draws[0])


@rechecked("factor", "value_range", "data_format", seed=0)
class RandomContrast(RandomImageLayer):
    """`(x - mean) * c + mean` for each channel of each image, clipped to `value_range`.

    >>> RandomContrast(0.5)(ops.full((1, 1, 2), 9.0)).tolist()
    [[[9.0, 9.0]]]

    Args:
        factor: `(lower, upper)`, or one number for both. `c` is uniform from `1 - lower` to
            `1 + upper`.
    """

    def __init__(
        self, factor: Factor, value_range: Bounds = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.factor = factors.contrast_margins("factor", factor)
        self.value_range = factors.checked_range(value_range)

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        return images if are_masks else _contrasted(images, self.factor, self.value_range, draws[0])


_JITTER_FACTORS = ("brightness_factor", "contrast_factor", "saturation_factor", "hue_factor")


@rechecked(*_JITTER_FACTORS, "value_range", "data_format", seed=0)
class RandomColorJitter(RandomImageLayer):
    """Changes each image's brightness, contrast, saturation and hue, in that order.

    A factor that is None leaves its step out. Saturation and hue need RGB images.

    >>> grey = RandomColorJitter(saturation_factor=(0, 0))
    >>> grey([[[255.0, 0.0, 51.0]]]).tolist()
    [[[255.0, 255.0, 255.0]]]

    Args:
        brightness_factor: The `factor` of a `RandomBrightness`.
        contrast_factor: The `factor` of a `RandomContrast`.
        saturation_factor: Bounds from 0 to 1, or `f` for (0, f). A draw `s` multiplies the
            saturation by `s / (1 - s)`: 0 is grey, 0.5 changes nothing, and 1 is fully saturated.
        hue_factor: Bounds from 0 to 1, or `f` for (0, f), for how far the hue turns in either
            direction. 1 is half of the colour circle.
    """

    _keras_draw_count = 5

    def __init__(
        self,
        value_range: Bounds = (0, 255),
        brightness_factor: Factor | None = None,
        contrast_factor: Factor | None = None,
        saturation_factor: Factor | None = None,
        hue_factor: Factor | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.value_range = factors.checked_range(value_range)
        self.brightness_factor, self.contrast_factor = brightness_factor, contrast_factor
        self.saturation_factor, self.hue_factor = saturation_factor, hue_factor
        self._keras_ranges()

    def _keras_ranges(self) -> list[Bounds | None]:
        def checked(name: str) -> Bounds | None:
            if (factor := getattr(self, name)) is None:
                return None
            if name == "contrast_factor":
                return factors.contrast_margins(name, factor)
            return factors.bounds(name, factor, -1 if name == "brightness_factor" else 0)

        return list(map(checked, _JITTER_FACTORS))

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        if are_masks:
            return images
        brightness, contrast, saturation, hue = self._keras_ranges()
        if brightness:
            images = _brightened(images, brightness, self.value_range, draws[0])
        if contrast:
            images = _contrasted(images, contrast, self.value_range, draws[1])
        if not (saturation or hue):
            return images
        low, high = self.value_range
        unit = (ops.cast(images, working_dtype(images.dtype.name)) - low) / (high - low)
        gain: Tensor | float = 1.0
        if saturation:
            share = between(saturation, draws[2])
            gain = share / (1 - share + K.epsilon())
        turn = factors.signs(draws[3]) * between(hue, draws[4]) / 2 if hue else 0.0
        unit = _recolored(ops.clip(unit, 0, 1), gain, turn)
        return ops.cast(unit * (high - low) + low, images.dtype)


def _recolored(images: Tensor, gain: Tensor | float, turn: Tensor | float) -> Tensor:
    """RGB from 0 to 1, with the saturation times `gain` and the hue moved by `turn` circles.

    Going through `rgb_to_hsv` and `hsv_to_rgb` gives the same, in five times as long on JAX.
    """
    if images.shape[-1] != 3:
        raise ValueError(f"Saturation and hue need 3 channels; received {images.shape[-1]}.")
    red, green, blue = ops.unstack(images, axis=-1)
    value = ops.maximum(ops.maximum(red, green), blue)
    spread = value - ops.minimum(ops.minimum(red, green), blue)
    # The hue in sixths of the circle: red is at 0, green at 2 and blue at 4.
    others = ops.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = ops.where(value == red, green - blue, others) / ops.where(spread > 0, spread, 1)
    # Each channel is full near its own hue, and falls by the spread towards the opposite one.
    places = ops.expand_dims(hue + 6 * turn, -1) + ops.convert_to_tensor([5, 3, 1], images.dtype)
    fall = ops.clip(2 - abs(places - 6 * ops.floor(places / 6) - 2), 0, 1)
    spread = ops.minimum(spread * gain, value)
    recolored: Tensor = ops.expand_dims(value, -1) - ops.expand_dims(spread, -1) * fall
    return recolored
