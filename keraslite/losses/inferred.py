"""Telling which member of a family of losses suits some targets, or a loss belongs to."""

from typing import Any

from keraslite import losses


def kind_of_targets(y_true: Any, y_pred: Any) -> str:
    """Which of a family, such as the accuracies, fits these shapes."""
    if y_pred.ndim < 2 or y_pred.shape[-1] == 1:
        return "binary"
    sparse = y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1
    return "sparse_categorical" if sparse else "categorical"


def describes(loss: Any, *words: str) -> bool:
    """Whether the class or the name of a loss has one of these words."""
    return any(
        word in f"{type(loss).__name__} {getattr(loss, 'name', '')}".lower() for word in words
    )


def crossentropy(y_true: Any, y_pred: Any) -> Any:
    return getattr(losses, f"{kind_of_targets(y_true, y_pred)}_crossentropy")(y_true, y_pred)


class InferredCrossentropy(losses.LossFunctionWrapper):
    """What the loss "crossentropy" stands for in `compile`."""

    _checks_itself = True
