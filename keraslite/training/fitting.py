"""The epochs of one call of `fit`."""

import math
import warnings
from collections.abc import Container
from typing import Any

from keraslite import arguments, console
from keraslite.backend import seeds
from keraslite.callbacks import CallbackList
from keraslite.training.classes import warn_of_missing_classes
from keraslite.training.finiteness import NonFiniteError
from keraslite.training.intake import Intake, length_of
from keraslite.training.sources import ArraySource, Epoch, Source, is_stream, open_source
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
    if is_stream(intake, given):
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


def train_epoch(
    model: Any, runner: StepRunner, source: Source, callbacks: CallbackList, epoch: Epoch
) -> dict[str, Any] | None:
    """Take an epoch's steps and return its logs, or None if the source had no batch left."""
    sweep = Sweep(model, "train", runner, source, callbacks, epoch)
    try:
        for _ in sweep:
            model._input_columns = source.intake.columns
    except NonFiniteError as error:
        if not any(getattr(x, "_stops_on_non_finite", False) for x in callbacks.callbacks):
            raise
        console.say(str(error))
        model.stop_training = True
        logs = runner.final_logs(sweep.logs) | {"loss": math.nan}
    else:
        if not sweep.step:
            return None
        logs = runner.final_logs(sweep.logs if sweep.step > epoch.first_step else None)
    seeds.host_generator(model._shuffle_seed)  # Steps the generator on, to the next epoch's order.
    return logs


def warn_used_up(what: str, epoch: int, consequence: str) -> None:
    warnings.warn(
        f"The {what} ran out of data in epoch {epoch + 1}, so {consequence}. A generator can be "
        "read only once: repeat it and give a number of steps, or use a list or a PyDataset.",
        stacklevel=3,
    )
