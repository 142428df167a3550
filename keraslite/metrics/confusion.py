"""Metrics that count true and false positives and negatives at thresholds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor, primitive
from keraslite.backend.variables import Variable
from keraslite.losses import options, targets
from keraslite.losses.weighting import weigh
from keraslite.metrics.metric import TOTALS, Metric
from keraslite.ops.fusing import fused

OUTCOMES = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def class_weights(owner: str, y_true: Tensor, y_pred: Tensor, sample_weight: Any) -> Tensor:
    """How much each element counts as a positive and as a negative, along a new last axis."""
    targets.require_binary(owner, y_true, y_pred)
    factors = weigh(ops.cast(y_true, TOTALS), sample_weight, y_pred).factors()
    return _by_class(y_true, factors)


@fused
def _by_class(y_true: Tensor, factors: Tensor) -> Tensor:
    return ops.stack([ops.where(y_true != 0, factors, 0), ops.where(y_true == 0, factors, 0)], -1)


def weights_above(scores: Tensor, weights: Tensor, thresholds: Sequence[float]) -> Tensor:
    """For each threshold, the `weights` of the scores above it, summed over the first axis."""
    limits = ops.array(np.reshape(thresholds, (-1, *[1] * scores.ndim)), scores.dtype)
    return ops.einsum("tn...,n...k->t...k", ops.cast(scores > limits, weights.dtype), weights)


@fused
def weights_above_even(scores: Tensor, weights: Tensor, count: int) -> Tensor:
    """`weights_above` for `count` even thresholds from 0 to 1, by a histogram in one pass.

    Every score is taken to be above the first threshold, and none above the last.
    """
    columns = math.prod(scores.shape[1:])
    highest = ops.clip(ops.cast(ops.ceil(scores * (count - 1)) - 1, "int32"), 0, count - 2)
    bins = ops.ravel(highest * columns + ops.arange(columns))
    histogram = primitive(
        "scatter_add", ops.reshape(weights, (scores.size, 2)), bins, rows=count * columns
    )
    histogram = ops.reshape(histogram, (count, *weights.shape[1:]))
    return ops.flip(ops.cumsum(ops.flip(histogram, 0), 0), 0)


@fused
def outcomes(above: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """The four counts, from the `weights_above` each threshold and from all the weights."""
    below = ops.sum(weights, 0) - above
    return {
        "true_positives": above[..., 0],
        "false_positives": above[..., 1],
        "true_negatives": below[..., 1],
        "false_negatives": below[..., 0],
    }


@fused
def share(part: Any, rest: Any) -> Tensor:
    return ops.divide_no_nan(part, part + rest)


def listed_thresholds(thresholds: Any) -> list[float]:
    values = np.ravel(options.constant("thresholds", thresholds)).tolist()
    return [arguments.number("thresholds", x, 0, 1) for x in values]


class AtThresholds(Metric):
    """A score above a threshold predicts a positive. Several thresholds give several results."""

    _outcomes: tuple[str, ...]
    top_k: int | None = None
    class_id: int | None = None
    thresholds: list[float]
    # The thresholds in the form in which they were given. None stands for the default.
    init_thresholds: float | list[float] | None

    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.thresholds = thresholds
        for outcome in self._outcomes:
            setattr(self, outcome, self._add_total(outcome, (len(self.thresholds),)))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("thresholds", "init_thresholds"):
            listed = self._listed(value)
            if "thresholds" in vars(self):
                self._require_count(listed)
            super().__setattr__("init_thresholds", np.asarray(value).tolist())
            super().__setattr__("thresholds", listed)
            return
        # The default threshold depends on `top_k`.
        is_default = name == "top_k" and "thresholds" in vars(self) and self._given() is None
        super().__setattr__(name, value)
        if is_default:
            super().__setattr__("thresholds", self._listed(None))

    def _listed(self, thresholds: Any) -> list[float]:
        default = 0.5 if self.top_k is None else -math.inf
        return [default] if thresholds is None else listed_thresholds(thresholds)

    def _given(self) -> float | list[float] | None:
        """The argument that gives the present thresholds, also after an edit of their list."""
        is_current = self._listed(self.init_thresholds) == self.thresholds
        return self.init_thresholds if is_current else list(self.thresholds)

    def _require_count(self, thresholds: list[float]) -> None:
        if len(thresholds) != (count := len(getattr(self, self._outcomes[0]))):
            raise ValueError(
                f"Metric {self.name!r} keeps counts for {count} threshold(s), so it cannot take "
                f"{thresholds}. Make a new metric, and compile with that."
            )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        owner = type(self).__name__
        self._require_count(self.thresholds)
        y_true, scores = targets.matched(
            owner, y_true, targets.recast(y_pred, targets.wide_dtype(self.dtype))
        )
        weights = class_weights(owner, y_true, scores, sample_weight)
        if self.top_k is not None:
            places = ops.argsort(ops.argsort(-scores))
            scores = ops.where(places < self.top_k, scores, -math.inf)
        if self.class_id is not None:
            if scores.ndim < 2 or not -scores.shape[-1] <= self.class_id < scores.shape[-1]:
                raise ValueError(
                    f"Outputs of shape {scores.shape} have no class_id={self.class_id}."
                )
            scores, weights = scores[..., self.class_id], weights[..., self.class_id, :]
        weights = ops.reshape(weights, (scores.size, 2))
        counts = outcomes(self._above(ops.ravel(scores), weights), weights)
        for outcome in self._outcomes:
            getattr(self, outcome).assign_add(counts[outcome])

    def _above(self, scores: Tensor, weights: Tensor) -> Tensor:
        return weights_above(scores, weights, self.thresholds)

    def _statistic(self, *counts: Variable) -> Any:
        return counts[0]

    def result(self) -> Tensor:
        values = self._reported(self._statistic(*(getattr(self, x) for x in self._outcomes)))
        return ops.squeeze(values) if len(values) == 1 else values

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | ({"thresholds": self._given()} if "thresholds" in config else {})


class TruePositives(AtThresholds):
    """The weighted number of positives that score above the threshold, 0.5 by default."""

    _outcomes = ("true_positives",)


class FalsePositives(AtThresholds):
    """The weighted number of negatives that score above the threshold, 0.5 by default."""

    _outcomes = ("false_positives",)


class TrueNegatives(AtThresholds):
    """The weighted number of negatives that do not score above the threshold, 0.5 by default."""

    _outcomes = ("true_negatives",)


class FalseNegatives(AtThresholds):
    """The weighted number of positives that do not score above the threshold, 0.5 by default."""

    _outcomes = ("false_negatives",)


class _HitRate(AtThresholds):
    _direction = "up"

    def __init__(
        self,
        thresholds: Any = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.top_k = top_k
        self.class_id = class_id
        super().__init__(thresholds, name, dtype)

    def _statistic(self, *counts: Variable) -> Any:
        return share(*counts)


class Precision(_HitRate):
    """The share of predicted positives that are right, at each of the `thresholds`.

    With `top_k`, only the best scores of each row predict a positive. With `class_id`, only that
    column counts.

    >>> float(Precision()([0, 1, 1], [0.9, 0.8, 0.1]))
    0.5
    """

    _outcomes = ("true_positives", "false_positives")


class Recall(_HitRate):
    """The share of positives that are found. It takes the arguments of `Precision`."""

    _outcomes = ("true_positives", "false_negatives")
