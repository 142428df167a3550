"""Cross-entropies, taken from the logits wherever a softmax or sigmoid remembers them.

Common arguments:
    output: Probabilities, or logits with `from_logits`.
    from_logits: Whether `output` has not been through a softmax or sigmoid.
    axis: The axis of the classes.
"""

import math
from typing import Any

from keraslite.backend import checks, settings
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops import reductions
from keraslite.ops.activations import log_sigmoid, log_softmax
from keraslite.ops.axes import one_axis
from keraslite.ops.creation import arange
from keraslite.ops.elementwise import clip, log, where, widened
from keraslite.ops.shaping import expand_dims, moveaxis, squeeze
from keraslite.symbolic import operation


def _logits(output: Tensor, from_logits: bool, activation: str, axis: int | None) -> Tensor | None:
    """The logits behind `output`, if it is them or remembers them."""
    if from_logits:
        return output
    if output.logits is not None and output.logits[:2] == (activation, axis):
        return as_tensor(output.logits[2], output.dtype)
    return None


def _wide(output: Tensor) -> Tensor:
    """`output` in at least float32, still with its logits. In 16 bits, 1 - epsilon is 1."""
    wide = widened(output)
    wide.logits = output.logits
    return wide


def _clipped(probabilities: Tensor) -> Tensor:
    return clip(probabilities, settings.epsilon(), 1 - settings.epsilon())


def _log_probabilities(output: Tensor, from_logits: bool, axis: int) -> Tensor:
    logits = _logits(output, from_logits, "softmax", axis)
    if logits is not None:
        return log_softmax(logits, axis)
    return log(_clipped(output / reductions.sum(output, axis, keepdims=True)))


@operation
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    """-(target * log(p) + (1 - target) * log(1 - p)), for each element.

    Args:
        target: Values from 0 to 1, shaped like `output`.
    """
    given = as_float(output)
    output = _wide(given)
    target = as_tensor(target, output.dtype)
    if not fits(target.shape, output.shape):
        raise ValueError(f"Targets {target.shape} and outputs {output.shape} must have one shape.")
    logits = _logits(output, from_logits, "sigmoid", None)
    if logits is not None:
        log_p, log_q = log_sigmoid(logits), log_sigmoid(-logits)
    else:
        output = _clipped(output)
        log_p, log_q = log(output), log(1 - output)
    return as_tensor(-(target * log_p + (1 - target) * log_q), given.dtype)


@operation
def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """-sum(target * log(p)) over the classes on `axis`.

    Args:
        target: One-hot or soft targets, shaped like `output`.
    """
    given = as_float(output)
    output = _wide(given)
    target, axis = as_tensor(target, output.dtype), one_axis(axis, output.ndim)
    if not fits(target.shape, output.shape):
        raise ValueError(
            f"categorical_crossentropy needs one-hot targets shaped like outputs {output.shape}, "
            f"but they have shape {target.shape}. For integer labels, use "
            "sparse_categorical_crossentropy."
        )
    # A class that is masked out by a logit of -inf must add 0, not 0 * inf.
    log_p = _log_probabilities(output, from_logits, axis)
    log_p = where((target == 0) & (log_p == -math.inf), 0, log_p)
    return as_tensor(-reductions.sum(target * log_p, axis), given.dtype)


@operation
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """-log(p[target]), for integer labels of the classes on `axis`.

    Args:
        target: Integer labels, shaped like `output` without its classes.
    """
    output, labels = as_float(output), as_tensor(target)
    axis = one_axis(axis, output.ndim)
    log_p = moveaxis(_log_probabilities(_wide(output), from_logits, axis), axis, -1)
    classes = log_p.shape[-1]
    if labels.ndim == output.ndim and fits(labels.shape[axis], 1):
        labels = squeeze(labels, axis)
    if not fits(labels.shape, log_p.shape[:-1]):
        raise ValueError(
            f"sparse_categorical_crossentropy needs labels of shape {log_p.shape[:-1]} for "
            f"outputs {output.shape}, but they have shape {labels.shape}. For one-hot targets, use "
            "categorical_crossentropy."
        )
    labels = expand_dims(
        checks.as_indices(labels, classes, "label", f"the model has {classes} output classes"), -1
    )
    # Beside the softmax, comparing with each class costs no more than a gather and its scatter.
    return as_tensor(-reductions.sum(where(labels == arange(classes), log_p, 0), -1), output.dtype)
