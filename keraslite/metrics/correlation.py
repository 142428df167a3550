"""How well the outputs of a sample follow its targets, whatever their scale and offset."""

from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.losses.targets import matched
from keraslite.metrics.means import MeanMetricWrapper
from keraslite.ops.fusing import fused


def pearson_correlation(y_true: Any, y_pred: Any, axis: Any = -1) -> Tensor:
    """Pearson's r along `axis`, from -1 to 1. It is 0 where either side is constant.

    Args:
        axis: The axis, or axes, whose values are paired.
    """
    pair = matched("pearson_correlation", y_true, y_pred)
    if axis == -1 and pair[1].ndim > 1 and pair[1].shape[-1] == 1:
        raise ValueError(
            f"pearson_correlation pairs the values within each sample, and outputs of shape "
            f"{pair[1].shape} have only one. To pair the samples of a batch, pass axis=0."
        )
    return _correlation(pair, axis)


@fused
def _correlation(pair: tuple[Tensor, Tensor], axis: Any) -> Tensor:
    # The mean of a constant row may be rounded. Less its maximum, the row is exactly 0.
    shifted = (y - ops.max(ops.stop_gradient(y), axis, keepdims=True) for y in pair)
    a, b = (y - ops.mean(y, axis, keepdims=True) for y in shifted)
    squares = (ops.sum(y * y, axis) for y in (a, b))
    norm_a, norm_b = (ops.sqrt(ops.where(x == 0, 1.0, x)) for x in squares)
    return ops.divide(ops.sum(a * b, axis), norm_a * norm_b)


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
