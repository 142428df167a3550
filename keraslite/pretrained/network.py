"""What the builders of all families take and give."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.pretrained.repository import Config
from keraslite.pretrained.tensors import Tensors
from keraslite.symbolic import KerasTensor

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None

# By their names in transformers. `ops.gelu` is the approximation by tanh.
_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), ops.gelu),
    **{name: name for name in ("relu", "relu6", "silu", "swish", "mish", "tanh", "sigmoid")},
    "linear": None,
}


class Head(NamedTuple):
    """What a checkpoint computes from its features."""

    build: Callable[[KerasTensor], KerasTensor]
    class_names: list[str] | None = None


class Network(NamedTuple):
    """A checkpoint up to its hidden states or feature map, with its weights in place."""

    inputs: KerasTensor
    features: KerasTensor
    # None for a bare encoder.
    head: Head | None
    # The starts of the names of the tensors that belong to heads, and so may be left unused.
    head_modules: tuple[str, ...]


def activation(name: str) -> Activation:
    return _ACTIVATIONS[supported("activation", name, _ACTIVATIONS)]


def supported(what: str, value: str, options: Collection[object]) -> str:
    """`value`, if it is one of the `options` that keraslite can build."""
    if value not in options:
        raise ValueError(
            f"Its {what} is {value!r}, which is not supported. These are: {[*options]}."
        )
    return value


def size(config: Config, key: str) -> int:
    return arguments.integer(key, config[key])


def architecture(config: Config) -> str:
    """The name of the class in transformers that saved the checkpoint, or "" if it is not known."""
    return str((config.get("architectures") or [""])[0])


def classifies_images(config: Config, tensors: Tensors, module: str) -> bool:
    """Whether the checkpoint has a classifier, whose tensors would be those of `module`."""
    saved_by = architecture(config)
    return saved_by.endswith("Classification") if saved_by else f"{module}.weight" in tensors


def class_names(config: Config) -> list[str]:
    """The labels in a config of transformers, which leaves out its default of two."""
    if labels := config.get("id2label"):
        return [str(labels[key]) for key in sorted(labels, key=int)]
    return numbered_classes(config.get("num_labels", 2))


def numbered_classes(count: int) -> list[str]:
    return [f"LABEL_{index}" for index in range(count)]
