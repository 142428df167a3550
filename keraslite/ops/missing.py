"""Reductions that leave out NaN, which marks a missing value. It gets a gradient of 0."""

import math
from collections.abc import Callable
from typing import Any

from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops import reductions
from keraslite.ops.elementwise import isnan, maximum, where, widened
from keraslite.ops.fusing import fused
from keraslite.symbolic import operation


def _count(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """How many elements are not NaN, in floats, whose sums are faster than those of integers."""
    return reductions.sum(as_tensor(x == x, widened(x).dtype), axis, keepdims)


@operation
@fused
def nansum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    x = as_tensor(x)
    return reductions.sum(where(isnan(x), 0, x) if is_float(x.dtype) else x, axis, keepdims)


@operation
@fused
def nanmean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean of the elements that are not NaN; NaN if there is none."""
    x = as_float(x)
    count = _count(x, axis, keepdims)
    mean = nansum(widened(x), axis, keepdims) / maximum(count, 1)
    return as_tensor(where(count == 0, math.nan, mean), x.dtype)


def _extremum(
    reduce: Callable[..., Tensor], neutral: float, x: Any, axis: Any, keepdims: bool
) -> Tensor:
    x = as_tensor(x)
    if not is_float(x.dtype):
        return reduce(x, axis, keepdims)
    extremum = reduce(where(isnan(x), neutral, x), axis, keepdims)
    return where(_count(x, axis, keepdims) == 0, math.nan, extremum)


@operation
@fused
def nanmax(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The largest element that is not NaN; NaN if there is none."""
    return _extremum(reductions.max, -math.inf, x, axis, keepdims)


@operation
@fused
def nanmin(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The smallest element that is not NaN; NaN if there is none."""
    return _extremum(reductions.min, math.inf, x, axis, keepdims)
