"""All of a model's private training state, and its invalidation."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from keraslite import optimizers
from keraslite.backend import rows, seeds
from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.interruptions import isolated, raise_if_lost
from keraslite.backend.snapshots import Snapshot
from keraslite.backend.variables import commit, snapshot
from keraslite.backend.watching import members
from keraslite.columns import Columns, readers_of
from keraslite.layers.layer import Layer
from keraslite.layers.sizing import to_one_size
from keraslite.metrics import Metric
from keraslite.optimizers.loss_scaling import LossScale
from keraslite.training import placement
from keraslite.training.data.adapter import Adapter, Needs
from keraslite.training.data.classes import ClassWeights
from keraslite.training.data.triples import Triple
from keraslite.training.dispatch import Dispatcher
from keraslite.training.objectives.objective import Objective
from keraslite.training.objectives.outputs import Outputs
from keraslite.training.steps import PredictStep, Step, TestStep, TrainStep

if TYPE_CHECKING:
    from keraslite.training.trainer import Trainer

Mode: TypeAlias = Literal["train", "test", "predict", "sample"]

_STEPS: dict[Mode, Callable[["Engine"], Step]]
_STEPS = {"train": TrainStep, "test": TestStep, "predict": PredictStep}
# The thread and the engine of each pass over data that is under way.
_measuring: list[tuple[int, "Engine"]] = []


class Facts(NamedTuple):
    """What follows from a model's layers, and is too slow to work out on each call."""

    needs: Needs
    unbuilt: frozenset[Layer]
    # The metrics among the attributes of its layers, but for those of the models within it.
    metrics: list[Metric]
    holds_metrics: bool


