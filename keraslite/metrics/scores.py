"""Scores that are worked out for each column of the outputs, then averaged."""

import warnings
from typing import Any, ClassVar

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.losses import options, targets
from keraslite.losses.weighting import Weighted, weigh
from keraslite.metrics.metric import TOTALS, Metric


def _column_sums(weighted: Weighted, values: Tensor) -> Tensor:
    """The weighted sums of `values` over all but the last axis. A vector is one column."""
    products = weighted._replace(values=ops.cast(values, TOTALS)).products()
    return ops.sum(ops.reshape(products, (-1, values.shape[-1] if values.ndim > 1 else 1)), 0)


class FBetaScore(Metric):
    """The harmonic mean of precision and recall, with recall weighing `beta ** 2`.

    Targets are one-hot or multi-hot.

    Args:
        average: None gives a score for each class. "macro" is their mean, "weighted" their mean by
            the classes' sizes, and "micro" the score of the pooled counts.
        beta: Above 1 it favours recall, and below 1 precision.
        threshold: An output above it predicts its class. With None, the best of each row does.
    """

    _direction = "up"
    _keras_checks: ClassVar = {
        "average": options.choice(None, "micro", "macro", "weighted"),
        "beta": options.real(0),
        "threshold": options.optional(options.real(0, 1)),
    }
    true_positives: Variable
    false_positives: Variable
    false_negatives: Variable

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = "fbeta_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average, self.beta, self.threshold = average, beta, threshold

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        owner = type(self).__name__
        y_true, scores = targets.matched(
            owner, y_true, targets.recast(y_pred, targets.wide_dtype(self.dtype))
        )
        targets.require_binary(owner, y_true, scores)
        if self.threshold is not None:
            chosen = scores > self.threshold
        elif scores.ndim < 2 or scores.shape[-1] == 1:
            raise ValueError(
                f"{owner} picks the best class of each row, but the outputs {scores.shape} have "
                "only one. Pass threshold=0.5."
            )
        else:
            chosen = (scores == ops.max(scores, -1, keepdims=True)) & (ops.abs(scores) > 1e-9)
        weighted = weigh(ops.cast(y_true, TOTALS), sample_weight, scores)
        counts = {
            "true_positives": _column_sums(weighted, ops.where(chosen, y_true, 0)),
            "false_positives": _column_sums(weighted, ops.where(chosen, 1 - y_true, 0)),
            "false_negatives": _column_sums(weighted, ops.where(chosen, 0, y_true)),
        }
        self._ensure_totals(counts, counts["true_positives"].shape)
        for name, count in counts.items():
            getattr(self, name).assign_add(count)

    def result(self) -> Tensor:
        if not hasattr(self, "true_positives"):
            return self._reported(0)
        hits = (1 + self.beta**2) * self.true_positives
        whole = hits + self.false_positives + self.beta**2 * self.false_negatives
        if self.average == "micro":
            hits, whole = ops.sum(hits), ops.sum(whole)
        scores = ops.divide_no_nan(hits, whole)
        if self.average == "weighted":
            support = self.true_positives + self.false_negatives
            scores = ops.divide_no_nan(ops.sum(scores * support), ops.sum(support))
        return self._reported(scores if self.average is None else ops.mean(scores))


class F1Score(FBetaScore):
    """`FBetaScore` with precision and recall weighing the same."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)


class R2Score(Metric):
    """1 - squared error / the targets' variance. With `num_regressors`, the adjusted score.

    Args:
        class_aggregation: How the columns' scores become one: "uniform_average" or
            "variance_weighted_average". None keeps them apart.
        num_regressors: The number of input features that the adjusted score allows for. 0 gives the
            plain score.
    """

    _direction = "up"
    _keras_checks: ClassVar = {
        "class_aggregation": options.choice(None, "uniform_average", "variance_weighted_average"),
        "num_regressors": lambda name, count: arguments.integer(name, count, 0),
    }
    squared_sum: Variable
    sum: Variable
    total_mse: Variable
    count: Variable

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = "r2_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.class_aggregation, self.num_regressors = class_aggregation, num_regressors
        self.num_samples = self._add_total("num_samples")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        y_true, y_pred = targets.matched("R2Score", y_true, targets.recast(y_pred, TOTALS))
        weighted = weigh(y_true, sample_weight, y_pred)
        terms = {
            "squared_sum": y_true * y_true,
            "sum": y_true,
            "total_mse": ops.square(y_true - y_pred),
            "count": ops.ones_like(y_true),
        }
        sums = {name: _column_sums(weighted, term) for name, term in terms.items()}
        self._ensure_totals(sums, sums["count"].shape)
        for name, total in sums.items():
            getattr(self, name).assign_add(total)
        rows = ops.reshape(weighted.factors(), (-1, *self.count.shape))
        self.num_samples.assign_add(ops.sum(ops.any(rows, -1)))

    def result(self) -> Tensor:
        if not hasattr(self, "count"):
            return self._reported(0)
        spread = self.squared_sum - ops.divide_no_nan(self.sum * self.sum, self.count)
        # All that constant targets leave of that difference is rounding.
        spread = ops.where(spread <= 1e-13 * self.squared_sum, 0, spread)
        scores = ops.where(
            spread == 0, self.total_mse == 0, 1 - ops.divide_no_nan(self.total_mse, spread)
        )
        if self.class_aggregation == "variance_weighted_average":
            scores = ops.divide_no_nan(ops.sum(spread * scores), ops.sum(spread))
        elif self.class_aggregation is not None:
            scores = ops.mean(scores)
        return self._reported(self._adjusted(scores) if self.num_regressors else scores)

    def _adjusted(self, scores: Tensor) -> Tensor:
        freedom = self.num_samples - self.num_regressors - 1
        if freedom.is_known and freedom <= 0:
            warnings.warn(
                "Too few samples for `num_regressors`, so the R2 score is not adjusted.",
                stacklevel=2,
            )
        penalty = ops.divide_no_nan(self.num_samples - 1, freedom)
        return ops.where(freedom > 0, 1 - (1 - scores) * penalty, scores)
