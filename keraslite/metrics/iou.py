"""Intersection over union, for segmentation."""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite.backend import checks
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.losses import targets
from keraslite.losses.weighting import weigh
from keraslite.metrics.metric import TOTALS, Metric
from keraslite.ops.fusing import fused


@fused
def _mean_iou(matrix: Tensor, ids: Tensor) -> Tensor:
    hits = matrix[ids, ids]
    unions = (ops.sum(matrix, 0) + ops.sum(matrix, 1))[ids] - hits
    return ops.divide_no_nan(ops.sum(ops.divide_no_nan(hits, unions)), ops.sum(unions > 0))


class IoU(Metric):
    """hits / (hits + false alarms + misses), averaged over the `target_class_ids` that occur.

    Args:
        num_classes: How many classes there are, numbered from 0.
        target_class_ids: The classes whose scores are averaged.
        sparse_y_true: Whether the targets are class numbers, and not one-hot along `axis`.
        sparse_y_pred: Whether the outputs are class numbers, and not scores along `axis`.

    >>> round(float(IoU(2, [0])([0, 0, 1, 1], [0, 1, 0, 1])), 3)
    0.333
    """

    _direction = "up"
    _keras_fixed = ("num_classes",)

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(dtype or "int32", name)
        self.num_classes = arguments.integer("num_classes", num_classes)
        self.target_class_ids = [
            arguments.integer("target_class_ids", x, 0) for x in target_class_ids
        ]
        if not self.target_class_ids or max(self.target_class_ids) >= num_classes:
            raise ValueError(
                f"`target_class_ids` must be from 0 to {num_classes - 1}, not {target_class_ids}."
            )
        self.ignore_class, self.axis = ignore_class, axis
        self.sparse_y_true, self.sparse_y_pred = sparse_y_true, sparse_y_pred
        self.total_cm = self._add_total("total_confusion_matrix", (num_classes, num_classes))

    def _ids(self, given: Any, is_sparse: bool) -> Tensor:
        tensor = as_tensor(given)
        ids = tensor if is_sparse else ops.argmax(tensor, self.axis).with_mask(tensor._keras_mask)
        return ids if ids.dtype.kind == "f" else targets.recast(ids, "int32")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        pair = self._ids(y_true, self.sparse_y_true), self._ids(y_pred, self.sparse_y_pred)
        labels, predictions = targets.aligned(*pair)
        if not fits(labels.shape, predictions.shape):
            raise ValueError(
                f"{type(self).__name__} needs one class id for each position, but the targets "
                f"give {labels.shape} and the outputs {predictions.shape}. For scores or one-hot "
                "rows, pass sparse_y_pred=False or sparse_y_true=False."
            )
        kept = labels.with_mask(None if self.ignore_class is None else labels != self.ignore_class)
        weighted = weigh(ops.ones_like(labels, TOTALS), sample_weight, predictions, kept)
        if weighted.mask is not None:
            labels, predictions = (ops.where(weighted.mask, x, 0) for x in (labels, predictions))
        count, reason = self.num_classes, f"the metric has {self.num_classes} classes"
        cells = checks.as_indices(labels, count, "label", reason) * count
        cells += checks.as_indices(predictions, count, "predicted class", reason)
        weights = ops.ravel(weighted.products())
        added = primitive("scatter_add", weights, ops.ravel(cells), rows=count * count)
        self.total_cm.assign_add(ops.reshape(added, (count, count)))

    def result(self) -> Tensor:
        mean = _mean_iou(self.total_cm.read(), as_tensor(self.target_class_ids))
        return self._reported(mean) if "float" in self.dtype else as_tensor(mean, float)


class MeanIoU(IoU):
    """`IoU` over all classes."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(
            num_classes,
            range(num_classes),
            name,
            dtype,
            ignore_class,
            sparse_y_true,
            sparse_y_pred,
            axis,
        )


class OneHotIoU(IoU):
    """`IoU` for one-hot targets and, unless `sparse_y_pred`, for class scores."""

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(
            num_classes, target_class_ids, name, dtype, ignore_class, False, sparse_y_pred, axis
        )


class OneHotMeanIoU(MeanIoU):
    """`MeanIoU` for one-hot targets and, unless `sparse_y_pred`, for class scores."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(num_classes, name, dtype, ignore_class, False, sparse_y_pred, axis)


class BinaryIoU(IoU):
    """`IoU` for two classes, where a score of at least `threshold` predicts class 1.

    Args:
        threshold: The least output that predicts class 1.
    """

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = threshold

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        scores = targets.as_scores(y_pred)
        predictions = (scores >= self.threshold).with_mask(scores._keras_mask)
        super().update_state(y_true, predictions, sample_weight)
