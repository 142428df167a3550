"""Inception V3."""

from dataclasses import dataclass
from typing import NamedTuple

from keraslite import layers
from keraslite.applications import imagenet_utils
from keraslite.applications.blocks import chain, channel_axis, merge, relu
from keraslite.applications.members import application
from keraslite.applications.network import Network, build
from keraslite.symbolic import KerasTensor


class _Conv(NamedTuple):
    filters: int
    kernel: int | tuple[int, int] = 1
    stride: int = 1
    padding: str = "same"


def _halving(filters: int) -> _Conv:
    return _Conv(filters, 3, 2, "valid")


def _branch(x: KerasTensor, *convolutions: _Conv) -> KerasTensor:
    for sizes in convolutions:
        # A scale before ReLU could be moved into the next convolution, so there is none.
        norm = layers.BatchNormalization(channel_axis(), scale=False)
        x = chain(x, layers.Conv2D(*sizes, use_bias=False), norm, relu(None))
    return x


def _joined(name: str | None, *branches: KerasTensor) -> KerasTensor:
    return merge(layers.Concatenate(channel_axis(), name=name), *branches)


def _averaged(x: KerasTensor, filters: int) -> KerasTensor:
    return _branch(chain(x, layers.AveragePooling2D(3, 1, "same")), _Conv(filters))


def _max_pooled(x: KerasTensor) -> KerasTensor:
    return chain(x, layers.MaxPooling2D(3, 2))


def _fine_module(x: KerasTensor, pooled: int, name: str) -> KerasTensor:
    return _joined(
        name,
        _branch(x, _Conv(64)),
        _branch(x, _Conv(48), _Conv(64, 5)),
        _branch(x, _Conv(64), _Conv(96, 3), _Conv(96, 3)),
        _averaged(x, pooled),
    )


def _factorized_module(x: KerasTensor, width: int, name: str) -> KerasTensor:
    """Its 7 by 7 convolutions are each a row and a column."""
    row, column = _Conv(width, (1, 7)), _Conv(width, (7, 1))
    return _joined(
        name,
        _branch(x, _Conv(192)),
        _branch(x, _Conv(width), row, _Conv(192, (7, 1))),
        _branch(x, _Conv(width), column, row, column, _Conv(192, (1, 7))),
        _averaged(x, 192),
    )


def _wide_module(x: KerasTensor, name: str, fork_name: str) -> KerasTensor:
    """Two of its branches end in a row and a column side by side."""

    def forked(x: KerasTensor, name: str | None) -> KerasTensor:
        return _joined(name, _branch(x, _Conv(384, (1, 3))), _branch(x, _Conv(384, (3, 1))))

    return _joined(
        name,
        _branch(x, _Conv(320)),
        forked(_branch(x, _Conv(384)), fork_name),
        forked(_branch(x, _Conv(448), _Conv(384, 3)), None),
        _averaged(x, 192),
    )


@dataclass(frozen=True)
class _InceptionV3(Network):
    """modules of parallel branches. Pass its images through `inception_v3.preprocess_input`.

    Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", 2016.
    """

    family, side, min_side, names_pooling = "inception_v3", 299, 75, False

    def features(self, x: KerasTensor) -> KerasTensor:
        x = _max_pooled(_branch(x, _halving(32), _Conv(32, 3, 1, "valid"), _Conv(64, 3)))
        x = _max_pooled(_branch(x, _Conv(80, 1, 1, "valid"), _Conv(192, 3, 1, "valid")))
        for number, pooled in enumerate((32, 64, 64)):
            x = _fine_module(x, pooled, f"mixed{number}")
        x = _joined(
            "mixed3",
            _branch(x, _halving(384)),
            _branch(x, _Conv(64), _Conv(96, 3), _halving(96)),
            _max_pooled(x),
        )
        for number, width in enumerate((128, 160, 160, 192), 4):
            x = _factorized_module(x, width, f"mixed{number}")
        x = _joined(
            "mixed8",
            _branch(x, _Conv(192), _halving(320)),
            _branch(x, _Conv(192), _Conv(192, (1, 7)), _Conv(192, (7, 1)), _halving(192)),
            _max_pooled(x),
        )
        return _wide_module(_wide_module(x, "mixed9", "mixed9_0"), "mixed10", "mixed9_1")


InceptionV3 = application("InceptionV3", build, _InceptionV3("inception_v3"))

preprocess_input = imagenet_utils.preprocessing(__name__, "tf")
decode_predictions = imagenet_utils.decode_predictions
