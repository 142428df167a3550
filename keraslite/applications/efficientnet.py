"""EfficientNet B0 to B7."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from typing import Self

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import calls_before, chain, channel_axis
from keraslite.applications.mbconv import MBConvNetwork, Stage
from keraslite.applications.members import application
from keraslite.applications.network import build
from keraslite.applications.published import HASHES, PublishedFile, weight_file
from keraslite.symbolic import KerasTensor

_STAGES = (
    Stage(1, 3, 1, 16, 1),
    Stage(6, 3, 2, 24, 2),
    Stage(6, 5, 2, 40, 2),
    Stage(6, 3, 2, 80, 3),
    Stage(6, 5, 1, 112, 3),
    Stage(6, 5, 2, 192, 4),
    Stage(6, 3, 1, 320, 1),
)
# The factors of width and depth, the side of an image, and the dropout rate, from B0 on.
_SCALES = (
    (1.0, 1.0, 224, 0.2),
    (1.0, 1.1, 240, 0.2),
    (1.1, 1.2, 260, 0.3),
    (1.2, 1.4, 300, 0.3),
    (1.4, 1.8, 380, 0.4),
    (1.6, 2.2, 456, 0.4),
    (1.8, 2.6, 528, 0.5),
    (2.0, 3.1, 600, 0.5),
)


def _is_published(path: str, name: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() in HASHES[name]


def _saved_with_correction(path: str, images: KerasTensor) -> bool:
    """Whether the file's model had one more Rescaling than an uncorrected one on `images`."""
    from keraslite.saving import loading

    earlier = {call.operation for call in calls_before(images)}
    count = sum(type(operation) is layers.Rescaling for operation in earlier)
    with loading.opened(path) as source:
        store = source.store
        for root in ("", "model_weights"):
            # Keras 2's files list the layers in order, and the correction precedes the padding.
            names = (root == "" or root in store) and store.attribute(root, "layer_names")
            if names and "stem_conv_pad" in names:
                before = names[names.index("stem_conv_pad") - 1]
                return bool(before.startswith(("rescaling", "tf.math.truediv")))
        return f"layers/rescaling_{count + 1}" in store


@dataclass(frozen=True)
class _EfficientNet(MBConvNetwork):
    """one network scaled in width, depth and image size. It takes RGB pixels of 0 to 255.

    Tan and Le, "EfficientNet: Rethinking Model Scaling for Convolutional Neural Networks", 2019.
    """

    # The published files hold the pixels' deviation where Normalization expects their variance.
    # Those weights, and all that were trained from them, need a Rescaling that makes up for it.
    corrects_deviation: bool = False
    version = 1

    def preprocessed(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, layers.Rescaling(1 / 255), layers.Normalization(channel_axis()))
        if not self.corrects_deviation:
            return x
        return chain(x, layers.Rescaling([1 / math.sqrt(each) for each in imagenet_utils.STDDEV]))

    def published(self, include_top: bool) -> PublishedFile:
        file = weight_file("", self.name, include_top, self.name)
        return file._replace(folder="keras-applications")

    def suited_to(self, weights: str, images: KerasTensor) -> Self:
        corrects = (
            weights == "imagenet"
            or _saved_with_correction(weights, images)
            or _is_published(weights, self.name)
        )
        return replace(self, corrects_deviation=corrects)


def _sized(level: int) -> _EfficientNet:
    return _EfficientNet(f"efficientnetb{level}", _STAGES, *_SCALES[level])


EfficientNetB0 = application("EfficientNetB0", build, _sized(0))
EfficientNetB1 = application("EfficientNetB1", build, _sized(1))
EfficientNetB2 = application("EfficientNetB2", build, _sized(2))
EfficientNetB3 = application("EfficientNetB3", build, _sized(3))
EfficientNetB4 = application("EfficientNetB4", build, _sized(4))
EfficientNetB5 = application("EfficientNetB5", build, _sized(5))
EfficientNetB6 = application("EfficientNetB6", build, _sized(6))
EfficientNetB7 = application("EfficientNetB7", build, _sized(7))

preprocess_input = imagenet_utils.preprocessing(__name__, None)
decode_predictions = imagenet_utils.decode_predictions
