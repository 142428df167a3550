"""The methods of a model for Monte Carlo dropout."""

import functools
from typing import Any

from keraslite.training.sampling import Sampler, Uncertainty


class MonteCarlo:
    """Gal and Ghahramani, "Dropout as a Bayesian Approximation", 2016."""

    @functools.cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self)

    def predict_samples(
        self,
        x: Any,
        samples: int = 50,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        seed: int | None = None,
    ) -> Any:
        """Predictions with dropout on: arrays of shape (samples, N, ...), nested like the outputs.

        BatchNormalization and augmentation stay as in inference. No weight or statistic changes,
        nor the masks of later training. Each call draws new masks, unless `seed` is given.
        Arrays are taken 256 rows at a time by default.
        """
        return self._sampler.samples(x, samples, batch_size, verbose, steps, seed)

    def predict_uncertainty(
        self,
        x: Any,
        samples: int = 50,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        seed: int | None = None,
        from_logits: bool = False,
    ) -> Uncertainty:
        """The `mean`, `std`, `entropy` and `mutual_information` of `predict_samples`.

        It keeps running totals, never the samples. With `from_logits`, each sample first goes
        through a softmax, or a sigmoid if it has one unit.
        """
        return self._sampler.uncertainty(x, from_logits, samples, batch_size, verbose, steps, seed)
