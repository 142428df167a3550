"""Sample weights and masks, for losses and metrics."""

import math
from typing import Any, NamedTuple

from keraslite import ops
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import fits, identical, stretches
from keraslite.backend.tensor import Tensor, as_tensor


def spread(noun: str, factors: Tensor, shape: Shape) -> Tensor:
    """`factors` over `shape`. Their axes are its leading ones: the first is always the batch."""
    sizes = factors.shape
    while len(sizes) > len(shape) and fits(sizes[-1], 1):
        sizes = sizes[:-1]
    sizes += (1,) * (len(shape) - len(sizes))
    if len(sizes) > len(shape) or not all(map(stretches, sizes, shape)):
        raise ValueError(
            f"{noun} has shape {factors.shape}, which does not fit values of shape {shape}. "
            "It needs one entry for each sample, or for each step of each sample."
        )
    return ops.broadcast_to(ops.reshape(factors, sizes), shape)


class Weighted(NamedTuple):
    """Values with, in their shape, the entries that count and their weights. None means all 1."""

    values: Tensor
    mask: Tensor | None
    weights: Tensor | None

    def products(self) -> Tensor:
        """Each value times its weight. A masked one gives 0, even if it is NaN."""
        values = self.values if self.mask is None else ops.where(self.mask, self.values, 0)
        return values if self.weights is None else ops.multiply(values, self.weights)

    def factors(self) -> Tensor:
        """What each value is multiplied by."""
        return self._replace(values=ops.ones_like(self.values)).products()

    def total_weight(self) -> Tensor:
        if self.mask is None and self.weights is None:
            return as_tensor(self.values.size, self.values.dtype)
        return ops.sum(self.factors())


def weigh(values: Tensor, sample_weight: Any, *carriers: Any) -> Weighted:
    """Fit to `values` the weights, and the masks that the `carriers` have."""
    masks = [x._keras_mask for x in carriers if getattr(x, "_keras_mask", None) is not None]
    if values._keras_mask is not None:
        # Values with a mask of their own, as CTC's, have already left out the steps that they sum.
        masks = [x for x in masks if identical(math.prod(x.shape[values.ndim :]), 1)]
    weights = None if sample_weight is None else as_tensor(sample_weight, values.dtype)
    if not values.ndim:  # One value for the whole batch stands for each of its samples.
        shapes = [x.shape for x in (weights, *masks) if x is not None]
        values = ops.broadcast_to(values, max(shapes, key=len)) if shapes else values
    mask = None
    for given in masks:
        fitted = spread("The mask", as_tensor(given, "bool"), values.shape)
        mask = fitted if mask is None else mask & fitted
    if weights is not None:
        weights = spread("`sample_weight`", weights, values.shape)
        weights = weights if mask is None else ops.where(mask, weights, 0)
    return Weighted(values, mask, weights)
