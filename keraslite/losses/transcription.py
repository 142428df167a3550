"""The loss for sequences of labels whose timing is unknown, as in speech and handwriting."""

from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.losses.loss import DEFAULT_REDUCTION, LossFunctionWrapper
from keraslite.losses.targets import as_scores
from keraslite.ops.indexing import pick_along
from keraslite.symbolic import operation


@operation
def ctc(y_true: Any, y_pred: Any) -> Tensor:
    """`ops.ctc_loss` of each sample, over the frames that are not masked. Class 0 is the blank.

    Args:
        y_true: Labels from 1 up, of shape (batch, labels). Shorter sequences end in zeros.
        y_pred: Logits of shape (batch, frames, classes).
    """
    labels, logits = as_tensor(y_true), as_scores(y_pred)
    if labels.ndim != 2 or logits.ndim != 3:
        raise ValueError(
            "ctc needs labels of shape (batch, labels) and logits of shape (batch, frames, "
            f"classes); received {labels.shape} and {logits.shape}."
        )
    frames = ops.full(logits.shape[:1], logits.shape[1], "int32")
    if (mask := logits._keras_mask) is not None:
        # The frames that count move to the front, in their order.
        order = ops.argsort(ops.logical_not(mask))
        logits, frames = pick_along(logits, order[..., None], 1), ops.count_nonzero(mask, 1)
    loss = ops.ctc_loss(labels, logits, ops.count_nonzero(labels, 1), frames)
    return loss if mask is None else loss.with_mask(frames > 0)


class CTC(LossFunctionWrapper):
    """`ctc`, weighed and reduced over the batch."""

    def __init__(
        self, reduction: str | None = DEFAULT_REDUCTION, name: str | None = "ctc", dtype: Any = None
    ) -> None:
        super().__init__(ctc, reduction, name, dtype)
