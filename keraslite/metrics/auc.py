"""The area under a curve that is traced by moving a threshold."""

from typing import Any, ClassVar

import numpy as np

from keraslite import arguments, ops
from keraslite.backend import checks, settings
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.losses import options, targets
from keraslite.metrics import confusion
from keraslite.metrics.confusion import OUTCOMES, share
from keraslite.metrics.metric import Metric

_HEIGHTS = {
    "interpolation": lambda left, right: (left + right) / 2,
    "minoring": ops.minimum,
    "majoring": ops.maximum,
}


def _evenly_spaced(count: int) -> list[float]:
    """The thresholds between 0 and 1 that, with those two, make `count`."""
    inner: list[float] = np.linspace(0, 1, count)[1:-1].tolist()
    return inner


class AUC(Metric):
    """The area under the "ROC", "PR" or "PRGAIN" curve, from counts at fixed thresholds.

    Args:
        num_thresholds: How many evenly spaced thresholds trace the curve. More give a closer area.
        curve: "ROC" plots the rates of true against false positives, "PR" precision against recall,
            and "PRGAIN" their gains over always predicting a positive.
        summation_method: "interpolation" joins neighbouring points. "minoring" takes the lower of
            the two, and "majoring" the higher.
        thresholds: A list of thresholds from 0 to 1, in place of the evenly spaced ones.
        multi_label: Whether each column has a curve of its own, and their areas are averaged.
            Otherwise all elements are pooled.
        num_labels: With `multi_label`, the number of columns. By default the first batch tells.
        label_weights: How much each column counts.

    >>> float(AUC()([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]))
    0.75
    """

    _direction = "up"
    _keras_checks: ClassVar = {
        **options.CHECKS,
        "curve": lambda name, curve: options.choice("roc", "pr", "prgain")(name, curve).upper(),
        "summation_method": options.choice(*_HEIGHTS),
        "label_weights": options.optional(
            lambda *given: np.ravel(options.constant(*given)).tolist()
        ),
    }
    _keras_fixed = ("num_thresholds", "thresholds", "multi_label", "num_labels")
    true_positives: Variable
    false_positives: Variable
    true_negatives: Variable
    false_negatives: Variable

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Any = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(dtype, name)
        self.curve, self.summation_method = curve, summation_method
        if thresholds is None:
            thresholds = _evenly_spaced(arguments.integer("num_thresholds", num_thresholds, 2))
        margin = settings.epsilon()
        self.thresholds = [-margin, *sorted(confusion.listed_thresholds(thresholds)), 1 + margin]
        self.num_thresholds = len(self.thresholds)
        self.multi_label, self.num_labels, self.from_logits = multi_label, num_labels, from_logits
        self.label_weights = label_weights
        if num_labels and not multi_label:
            raise ValueError("`num_labels` is only for multi_label=True.")
        if num_labels or not multi_label:
            self._ensure_totals(
                OUTCOMES, (self.num_thresholds, *([num_labels] if num_labels else []))
            )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        y_true, outputs = targets.matched(
            "AUC", y_true, targets.recast(y_pred, targets.wide_dtype(self.dtype))
        )
        weights = confusion.class_weights("AUC", y_true, outputs, sample_weight)
        scores = ops.sigmoid(outputs) if self.from_logits else _probabilities(outputs)
        if self.multi_label and scores.ndim < 2:
            raise ValueError(f"multi_label needs outputs (batch, labels); received {scores.shape}.")
        if self.label_weights is not None:
            if scores.shape[-1:] != (len(self.label_weights),):
                raise ValueError(
                    f"{len(self.label_weights)} `label_weights` do not fit outputs {scores.shape}."
                )
            if not self.multi_label:
                weights = weights * np.reshape(self.label_weights, (-1, 1))
        scores = ops.reshape(scores, (-1, scores.shape[-1]) if self.multi_label else scores.size)
        weights = ops.reshape(weights, (*scores.shape, 2))
        self._ensure_totals(OUTCOMES, (self.num_thresholds, *scores.shape[1:]))
        for name, count in confusion.outcomes(self._above(scores, weights), weights).items():
            getattr(self, name).assign_add(count)

    @property
    def _is_even(self) -> bool:
        return self.thresholds[1:-1] == _evenly_spaced(self.num_thresholds)

    def _above(self, scores: Tensor, weights: Tensor) -> Tensor:
        """`weights_above`; for even thresholds by a histogram, without a pass for each."""
        if not self._is_even:
            if len(self.thresholds) != self.num_thresholds or np.any(np.diff(self.thresholds) < 0):
                raise ValueError(
                    f"Metric {self.name!r} needs {self.num_thresholds} rising thresholds; "
                    f"they were edited to {self.thresholds}."
                )
            return confusion.weights_above(scores, weights, self.thresholds)
        return confusion.weights_above_even(scores, weights, self.num_thresholds)

    def _points(self) -> tuple[Tensor, Tensor]:
        """The curve's x and y at each threshold. x falls as the threshold rises."""
        tp, fp, tn, fn = (getattr(self, name).read() for name in OUTCOMES)
        if self.curve == "ROC":
            return share(fp, tn), share(tp, fn)
        if self.curve == "PR":
            return share(tp, fn), share(tp, fp)
        # Flach and Kull, 2015: both measures as gains over always predicting a positive.
        odds = ops.divide_no_nan(tp + fn, tn + fp)
        recall, precision = (1 - odds * ops.divide_no_nan(errors, tp) for errors in (fn, fp))
        return ops.where(tp == 0, 0, ops.relu(recall)), precision

    def _pr_strips(self) -> Tensor:
        """Between thresholds, counts are linear and precision is not (Davis and Goadrich, 2006)."""
        hits = self.true_positives.read()
        chosen = hits + self.false_positives
        gained = hits[:-1] - hits[1:]
        slope = ops.divide_no_nan(gained, ops.relu(chosen[:-1] - chosen[1:]))
        growth = ops.where(chosen[1:] > 0, ops.divide_no_nan(chosen[:-1], chosen[1:]), 1)
        integral = slope * (gained + (hits[1:] - slope * chosen[1:]) * ops.log(growth))
        return ops.divide_no_nan(integral, hits[1:] + self.false_negatives[1:])

    def result(self) -> Tensor:
        if not hasattr(self, "true_positives"):
            return self._reported(0)
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            strips = self._pr_strips()
        else:
            x, y = self._points()
            strips = (x[:-1] - x[1:]) * _HEIGHTS[self.summation_method](y[:-1], y[1:])
        areas = ops.sum(strips, 0)
        if self.multi_label and self.label_weights is not None:
            weights = self.label_weights
            return self._reported(ops.divide_no_nan(ops.sum(areas * weights), sum(weights)))
        return self._reported(ops.mean(areas))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "thresholds" in config:
            config["thresholds"] = None if self._is_even else self.thresholds[1:-1]
        return config


def _probabilities(outputs: Tensor) -> Tensor:
    """The outputs, required to lie from 0 to 1 but for rounding."""
    scores = targets.unmasked(outputs, outputs)
    outside = ops.abs(scores - 0.5) > 0.501

    def explain() -> Exception:
        return ValueError(
            f"AUC needs probabilities from 0 to 1, not {scores.host()[outside.host()][0]:g}. "
            "For logits, pass from_logits=True."
        )

    checks.require(~outside, explain)
    return scores
