"""What one call of `compile` set up to be minimised and measured."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.frames import Mode, mode
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.watching import Watched
from keraslite.layers.calls import signature_of
from keraslite.losses.inferred import describes
from keraslite.metrics import Metric
from keraslite.training.data.triples import length_of
from keraslite.training.finiteness import NonFiniteError
from keraslite.training.objectives.loss import CompileLoss, LossTracker
from keraslite.training.objectives.metrics import CompileMetrics
from keraslite.training.objectives.outputs import Outputs


class Objective(Watched):
    """The compiled loss and metrics, from `compile`'s `arguments`; none before it is called.

    `names()` gives those of the layers that make the model's outputs, if they are known.
    """

    def __init__(self, names: Callable[[], Sequence[str] | None], **arguments: Any) -> None:
        self._names, self.arguments = names, arguments
        plain, weighted = arguments.get("metrics"), arguments.get("weighted_metrics")
        has_metrics = plain is not None or weighted is not None
        self.compiled_metrics = CompileMetrics(plain, weighted, self.match) if has_metrics else None
        self.tracker = LossTracker() if arguments else None
        self.set_loss(arguments.get("loss"))
        self.set_loss_weights(arguments.get("loss_weights"))

    def set_loss(self, loss: Any) -> None:
        weights = self.arguments.get("loss_weights")
        self.loss = None if loss is None else CompileLoss(loss, weights)

    def set_loss_weights(self, weights: Any) -> None:
        if self.loss is not None:
            self.loss.loss_weights = weights
        elif weights is not None:
            raise ValueError("`loss_weights` was given without a `loss` to weight.")
        if self.arguments:
            self.arguments = self.arguments | {"loss_weights": weights}

    def outputs(self, y_pred: Any) -> Outputs:
        return Outputs(y_pred, self._names())

    def match(self, y_pred: Any) -> tuple[Outputs, dict[int, Any]]:
        """The model's outputs, and the loss of each that has one, by position."""
        outputs = self.outputs(y_pred)
        return outputs, self.loss.build(outputs) if self.loss else {}

    def build(self, y_pred: Any) -> None:
        """Create the metrics for outputs that are nested like these."""
        outputs = self.match(y_pred)[0]
        if self.compiled_metrics:
            self.compiled_metrics.build(outputs)

    def track(self, compute_loss: Callable[..., Any], *batch: Any, training: bool) -> Tensor:
        """`compute_loss(*batch)` as a scalar, after adding it to the mean that the logs report."""
        assert self.tracker is not None
        phase = {"training": training} if "training" in signature_of(compute_loss).names else {}
        loss = compute_loss(*batch, **phase)
        loss = loss if isinstance(loss, Tensor) else as_tensor(loss)
        self.tracker.record(loss, length_of(batch[:3]))
        # A loss with no reduction has a value for each sample, whose gradients add up.
        total: Tensor = ops.sum(loss) if loss.ndim else loss.value
        # Said now where it can be, before a metric objects to the NaN in its own terms.
        if training and mode() is Mode.EAGER and not math.isfinite(float(total)):
            raise NonFiniteError("The loss is not finite.")
        return total

    @property
    def metrics(self) -> list[Metric]:
        means = self.loss.means.values() if self.loss else ()
        return [x for x in (self.tracker, self.compiled_metrics, *means) if x is not None]

    @property
    def classifies(self) -> bool:
        given = [x for x in tree.flatten(self.loss and self.loss.resolve()) if x]
        return bool(given) and all(describes(x, "crossentropy", "hinge") for x in given)
