"""Activation functions, which layers take by name or as themselves.

Common arguments:
    x: The values before the activation: a tensor or an array of any shape.
    alpha: How far below 0 the result goes for very negative inputs.
    negative_slope: The gradient on the negative side, where a plain ReLU is flat.
    axis: The axis, or axes, over which the probabilities sum to 1.
"""

from typing import Any

from keraslite import ops
from keraslite.hints import Tensors
from keraslite.serialization import lookup_functions

_get, serialize, deserialize = lookup_functions("activations")


def get(identifier: Any) -> Any:
    """The activation for a name or config. None is `linear`.

    Args:
        identifier: A name such as "relu", a config from `serialize`, a function, or None.
    """
    return linear if identifier is None else _get(identifier)


def linear(x: Any) -> Any:
    """x."""
    return x


def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensors:
    """x above `threshold`, capped at `max_value`; below, negative_slope * (x - threshold).

    Args:
        max_value: The largest result. None sets no limit.
        threshold: The input up to which the unit is off.

    >>> relu([-2.0, 1.0, 9.0], negative_slope=0.5, max_value=6).tolist()
    [-1.0, 1.0, 6.0]
    """
    if max_value is None and not threshold:
        return ops.leaky_relu(x, negative_slope) if negative_slope else ops.relu(x)
    result = ops.where(ops.less_equal(x, threshold), 0, x) if threshold else ops.relu(x)
    if max_value is not None:
        result = ops.where(result >= max_value, max_value, result)
    if negative_slope:
        result = result - negative_slope * ops.relu(ops.subtract(threshold, x))
    return result


def exponential(x: Any) -> Tensors:
    """e ** x."""
    return ops.exp(x)


def mish(x: Any) -> Tensors:
    """x * tanh(softplus(x))."""
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


def elu(x: Any, alpha: float = 1.0) -> Tensors:
    """x above 0, else alpha * (exp(x) - 1)."""
    return ops.elu(x, alpha)


def celu(x: Any, alpha: float = 1.0) -> Tensors:
    """x above 0, else alpha * (exp(x / alpha) - 1)."""
    return ops.celu(x, alpha)


def selu(x: Any) -> Tensors:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return ops.selu(x)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensors:
    """x, times `negative_slope` below 0."""
    return ops.leaky_relu(x, negative_slope)


def relu6(x: Any) -> Tensors:
    """min(max(x, 0), 6)."""
    return ops.relu6(x)


def gelu(x: Any, approximate: bool = False) -> Tensors:
    """x * P(N(0, 1) <= x), or its approximation by tanh.

    Args:
        approximate: Whether to use the formula with tanh in place of the exact one with erf.
    """
    return ops.gelu(x, approximate)


def glu(x: Any, axis: int = -1) -> Tensors:
    """The first half of `x` along `axis`, times the sigmoid of the second half.

    Args:
        axis: The axis that is cut into values and gates. Its size must be even.
    """
    return ops.glu(x, axis)


def sigmoid(x: Any) -> Tensors:
    """1 / (1 + exp(-x))."""
    return ops.sigmoid(x)


def hard_sigmoid(x: Any) -> Tensors:
    """x / 6 + 0.5, limited to the range from 0 to 1."""
    return ops.hard_sigmoid(x)


def log_sigmoid(x: Any) -> Tensors:
    """log(sigmoid(x)), without underflow."""
    return ops.log_sigmoid(x)


def silu(x: Any) -> Tensors:
    """x * sigmoid(x)."""
    return ops.silu(x)


def hard_silu(x: Any) -> Tensors:
    """x * hard_sigmoid(x)."""
    return ops.hard_silu(x)


def softmax(x: Any, axis: Any = -1) -> Tensors:
    """exp(x) / sum(exp(x)) along `axis`."""
    return ops.softmax(x, axis)


def log_softmax(x: Any, axis: Any = -1) -> Tensors:
    """log(softmax(x)), without underflow."""
    return ops.log_softmax(x, axis)


def softplus(x: Any) -> Tensors:
    """log(1 + exp(x))."""
    return ops.softplus(x)


def softsign(x: Any) -> Tensors:
    """x / (1 + |x|)."""
    return ops.softsign(x)


def tanh(x: Any) -> Tensors:
    """The hyperbolic tangent."""
    return ops.tanh(x)


def hard_tanh(x: Any) -> Tensors:
    """x, limited to the range from -1 to 1."""
    return ops.hard_tanh(x)


swish, hard_swish = silu, hard_silu
