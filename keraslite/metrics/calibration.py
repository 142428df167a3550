"""Whether probabilities and intervals are as sure as they should be.

Common arguments:
    from_logits: Whether the outputs are logits rather than probabilities.
    gaussian: For outputs that are means and log-variances, the coverage of the central interval
        to measure, such as 0.9.
"""

from typing import Any, ClassVar

from keraslite import arguments, ops
from keraslite.backend import checks
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.frames import adding_up_rows
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.losses import options, targets
from keraslite.losses.distributions import with_blocks
from keraslite.losses.weighting import weigh
from keraslite.metrics.means import Mean
from keraslite.metrics.metric import TOTALS, Metric


def _class_pair(
    metric: "BrierScore | ExpectedCalibrationError", y_true: Any, y_pred: Any
) -> tuple[Tensor, Tensor, bool]:
    """Targets and probabilities of one shape, and whether each unit is a label of its own."""
    owner, outputs = type(metric).__name__, targets.as_scores(y_pred)
    mask, activation = outputs._keras_mask, outputs.logits and outputs.logits[0]
    if outputs.ndim == 1 or (mask is not None and mask.ndim == outputs.ndim):
        outputs = targets.mapped(lambda y: y[..., None], outputs)
    is_single = identical(outputs.shape[-1], 1)
    are_labels = is_single or metric.multi_label or activation == "sigmoid"
    p = outputs
    if metric.from_logits and not activation:
        p = ops.sigmoid(outputs) if are_labels else ops.softmax(outputs)
    p, y = targets.unmasked(p, outputs).with_mask(mask), as_tensor(y_true)
    checks.require(
        ~((p < 0) | (p > 1 + 1e-3)),
        lambda: ValueError(f"{owner} needs probabilities. For logits, pass from_logits=True."),
    )
    if is_single and y.ndim < p.ndim:
        y = y[..., None]
    if is_single or fits(y.shape, p.shape):
        y = targets.matched(owner, y, p)[0].reshape(p.shape)
        targets.require_binary(owner, y, p)
        return y, p, are_labels
    labels = targets.class_indices(targets.sparse_labels(owner, y, p), p.shape[-1])
    return ops.one_hot(labels, p.shape[-1], dtype=p.dtype), p, False


