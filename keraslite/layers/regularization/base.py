"""What the layers that add noise in training share."""

from typing import Any

from keraslite import backend as K
from keraslite import ops
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.tensor import Tensor
from keraslite.layers.layer import Layer


class NoiseLayer(Layer):
    """Has a generator of its own, and keeps its input's shape, mask and dtype."""

    supports_masking = True
    _keras_keeps_integers = True

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.seed = seed
        self.seed_generator = SeedGenerator(seed)


class RateLayer(NoiseLayer):
    """Noise whose strength is a rate, which is an input of the compiled step."""

    def __init__(self, rate: Any, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self._keras_rate = K.DropRate(0)
        self.rate = rate

    @property
    def rate(self) -> float:
        """The share dropped. Setting it takes effect at the next step."""
        return float(self._keras_rate)

    @rate.setter
    def rate(self, rate: float) -> None:
        self._keras_check_rate(rate)
        self._keras_rate.set(rate)

    p = rate

    @property
    def uses_learning_phase(self) -> bool:
        """Whether training and inference differ."""
        return self._keras_rate.active

    def _keras_check_rate(self, rate: float) -> None:
        """Refuse a rate from 0 to 1 that this layer's formula cannot take."""

    def _keras_kept_share(self) -> Tensor:
        """1 - rate, as a float64 scalar."""
        return ops.divide_no_nan(1, self._keras_rate.scale.read())

    def _keras_noisy(self, inputs: Tensor) -> Any:
        raise NotImplementedError

    def call(self, inputs: Any, training: Any = None) -> Any:
        if not self.uses_learning_phase:
            return inputs
        return K.in_train_phase(lambda: self._keras_noisy(inputs), inputs, training)
