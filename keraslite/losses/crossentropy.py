"""Cross-entropies. They are exact for any logits, given or remembered by a softmax or sigmoid.

Common arguments:
    axis: The axis of the classes or, in the binary losses, the one that is averaged.
    apply_class_balancing: Whether class 1 weighs `alpha` and class 0 weighs `1 - alpha`.
    alpha: The weight of class 1 in the binary loss, if it balances. In the categorical loss, one
        weight for all classes or a list with one for each.
    gamma: How strongly samples that are already right are played down. 0 treats all alike.
    ignore_class: A label, such as -1 for padding, whose places do not count.
"""

import warnings
from typing import Any

from keraslite import arguments, ops
from keraslite.backend import settings
from keraslite.backend.tensor import Tensor, is_array
from keraslite.backend.variables import Variable
from keraslite.losses import targets
from keraslite.losses.loss import DEFAULT_REDUCTION, LossFunctionWrapper
from keraslite.losses.weighting import weigh
from keraslite.symbolic import operation


def _are_logits(y_pred: Tensor, from_logits: bool, activation: str) -> bool:
    """`from_logits`, unless the outputs are known to have passed through `activation`."""
    if not from_logits or y_pred.logits is None:
        return from_logits
    warnings.warn(
        f"from_logits=True, but the outputs are probabilities from a {y_pred.logits[0]}. "
        "Remove either that activation or from_logits=True.",
        stacklevel=4,
    )
    return y_pred.logits[0] != activation


def _is_smoothed(share: float | Variable) -> bool:
    return is_array(share) or arguments.number("label_smoothing", share, 0, 1) > 0


def _smoothed(y_true: Tensor, share: float | Variable, classes: int) -> Tensor:
    return ops.add(y_true * (1 - share), share / classes) if _is_smoothed(share) else y_true


def _focus(miss: Tensor, gamma: float | Variable) -> Tensor:
    """miss ** gamma, kept off 0, where its slope is infinite for a gamma below 1."""
    return ops.power(ops.maximum(miss, settings.epsilon()), gamma)


def _binary_inputs(
    owner: str, y_true: Any, y_pred: Any, from_logits: bool, label_smoothing: float | Variable
) -> tuple[Tensor, Tensor, bool]:
    y_true, y_pred = targets.matched(owner, y_true, y_pred)
    targets.require_binary(owner, y_true, y_pred)
    return (
        _smoothed(y_true, label_smoothing, 2),
        y_pred,
        _are_logits(y_pred, from_logits, "sigmoid"),
    )


@operation
def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float | Variable = 0.0,
    axis: int = -1,
) -> Tensor:
    """The mean over `axis` of -(y * log(p) + (1 - y) * log(1 - p))."""
    inputs = _binary_inputs("binary_crossentropy", y_true, y_pred, from_logits, label_smoothing)
    return ops.mean(ops.binary_crossentropy(*inputs), axis)


@operation
def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: float | Variable = 0.25,
    gamma: float | Variable = 2.0,
    from_logits: bool = False,
    label_smoothing: float | Variable = 0.0,
    axis: int = -1,
) -> Tensor:
    """`binary_crossentropy` with each term scaled by (1 - p of the true class) ** gamma."""
    y_true, y_pred, from_logits = _binary_inputs(
        "binary_focal_crossentropy", y_true, y_pred, from_logits, label_smoothing
    )
    p = ops.sigmoid(y_pred) if from_logits else y_pred
    scale = _focus(y_true * (1 - p) + (1 - y_true) * p, gamma)
    if apply_class_balancing:
        scale = scale * (y_true * alpha + (1 - y_true) * ops.subtract(1, alpha))
    return ops.mean(scale * ops.binary_crossentropy(y_true, y_pred, from_logits), axis)


@operation
def categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float | Variable = 0.0,
    axis: int = -1,
) -> Tensor:
    """-sum(y * log(p)) over the classes on `axis`, for one-hot targets."""
    y_true, y_pred = targets.one_hot_pair(
        "categorical_crossentropy", y_true, y_pred, axis, "sparse_categorical_crossentropy"
    )
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    from_logits = _are_logits(y_pred, from_logits, "softmax")
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


