"""Epochs, evaluation and prediction, each over the one driver."""

import math
import warnings
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import console
from keraslite.backend import rows, seeds
from keraslite.backend.interruptions import interruptible, isolated
from keraslite.callbacks import CallbackList
from keraslite.metrics.metric import results_of
from keraslite.training import placement
from keraslite.training.data.adapter import NoSamplesError
from keraslite.training.data.blocks import Batch, lone, map_arrays
from keraslite.training.data.sources import (
    DEFAULT_BATCH_SIZE,
    NO_BATCH,
    ArraySource,
    Epoch,
    Source,
    open_source,
)
from keraslite.training.data.triples import Triple, is_uneven, length_of
from keraslite.training.dispatch import to_host
from keraslite.training.driver import Driver, last_logs
from keraslite.training.engine import Engine, Mode
from keraslite.training.finiteness import NonFiniteError
from keraslite.training.objectives.metrics import CompileMetrics

Logs = dict[str, Any]


def callback_list(
    engine: Engine, given: Any, verbose: Any, source: Source, epochs: int = 1, history: bool = False
) -> CallbackList:
    if isinstance(given, CallbackList):
        return given
    params = {"verbose": verbose, "epochs": epochs, "steps": source.steps}
    return CallbackList(given, history, verbose != 0, engine.model, **params)


def fit(
    engine: Engine,
    source: Source,
    validation: Source | None,
    validated: Container[int],
    callbacks: CallbackList,
    epochs: range,
    shuffle: bool | str,
) -> None:
    """Train for `epochs`, and validate after those that, counted from 1, are `validated`."""
    model, last = engine.model, None
    model.stop_training, engine.resume_at = False, None
    callbacks.on_train_begin()
    resumed: tuple[int, int] | None = engine.resume_at
    engine.resume_at = None
    first, first_step = resumed or (epochs.start, 0)
    placement.require_same_start(
        lambda: [first, first_step, int(engine.shuffle_seed.state), model.get_weights()]
    )
    source.skip(first, resumed is not None)
    if validation and resumed:
        validation.skip(sum(number + 1 in validated for number in range(epochs.start, first)), True)
    for number in range(first, epochs.stop):
        if model.stop_training:
            break
        epoch = Epoch(number, first_step * (number == first), shuffle)
        with engine.measuring():
            logs = _train(engine, source, callbacks, epoch)
        if logs is None:
            if not model.stop_training:
                if last is None:
                    raise ValueError(NO_BATCH)
                _ran_out("input", number, "training stops")
            break
        seeds.host_generator(engine.shuffle_seed)  # Steps it on, to the next epoch's order.
        if validation and number + 1 in validated:
            if (results := evaluate(engine, validation, callbacks)) is None:
                _ran_out("validation input", number, "nothing is validated")
            logs |= {f"val_{name}": value for name, value in (results or {}).items()}
        callbacks.on_epoch_end(number, logs)
        last = logs
    if (last is not None or resumed) and hasattr(model.optimizer, "finalize_variable_values"):
        model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(last)


def _train(engine: Engine, source: Source, callbacks: CallbackList, epoch: Epoch) -> Logs | None:
    """Take an epoch's steps and return its logs, or None if it had none."""
    model = engine.model
    if not epoch.first_step:
        model.reset_metrics()
    callbacks.on_epoch_begin(epoch.number)
    if model.stop_training:
        return None
    epoch = epoch._replace(key=int(engine.shuffle_seed.state))
    driver = Driver(engine, "train", source, callbacks, epoch)
    try:
        driver.run()
    except NonFiniteError as error:
        if not any(getattr(x, "_stops_on_non_finite", False) for x in callbacks.callbacks):
            raise
        console.say(str(error))
        model.stop_training = True
        return _final_logs(engine, "train_step", driver.logs) | {"loss": math.nan}
    logs = driver.logs if driver.step > epoch.first_step else None
    return _final_logs(engine, "train_step", logs) if driver.step else None


def _ran_out(what: str, epoch: int, consequence: str) -> None:
    warnings.warn(
        f"The {what} ran out of data in epoch {epoch + 1}, so {consequence}. A generator can be "
        "read only once: repeat it and give a number of steps, or use a list or a PyDataset.",
        stacklevel=6,
    )


def _final_logs(engine: Engine, method: str, logs: Logs | None) -> Logs:
    """The logs of a whole pass, from those of its last step, or None if it had no step.

    A custom step may return one batch's values under the names of the metrics that it feeds.
    """
    if logs is not None and not engine.overrides(method):
        return dict(logs)
    results = last_logs(to_host(engine.model.get_metrics_result(), None))
    if logs is None or results.keys() != logs.keys():
        return results if logs is None else dict(logs)
    fed = [x for x in engine.model.metrics if any(v.read().host().any() for v in x.variables)]
    return logs | last_logs(to_host(results_of(fed), None))


