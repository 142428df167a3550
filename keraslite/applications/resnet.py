"""ResNet-50, -101 and -152."""

from dataclasses import dataclass

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, merge, norm, relu
from keraslite.applications.members import application
from keraslite.applications.network import Network, build
from keraslite.symbolic import KerasTensor

EPSILON = 1.001e-5
# The number of blocks in each of the four stages, by the network's depth.
BLOCKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def stem(x: KerasTensor, normalized: bool) -> KerasTensor:
    """The layers before the first stage, which leave a quarter of each side."""
    x = chain(x, layers.ZeroPadding2D(3, name="conv1_pad"))
    x = chain(x, layers.Conv2D(64, 7, 2, name="conv1_conv"))
    if normalized:
        x = chain(x, norm("conv1_bn", epsilon=EPSILON), relu("conv1_relu"))
    x = chain(x, layers.ZeroPadding2D(1, name="pool1_pad"))
    return chain(x, layers.MaxPooling2D(3, 2, name="pool1_pool"))


def _bottleneck(x: KerasTensor, width: int, stride: int, projects: bool, name: str) -> KerasTensor:
    def unit(x: KerasTensor, part: int, filters: int, kernel: int, stride: int) -> KerasTensor:
        padding = "same" if kernel > 1 else "valid"
        conv = layers.Conv2D(filters, kernel, stride, padding, name=f"{name}_{part}_conv")
        return chain(x, conv, norm(f"{name}_{part}_bn", epsilon=EPSILON))

    shortcut = unit(x, 0, 4 * width, 1, stride) if projects else x
    x = chain(unit(x, 1, width, 1, stride), relu(f"{name}_1_relu"))
    x = chain(unit(x, 2, width, 3, 1), relu(f"{name}_2_relu"))
    x = merge(layers.Add(name=f"{name}_add"), shortcut, unit(x, 3, 4 * width, 1, 1))
    return chain(x, relu(f"{name}_out"))


@dataclass(frozen=True)
class _ResNet(Network):
    """a residual network of bottleneck blocks. Pass its images through `resnet.preprocess_input`.

    He et al., "Deep Residual Learning for Image Recognition", 2016.
    """

    blocks: tuple[int, ...]
    family = "resnet"

    def features(self, x: KerasTensor) -> KerasTensor:
        x = stem(x, normalized=True)
        for stage, count in enumerate(self.blocks):
            for i in range(count):
                stride = 2 if stage > 0 and i == 0 else 1
                x = _bottleneck(x, 64 * 2**stage, stride, i == 0, f"conv{stage + 2}_block{i + 1}")
        return x


ResNet50 = application("ResNet50", build, _ResNet("resnet50", BLOCKS[50]))
ResNet101 = application("ResNet101", build, _ResNet("resnet101", BLOCKS[101]))
ResNet152 = application("ResNet152", build, _ResNet("resnet152", BLOCKS[152]))

# Keras opens a saved model only if it names this function by the module `resnet50`.
preprocess_input = imagenet_utils.preprocessing("keraslite.applications.resnet50", "caffe")
decode_predictions = imagenet_utils.decode_predictions
