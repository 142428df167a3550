"""Layers that combine a list of tensors along an axis.

Common arguments:
    inputs: A list of the tensors to combine.
    axis: The axis that grows. -1 joins features.
    axes: The axis that is summed over in both tensors, or a pair with one for each. It cannot be
        the batch axis.
    normalize: Whether to scale the vectors to length 1 first.
    **kwargs: The layer's other arguments, such as `name`.
"""

import functools
import math
from typing import Any

from keraslite import ops
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor
from keraslite.hints import Tensors
from keraslite.layers import rules
from keraslite.layers.core.merging import Merge
from keraslite.layers.core.options import axis_argument
from keraslite.ops.axes import one_axis


class Concatenate(Merge):
    """Joins tensors along `axis`; their other sizes must match.

    Joined steps keep their masks. With joined features, a step is masked if it is in every input.

    >>> Concatenate()([ops.ones((2, 3)), ops.ones((2, 4))]).shape
    (2, 7)
    """

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis_argument("axis", axis, several=False)

    def _keras_merge(self, inputs: list[Tensor]) -> Any:
        return ops.concatenate(inputs, self.axis)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or all(one is None for one in mask):
            return None
        rank = min(max(one.ndim for one in mask if one is not None), inputs[0].ndim - 1)
        masks = [_step_mask(x, one, rank) for x, one in zip(inputs, mask, strict=True)]
        axis = one_axis(self.axis, inputs[0].ndim)
        if axis < rank:
            return ops.concatenate(masks, axis)
        strict = rules.MERGES_MASK_WHAT_ANY_INPUT_MASKS.binds(self)
        return functools.reduce(ops.logical_and if strict else ops.logical_or, masks)


def _step_mask(x: Tensor, mask: Tensor | None, rank: int) -> Tensor:
    """A flag for each place along the first `rank` axes of `x`."""
    if mask is None:
        return ops.ones(x.shape[:rank], "bool")
    if mask.ndim > rank:
        return ops.any(mask, -1)
    return ops.broadcast_to(ops.expand_dims(mask, range(mask.ndim, rank)), x.shape[:rank])


class Dot(Merge):
    """For each sample of two tensors, sums their products along `axes`: one for both, or a pair.

    The other axes of the first come before those of the second. With `normalize`, the result is
    the cosine of the angle between the vectors.

    >>> Dot((2, 1))([ops.ones((5, 3, 4)), ops.ones((5, 4, 2))]).shape
    (5, 3, 2)
    """

    _keras_arity = 2

    def __init__(self, axes: Any, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axes = axis_argument("axes", axes)
        if isinstance(self.axes, list) and len(self.axes) != 2:
            raise ValueError(f"`axes` must be an integer or a pair of them; received {axes!r}.")
        self.normalize = normalize

    def _keras_merge(self, inputs: list[Tensor]) -> Any:
        pair = self.axes if isinstance(self.axes, list) else [self.axes] * 2
        axes = [one_axis(axis, x.ndim) for axis, x in zip(pair, inputs, strict=True)]
        if 0 in axes:
            raise ValueError(f"`axes` {self.axes} must not name the batch axis.")
        a, b = (ops.moveaxis(x, axis, -1) for x, axis in zip(inputs, axes, strict=True))
        if not fits((a.shape[0], a.shape[-1]), (b.shape[0], b.shape[-1])):
            raise ValueError(f"Both inputs must have one batch size and one size on `axes` {pair}.")
        if self.normalize:
            a, b = ops.normalize(a), ops.normalize(b)
        if a.ndim == b.ndim == 2:
            return ops.sum(a * b, -1, keepdims=True)
        rows, columns = (
            ops.reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])) for x in (a, b)
        )
        product = ops.matmul(rows, ops.swapaxes(columns, 1, 2))
        return ops.reshape(product, a.shape[:-1] + b.shape[1:-1])

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


def concatenate(inputs: Any, axis: int = -1, **kwargs: Any) -> Tensors:
    """`Concatenate(axis, **kwargs)(inputs)`."""
    return Concatenate(axis, **kwargs)(inputs)


def dot(inputs: Any, axes: Any = -1, **kwargs: Any) -> Tensors:
    """`Dot(axes, **kwargs)(inputs)`."""
    return Dot(axes, **kwargs)(inputs)
