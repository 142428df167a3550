"""Operations on each element. Operands broadcast, and are promoted to one dtype."""

import builtins
import math
from typing import Any

import numpy as np

from keraslite.backend import checks
from keraslite.backend.contract import DType, Spec, is_float
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.tensor import (
    HasValue,
    Tensor,
    as_float,
    as_tensor,
    filled,
    primitive,
    promote,
)
from keraslite.symbolic import KerasTensor, operation

_NUMBERS, _FLOATS = 1, 2
# Whole powers up to this are repeated products, which are faster and allow negative bases.
_LARGEST_UNROLLED_POWER = 8


def widened(x: Any) -> Tensor:
    """`x` in a dtype wide enough to add up: at least int32, or float32."""
    tensor = as_tensor(x)
    if tensor.dtype.itemsize >= 4:
        return tensor
    kind = tensor.dtype.kind
    return as_tensor(
        tensor, "float32" if is_float(tensor.dtype) else "uint32" if kind == "u" else "int32"
    )


@operation
def exp(x: Any) -> Tensor:
    """e ** x."""
    return primitive("exp", as_float(x))


@operation
def expm1(x: Any) -> Tensor:
    """e ** x - 1, accurate near 0."""
    return primitive("expm1", as_float(x))


@operation
def log(x: Any) -> Tensor:
    """The natural logarithm."""
    return primitive("log", as_float(x))


@operation
def log1p(x: Any) -> Tensor:
    """log(1 + x), accurate near 0."""
    return primitive("log1p", as_float(x))


@operation
def sqrt(x: Any) -> Tensor:
    """The square root."""
    return primitive("sqrt", as_float(x))


@operation
def sin(x: Any) -> Tensor:
    """The sine."""
    return primitive("sin", as_float(x))


@operation
def cos(x: Any) -> Tensor:
    """The cosine."""
    return primitive("cos", as_float(x))


@operation
def arccos(x: Any) -> Tensor:
    """The inverse cosine."""
    return primitive("arccos", as_float(x))


