"""The first MobileNet."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from keraslite import arguments, layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, conv, norm, sides
from keraslite.applications.members import application
from keraslite.applications.network import Activation, ImageShape, Network, Weights, build
from keraslite.applications.published import PublishedFile, weight_file
from keraslite.models import Model
from keraslite.symbolic import KerasTensor

# The width and stride of each block.
_BLOCKS = (
    *((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)),
    *[(512, 1)] * 5,
    *((1024, 2), (1024, 1)),
)
# The values of `alpha` that have weights, as the files' names spell them.
_ALPHAS = {0.25: "2_5", 0.5: "5_0", 0.75: "7_5", 1.0: "1_0"}
_SIDES = (128, 160, 192, 224)


def checked_alpha(alpha: float) -> float:
    if not 0 < arguments.number("alpha", alpha) < float("inf"):
        raise ValueError(f"`alpha` must be a positive number; received {alpha!r}.")
    return float(alpha)


def check_published(name: str, value: float, published: Collection[float]) -> None:
    if value not in published:
        raise ValueError(
            f"There are ImageNet weights for `{name}` in {list(published)}; received {value}. "
            "Choose one of those, or pass `weights=None`."
        )


def trained_side(shape: ImageShape | None, published: Collection[int]) -> int:
    """The image size whose weights to use: that of `shape` if it has any, and otherwise 224."""
    height, width = (None, None) if shape is None else sides(shape)
    return height if height is not None and height == width and height in published else 224


def named_side(shape: ImageShape | None, side: int, include_top: bool, weights: Weights) -> str:
    """The image size as a MobileNet's default name gives it."""
    if weights == "imagenet" or (shape is None and include_top):
        return str(side)
    return str(None if shape is None else sides(shape)[0])


def _activated(x: KerasTensor, name: str) -> KerasTensor:
    return chain(x, norm(f"{name}_bn"), layers.ReLU(6.0, name=f"{name}_relu"))


@dataclass(frozen=True)
class _MobileNet(Network):
    """a light separable network. Pass its images through `mobilenet.preprocess_input`.

    There are ImageNet weights for an `alpha` of 0.25, 0.5, 0.75 and 1, each for square images of
    128, 160, 192 and 224 pixels. Any other `input_shape` gets those for 224.
    Howard et al., "MobileNets: Efficient Convolutional Neural Networks for Mobile Vision
    Applications", 2017.
    """

    side: int = 224
    alpha: float = 1.0
    depth_multiplier: int = 1
    dropout: float = 1e-3
    family, names_pooling = "mobilenet", False

    def features(self, x: KerasTensor) -> KerasTensor:
        x = _activated(chain(x, conv(int(32 * self.alpha), 3, "conv1", 2)), "conv1")
        for i, (width, stride) in enumerate(_BLOCKS, 1):
            if stride > 1:
                x = chain(x, layers.ZeroPadding2D(((0, 1), (0, 1)), name=f"conv_pad_{i}"))
            padding, name = "valid" if stride > 1 else "same", f"conv_dw_{i}"
            depthwise = layers.DepthwiseConv2D(
                3, stride, padding, self.depth_multiplier, use_bias=False, name=name
            )
            x = _activated(chain(x, depthwise), name)
            name = f"conv_pw_{i}"
            x = _activated(chain(x, conv(int(width * self.alpha), 1, name)), name)
        return x

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        return chain(
            x,
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.Dropout(self.dropout, name="dropout"),
            layers.Conv2D(classes, 1, padding="same", name="conv_preds"),
            layers.Reshape((classes,), name="reshape_2"),
            layers.Activation(activation, name="predictions"),
        )

    def published(self, include_top: bool) -> PublishedFile:
        check_published("alpha", self.alpha, _ALPHAS)
        check_published("depth_multiplier", self.depth_multiplier, (1,))
        stem = f"mobilenet_{_ALPHAS[self.alpha]}_{self.side}_tf"
        return weight_file(self.family, stem, include_top, None, "_no_top")


def _build(
    network: _MobileNet,
    input_shape: ImageShape | None = None,
    alpha: float = 1.0,
    depth_multiplier: int = 1,
    dropout: float = 1e-3,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    alpha, side = checked_alpha(alpha), trained_side(input_shape, _SIDES)
    network = replace(
        network,
        name=f"mobilenet_{alpha:.2f}_{named_side(input_shape, side, include_top, weights)}",
        side=side,
        alpha=alpha,
        depth_multiplier=depth_multiplier,
        dropout=dropout,
    )
    top = pooling, classes, classifier_activation
    return build(network, include_top, weights, input_tensor, input_shape, *top, name)


MobileNet = application("MobileNet", _build, _MobileNet(""))

preprocess_input = imagenet_utils.preprocessing(__name__, "tf")
decode_predictions = imagenet_utils.decode_predictions