class BrierScore(Mean):
    """The squared distance between the probabilities and the truth. 0 is best.

    It is summed over classes, and averaged over independent labels. Targets are class numbers,
    one-hot rows, or 0 and 1.

    Args:
        multi_label: Whether each unit is a label of its own. After a sigmoid layer it always is.

    >>> float(BrierScore()([0], [[0.5, 0.25, 0.25]]))
    0.375
    """

    _direction = "down"
    _keras_checks: ClassVar = {**options.CHECKS, "multi_label": options.CHECKS["from_logits"]}

    def __init__(
        self,
        from_logits: bool = False,
        multi_label: bool = False,
        name: str | None = "brier_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits, self.multi_label = from_logits, multi_label

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        y, p, are_labels = _class_pair(self, y_true, y_pred)
        values = (ops.mean if are_labels else ops.sum)(ops.square(p - y), -1)
        with adding_up_rows():
            self._accumulate(values, sample_weight, p)


class ExpectedCalibrationError(Metric):
    """The gap between confidence and accuracy, averaged over bins of confidence. 0 is best.

    With several classes, the confidence is the probability of the likeliest. For one unit or for
    independent labels, it is the probability of a 1, and is set against how often that is true.
    Targets are class numbers, one-hot rows, or 0 and 1.

    Args:
        num_bins: The number of equal bins from 0 to 1.
        multi_label: Whether each unit is a label of its own. After a sigmoid layer it always is.

    >>> float(ExpectedCalibrationError()([0, 1], [[0.75, 0.25], [0.75, 0.25]]))
    0.25
    """

    _direction = "down"
    _keras_checks: ClassVar = {**BrierScore._keras_checks, "num_bins": arguments.integer}
    _keras_fixed = ("num_bins",)

    def __init__(
        self,
        num_bins: int = 15,
        from_logits: bool = False,
        multi_label: bool = False,
        name: str | None = "expected_calibration_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.num_bins, self.from_logits, self.multi_label = num_bins, from_logits, multi_label
        # The weight in each bin, and the weighted sums of its confidences and its outcomes.
        self.counts, self.confidences, self.outcomes = (
            self._add_total(name, (self.num_bins,))
            for name in ("counts", "confidences", "outcomes")
        )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        outcome, p, are_labels = _class_pair(self, y_true, y_pred)
        confidence = p
        if not are_labels:
            likeliest = ops.argmax(p, -1, keepdims=True)
            outcome, confidence = (ops.take_along_axis(x, likeliest, -1) for x in (outcome, p))
        with adding_up_rows():
            confidence = ops.cast(confidence, TOTALS)
            weighted = weigh(confidence, sample_weight, p)
            # A bin has its upper edge. A NaN lands in the first, and makes the result NaN.
            edges = ops.arange(1, self.num_bins, dtype=TOTALS) / self.num_bins
            bins = ops.sum(ops.reshape(confidence, (-1, 1)) > edges, -1)
            for total, values in (
                (self.counts, weighted.factors()),
                (self.confidences, weighted.products()),
                (self.outcomes, weighted._replace(values=ops.cast(outcome, TOTALS)).products()),
            ):
                total.assign_add(ops.segment_sum(ops.ravel(values), bins, self.num_bins))

    def result(self) -> Tensor:
        gaps = ops.sum(ops.abs(self.confidences - self.outcomes))
        return self._reported(ops.divide_no_nan(gaps, ops.sum(self.counts)))


def _central_share(name: str, value: Any) -> float:
    if (share := arguments.number(name, value, 0, 1)) in (0, 1):
        raise ValueError(f"`{name}` must be above 0 and below 1; received {value!r}.")
    return share


class _IntervalMetric(Mean):
    _keras_checks: ClassVar = {"gaussian": options.optional(_central_share)}
    gaussian: float | None

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        owner = type(self).__name__
        if isinstance(y_pred, tuple) and len(y_pred) == 2:
            (y, lower), (_, upper) = (targets.matched(owner, y_true, end) for end in y_pred)
            y_pred = lower
        elif self.gaussian is None:
            y, (lower, *_, upper) = with_blocks(owner, y_true, y_pred, None)
        else:
            from statistics import NormalDist

            y, (mean, log_variance) = with_blocks(owner, y_true, y_pred, 2)
            reach = NormalDist().inv_cdf((1 + self.gaussian) / 2) * ops.exp(0.5 * log_variance)
            lower, upper = mean - reach, mean + reach
        values = ops.cast(self._measure(y, lower, upper), y.dtype)
        with adding_up_rows():
            self._accumulate(values, sample_weight, y_pred)

    def _measure(self, y: Tensor, lower: Tensor, upper: Tensor) -> Any:
        raise NotImplementedError


class IntervalCoverage(_IntervalMetric):
    """The share of the targets that lie in their intervals, ends included.

    `y_pred` is the tuple `(lower, upper)`, or outputs for the quantile loss, whose first and last
    quantiles are the ends.

    >>> float(IntervalCoverage()([1.0, 5.0], ([0.0, 0.0], [2.0, 2.0])))
    0.5
    """

    _direction = "up"

    def __init__(
        self,
        gaussian: float | None = None,
        name: str | None = "interval_coverage",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        self.gaussian = gaussian

    def _measure(self, y: Tensor, lower: Tensor, upper: Tensor) -> Any:
        return (lower <= y) & (y <= upper)


class IntervalWidth(_IntervalMetric):
    """The mean width of intervals, given as for `IntervalCoverage`. Crossed ends count as 0.

    >>> float(IntervalWidth()([1.0, 5.0], ([0.0, 0.0], [2.0, 4.0])))
    3.0
    """

    _direction = "down"

    def __init__(
        self, gaussian: float | None = None, name: str | None = "interval_width", dtype: Any = None
    ) -> None:
        super().__init__(name, dtype)
        self.gaussian = gaussian

    def _measure(self, y: Tensor, lower: Tensor, upper: Tensor) -> Any:
        return ops.relu(upper - lower)
