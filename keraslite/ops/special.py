"""Elementwise functions that are composed from the basic ones.

Common arguments:
    rtol: The tolerance as a share of `abs(x2)`.
    atol: The tolerance that is added to that.
    equal_nan: Whether two NaN are close.
"""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.ops import elementwise as each
from keraslite.ops import reductions
from keraslite.ops.activations import softplus
from keraslite.ops.elementwise import divide, expm1, isfinite, isnan, where, widened
from keraslite.ops.fusing import fused
from keraslite.symbolic import operation

_BFLOAT16_MAX = (2 - 2**-7) * 2.0**127


@operation
def log2(x: Any) -> Tensor:
    """The logarithm to base 2."""
    return _log_to_base(as_float(x), 2)


@operation
def log10(x: Any) -> Tensor:
    """The logarithm to base 10."""
    return _log_to_base(as_float(x), 10)


def _log_to_base(x: Tensor, base: int) -> Tensor:
    # In float64, so that the logarithm of an exact power rounds to a whole number.
    return as_tensor(each.log(as_tensor(x, "float64")) / math.log(base), x.dtype)


@operation
def exp2(x: Any) -> Tensor:
    """2 ** x."""
    return each.power(2, as_float(x))


@operation
def logaddexp(x1: Any, x2: Any) -> Tensor:
    """log(exp(x1) + exp(x2)), without overflow."""
    a, b = promote(x1, x2, at_least=2)
    high, low = widened(each.maximum(a, b)), widened(each.minimum(a, b))
    return as_tensor(high + softplus(where(isfinite(high), low - high, 0)), a.dtype)


@operation
def tan(x: Any) -> Tensor:
    """The tangent."""
    return divide(each.sin(x), each.cos(x))


@operation
def sinh(x: Any) -> Tensor:
    """The hyperbolic sine."""
    x = as_float(x)
    # From half of `x`, since exp(x) overflows before the result does.
    half = widened(x) / 2
    return as_tensor((expm1(half) - expm1(-half)) * cosh(half), x.dtype)


@operation
def cosh(x: Any) -> Tensor:
    """The hyperbolic cosine."""
    x = as_float(x)
    # From half of `x`, since exp(x) overflows before the result does.
    rising, falling = each.exp(widened(x) / 2), each.exp(widened(x) / -2)
    return as_tensor(rising * (rising / 2) + falling * (falling / 2), x.dtype)


@operation
def trunc(x: Any) -> Tensor:
    """`x` rounded towards zero."""
    x = as_tensor(x)
    return where(x < 0, each.ceil(x), each.floor(x)) if is_float(x.dtype) else x


@operation
def nan_to_num(
    x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaN and infinities replaced, the latter by default with the largest floats.

    Args:
        nan: What replaces NaN.
        posinf: What replaces infinity.
        neginf: What replaces minus infinity.
    """
    x = as_tensor(x)
    if not is_float(x.dtype):
        return as_tensor(x)
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else _BFLOAT16_MAX
    result = where(x == math.inf, largest if posinf is None else posinf, x)
    result = where(x == -math.inf, -largest if neginf is None else neginf, result)
    return where(isnan(x), nan, result)


@operation
@fused
def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether |x1 - x2| <= atol + rtol * |x2|."""
    # In float32, neighbouring integers above 2 ** 24 would be equal.
    a, b = (widened(x) if is_float(x.dtype) else as_tensor(x, "float64") for x in promote(x1, x2))
    close = where(isfinite(b), abs(a - b) <= atol + rtol * abs(b), a == b)
    return each.logical_or(close, isnan(a) & isnan(b)) if equal_nan else close


@operation
@fused
def allclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds for every element, as one boolean."""
    return reductions.all(isclose(x1, x2, rtol, atol, equal_nan))
