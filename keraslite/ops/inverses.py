"""The inverses of the trigonometric, hyperbolic and error functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keraslite.backend.contract import shapes
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.ops.elementwise import divide_no_nan, exp, log, log1p, maximum, sqrt, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.routines import routine, with_rule
from keraslite.ops.shaping import broadcast_to
from keraslite.symbolic import operation

# Above this, 1 is lost beside a square even in float64, and the square may overflow.
_LARGE = 2.0**28
# erfinv(x) = x * r * P(1 / r - middle), where r * r = 9 - log(1 - x * x). For each dtype, `middle`
# and a Chebyshev fit of P over all of its values, with the highest power first.
_ERFINV_SHIFT = 9
# fmt: off
_ERFINV = {
    "float32": (0.265625, (
        1.18717905e+12, 4.95324497e+11, -1.57628301e+10, -1.2740781e+10, -171197617, 159458465,
        7372803.7, -1262262.91, -121394.529, 4852.55463, 1376.15172, 68.3305058, -10.4739832,
        -3.87015586, 0.562213584,
    )),
    "float64": (0.234375, (
        -2.0462459869730096e+34, 4.8683589092718443e+33, 1.3272263656831772e+33,
        -3.6394092219066171e+32, -4.1331907545740808e+31, 1.2676838870987931e+31,
        8.7912004160009784e+29, -2.7041611491598339e+29, -1.5477518126228686e+28,
        3.8425538419117652e+27, 2.3916002701208645e+26, -3.5488282049142901e+25,
        -2.9822957728421184e+24, 1.5484257710935033e+23, 2.4604021220237526e+22,
        9.0886279284091755e+20, -4.5986681292578497e+19, -1.8350479797048746e+19,
        -1.8657261334574423e+18, 36880009259556904, 23532881608715240, 1971047751152104.2,
        -18560165264.002277, -22776653369454.555, -3334267320043.0005, -83469542343.864166,
        40263790067.452682, 5087234984.2995405, -32041452.327544838, -59327169.362279758,
        -4861658.407269869, 119863.11877416614, 55097.849623918402, 4988.5133212613709,
        153.29230743407894, -25.27565116340563, -11.207679793458167, -3.1471917765503243,
        0.6719359803862196,
    )),
}
# fmt: on


def _wide(function: Callable[[Tensor], Tensor], x: Any) -> Tensor:
    """`function` of `x`, computed in at least float32."""
    x = as_float(x)
    return as_tensor(function(widened(x)), x.dtype)


def _angle_rule(gradient: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    # In units of the longer side, so that the squares neither overflow nor vanish.
    longer = maximum(abs(y), abs(x))
    y, x = divide_no_nan(y, longer), divide_no_nan(x, longer)
    factor = divide_no_nan(gradient, (x * x + y * y) * longer)
    return factor * x, -factor * y


def _angle(y: Tensor, x: Any) -> Tensor:
    shape = shapes.broadcast(y.shape, (x := as_tensor(x, y.dtype)).shape)
    return routine("arctan2", _angle_rule, broadcast_to(y, shape), broadcast_to(x, shape))


def _with_slope(
    function: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor], x: Any
) -> Tensor:
    """An elementwise `function`, whose formula would give a less exact gradient than `slope`."""
    return _wide(lambda x: with_rule(function, lambda gradient, x: gradient * slope(x), x), x)


@operation
@fused
def arctan2(x1: Any, x2: Any) -> Tensor:
    """The angle of the point (x2, x1), from -pi to pi. At the origin its gradient is 0.

    Args:
        x1: The point's height, y.
        x2: Its x. The two broadcast together.
    """
    y, x = promote(x1, x2, at_least=2)
    return as_tensor(_angle(widened(y), x), y.dtype)


@operation
@fused
def arctan(x: Any) -> Tensor:
    """The inverse tangent."""
    return _with_slope(lambda x: _angle(x, 1), lambda x: 1 / (1 + x * x), x)


@operation
@fused
def arcsin(x: Any) -> Tensor:
    """The inverse sine."""

    def cosine(x: Tensor) -> Tensor:
        return sqrt((1 - x) * (1 + x))

    return _with_slope(lambda x: _angle(x, cosine(x)), lambda x: 1 / cosine(x), x)


def _odd(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The odd function that is `function` for positive numbers, where that loses no digits."""
    side = as_tensor(where(x < 0, -1, 1), x.dtype)
    mirrored: Tensor = side * function(side * x)
    return mirrored


def _log_of_sum(x: Tensor, excess: Callable[[Tensor], Tensor]) -> Tensor:
    """log(1 + excess(x)), where that sum tends to `2 * x`."""
    is_large = x > _LARGE
    # One logarithm serves both cases.
    logarithm = log1p(where(is_large, x, excess(where(is_large, 2, x))))
    return where(is_large, logarithm + math.log(2), logarithm)


@operation
@fused
def arcsinh(x: Any) -> Tensor:
    """The inverse hyperbolic sine."""

    def positive(x: Tensor) -> Tensor:
        return _log_of_sum(x, lambda x: x + x * x / (1 + sqrt(1 + x * x)))

    return _wide(lambda x: _odd(positive, x), x)


@operation
@fused
def arccosh(x: Any) -> Tensor:
    """The inverse hyperbolic cosine. It is NaN below 1."""
    return _wide(lambda x: _log_of_sum(x, lambda x: x - 1 + sqrt(x - 1) * sqrt(x + 1)), x)


@operation
@fused
def arctanh(x: Any) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _wide(lambda x: _odd(lambda x: log1p(2 * x / (1 - x)) / 2, x), x)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """By Horner's rule, with the highest power first."""
    total: Tensor = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _erfinv(x: Tensor) -> Tensor:
    middle, coefficients = _ERFINV[x.dtype.name]
    root = sqrt(_ERFINV_SHIFT - log((1 - x) * (1 + x)))
    ratio = root * _polynomial(coefficients, 1 / root - middle)
    return x * where(abs(x) == 1, math.inf, ratio)


@operation
@fused
def erfinv(x: Any) -> Tensor:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond."""
    return _with_slope(_erfinv, lambda x: math.sqrt(math.pi) / 2 * exp(erfinv(x) ** 2), x)
