"""Activation functions. At a corner, each has the slope that it has in Keras on JAX.

Common arguments:
    axis: The axis or axes whose elements compete. None means all of them.
"""

import math
from typing import Any

from keraslite.backend.tensor import Tensor, as_float, as_tensor, primitive, promote
from keraslite.ops import elementwise, reductions
from keraslite.ops.axes import one_axis
from keraslite.ops.elementwise import erf, exp, expm1, log, log1p, multiply, negative, tanh, where
from keraslite.ops.shaping import split
from keraslite.symbolic import operation

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@operation
def relu(x: Any) -> Tensor:
    """max(x, 0)."""
    x = as_tensor(x)
    return x if x.dtype.kind in "bu" else primitive("relu", x)


@operation
def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x)). The result remembers `x`, so that a cross-entropy of it stays exact."""
    x = as_float(x)
    result = primitive("sigmoid", x)
    result.logits = ("sigmoid", None, Tensor(x.raw, x.backend))
    return result


@operation
def softplus(x: Any) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    x = as_float(x)
    # Both terms take the same side at 0, so every derivative is right there too.
    positive = x > 0
    return elementwise.add(where(positive, x, 0), log1p(exp(where(positive, -x, x))))


@operation
def log_sigmoid(x: Any) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return negative(softplus(negative(as_float(x))))


@operation
def silu(x: Any) -> Tensor:
    """x * sigmoid(x)."""
    x = as_float(x)
    return multiply(x, sigmoid(x))


@operation
def gelu(x: Any, approximate: bool = True) -> Tensor:
    """x * P(N(0, 1) <= x), or its approximation by tanh.

    Args:
        approximate: Whether to use the formula with tanh.
    """
    x = as_float(x)
    if approximate:
        return multiply(0.5 * x, 1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return multiply(0.5 * x, 1 + erf(x * math.sqrt(0.5)))


@operation
def relu6(x: Any) -> Tensor:
    """min(max(x, 0), 6)."""
    (x,) = promote(x, at_least=1)
    positive = relu(x)
    return where(positive >= 6, 6, positive)


@operation
def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    """x, times `negative_slope` below 0.

    Args:
        negative_slope: The slope below 0.
    """
    x = as_float(x)
    return where(x >= 0, x, x * negative_slope)


@operation
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    """x above 0, else alpha * (exp(x) - 1).

    Args:
        alpha: How far below 0 the result can go.
    """
    x = as_float(x)
    positive = x > 0
    return where(positive, x, alpha * expm1(where(positive, 0, x)))


@operation
def selu(x: Any) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return multiply(SELU_SCALE, elu(x, SELU_ALPHA))


@operation
def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """x above 0, else alpha * (exp(x / alpha) - 1).

    Args:
        alpha: How far below 0 the result can go. The slope at 0 stays 1.
    """
    x = as_float(x)
    positive = x > 0
    return where(positive, x, alpha * expm1(where(positive, 0, x) / alpha))


@operation
def softsign(x: Any) -> Tensor:
    """x / (1 + |x|)."""
    x = as_float(x)
    return elementwise.divide(x, 1 + abs(x))


@operation
def hard_tanh(x: Any) -> Tensor:
    """x, limited to the range from -1 to 1."""
    x = as_float(x)
    return where(x > 1, 1, where(x < -1, -1, x))


@operation
def hard_sigmoid(x: Any) -> Tensor:
    """x / 6 + 0.5, limited to the range from 0 to 1."""
    return elementwise.divide(relu6(as_float(x) + 3), 6)


@operation
def hard_silu(x: Any) -> Tensor:
    """x * hard_sigmoid(x)."""
    x = as_float(x)
    return multiply(x, hard_sigmoid(x))


@operation
def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second half.

    Args:
        axis: The axis to halve, whose size must be even.
    """
    values, gates = split(as_float(x), 2, axis)
    return multiply(values, sigmoid(gates))


def _below_peak(x: Tensor, axis: Any) -> Tensor:
    return elementwise.subtract(elementwise.widened(x), reductions.peak(x, axis))


@operation
def softmax(x: Any, axis: Any = -1) -> Tensor:
    """exp(x) / sum(exp(x)). The result remembers `x`, so that a cross-entropy of it stays exact."""
    x = as_float(x)
    weights = exp(_below_peak(x, axis))
    result = as_tensor(weights * (1 / reductions.sum(weights, axis, keepdims=True)), x.dtype)
    if isinstance(axis, int):
        result.logits = ("softmax", one_axis(axis, x.ndim), Tensor(x.raw, x.backend))
    return result


@operation
def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    """log(softmax(x)), without underflow."""
    x = as_float(x)
    shifted = _below_peak(x, axis)
    return as_tensor(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), x.dtype)


swish, hard_swish = silu, hard_silu
