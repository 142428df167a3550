"""ConvNeXt, and the two layers that Keras's files look for in this module."""

from dataclasses import dataclass, replace
from typing import Any

from keraslite import config, initializers, layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, channels
from keraslite.applications.members import application
from keraslite.applications.network import Activation, ImageShape, Network, Weights, build
from keraslite.applications.published import PublishedFile, weight_file
from keraslite.backend.tensor import Tensor
from keraslite.layers import Layer
from keraslite.models import Model, Sequential
from keraslite.symbolic import KerasTensor


class LayerScale(Layer):
    """`inputs * gamma`, with one learned factor for each channel.

    Touvron et al., "Going deeper with Image Transformers", 2021.

    >>> LayerScale(0.5, 2)(ops.ones((1, 2))).tolist()
    [[0.5, 0.5]]

    Args:
        init_values: The first value of every factor.
        projection_dim: The number of channels, which are on the last axis.
        **kwargs: The arguments of `Layer`.
    """

    def __init__(self, init_values: float, projection_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.init_values, self.projection_dim = init_values, projection_dim

    def build(self, input_shape: ImageShape) -> None:
        initializer = initializers.Constant(self.init_values)
        self.gamma = self.add_weight((self.projection_dim,), initializer, name="gamma")

    def call(self, x: Tensor) -> Tensor:
        scaled: Tensor = x * self.gamma
        return scaled


class StochasticDepth(layers.StochasticDepth):
    """`layers.StochasticDepth`, with the argument that ConvNeXt's layer has in Keras.

    Args:
        drop_path_rate: The probability that a sample's branch is dropped in training.
        **kwargs: The arguments of `Layer`.
    """

    def __init__(self, drop_path_rate: float, **kwargs: Any) -> None:
        super().__init__(drop_path_rate, **kwargs)

    @property
    def drop_path_rate(self) -> float:
        return float(self.rate)


def _norm(name: str | None) -> Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def _block(x: KerasTensor, name: str) -> KerasTensor:
    width = channels(x)
    total: KerasTensor = x + chain(
        x,
        layers.Conv2D(width, 7, padding="same", groups=width, name=f"{name}_depthwise_conv"),
        _norm(f"{name}_layernorm"),
        layers.Dense(4 * width, name=f"{name}_pointwise_conv_1"),
        layers.Activation("gelu", name=f"{name}_gelu"),
        layers.Dense(width, name=f"{name}_pointwise_conv_2"),
        LayerScale(1e-6, width, name=f"{name}_layer_scale"),
        layers.Activation("linear", name=f"{name}_identity"),
    )
    return total


@dataclass(frozen=True)
class _ConvNeXt(Network):
    """a convolutional network shaped like a Transformer. It takes RGB pixels of 0 to 255.

    With `include_preprocessing=False` it takes pixels standardized by ImageNet's mean and
    deviation. Its images have their channels last.
    Liu et al., "A ConvNet for the 2020s", 2022.
    """

    # The width of the first stage, which each later one doubles, and the blocks in the third.
    width: int
    depth: int
    # What the names of the layers start with: the name of the model.
    prefix: str = ""
    include_preprocessing: bool = True
    family, names_pooling = "convnext", False

    def _downsampling(self, stage: int) -> Layer:
        width, name = self.width * 2**stage, self.prefix
        if stage == 0:
            conv = layers.Conv2D(width, 4, 4, name=f"{name}_stem_conv")
            return Sequential([conv, _norm(f"{name}_stem_layernorm")], name=f"{name}_stem")
        name, i = f"{name}_downsampling", stage - 1
        conv = layers.Conv2D(width, 2, 2, name=f"{name}_conv_{i}")
        return Sequential([_norm(f"{name}_layernorm_{i}"), conv], name=f"{name}_block_{i}")

    def features(self, x: KerasTensor) -> KerasTensor:
        if self.include_preprocessing and channels(x) == 3:
            mean = [each * 255 for each in imagenet_utils.MEAN]
            variance = [(each * 255) ** 2 for each in imagenet_utils.STDDEV]
            name = f"{self.prefix}_prestem_normalization"
            x = chain(x, layers.Normalization(-1, mean, variance, name=name))
        for stage, count in enumerate((3, 3, self.depth, 3)):
            x = chain(x, self._downsampling(stage))
            for i in range(count):
                x = _block(x, f"{self.prefix}_stage_{stage}_block_{i}")
        return x

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        return chain(
            x,
            layers.GlobalAveragePooling2D(name=f"{self.prefix}_head_gap"),
            _norm(f"{self.prefix}_head_layernorm"),
            layers.Dense(classes, activation, name=f"{self.prefix}_head_dense"),
        )

    def pooled(self, x: KerasTensor, pooling: str | None) -> KerasTensor:
        return chain(super().pooled(x, pooling), _norm(None))

    def published(self, include_top: bool) -> PublishedFile:
        return weight_file(self.family, self.name, include_top, self.name)


def _build(
    network: _ConvNeXt,
    include_top: bool = True,
    include_preprocessing: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: ImageShape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    if config.image_data_format() == "channels_first":
        raise ValueError(
            "ConvNeXt's Dense layers work on the last axis, so it cannot be built for "
            '"channels_first". Call `config.set_image_data_format("channels_last")`.'
        )
    prefix = name or network.name
    network = replace(network, prefix=prefix, include_preprocessing=include_preprocessing)
    top = pooling, classes, classifier_activation
    return build(network, include_top, weights, input_tensor, input_shape, *top, name)


ConvNeXtTiny = application("ConvNeXtTiny", _build, _ConvNeXt("convnext_tiny", 96, 9))
ConvNeXtSmall = application("ConvNeXtSmall", _build, _ConvNeXt("convnext_small", 96, 27))
ConvNeXtBase = application("ConvNeXtBase", _build, _ConvNeXt("convnext_base", 128, 27))
ConvNeXtLarge = application("ConvNeXtLarge", _build, _ConvNeXt("convnext_large", 192, 27))
ConvNeXtXLarge = application("ConvNeXtXLarge", _build, _ConvNeXt("convnext_xlarge", 256, 27))

preprocess_input = imagenet_utils.preprocessing(__name__, None)
decode_predictions = imagenet_utils.decode_predictions
