"""Gaussian noise, added or multiplied."""

from typing import Any

from keraslite import arguments, ops, random
from keraslite import backend as K
from keraslite.backend.tensor import Tensor, as_float
from keraslite.layers.regularization.base import NoiseLayer, RateLayer


class GaussianDropout(RateLayer):
    """Multiplies by Gaussian noise with the mean and variance of Dropout at the same rate.

        y = x * Normal(1, rate / (1 - rate))

    Srivastava et al., "Dropout: A Simple Way to Prevent Neural Networks from Overfitting", 2014,
    section 10.

    Args:
        rate: The rate, from 0 to below 1, of the Dropout whose variance the noise has.

    >>> y = GaussianDropout(0.5, seed=1)(ops.ones((100, 100)), training=True)
    >>> round(float(ops.mean(y)), 1), round(float(ops.var(y)), 1)
    (1.0, 1.0)
    """

    def _keras_check_rate(self, rate: float) -> None:
        if rate == 1:
            raise ValueError(
                "GaussianDropout's `rate` must be below 1, where the variance is infinite."
            )

    def _keras_noisy(self, inputs: Tensor) -> Any:
        x = as_float(inputs)
        spread = ops.cast(ops.sqrt(self._keras_rate.scale.read() - 1), x.dtype)
        return x * (1 + spread * random.normal(x.shape, dtype=x.dtype, seed=self.seed_generator))


class GaussianNoise(NoiseLayer):
    """Adds Gaussian noise in training.

        y = x + Normal(0, stddev**2)

    Bishop, "Training with Noise is Equivalent to Tikhonov Regularization", 1995.

    Args:
        stddev: The standard deviation of the noise, in the units of the input.

    >>> round(float(ops.std(GaussianNoise(2.0, seed=1)(ops.zeros((100, 100)), training=True))), 1)
    2.0
    """

    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.stddev = arguments.number("stddev", stddev, 0)

    @property
    def uses_learning_phase(self) -> bool:
        """Whether training and inference differ."""
        return self.stddev > 0

    def call(self, inputs: Any, training: Any = None) -> Any:
        def noisy() -> Any:
            x = as_float(inputs)
            return x + random.normal(x.shape, 0.0, self.stddev, x.dtype, self.seed_generator)

        return K.in_train_phase(noisy, inputs, training) if self.uses_learning_phase else inputs
