"""Checking and clipping the gradients that an optimizer is given."""

import warnings
from collections.abc import Sequence
from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.ops.reductions import widened

Gradients = list[tuple[Tensor, Variable]]


def paired(grads: Sequence[Any], variables: Sequence[Variable]) -> Gradients:
    """Each gradient that is not None, in its variable's dtype, with that variable."""
    if len(grads) != len(variables):
        raise ValueError(f"Received {len(grads)} gradients for {len(variables)} variables.")
    pairs, missing = [], []
    for given, variable in zip(grads, variables, strict=True):
        if not isinstance(variable, Variable):
            raise TypeError(
                f"An optimizer updates Variables, not {type(variable).__name__}. The gradients "
                "come first, then the variables."
            )
        if given is None:
            missing.append(variable.path)
            continue
        gradient = as_tensor(given, variable.dtype)
        if gradient.shape != variable.shape:
            raise ValueError(
                f"Variable {variable.path!r} has shape {variable.shape}, but its gradient has "
                f"shape {gradient.shape}."
            )
        pairs.append((gradient, variable))
    if missing and not pairs:
        raise ValueError("No gradients were given for any variable: all of them are None.")
    if missing:
        warnings.warn(
            f"Gradients do not exist for {missing}, so those stay as they are.", stacklevel=3
        )
    return pairs


def _within_norm(gradients: list[Tensor], limit: float) -> list[Tensor]:
    squares = [ops.sum(ops.square(widened(gradient))) for gradient in gradients]
    scale = limit / ops.maximum(ops.sqrt(sum(squares[1:], squares[0])), limit)
    return [gradient * as_tensor(scale, gradient.dtype) for gradient in gradients]


def clipped(
    gradients: list[Tensor], each_norm: float | None, joint_norm: float | None, value: float | None
) -> list[Tensor]:
    """The gradients within whichever limit is set. As in Keras, a limit of 0 is none."""
    if each_norm:
        return [_within_norm([gradient], each_norm)[0] for gradient in gradients]
    if joint_norm:
        return _within_norm(gradients, joint_norm)
    return [ops.clip(gradient, -value, value) for gradient in gradients] if value else gradients
