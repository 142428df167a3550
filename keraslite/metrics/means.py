"""Sums and means over batches."""

import math
import operator
from collections.abc import Callable
from typing import Any

from keraslite import ops
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.frames import adding_up_rows
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.transcripts import current_transcript
from keraslite.losses import targets
from keraslite.losses.custom import custom_pair
from keraslite.losses.loss import FunctionHolder, is_nested
from keraslite.losses.weighting import weigh
from keraslite.metrics.metric import TOTALS, Metric, widened
from keraslite.ops.fusing import fused
from keraslite.serialization import registry

_quotient = fused(ops.divide_no_nan)


class Sum(Metric):
    """The weighted sum of all values given."""

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total = self._add_total("total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        weighted = weigh(as_tensor(values, TOTALS), sample_weight, values)
        self.total.assign_add(ops.sum(weighted.products()))

    def result(self) -> Tensor:
        return self._reported(self.total)


class Mean(Metric):
    """The weighted mean of all values given, leaving out those that are masked.

    >>> mean = Mean()
    >>> mean.update_state([1.0, 3.0])
    >>> float(mean(8.0))
    4.0
    """

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total, self.count = self._add_total("total"), self._add_total("count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        self._accumulate(values, sample_weight)

    def _widened(self, values: Any) -> Tensor:
        """`values` as floats that are no narrower than the result, nor than float32."""
        own = [values.dtype] if isinstance(values, Tensor) else []
        return targets.recast(values, targets.wide_dtype(self.dtype, *own))

    def _accumulate(self, values: Any, sample_weight: Any, y_pred: Any = None) -> None:
        weighted = weigh(self._widened(values), sample_weight, values, y_pred)
        total, count = ops.sum(weighted.products()), weighted.total_weight()
        # A sample counts once however many values it has, unless its steps are told apart.
        masks = [getattr(x, "_keras_mask", None) for x in (values, y_pred)]
        rank = max([1, *(ops.ndim(x) for x in (sample_weight, *masks) if x is not None)])
        each = larger(math.prod(weighted.values.shape[rank:]), 1)
        if current_transcript.get():
            # If the batch lies along those axes, batching changes the mean. A look ends the proof.
            operator.index(each)
        if not identical(each, 1):
            total, count = total / each, count / each
        self.total.assign_add(total)
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return self._reported(_quotient(self.total, self.count))


class MeanMetricWrapper(Mean, FunctionHolder):
    """The mean of `fn(y_true, y_pred, **kwargs)` over all samples.

    Args:
        fn: A function of the targets and the outputs that gives a value for each sample or step.
        **kwargs: Further arguments for `fn`, which become attributes that may be changed.
    """

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name, dtype)
        self._hold(fn, kwargs)
        if self._direction is None and self._checks_itself:
            self._direction = "down" if registry.family_of(fn) == "losses" else "up"

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        if self._checks_itself:
            outputs = as_tensor(y_pred)
            outputs = self._widened(outputs) if is_float(outputs.dtype) else outputs
            y_true, y_pred = targets.aligned(as_tensor(y_true), outputs, sample_weight)
        elif is_nested(y_true) or is_nested(y_pred):
            y_true, y_pred = widened(y_true), widened(y_pred)
        else:
            pair = widened(as_tensor(y_true)), widened(as_tensor(y_pred))
            y_true, y_pred = custom_pair(
                f"Metric {self.name!r}", self._evaluate, *pair, sample_weight
            )
        values = self._evaluate(y_true, y_pred)
        if isinstance(y_pred, Tensor) and not ops.ndim(values):
            # One value for the batch counts once for each sample, so a short batch counts less.
            unweighted = sample_weight is None or not ops.ndim(sample_weight)
            if unweighted and y_pred._keras_mask is None:
                values = ops.broadcast_to(values, y_pred.shape[:1])
        with adding_up_rows():
            self._accumulate(values, sample_weight, y_pred)