@operation
def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent."""
    return primitive("tanh", as_float(x))


@operation
def erf(x: Any) -> Tensor:
    """The error function."""
    return primitive("erf", as_float(x))


@operation
def floor(x: Any) -> Tensor:
    """The largest whole number not above `x`, as a float."""
    return primitive("floor", as_float(x))


@operation
def subtract(x1: Any, x2: Any) -> Tensor:
    """x1 - x2."""
    return primitive("subtract", *promote(x1, x2, at_least=_NUMBERS))


@operation
def divide(x1: Any, x2: Any) -> Tensor:
    """x1 / x2, as floats."""
    return primitive("divide", *promote(x1, x2, at_least=_FLOATS))


@operation
def maximum(x1: Any, x2: Any) -> Tensor:
    """The larger of each pair."""
    return primitive("maximum", *promote(x1, x2))


@operation
def minimum(x1: Any, x2: Any) -> Tensor:
    """The smaller of each pair."""
    return primitive("minimum", *promote(x1, x2))


def _integer_dtype(x: object) -> DType | None:
    """The dtype of a tensor or a NumPy array of integers, or None for anything else."""
    array = x.value if isinstance(x, HasValue) else x
    if isinstance(array, Tensor | np.ndarray | np.generic) and array.dtype.kind in "iu":
        return array.dtype
    return None


def _overshoot(number: object, dtype: DType | None) -> int:
    """1 for a Python integer above the range of an integer `dtype`, -1 below it, otherwise 0."""
    if type(number) is not int or dtype is None or 0 <= number < 128:
        return 0
    return (number > np.iinfo(dtype).max) - (number < np.iinfo(dtype).min)


def _compare(name: str, x1: Any, x2: Any) -> Tensor:
    """Compare the values themselves. The dtype of their sum could round them, or refuse one."""
    first, second = _integer_dtype(x1), _integer_dtype(x2)
    if first is None and second is None:
        return primitive(name, *promote(x1, x2))
    if first is not None and second is not None:
        common = np.promote_types(first, second)
        if common.kind != "f":
            return primitive(name, as_tensor(x1, common), as_tensor(x2, common))
        # No integer dtype holds both uint64 and negative numbers, but those differ as floats too.
        a, b = as_tensor(x1, first), as_tensor(x2, second)
        rough, exact = (
            primitive(name, as_tensor(a, dtype), as_tensor(b, dtype))
            for dtype in (common, "uint64")
        )
        return where((a if first.kind == "i" else b) < 0, rough, exact)
    if gap := _overshoot(x1, second) - _overshoot(x2, first):
        shape = np.shape(x1 if second is None else x2)
        return primitive(name, filled(Spec(shape, np.dtype("int32")), gap), as_tensor(0))
    other = x2 if second is None else x1
    other = as_tensor(other) if isinstance(other, HasValue | list | tuple) else other
    if isinstance(other, float) or (hasattr(other, "dtype") and is_float(other.dtype)):
        return primitive(name, as_tensor(x1, "float64"), as_tensor(x2, "float64"))
    return primitive(name, *promote(x1, x2))


@operation
def equal(x1: Any, x2: Any) -> Tensor:
    """x1 == x2."""
    return _compare("equal", x1, x2)


@operation
def not_equal(x1: Any, x2: Any) -> Tensor:
    """x1 != x2."""
    return _compare("not_equal", x1, x2)


@operation
def less(x1: Any, x2: Any) -> Tensor:
    """x1 < x2."""
    return _compare("less", x1, x2)


@operation
def less_equal(x1: Any, x2: Any) -> Tensor:
    """x1 <= x2."""
    return _compare("less_equal", x1, x2)


@operation
def greater(x1: Any, x2: Any) -> Tensor:
    """x1 > x2."""
    return less(x2, x1)


@operation
def greater_equal(x1: Any, x2: Any) -> Tensor:
    """x1 >= x2."""
    return less_equal(x2, x1)


def as_flags(x: Any) -> Any:
    """An operand of `&`, `|`, `^` or `~`, which work on truth values and not on bits."""
    if isinstance(x, KerasTensor):
        return x
    x = as_tensor(x)
    if x.dtype.kind != "b":
        message = "The operators &, |, ^ and ~ are logical: they take booleans, or 0 and 1."
        checks.require(logical_or(x == 0, x == 1), lambda: ValueError(message))
    return x


OPERATIONS["as_flags"] = as_flags


@operation
def logical_and(x1: Any, x2: Any) -> Tensor:
    """Whether both are non-zero."""
    return minimum(as_tensor(x1, "bool"), as_tensor(x2, "bool"))


@operation
def logical_or(x1: Any, x2: Any) -> Tensor:
    """Whether either is non-zero."""
    return maximum(as_tensor(x1, "bool"), as_tensor(x2, "bool"))


@operation
def logical_xor(x1: Any, x2: Any) -> Tensor:
    """Whether exactly one is non-zero."""
    return not_equal(as_tensor(x1, "bool"), as_tensor(x2, "bool"))


@operation
def logical_not(x: Any) -> Tensor:
    """Whether `x` is zero."""
    return equal(as_tensor(x, "bool"), False)


@operation
def add(x1: Any, x2: Any) -> Tensor:
    """x1 + x2. On booleans, or."""
    a, b = promote(x1, x2)
    return primitive("maximum" if a.dtype.kind == "b" else "add", a, b)


@operation
def multiply(x1: Any, x2: Any) -> Tensor:
    """x1 * x2. On booleans, and."""
    a, b = promote(x1, x2)
    return primitive("minimum" if a.dtype.kind == "b" else "multiply", a, b)


def _divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    a, b = promote(x1, x2, at_least=_NUMBERS)
    if not is_float(a.dtype):
        if not (b.is_constant and b.raw.all()):
            checks.require(b != 0, lambda: ZeroDivisionError("Integer division by zero."))
        quotient = primitive("floor_divide", a, b)
        return quotient, a - quotient * b
    wide_a, wide_b = widened(a), widened(b)
    remainder = primitive("fmod", wide_a, wide_b)
    # Taken from the exact remainder, the quotient cannot round up to the next whole number.
    quotient = (wide_a - remainder) / wide_b
    side = sign(wide_b)
    is_across = remainder * side < 0
    quotient = where(is_across, quotient - 1, quotient)
    quotient = where(quotient - floor(quotient) > 0.5, ceil(quotient), floor(quotient))
    # These keep the sign of a zero, and the infinite quotient by zero, as NumPy has them.
    plain = primitive("stop_gradient", wide_a / wide_b)
    quotient = where(b == 0, plain, where(quotient == 0, plain * 0, quotient))
    remainder = side * absolute(side * where(is_across, remainder + wide_b, remainder))
    return as_tensor(quotient, a.dtype), as_tensor(remainder, a.dtype)


@operation
def floor_divide(x1: Any, x2: Any) -> Tensor:
    """x1 / x2, rounded down."""
    return _divmod(x1, x2)[0]


@operation
def mod(x1: Any, x2: Any) -> Tensor:
    """The remainder of `floor_divide`, with the sign of `x2`."""
    return _divmod(x1, x2)[1]


@operation
def power(x1: Any, x2: Any) -> Tensor:
    """x1 ** x2."""
    base, exponent = promote(x1, x2, at_least=_NUMBERS)
    if isinstance(x2, int | float) and 1 <= x2 <= _LARGEST_UNROLLED_POWER and x2 == int(x2):
        return math.prod([base] * (int(x2) - 1), start=base)
    if is_float(base.dtype):
        return primitive("power", base, exponent)
    checks.require(exponent >= 0, lambda: ValueError("An integer has no negative integer power."))
    # One squaring for each bit of the exponent is exact, where floats would round above 2 ** 53.
    largest = exponent.raw.max(initial=1) if exponent.is_constant else np.iinfo(base.dtype).max
    result = as_tensor(1, base.dtype)
    for _ in range(int(largest).bit_length()):
        halved = exponent // 2
        result = where(exponent == halved * 2, result, result * base)
        base, exponent = base * base, halved
    return result


@operation
def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    """x1 / x2, but 0, with a finite gradient, where `x2` is 0."""
    a, b = promote(x1, x2, at_least=_FLOATS)
    usable = b != 0
    return where(usable, a / where(usable, b, 1), 0)


@operation
def negative(x: Any) -> Tensor:
    """-x."""
    return primitive("negative", *promote(x, at_least=_NUMBERS))


@operation
def absolute(x: Any) -> Tensor:
    """|x|."""
    x = as_tensor(x)
    return x if x.dtype.kind in "bu" else primitive("abs", x)


abs = OPERATIONS["abs"] = absolute
true_divide = OPERATIONS["true_divide"] = divide


@operation
def sign(x: Any) -> Tensor:
    """-1, 0 or 1."""
    return primitive("sign", *promote(x, at_least=_NUMBERS))


@operation
def ceil(x: Any) -> Tensor:
    """The smallest whole number not below `x`, as a float."""
    return negative(floor(negative(as_float(x))))


@operation
def round(x: Any, decimals: int = 0) -> Tensor:
    """Round to `decimals` places; halves go to the even neighbour.

    Args:
        decimals: The places to keep after the point. A negative number rounds to tens, hundreds...
    """
    x = as_tensor(x)
    if decimals >= 0 and not is_float(x.dtype):
        return as_tensor(x)
    if decimals == 0:
        return primitive("round", x)
    wide = as_tensor(x, "float32" if x.dtype == "float32" else "float64")
    factor = 10.0 ** builtins.abs(decimals)
    rounded = round(wide * factor) / factor if decimals > 0 else round(wide / factor) * factor
    return as_tensor(rounded, x.dtype)


@operation
def square(x: Any) -> Tensor:
    """x * x."""
    return power(x, 2)


@operation
def reciprocal(x: Any) -> Tensor:
    """1 / x."""
    return divide(1, x)


@operation
def rsqrt(x: Any) -> Tensor:
    """1 / sqrt(x)."""
    return reciprocal(sqrt(x))


@operation
def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    """`x` limited to the range from `x_min` to `x_max`. A limit of None is no limit.

    Args:
        x_min: The lower limit, which broadcasts with `x`.
        x_max: The upper limit, which wins where the two cross.
    """
    dtype = _integer_dtype(x)
    raised = as_tensor(x) if x_min is None or _overshoot(x_min, dtype) < 0 else maximum(x, x_min)
    is_open = x_max is None or _overshoot(x_max, _integer_dtype(raised)) > 0
    return raised if is_open else minimum(raised, x_max)


@operation
def isnan(x: Any) -> Tensor:
    """Whether `x` is NaN."""
    x = as_tensor(x)
    return not_equal(x, x)


def _as_any_float(x: Any) -> Tensor:
    """`x` as floats. Integers go to float32, where none is infinite, whatever floatx is."""
    return as_float(x) if _integer_dtype(x) is None else as_tensor(x, "float32")


@operation
def isinf(x: Any) -> Tensor:
    """Whether `x` is infinite."""
    return equal(absolute(_as_any_float(x)), math.inf)


@operation
def isfinite(x: Any) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    return less(absolute(_as_any_float(x)), math.inf)


@operation
def where(condition: Any, x1: Any = None, x2: Any = None) -> Tensor:
    """`x1` where `condition` holds, else `x2`. With neither, its indices, a row an axis.

    Args:
        condition: Where it is non-zero, `x1` is chosen. All three broadcast together.
        x1: The values where it holds.
        x2: The values elsewhere.
    """
    condition = as_tensor(condition, "bool")
    if x1 is None and x2 is None:
        return as_tensor(np.stack(condition.host().nonzero()))
    if x1 is None or x2 is None:
        raise ValueError("Give `where` both x1 and x2, or neither.")
    return primitive("where", condition, *promote(x1, x2))
