"""How well the outputs of a sample follow its targets, whatever their scale and offset."""

from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.losses.targets import matched
from keraslite.metrics.means import MeanMetricWrapper
from keraslite.ops.fusing import fused


def pearson_correlation(y_true: Any, y_pred: Any, axis: Any = -1) -> Tensor:
    """Pearson's r along `axis`, from -1 to 1. It is NaN where either side is constant.

    Args:
        axis: The axis, or axes, whose values are paired.
    """
    return _correlation(matched("pearson_correlation", y_true, y_pred), axis)


@fused
def _correlation(pair: tuple[Tensor, Tensor], axis: Any) -> Tensor:
    a, b = (y - ops.mean(y, axis, keepdims=True) for y in pair)
    return ops.divide(
        ops.sum(a * b, axis), ops.sqrt(ops.sum(a * a, axis)) * ops.sqrt(ops.sum(b * b, axis))
    )


class PearsonCorrelation(MeanMetricWrapper):
    """The mean of `pearson_correlation`, which each sample has for itself.

    Args:
        axis: The axis, or axes, whose values are paired.
    """

    _direction = "up"

    def __init__(
        self, name: str | None = "pearson_correlation", dtype: Any = None, axis: Any = -1
    ) -> None:
        super().__init__(pearson_correlation, name, dtype, axis=axis)
