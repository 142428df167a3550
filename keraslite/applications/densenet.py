"""DenseNet-121, -169 and -201."""

from dataclasses import dataclass

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, channel_axis, channels, conv, merge, norm, relu
from keraslite.applications.members import application
from keraslite.applications.network import Network, build
from keraslite.applications.resnet import EPSILON
from keraslite.symbolic import KerasTensor

# The number of channels that each block adds.
_GROWTH = 32


def _activated(x: KerasTensor, prefix: str) -> KerasTensor:
    return chain(x, norm(f"{prefix}bn", epsilon=EPSILON), relu(f"{prefix}relu"))


def _grown(x: KerasTensor, name: str) -> KerasTensor:
    y = chain(_activated(x, f"{name}_0_"), conv(4 * _GROWTH, 1, f"{name}_1_conv", 1, "valid"))
    y = chain(_activated(y, f"{name}_1_"), conv(_GROWTH, 3, f"{name}_2_conv"))
    return merge(layers.Concatenate(channel_axis(), name=f"{name}_concat"), x, y)


def _halved(x: KerasTensor, name: str) -> KerasTensor:
    x = chain(_activated(x, f"{name}_"), conv(channels(x) // 2, 1, f"{name}_conv", 1, "valid"))
    return chain(x, layers.AveragePooling2D(2, 2, name=f"{name}_pool"))


@dataclass(frozen=True)
class _DenseNet(Network):
    """each block sees all earlier features. Pass its images through `densenet.preprocess_input`.

    Huang et al., "Densely Connected Convolutional Networks", 2017.
    """

    blocks: tuple[int, ...]
    family = "densenet"

    def features(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, layers.ZeroPadding2D(3), conv(64, 7, "conv1_conv", 2, "valid"))
        x = _activated(x, "conv1_")
        x = chain(x, layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2, name="pool1"))
        for stage, count in enumerate(self.blocks, 2):
            if stage > 2:
                x = _halved(x, f"pool{stage - 1}")
            for i in range(1, count + 1):
                x = _grown(x, f"conv{stage}_block{i}")
        return _activated(x, "")


DenseNet121 = application("DenseNet121", build, _DenseNet("densenet121", (6, 12, 24, 16)))
DenseNet169 = application("DenseNet169", build, _DenseNet("densenet169", (6, 12, 32, 32)))
DenseNet201 = application("DenseNet201", build, _DenseNet("densenet201", (6, 12, 48, 32)))

preprocess_input = imagenet_utils.preprocessing(__name__, "torch")
decode_predictions = imagenet_utils.decode_predictions
