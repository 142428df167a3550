"""Xception."""

from dataclasses import dataclass

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, conv, merge, norm, relu
from keraslite.applications.members import application
from keraslite.applications.network import Network, build
from keraslite.symbolic import KerasTensor

# Blocks 2 to 13: the widths of their convolutions, and whether they halve the image.
_BLOCKS = (
    ((128, 128), True),
    ((256, 256), True),
    ((728, 728), True),
    *[((728, 728, 728), False)] * 8,
    ((728, 1024), True),
)


def _separable(x: KerasTensor, width: int, name: str) -> KerasTensor:
    filters = layers.SeparableConv2D(width, 3, padding="same", use_bias=False, name=name)
    return chain(x, filters, norm(f"{name}_bn"))


def _block(x: KerasTensor, number: int, widths: tuple[int, ...], halves: bool) -> KerasTensor:
    shortcut = chain(x, conv(widths[-1], 1, None, 2), norm(None)) if halves else x
    for i, width in enumerate(widths, 1):
        name = f"block{number}_sepconv{i}"
        # The stem has just applied ReLU to the input of the very first convolution.
        if (number, i) != (2, 1):
            x = chain(x, relu(f"{name}_act"))
        x = _separable(x, width, name)
    if halves:
        x = chain(x, layers.MaxPooling2D(3, 2, "same", name=f"block{number}_pool"))
    return merge(layers.Add(), x, shortcut)


@dataclass(frozen=True)
class _Xception(Network):
    """residual separable convolutions. Pass its images through `xception.preprocess_input`.

    Chollet, "Xception: Deep Learning with Depthwise Separable Convolutions", 2017.
    """

    family, side, min_side, names_pooling = "xception", 299, 71, False

    def features(self, x: KerasTensor) -> KerasTensor:
        for name, width, stride in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
            x = chain(x, conv(width, 3, name, stride, "valid"))
            x = chain(x, norm(f"{name}_bn"), relu(f"{name}_act"))
        for number, (widths, halves) in enumerate(_BLOCKS, 2):
            x = _block(x, number, widths, halves)
        for name, width in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
            x = chain(_separable(x, width, name), relu(f"{name}_act"))
        return x


Xception = application("Xception", build, _Xception("xception"))

preprocess_input = imagenet_utils.preprocessing(__name__, "tf")
decode_predictions = imagenet_utils.decode_predictions
