"""Losses for outputs that describe a distribution of the targets, not one value.

For targets with `d` columns, such an output is several blocks of `d` units along its last axis.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from keraslite import arguments, ops
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.losses import options, targets
from keraslite.losses.loss import DEFAULT_REDUCTION, LossFunctionWrapper
from keraslite.symbolic import operation

DEFAULT_QUANTILES = (0.05, 0.5, 0.95)


def with_blocks(
    owner: str, y_true: Any, y_pred: Any, count: int | None
) -> tuple[Tensor, list[Tensor]]:
    """The targets, and the `count` blocks of the outputs in that shape. None takes any count."""
    outputs = targets.as_scores(y_pred)
    wanted = as_tensor(y_true, outputs.dtype)
    given = wanted.shape, outputs.shape
    if outputs.ndim == 1 and count == 1:
        outputs = outputs[:, None]
    if wanted.ndim == outputs.ndim - 1:
        wanted = wanted[..., None]
    if wanted.ndim == outputs.ndim > 0 and fits(wanted.shape[:-1], outputs.shape[:-1]):
        blocks = count or max(outputs.shape[-1] // wanted.shape[-1], 2)
        if identical(outputs.shape[-1], blocks * wanted.shape[-1]):
            return wanted, list(ops.split(outputs, blocks, -1))
    raise ValueError(
        f"{owner} needs {count or 'two or more'} units for each column of the targets, but the "
        f"targets have shape {given[0]} and the outputs {given[1]}. Check the last layer's units."
    )


@operation
def gaussian_negative_log_likelihood(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of (log(2 pi) + s + (y_true - m) ** 2 / exp(s)) / 2 over the targets' columns.

    Args:
        y_true: The targets, with `d` columns.
        y_pred: `2 * d` units with no activation: the means `m`, then the log-variances `s`.
    """
    y, (mean, log_variance) = with_blocks("gaussian_negative_log_likelihood", y_true, y_pred, 2)
    squares = ops.square((y - mean) * ops.exp(-0.5 * log_variance))
    return ops.mean(0.5 * (math.log(2 * math.pi) + log_variance + squares), -1)


def _levels(name: str, quantiles: Any) -> tuple[float, ...]:
    given = (
        quantiles.tolist() if hasattr(options.constant(name, quantiles), "tolist") else quantiles
    )
    levels = tuple(arguments.number(name, level, 0, 1) for level in tree.flatten(given))
    if not levels or list(levels) != sorted(set(levels) - {0, 1}):
        raise ValueError(
            f"`{name}` must be rising numbers above 0 and below 1; received {quantiles!r}."
        )
    return levels


@operation
def quantile(
    y_true: Any, y_pred: Any, quantiles: float | Sequence[float] = DEFAULT_QUANTILES
) -> Tensor:
    """The pinball loss: the mean of max(q * error, (q - 1) * error), where error = y_true - y_pred.

    Args:
        y_true: The targets, with `d` columns.
        y_pred: `d` units for the first quantile, then `d` for the next, and so on.
        quantiles: The levels `q`, in rising order, or one level.
    """
    levels = _levels("quantiles", quantiles)
    y, blocks = with_blocks("The quantile loss", y_true, y_pred, len(levels))
    terms = [
        ops.maximum(level * (y - block), (level - 1) * (y - block))
        for level, block in zip(levels, blocks, strict=True)
    ]
    return ops.mean(ops.concatenate(terms, -1), -1)


class GaussianNegativeLogLikelihood(LossFunctionWrapper):
    """`gaussian_negative_log_likelihood`, weighed and reduced over the batch.

    >>> round(float(GaussianNegativeLogLikelihood()([3.0], [[3.0, 0.0]])), 3)
    0.919
    """

    def __init__(
        self,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "gaussian_negative_log_likelihood",
        dtype: Any = None,
    ) -> None:
        super().__init__(gaussian_negative_log_likelihood, reduction, name, dtype)


class Quantile(LossFunctionWrapper):
    """`quantile`, weighed and reduced over the batch.

    Args:
        quantiles: The levels that the outputs stand for, in rising order, or one level.

    >>> float(Quantile(0.75)([3.0], [[1.0]]))
    1.5
    """

    _keras_checks: ClassVar = {**options.CHECKS, "quantiles": _levels}

    def __init__(
        self,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "quantile",
        dtype: Any = None,
    ) -> None:
        super().__init__(quantile, reduction, name, dtype, quantiles=quantiles)
