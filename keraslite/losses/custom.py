"""Targets for a user's own loss or metric, which may well want them unlike its outputs.

So the shapes alone decide nothing. Where they differ, the function is tried on other shapes, with
nothing computed, to see what it would broadcast.
"""

from collections.abc import Callable
from typing import Any

from keraslite.backend.contract import Shape, Spec
from keraslite.backend.frames import Frame, Mode, outside_frames
from keraslite.backend.tensor import Tensor
from keraslite.losses.targets import aligned, mismatch

Trial = Callable[[Shape, Shape], bool]


def custom_pair(
    owner: str,
    fn: Callable[..., Any],
    y_true: Tensor,
    y_pred: Tensor,
    sample_weight: Any = None,
    always_align: bool = False,
) -> tuple[Tensor, Tensor]:
    """The pair to give `fn`: aligned unless it does that itself, and refused if it broadcasts."""

    def accepts(true_shape: Shape, output_shape: Shape) -> bool:
        try:
            with outside_frames(), Frame(Mode.ABSTRACT):
                fn(Tensor(Spec(true_shape, y_true.dtype)), Tensor(Spec(output_shape, y_pred.dtype)))
        except Exception:
            return False
        return True

    targets, outputs = aligned(y_true, y_pred, sample_weight)
    if targets.shape != outputs.shape:
        if _broadcasts(accepts, y_true.shape, y_pred.shape):
            remedy = "It would broadcast them. If that is meant, repeat them to the full shape."
            raise mismatch(owner, y_true, y_pred, remedy)
    elif y_true.shape != y_pred.shape and not always_align:
        is_handled = _aligns_itself(accepts, y_true.shape, y_pred.shape, outputs.shape)
        return (y_true, y_pred) if is_handled else (targets, outputs)
    return targets, outputs


def _broadcasts(accepts: Trial, true_shape: Shape, output_shape: Shape) -> bool:
    """Whether the function pairs the two element by element, and so stretches the targets."""
    if len(true_shape) != len(output_shape):
        return False
    sizes = list(zip(true_shape, output_shape, strict=True))
    unfit = tuple(a if a == b else b + 1 for a, b in sizes)
    stretches = all(a in (1, b) for a, b in sizes)
    return stretches and accepts(output_shape, output_shape) and not accepts(unfit, output_shape)


def _aligns_itself(accepts: Trial, true_shape: Shape, output_shape: Shape, common: Shape) -> bool:
    """Whether the function expects the shapes as they are, so that aligning would mislead it."""
    rows = sum(common) + 2  # Unlike any other size, so that nothing fits by accident.
    if accepts((rows + 1, *common[1:]), (rows, *common[1:])):
        return True
    given, wanted = ((rows, *true_shape[1:]), (rows, *output_shape[1:])), (rows, *common[1:])
    return not accepts(wanted, wanted) and accepts(*given)
