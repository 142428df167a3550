"""Losses for real-valued targets. Each function reduces the last axis.

Common arguments:
    axis: The axis along which the vectors lie.
"""

from typing import Any

from keraslite import ops
from keraslite.backend import settings
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.losses.loss import DEFAULT_REDUCTION, LossFunctionWrapper
from keraslite.losses.targets import matched


def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean((y_true - y_pred) ** 2)."""
    y_true, y_pred = matched("mean_squared_error", y_true, y_pred)
    return ops.mean(ops.square(y_pred - y_true), -1)


def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean(|y_true - y_pred|)."""
    y_true, y_pred = matched("mean_absolute_error", y_true, y_pred)
    return ops.mean(ops.abs(y_true - y_pred), -1)


def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Tensor:
    """100 * mean(|y_true - y_pred| / |y_true|)."""
    y_true, y_pred = matched("mean_absolute_percentage_error", y_true, y_pred)
    shares = ops.abs(y_true - y_pred) / ops.maximum(ops.abs(y_true), settings.epsilon())
    return ops.multiply(ops.mean(shares, -1), 100)


def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Tensor:
    """mean((log(1 + y_true) - log(1 + y_pred)) ** 2), with negative values taken as 0."""
    pair = matched("mean_squared_logarithmic_error", y_true, y_pred)
    return mean_squared_error(*(ops.log1p(ops.maximum(y, settings.epsilon())) for y in pair))


def huber(y_true: Any, y_pred: Any, delta: float | Variable = 1.0) -> Tensor:
    """The mean of error ** 2 / 2 up to `delta`, and of its tangent beyond."""
    y_true, y_pred = matched("huber", y_true, y_pred)
    distance = ops.abs(y_pred - y_true)
    within = ops.minimum(distance, delta)
    return ops.mean(within * (distance - 0.5 * within), -1)


def log_cosh(y_true: Any, y_pred: Any) -> Tensor:
    """mean(log(cosh(y_pred - y_true))), without overflow."""
    y_true, y_pred = matched("log_cosh", y_true, y_pred)
    distance = ops.abs(y_pred - y_true)
    return ops.mean(distance + ops.log1p(0.5 * ops.expm1(-2 * distance)), -1)


def poisson(y_true: Any, y_pred: Any) -> Tensor:
    """mean(y_pred - y_true * log(y_pred)), for counts and their predicted rates."""
    y_true, y_pred = matched("poisson", y_true, y_pred)
    return ops.mean(y_pred - y_true * ops.log(y_pred + settings.epsilon()), -1)


def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Minus the cosine of the angle between the vectors along `axis`: -1 is best."""
    y_true, y_pred = matched("cosine_similarity", y_true, y_pred)
    return ops.negative(ops.sum(ops.normalize(y_true, axis) * ops.normalize(y_pred, axis), axis))


class MeanSquaredError(LossFunctionWrapper):
    """`mean_squared_error`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "mean_squared_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_error, reduction, name, dtype)


class MeanAbsoluteError(LossFunctionWrapper):
    """`mean_absolute_error`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "mean_absolute_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_error, reduction, name, dtype)


class MeanAbsolutePercentageError(LossFunctionWrapper):
    """`mean_absolute_percentage_error`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "mean_absolute_percentage_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_percentage_error, reduction, name, dtype)


class MeanSquaredLogarithmicError(LossFunctionWrapper):
    """`mean_squared_logarithmic_error`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "mean_squared_logarithmic_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_logarithmic_error, reduction, name, dtype)


class LogCosh(LossFunctionWrapper):
    """`log_cosh`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "log_cosh",
        dtype: Any = None,
    ) -> None:
        super().__init__(log_cosh, reduction, name, dtype)


class Poisson(LossFunctionWrapper):
    """`poisson`, weighed and reduced over the batch."""

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "poisson",
        dtype: Any = None,
    ) -> None:
        super().__init__(poisson, reduction, name, dtype)


class Huber(LossFunctionWrapper):
    """`huber`, weighed and reduced over the batch."""

    def __init__(
        self,
        delta: float | Variable = 1.0,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "huber_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(huber, reduction, name, dtype, delta=delta)


class CosineSimilarity(LossFunctionWrapper):
    """`cosine_similarity`, weighed and reduced over the batch."""

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "cosine_similarity",
        dtype: Any = None,
    ) -> None:
        super().__init__(cosine_similarity, reduction, name, dtype, axis=axis)
