"""Datasets of the images or texts in a folder."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.settings import standardize_data_format
from keraslite.utils import images, resizing
from keraslite.utils.folders import find_examples

IMAGE_EXTENSIONS = (".bmp", ".gif", ".jpeg", ".jpg", ".png")
_MOST_THREADS = 8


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
) -> Any:
    """Batches `(images, labels)` from a folder that has a subfolder for each class.

    Images are float32 from 0 to 255, resized to `image_size`, (height, width). `labels` may instead
    be None, or a list in the order of the sorted paths. `subset="both"` gives the training and the
    validation dataset. Either `format` gives a `PyDataset`, with `class_names` and `file_paths`.
    """
    arguments.one_of("format", format, ("tf", "grain"))
    mode = images.COLOR_MODES[arguments.one_of("color_mode", color_mode, images.COLOR_MODES)]
    method = arguments.one_of("interpolation", interpolation, resizing.METHODS)
    height, width = arguments.integers("image_size", image_size, 2)
    channels_first = standardize_data_format(data_format) == "channels_first"
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
    resize = resizing.letterboxed if pad_to_aspect_ratio else resizing.resized

    def read_one(path: str) -> NDArray[Any]:
        image = images.in_mode(images.open_image(path), mode)
        if crop_to_aspect_ratio:
            image = image.crop(images.central_box(image.size, (width, height)))
        pixels = resize(np.atleast_3d(np.asarray(image)), (height, width), method)
        return pixels.transpose(2, 0, 1) if channels_first else pixels

    def read(paths: list[str]) -> NDArray[Any]:
        from concurrent.futures import ThreadPoolExecutor

        # Pillow decodes, and NumPy resizes, without holding the interpreter's lock.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            return np.array(list(pool.map(read_one, paths)), np.float32)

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
) -> Any:
    """Batches `(texts, labels)` from the UTF-8 .txt files in a subfolder for each class.

    Texts are arrays of `str`, each cut to `max_length` characters. The other arguments are those
    of `image_dataset_from_directory`.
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