class Engine:
    """A model holds this as `_keras_engine`, and leaves other private names to its subclasses."""

    def __init__(self, model: "Trainer", defaults: type["Trainer"]) -> None:
        self.model, self._defaults = model, defaults
        self._output_names = lambda: getattr(model, "output_names", None)
        self.objective = Objective(self._output_names)
        self.loss_scale: LossScale | None = None
        self.shuffle_seed = seeds.SeedGenerator()
        self.input_columns: Columns | None = None
        # Whether a training step draws from the global generator, which resuming must restore.
        self.draws_globally = False
        # A callback sets this epoch and step in `on_train_begin` to resume a run.
        self.resume_at: tuple[int, int] | None = None
        self.state_paths: Any = None  # What `saving.state_paths` last found.
        self.sampling_calls = itertools.count()
        # Held while steps change the metrics.
        self.lock = threading.RLock()
        self._dispatchers: dict[Mode, Dispatcher] = {}
        self._snapshot: Snapshot | None = None
        self._facts: Facts

    def compile(self, **arguments: Any) -> None:
        """Take a new objective, or raise and keep the last."""
        objective = Objective(self._output_names, **arguments)
        if objective.loss:
            objective.loss.resolve()
        policies = {layer.dtype_policy.name for layer in self.model._flatten_layers()}
        scales = "mixed_float16" in policies and arguments.get("auto_scale_loss", True)
        self.objective, self.loss_scale = objective, LossScale() if scales else None
        self._dispatchers, self._snapshot, self.state_paths = {}, None, None

    def compiled_for(self, method: str) -> Self:
        if not self.model.compiled:
            raise ValueError(f"Call `compile()` before `{method}()`.")
        return self

    def dispatcher(self, mode: Mode, step: Callable[["Engine"], Step] | None = None) -> Dispatcher:
        """The mode "sample" must name its `step`, which `uncertainty` defines."""
        if (found := self._dispatchers.get(mode)) is None:
            found = self._dispatchers.setdefault(mode, Dispatcher((step or _STEPS[mode])(self)))
        return found

    def forget_traces(self, modes: tuple[Mode, ...]) -> None:
        for mode in self._dispatchers.keys() & modes:
            self._dispatchers[mode].clear()

    def overrides(self, *methods: str) -> bool:
        """Whether the user has replaced any of these methods of the model."""
        found = ((getattr(self.model, name), getattr(self._defaults, name)) for name in methods)
        return any(getattr(own, "__func__", None) is not default for own, default in found)

    @property
    def facts(self) -> Facts:
        """`refresh` in full. A step reads these before it relies on its row proof."""
        return self.refresh(bulk=True)

    def refresh(self, after_trace: bool = False, bulk: bool = False) -> Facts:
        """The facts, after dropping all that was known of the model if it has been edited.

        What a trace does to the model, such as adding to a log, leaves what is known true. No
        fact depends on the values in a large array, so those are compared only with `bulk`.
        """
        if self._snapshot is None or not self._snapshot.is_current(bulk or after_trace):
            model, layers = self.model, self.model._flatten_layers()
            inputs = model._keras_graph.inputs if model._keras_graph else []
            used = {layer.dtype for layer in layers} | {symbol.dtype for symbol in inputs}
            needs = Needs(
                np.dtype("float64" if "float64" in used else "float32"),
                np.dtype("int64" if "int64" in used else "int32"),
                inputs,
                model._keras_host_stage(),
                any(layer._keras_runs_on_host for layer in layers),
                functools.partial(to_one_size, model),
                readers_of(layers),
            )
            holds_metrics = any(True for layer in layers for _ in members(layer, Metric))
            unbuilt = frozenset(layer for layer in layers if not layer.built)
            self._facts = Facts(needs, unbuilt, self._layer_metrics(), holds_metrics)
            for dispatcher in () if after_trace else list(self._dispatchers.values()):
                dispatcher.known = {}
            self._snapshot, self.state_paths = Snapshot.of(model, self.objective), None
        return self._facts

    def metrics(self) -> list[Metric]:
        # A traced `call` may create a metric, which counts as no edit.
        held = self._layer_metrics() if current_frame.get() else self.refresh().metrics
        return list(dict.fromkeys([*self.objective.metrics, *held]))

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """For a pass that resets and feeds the metrics. One under way gets its totals back."""
        busy = {x for _, engine in list(_measuring) for x in engine.model.metrics_variables}
        kept = snapshot(busy.intersection(self.model.metrics_variables)) if busy else {}
        _measuring.append(entry := (threading.get_ident(), self))
        try:
            yield
        finally:
            _measuring.remove(entry)
            if kept:
                self.model.reset_metrics()
                commit(kept)

    def unlogged(self, run: Callable[..., Any], *args: Any) -> Any:
        """`run(self, *args)`. From a callback, it leaves the layers' own metrics as they were."""
        if _measuring and threading.get_ident() in dict(_measuring):
            with self.measuring() if self.refresh().holds_metrics else contextlib.nullcontext():
                return run(self, *args)
        return run(self, *args)

    def adapter(self, class_weight: Any = None, inputs_only: bool = False) -> Adapter:
        weights = None if class_weight is None else ClassWeights(class_weight, self._outputs_for)
        return Adapter(self.refresh().needs, list(self.input_columns or ()), weights, inputs_only)

    def prepare(self, mode: Mode, sample: Callable[[], Triple]) -> None:
        """Create the variables of the model, its optimizer and its metrics, and change none."""
        raise_if_lost()  # This runs before each dispatch.
        unbuilt, step = self.refresh().unbuilt, self.dispatcher(mode).step
        if not isinstance(step, TestStep):
            return
        if step.left_unbuilt is None or not unbuilt <= step.left_unbuilt:
            self._rehearse(step, sample())
            step.left_unbuilt = self.refresh().unbuilt
        elif step.trains and not getattr(self.model.optimizer, "built", False):
            self.build_for_training()

    def build_for_training(self) -> None:
        """Create the optimizer's variables and, where the outputs are known, the metrics."""
        model = self.model
        if not (model.compiled and model.built):
            return
        if isinstance(model.optimizer, str):
            model.optimizer = optimizers.get(model.optimizer)
        if model.optimizer is not None and not model.optimizer.built and model.trainable_weights:
            model.optimizer.build(model.trainable_weights)
        if model._keras_graph and not self.overrides("train_step", "compute_loss"):
            self.objective.build(model._keras_graph.output)

    def _rehearse(self, step: TestStep, data: Triple) -> None:
        model, is_custom = self.model, self.overrides(step.method)
        # A custom step may give `call` something else than `x`, or list weights before they
        # exist. If the error is a true one, the real step raises it again.
        tolerant = contextlib.suppress(*[Exception] * is_custom)
        if self._facts.unbuilt:
            with tolerant:
                self._dry_run(lambda batch: model(batch[0], training=False), data)
        if is_custom and self.refresh().unbuilt - {model}:
            with tolerant:
                self._dry_run(step, data)
        if step.trains:
            self.build_for_training()
        if not step.is_eager(data):
            with tolerant:
                self._dry_run(step, data)

    @isolated
    def _dry_run(self, function: Callable[[Triple], Any], data: Triple) -> Any:
        if not self.dispatcher("test").step.is_eager(data):
            return rows.abstractly(function, data)[0]
        with Frame():
            return function(placement.place(data, eager=True))

    def _outputs_for(self, x: Any, y: Any) -> Outputs:
        """The model's outputs for `x`. The targets stand in if only a custom step can call it."""
        model, y_pred = self.model, y
        with contextlib.suppress(*[Exception] * self.overrides("train_step")):
            y_pred = self._dry_run(lambda batch: model(batch[0], training=False), (x, None, None))
        return self.objective.match(y_pred)[0]

    def _layer_metrics(self) -> list[Metric]:
        layers = self.model._flatten_layers()
        layers[1:] = [layer for layer in layers[1:] if not isinstance(layer, self._defaults)]
        return [metric for layer in layers for metric in members(layer, Metric)]
