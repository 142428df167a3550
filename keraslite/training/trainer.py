"""The public methods that train and run a model."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, Literal, Protocol, cast, overload

from keraslite import arguments, ops, optimizers
from keraslite.backend.copies import copied
from keraslite.backend.gradients import value_and_grad
from keraslite.backend.interruptions import interruptible
from keraslite.backend.tracebacks import filtered
from keraslite.callbacks import History
from keraslite.hints import Predictions, Scores
from keraslite.layers.layer import Layer
from keraslite.metrics.metric import results_of
from keraslite.serialization import deserialize_keras_object, serialize_keras_object
from keraslite.symbolic import KerasTensor
from keraslite.training import loops
from keraslite.training.data.sources import NO_BATCH, open_source
from keraslite.training.data.triples import unpack_x_y_sample_weight
from keraslite.training.data.validation import sources_for_fit, validated_epochs
from keraslite.training.engine import Engine, Mode
from keraslite.training.objectives.attributes import CompileArgument


class Interface(Protocol):
    """The symbolic inputs, flat, and the nested outputs of a model that has a graph."""

    inputs: list[KerasTensor]
    output: Any


def _step_function(*modes: Mode) -> Any:
    def reset(model: "Trainer", value: Any) -> None:
        if value is not None:
            raise ValueError(f"Override `{modes[0]}_step`; its compiled function cannot be set.")
        model._keras_engine.forget_traces(modes)

    return property(lambda _: None, reset, doc="Setting it to None has the step traced again.")


class Trainer(Layer):
    """A layer that can be trained. After an error, it is as its last good step left it.

    Common arguments:
        x: The inputs of one batch.
        y: Its targets.
        sample_weight: The weight of each sample, or each step, in the loss.
        y_pred: The model's outputs for `x`.
        data: One batch: `x`, `(x, y)` or `(x, y, sample_weight)`.
        return_dict: Whether to give a dict by name, instead of the loss or a list.
    """

    _keras_unwatched = Layer._keras_unwatched | {"_keras_engine", "history", "run_eagerly"}
    _keras_unwatched |= {"stop_training", "stop_evaluating", "stop_predicting"}
    _keras_graph: Interface | None = None

    compiled = run_eagerly = False
    optimizer: Any = None
    history: Any = None
    jit_compile: Any = True
    steps_per_execution: Any = 1
    loss_weights, weighted_metrics = CompileArgument(), CompileArgument()
    auto_scale_loss = CompileArgument()
    # A callback sets one of these to end the run before its next step.
    stop_training = stop_evaluating = stop_predicting = False
    train_function, test_function = _step_function("train"), _step_function("test")
    predict_function = _step_function("predict", "sample")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keras_engine = Engine(self, Trainer)

    def _keras_host_stage(self) -> Callable[[Any], Any] | None:
        """What turns a batch of raw inputs, such as strings, into numbers before a step."""
        return None

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Choose the optimizer, the loss and the metrics.

        Args:
            optimizer: An optimizer or its name.
            loss: A loss, its name or a function. For several outputs, a list or a dict by name.
            loss_weights: A factor for each output's loss, as a list or a dict.
            metrics: A list of metrics, names or functions; or one such list for each output.
            weighted_metrics: Like `metrics`, but these also see the sample weights.
            run_eagerly: Whether to leave the steps uncompiled, for debugging.
            steps_per_execution: Changes nothing: steps always run many at a time.
            jit_compile: Changes nothing: steps are compiled unless `run_eagerly`.
            auto_scale_loss: Whether to scale the loss under `mixed_float16`.
        """
        # All that can fail comes first, so that a refused call leaves the last one in force.
        optimizer, jit_compile = optimizers.get(optimizer), bool(jit_compile) and not run_eagerly
        if steps_per_execution != "auto":
            arguments.integer("steps_per_execution", steps_per_execution)
        self._keras_engine.compile(
            loss=loss,
            loss_weights=loss_weights,
            metrics=metrics,
            weighted_metrics=weighted_metrics,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
            **{} if auto_scale_loss else {"auto_scale_loss": False},
        )
        self.optimizer, self.run_eagerly, self.jit_compile = optimizer, run_eagerly, jit_compile
        self.steps_per_execution, self.compiled = steps_per_execution, True

    @property
    def loss(self) -> Any:
        """The loss as `compile` was given it. Setting it takes effect at the next step."""
        return (loss := self._keras_engine.objective.loss) and loss.loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._keras_engine.objective.set_loss(loss)

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` as plain data; empty if it has not been called."""
        now = {name: getattr(self, name) for name in ("optimizer", "loss", "run_eagerly")}
        given = self._keras_engine.objective.arguments
        config: dict[str, Any] = serialize_keras_object(given | now) if self.compiled else {}
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Call `compile` as it was called before.

        Args:
            config: What `get_compile_config` gave.
        """
        if self._keras_engine.overrides("compile"):
            warnings.warn(
                f"{type(self).__name__} has its own `compile`, so it was loaded uncompiled. Call "
                "compile again, or override `get_compile_config` and `compile_from_config`.",
                stacklevel=2,
            )
            return
        self.compile(**deserialize_keras_object(config))
        self._keras_engine.build_for_training()

    @filtered
    @interruptible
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
    ) -> History:
        """Train the model, and return the `History`.

        Args:
            x: Arrays, frames, or lists and dicts of those; or any dataset or iterable of batches.
            y: The targets, unless they come in the batches.
            batch_size: The rows of arrays that a step takes; 32 by default. Batches ignore it.
            epochs: The number of the epoch to stop before, counting from 0.
            verbose: 0 is silent, 1 shows a bar, 2 prints a line an epoch; "auto" is 1.
            callbacks: A list of `callbacks.Callback`s.
            validation_split: The share of the last rows to hold out, before shuffling.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or batches. It overrules the split.
            shuffle: Whether to shuffle the rows each epoch; "batch" shuffles whole batches. A
                PyDataset has its batches shuffled, and other batches keep their order.
            class_weight: A dict from class number to the weight of its samples in the loss.
            sample_weight: The weight of each sample, or each step, in the loss.
            initial_epoch: The number of the epoch to start with.
            steps_per_epoch: The batches in an epoch; by default, all of the data.
            validation_steps: The batches in a validation; by default, all of its data.
            validation_batch_size: The rows of a validation step; by default, `batch_size`.
            validation_freq: Validate after every so many epochs, or after those listed.
        """
        engine = self._keras_engine.compiled_for("fit")
        epochs = arguments.integer("epochs", epochs, 0)
        span = range(arguments.integer("initial_epoch", initial_epoch, 0), epochs)
        shuffle = arguments.one_of("shuffle", shuffle or False, (True, False, "batch"))
        validated = validated_epochs(validation_freq, epochs)
        source, validation = sources_for_fit(
            engine.adapter(class_weight),
            (x, y, sample_weight),
            validation_split,
            validation_data,
            engine.objective.classifies if validation_split else False,
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
            validation_batch_size=validation_batch_size,
            validation_steps=validation_steps,
        )
        source.expect(int(engine.shuffle_seed.state))
        engine.prepare("train", source.sample)
        if validation:  # A mistake in its shapes shows now, not after the first epoch.
            validation.expect(0)  # Each epoch is validated on the same batches.
            engine.prepare("test", validation.sample)
        callbacks = loops.callback_list(engine, callbacks, verbose, source, epochs, history=True)
        with callbacks:
            loops.fit(engine, source, validation, validated, callbacks, span, shuffle)
        return cast(History, self.history)

    @overload
    def evaluate(
        self, x: Any = None, y: Any = None, *, return_dict: Literal[True], **kwargs: Any
    ) -> dict[str, Any]: ...

    @overload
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
    ) -> Scores: ...

    @filtered
    @interruptible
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
        """The loss, or a list of the loss and the metrics, on this data.

        Args:
            x, y, verbose, sample_weight: The data, and what to print, as in `fit`.
            batch_size: The rows of arrays that a step takes; 32 by default.
            steps: The number of batches to take; by default, all of the data.
            callbacks: A list of callbacks, whose hooks for tests are called.
            **kwargs: None are taken: any is an error.
        """
        if kwargs:
            raise ValueError(f"evaluate has no argument named {', '.join(map(repr, kwargs))}.")
        engine = self._keras_engine.compiled_for("evaluate")
        source = open_source(engine.adapter(), (x, y, sample_weight), batch_size, steps)
        engine.prepare("test", source.sample)
        logs = loops.evaluate(
            engine, source, loops.callback_list(engine, callbacks, verbose, source)
        )
        if logs is None:
            raise ValueError(NO_BATCH)
        return logs if return_dict else loops.listed(engine, logs)

    @filtered
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Predictions:
        """The model's outputs, as NumPy arrays nested like them. Threads may share it.

        Args:
            x: Arrays, which may have no rows, or batches, as in `fit`. Targets are ignored.
            batch_size: The rows of arrays that a step takes; 32 by default.
            steps: The number of batches to take; by default, all of the data.
            callbacks: A list of callbacks, whose hooks for prediction are called.
            verbose: As in `fit`, but with "auto" a single batch shows no progress.
        """
        return self._keras_engine.unlogged(loops.predict, x, batch_size, verbose, steps, callbacks)

    @filtered
    @interruptible
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Scores:
        """Take one step, exactly as `fit` would, and return this batch's loss and metrics.

        Args:
            class_weight: A dict from class number to the weight of its samples in the loss.
        """
        engine = self._keras_engine.compiled_for("train_on_batch")
        logs = loops.on_batch(engine, "train", (x, y, sample_weight), class_weight)
        return logs if return_dict else loops.listed(engine, logs)

    @filtered
    @interruptible
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Scores:
        """The loss and metrics of one batch."""
        engine = self._keras_engine.compiled_for("test_on_batch")
        logs = loops.on_batch(engine, "test", (x, y, sample_weight))
        return logs if return_dict else loops.listed(engine, logs)

    @filtered
    def predict_on_batch(self, x: Any) -> Predictions:
        """The model's outputs for one batch.

        Args:
            x: The inputs, as arrays. Several inputs may differ in their numbers of rows.
        """
        return self._keras_engine.unlogged(loops.predict_batch, x)

    def train_step(self, data: Any) -> dict[str, Any]:
        """Update the weights from `data`, which is one batch, and return the logs.

        An override is written the same way, with `keraslite.value_and_grad` and
        `self.optimizer.apply`, and is compiled like this one.
        """
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        if self.optimizer is None:
            raise ValueError("Training needs an optimizer, but `compile` was given None.")
        weights, scale = self.trainable_weights, self._keras_engine.loss_scale
        if isinstance(self.optimizer, optimizers.LossScaleOptimizer):
            scale = None  # The optimizer does the scaling.
        track = self._keras_engine.objective.track

        def forward() -> tuple[Any, Any]:
            y_pred = self(x, training=True)
            loss = track(self.compute_loss, x, y, y_pred, sample_weight, training=True)
            return self.optimizer.scale_loss(loss * scale.factor if scale else loss), y_pred

        if not weights:
            warnings.warn("The model has no trainable weights.", stacklevel=1)
            return self.compute_metrics(x, y, forward()[1], sample_weight=sample_weight)
        (_, y_pred), gradients = value_and_grad(forward, weights, has_aux=True)()
        if scale:
            scale.step(gradients, lambda unscaled: self.optimizer.apply(unscaled, weights))
        else:
            self.optimizer.apply(gradients, weights)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        """Update the metrics from `data`, which is one batch, and return the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred, track = self(x, training=False), self._keras_engine.objective.track
        track(self.compute_loss, x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The predictions for `data`, which is one batch. Monte Carlo prediction calls it too."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """The scalar to minimise: the compiled loss plus the model's `losses`.

        Args:
            training: Whether the step trains. Only an override needs it.
        """
        objective = self._keras_engine.objective
        terms = (
            objective.loss(objective.outputs(y_pred), y, sample_weight) if objective.loss else []
        )
        terms += [ops.sum(term) for term in self.losses]
        if not terms:
            raise ValueError(
                "There is no loss to compute. Pass `loss` to compile, call `add_loss` in a layer, "
                "or override `compute_loss`."
            )
        return functools.reduce(operator.add, terms)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the compiled metrics from `compute_loss`'s arguments, and return all results."""
        if (compiled := self._keras_engine.objective.compiled_metrics) is not None:
            compiled.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    @property
    @copied
    def metrics(self) -> list[Any]:
        """The loss's mean, the compiled metrics, then the metrics that are layers' attributes."""
        return self._keras_engine.metrics()

    @property
    @copied
    def metrics_names(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    @property
    @copied
    def metrics_variables(self) -> list[Any]:
        return [variable for metric in self.metrics for variable in metric.variables]

    def reset_metrics(self) -> None:
        """Forget what the metrics have seen. Each epoch and each `evaluate` starts with this."""
        for metric in dict.fromkeys([*self.metrics, *self._keras_engine.objective.metrics]):
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """The present value of each metric, by name."""
        return results_of(self.metrics)
