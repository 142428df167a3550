"""The base of the image layers, and those that resize and crop."""

from typing import Any

import numpy as np

from keraslite import arguments, ops, random
from keraslite import backend as K
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor
from keraslite.layers import rules
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.precision import as_output, working_dtype
from keraslite.ops.shaping import gather


class ImageLayer(Layer):
    """Takes one image or a batch, or a dict of `"images"` and perhaps `"segmentation_masks"`.

    Subclasses see only batches with their channels last.

    Common arguments:
        data: An image, a batch of them, or a dict of "images" and perhaps "segmentation_masks" and
            "labels".
        data_format: "channels_last" or "channels_first". By default, `config.image_data_format()`.
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        value_range: The least and the greatest value that a pixel may have.
        seed: An integer that decides the draws. Two layers with one seed transform alike.
        training: Whether the random layers change the images. A direct call does by default.
    """

    _keras_config_extras = (*Layer._keras_config_extras, "data_format")
    # An integer dtype gives the range in which results are kept, so it must arrive unwidened.
    _keras_keeps_integers = True

    def __init__(
        self, data_format: str | None = None, bounding_box_format: Any = None, **kwargs: Any
    ) -> None:
        arguments.refuse(type(self).__name__, bounding_box_format=bounding_box_format)
        super().__init__(**{"autocast": False, **kwargs})
        self.data_format = standardize_data_format(data_format)

    def _keras_transform(self, images: Tensor, are_masks: bool) -> Tensor:
        """What the layer does outside training. The classes in masks must not be blended."""
        return images

    def _keras_as_images(self, images: Tensor) -> Tensor:
        """The images as floats: in half precision only if that loses nothing."""
        dtype = self.compute_dtype
        exact = "float" in dtype and (images.dtype.itemsize == 1 or images.dtype == dtype)
        return ops.cast(images, dtype if exact else working_dtype(dtype))

    def _keras_as_batch(self, images: Tensor) -> Tensor:
        if images.ndim not in (3, 4):
            raise ValueError(
                f"Expected an image with 3 axes or a batch with 4, but received {images.shape}. "
                "Grey images need a channel axis of size 1."
            )
        images = images if images.ndim == 4 else ops.expand_dims(images, 0)
        return ops.moveaxis(images, 1, -1) if self.data_format == "channels_first" else images

    def _keras_apply(self, data: Any, transform: Any) -> Any:
        def apply(images: Tensor, are_masks: bool) -> Tensor:
            result = transform(self._keras_as_batch(images), are_masks)
            result = ops.moveaxis(result, -1, 1) if self.data_format == "channels_first" else result
            return result if images.ndim == 4 else ops.squeeze(result, 0)

        def apply_to_images(images: Any) -> Tensor:
            result = apply(self._keras_as_images(ops.convert_to_tensor(images)), False)
            dtype = self.compute_dtype
            return result if "float" in dtype else as_output(result, dtype)

        if not isinstance(data, dict):
            return apply_to_images(data)
        arguments.refuse(type(self).__name__, bounding_boxes="bounding_boxes" in data)
        outputs = data | {"images": apply_to_images(data["images"])}
        if "segmentation_masks" in data:
            masks = ops.convert_to_tensor(data["segmentation_masks"])
            masks = self._keras_as_images(masks) if masks.dtype.kind == "f" else masks
            outputs["segmentation_masks"] = ops.cast(apply(masks, True), masks.dtype)
        return outputs

    def call(self, data: Any, training: Any = True) -> Any:
        return self._keras_apply(data, self._keras_transform)


class RandomImageLayer(ImageLayer):
    """Changes images at random in training, which is also what a direct call does.

    The draws depend only on the seed, the number of calls and the batch size, so two layers with
    one seed keep images and their masks aligned.
    """

    _keras_inference_when_sampling = True
    # How many random numbers the layer needs for each image.
    _keras_draw_count = 2

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.seed_generator = SeedGenerator(seed)

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        """The changed batch, given the result of `_keras_draws`."""
        raise NotImplementedError

    def _keras_draws(self, data: Any) -> list[Tensor]:
        """`_keras_draw_count` tensors (N, 1, 1) of independent uniform numbers in [0, 1)."""
        shape = (count_of(data), 1, 1, self._keras_draw_count)
        draws = random.uniform(shape, 0, 1, "float32", self.seed_generator)
        # The product changes no value. Without it, XLA would draw each again for every pixel.
        return ops.unstack(
            ops.matmul(draws, ops.eye(self._keras_draw_count, dtype="float32")), axis=-1
        )

    def _keras_augmented(self, data: Any) -> Any:
        draws = self._keras_draws(data)
        return self._keras_apply(
            data, lambda batch, masks: self._keras_augment(batch, masks, draws)
        )

    def call(self, data: Any, training: Any = True) -> Any:
        return K.in_train_phase(
            lambda: self._keras_augmented(data),
            lambda: self._keras_apply(data, self._keras_transform),
            training,
        )


