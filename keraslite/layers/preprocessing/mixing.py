"""Augmentation that replaces part of an image: with noise, or with another image of the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import arguments, ops, random
from keraslite.backend import checks
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing import factors
from keraslite.layers.preprocessing.factors import Bounds, Factor, between
from keraslite.layers.preprocessing.images import RandomImageLayer, count_of, images_of
from keraslite.layers.preprocessing.options import rechecked
from keraslite.ops.shaping import gather


def _span(size: int, share: Tensor, draw: Tensor) -> Tensor:
    """Booleans (N, 1, size), true along a stretch of that `share` of `size`, placed by `draw`."""
    whole = ops.cast(size, "float32")
    start = draw * (1 - share) * whole
    centres = ops.arange(size, dtype="float32") + 0.5
    inside: Tensor = (centres >= start) & (centres < start + share * whole)
    return inside


def _box(images: Tensor, shares: Sequence[Tensor], draws: Sequence[Tensor]) -> list[Tensor]:
    """The rows (N, H, 1, 1) and the columns (N, 1, W, 1) of a rectangle in each image."""
    rows, columns = map(_span, images.shape[1:3], shares, draws)
    return [ops.expand_dims(ops.swapaxes(rows, 1, 2), -1), ops.expand_dims(columns, -1)]


@rechecked("factor", "scale", "fill_value", "value_range", "data_format", seed=0)
class RandomErasing(RandomImageLayer):
    """Overwrites a random rectangle of each image (Zhong et al., 2020).

    >>> RandomErasing((1, 1), scale=(1, 1), fill_value=7)(ops.zeros((1, 2, 1))).tolist()
    [[[7.0], [7.0]]]

    Args:
        factor: Bounds from 0 to 1, or `f` for (0, f). An image's chance of being erased is
            uniform within them, so the default erases half of the images.
        scale: Bounds for the rectangle's share of the area, or `f` for (0, f). Its height and its
            width are each the square root of such a share.
        fill_value: One number, or one for each channel. None is noise that fills `value_range`.
    """

    _keras_draw_count = 5

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = (0.02, 0.33),
        fill_value: float | Sequence[float] | None = None,
        value_range: Bounds = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor = factors.bounds("factor", factor, 0)
        self.scale = factors.bounds("scale", scale, 0)
        for value in () if fill_value is None else np.ravel(fill_value).tolist():
            arguments.number("fill_value", value)
        self.fill_value = fill_value
        self.value_range = factors.checked_range(value_range)

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        if are_masks:
            return images
        shares = [ops.sqrt(between(self.scale, draw)) for draw in draws[:2]]
        rows, columns = _box(images, shares, draws[2:4])
        # A chance that is itself uniform comes to the same as the mean of its bounds.
        erased = ops.expand_dims(draws[4] < sum(self.factor) / 2, -1)
        if self.fill_value is None:
            noise = random.uniform(images.shape, 0, 1, "float32", self.seed_generator)
            fill: Any = between(self.value_range, noise)
        else:
            fill = np.clip(np.ravel(self.fill_value), *self.value_range)
            if len(fill) not in (1, images.shape[-1]):
                raise ValueError(
                    f"`fill_value` has {len(fill)} values, for images of {images.shape[-1]} "
                    "channels."
                )
        return ops.where(rows & erased & columns, ops.cast(fill, images.dtype), images)


class _Mixing(RandomImageLayer):
    """Pairs each image with a random one of its batch, and mixes a dict's "labels" alike."""

    def _keras_mix(self, data: Any, partners: Tensor) -> tuple[Any, Tensor]:
        """`data` with its images and masks mixed, and the share (N,) that each kept of itself."""
        raise NotImplementedError

    def _keras_augmented(self, data: Any) -> Any:
        partners = random.shuffle(ops.arange(count_of(data)), seed=self.seed_generator)
        mixed, kept = self._keras_mix(data, partners)
        if not isinstance(data, dict) or "labels" not in data:
            return mixed
        labels = _as_shares(ops.convert_to_tensor(data["labels"]))
        if images_of(data).ndim == 3:
            return mixed | {"labels": labels}
        return mixed | {"labels": _blended(labels, partners, kept)}


