"""Layers that rearrange their input."""

import math
from typing import Any

import numpy as np

from keraslite import arguments, ops
from keraslite.backend.contract.sizes import fits
from keraslite.backend.settings import standardize_data_format
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.ops.axes import sizes


class Flatten(Layer):
    """Joins all axes but the batch. Channels that come first are moved last beforehand.

    >>> Flatten()(ops.ones((2, 3, 4))).shape
    (2, 12)
    """

    _keras_keeps_integers = True

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = standardize_data_format(data_format)
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Any) -> Any:
        if self.data_format == "channels_first" and inputs.ndim > 2:
            inputs = ops.moveaxis(inputs, 1, -1)
        return ops.reshape(inputs, (inputs.shape[0], math.prod(inputs.shape[1:])))


class Reshape(Layer):
    """Gives each sample `target_shape`. One size may be -1, for whatever is left.

    Args:
        target_shape: The new sizes, without the batch axis. They must hold as many elements as
            before.

    >>> Reshape((-1, 2))(ops.ones((5, 6))).shape
    (5, 3, 2)
    """

    _keras_keeps_integers = True

    def __init__(self, target_shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not np.iterable(target_shape) or list(target_shape).count(-1) > 1:
            raise ValueError(
                f"`target_shape` must be sizes, of which one may be -1; received {target_shape!r}."
            )
        self.target_shape = tuple(arguments.integer("target_shape", n, -1) for n in target_shape)

    def call(self, inputs: Any) -> Any:
        batch, *sample = inputs.shape
        size, given = math.prod(sample), abs(math.prod(self.target_shape))
        rest = size // max(given, 1) if -1 in self.target_shape else 1
        if not fits(given * rest, size):
            raise ValueError(
                f"Cannot reshape samples of shape {tuple(sample)}, with {size} elements, to "
                f"`target_shape` {self.target_shape}."
            )
        return ops.reshape(inputs, (batch, *(rest if n == -1 else n for n in self.target_shape)))


class Permute(Layer):
    """Puts the axes after the batch, counted from 1, in the order `dims`.

    Args:
        dims: For each axis of the output after the batch, the input's axis that it is.

    >>> Permute((2, 1))(ops.ones((5, 3, 4))).shape
    (5, 4, 3)
    """

    _keras_keeps_integers = True

    def __init__(self, dims: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dims = sizes(dims)
        if sorted(self.dims) != list(range(1, len(self.dims) + 1)):
            raise ValueError(f"`dims` must hold each axis once, from 1 on; received {dims!r}.")
        self.input_spec = InputSpec(ndim=len(self.dims) + 1)

    def call(self, inputs: Any) -> Any:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Repeats (batch, features) into (batch, n, features).

    Args:
        n: The number of copies, which become the steps of a sequence.

    >>> RepeatVector(2)([[1.0, 2.0]]).tolist()
    [[[1.0, 2.0], [1.0, 2.0]]]
    """

    _keras_keeps_integers = True

    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n = arguments.integer("n", n)
        self.input_spec = InputSpec(ndim=2)

    def call(self, inputs: Any) -> Any:
        return ops.repeat(ops.expand_dims(inputs, 1), self.n, axis=1)
