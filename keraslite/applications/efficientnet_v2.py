"""EfficientNetV2 B0 to B3, S, M and L."""

from dataclasses import dataclass, replace

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, channel_axis, channels
from keraslite.applications.mbconv import MBConvNetwork, Stage
from keraslite.applications.members import application
from keraslite.applications.network import Activation, ImageShape, Weights, build
from keraslite.applications.published import PublishedFile, weight_file
from keraslite.models import Model
from keraslite.symbolic import KerasTensor

# The expansion and stride of each stage. All kernels are 3 by 3, and the first three are fused.
_STAGES = ((1, 1), (4, 2), (4, 2), (4, 2), (6, 1), (6, 2), (6, 1))
# The width of the stem, then the width and repeats of each stage.
_TABLES = {
    "b": (32, (16, 32, 48, 96, 112, 192), (1, 2, 2, 3, 5, 8)),
    "s": (24, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15)),
    "m": (24, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5)),
    "l": (32, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7)),
}


@dataclass(frozen=True)
class _EfficientNetV2(MBConvNetwork):
    """an EfficientNet with fused early blocks. It takes RGB pixels of 0 to 255.

    With `include_preprocessing=False`, B0 to B3 take pixels standardized by ImageNet's mean and
    deviation, and S, M and L take pixels of -1 to 1.
    Tan and Le, "EfficientNetV2: Smaller Models and Faster Training", 2021.
    """

    standardizes: bool = False
    include_preprocessing: bool = True
    family, version = "efficientnet_v2", 2

    def preprocessed(self, x: KerasTensor) -> KerasTensor:
        if not self.include_preprocessing:
            return x
        if not (self.standardizes and channels(x) == 3):
            return chain(x, layers.Rescaling(1 / 128, -1))
        mean, variance = imagenet_utils.MEAN, [each**2 for each in imagenet_utils.STDDEV]
        standardize = layers.Normalization(channel_axis(), mean, variance)
        return chain(x, layers.Rescaling(1 / 255), standardize)

    def published(self, include_top: bool) -> PublishedFile:
        return weight_file(self.family, self.name, include_top, self.name)


def _sized(size: str, side: int, width: float = 1.0, depth: float = 1.0) -> _EfficientNetV2:
    stem, widths, repeats = _TABLES[size[0]]
    rows = enumerate(zip(_STAGES, widths, repeats, strict=False))
    stages = tuple(Stage(grow, 3, stride, w, n, fused=i < 3) for i, ((grow, stride), w, n) in rows)
    name, standardizes = f"efficientnetv2-{size}", size[0] == "b"
    return _EfficientNetV2(
        name, stages, width, depth, side, stem_width=stem, standardizes=standardizes
    )


def _build(
    network: _EfficientNetV2,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: ImageShape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    include_preprocessing: bool = True,
    name: str | None = None,
) -> Model:
    network = replace(network, include_preprocessing=include_preprocessing)
    top = pooling, classes, classifier_activation
    return build(network, include_top, weights, input_tensor, input_shape, *top, name)


EfficientNetV2B0 = application("EfficientNetV2B0", _build, _sized("b0", 224))
EfficientNetV2B1 = application("EfficientNetV2B1", _build, _sized("b1", 240, 1.0, 1.1))
EfficientNetV2B2 = application("EfficientNetV2B2", _build, _sized("b2", 260, 1.1, 1.2))
EfficientNetV2B3 = application("EfficientNetV2B3", _build, _sized("b3", 300, 1.2, 1.4))
EfficientNetV2S = application("EfficientNetV2S", _build, _sized("s", 384))
EfficientNetV2M = application("EfficientNetV2M", _build, _sized("m", 480))
EfficientNetV2L = application("EfficientNetV2L", _build, _sized("l", 480))

preprocess_input = imagenet_utils.preprocessing(__name__, None)
decode_predictions = imagenet_utils.decode_predictions
