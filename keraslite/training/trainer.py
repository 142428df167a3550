"""fit, evaluate and predict."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from keraslite import arguments
from keraslite.callbacks import CallbackList
from keraslite.training import finiteness, fitting, sharing
from keraslite.training.batches import Batch, signature, single
from keraslite.training.compiled_metrics import CompileMetrics
from keraslite.training.intake import Intake, length_of
from keraslite.training.prediction import Predictor
from keraslite.training.sources import NO_BATCH, ArraySource, Epoch, Source, open_source
from keraslite.training.step_runner import StepRunner
from keraslite.training.steps import Steps
from keraslite.training.sweep import Sweep, callback_list, last_logs
from keraslite.training.triples import Triple, pack_x_y_sample_weight


class Trainer(Steps):
    """Runs a model's steps over data. After an error, it is as its last good step left it."""

    _unwatched = Steps._unwatched | {
        "history",
        "stop_training",
        "stop_evaluating",
        "stop_predicting",
        "_predictor",
    }

    history: Any = None
    # A callback sets one of these to end the run after the present step.
    stop_training = stop_evaluating = stop_predicting = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._predictor = Predictor(self, self._predict_batch)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        """Train from `initial_epoch` up to `epochs`, and return the `History`.

        `x` and `y` are arrays, frames, or lists and dicts of those, taken 32 rows at a time by
        default; or `x` gives batches, as a `PyDataset` or any iterable. `validation_split` holds
        out the last rows, before shuffling. `validation_data` comes first if both are given.
        """
        runner = self._runner("train_step", "fit")
        epochs = arguments.integer("epochs", epochs, 0)
        initial_epoch = arguments.integer("initial_epoch", initial_epoch, 0)
        shuffle = arguments.one_of("shuffle", shuffle or False, (True, False, "batch"))
        _check_counts(
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
        )
        validated = fitting.validated_epochs(validation_freq, epochs)
        intake, data = Intake(self, class_weight), (x, y, sample_weight)
        source: Source
        if validation_split and validation_data is None:
            data, rows, validation_data = fitting.split_rows(self, intake, data, validation_split)
            source = ArraySource(intake, data, rows, batch_size, steps_per_epoch)
        else:
            source = open_source(intake, data, batch_size, steps_per_epoch, carries_on=True)
        runner.prepare(source)
        validation = None
        if validation_data is not None:
            validation = fitting.validation_source(
                self, source, validation_data, batch_size, validation_batch_size, validation_steps
            )
            # A mistake in its shapes shows now, not after the first epoch.
            self._runner("test_step", "fit").prepare(validation)
        callbacks = callback_list(
            callbacks, self, verbose, add_history=True, epochs=epochs, steps=source.steps
        )
        self.stop_training = False
        run = fitting.Run(self, runner, source, callbacks, validation, validated)
        try:
            callbacks.on_train_begin()
            first = Epoch(*(self._keras_engine.resume_at or (initial_epoch, 0)), shuffle)
            logs = run.epochs(first, epochs)
        finally:
            self._keras_engine.resume_at = None
        if logs is not None and hasattr(self.optimizer, "finalize_variable_values"):
            self.optimizer.finalize_variable_values(self.trainable_weights)
        callbacks.on_train_end(logs)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The loss and metrics on data as `fit` takes it: a float, a list, or a dict by name."""
        if kwargs:
            raise ValueError(f"evaluate has no argument named {', '.join(map(repr, kwargs))}.")
        runner = self._runner("test_step", "evaluate")
        source = open_source(Intake(self), (x, y, sample_weight), batch_size, steps)
        runner.prepare(source)
        callbacks = callback_list(callbacks, self, verbose, epochs=1, steps=source.steps)
        logs = self._evaluate(source, callbacks)
        if logs is None:
            raise ValueError(NO_BATCH)
        return logs if return_dict else self._listed(logs)

    def _evaluate(self, source: Source, callbacks: CallbackList) -> dict[str, Any] | None:
        runner = self._runner("test_step", "evaluate")
        self.stop_evaluating = False
        callbacks.on_test_begin()
        self.reset_metrics()
        sweep, finite = Sweep(self, "test", runner, source, callbacks), True
        for _ in sweep:
            loss = sweep.logs.get("loss")
            if finite and isinstance(loss, float) and not (finite := math.isfinite(loss)):
                cause = (
                    sweep.bad_value() or "the data is finite, so look at the weights or the loss"
                )
                warnings.warn(f"The evaluated loss is {loss}: {cause}.", stacklevel=3)
        logs = runner.final_logs(sweep.logs) if sweep.step else None
        callbacks.on_test_end(logs)
        return logs

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """The model's outputs for `x`, as NumPy arrays nested like them. Threads may share it.

        With `verbose="auto"`, a single batch shows no progress.
        """
        return self._predictor.predict(x, batch_size, verbose, steps, callbacks)

    def _host_stage(self) -> Callable[[Any], Any] | None:
        """What turns a batch of raw inputs, such as strings, into numbers before a step."""
        return None

    def _predict_batch(self, data: Triple) -> Any:
        self._watch()
        return self.predict_step(pack_x_y_sample_weight(*data))

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step, exactly as `fit` would, and return this batch's loss and metrics."""
        runner, intake = self._runner("train_step", "train_on_batch"), Intake(self, class_weight)
        logs = self._on_batch(runner, intake, (x, y, sample_weight))
        self._keras_engine.input_columns = intake.columns
        return logs if return_dict else self._listed(logs)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """The loss and metrics of one batch."""
        runner = self._runner("test_step", "test_on_batch")
        logs = self._on_batch(runner, Intake(self), (x, y, sample_weight))
        return logs if return_dict else self._listed(logs)

    def predict_on_batch(self, x: Any) -> Any:
        """The model's outputs for one batch."""
        intake = Intake(self)
        return self._predictor.batch(intake.take(intake.read(x)))

    def _on_batch(self, runner: StepRunner, intake: Intake, data: Triple) -> dict[str, Any]:
        data = intake.read(*data)
        source = ArraySource(intake, data, range(length_of(data)), length_of(data), None)
        runner.prepare(source)
        block = single(Batch(source.sample(), range(length_of(data))))
        if sharing.is_presplit("train"):
            block = block.as_share()
            sharing.in_step(signature(block.data)[1:])
        self.reset_metrics()
        try:
            return last_logs(runner.advance(block, 0, 1)[1])
        except finiteness.NonFiniteError as error:
            raise finiteness.explained(error, self, block.batch(0), 0, "this step") from None

    def _runner(self, method: str, caller: str) -> StepRunner:
        if not self.compiled:
            raise ValueError(f"Call `compile()` before `{caller}()`.")
        runner: StepRunner = self._runners.get(method) or StepRunner(self, method)
        self._runners[method] = runner
        return runner

    def _listed(self, logs: dict[str, Any]) -> Any:
        """The values in Keras's order: that of `metrics`, then the rest by name."""
        groups = (x.metrics if isinstance(x, CompileMetrics) else [x] for x in self.metrics)
        names = dict.fromkeys([*(metric.name for group in groups for metric in group), *logs])
        values = [logs[name] for name in names if name in logs]
        return values[0] if len(values) == 1 else values


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None:
            arguments.integer(name, count)
