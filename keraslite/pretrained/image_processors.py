"""The input of an image network, and its preprocessing, from the checkpoint's settings."""

import math
from collections.abc import Sequence

import numpy as np

from keraslite import layers
from keraslite.applications.blocks import channel_axis
from keraslite.pretrained import network
from keraslite.pretrained.image_layers import ImagePreprocessor
from keraslite.pretrained.repository import Config, Repository
from keraslite.symbolic import KerasTensor

# By Pillow's numbers for its filters.
_RESAMPLING = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic"}
_DEFAULTS: Config = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
}
# The defaults of each class of processor in transformers.
_PROCESSORS: dict[str, Config] = {
    "ViT": {"size": 224, "resample": 2},
    "DeiT": {"size": 256, "resample": 3, "do_center_crop": True, "crop_size": 224},
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 0.875},
}
# From this size on, ConvNeXt's processor squeezes the whole image into a square.
_UNCROPPED_SIZE = 384
_TIMM_DEFAULTS: Config = {
    "input_size": (3, 224, 224),
    "interpolation": "bilinear",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def image_input(channels: int, sides: Sequence[int | None] = (None, None)) -> KerasTensor:
    shape = (channels, *sides) if channel_axis() == 1 else (*sides, channels)
    images: KerasTensor = layers.Input(shape, name="images")
    return images


def of_transformers(repository: Repository, usual: str) -> ImagePreprocessor:
    """The layer for preprocessor_config.json, whose class is `usual` unless it names another."""
    given = {k: v for k, v in repository.json("preprocessor_config.json").items() if v is not None}
    kind = given.get("image_processor_type") or given.get("feature_extractor_type") or usual
    kind = kind.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    config = (
        _DEFAULTS | _PROCESSORS[network.supported("image processor", kind, _PROCESSORS)] | given
    )
    size = _size(config["size"], square=kind != "ConvNext") if config["do_resize"] else None
    crop = _size(config["crop_size"], square=True) if config.get("do_center_crop") else None
    if kind == "ConvNext" and isinstance(size, int):
        crop = crop or (size, size)
        size = int(size / config["crop_pct"]) if size < _UNCROPPED_SIZE else (size, size)
    scale = config["rescale_factor"] if config["do_rescale"] else 1
    mean, std = (config["image_mean"], config["image_std"]) if config["do_normalize"] else (0, 1)
    return ImagePreprocessor(
        size,
        (crop, crop) if isinstance(crop, int) else crop,
        _RESAMPLING[int(network.supported("resample", config["resample"], _RESAMPLING))],
        _in_levels(mean, scale),
        _in_levels(std, scale),
        name="preprocessor",
    )


def of_timm(settings: Config) -> ImagePreprocessor:
    """The layer for timm's transform in evaluation."""
    config = _TIMM_DEFAULTS | {key: value for key, value in settings.items() if value is not None}
    crop = config["input_size"][1:]
    height, width = (math.floor(side / config["crop_pct"]) for side in crop)
    # Of an image that is not square, timm's "center" is another rule than the shorter side's.
    modes = ("center", "squash") if height == width else ("squash",)
    squashes = network.supported("crop_mode", config["crop_mode"], modes) == "squash"
    return ImagePreprocessor(
        (height, width) if squashes else height,
        crop,
        "lanczos3" if config["interpolation"] == "lanczos" else config["interpolation"],
        _in_levels(config["mean"], 1 / 255),
        _in_levels(config["std"], 1 / 255),
        round_margin=True,
        name="preprocessor",
    )


def _size(size: int | list[int] | Config, square: bool) -> int | tuple[int, ...]:
    """A height and width, or the length of the shorter side."""
    if isinstance(size, int):
        return (size, size) if square else size
    if isinstance(size, list):
        return tuple(size)
    match {key: value for key, value in size.items() if value is not None}:
        case {"height": height, "width": width}:
            return height, width
        case {"shortest_edge": length, **others} if not others:
            return int(length)
    raise ValueError(f"The size {size} in its preprocessor_config.json is not supported.")


def _in_levels(values: float | Sequence[float], scale: float) -> list[float]:
    """Statistics of pixels that were multiplied by `scale`, as those of the pixels themselves."""
    return [float(value) / scale for value in np.ravel(values)]