def evaluate(engine: Engine, source: Source, callbacks: CallbackList) -> Logs | None:
    """The logs of one pass, or None if the source had no batch."""
    with engine.lock, engine.measuring(), callbacks:
        engine.model.stop_evaluating = False
        callbacks.on_test_begin()
        engine.model.reset_metrics()
        (driver := Driver(engine, "test", source, callbacks)).run()
        logs = _final_logs(engine, "test_step", driver.logs) if driver.step else None
        callbacks.on_test_end(logs)
    return logs


def on_batch(engine: Engine, mode: Mode, data: Triple, class_weight: Any = None) -> Logs:
    """The logs of one step on all of `data`."""
    adapter = engine.adapter(class_weight)
    whole = range(length_of(data := adapter.read(*data)))
    source = ArraySource(adapter, data, whole, len(whole), None)
    block = placement.Sharding(False, False).mark(lone(Batch(source.sample(), whole)))
    driver = Driver(engine, mode, source, CallbackList())
    with engine.lock, engine.measuring():
        engine.model.reset_metrics()
        driver.advance(block, 0)
    return driver.logs


def listed(engine: Engine, logs: Logs) -> Any:
    """The values in Keras's order: that of the model's `metrics`, then the rest by name."""
    groups = (x.metrics if isinstance(x, CompileMetrics) else [x] for x in engine.model.metrics)
    names = dict.fromkeys([*(metric.name for group in groups for metric in group), *logs])
    values = [logs[name] for name in names if name in logs]
    return values[0] if len(values) == 1 else values


def predict(
    engine: Engine, x: Any, batch_size: int | None, verbose: Any, steps: int | None, callbacks: Any
) -> Any:
    is_quiet = not callbacks and verbose in (0, "auto")
    is_default = is_quiet and batch_size is None and steps is None
    if is_default and type(x) is np.ndarray and x.ndim and len(x) <= DEFAULT_BATCH_SIZE:
        return predict_batch(engine, x)
    try:
        source = prediction_source(engine, x, batch_size, steps)
    except NoSamplesError:
        if isinstance(x, list) and not x and not engine.facts.needs.reads_text:
            raise  # An empty list does not say what shape its rows would have.
        return predict_batch(engine, x)
    if is_quiet and isinstance(source, ArraySource) and source.steps == 1:
        return engine.dispatcher("predict").run_batch(source.sample())
    pieces = _predictions(engine, source, callbacks, verbose)
    return map_arrays(lambda *parts: joined(engine, list(map(_rows, parts))), *pieces)


def predict_batch(engine: Engine, x: Any) -> Any:
    data, dispatcher = engine.adapter().one_batch(x), engine.dispatcher("predict")
    if length_of(data) or is_uneven(data) or dispatcher.step.is_eager(data):
        return dispatcher.run_batch(data)
    # Layers need not cope with no rows, so only the shapes for some rows are worked out.
    outputs = isolated(rows.abstractly)(dispatcher.step, data, 2)[0]
    return map_arrays(lambda output: np.empty((0, *output.shape[1:]), output.dtype), outputs)


def prediction_source(engine: Engine, x: Any, batch_size: int | None, steps: int | None) -> Source:
    # A stream's targets matter only to a step that the user wrote.
    adapter = engine.adapter(inputs_only=not engine.overrides("predict_step"))
    return open_source(adapter, (x, None, None), batch_size, steps)


@interruptible
def _predictions(engine: Engine, source: Source, callbacks: Any, verbose: Any) -> list[Any]:
    callbacks = callback_list(engine, callbacks, verbose, source)
    engine.model.stop_predicting = False
    with callbacks:
        callbacks.on_predict_begin()
        (driver := Driver(engine, "predict", source, callbacks)).run()
        if not driver.outputs:
            raise ValueError(NO_BATCH)
        callbacks.on_predict_end()
    return driver.outputs


def _rows(stack: NDArray[Any]) -> NDArray[Any]:
    """The rows of a stack of batches. A scalar for each batch gives a vector."""
    return stack.reshape(len(stack) * stack.shape[1], *stack.shape[2:]) if stack.ndim > 1 else stack


def joined(engine: Engine, parts: list[NDArray[Any]]) -> NDArray[Any]:
    shapes = {x.shape[1:] for x in parts}
    if len(shapes) > 1 and not engine.facts.needs.host_stage:
        raise ValueError(
            f"The predictions cannot be joined, since their rows have the shapes {sorted(shapes)}. "
            "Pad the batches to one shape, or call predict_on_batch on each."
        )
    if len(shapes) > 1:  # The model's own tokenizer chose each batch's length, so zeros add to it.
        gaps = [[0, *np.max([*shapes], 0) - x.shape[1:]] for x in parts]
        parts = [np.pad(x, [(0, n) for n in gap]) for x, gap in zip(parts, gaps, strict=True)]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
