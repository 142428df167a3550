"""The model's step methods, as a dispatcher runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from keraslite.backend import arithmetic, seeds, tree
from keraslite.backend.frames import current_frame
from keraslite.backend.tensor import HasValue, Tensor, as_tensor
from keraslite.layers import calls
from keraslite.layers.precision import widened
from keraslite.training import finiteness
from keraslite.training.data.arrays import is_text
from keraslite.training.data.blocks import map_arrays
from keraslite.training.data.triples import Triple, pack_x_y_sample_weight

if TYPE_CHECKING:
    from keraslite.training.engine import Engine


def _takes_state(method: Callable[..., Any]) -> bool:
    names = calls.signature_of(method).names
    return len(names) == 2 and names[0] == "state"


class Step(ABC):
    """What to do with one batch."""

    method = "predict_step"
    trains = False
    # Whether the outputs are predictions, which are joined along the rows, and not logs.
    predicts = True

    def __init__(self, engine: "Engine") -> None:
        self.engine, self.model = engine, engine.model

    @abstractmethod
    def __call__(self, data: Triple, *args: Any) -> Any: ...

    def call(self, data: Triple) -> Any:
        """What the model's method returns for this batch."""
        self.model._keras_watch()
        if self.engine.overrides(self.method, "compute_loss", "compute_metrics"):
            # A user's arithmetic on the data must not wrap.
            data = map_arrays(lambda x: widened(x, int32=True), data)
        method = getattr(self.model, self.method)
        if self.engine.overrides(self.method) and _takes_state(method):
            raise TypeError(
                f"`{self.method}(self, state, data)` is the form for Keras on JAX. Here it is "
                f"`{self.method}(self, data)` on every backend: find gradients with "
                "keraslite.value_and_grad, call `self.optimizer.apply`, and return only the result."
            )
        return arithmetic.with_flag(arithmetic.in_step, method, pack_x_y_sample_weight(*data))

    def finish(self, outputs: Any) -> dict[str, Any]:
        """Runs once a dispatch, before anything is committed. Gives logs that the steps did not."""
        return {}

    def is_eager(self, data: Triple) -> bool:
        """Whether steps on such data run uncompiled. Compiled code cannot take strings."""
        return self.model.run_eagerly or any(map(is_text, tree.flatten(data[0])))

    def may_merge(self) -> bool:
        """Whether the row proof sees all that could depend on how the rows are batched."""
        # A layer may read its own metric's running total, whose updates the proof does not see.
        return not self.engine.facts.holds_metrics

    def may_reorder(self) -> bool:
        """Whether threads may run the batches, in an order that depends on timing."""
        return True


class PredictStep(Step):
    def __call__(self, data: Triple, *args: Any) -> Any:
        outputs = map_arrays(as_tensor, self.call(data))
        # Masks and logits would only be copied out and thrown away.
        return map_arrays(lambda x: Tensor(x.raw, x.backend), outputs)


class TestStep(Step):
    predicts = False
    method = "test_step"
    # The layers that its dry run did not build, or None before that run.
    left_unbuilt: frozenset[Any] | None = None

    def _logs_are_metrics(self) -> bool:
        """Whether the logs follow from the metrics, so that only a dispatch's last are computed."""
        return not self.engine.overrides(self.method, "compute_metrics", "get_metrics_result")

    def __call__(self, data: Triple, *args: Any) -> dict[str, Any]:
        self.engine.objective._keras_watch()
        logs = self.call(data)
        if not isinstance(logs, dict | None):
            raise TypeError(
                f"{self.method} must return a dict of logs, such as {{'loss': loss}}; "
                f"it returned {logs!r:.80}."
            )
        return {} if logs is None or self._logs_are_metrics() else logs

    def finish(self, outputs: Any) -> dict[str, Any]:
        return self.model.get_metrics_result() if self._logs_are_metrics() else {}

    def may_merge(self) -> bool:
        is_standard = self._logs_are_metrics() and not self.engine.overrides("compute_loss")
        return not self.trains and is_standard and super().may_merge()

    def may_reorder(self) -> bool:
        # The totals are added up in float64, so only a float64 result could show their order.
        return all(metric.dtype != "float64" for metric in self.engine.objective.metrics)


class TrainStep(TestStep):
    trains = True
    method = "train_step"

    def finish(self, outputs: Any) -> dict[str, Any]:
        frame, tracker = current_frame.get(), self.engine.objective.tracker
        assert frame is not None and tracker is not None
        if seeds.global_generator.state in frame.writes:
            self.engine.draws_globally = True
        losses = [x.read() for x in tracker.variables if x in frame.writes]
        if self.engine.overrides(self.method):
            logged = tree.flatten([value for name, value in outputs.items() if "loss" in name])
            losses += [as_tensor(x) for x in logged if isinstance(x, HasValue)]
        finiteness.require_finite(losses, self.model.weights)
        return super().finish(outputs)
