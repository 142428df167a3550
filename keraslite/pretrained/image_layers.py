"""The layers that image networks need beside the standard ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite.backend.contract import Shape
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.images import ImageLayer
from keraslite.ops.image import INTERPOLATIONS
from keraslite.ops.reductions import widened
from keraslite.ops.shaping import narrow


class ImagePreprocessor(ImageLayer):
    """Resizes images of 0 to 255 as Pillow does, crops their centre, and normalizes them.

    Args:
        size: The (height, width) to resize to, or one length for the shorter side, which keeps the
            proportions. None leaves the size as it is.
        crop: The (height, width) of the centre that is kept, or None to keep all.
        interpolation: "bilinear", "bicubic", "lanczos3" or "nearest".
        mean: What is subtracted from each channel, on the scale of 0 to 255.
        std: What each channel is then divided by.
        round_margin: Whether half of an odd margin is rounded to an even number of pixels, as in
            torchvision. Otherwise it is rounded down, as in transformers.
        **kwargs: `data_format`, and the arguments of `Layer`.

    >>> ImagePreprocessor(size=8, crop=(6, 6))(np.zeros((1, 20, 30, 3))).shape
    (1, 6, 6, 3)
    """

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        crop: Sequence[int] | None = None,
        interpolation: str = "bilinear",
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        round_margin: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size: int | tuple[int, ...] | None = None
        if isinstance(size, Sequence):
            self.size = arguments.integers("size", size, 2)
        elif size is not None:
            self.size = arguments.integer("size", size)
        self.crop = None if crop is None else arguments.integers("crop", crop, 2)
        self.interpolation = arguments.one_of("interpolation", interpolation, INTERPOLATIONS)
        self.mean = tuple(arguments.number("mean", value) for value in mean)
        self.std = tuple(arguments.number("std", value, 1e-12) for value in std)
        self.round_margin = round_margin

    def compute_output_shape(self, input_shape: Any, *others: Any) -> tuple[int | None, ...]:
        start = len(input_shape) - (2 if self.data_format == "channels_first" else 3)
        sides = tuple(input_shape[start : start + 2])
        if isinstance(self.size, tuple) or None not in sides:
            sides = _resized_sides(sides, self.size)
        return (*input_shape[:start], *(self.crop or sides), *input_shape[start + 2 :])

    def _keras_transform(self, images: Tensor, are_masks: bool) -> Tensor:
        x = self._keras_resize_and_crop(images)
        mean, std = (as_tensor(np.array(values), x.dtype) for values in (self.mean, self.std))
        return ops.cast((x - mean) / std, self.compute_dtype)

    def _keras_resize_and_crop(self, images: Tensor) -> Tensor:
        x = widened(images)
        sides = _resized_sides(x.shape[1:3], self.size)
        # Pillow resizes the width first, and rounds to bytes after each axis.
        for axis in (2, 1):
            length = sides[axis - 1]
            if length != x.shape[axis]:
                size = (x.shape[1], length) if axis == 2 else (length, x.shape[2])
                x = ops.image.resize(x, size, self.interpolation, True, data_format="channels_last")
                x = x + ops.stop_gradient(ops.clip(ops.floor(x + 0.5), 0, 255) - x)
            if self.crop:
                margin = length - self.crop[axis - 1]
                if margin < 0:
                    raise ValueError(f"Cannot crop {self.crop} from images of size {sides}.")
                start = self._keras_crop_start(margin)
                x = narrow(x, axis, start, start + self.crop[axis - 1])
        return x

    def _keras_crop_start(self, margin: int) -> int:
        return margin // 2 + (self.round_margin and margin % 4 == 3)

    def _keras_to_one_size(self, image: Any) -> NDArray[Any]:
        """An image that gives the same output as `image`, in a size that does not depend on it.

        It is the resized centre, within a margin of zeros that the layer will crop off again.
        """
        given = as_tensor(image)
        axis = 0 if self.data_format == "channels_first" else -1
        if given.ndim != 3 or len(self.mean) not in (1, given.shape[axis]):
            raise ValueError(
                f"An image in the list has the shape {given.shape}, which is not that of an RGB "
                'image. Convert grey and transparent ones, as with Pillow\'s `convert("RGB")`.'
            )
        batch = self._keras_as_batch(self._keras_as_images(given))
        x: NDArray[Any] = self._keras_resize_and_crop(batch).numpy()[0]
        x = x.astype(np.uint8) if given.dtype == np.uint8 else x
        if self.crop and self.size:
            sides = _resized_sides((1, 1), self.size)
            margins = [max(side - kept, 0) for side, kept in zip(sides, self.crop, strict=True)]
            starts = map(self._keras_crop_start, margins)
            widths = [
                (start, margin - start) for start, margin in zip(starts, margins, strict=True)
            ]
            x = np.pad(x, [*widths, (0, 0)])
        return np.moveaxis(x, -1, axis)


def _resized_sides(sides: Shape, size: int | tuple[int, ...] | None) -> Shape:
    if not isinstance(size, int):
        return size or sides
    height, width = sides
    if not (height and width):
        raise ValueError(f"Cannot resize an empty image of size {sides}.")
    return (size, size * width // height) if height <= width else (size * height // width, size)


class PatchSequence(Layer):
    """Turns a grid of patches into tokens: a learned class token, then the patches row by row.

    Each token gets a learned position. From (batch, rows, columns, features) to
    (batch, 1 + rows * columns, features).

    Args:
        **kwargs: The arguments of `Layer`, such as `name`.

    >>> PatchSequence()(ops.ones((2, 3, 3, 8))).shape
    (2, 10, 8)
    """

    def build(self, input_shape: Shape) -> None:
        _, rows, columns, features = input_shape
        self.class_token = self.add_weight((1, 1, features), "zeros", name="class_token")
        self.positions = self.add_weight(
            (1, 1 + rows * columns, features), "random_normal", name="positions"
        )

    def call(self, inputs: Tensor) -> Tensor:
        """The class token and the patches, with their positions added.

        Args:
            inputs: Patches of shape (batch, rows, columns, features).
        """
        batch, rows, columns, features = inputs.shape
        patches = ops.reshape(inputs, (batch, rows * columns, features))
        first = ops.broadcast_to(self.class_token, (batch, 1, features))
        return ops.add(ops.concatenate([first, patches], 1), self.positions)
