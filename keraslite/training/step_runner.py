"""Running a model's `train_step` or `test_step`."""

import contextlib
from typing import Any

from keraslite import ops
from keraslite.backend import rows, seeds, tree
from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, is_array
from keraslite.training import finiteness
from keraslite.training.batches import Block, map_arrays
from keraslite.training.intake import length_of
from keraslite.training.runner import Runner, arguments_of, place, to_host
from keraslite.training.sources import Source
from keraslite.training.steps import results_of
from keraslite.training.sweep import last_logs
from keraslite.training.triples import Triple, pack_x_y_sample_weight

_LOGGING_METHODS = ("compute_metrics", "get_metrics_result")


class StepRunner(Runner):
    """Runs the model's method of this name, whose outputs are logs."""

    def __init__(self, model: Any, method: str) -> None:
        super().__init__(model, self._logs_of, self._require_finite)
        self._method = method
        self._trains = method == "train_step"
        self._rehearsed = False

    @property
    def _custom(self) -> bool:
        custom: bool = self._model._overrides(self._method)
        return custom

    @property
    def _logs_are_metrics(self) -> bool:
        """Whether a step's logs follow from the metrics' variables alone."""
        return not any(map(self._model._overrides, (self._method, *_LOGGING_METHODS)))

    def _steps(self, data: Triple, start: Tensor, stop: Tensor) -> Any:
        if not self._logs_are_metrics:
            return super()._steps(data, start, stop)
        # Only the last step's logs are ever read, so the others' are not computed.
        self._loop(self._without_logs, data, start, stop)
        logs = self._model.get_metrics_result()
        self._verify(logs)
        length = length_of(data)
        return map_arrays(
            lambda x: ops.broadcast_to(x, (length, *x.shape)) if is_array(x) else x, logs
        )

    def _without_logs(self, data: Triple) -> tuple[()]:
        self._logs_of(data)
        return ()

    def _lanes(self, block: Block, steps: int) -> int:
        # The order in which lanes add up depends on timing, which would show in float64.
        is_exact = self._model._loss_tracker.dtype == "float64"
        return 1 if self._trains or is_exact else super()._lanes(block, steps)

    def _joined_lanes(self, block: Block, outputs: list[Any]) -> Any:
        """Each lane's logs are of its own batches. A dispatch of no steps gives those of all."""
        return to_host(self._compiled.attempt(*arguments_of(block, 0, 0)), slice(1))

    def _prove_rows_apart(self, data: Triple) -> rows.Footprint | None:
        if not self._logs_are_metrics or self._model._overrides("compute_loss"):
            return None
        return rows.footprint(self._without_logs, data)

    def _logs_of(self, data: Triple) -> dict[str, Any]:
        self._model._watch()
        logs = getattr(self._model, self._method)(pack_x_y_sample_weight(*data))
        if not isinstance(logs, dict | None):
            raise TypeError(
                f"{self._method} must return a dict of logs, such as {{'loss': loss}}; "
                f"it returned {logs!r:.80}."
            )
        return logs or {}

    def _require_finite(self, logs: dict[str, Any]) -> None:
        model, frame = self._model, current_frame.get()
        if not self._trains or frame is None:
            return
        if seeds.global_generator.state in frame.writes:
            model._keras_engine.draws_globally = True
        losses = [x.read() for x in model._loss_tracker.variables if x in frame.writes]
        if self._custom:
            logged = tree.flatten([value for name, value in logs.items() if "loss" in name])
            losses += [as_tensor(x) for x in logged if isinstance(x, HasValue)]
        finiteness.require_finite(losses, model.weights)

    def prepare(self, source: Source) -> None:
        """Create the variables of the model, its optimizer and its metrics, and change none."""
        model = self._model
        if not self._rehearsed:
            self._rehearse(source.sample())
            self._rehearsed = True
        elif self._trains and not getattr(model.optimizer, "built", True):
            model._build_for_training()

    def _rehearse(self, data: Triple) -> None:
        model = self._model

        def dry_run(step: Any) -> None:
            # A custom step may give `call` something else than `x`, or list weights before they
            # exist. If the error is a true one, the real step raises it again.
            with contextlib.suppress(Exception) if self._custom else contextlib.nullcontext():
                if self.is_eager(data):
                    with Frame():
                        step(place(data, eager=True))
                else:
                    rows.abstractly(step, data)

        def is_built() -> bool:
            return all(layer.built for layer in model._flatten_layers(include_self=False))

        if not (model.built and is_built()):
            dry_run(lambda batch: model(batch[0], training=False))
        if self._custom and not is_built():
            dry_run(self._logs_of)
        if self._trains:
            model._build_for_training()
        if not self.is_eager(data):
            dry_run(self._logs_of)

    def final_logs(self, logs: dict[str, Any] | None) -> dict[str, Any]:
        """The logs of a whole run, from those of its last step, or None if it had no step.

        A custom step may return one batch's values under the names of the metrics that it feeds.
        """
        if logs is not None and not self._custom:
            return dict(logs)
        metrics = self._model.metrics
        results = _as_logs(self._model.get_metrics_result())
        if logs is None or results.keys() != logs.keys():
            return results if logs is None else dict(logs)
        fed = [x for x in metrics if any(v.read().host().any() for v in x.variables)]
        return logs | _as_logs(results_of(fed))


def _as_logs(results: dict[str, Any]) -> dict[str, Any]:
    return last_logs(to_host(results, None))