@operation
def categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: float | Variable = 2.0,
    from_logits: bool = False,
    label_smoothing: float | Variable = 0.0,
    axis: int = -1,
) -> Tensor:
    """-sum(alpha * (1 - p) ** gamma * y * log(p)). `alpha` may hold one weight for each class."""
    y_true, y_pred = targets.one_hot_pair("categorical_focal_crossentropy", y_true, y_pred, axis)
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    from_logits = _are_logits(y_pred, from_logits, "softmax")
    p = ops.softmax(y_pred, axis) if from_logits else y_pred / ops.sum(y_pred, axis, keepdims=True)
    weights = ops.array(alpha, p.dtype)
    if weights.ndim == 1:
        weights = ops.reshape(weights, (-1, *[1] * (p.ndim - 1 - axis % p.ndim)))
    return ops.categorical_crossentropy(
        y_true * weights * _focus(1 - p, gamma), y_pred, from_logits, axis
    )


@operation
def sparse_categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float | Variable = 0.0,
) -> Tensor:
    """-log(p[label]), for integer labels. The result is masked where they equal `ignore_class`.

    Args:
        y_true: Class numbers from 0, shaped like `y_pred` without the axis of the classes.
    """
    y_pred = targets.as_scores(y_pred)
    labels = targets.sparse_labels("sparse_categorical_crossentropy", y_true, y_pred, axis)
    from_logits = _are_logits(y_pred, from_logits, "softmax")
    kept = None if ignore_class is None else ops.not_equal(labels, ignore_class)
    labels = labels if kept is None else ops.where(kept, labels, False)
    values = ops.sparse_categorical_crossentropy(labels, y_pred, from_logits, axis)
    if _is_smoothed(label_smoothing):
        even = ops.full_like(y_pred, label_smoothing / y_pred.shape[axis])
        values = values * (1 - label_smoothing)
        values += ops.categorical_crossentropy(even, y_pred, from_logits, axis)
    return values if kept is None else ops.where(kept, values, 0).with_mask(kept)


class BinaryCrossentropy(LossFunctionWrapper):
    """`binary_crossentropy`, weighed and reduced over the batch."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float | Variable = 0.0,
        axis: int = -1,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "binary_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            binary_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


class BinaryFocalCrossentropy(LossFunctionWrapper):
    """`binary_focal_crossentropy`, weighed and reduced over the batch."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float | Variable = 0.25,
        gamma: float | Variable = 2.0,
        from_logits: bool = False,
        label_smoothing: float | Variable = 0.0,
        axis: int = -1,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "binary_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            binary_focal_crossentropy,
            reduction,
            name,
            dtype,
            apply_class_balancing=apply_class_balancing,
            alpha=alpha,
            gamma=gamma,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


class CategoricalCrossentropy(LossFunctionWrapper):
    """`categorical_crossentropy`, weighed and reduced over the batch."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float | Variable = 0.0,
        axis: int = -1,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            categorical_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


class CategoricalFocalCrossentropy(LossFunctionWrapper):
    """`categorical_focal_crossentropy`, weighed and reduced over the batch."""

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float | Variable = 2.0,
        from_logits: bool = False,
        label_smoothing: float | Variable = 0.0,
        axis: int = -1,
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = "categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            categorical_focal_crossentropy,
            reduction,
            name,
            dtype,
            alpha=alpha,
            gamma=gamma,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


class SparseCategoricalCrossentropy(LossFunctionWrapper):
    """`sparse_categorical_crossentropy`, weighed and reduced over the labels that count."""

    ignore_class: int | None
    axis: int

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = DEFAULT_REDUCTION,
        axis: int = -1,
        label_smoothing: float | Variable = 0.0,
        name: str | None = "sparse_categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            sparse_categorical_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            ignore_class=ignore_class,
            axis=axis,
            label_smoothing=label_smoothing,
        )

    def outputs_for_metrics(self, y_true: Any, y_pred: Any) -> Any:
        if self.ignore_class is None or 0 <= self.ignore_class < y_pred.shape[self.axis]:
            return y_pred
        labels = targets.sparse_labels(self.name, y_true, y_pred, self.axis)
        kept = labels.with_mask(ops.not_equal(labels, self.ignore_class))
        return y_pred.with_mask(weigh(labels, None, y_pred, kept).mask)
