"""The best value of one rate, among the thresholds at which another rate is high enough.

Common arguments:
    num_thresholds: How many evenly spaced thresholds from 0 to 1 are tried. A single one is 0.5.
    class_id: If given, only this column of the outputs counts.
"""

from typing import Any, ClassVar

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.losses import options
from keraslite.metrics import confusion
from keraslite.metrics.confusion import AtThresholds, share

# The counts from which each rate is `share(hits, misses)`.
_RATES = {
    "precision": ("true_positives", "false_positives"),
    "recall": ("true_positives", "false_negatives"),
    "sensitivity": ("true_positives", "false_negatives"),
    "specificity": ("true_negatives", "false_positives"),
}


class _OperatingPoint(AtThresholds):
    _direction = "up"
    _outcomes = confusion.OUTCOMES
    _keras_checks: ClassVar = {**options.CHECKS, **dict.fromkeys(_RATES, options.real(0, 1))}
    _keras_fixed = ("num_thresholds",)
    # The rate to maximize, and the one whose attribute holds its least value.
    _rates: tuple[str, str]

    def __init__(
        self, least: float, num_thresholds: int, class_id: int | None, name: str | None, dtype: Any
    ) -> None:
        setattr(self, self._rates[1], least)
        self.num_thresholds = arguments.integer("num_thresholds", num_thresholds)
        self.class_id = class_id
        super().__init__(self._even_thresholds(), name, dtype)

    def _even_thresholds(self) -> list[float]:
        count = self.num_thresholds
        return [0.5] if count == 1 else [step / (count - 1) for step in range(count)]

    def _above(self, scores: Tensor, weights: Tensor) -> Tensor:
        if self.num_thresholds == 1 or self.thresholds != self._even_thresholds():
            return super()._above(scores, weights)
        counted = ops.where((scores > 0)[:, None], weights, 0)
        return confusion.weights_above_even(scores, counted, self.num_thresholds)

    def result(self) -> Tensor:
        best, required = (
            share(*(getattr(self, count) for count in _RATES[rate])) for rate in self._rates
        )
        return self._reported(
            ops.max(ops.where(required >= getattr(self, self._rates[1]), best, 0))
        )


class PrecisionAtRecall(_OperatingPoint):
    """The best precision at a threshold that reaches this recall; 0 if none does.

    Args:
        recall: The least share of the positives that must be found.
    """

    _rates = ("precision", "recall")

    def __init__(
        self,
        recall: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(recall, num_thresholds, class_id, name, dtype)


class RecallAtPrecision(_OperatingPoint):
    """The best recall at a threshold that reaches this precision; 0 if none does.

    Args:
        precision: The least share of the predicted positives that must be right.
    """

    _rates = ("recall", "precision")

    def __init__(
        self,
        precision: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(precision, num_thresholds, class_id, name, dtype)


class SensitivityAtSpecificity(_OperatingPoint):
    """The best sensitivity at a threshold that reaches this specificity; 0 if none does.

    Args:
        specificity: The least share of the negatives that must be recognized.
    """

    _rates = ("sensitivity", "specificity")

    def __init__(
        self,
        specificity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(specificity, num_thresholds, class_id, name, dtype)


class SpecificityAtSensitivity(_OperatingPoint):
    """The best specificity at a threshold that reaches this sensitivity; 0 if none does.

    Args:
        sensitivity: The least share of the positives that must be found.
    """

    _rates = ("specificity", "sensitivity")

    def __init__(
        self,
        sensitivity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(sensitivity, num_thresholds, class_id, name, dtype)