def images_of(data: Any) -> Tensor:
    return ops.convert_to_tensor(data["images"] if isinstance(data, dict) else data)


def count_of(data: Any) -> int:
    """The number of images, which is 1 for an image without a batch axis."""
    images = images_of(data)
    return images.shape[0] if images.ndim == 4 else 1


@rechecked("height", "width", "interpolation", "data_format")
class Resizing(ImageLayer):
    """Resizes images to `height` by `width`, as `ops.image.resize` does.

    Images of integers stay integers, rounded and kept in range.

    >>> Resizing(2, 3)(ops.ones((5, 8, 8, 1))).shape
    (5, 2, 3, 1)

    Args:
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5". Segmentation
            masks always use "nearest".
        crop_to_aspect_ratio: Whether to keep the proportions, by cutting off the sides or ends.
        pad_to_aspect_ratio: Whether to keep the proportions, by adding borders.
        fill_mode: What the borders hold. Only "constant" is supported.
        fill_value: The value of the borders.
        antialias: Whether to blur while shrinking, so that fine patterns do not turn into false
            ones.
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.height = arguments.integer("height", height)
        self.width = arguments.integer("width", width)
        methods = ops.image.INTERPOLATIONS
        self.interpolation = arguments.one_of("interpolation", interpolation, methods)
        self.antialias = antialias
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_mode, self.fill_value = fill_mode, fill_value

    def _keras_as_images(self, images: Tensor) -> Tensor:
        return images if images.dtype.kind in "biu" else super()._keras_as_images(images)

    def _keras_transform(self, images: Tensor, are_masks: bool) -> Tensor:
        return ops.image.resize(
            images,
            (self.height, self.width),
            "nearest" if are_masks else self.interpolation,
            antialias=self.antialias,
            crop_to_aspect_ratio=self.crop_to_aspect_ratio,
            pad_to_aspect_ratio=self.pad_to_aspect_ratio,
            fill_mode=self.fill_mode,
            fill_value=self.fill_value,
            data_format="channels_last",
        )


def _largest_window(images: Tensor, size: tuple[int, int], are_masks: bool) -> Tensor:
    """The largest central window with the proportions of `size`, resized to it."""
    method = "nearest" if are_masks else "bilinear"
    return ops.image.resize(
        images, size, method, crop_to_aspect_ratio=True, data_format="channels_last"
    )


@rechecked("height", "width", "data_format")
class CenterCrop(ImageLayer):
    """The central `height` by `width` pixels. A smaller image is enlarged to cover them.

    >>> CenterCrop(1, 1)(np.arange(9).reshape(3, 3, 1)).tolist()
    [[[4.0]]]
    """

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.height = arguments.integer("height", height)
        self.width = arguments.integer("width", width)

    def _keras_transform(self, images: Tensor, are_masks: bool) -> Tensor:
        top, left = (images.shape[1] - self.height) // 2, (images.shape[2] - self.width) // 2
        if top < 0 or left < 0:
            return _largest_window(images, (self.height, self.width), are_masks)
        return ops.get_item(images, np.s_[:, top : top + self.height, left : left + self.width])


@rechecked("height", "width", "data_format", seed=0)
class RandomCrop(RandomImageLayer):
    """In training, `height` by `width` pixels from one random place for the whole batch.

    In inference, or if the images are too small, their largest central window of those
    proportions is resized to that size.

    >>> RandomCrop(2, 3)(ops.ones((5, 8, 8, 1))).shape
    (5, 2, 3, 1)
    """

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, name=name, **kwargs)
        self.height = arguments.integer("height", height)
        self.width = arguments.integer("width", width)

    def _keras_transform(self, images: Tensor, are_masks: bool) -> Tensor:
        size = self.height, self.width
        if rules.INFERENCE_DOES_NOT_CROP.binds(self):
            return images
        if rules.INFERENCE_CROPS_AT_THE_WINDOWS_CORNER.binds(self):
            height, width = images.shape[1:3]
            top = (height - max(min(height, width * self.height // self.width), 1)) // 2
            left = (width - max(min(width, height * self.width // self.height), 1)) // 2
            corner = images[:, top : top + self.height, left : left + self.width]
            method = "nearest" if are_masks else "bilinear"
            return ops.image.resize(corner, size, method, data_format="channels_last")
        return _largest_window(images, size, are_masks)

    def _keras_augment(self, images: Tensor, are_masks: bool, draws: list[Tensor]) -> Tensor:
        if images.shape[1] < self.height or images.shape[2] < self.width:
            return _largest_window(images, (self.height, self.width), are_masks)
        for axis, size, draw in zip((1, 2), (self.height, self.width), draws, strict=True):
            spare = images.shape[axis] - size
            start = ops.minimum(ops.cast(draw[0, 0, 0] * (spare + 1), "int32"), spare)
            images = gather(images, start + ops.arange(size), axis)
        return images
