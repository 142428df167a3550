"""Normalization by the statistics of the batch."""

from typing import Any

from keraslite import arguments, initializers, ops
from keraslite import backend as K
from keraslite.backend.contract.sizes import identical
from keraslite.backend.tensor import Tensor
from keraslite.layers.core.masks import aligned_mask
from keraslite.layers.core.options import axis_argument, configure_weight
from keraslite.layers.normalization.base import Normalizer, finite_steps
from keraslite.layers.normalization.standardizing import standardize


class BatchNormalization(Normalizer):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, for each feature along `axis`.

    Training uses the statistics of the batch's unmasked steps, and moves `moving_mean` and
    `moving_variance` towards them by `1 - momentum`. Inference uses those averages, and so does a
    frozen layer. Ioffe and Szegedy, "Batch Normalization", 2015.

    Args:
        axis: The axis of the features. Statistics are taken over all the others.
        momentum: The share of the moving averages that each step keeps. Short runs need a lower
            one.
        moving_mean_initializer: What makes the first value of the mean that inference uses.
        moving_variance_initializer: What makes the first value of the variance that inference uses.
        renorm, renorm_clipping, renorm_momentum: Batch renormalization is not supported, so these
            must keep their defaults.
        synchronized: Changes nothing: the batch is always the whole one, across devices.

    >>> BatchNormalization(epsilon=0)([[1.0], [5.0]], training=True).tolist()
    [[-1.0], [1.0]]
    """

    _keras_inference_when_sampling = True
    _keras_config_omits = ("renorm", "renorm_clipping", "renorm_momentum")

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        renorm: bool = False,
        renorm_clipping: Any = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        arguments.refuse(
            "BatchNormalization",
            renorm=renorm,
            renorm_clipping=renorm_clipping or None,
            renorm_momentum=None if renorm_momentum == 0.99 else renorm_momentum,
        )
        super().__init__(axis_argument("axis", axis, several=False), epsilon, **kwargs)
        self.momentum = arguments.number("momentum", momentum, 0, 1)
        self.center, self.scale, self.synchronized = center, scale, synchronized
        configure_weight(self, "gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        configure_weight(self, "beta", beta_initializer, beta_regularizer, beta_constraint)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        shape = self._keras_weight_shape(input_shape)
        self.gamma = self._keras_add_wide_weight("gamma", shape, self.scale)
        self.beta = self._keras_add_wide_weight("beta", shape, self.center)
        self.moving_mean = self._keras_add_wide_weight("moving_mean", shape, trainable=False)
        self.moving_variance = self._keras_add_wide_weight(
            "moving_variance", shape, trainable=False
        )

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        x = self._keras_widened(finite_steps(inputs, mask))
        return K.in_train_phase(
            lambda: self._keras_by_batch(x, mask),
            lambda: self._keras_by_averages(x),
            training if self.trainable else False,
        )

    def _keras_by_batch(self, x: Tensor, mask: Any) -> Tensor:
        others = tuple(axis for axis in range(x.ndim) if axis not in self._keras_axes(x.ndim))
        mask = None if mask is None else aligned_mask(mask, x)
        outputs, *statistics = standardize(
            x, others, self.epsilon, self._keras_aligned(self.gamma, x), mask
        )
        # A batch with nothing in it says nothing about the data.
        rate: Any = (1 - self.momentum) * (not identical(x.size, 0))
        if mask is not None:
            rate = rate * ops.cast(ops.any(mask, others), x.dtype)
        for average, value in zip(
            (self.moving_mean, self.moving_variance), statistics, strict=True
        ):
            average.assign(average * (1 - rate) + ops.ravel(value) * rate)
        return self._keras_finished(outputs, None, self.beta)

    def _keras_by_averages(self, x: Tensor) -> Tensor:
        factor = ops.rsqrt(self._keras_widened(self.moving_variance) + self.epsilon)
        if self.gamma is not None:
            factor = factor * self.gamma
        shift = -self.moving_mean * factor
        return self._keras_finished(x, factor, shift if self.beta is None else shift + self.beta)
