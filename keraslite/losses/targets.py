"""Pairing targets with outputs, for losses and metrics. Shapes never broadcast by accident."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import ops
from keraslite.backend import checks, dtypes
from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.ops.axes import one_axis
from keraslite.ops.padding import mask_over
from keraslite.symbolic import KerasTensor, has_symbolic


def recast(x: Any, dtype: Any) -> Tensor:
    """`x` in another dtype, still with its mask and logits."""
    result = as_tensor(x, dtype)
    if isinstance(x, Tensor) and result is not x:
        result._keras_mask, result.logits = x._keras_mask, x.logits
    return result


def wide_dtype(*given: Any) -> str:
    """The float dtype that holds these dtypes, and is at least float32 so as to round no label."""
    return dtypes.result_type("float32", *given)


def as_scores(y_pred: Any) -> Tensor:
    """Outputs as floats of a `wide_dtype`, still with their mask and logits."""
    is_host_integers = isinstance(y_pred, np.ndarray) and y_pred.dtype.kind in "iu"
    outputs = as_tensor(y_pred, y_pred.dtype if is_host_integers else None)
    return recast(outputs, wide_dtype(outputs.dtype if is_float(outputs.dtype) else None))


def mapped(fn: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`fn` of `x` and of its logits, with the mask of `x`."""
    result = fn(x).with_mask(x._keras_mask)
    if x.logits is not None:
        activation, axis, logits = x.logits
        result.logits = (activation, axis, fn(logits))
    return result


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return mapped(lambda tensor: ops.reshape(tensor, shape), x)


def aligned(y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> tuple[Tensor, Tensor]:
    """The pair in one shape if they differ only by a last axis of size 1; otherwise unchanged.

    Losses reduce the last axis. So that axis is kept for (N,) against (N, 1), and wherever a
    mask or the weights tell apart the entries that would be reduced in its place.
    """
    short, long = sorted((y_true.shape, y_pred.shape), key=len)
    weights = [x for x in (sample_weight, y_pred._keras_mask) if x is not None]
    weighed = any(identical(ops.shape(x), fit) for x in weights for fit in (short, (*short, 1)))
    if identical(long, (*short, 1)):
        shape = long if len(short) <= 1 or weighed else short
    elif identical(long, short) and len(short) == 1 and weighed:
        shape = (*short, 1)
    else:
        return y_true, y_pred
    return _reshaped(y_true, shape), _reshaped(y_pred, shape)


def mismatch(owner: str, y_true: Tensor, y_pred: Tensor, remedy: str) -> ValueError:
    return ValueError(
        f"{owner} needs targets shaped like the outputs, {y_pred.shape}, but they have shape "
        f"{y_true.shape}. {remedy}"
    )


def matched(owner: str, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """The pair as floats of one dtype and one shape."""
    targets: Any
    outputs: Any
    if has_symbolic((y_true, y_pred), {}):
        dtype = wide_dtype(ops.dtype(y_pred))
        targets, outputs = (
            y if isinstance(y, KerasTensor) and y.dtype == dtype else ops.cast(y, dtype)
            for y in (y_true, y_pred)
        )
    else:
        outputs = as_scores(y_pred)
        targets, outputs = aligned(as_tensor(y_true, outputs.dtype), outputs)
    if not fits(targets.shape, outputs.shape):
        remedy = (
            "They are never broadcast. Check the last layer's units; for integer class labels, "
            "use a sparse loss or metric, or utils.to_categorical."
        )
        raise mismatch(owner, targets, outputs, remedy)
    return targets, outputs


def _class_axis(owner: str, y_pred: Tensor, axis: int) -> int:
    axis = one_axis(axis, y_pred.ndim)
    if identical(y_pred.shape[axis], 1):
        binary = "binary_accuracy" if "accuracy" in owner else "binary_crossentropy"
        raise ValueError(
            f"{owner} needs one unit for each class, but the outputs {y_pred.shape} have a single "
            f"unit, whose softmax is always 1. For two classes, use a sigmoid and {binary}."
        )
    return axis


def one_hot_pair(
    owner: str, y_true: Any, y_pred: Any, axis: int = -1, sparse: str | None = None
) -> tuple[Tensor, Tensor]:
    """One-hot targets and class scores. `sparse` names what takes integer labels instead."""
    outputs = as_scores(y_pred)
    _class_axis(owner, outputs, axis)
    targets = as_tensor(y_true, outputs.dtype)
    if not fits(targets.shape, outputs.shape):
        instead = f"{sparse}, or " if sparse else ""
        remedy = f"They must be one-hot. For integer labels, use {instead}utils.to_categorical."
        raise mismatch(owner, targets, outputs, remedy)
    return targets, outputs


def sparse_labels(owner: str, y_true: Any, y_pred: Tensor, axis: int = -1) -> Tensor:
    """One label for each row of class scores, unchecked, and 0 where the scores are masked."""
    axis = _class_axis(owner, y_pred, axis)
    labels, shape = as_tensor(y_true), y_pred.shape[:axis] + y_pred.shape[axis + 1 :]
    if not (fits(labels.shape, shape) or fits(labels.shape, (*shape[:axis], 1, *shape[axis:]))):
        raise ValueError(
            f"{owner} needs integer labels of shape {shape} for outputs {y_pred.shape}, but they "
            f"have shape {labels.shape}. For one-hot targets, use {owner.removeprefix('sparse_')}."
        )
    return unmasked(ops.reshape(labels, shape), y_pred)


def class_indices(labels: Tensor, classes: int) -> Tensor:
    return checks.as_indices(labels, classes, "label", f"the model has {classes} output classes")


def unmasked(targets: Tensor, y_pred: Tensor) -> Tensor:
    """`targets` with 0 where `y_pred` is masked, so that padding may hold any label."""
    mask = mask_over(targets, y_pred._keras_mask)
    return targets if mask is None else ops.where(mask, targets, False)


def require_binary(owner: str, y_true: Tensor, y_pred: Tensor) -> None:
    """Refuse the labels of other classes, such as -1 or 2. Soft and noisy labels pass."""
    targets = unmasked(y_true, y_pred)
    foreign = ops.abs(targets - 0.5) >= 1.5

    def explain() -> Exception:
        bad = targets.host()[foreign.host()][0]
        return checks.IndexRangeError(
            f"The label {float(bad):g} is outside the valid range, 0 to 1: {owner} is for two "
            "classes, or for targets scaled to that range."
        )

    checks.require(~foreign, explain)
