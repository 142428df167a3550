"""MobileNetV3, small and large."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from keraslite import layers
from keraslite.applications import blocks, imagenet_utils, mobilenet
from keraslite.applications.blocks import chain, channels, conv, merge, norm, round_channels
from keraslite.applications.members import application
from keraslite.applications.network import Activation, ImageShape, Network, Weights, build
from keraslite.applications.published import PublishedFile, weight_file
from keraslite.layers import Layer
from keraslite.models import Model
from keraslite.symbolic import KerasTensor

_MOMENTUM = 0.999


class _Block(NamedTuple):
    kernel: int
    expansion: float
    width: int
    excites: bool
    hard_swish: bool
    stride: int


_SMALL = (
    _Block(3, 1, 16, True, False, 2),
    _Block(3, 72 / 16, 24, False, False, 2),
    _Block(3, 88 / 24, 24, False, False, 1),
    _Block(5, 4, 40, True, True, 2),
    *[_Block(5, 6, 40, True, True, 1)] * 2,
    *[_Block(5, 3, 48, True, True, 1)] * 2,
    _Block(5, 6, 96, True, True, 2),
    *[_Block(5, 6, 96, True, True, 1)] * 2,
)
_LARGE = (
    _Block(3, 1, 16, False, False, 1),
    _Block(3, 4, 24, False, False, 2),
    _Block(3, 3, 24, False, False, 1),
    _Block(5, 3, 40, True, False, 2),
    *[_Block(5, 3, 40, True, False, 1)] * 2,
    _Block(3, 6, 80, False, True, 2),
    _Block(3, 2.5, 80, False, True, 1),
    *[_Block(3, 2.3, 80, False, True, 1)] * 2,
    *[_Block(3, 6, 112, True, True, 1)] * 2,
    _Block(5, 6, 160, True, True, 2),
    *[_Block(5, 6, 160, True, True, 1)] * 2,
)


def _activation(hard_swish: bool) -> Layer:
    return layers.Activation("hard_swish") if hard_swish else layers.ReLU()


def _excited(x: KerasTensor, name: str) -> KerasTensor:
    """Squeeze-and-excite: each channel is scaled by a gate that sees the whole image."""
    gate = chain(
        x,
        layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_avg_pool"),
        layers.Conv2D(round_channels(channels(x) / 4), 1, padding="same", name=f"{name}_conv"),
        layers.ReLU(name=f"{name}_relu"),
        layers.Conv2D(channels(x), 1, padding="same", name=f"{name}_conv_1"),
    )
    # This is a hard sigmoid, in the three steps that Keras's graph has.
    gate = chain(gate + 3.0, layers.ReLU(6.0)) * (1 / 6)
    return merge(layers.Multiply(name=f"{name}_mul"), x, gate)


def _inverted_residual(x: KerasTensor, block: _Block, number: int) -> KerasTensor:
    y, name = x, f"expanded_conv_{number}" if number else "expanded_conv"
    if number:
        y = chain(y, conv(round_channels(block.expansion * channels(x)), 1, f"{name}_expand"))
        y = chain(y, norm(f"{name}_expand_bn", _MOMENTUM), _activation(block.hard_swish))
    y = blocks.depthwise(
        y, block.kernel, block.stride, f"{name}_depthwise", f"{name}_depthwise_pad"
    )
    y = chain(y, norm(f"{name}_depthwise_bn", _MOMENTUM), _activation(block.hard_swish))
    if block.excites:
        y = _excited(y, f"{name}_squeeze_excite")
    y = chain(y, conv(block.width, 1, f"{name}_project"), norm(f"{name}_project_bn", _MOMENTUM))
    keeps_shape = block.stride == 1 and block.width == channels(x)
    return merge(layers.Add(name=f"{name}_add"), x, y) if keeps_shape else y


@dataclass(frozen=True)
class _MobileNetV3(Network):
    """a light network found by architecture search. It takes RGB pixels of 0 to 255.

    With `include_preprocessing=False` it takes pixels of -1 to 1. There are ImageNet weights for
    an `alpha` of 0.75 and 1, and with `minimalistic` for 1.
    Howard et al., "Searching for MobileNetV3", 2019.
    """

    variant: str
    table: tuple[_Block, ...]
    top_width: int
    alpha: float = 1.0
    minimalistic: bool = False
    dropout_rate: float = 0.2
    include_preprocessing: bool = True
    family, classifies_any_size = "mobilenet_v3", True

    def features(self, x: KerasTensor) -> KerasTensor:
        if self.include_preprocessing:
            x = chain(x, layers.Rescaling(1 / 127.5, -1.0))
        x = chain(x, conv(16, 3, "conv", 2), norm("conv_bn", _MOMENTUM))
        x = chain(x, _activation(not self.minimalistic))
        for number, block in enumerate(self.table):
            block = block._replace(width=round_channels(block.width * self.alpha))
            if self.minimalistic:
                block = block._replace(kernel=3, excites=False, hard_swish=False)
            x = _inverted_residual(x, block, number)
        x = chain(x, conv(6 * channels(x), 1, "conv_1"), norm("conv_1_bn", _MOMENTUM))
        return chain(x, _activation(not self.minimalistic))

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        width = round_channels(self.top_width * max(1, self.alpha))
        return chain(
            x,
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.Conv2D(width, 1, padding="same", name="conv_2"),
            _activation(not self.minimalistic),
            layers.Dropout(self.dropout_rate) if self.dropout_rate else None,
            layers.Conv2D(classes, 1, padding="same", name="logits"),
            layers.Flatten(),
            layers.Activation(activation, name="predictions"),
        )

    def published(self, include_top: bool) -> PublishedFile:
        mobilenet.check_published("alpha", self.alpha, (1.0,) if self.minimalistic else (0.75, 1.0))
        variant = f"{self.variant}_minimalistic" if self.minimalistic else self.variant
        stem = f"weights_mobilenet_v3_{variant}_224_{self.alpha}_float"
        return weight_file(self.family, stem, include_top, f"{variant}_{self.alpha}", "_no_top_v2")


def _build(
    network: _MobileNetV3,
    input_shape: ImageShape | None = None,
    alpha: float = 1.0,
    minimalistic: bool = False,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    classes: int = 1000,
    pooling: str | None = None,
    dropout_rate: float = 0.2,
    classifier_activation: Activation = "softmax",
    include_preprocessing: bool = True,
    name: str | None = None,
) -> Model:
    network = replace(
        network,
        alpha=mobilenet.checked_alpha(alpha),
        minimalistic=minimalistic,
        dropout_rate=dropout_rate,
        include_preprocessing=include_preprocessing,
    )
    top = pooling, classes, classifier_activation
    return build(network, include_top, weights, input_tensor, input_shape, *top, name)


MobileNetV3Small = application(
    "MobileNetV3Small", _build, _MobileNetV3("MobileNetV3Small", "small", _SMALL, 1024)
)
MobileNetV3Large = application(
    "MobileNetV3Large", _build, _MobileNetV3("MobileNetV3Large", "large", _LARGE, 1280)
)

preprocess_input = imagenet_utils.preprocessing(__name__, None)
decode_predictions = imagenet_utils.decode_predictions
