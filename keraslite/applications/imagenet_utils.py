"""Preparing pixels for ImageNet weights, and naming the classes that they predict."""

import functools
import json
import sys
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from keraslite import arguments, config, ops
from keraslite.applications import published
from keraslite.applications.network import IMAGENET_CLASSES
from keraslite.backend import dtypes
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import HasValue
from keraslite.layers import Lambda, tf_graphs
from keraslite.symbolic import KerasTensor

__all__ = ["decode_predictions", "preprocess_input"]

Images = TypeVar("Images")

# The statistics of ImageNet's pixels: for red, green and blue of 0 to 1, and as Caffe's models
# had them, for blue, green and red of 0 to 255.
MEAN, STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CAFFE_MEAN = (103.939, 116.779, 123.68)
_EFFECTS = {
    "caffe": "Reorders RGB pixels of 0 to 255 as BGR, and subtracts ImageNet's mean.",
    "tf": "Scales pixels of 0 to 255 to between -1 and 1.",
    "torch": "Standardizes RGB pixels of 0 to 255 by ImageNet's mean and deviation.",
    None: "Returns `x` as it is: the models of this family scale pixels of 0 to 255 themselves.",
}
_ARGUMENTS = """Args:
    x: An image or a batch of them, as an array, a tensor or a symbolic tensor. It is not changed.
    data_format: "channels_last" or "channels_first". By default, `config.image_data_format()`."""


def preprocess_input(x: Images, data_format: str | None = None, mode: str = "caffe") -> Images:
    """RGB pixels of 0 to 255 as floats, in the form that a set of ImageNet weights takes.

    >>> preprocess_input(np.array([[[0, 255, 0]]]), mode="tf").tolist()
    [[[-1.0, 1.0, -1.0]]]

    Args:
        x: An image or a batch, as an array, a tensor or a symbolic tensor. It is not changed.
        data_format: "channels_last" or "channels_first". By default, `config.image_data_format()`.
        mode: "caffe" reorders to BGR and subtracts ImageNet's mean, "tf" scales to between -1 and
            1, and "torch" standardizes by ImageNet's mean and deviation.
    """
    mode = arguments.one_of("mode", mode, ("caffe", "tf", "torch"))
    formats = ("channels_last", "channels_first")
    data_format = arguments.one_of(
        "data_format", data_format or config.image_data_format(), formats
    )
    if "tensorflow" in sys.modules and tf_graphs.is_traced((x,), {}):
        # Only a layer becomes a node of the graph that `tf.data` is tracing.
        prepare = functools.partial(preprocess_input, data_format=data_format, mode=mode)
        return cast(Images, Lambda(prepare, autocast=False, name="preprocess_input")(x))
    # Arrays stay in NumPy, so that a data pipeline's threads never wait for the backend.
    is_tensor = isinstance(x, HasValue | KerasTensor)
    # An array, a tensor and a symbolic tensor have the same operators, but no common type.
    pixels: Any = x if is_tensor else np.asarray(x)
    dtype = dtypes.as_dtype(pixels.dtype)
    if not is_float(dtype):
        dtype = dtypes.as_dtype(config.floatx())
        pixels = ops.cast(pixels, dtype.name) if is_tensor else pixels.astype(dtype)
    if mode == "tf":
        return cast(Images, pixels / 127.5 - 1.0)
    rank = len(pixels.shape)
    axis = rank - 1 if data_format == "channels_last" else int(rank > 3)
    if rank == 0 or pixels.shape[axis] not in (3, None):
        raise ValueError(
            f"This preprocessing needs RGB images in the format {data_format!r}, with 3 channels "
            f"on axis {axis}; received the shape {tuple(pixels.shape)}."
        )

    def per_channel(values: tuple[float, ...]) -> ArrayLike:
        return np.array(values, dtype).reshape(3, *[1] * (rank - 1 - axis))

    if mode == "torch":
        return cast(Images, (pixels / 255.0 - per_channel(MEAN)) / per_channel(STDDEV))
    pixels = ops.flip(pixels, axis) if is_tensor else np.flip(pixels, axis)
    return cast(Images, pixels - per_channel(_CAFFE_MEAN))


def decode_predictions(preds: ArrayLike, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """For each image, its likeliest ImageNet classes as `(WordNet id, name, score)`, best first.

    The names are downloaded once, into Keras's cache.

    Args:
        preds: A batch of predictions, with the shape `(images, 1000)`.
        top: How many classes to give for each image.
    """
    scores, top = np.asarray(preds), arguments.integer("top", top)
    if scores.shape[1:] != (IMAGENET_CLASSES,):
        raise ValueError(
            f"`preds` must be a batch of ImageNet predictions, with the shape (images, "
            f"{IMAGENET_CLASSES}); received the shape {scores.shape}."
        )
    classes = json.loads(Path(published.CLASS_INDEX.fetch()).read_bytes())
    return [[(*classes[str(i)], row[i]) for i in np.argsort(row)[::-1][:top]] for row in scores]


class Preprocessing(Protocol):
    """The `preprocess_input` of one family."""

    def __call__(self, x: Images, data_format: str | None = None) -> Images: ...


def preprocessing(module: str, mode: str | None) -> Preprocessing:
    """The `preprocess_input` of the family in `module`, under which saved models name it."""

    def function(x: Images, data_format: str | None = None) -> Images:
        return x if mode is None else preprocess_input(x, data_format, mode)

    function.__name__ = function.__qualname__ = "preprocess_input"
    function.__module__, function.__doc__ = module, f"{_EFFECTS[mode]}\n\n{_ARGUMENTS}"
    return function
