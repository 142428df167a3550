"""Applying masks."""

import functools
from typing import Any

from keraslite import ops
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import stretches
from keraslite.backend.gradients import with_gradient
from keraslite.backend.tensor import Tensor
from keraslite.ops.padding import finite_padding


def aligned_mask(mask: Any, x: Tensor) -> Tensor:
    """A mask of the leading axes of `x`, as booleans that broadcast against all of `x`."""
    flags = ops.cast(mask, "bool")
    pairs = zip(flags.shape, x.shape, strict=False)
    if flags.ndim > x.ndim or not all(stretches(*pair) for pair in pairs):
        raise ValueError(f"A mask of shape {flags.shape} does not fit inputs of shape {x.shape}.")
    return ops.reshape(flags, flags.shape + (1,) * (x.ndim - flags.ndim))


def finite_where_masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with zeros for the NaNs and infinities of its masked steps."""
    if mask is None or not is_float(x.dtype):
        return x
    return finite_padding(x, aligned_mask(mask, x))


def _softmax(scores: Tensor, axis: Any) -> Tensor:
    """With a gradient that needs only the weights, and takes fewer passes over them."""

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        weights = ops.softmax(x, axis)
        return weights, weights

    def backward(weights: Tensor, upstream: Tensor) -> list[Tensor]:
        return [weights * (upstream - ops.sum(upstream * weights, axis, keepdims=True))]

    weights: Tensor = with_gradient(forward, backward, scores)
    return weights


def masked_softmax(scores: Tensor, masks: list[Any], axis: Any, zero_empty: bool = True) -> Tensor:
    """Softmax over the scores that all of `masks` allow.

    Where none is allowed the result is zeros or, without `zero_empty`, equal weights.
    """
    if not masks:
        return _softmax(scores, axis)
    for mask in masks:
        pairs = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
        if mask.ndim > scores.ndim or not all(stretches(*pair) for pair in pairs):
            raise ValueError(f"A mask of shape {mask.shape} does not fit scores of {scores.shape}.")
    allowed = functools.reduce(ops.logical_and, [ops.cast(mask, "bool") for mask in masks])
    # Finite, so that a row with nothing allowed gives no NaN.
    lowest = -6e4 if scores.dtype == "float16" else -1e30
    weights = _softmax(ops.where(allowed, scores, lowest), axis)
    return ops.where(allowed, weights, 0) if zero_empty else weights
