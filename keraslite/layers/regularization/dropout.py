"""Dropout."""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments
from keraslite import backend as K
from keraslite.backend.dropping import resolve_noise_shape
from keraslite.backend.seeds import SeedGenerator
from keraslite.layers.layer import Layer


class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and scales the rest by 1/(1 - rate).

    Otherwise it is the identity. The output has the input's shape and dtype. Along an axis where
    `noise_shape` is 1, elements share their fate. `p` is another name for `rate`.
    Srivastava et al., "Dropout: A Simple Way to Prevent Neural Networks from Overfitting", 2014.

    >>> sorted(set(Dropout(0.5, seed=1)([[3.0] * 100], training=True)[0].tolist()))
    [0.0, 6.0]
    """

    supports_masking = True
    _config_omits = ("p",)

    def __init__(
        self,
        rate: float | None = None,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        *,
        p: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": kwargs.get("dtype") is not None, **kwargs})
        if (rate is None) == (p is None):
            raise TypeError("Dropout needs its rate once: as `rate`, or under its other name `p`.")
        self._rate = K.DropRate(p if rate is None else rate)  # type: ignore[arg-type]
        self.noise_shape = noise_shape and tuple(
            size if size is None else arguments.integer("noise_shape", size) for size in noise_shape
        )
        self.seed = seed
        self.seed_generator = SeedGenerator(seed)

    @property
    def rate(self) -> float:
        """The share dropped. Setting it takes effect at the next step."""
        return float(self._rate)

    @rate.setter
    def rate(self, rate: float) -> None:
        self._rate.set(rate)

    p = rate

    @property
    def uses_learning_phase(self) -> bool:
        """Whether training and inference differ."""
        return self.rate > 0

    def build(self, input_shape: Any) -> None:
        resolve_noise_shape(self.noise_shape, input_shape)

    def call(self, inputs: Any, training: Any = None) -> Any:
        return K.in_train_phase(
            lambda: K.dropout(inputs, self._rate, self.noise_shape, self.seed_generator),
            inputs,
            training,
        )
