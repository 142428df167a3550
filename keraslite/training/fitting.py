"""The epochs of one call of `fit`."""

import math
import warnings
from collections.abc import Container
from typing import Any, NamedTuple

from keraslite import arguments, console
from keraslite.backend import seeds
from keraslite.callbacks import CallbackList
from keraslite.training import sharing
from keraslite.training.classes import warn_of_missing_classes
from keraslite.training.finiteness import NonFiniteError
from keraslite.training.intake import Intake, length_of
from keraslite.training.sources import NO_BATCH, ArraySource, Epoch, Source, is_stream, open_source
from keraslite.training.step_runner import StepRunner
from keraslite.training.sweep import Sweep
from keraslite.training.triples import Triple, unpack_x_y_sample_weight


def split_rows(
    model: Any, intake: Intake, data: Triple, share: float
) -> tuple[Triple, range, range]:
    """The data as read, the rows to train on, and the last `share` of them, to validate on."""
    if not 0 < arguments.number("validation_split", share, 0, 1) < 1:
        raise ValueError(f"`validation_split` must lie between 0 and 1; received {share}.")
    if not isinstance(data[0], list) and is_stream(intake, data[0]):
        raise ValueError(
            f"`validation_split` needs arrays, not a {type(data[0]).__name__}. "
            "Pass `validation_data` instead."
        )
    data = intake.read(*data)
    count = length_of(data)
    split = math.floor(count * (1 - share))
    if not 0 < split < count:
        raise ValueError(
            f"`validation_split={share}` of {count} samples leaves none for training or validation."
        )
    loss = model._compile_loss
    warn_of_missing_classes(data[1], split, loss is not None and loss.classifies)
    return data, range(split), range(split, count)


def validation_source(
    model: Any,
    training: Source,
    given: Any,
    batch_size: int | None,
    own_batch_size: int | None,
    steps: int | None,
) -> Source:
    """`given` is `validation_data`, or the rows held out of the training arrays."""
    intake = Intake(model)
    intake.columns = training.intake.columns
    if isinstance(given, range) and isinstance(training, ArraySource):
        return ArraySource(intake, training.data, given, own_batch_size or batch_size, steps)
    # A list may also stand for the tuple (x, y).
    listed = isinstance(given, list) and len(given) in (2, 3) and type(given[0]) is not tuple
    if is_stream(intake, given) and not listed:
        return open_source(intake, (given, None, None), own_batch_size, steps)
    data = unpack_x_y_sample_weight(given)
    streamed = data[1] is None and is_stream(intake, data[0])
    return open_source(intake, data, own_batch_size or (None if streamed else batch_size), steps)


def validated_epochs(frequency: Any, epochs: int) -> Container[int]:
    """The epochs, counted from 1, that end with validation."""
    if isinstance(frequency, list | tuple | set | range):
        return frequency
    frequency = arguments.integer("validation_freq", frequency)
    return range(frequency, epochs + 1, frequency)


class Run(NamedTuple):
    """All that the epochs of one call of `fit` share."""

    model: Any
    runner: StepRunner
    source: Source
    callbacks: CallbackList
    validation: Source | None
    validated: Container[int]

    def epochs(self, first: Epoch, stop: int) -> dict[str, Any] | None:
        """Run the epochs from `first` up to `stop`. Returns the last one's logs, if any ran."""
        model, last = self.model, None
        sharing.require_one_model(model, (first.number, first.first_step))
        for number in range(first.number, stop):
            first_step = first.first_step if number == first.number else 0
            if not first_step:
                model.reset_metrics()
            self.callbacks.on_epoch_begin(number)
            key = int(model._keras_engine.shuffle_seed.state)
            logs = self._train(Epoch(number, first_step, first.shuffle, key))
            if logs is None:
                if last is None:
                    raise ValueError(NO_BATCH)
                _warn_used_up("input", number, "training stops")
                break
            seeds.host_generator(
                model._keras_engine.shuffle_seed
            )  # Steps it on, to the next epoch's order.
            if self.validation is not None and number + 1 in self.validated:
                results = model._evaluate(self.validation, self.callbacks)
                if results is None:
                    _warn_used_up("validation input", number, "nothing is validated")
                logs |= {f"val_{name}": value for name, value in (results or {}).items()}
            self.callbacks.on_epoch_end(number, logs)
            last = logs
            if model.stop_training:
                break
        return last

    def _train(self, epoch: Epoch) -> dict[str, Any] | None:
        """Take an epoch's steps and return its logs, or None if the source had no batch left."""
        sweep = Sweep(self.model, "train", self.runner, self.source, self.callbacks, epoch)
        try:
            for _ in sweep:
                self.model._keras_engine.input_columns = self.source.intake.columns
        except NonFiniteError as error:
            if not any(getattr(x, "_stops_on_non_finite", False) for x in self.callbacks.callbacks):
                raise
            console.say(str(error))
            self.model.stop_training = True
            return self.runner.final_logs(sweep.logs) | {"loss": math.nan}
        if not sweep.step:
            return None
        return self.runner.final_logs(sweep.logs if sweep.step > epoch.first_step else None)


def _warn_used_up(what: str, epoch: int, consequence: str) -> None:
    warnings.warn(
        f"The {what} ran out of data in epoch {epoch + 1}, so {consequence}. A generator can be "
        "read only once: repeat it and give a number of steps, or use a list or a PyDataset.",
        stacklevel=4,
    )
