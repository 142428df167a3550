"""Losses for classes, other than the cross-entropies.

Common arguments:
    axis: The axes to count over. None counts over the whole batch.
"""

from typing import Any, ClassVar

from keraslite import ops
from keraslite.backend import settings
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.losses import options
from keraslite.losses.loss import DEFAULT_REDUCTION, LossFunctionWrapper
from keraslite.losses.targets import matched, one_hot_pair
from keraslite.ops.fusing import fused
from keraslite.symbolic import operation


def _shortfall(owner: str, y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = matched(owner, y_true, y_pred)
    return ops.maximum(1 - ops.where(y_true == 0, -1, y_true) * y_pred, 0)


def hinge(y_true: Any, y_pred: Any) -> Tensor:
    """mean(max(1 - y_true * y_pred, 0)), for labels -1 and 1. A label 0 counts as -1."""
    return ops.mean(_shortfall("hinge", y_true, y_pred), -1)


def squared_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """mean(max(1 - y_true * y_pred, 0) ** 2), for labels -1 and 1. A label 0 counts as -1."""
    return ops.mean(ops.square(_shortfall("squared_hinge", y_true, y_pred)), -1)


@operation
def categorical_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """How far the one-hot target's score is from leading the best other score by 1."""
    y_true, y_pred = one_hot_pair("categorical_hinge", y_true, y_pred)
    lead = ops.sum(y_true * y_pred, -1) - ops.max((1 - y_true) * y_pred, -1)
    return ops.maximum(1 - lead, 0)


def kl_divergence(y_true: Any, y_pred: Any) -> Tensor:
    """sum(y_true * log(y_true / y_pred)) over the last axis, for two distributions."""
    pair = matched("kl_divergence", y_true, y_pred)
    y_true, y_pred = (ops.clip(y, settings.epsilon(), 1) for y in pair)
    return ops.sum(y_true * ops.log(y_true / y_pred), -1)


def dice(y_true: Any, y_pred: Any, axis: Any = None) -> Tensor:
    """1 - 2 * sum(y_true * y_pred) / sum(y_true + y_pred), over `axis` or the whole batch."""
    y_true, y_pred = matched("dice", y_true, y_pred)
    sizes = ops.sum(y_true + y_pred, axis) + settings.epsilon()
    return ops.subtract(1, 2 * ops.sum(y_true * y_pred, axis) / sizes)


def tversky(
    y_true: Any,
    y_pred: Any,
    alpha: float | Variable = 0.5,
    beta: float | Variable = 0.5,
    axis: Any = None,
) -> Tensor:
    """1 - hits / (hits + alpha * false alarms + beta * misses). With 0.5 for both, it is `dice`.

    Args:
        alpha: The weight of what is predicted but absent.
        beta: The weight of what is present but not predicted.
        axis: The axes to count over. None counts over the whole batch.
    """
    return _tversky(*matched("tversky", y_true, y_pred), alpha, beta, axis)


@fused
def _tversky(
    y_true: Tensor, y_pred: Tensor, alpha: float | Variable, beta: float | Variable, axis: Any
) -> Tensor:
    hits = ops.sum(y_true * y_pred, axis)
    errors = alpha * (ops.sum(y_pred, axis) - hits) + beta * (ops.sum(y_true, axis) - hits)
    return ops.subtract(1, hits / (hits + errors + settings.epsilon()))


class Hinge(LossFunctionWrapper):
    """`hinge`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(hinge, reduction, name, dtype)


class SquaredHinge(LossFunctionWrapper):
    """`squared_hinge`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "squared_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(squared_hinge, reduction, name, dtype)


class CategoricalHinge(LossFunctionWrapper):
    """`categorical_hinge`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "categorical_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_hinge, reduction, name, dtype)


class KLDivergence(LossFunctionWrapper):
    """`kl_divergence`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "kl_divergence",
        dtype: Any = None,
    ) -> None:
        super().__init__(kl_divergence, reduction, name, dtype)


class Dice(LossFunctionWrapper):
    """`dice`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "dice",
        axis: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dice, reduction, name, dtype, axis=axis)


class Tversky(LossFunctionWrapper):
    """`tversky`, weighed and reduced over the batch.

    Args:
        alpha: The weight of what is predicted but absent.
        beta: The weight of what is present but not predicted.
        axis: The axes to count over. None counts over the whole batch.
    """

    _keras_checks: ClassVar = {**options.CHECKS, "alpha": options.real(), "beta": options.real()}

    def __init__(
        self,
        alpha: float | Variable = 0.5,
        beta: float | Variable = 0.5,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "tversky",
        axis: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(tversky, reduction, name, dtype, alpha=alpha, beta=beta, axis=axis)
