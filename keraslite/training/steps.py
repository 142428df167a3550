"""What a model does with one batch, and the `compile` call that sets it up."""

import functools
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

from keraslite import arguments, ops, optimizers
from keraslite.backend import tree
from keraslite.backend.frames import Mode, mode
from keraslite.backend.gradients import value_and_grad
from keraslite.backend.watching import members
from keraslite.layers.calls import signature_of
from keraslite.layers.layer import Layer
from keraslite.metrics import Metric
from keraslite.serialization import deserialize_keras_object, serialize_keras_object
from keraslite.training.compiled_loss import CompileLoss, LossTracker, collecting_terms
from keraslite.training.compiled_metrics import CompileMetrics
from keraslite.training.engine import Engine
from keraslite.training.finiteness import NonFiniteError
from keraslite.training.loss_scaling import LossScale
from keraslite.training.memo import Memo
from keraslite.training.outputs import Outputs
from keraslite.training.triples import unpack_x_y_sample_weight


class Steps(Layer):
    """The methods that a model may override to train in its own way."""

    _unwatched = Layer._unwatched | {
        "_memo",
        "_keras_engine",
        "_runners",
        "_compile_arguments",
        "loss",
        "run_eagerly",
    }

    compiled = False
    optimizer: Any = None
    loss: Any = None
    run_eagerly = False
    jit_compile: Any = True
    steps_per_execution: Any = 1
    _loss_tracker: LossTracker | None = None
    _compile_loss: CompileLoss | None = None
    _compile_metrics: CompileMetrics | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._memo = Memo(self)
        self._keras_engine = Engine(self)
        # What runs `train_step` and `test_step` since the last `compile`, by method name.
        self._runners: dict[str, Any] = {}

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Choose the optimizer, the loss and the metrics.

        With several outputs, `loss`, `loss_weights` and the metrics are lists, or dicts by output
        name. Only `weighted_metrics` see sample weights. Steps are always compiled, and run many
        at a time, unless `run_eagerly`; `jit_compile` and `steps_per_execution` change nothing.
        """
        # All that can fail comes first, so that a refused call leaves the last one in force.
        optimizer = optimizers.get(optimizer)
        if steps_per_execution != "auto":  # type: ignore[comparison-overlap]
            arguments.integer("steps_per_execution", steps_per_execution)
        if loss is None and loss_weights is not None:
            raise ValueError("`loss_weights` was given without a `loss` to weight.")
        compile_loss = None if loss is None else CompileLoss(loss, loss_weights)
        compile_metrics = None
        if metrics is not None or weighted_metrics is not None:
            compile_metrics = CompileMetrics(metrics, weighted_metrics, self._match)
        self.optimizer, self.loss = optimizer, loss
        scales = auto_scale_loss and self.dtype_policy.name == "mixed_float16"
        self._keras_engine.loss_scale = LossScale() if scales else None
        self._loss_tracker = LossTracker()
        self._compile_metrics, self._compile_loss = compile_metrics, compile_loss
        self.run_eagerly, self.steps_per_execution = run_eagerly, steps_per_execution
        self.jit_compile = bool(jit_compile) and not run_eagerly
        self._compile_arguments = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
            "run_eagerly": run_eagerly,
            "steps_per_execution": steps_per_execution,
            "jit_compile": self.jit_compile,
        }
        self._runners, self.compiled = {}, True

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` as plain data; empty if it has not been called."""
        if not self.compiled:
            return {}
        config: dict[str, Any] = serialize_keras_object(
            {"optimizer": self.optimizer, **self._compile_arguments}
        )
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """The inverse of `get_compile_config`."""
        if self._overrides("compile"):
            warnings.warn(
                f"{type(self).__name__} has its own `compile`, so it was loaded uncompiled. Call "
                "compile again, or override `get_compile_config` and `compile_from_config`.",
                stacklevel=2,
            )
            return
        self.compile(**deserialize_keras_object(config))
        self._build_for_training()

    def _build_for_training(self) -> None:
        """Create the optimizer's variables and, where the outputs are known, the metrics."""
        if not (self.compiled and self.built):
            return
        weights = [] if self.optimizer is None or self.optimizer.built else self.trainable_weights
        if weights:
            self.optimizer.build(weights)
        custom = self._overrides("train_step") or self._overrides("compute_loss")
        if getattr(self, "outputs", None) and not custom:
            for part in (self._compile_loss, self._compile_metrics):
                if part is not None:
                    part.build(self._outputs(self.output))

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Steps, method)

    def train_step(self, data: Any) -> dict[str, Any]:
        """Update the weights from one batch, and return the logs.

        An override is written the same way, with `keraslite.value_and_grad` and
        `self.optimizer.apply`, and is compiled like this one.
        """
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        if self.optimizer is None:
            raise ValueError("Training needs an optimizer, but `compile` was given None.")

        weights, scale = self.trainable_weights, self._keras_engine.loss_scale

        def forward() -> tuple[Any, Any]:
            y_pred = self(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
            # Said now where it can be, before a metric objects to the NaN in its own terms.
            if mode() is Mode.EAGER and not math.isfinite(float(loss)):
                raise NonFiniteError("The loss is not finite.")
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
        """Update the metrics from one batch, and return the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The predictions for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """The scalar to minimise: the compiled loss plus the model's `losses`."""
        terms = []
        if self._compile_loss is not None:
            terms = self._compile_loss(self._outputs(y_pred), y, sample_weight)
        terms += [ops.sum(term) for term in self.losses]
        if not terms:
            raise ValueError(
                "There is no loss to compute. Pass `loss` to compile, call `add_loss` in a layer, "
                "or override `compute_loss`."
            )
        return functools.reduce(operator.add, terms)

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
        assert self._loss_tracker is not None
        phase = (
            {"training": training} if "training" in signature_of(self.compute_loss).names else {}
        )
        with collecting_terms() as terms:
            loss = ops.convert_to_tensor(self.compute_loss(x, y, y_pred, sample_weight, **phase))
        rows = next(len(leaf) for leaf in tree.flatten(x) if leaf is not None)
        self._loss_tracker.record(ops.mean(loss) if loss.ndim else loss, rows, terms)
        # A loss with no reduction has a value for each sample, whose gradients add up.
        return ops.sum(loss) if loss.ndim else loss

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the compiled metrics, and return the results of all the model's metrics."""
        if self._compile_metrics is not None:
            self._compile_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _outputs(self, y_pred: Any) -> Outputs:
        return Outputs(y_pred, getattr(self, "output_names", None))

    def _match(self, y: Any, y_pred: Any) -> tuple[Outputs, list[Any]]:
        outputs = self._outputs(y_pred)
        if self._compile_loss is None:
            return outputs, outputs.spread(y, "y")
        targets = self._compile_loss.targets(outputs, y)
        for position, loss in self._compile_loss.build(outputs).items():
            if (target := targets[position]) is not None:
                outputs.values[position] = loss.outputs_for_metrics(
                    target, outputs.values[position]
                )
        return outputs, targets

    @property
    def metrics(self) -> list[Any]:
        """The loss's mean, the compiled metrics, then the metrics that are layers' attributes."""
        compiled: list[Any] = [self._loss_tracker, self._compile_metrics]
        compiled += self._compile_loss.metrics if self._compile_loss else []
        found = dict.fromkeys([*compiled, *self._memo.get("metrics", self._attribute_metrics)])
        return [metric for metric in found if metric is not None]

    def _attribute_metrics(self) -> list[Metric]:
        # A model within this one keeps its metrics to itself.
        layers = [x for x in self._flatten_layers() if x is self or not isinstance(x, Steps)]
        return [metric for layer in layers for metric in members(layer, Metric)]

    def _holds_metrics(self) -> bool:
        """Whether any layer, at any depth, has a metric besides those that `compile` makes."""
        held = (metric for layer in self._flatten_layers() for metric in members(layer, Metric))
        return not all(isinstance(metric, LossTracker | CompileMetrics) for metric in held)

    @property
    def metrics_names(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    @property
    def metrics_variables(self) -> list[Any]:
        return [variable for metric in self.metrics for variable in metric.variables]

    def reset_metrics(self) -> None:
        """Forget what the metrics have seen. Each epoch and each `evaluate` starts with this."""
        for metric in dict.fromkeys([*self.metrics, self._loss_tracker]):
            if metric is not None:
                metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """The present value of each metric, by name."""
        return results_of(self.metrics)


def results_of(metrics: Sequence[Any]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for metric in metrics:
        result = metric.result()
        results |= result if isinstance(result, dict) else {metric.name: result}
    return results
