"""The metrics that the names "accuracy" and "crossentropy" stand for in `compile`."""

from typing import Any

from keraslite import losses, metrics, ops
from keraslite.backend.frames import adding_up_rows
from keraslite.losses.inferred import describes, kind_of_targets


class Inferred(metrics.MeanMetricWrapper):
    """The accuracy or the cross-entropy that suits an output, its loss and its targets.

    It chooses at each trace, so that a call with wrong targets leaves no wrong choice behind.
    """

    _checks_itself = True
    _keras_unwatched = metrics.MeanMetricWrapper._keras_unwatched | {"loss"}
    loss: Any = None

    def __init__(self, name: str) -> None:
        super().__init__(self._score, name=name)
        self._direction = "up" if name.lower().startswith("acc") else "down"
        # Where only the data can tell: the accuracy of each label, and the share of rows that
        # have no label or several. Any such row shows that the labels are independent.
        self._by_label: list[metrics.Metric] = []

    def _kind(self, y_true: Any, y_pred: Any) -> str | None:
        kind, activation = kind_of_targets(y_true, y_pred), y_pred.logits and y_pred.logits[0]
        if kind != "categorical" or activation == "softmax" or describes(self.loss, "categorical"):
            return kind
        if describes(self.loss, "binary"):
            return "binary"
        return None if activation == "sigmoid" and self._direction == "up" else kind

    def _score(self, y_true: Any, y_pred: Any) -> Any:
        kind = self._kind(y_true, y_pred) or "categorical"
        from_logits = getattr(self.loss, "from_logits", False)
        if self._direction == "down":
            return getattr(losses, f"{kind}_crossentropy")(y_true, y_pred, from_logits=from_logits)
        if kind == "binary" and from_logits and not y_pred.logits:
            return metrics.binary_accuracy(y_true, y_pred, threshold=0.0)
        return getattr(metrics, f"{kind}_accuracy")(y_true, y_pred)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        super().update_state(y_true, y_pred, sample_weight)
        if self._kind(y_true, y_pred) is None:
            self._by_label = self._by_label or [metrics.BinaryAccuracy(), metrics.Mean(name="rows")]
            self._by_label[0].update_state(y_true, y_pred, sample_weight)
            is_hard = ops.all((y_true == 0) | (y_true == 1), -1)
            is_odd = is_hard & (ops.sum(y_true == 1, -1) != 1)
            with adding_up_rows():
                self._by_label[1].update_state(is_odd, sample_weight)

    def result(self) -> Any:
        if not self._by_label:
            return super().result()
        accuracy, odd_rows = (metric.result() for metric in self._by_label)
        return ops.where(odd_rows > 0, accuracy, super().result())
