"""Accuracies. Each function gives 1 for a hit and 0 for a miss.

Common arguments:
    threshold: The output above which class 1 is predicted. For logits, use 0.
    k: How many of the best guesses may hold the true class.
    from_sorted_ids: Whether the outputs are class ids, best first, in place of scores.
"""

from typing import Any

from keraslite import ops
from keraslite.backend.contract.sizes import identical
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.losses import targets
from keraslite.metrics.means import MeanMetricWrapper
from keraslite.ops.indexing import pick_along
from keraslite.symbolic import operation


def _equality(y_true: Any, y_pred: Any) -> Tensor:
    # In float64, so that large integers do not round to one value.
    y_pred = as_tensor(y_pred)
    outputs = y_pred if y_pred.dtype.kind == "f" else targets.recast(y_pred, "float64")
    return as_float(ops.equal(*targets.matched("Accuracy", y_true, outputs)))


@operation
def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    """Whether `y_pred > threshold` equals the label, for each element."""
    y_true, y_pred = targets.matched("binary_accuracy", y_true, y_pred)
    return as_float(y_true == (y_pred > threshold))


def _hot_labels(owner: str, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    y_true, y_pred = targets.one_hot_pair(owner, y_true, y_pred, sparse=f"sparse_{owner}")
    return ops.argmax(y_true, -1), y_pred


def _given_labels(owner: str, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    scores = targets.as_scores(y_pred)
    labels = targets.sparse_labels(owner, y_true, scores)
    return targets.class_indices(labels, scores.shape[-1]), scores


def _is_best(labels: Tensor, scores: Tensor) -> Tensor:
    return as_float(labels == ops.argmax(scores, -1))


def _is_in_top(labels: Tensor, scores: Tensor, k: int) -> Tensor:
    own = pick_along(scores, ops.expand_dims(labels, -1), scores.ndim - 1)
    return as_float((ops.sum(scores > own, -1) < k) & ~ops.isnan(ops.squeeze(own, -1)))


@operation
def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """Whether the one-hot target's class has the highest score."""
    return _is_best(*_hot_labels("categorical_accuracy", y_true, y_pred))


@operation
def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """Whether the integer label's class has the highest score."""
    hits = _is_best(*_given_labels("sparse_categorical_accuracy", y_true, y_pred))
    return ops.squeeze(hits, -1) if hits.ndim > 1 and identical(hits.shape[-1], 1) else hits


@operation
def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    """Whether fewer than `k` classes score above that of the one-hot target."""
    return _is_in_top(*_hot_labels("top_k_categorical_accuracy", y_true, y_pred), k)


@operation
def sparse_top_k_categorical_accuracy(
    y_true: Any, y_pred: Any, k: int = 5, from_sorted_ids: bool = False
) -> Tensor:
    """Whether fewer than `k` classes score above that of the integer label."""
    owner = "sparse_top_k_categorical_accuracy"
    if not from_sorted_ids:
        return _is_in_top(*_given_labels(owner, y_true, y_pred), k)
    ids = as_tensor(y_pred)
    labels = ops.reshape(y_true, (*ids.shape[:-1], 1))
    return as_float(ops.any(labels == ids[..., :k], -1))


class Accuracy(MeanMetricWrapper):
    """How often `y_pred` equals `y_true`. For scores, use the accuracy of their kind."""

    def __init__(self, name: str | None = "accuracy", dtype: Any = None) -> None:
        super().__init__(_equality, name, dtype)


class BinaryAccuracy(MeanMetricWrapper):
    """The mean of `binary_accuracy`."""

    def __init__(
        self, name: str | None = "binary_accuracy", dtype: Any = None, threshold: float = 0.5
    ) -> None:
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)


class CategoricalAccuracy(MeanMetricWrapper):
    """The mean of `categorical_accuracy`."""

    def __init__(self, name: str | None = "categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


class SparseCategoricalAccuracy(MeanMetricWrapper):
    """The mean of `sparse_categorical_accuracy`."""

    def __init__(self, name: str | None = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)


class TopKCategoricalAccuracy(MeanMetricWrapper):
    """The mean of `top_k_categorical_accuracy`."""

    def __init__(
        self, k: int = 5, name: str | None = "top_k_categorical_accuracy", dtype: Any = None
    ) -> None:
        super().__init__(top_k_categorical_accuracy, name, dtype, k=k)


class SparseTopKCategoricalAccuracy(MeanMetricWrapper):
    """The mean of `sparse_top_k_categorical_accuracy`."""

    def __init__(
        self,
        k: int = 5,
        name: str | None = "sparse_top_k_categorical_accuracy",
        dtype: Any = None,
        from_sorted_ids: bool = False,
    ) -> None:
        super().__init__(
            sparse_top_k_categorical_accuracy,
            name,
            dtype,
            k=k,
            from_sorted_ids=from_sorted_ids,
        )
