"""Keeping NaN and infinities at masked steps out of results and gradients.

A masked step's gradient is 0, but 0 times NaN is NaN, and one such term spoils a weight's sum.
"""

from keraslite.backend.contract.sizes import stretches
from keraslite.backend.gradients import with_gradient
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.ops.elementwise import isfinite, logical_or, where
from keraslite.ops.shaping import reshape


def mask_over(x: Tensor, mask: Tensor | None) -> Tensor | None:
    """A mask of the leading axes of `x`, shaped to broadcast. None if it is no such mask."""
    if mask is None or mask.ndim > x.ndim or not all(map(stretches, mask.shape, x.shape)):
        return None
    return reshape(as_tensor(mask, "bool"), mask.shape + (1,) * (x.ndim - mask.ndim))


def finite_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with 0 for each masked value that is not finite. `mask` broadcasts against `x`."""
    return x if mask is None else where(logical_or(mask, isfinite(x)), x, 0)


def guard_gradient(x: Tensor, mask: Tensor, keeps_finite: bool) -> Tensor:
    """`x`, with a gradient of 0 where masked. If it `keeps_finite`, only NaN and inf become 0."""

    def backward(mask: Tensor, gradient: Tensor) -> tuple[Tensor, None]:
        return finite_padding(gradient, mask) if keeps_finite else where(mask, gradient, 0), None

    guarded: Tensor = with_gradient(lambda x, mask: (x, mask), backward, x, mask)
    return guarded
