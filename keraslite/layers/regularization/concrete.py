"""Dropout that learns its rate."""

import math
from typing import Any

from keraslite import arguments, ops, random
from keraslite import backend as K
from keraslite.backend.tensor import Tensor, as_float
from keraslite.layers.layer import Layer
from keraslite.layers.regularization.base import NoiseLayer

# Keeps the logistic noise finite.
_MARGIN = 1e-7


def _logit(rate: Any) -> float:
    if not 0 < arguments.number("rate", rate, 0, 1) < 1:
        raise ValueError(f"A learned `rate` must lie strictly between 0 and 1; received {rate}.")
    return math.log(rate / (1 - rate))


class ConcreteDropout(NoiseLayer):
    """Dropout whose rate p is a weight, learned through a relaxed, differentiable mask.

        z = sigmoid((logit(p) + logit(Uniform(0, 1))) / temperature)
        y = x * (1 - z) / (1 - p)

    It adds a loss that rewards the mask's entropy over the input's last axis and, if it feeds a
    `layer`, penalises that layer's kernel:

        dropout_regularizer * features * (p log p + (1 - p) log(1 - p))
            + weight_regularizer * sum(kernel**2) / (1 - p)

    For N training samples, the paper sets `dropout_regularizer` to 1 / N for a cross-entropy or
    2 / N for a squared error, and `weight_regularizer` to (a prior length scale)**2 / N.
    Gal, Hron and Kendall, "Concrete Dropout", 2017.

    Args:
        rate: The rate to start from, strictly between 0 and 1.
        layer: The layer that is fed the dropped input, and whose kernel is penalised. With None,
            the dropped input is the output.
        weight_regularizer: The factor of the kernel's penalty, which pushes the rate down.
        dropout_regularizer: The factor of the entropy's reward, which pushes the rate towards 0.5.
        temperature: How soft the mask is. Nearer to 0, its values are nearer to 0 and 1.

    >>> layer = ConcreteDropout(0.1, layer=keraslite.layers.Dense(2))
    >>> layer(ops.ones((5, 3)), training=True).shape, round(layer.rate, 3)
    ((5, 2), 0.1)
    """

    uses_learning_phase = True

    def __init__(
        self,
        rate: float = 0.1,
        layer: Layer | None = None,
        weight_regularizer: float = 1e-6,
        dropout_regularizer: float = 1e-5,
        temperature: float = 0.1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(rate, Layer):
            raise ValueError(
                "ConcreteDropout's first argument is the starting rate. Write `layer=...`."
            )
        super().__init__(seed, **kwargs)
        self.layer = layer
        self.weight_regularizer = arguments.number("weight_regularizer", weight_regularizer, 0)
        self.dropout_regularizer = arguments.number("dropout_regularizer", dropout_regularizer, 0)
        self.temperature = arguments.number("temperature", temperature, _MARGIN)
        self.rate_logit = self.add_weight((), "zeros", autocast=False, name="rate_logit")
        self.rate = rate

    @property
    def rate(self) -> float:
        """The rate learned so far."""
        return 0.5 + 0.5 * math.tanh(float(self.rate_logit) / 2)

    @rate.setter
    def rate(self, rate: float) -> None:
        self.rate_logit.assign(_logit(rate))

    def _keras_noisy(self, inputs: Tensor) -> Tensor:
        x, logit = as_float(inputs), self.rate_logit
        uniform = random.uniform(x.shape, _MARGIN, 1 - _MARGIN, logit.dtype, self.seed_generator)
        noise = ops.log(uniform) - ops.log1p(-uniform)
        kept = ops.sigmoid(-(logit + noise) / self.temperature)
        return ops.multiply(x, ops.cast(kept / ops.sigmoid(-logit), x.dtype))

    def _keras_penalty(self, features: int) -> Any:
        logit = self.rate_logit
        dropped, kept = ops.sigmoid(logit), ops.sigmoid(-logit)
        entropy = dropped * ops.softplus(-logit) + kept * ops.softplus(logit)
        weights = self.layer.trainable_weights if self.layer else []
        size = sum(ops.sum(ops.square(weight.read())) for weight in weights if weight.ndim > 1)
        return self.weight_regularizer * size / kept - self.dropout_regularizer * features * entropy

    def call(self, inputs: Any, training: Any = None) -> Any:
        outputs = K.in_train_phase(lambda: self._keras_noisy(inputs), inputs, training)
        if self.layer is not None:
            outputs = self.layer(outputs.with_mask(inputs._keras_mask))
        self.add_loss(self._keras_penalty(inputs.shape[-1]))
        return outputs
