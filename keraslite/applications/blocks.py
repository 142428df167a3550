"""The pieces that several families are made of."""

from collections.abc import Sequence

from keraslite import config, layers
from keraslite.layers import Layer
from keraslite.symbolic import KerasTensor, Node


def chain(x: KerasTensor, *steps: Layer | None) -> KerasTensor:
    """`x` passed through each layer in turn. A None stands for a layer that is left out."""
    for step in steps:
        if step is not None:
            x = step(x)
    return x


def merge(layer: Layer, *branches: KerasTensor) -> KerasTensor:
    """The branches joined by a merging layer. Their order decides the order of the weights."""
    joined: KerasTensor = layer(list(branches))
    return joined


def channel_axis() -> int:
    return 1 if config.image_data_format() == "channels_first" else 3


def channels(x: KerasTensor) -> int:
    return int(x.shape[channel_axis()])


def sides(shape: Sequence[int | None]) -> tuple[int | None, ...]:
    """The height and width in the shape of one image."""
    if not isinstance(shape, list | tuple) or len(shape) != 3:
        raise ValueError(
            f"`input_shape` must have a height, a width and channels; received {shape!r}."
        )
    return tuple(shape[1:] if channel_axis() == 1 else shape[:2])


def round_channels(count: float, max_loss: float = 0.1) -> int:
    """The nearest multiple of 8, or the next one if that would lose over `max_loss` of `count`."""
    nearest = max(1, int(count + 4) // 8) * 8
    return nearest + 8 if nearest < (1 - max_loss) * count else nearest


def conv(
    filters: int, kernel: int, name: str | None, stride: int = 1, padding: str = "same"
) -> Layer:
    """A convolution for batch normalization to follow, which makes a bias needless."""
    return layers.Conv2D(filters, kernel, stride, padding, use_bias=False, name=name)


def norm(name: str | None, momentum: float = 0.99, epsilon: float = 1e-3) -> Layer:
    return layers.BatchNormalization(channel_axis(), momentum, epsilon, name=name)


def relu(name: str | None) -> Layer:
    return layers.Activation("relu", name=name)


def halving_pad(x: KerasTensor, kernel: int, name: str) -> Layer:
    """Pads `x` as "same" would for a stride of 2. Sides that are unknown are taken to be even."""
    known, half = sides(x.shape[1:]), kernel // 2
    odd = [known[0] is not None and side is not None and side % 2 == 1 for side in known]
    return layers.ZeroPadding2D([(half if each else half - 1, half) for each in odd], name=name)


def depthwise(
    x: KerasTensor,
    kernel: int,
    stride: int,
    name: str,
    pad_name: str | None,
    initializer: object = "glorot_uniform",
) -> KerasTensor:
    """A depthwise convolution. With `pad_name`, a stride's padding is a layer of its own."""
    pad = halving_pad(x, kernel, pad_name) if pad_name and stride > 1 else None
    filters = layers.DepthwiseConv2D(
        kernel,
        stride,
        "same" if pad is None else "valid",
        use_bias=False,
        depthwise_initializer=initializer,
        name=name,
    )
    return chain(x, pad, filters)


def calls_before(x: KerasTensor) -> list[Node]:
    """The calls that `x` depends on, in the order that a depth-first walk meets them."""
    met: dict[Node, None] = {}
    pending = [x]
    while pending:
        history = pending.pop().history
        if history and history.node not in met:
            met[history.node] = None
            pending.extend(reversed(history.node.input_tensors))
    return list(met)


def source_inputs(x: KerasTensor) -> list[KerasTensor]:
    """The `Input`s that `x` is computed from."""
    return [call.output_tensors[0] for call in calls_before(x) if not call.input_tensors]
