"""The architecture that both versions of EfficientNet share: scaled stages of MBConv blocks."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from keraslite import initializers, layers
from keraslite.applications import blocks
from keraslite.applications.blocks import chain, channel_axis, channels, merge, norm
from keraslite.applications.network import Activation, Network
from keraslite.layers import Layer
from keraslite.symbolic import KerasTensor

# Blocks are dropped in training at a rate that rises from 0 in the first towards this in the last.
_DROP_RATE = 0.2


class Stage(NamedTuple):
    """Equal blocks, of which only the first has the stride. Fused ones have no depthwise step."""

    expansion: int
    kernel: int
    stride: int
    width: int
    repeats: int
    fused: bool = False


def _initializer() -> initializers.Initializer:
    return initializers.VarianceScaling(2.0, "fan_out", "truncated_normal")


def _conv(filters: int, kernel: int, name: str, stride: int = 1, padding: str = "same") -> Layer:
    return layers.Conv2D(
        filters,
        kernel,
        stride,
        padding,
        use_bias=False,
        kernel_initializer=_initializer(),
        name=name,
    )


def _excited(x: KerasTensor, squeezed: int, name: str) -> KerasTensor:
    """Squeeze-and-excite: each channel is scaled by a gate that sees the whole image."""
    width = channels(x)
    shape = (width, 1, 1) if channel_axis() == 1 else (1, 1, width)
    gate = chain(x, layers.GlobalAveragePooling2D(name=f"{name}_squeeze"))
    gate = chain(gate, layers.Reshape(shape, name=f"{name}_reshape"))
    for step, filters, activation in (("reduce", squeezed, "swish"), ("expand", width, "sigmoid")):
        conv = layers.Conv2D(
            filters,
            1,
            padding="same",
            activation=activation,
            kernel_initializer=_initializer(),
            name=f"{name}_{step}",
        )
        gate = chain(gate, conv)
    return merge(layers.Multiply(name=f"{name}_excite"), x, gate)


@dataclass(frozen=True)
class MBConvNetwork(Network):
    """A table of stages, with its widths multiplied by `width` and its repeats by `depth`."""

    stages: tuple[Stage, ...]
    width: float
    depth: float
    side: int = 224
    dropout_rate: float = 0.2
    stem_width: int = 32

    # 1 or 2. The first pads for strides with layers of its own, and the two round differently.
    version: ClassVar[int]

    @abstractmethod
    def preprocessed(self, x: KerasTensor) -> KerasTensor:
        """The images as the first convolution takes them."""

    def _scaled(self, width: int) -> int:
        return blocks.round_channels(width * self.width, 0.1 if self.version == 1 else 1)

    def _normalized(self, x: KerasTensor, prefix: str, activates: bool = True) -> KerasTensor:
        x = chain(x, norm(f"{prefix}_bn", 0.99 if self.version == 1 else 0.9))
        return chain(x, layers.Activation("swish", name=f"{prefix}_activation")) if activates else x

    def _branch(self, x: KerasTensor, stage: Stage, name: str) -> KerasTensor:
        expansion, kernel, stride, width, _, fused = stage
        if fused and expansion == 1:
            x = chain(x, _conv(width, kernel, f"{name}_project_conv", stride))
            return self._normalized(x, f"{name}_project")
        narrow = channels(x)
        if expansion > 1:
            size, step = (kernel, stride) if fused else (1, 1)
            x = chain(x, _conv(narrow * expansion, size, f"{name}_expand_conv", step))
            x = self._normalized(x, f"{name}_expand")
        if not fused:
            conv, pad = ("dwconv", f"{name}_dwconv_pad") if self.version == 1 else ("dwconv2", None)
            x = blocks.depthwise(x, kernel, stride, f"{name}_{conv}", pad, _initializer())
            x = _excited(self._normalized(x, name), narrow // 4, f"{name}_se")
        x = chain(x, _conv(width, 1, f"{name}_project_conv"))
        return self._normalized(x, f"{name}_project", activates=False)

    def _block(self, x: KerasTensor, stage: Stage, drop_rate: float, name: str) -> KerasTensor:
        y = self._branch(x, stage, name)
        if stage.stride > 1 or stage.width != channels(x):
            return y
        if drop_rate:
            y = chain(y, layers.Dropout(drop_rate, (None, 1, 1, 1), name=f"{name}_drop"))
        return merge(layers.Add(name=f"{name}_add"), y, x)

    def features(self, x: KerasTensor) -> KerasTensor:
        x, padding = self.preprocessed(x), "same"
        if self.version == 1:
            x, padding = chain(x, blocks.halving_pad(x, 3, "stem_conv_pad")), "valid"
        x = chain(x, _conv(self._scaled(self.stem_width), 3, "stem_conv", 2, padding))
        x = self._normalized(x, "stem")
        plan = [
            (
                stage._replace(width=self._scaled(stage.width), stride=1 if i else stage.stride),
                f"block{number}{chr(ord('a') + i)}",
            )
            for number, stage in enumerate(self.stages, 1)
            for i in range(math.ceil(stage.repeats * self.depth))
        ]
        # Keras's second version divides by the number of blocks before `depth` has scaled it.
        total = len(plan) if self.version == 1 else sum(stage.repeats for stage in self.stages)
        for position, (stage, name) in enumerate(plan):
            x = self._block(x, stage, _DROP_RATE * position / total, name)
        return self._normalized(chain(x, _conv(self._scaled(1280), 1, "top_conv")), "top")

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        initializer = initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
        return chain(
            self.pooled(x, "avg"),
            layers.Dropout(self.dropout_rate, name="top_dropout"),
            layers.Dense(classes, activation, kernel_initializer=initializer, name="predictions"),
        )
