"""Datasets of the images or texts in a folder.

Common arguments:
    directory: The folder.
    labels: "inferred" from the subfolders, None, or a list in the order of the sorted paths.
    label_mode: "int", "categorical", "binary", or None for no labels.
    class_names: The subfolders to read, in the order of their class numbers.
    batch_size: The examples in a batch. None gives single examples.
    shuffle: Whether each pass has a new order.
    seed: Decides the order and the split.
    validation_split: The fraction of the files that is kept for validation.
    subset: "training", "validation", or "both" for a list of the two datasets.
    follow_links: Whether to enter folders that are symbolic links.
    format: "tf" or "grain". Both give a `data.Dataset`, with `class_names` and `file_paths`.
    verbose: Whether to print how many files were found.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.settings import standardize_data_format
from keraslite.hints import Datasets
from keraslite.utils import decoding, images, resizing
from keraslite.utils.folders import find_examples
from keraslite.utils.image_batches import read_batch

IMAGE_EXTENSIONS = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff")


def image_dataset_from_directory(
    directory: Any,
    labels: Any = "inferred",
    label_mode: str | None = "int",
    class_names: Any = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: Any = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    format: str = "tf",
    verbose: bool = True,
) -> Datasets:
    """Batches `(images, labels)` from a folder that has a subfolder for each class.

    Images are float32 from 0 to 255, where 16-bit ones keep their finer steps as fractions. Images
    of floats, or of signed or 32-bit integers, have no fixed range and keep their own values.

    Args:
        color_mode: "grayscale", "rgb" or "rgba".
        image_size: The (height, width) to resize to.
        interpolation: "bilinear", "nearest", "bicubic", "area", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Whether to crop images around their centre, so as not to distort them.
        pad_to_aspect_ratio: Whether to pad them with zeros instead.
        data_format: "channels_last" or "channels_first". By default, the global setting.
    """
    arguments.one_of("format", format, ("tf", "grain"))
    mode = decoding.COLOR_MODES[arguments.one_of("color_mode", color_mode, decoding.COLOR_MODES)]
    method = arguments.one_of("interpolation", interpolation, resizing.METHODS)
    height, width = arguments.integers("image_size", image_size, 2)
    channels_first = standardize_data_format(data_format) == "channels_first"
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
    resize = resizing.letterboxed if pad_to_aspect_ratio else resizing.resized
    shape = (len(mode), height, width) if channels_first else (height, width, len(mode))

    def fit(pixels: NDArray[Any]) -> NDArray[Any]:
        if crop_to_aspect_ratio:
            _, rows, columns, _ = pixels.shape
            left, top, right, bottom = images.central_box((columns, rows), (width, height))
            pixels = pixels[:, top:bottom, left:right]
        pixels = resize(pixels, (height, width), method)
        return pixels.transpose(0, 3, 1, 2) if channels_first else pixels

    read = functools.partial(read_batch, mode=mode, fit=fit, shape=shape)
    found = find_examples(
        directory, IMAGE_EXTENSIONS, labels, label_mode, class_names, follow_links
    )
    return found.datasets(read, batch_size, shuffle, seed, validation_split, subset, verbose)


def text_dataset_from_directory(
    directory: Any,
    labels: Any = "inferred",
    label_mode: str | None = "int",
    class_names: Any = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: str = "tf",
    verbose: bool = True,
) -> Datasets:
    """Batches `(texts, labels)` from the UTF-8 .txt files in a subfolder for each class.

    Texts are arrays of `str`.

    Args:
        max_length: The number of characters to cut each text to.
    """
    arguments.one_of("format", format, ("tf", "grain"))
    limit = None if max_length is None else arguments.integer("max_length", max_length)

    def read_one(path: str) -> str:
        try:
            with open(path, encoding="utf-8-sig") as file:
                return file.read(limit)
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None

    def read(paths: list[str]) -> NDArray[Any]:
        return np.array([read_one(path) for path in paths], object)

    found = find_examples(directory, (".txt",), labels, label_mode, class_names, follow_links)
    return found.datasets(read, batch_size, shuffle, seed, validation_split, subset, verbose)
