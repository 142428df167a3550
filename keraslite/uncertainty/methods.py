"""The public methods that say how sure a model is."""

import warnings
from typing import Any

from keraslite import arguments
from keraslite.backend import seeds
from keraslite.backend.tracebacks import filtered
from keraslite.hints import Predictions
from keraslite.saving.api import is_built
from keraslite.training.data.blocks import map_arrays
from keraslite.training.trainer import Trainer
from keraslite.uncertainty import calibration, readouts
from keraslite.uncertainty.calibration import Calibration, Interval
from keraslite.uncertainty.fingerprints import Fingerprint
from keraslite.uncertainty.passes import Batch, Feed, Pass
from keraslite.uncertainty.readouts import Uncertainty

_STALE = "The weights, layers or settings of model {!r} have changed since it was calibrated"
_REMEDY = "Call `calibrate(x, y)` on rows that it was not trained on."


class _Keeper:
    """Holds a model's calibration. `state` is the plain data that saving reads and loading sets."""

    def __init__(self) -> None:
        self.state: dict[str, Any] | None = None
        self.fingerprint = Fingerprint()
        self._made: Calibration | None = None

    def current(self, model: Trainer) -> Calibration | None:
        """The calibration, unless there is none or it is for other weights."""
        state, made = self.state, self._made
        if state is None or not self.fingerprint.matches(model, state["fingerprint"]):
            return None
        if made is None or made.state is not state:
            made = self._made = Calibration(state)
        return made

    def required(self, model: Trainer) -> Calibration:
        if (found := self.current(model)) is None:
            cause = _STALE if self.state else "Model {!r} is not calibrated"
            raise ValueError(f"{cause.format(model.name)}. {_REMEDY}")
        return found


class UncertaintyMethods(Trainer):
    """Monte Carlo dropout and conformal prediction.

    Common arguments:
        x: The inputs, in any form that `predict` takes.
        batch_size: The rows of arrays to take at a time, which changes no result. By default 256,
            or as few as 32 if rows are large.
        verbose: 0 is silent and 1 shows a bar. With "auto", a single batch shows none.
        steps: The number of batches to take; by default, all of the data.
    """

    _keras_unwatched = Trainer._keras_unwatched | {"_keras_calibration"}

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keras_calibration = _Keeper()

    @filtered
    def predict_samples(
        self,
        x: Any,
        samples: int = 50,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        seed: int | None = None,
    ) -> Predictions:
        """Predictions with dropout on: arrays of shape (samples, N, ...), nested like the outputs.

        BatchNormalization and augmentation stay as in inference. No weight or statistic changes,
        nor the masks of later training. See Gal and Ghahramani, "Dropout as a Bayesian
        Approximation", 2016.

        Args:
            samples: The number of predictions for each row.
            seed: Makes each row's masks the same on each call, whatever the `batch_size`.
        """
        run = Pass(self._keras_engine, samples, seed)
        stacks = run.predict(
            Feed(x, batch_size, verbose, steps), lambda b: b.read(readouts.samples)
        )
        run.warn_if_all_equal()
        return map_arrays(lambda y: y.swapaxes(0, 1)[:samples].copy(), stacks)

    @filtered
    def predict_uncertainty(
        self,
        x: Any,
        samples: int = 50,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        seed: int | None = None,
        from_logits: bool = False,
        calibrated: bool = True,
    ) -> Uncertainty:
        """The `mean`, `std`, `entropy` and `mutual_information` of the samples, which are not kept.

        After `calibrate`, a classifier's samples are probabilities at the fitted temperature, also
        if it outputs logits. A regression gains `total_std`, which counts the targets' noise too.

        Args:
            samples, seed: As in `predict_samples`.
            from_logits: Whether to put each sample through a softmax, or a sigmoid for one unit.
                A calibrated model knows this from its loss.
            calibrated: False ignores the calibration.
        """
        keeper, run = self._keras_calibration, Pass(self._keras_engine, samples, seed)
        fitted = keeper.current(self) if calibrated else None
        if calibrated and keeper.state and not fitted:
            warnings.warn(
                f"{_STALE.format(self.name)}, so these results are not calibrated. {_REMEDY}",
                stacklevel=3,
            )
        options = from_logits, fitted.tempered if fitted else ()

        def work(batch: Batch) -> Any:
            salts = batch.salts_that_differ if fitted else None
            return batch.read(readouts.summary, *options, salts=salts)

        result = Uncertainty(*run.predict(Feed(x, batch_size, verbose, steps), work))
        if fitted:
            result.total_std = fitted.total_std(result)
        else:
            run.warn_if_all_equal()
        return result

    @filtered
    def calibrate(
        self,
        x: Any,
        y: Any = None,
        samples: int = 50,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        seed: int = 0,
    ) -> None:
        """Measure the model's errors on held-out rows, for `predict_interval` and `predict_set`.

        It also fits the temperature or the noise that `predict_uncertainty` uses. `predict` does
        not change. The calibration is saved with the model, and holds until the weights change.

        Args:
            x: Rows like those to come, which played no part in training or choosing the model.
                A coverage of 0.9 needs 9 of them and 0.99 needs 99. Hundreds give steady widths.
            y: Their targets, unless they come in the batches.
            samples: The number of Monte Carlo samples, here and in `predict_interval`.
            seed: Fixes the masks of those samples.
        """
        if not is_built(self):
            raise ValueError(
                f"Model {self.name!r} has no weights yet. Train it, then calibrate it."
            )
        seeds.key_of(seed)  # It refuses all but integers.
        keeper, samples = self._keras_calibration, arguments.integer("samples", samples)
        state = {"fingerprint": keeper.fingerprint.of(self), "samples": samples, "seed": int(seed)}
        feed = Feed(x, batch_size, verbose, steps)
        outputs = calibration.fit(self._keras_engine, feed, y, samples, seed)
        keeper.state = state | {"outputs": outputs}

    @filtered
    def predict_interval(
        self,
        x: Any,
        coverage: float = 0.9,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
    ) -> Interval:
        """The `lower` and `upper` ends of intervals around `predict`'s values, after `calibrate`.

        Each end is nested like the outputs and shaped like the targets, with None for an output
        that is no regression. Intervals are wider where the model's samples disagree, or where it
        predicts more noise.

        Args:
            coverage: The least probability that the target of a new row is in its interval.
        """
        feed = Feed(x, batch_size, verbose, steps)
        return self._keras_calibration.required(self).intervals(self._keras_engine, feed, coverage)

    @filtered
    def predict_set(
        self,
        x: Any,
        coverage: float = 0.9,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        allow_empty: bool = True,
    ) -> Predictions:
        """The classes that each row may belong to, as booleans of (N, classes), after `calibrate`.

        They are nested like the outputs, with None for a regression. One sigmoid unit gives two
        columns, for the classes 0 and 1.

        Args:
            coverage: The least probability that the set of a new row has its class or, for a
                multi-label output, all of its labels.
            allow_empty: If False, each set has at least the likeliest class. Sets are then larger,
                and cover more than was asked for.
        """
        fitted, feed = self._keras_calibration.required(self), Feed(x, batch_size, verbose, steps)
        return fitted.sets(self._keras_engine, feed, coverage, allow_empty)
