"""The architecture of VGG16 and VGG19, which Keras offers in a module each."""

from dataclasses import dataclass

from keraslite import layers
from keraslite.applications.blocks import chain
from keraslite.applications.network import Activation, Network
from keraslite.applications.published import LONG_SUFFIX, PublishedFile, weight_file
from keraslite.symbolic import KerasTensor

_WIDTHS = (64, 128, 256, 512, 512)


@dataclass(frozen=True)
class VGG(Network):
    """a plain stack of 3 by 3 convolutions. Pass its images through `vgg16.preprocess_input`.

    Simonyan and Zisserman, "Very Deep Convolutional Networks for Large-Scale Image Recognition",
    2015.
    """

    convolutions: tuple[int, ...]
    names_pooling = False

    def features(self, x: KerasTensor) -> KerasTensor:
        for block, (width, count) in enumerate(zip(_WIDTHS, self.convolutions, strict=True), 1):
            for i in range(1, count + 1):
                name = f"block{block}_conv{i}"
                x = chain(x, layers.Conv2D(width, 3, padding="same", activation="relu", name=name))
            x = chain(x, layers.MaxPooling2D(2, 2, name=f"block{block}_pool"))
        return x

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        return chain(
            x,
            layers.Flatten(name="flatten"),
            layers.Dense(4096, "relu", name="fc1"),
            layers.Dense(4096, "relu", name="fc2"),
            layers.Dense(classes, activation, name="predictions"),
        )

    def published(self, include_top: bool) -> PublishedFile:
        return weight_file(self.name, self.name + LONG_SUFFIX, include_top, self.name)
