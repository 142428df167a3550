"""Dropout, and the variants that differ only in which elements share their fate."""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits
from keraslite.backend.dropping import resolve_noise_shape
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor, as_float
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.regularization.base import RateLayer

# The value that SELU approaches far below zero: minus its scale times its alpha.
SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772


class Dropout(RateLayer):
    """In training, zeroes each element with probability `rate` and scales the rest.

        y = x * Bernoulli(1 - rate) / (1 - rate)

    Otherwise it is the identity. The output has the input's shape and dtype. Srivastava et al.,
    "Dropout: A Simple Way to Prevent Neural Networks from Overfitting", 2014.

    Args:
        rate: The share to drop in training, from 0 to 1. It may be set later, with no compiling.
        noise_shape: The shape of the mask. Along an axis where it is 1, elements share their fate;
            None there stands for the input's size.
        p: Another name for `rate`. Give only one of the two.

    >>> sorted(set(Dropout(0.5, seed=1)([[3.0] * 100], training=True)[0].tolist()))
    [0.0, 6.0]
    """

    _keras_config_omits = ("p",)

    def __init__(
        self,
        rate: float | None = None,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        *,
        p: float | None = None,
        **kwargs: Any,
    ) -> None:
        if (rate is None) == (p is None):
            raise TypeError(f"{type(self).__name__} needs its rate once: as `rate`, or as `p`.")
        super().__init__(p if rate is None else rate, seed, **kwargs)
        if not isinstance(noise_shape, list | tuple | None):
            raise ValueError(f"`noise_shape` must be a tuple or None; received {noise_shape!r}.")
        self.noise_shape: Any = noise_shape and tuple(
            size if size is None else arguments.integer("noise_shape", size) for size in noise_shape
        )

    def build(self, input_shape: Any) -> None:
        resolve_noise_shape(self.noise_shape, input_shape)

    def call(self, inputs: Any, training: Any = None) -> Any:
        return K.in_train_phase(
            lambda: K.dropout(inputs, self._keras_rate, self.noise_shape, self.seed_generator),
            inputs,
            training,
        )


class SpatialDropout(Dropout):
    """Dropout of whole channels, over any number of spatial axes."""

    # Keras's constructors take no `trainable`.
    _keras_config_extras = ("name", "dtype")

    def __init__(
        self, rank: int, rate: float, data_format: str | None, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(rate, (1,) * (rank + 2), seed, **kwargs)
        self.data_format = data_format
        self.input_spec = InputSpec(ndim=rank + 2)

    @property
    def data_format(self) -> Any:
        """Where the channels are: "channels_last" or "channels_first"."""
        return "channels_last" if self.noise_shape[1] == 1 else "channels_first"

    @data_format.setter
    def data_format(self, data_format: str | None) -> None:
        space = (1,) * (len(self.noise_shape) - 2)
        channels_last = standardize_data_format(data_format) == "channels_last"
        self.noise_shape = (None, *space, None) if channels_last else (None, None, *space)


class SpatialDropout1D(SpatialDropout):
    """Drops whole channels of (batch, steps, channels): one draw for all of a channel's steps.

        y[b, t, c] = x[b, t, c] * Bernoulli(1 - rate)[b, c] / (1 - rate)

    Tompson et al., "Efficient Object Localization Using Convolutional Networks", 2015.

    >>> y = SpatialDropout1D(0.5)(ops.ones((1, 3, 8)), training=True)
    >>> y[0, 0].tolist() == y[0, 2].tolist()
    True
    """

    def __init__(
        self,
        rate: float,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, rate, "channels_last", seed, name=name, dtype=dtype, **kwargs)


class SpatialDropout2D(SpatialDropout):
    """Drops whole channels of images: one draw for all of a channel's pixels.

        y[b, i, j, c] = x[b, i, j, c] * Bernoulli(1 - rate)[b, c] / (1 - rate)

    Tompson et al., "Efficient Object Localization Using Convolutional Networks", 2015.

    >>> y = SpatialDropout2D(0.5)(ops.ones((1, 3, 3, 8)), training=True)
    >>> y[0, 0, 0].tolist() == y[0, 2, 1].tolist()
    True
    """

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(2, rate, data_format, seed, name=name, dtype=dtype, **kwargs)


class SpatialDropout3D(SpatialDropout):
    """Drops whole channels of volumes: one draw for all of a channel's voxels.

        y[b, i, j, k, c] = x[b, i, j, k, c] * Bernoulli(1 - rate)[b, c] / (1 - rate)

    Tompson et al., "Efficient Object Localization Using Convolutional Networks", 2015.

    >>> SpatialDropout3D(0.5)(ops.ones((1, 2, 2, 2, 8)), training=True).shape
    (1, 2, 2, 2, 8)
    """

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(3, rate, data_format, seed, name=name, dtype=dtype, **kwargs)


class AlphaDropout(Dropout):
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1.

    A dropped element takes SELU's floor, f = -1.758, and an affine map restores the moments:

        y = ((x if kept else f) - rate * f) / sqrt((1 - rate) * (1 + rate * f**2))

    Klambauer et al., "Self-Normalizing Neural Networks", 2017.

    >>> y = AlphaDropout(0.2, seed=1)(keraslite.random.normal((100, 100), seed=2), training=True)
    >>> round(float(ops.std(y)), 1)
    1.0
    """

    call = RateLayer.call

    def _keras_noisy(self, inputs: Tensor) -> Any:
        x, kept = as_float(inputs), self._keras_kept_share()
        gain = ops.cast(ops.sqrt(kept / (1 + (1 - kept) * SELU_FLOOR**2)), x.dtype)
        dropped = K.dropout(x - SELU_FLOOR, self._keras_rate, self.noise_shape, self.seed_generator)
        return (dropped + SELU_FLOOR) * gain


class StochasticDepth(RateLayer):
    """Drops a whole residual branch, for each sample on its own.

        y = shortcut + branch * Bernoulli(1 - rate)[sample] / (1 - rate)

    Call it on `[shortcut, branch]`, or on the branch alone and add the shortcut yourself.
    Huang et al., "Deep Networks with Stochastic Depth", 2016.

    Args:
        rate: The chance that a sample skips the branch in training.

    >>> x = ops.ones((100, 4))
    >>> sorted(set(ops.ravel(StochasticDepth(0.5, seed=1)([x, x], training=True)).tolist()))
    [1.0, 3.0]
    """

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return next((mask for mask in tree.flatten(previous_mask) if mask is not None), None)

    def _keras_noisy(self, inputs: Tensor) -> Any:
        return K.dropout(
            inputs, self._keras_rate, (None,) + (1,) * (inputs.ndim - 1), self.seed_generator
        )

    def call(self, inputs: Any, training: Any = None) -> Any:
        """The branch, kept or dropped, plus the shortcut if there is one.

        Args:
            inputs: `[shortcut, branch]`, of one shape, or the branch alone.
        """
        if not isinstance(inputs, list | tuple):
            return super().call(inputs, training)
        if len(inputs) != 2 or not fits(inputs[0].shape, inputs[1].shape):
            raise ValueError("StochasticDepth takes a branch, or [shortcut, branch] of one shape.")
        return inputs[0] + super().call(inputs[1], training)
