"""ResNets whose blocks normalize and activate first."""

from dataclasses import dataclass

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, conv, merge, norm, relu
from keraslite.applications.members import application
from keraslite.applications.network import Network, build
from keraslite.applications.resnet import BLOCKS, EPSILON, stem
from keraslite.symbolic import KerasTensor


def _activated(x: KerasTensor, name: str) -> KerasTensor:
    return chain(x, norm(f"{name}_bn", epsilon=EPSILON), relu(f"{name}_relu"))


def _bottleneck(x: KerasTensor, width: int, stride: int, projects: bool, name: str) -> KerasTensor:
    y = _activated(x, f"{name}_preact")
    if projects:
        x = chain(y, layers.Conv2D(4 * width, 1, name=f"{name}_0_conv"))
    elif stride > 1:
        x = chain(x, layers.MaxPooling2D(1, stride))
    y = _activated(chain(y, conv(width, 1, f"{name}_1_conv", 1, "valid")), f"{name}_1")
    y = chain(y, layers.ZeroPadding2D(1, name=f"{name}_2_pad"))
    y = _activated(chain(y, conv(width, 3, f"{name}_2_conv", stride, "valid")), f"{name}_2")
    y = chain(y, layers.Conv2D(4 * width, 1, name=f"{name}_3_conv"))
    return merge(layers.Add(name=f"{name}_out"), x, y)


@dataclass(frozen=True)
class _ResNetV2(Network):
    """a pre-activation residual network. Pass its images through `resnet_v2.preprocess_input`.

    He et al., "Identity Mappings in Deep Residual Networks", 2016.
    """

    blocks: tuple[int, ...]
    family = "resnet"

    def features(self, x: KerasTensor) -> KerasTensor:
        x = stem(x, normalized=False)
        for stage, count in enumerate(self.blocks):
            for i in range(count):
                # Unlike in the first version, it is the last block that halves the image.
                stride = 2 if stage < 3 and i == count - 1 else 1
                x = _bottleneck(x, 64 * 2**stage, stride, i == 0, f"conv{stage + 2}_block{i + 1}")
        return _activated(x, "post")


ResNet50V2 = application("ResNet50V2", build, _ResNetV2("resnet50v2", BLOCKS[50]))
ResNet101V2 = application("ResNet101V2", build, _ResNetV2("resnet101v2", BLOCKS[101]))
ResNet152V2 = application("ResNet152V2", build, _ResNetV2("resnet152v2", BLOCKS[152]))

preprocess_input = imagenet_utils.preprocessing(__name__, "tf")
decode_predictions = imagenet_utils.decode_predictions
