"""ResNet (He et al., 2016), in the layout of transformers, and the pieces that timm's shares."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from keraslite import layers, ops
from keraslite.applications.blocks import chain, channel_axis, channels, merge, norm
from keraslite.pretrained import image_processors, network
from keraslite.pretrained.network import Activation, Head, Network
from keraslite.pretrained.repository import Config, Repository
from keraslite.pretrained.tensors import Tensors
from keraslite.symbolic import KerasTensor

_DEFAULTS: Config = {
    "num_channels": 3,
    "embedding_size": 64,
    "hidden_sizes": (256, 512, 1024, 2048),
    "depths": (3, 4, 6, 3),
    "layer_type": "bottleneck",
    "hidden_act": "relu",
}


class Conv(NamedTuple):
    """The sizes of a convolution."""

    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1


class Unit(NamedTuple):
    """A convolution and its batch normalization, with their modules in the checkpoint."""

    conv: Conv
    conv_module: str
    norm_module: str


def apply_unit(tensors: Tensors, x: KerasTensor, unit: Unit, name: str) -> KerasTensor:
    filters, kernel, stride, groups = unit.conv
    # With a stride, "same" would pad one side more than the other, unlike PyTorch.
    if stride > 1 and kernel > 1:
        x = chain(x, layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad"))
    padding = "valid" if stride > 1 else "same"
    conv = layers.Conv2D(
        filters, kernel, stride, padding, groups=groups, use_bias=False, name=f"{name}_conv"
    )
    x = tensors.apply(conv, unit.conv_module, x)
    return tensors.apply(norm(f"{name}_norm", 0.9, 1e-5), unit.norm_module, x)


def apply_units(tensors: Tensors, x: KerasTensor, units: Sequence[Unit], name: str) -> KerasTensor:
    """The units in turn, with a ReLU between each two."""
    for number, unit in enumerate(units, 1):
        x = apply_unit(tensors, x, unit, f"{name}_{number}")
        if number < len(units):
            x = chain(x, layers.Activation("relu", name=f"{name}_{number}_relu"))
    return x


def stem(
    tensors: Tensors, x: KerasTensor, units: Sequence[Unit], activation: Activation = "relu"
) -> KerasTensor:
    x = chain(
        apply_units(tensors, x, units, "stem"), layers.Activation(activation, name="stem_out")
    )
    if activation == "relu":
        x = chain(x, layers.ZeroPadding2D(1, name="stem_pool_pad"))
    else:
        # A zero might exceed negative values. A mirrored value is in its window already.
        margins = [(1, 1) if axis not in (0, channel_axis()) else (0, 0) for axis in range(4)]
        x = cast(KerasTensor, ops.pad(x, margins, "reflect"))
    return chain(x, layers.MaxPooling2D(3, 2, name="stem_pool"))


def joined(
    shortcut: KerasTensor, branch: KerasTensor, name: str, activation: Activation = "relu"
) -> KerasTensor:
    total = merge(layers.Add(name=f"{name}_add"), shortcut, branch)
    return chain(total, layers.Activation(activation, name=f"{name}_out"))


def classifier(tensors: Tensors, module: str, names: list[str], dropout: float = 0.0) -> Head:
    def classify(x: KerasTensor) -> KerasTensor:
        drop = layers.Dropout(dropout, name="classifier_dropout") if dropout else None
        x = chain(x, layers.GlobalAveragePooling2D(name="avg_pool"), drop)
        return tensors.apply(layers.Dense(len(names), name="classifier"), module, x)

    return Head(classify, names)


def build(repository: Repository, config: Config, tensors: Tensors) -> Network:
    config = _DEFAULTS | config
    network.supported("layer_type", config["layer_type"], ("basic", "bottleneck"))
    activation = network.activation(config["hidden_act"])

    def unit(conv: Conv, module: str) -> Unit:
        return Unit(conv, f"{module}.convolution", f"{module}.normalization")

    images = image_processors.image_input(network.size(config, "num_channels"))
    x = image_processors.of_transformers(repository, "ConvNext")(images)
    x = stem(
        tensors, x, [unit(Conv(config["embedding_size"], 7, 2), "embedder.embedder")], activation
    )
    for stage, (width, depth) in enumerate(
        zip(config["hidden_sizes"], config["depths"], strict=True)
    ):
        for block in range(depth):
            module, name = (
                f"encoder.stages.{stage}.layers.{block}",
                f"stage{stage + 1}_block{block + 1}",
            )
            stride = 2 if not block and (stage or config.get("downsample_in_first_stage")) else 1
            convs = _branch(config, width, stride)
            units = [unit(conv, f"{module}.layer.{i}") for i, conv in enumerate(convs)]
            branch = apply_units(tensors, x, units, name)
            if stride > 1 or channels(x) != width:
                projection = unit(Conv(width, 1, stride), f"{module}.shortcut")
                x = apply_unit(tensors, x, projection, f"{name}_shortcut")
            x = joined(x, branch, name, activation)
    head = None
    if network.classifies_images(config, tensors, "classifier.1"):
        head = classifier(tensors, "classifier.1", network.class_names(config))
    return Network(images, x, head, ("classifier.",))


def _branch(config: Config, width: int, stride: int) -> list[Conv]:
    if config["layer_type"] == "basic":
        return [Conv(width, 3, stride), Conv(width, 3)]
    first, second = (stride, 1) if config.get("downsample_in_bottleneck") else (1, stride)
    return [Conv(width // 4, 1, first), Conv(width // 4, 3, second), Conv(width, 1)]