def _as_shares(labels: Tensor) -> Tensor:
    """The labels as floats. The mean of two class numbers would be some third class."""
    if labels.dtype.kind not in "biu":
        return labels
    shares = ops.cast(labels, "float32")
    checks.require(
        (shares == 0) | (shares == 1),
        lambda: ValueError(
            "Class numbers cannot be mixed. Give the labels one-hot, as utils.to_categorical makes "
            "them, or as floats if they are quantities."
        ),
    )
    return shares


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    return ops.expand_dims(values, tuple(range(1, like.ndim)))


def _blended(values: Tensor, partners: Tensor, kept: Tensor) -> Tensor:
    share = ops.cast(_per_row(kept, values), values.dtype)
    blend: Tensor = share * values + (1 - share) * gather(values, partners, 0)
    return blend


@rechecked("alpha", "data_format", seed=0)
class MixUp(_Mixing):
    """Blends each image with another of its batch (Zhang et al., 2018).

    Call it on `{"images": ..., "labels": ...}` with one-hot labels, which are blended alike. So
    are segmentation masks of floats. A mask of class numbers is that of the stronger image.

    >>> mixed = MixUp()({"images": ops.ones((4, 8, 8, 3)), "labels": ops.eye(4)})
    >>> ops.sum(mixed["labels"], axis=1).numpy().round(5).tolist()
    [1.0, 1.0, 1.0, 1.0]

    Args:
        alpha: An image's own share is drawn from Beta(alpha, alpha). A small value keeps most
            images nearly whole, and 1 makes all shares equally likely.
    """

    def __init__(
        self,
        alpha: float = 0.2,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.alpha = arguments.number("alpha", alpha, 1e-6)

    def _keras_mix(self, data: Any, partners: Tensor) -> tuple[Any, Tensor]:
        kept = random.beta(partners.shape, self.alpha, self.alpha, "float32", self.seed_generator)

        def blend(images: Tensor, are_masks: bool) -> Tensor:
            if images.dtype.kind in "biu":
                return ops.where(_per_row(kept, images) < 0.5, gather(images, partners, 0), images)
            return _blended(images, partners, kept)

        return self._keras_apply(data, blend), kept


@rechecked("factor", "data_format", seed=0)
class CutMix(_Mixing):
    """Pastes into each image a rectangle from another of its batch (Yun et al., 2019).

    Call it on `{"images": ..., "labels": ...}` with one-hot labels, which are mixed by the numbers
    of pixels. Segmentation masks get the same rectangles.

    >>> mixed = CutMix()({"images": ops.ones((4, 8, 8, 3)), "labels": ops.eye(4)})
    >>> ops.sum(mixed["labels"], axis=1).tolist()
    [1.0, 1.0, 1.0, 1.0]

    Args:
        factor: Bounds from 0 to 1, or `f` for (0, f). Each batch draws an `alpha` within them, and
            each rectangle's share of the area is then drawn from Beta(alpha, alpha).
    """

    _keras_draw_count = 3

    def __init__(
        self,
        factor: Factor = 1.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor = factors.bounds("factor", factor, 0)

    def _keras_mix(self, data: Any, partners: Tensor) -> tuple[Any, Tensor]:
        draws = self._keras_draws(data)
        alpha = between(self.factor, draws[2][0, 0, 0]) + 1e-6
        side = ops.sqrt(random.beta(draws[0].shape, alpha, alpha, "float32", self.seed_generator))

        def paste(images: Tensor, are_masks: bool) -> Tensor:
            rows, columns = _box(images, (side, side), draws[:2])
            return ops.where(rows & columns, gather(images, partners, 0), images)

        images = self._keras_as_batch(images_of(data))
        height, width = (
            ops.mean(ops.cast(inside, "float32"), axis=(1, 2, 3))
            for inside in _box(images, (side, side), draws[:2])
        )
        return self._keras_apply(data, paste), 1 - height * width
