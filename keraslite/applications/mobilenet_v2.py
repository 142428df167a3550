"""MobileNetV2."""

from dataclasses import dataclass, replace

from keraslite import layers
from keraslite.applications import blocks, imagenet_utils, mobilenet
from keraslite.applications.blocks import chain, channels, conv, merge, norm, round_channels
from keraslite.applications.members import application
from keraslite.applications.network import Activation, ImageShape, Network, Weights, build
from keraslite.applications.published import LONG_SUFFIX, PublishedFile, weight_file
from keraslite.models import Model
from keraslite.symbolic import KerasTensor

# The width, number of blocks and first stride of each stage.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6
_MOMENTUM = 0.999
_ALPHAS = (0.35, 0.5, 0.75, 1.0, 1.3, 1.4)
_SIDES = (96, 128, 160, 192, 224)


def _activated(x: KerasTensor, norm_name: str, relu_name: str) -> KerasTensor:
    return chain(x, norm(norm_name, _MOMENTUM), layers.ReLU(6.0, name=relu_name))


def _inverted_residual(x: KerasTensor, width: int, stride: int, number: int) -> KerasTensor:
    y, name = x, f"block_{number}" if number else "expanded_conv"
    if number:
        y = chain(y, conv(_EXPANSION * channels(x), 1, f"{name}_expand"))
        y = _activated(y, f"{name}_expand_BN", f"{name}_expand_relu")
    y = blocks.depthwise(y, 3, stride, f"{name}_depthwise", f"{name}_pad")
    y = _activated(y, f"{name}_depthwise_BN", f"{name}_depthwise_relu")
    y = chain(y, conv(width, 1, f"{name}_project"), norm(f"{name}_project_BN", _MOMENTUM))
    keeps_shape = stride == 1 and width == channels(x)
    return merge(layers.Add(name=f"{name}_add"), x, y) if keeps_shape else y


@dataclass(frozen=True)
class _MobileNetV2(Network):
    """light inverted residual blocks. Pass its images through `mobilenet_v2.preprocess_input`.

    There are ImageNet weights for an `alpha` of 0.35, 0.5, 0.75, 1, 1.3 and 1.4. Square images of
    96, 128, 160 and 192 pixels have their own, and any other `input_shape` gets those for 224.
    Sandler et al., "MobileNetV2: Inverted Residuals and Linear Bottlenecks", 2018.
    """

    side: int = 224
    alpha: float = 1.0
    family, names_pooling = "mobilenet_v2", False

    def features(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, conv(round_channels(32 * self.alpha), 3, "Conv1", 2))
        x = _activated(x, "bn_Conv1", "Conv1_relu")
        sizes = [(w, 1 if i else stride) for w, count, stride in _STAGES for i in range(count)]
        for number, (width, stride) in enumerate(sizes):
            x = _inverted_residual(x, round_channels(int(width * self.alpha)), stride, number)
        x = chain(x, conv(round_channels(1280 * max(1, self.alpha)), 1, "Conv_1", 1, "valid"))
        return _activated(x, "Conv_1_bn", "out_relu")

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        return chain(self.pooled(x, "avg"), layers.Dense(classes, activation, name="predictions"))

    def published(self, include_top: bool) -> PublishedFile:
        mobilenet.check_published("alpha", self.alpha, _ALPHAS)
        stem = f"mobilenet_v2{LONG_SUFFIX}_{self.alpha}_{self.side}"
        return weight_file(self.family, stem, include_top, None, "_no_top")


def _build(
    network: _MobileNetV2,
    input_shape: ImageShape | None = None,
    alpha: float = 1.0,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    alpha, shape = mobilenet.checked_alpha(alpha), input_shape
    # Keras lets the size of `input_tensor` choose the weights only when there is a classifier.
    if shape is None and include_top and isinstance(input_tensor, KerasTensor):
        shape = input_tensor.shape[1:]
    side = mobilenet.trained_side(shape, _SIDES)
    named = mobilenet.named_side(input_shape, side, include_top, weights)
    network = replace(network, name=f"mobilenetv2_{alpha:.2f}_{named}", side=side, alpha=alpha)
    top = pooling, classes, classifier_activation
    return build(network, include_top, weights, input_tensor, input_shape, *top, name)


MobileNetV2 = application("MobileNetV2", _build, _MobileNetV2(""))

preprocess_input = imagenet_utils.preprocessing(__name__, "tf")
decode_predictions = imagenet_utils.decode_predictions
