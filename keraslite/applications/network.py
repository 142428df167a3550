"""What all applications share: their arguments, their input, their top, and loading weights."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

from keraslite import activations, arguments, filesystem, layers
from keraslite.applications import blocks
from keraslite.applications.published import LONG_SUFFIX, PublishedFile, weight_file
from keraslite.backend.tensor import Tensor
from keraslite.models import Model
from keraslite.saving import configs
from keraslite.symbolic import KerasTensor

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None
ImageShape: TypeAlias = Sequence[int | None]
Weights: TypeAlias = str | os.PathLike[str] | None

IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Network(ABC):
    """An architecture. Each family is a subclass, whose fields are the sizes of one member."""

    # The model's default name, by which its published weights are known too.
    name: str

    # The folder of the published weights, and the smallest side of an image that fits.
    family: ClassVar[str]
    min_side: ClassVar[int] = 32
    # Whether the layer that `pooling` adds is named `avg_pool` or `max_pool`, as Keras has it.
    names_pooling: ClassVar[bool] = True
    # Whether the classifier is offered for images of any size, and so has no default size.
    classifies_any_size: ClassVar[bool] = False

    @property
    def side(self) -> int:
        """The side of the square images that the published weights were trained on."""
        return 224

    @abstractmethod
    def features(self, x: KerasTensor) -> KerasTensor:
        """The last feature map of the images `x`."""

    def classifier(self, x: KerasTensor, classes: int, activation: Activation) -> KerasTensor:
        """What follows the features with `include_top`."""
        dense = layers.Dense(classes, activation, name="predictions")
        return blocks.chain(x, layers.GlobalAveragePooling2D(name="avg_pool"), dense)

    def pooled(self, x: KerasTensor, pooling: str | None) -> KerasTensor:
        """What follows the features without `include_top`."""
        if pooling is None:
            return x
        pool = layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D
        return blocks.chain(x, pool(name=f"{pooling}_pool" if self.names_pooling else None))

    def published(self, include_top: bool) -> PublishedFile:
        """The file of ImageNet weights. It is a ValueError if these sizes have none."""
        return weight_file(self.family, self.name + LONG_SUFFIX, include_top, self.name)

    def suited_to(self, weights: str, images: KerasTensor) -> Self:
        """The variant that `weights`, which is "imagenet" or a path, was trained in."""
        return self


def build(
    network: Network,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: ImageShape | None = None,
    pooling: str | None = None,
    classes: int = IMAGENET_CLASSES,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    """The model of `network`. All arguments are checked before anything is downloaded."""
    weights = _checked_weights(weights)
    pretrained = weights == "imagenet"
    if include_top:
        _check_classifier(classes, classifier_activation, pretrained)
    else:
        pooling = arguments.one_of("pooling", pooling or None, (None, "avg", "max"))
    images = _images(network, input_tensor, input_shape, include_top, pretrained)

    def assemble(network: Network) -> Model:
        x = network.features(images)
        if include_top:
            x = network.classifier(x, classes, classifier_activation)
        else:
            x = network.pooled(x, pooling)
        inputs = blocks.source_inputs(images)
        return Model(inputs[0] if len(inputs) == 1 else inputs, x, name=name or network.name)

    if weights is None:
        return assemble(network)
    path = network.published(include_top).fetch() if pretrained else weights
    network = network.suited_to(weights, images)
    with configs.unallocated_weights(None) as loaded:
        model = owner = assemble(network)
        if pretrained and input_tensor is not None:
            # The layers that made `input_tensor` may have weights, which the file lacks.
            owner = Model(input_tensor, model.output, name=model.name)
        owner.load_weights(path)
        loaded.update(owner.weights)
    return model


def _checked_weights(weights: Weights) -> str | None:
    if weights is None or weights == "imagenet":
        return None if weights is None else "imagenet"
    if isinstance(weights, str | os.PathLike):
        path = filesystem.local_path(weights)
        if os.path.exists(path):
            return os.path.abspath(path)
    raise ValueError(
        '`weights` must be "imagenet", None for random weights, or the path of a file that '
        f"exists; received {weights!r}."
    )


def _check_classifier(classes: int, activation: Activation, pretrained: bool) -> None:
    arguments.integer("classes", classes)
    function = activations.get(activation)
    if pretrained and classes != IMAGENET_CLASSES:
        raise ValueError(
            f"The ImageNet classifier has {IMAGENET_CLASSES} classes; received classes={classes}. "
            'For your own classes, pass `include_top=False, pooling="avg"` and add a Dense layer.'
        )
    if pretrained and function not in (activations.softmax, activations.get(None)):
        raise ValueError(
            'With the ImageNet classifier, `classifier_activation` must be "softmax", or None for '
            f"logits; received {activation!r}."
        )


def _images(
    network: Network,
    tensor: KerasTensor | None,
    shape: ImageShape | None,
    include_top: bool,
    pretrained: bool,
) -> KerasTensor:
    """The tensor that the network starts from."""
    if tensor is None:
        tensor = layers.Input(_input_shape(network, shape, include_top, pretrained))
    elif not (isinstance(tensor, KerasTensor) and tensor.history and tensor.ndim == 4):
        raise ValueError(
            "`input_tensor` must be a symbolic batch of images, with 4 axes, that comes from "
            f"keraslite.Input; received {tensor!r:.200}."
        )
    channels = tensor.shape[blocks.channel_axis()]
    if channels is None or (pretrained and channels != 3):
        needed = "ImageNet weights need 3 channels" if pretrained else "Channels must be known"
        raise ValueError(
            f"{needed}, but axis {blocks.channel_axis()} of the images, whose shape is "
            f"{tensor.shape}, has {channels}."
        )
    return tensor


def _input_shape(
    network: Network, shape: ImageShape | None, include_top: bool, pretrained: bool
) -> ImageShape:
    needs_size = include_top and not network.classifies_any_size
    if shape is None:
        side = network.side if needs_size else None
        return (3, side, side) if blocks.channel_axis() == 1 else (side, side, 3)
    sides = blocks.sides(shape)
    if any(side is not None and side < network.min_side for side in sides):
        raise ValueError(
            f"Images must be at least {network.min_side} pixels high and wide, but those of "
            f"input_shape={shape} have sides of {sides}."
        )
    if needs_size and pretrained and sides != (network.side, network.side):
        raise ValueError(
            f"The ImageNet classifier takes images of {network.side} by {network.side} pixels; "
            f"received input_shape={shape}. Resize them, or pass `include_top=False`."
        )
    if needs_size and None in sides:
        raise ValueError(f"`include_top` needs a known image size; received input_shape={shape}.")
    return shape
