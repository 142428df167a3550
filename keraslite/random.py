"""Random tensors, made from the contract's random bits, so a seed means the same on every backend.

An integer `seed` gives the same draw each time. A `SeedGenerator`, or None, gives a new one at
each call, inside compiled functions too. Uniform values, integers and shuffles are identical
across backends, as are binomial counts. Normal, gamma and beta values are equal to rounding. The
parameters of a distribution are numbers, or tensors that broadcast to `shape`.

Common arguments:
    shape: The shape of the result.
    dtype: A float dtype, by default floatx.
    seed: An integer, which always gives the same draw; a `SeedGenerator`, which advances; or None
        for the global generator, which `set_random_seed` restarts.
    minval: The lowest value.
    maxval: The limit that all values stay below.
    mean: The centre of the normal distribution.
    stddev: Its standard deviation, before any truncation.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import arguments, ops
from keraslite.backend import checks, dropping, dtypes
from keraslite.backend.contract import DType, Shape, is_float, shapes
from keraslite.backend.contract.sizes import none_negative
from keraslite.backend.seeds import Seed, SeedGenerator, by_row, random_bits
from keraslite.backend.tensor import Tensor, as_float, as_tensor, primitive
from keraslite.ops import rejection
from keraslite.ops.axes import one_axis, sizes
from keraslite.ops.fusing import fused
from keraslite.ops.shaping import gather, narrow

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "dropout",
    "gamma",
    "normal",
    "randint",
    "shuffle",
    "truncated_normal",
    "uniform",
]

_FLOAT64 = np.dtype("float64")


def _shape(shape: Any) -> Shape:
    if not none_negative(result := sizes(shape)):
        raise ValueError(f"`shape` must hold integers of at least 0; received {shape}.")
    return result


def _float_dtypes(dtype: Any) -> tuple[DType, DType]:
    """The dtype of the result, and the one to compute in."""
    result = dtypes.as_dtype(dtype)
    if not is_float(result):
        raise ValueError(f"This draw needs a float `dtype`, not {result}. See random.randint.")
    return result, dtypes.promote(result, dtypes.FLOAT32)


def _parameters(shape: Shape, dtype: Any, **given: Any) -> list[Tensor]:
    tensors = [as_tensor(value, dtype) for value in given.values()]
    for name, tensor in zip(given, tensors, strict=True):
        if not shapes.broadcasts_to(tensor.shape, shape):
            raise ValueError(f"`{name}` has shape {tensor.shape}, which does not fit {shape}.")
    return tensors


def _require(holds: Any, message: str) -> None:
    """A check that costs compiled code nothing where the parameters are Python numbers."""
    if not isinstance(holds, bool | np.bool_):
        checks.require(as_tensor(holds), lambda: ValueError(message))
    elif not holds:
        raise ValueError(message)


def _unit(shape: Shape, dtype: DType, seed: Seed) -> Tensor:
    """Uniform in [0, 1), from as many bits as `dtype` holds exactly, so that nothing rounds."""
    words = random_bits(shape, seed)
    if dtype == _FLOAT64:
        return ops.multiply(as_tensor(words, dtype), 2.0**-32)
    top = primitive("floor_divide", words, as_tensor(2**8, words.dtype))
    return ops.multiply(as_tensor(top, dtype), 2.0**-24)


def _long_words(words: Tensor) -> Tensor:
    """64 random bits for each pair of words along the first axis."""
    upper, lower = ops.unstack(as_tensor(words, "uint64"))
    return ops.add(upper * 2**32, lower)


def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Uniform floats from `minval` up to but excluding `maxval`.

    >>> uniform((2, 3), seed=1).shape
    (2, 3)
    """
    shape, (dtype, wide) = _shape(shape), _float_dtypes(dtype)
    low, high = _parameters(shape, wide, minval=minval, maxval=maxval)
    plain = np.isscalar(minval) and np.isscalar(maxval)
    _require(minval <= maxval if plain else low <= high, "`minval` must not exceed `maxval`.")
    span = high - low
    # The minimum keeps a compiler from fusing the product and the sum, which would round otherwise.
    values = as_tensor(low + ops.minimum(_unit(shape, wide, seed) * span, span), dtype)
    return ops.where(values < as_tensor(high, dtype), values, as_tensor(low, dtype))


def _scaled(standard: Tensor, mean: Any, stddev: Any, dtype: DType) -> Tensor:
    center, spread = _parameters(standard.shape, standard.dtype, mean=mean, stddev=stddev)
    return as_tensor(standard * spread + center, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Normal floats, by the Box-Muller transform. Gradients flow to `mean` and `stddev`."""
    shape, (dtype, wide) = _shape(shape), _float_dtypes(dtype)
    if by_row():  # A pair of values may not span two rows, since each row draws for itself.
        first, second = ops.unstack(_unit((2, *shape), wide, seed))
        standard = ops.sqrt(-2 * ops.log(1 - first)) * ops.cos(2 * math.pi * second)
        return _scaled(standard, mean, stddev, dtype)
    count = math.prod(shape)
    first, second = ops.unstack(_unit((2, (count + 1) // 2), wide, seed))
    radius, angle = ops.sqrt(-2 * ops.log(1 - first)), 2 * math.pi * second
    standard = ops.concatenate([radius * ops.cos(angle), radius * ops.sin(angle)])
    return _scaled(ops.reshape(narrow(standard, 0, 0, count), shape), mean, stddev, dtype)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Normal floats that lie within two `stddev` of the mean."""
    shape, (dtype, wide) = _shape(shape), _float_dtypes(dtype)
    target = (2 * _unit(shape, wide, seed) - 1) * math.erf(math.sqrt(2))
    # Solve erf(z) = target: Polya's approximation is within 0.04, and Newton's method finishes.
    z = ops.sign(target) * ops.sqrt(-math.pi / 4 * ops.log1p(-target * target))
    for _ in range(3):
        z -= (ops.erf(z) - target) * (math.sqrt(math.pi) / 2) * ops.exp(z * z)
    return _scaled(ops.clip(z * math.sqrt(2), -2, 2), mean, stddev, dtype)


def _integer_dtype(dtype: Any) -> DType:
    result = dtypes.as_dtype(int if dtype is None else dtype)
    if result.kind not in "iu":
        raise ValueError(f"This draw needs an integer `dtype`, not {result}.")
    return result


def randint(
    shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """Uniform integers from `minval` up to but excluding `maxval`.

    Args:
        dtype: An integer dtype that holds them.
    """
    shape, dtype = _shape(shape), _integer_dtype(dtype)
    low, high = _parameters(shape, "int64", minval=minval, maxval=maxval)
    plain = np.isscalar(minval) and np.isscalar(maxval)
    first, last = (int(minval), int(maxval) - 1) if plain else (low, high - 1)
    limits = np.iinfo(dtype)
    _require(
        (first <= last) & (first >= limits.min) & (last <= min(limits.max, 2**63 - 1)),
        f"`minval` must be less than `maxval`, and the integers between them must fit {dtype}.",
    )
    # From 64 bits, the remainder's bias is too small to see for any 32-bit range.
    words, span = _long_words(random_bits((2, *shape), seed)), as_tensor(high - low, "uint64")
    remainder = words - primitive("floor_divide", words, span) * span
    return as_tensor(low + as_tensor(remainder, "int64"), dtype)


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Seed = None) -> Tensor:
    """Classes drawn with replacement, of shape (batch, num_samples).

    Args:
        logits: Shape (batch, classes): log-probabilities, which need not be normalized.
        num_samples: How many classes to draw for each row.
        dtype: An integer dtype for the classes.
    """
    logits, dtype = as_float(logits), _integer_dtype(dtype)
    if logits.ndim != 2:
        raise ValueError(f"`logits` must have shape (batch, classes); received {logits.shape}.")
    # In float64, so that rounding neither picks an impossible class nor differs between backends.
    cumulative = ops.cumsum(ops.softmax(as_tensor(ops.stop_gradient(logits), _FLOAT64)), axis=1)
    _require(ops.isfinite(cumulative[:, -1]), "A row of `logits` holds NaN, +inf or only -inf.")
    count = arguments.integer("num_samples", num_samples, minimum=0)
    draws = _unit((logits.shape[0], count, 1), _FLOAT64, seed)
    return as_tensor(ops.sum(cumulative[:, None, :-1] <= draws, axis=-1), dtype)


def _log_gamma(name: str, alpha: Tensor, words: Tensor) -> Tensor:
    _require((alpha > 0) & (alpha < math.inf), f"`{name}` must be positive and finite.")
    return rejection.log_gamma(ops.broadcast_to(alpha, words.shape[1:]), _long_words(words))


@fused
def _gamma(alpha: Tensor, words: Tensor, dtype: DType) -> Tensor:
    return as_tensor(ops.exp(_log_gamma("alpha", alpha, words)), dtype)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Seed = None) -> Tensor:
    """Gamma floats with a scale of 1. Gradients flow to `alpha`.

    Args:
        alpha: The positive shape parameter, which is also the mean and the variance.
    """
    shape, (dtype, _) = _shape(shape), _float_dtypes(dtype)
    (alpha,) = _parameters(shape, _FLOAT64, alpha=alpha)
    return _gamma(alpha, random_bits((2, *shape), seed), dtype)


@fused
def _beta(alpha: Tensor, beta: Tensor, words: Tensor, dtype: DType) -> Tensor:
    log_odds = _log_gamma("alpha", alpha, words[:2]) - _log_gamma("beta", beta, words[2:])
    return as_tensor(primitive("sigmoid", log_odds), dtype)


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Seed = None) -> Tensor:
    """Beta floats from 0 to 1, with the mean `alpha / (alpha + beta)`. Gradients flow to both.

    Args:
        alpha: The positive concentration that draws values towards 1.
        beta: The positive concentration that draws values towards 0.
    """
    shape, (dtype, _) = _shape(shape), _float_dtypes(dtype)
    a, b = _parameters(shape, _FLOAT64, alpha=alpha, beta=beta)
    return _beta(a, b, random_bits((4, *shape), seed), dtype)


@fused
def _binomial(n: Tensor, p: Tensor, words: Tensor, dtype: DType) -> Tensor:
    _require((n >= 0) & (n < math.inf), "`counts` must be finite and not negative.")
    _require((p >= 0) & (p <= 1), "`probabilities` must be from 0 to 1.")
    return as_tensor(rejection.binomial(n, p, _long_words(words)), dtype)


def binomial(
    shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """How many of `counts` independent trials succeed.

    Args:
        counts: The number of trials, which is rounded down.
        probabilities: The chance that one trial succeeds.
        dtype: A float or integer dtype, by default floatx.
    """
    shape, dtype = _shape(shape), dtypes.as_dtype(dtype)
    n, p = _parameters(shape, _FLOAT64, counts=counts, probabilities=probabilities)
    return _binomial(n, p, random_bits((2, *shape), seed), dtype)


def shuffle(x: Any, axis: int = 0, seed: Seed = None) -> Tensor:
    """The slices of `x` along `axis`, in random order.

    Args:
        x: The tensor to shuffle.
        axis: The axis whose order changes.
    """
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    return gather(x, ops.argsort(random_bits((x.shape[axis],), seed)), axis)


def dropout(
    inputs: Any, rate: float, noise_shape: Sequence[Any] | None = None, seed: Seed = None
) -> Tensor:
    """`K.dropout`, which here also takes a rate of 1, and then gives zeros.

    Args:
        inputs: The tensor whose elements are dropped. The rest are divided by `1 - rate`.
        rate: The chance that an element is dropped.
        noise_shape: The shape of the mask, which broadcasts. None in it is the input's size.
    """
    if isinstance(rate, int | float) and not isinstance(rate, bool) and rate == 1:
        return ops.zeros_like(inputs)
    return dropping.dropout(inputs, rate, noise_shape, seed)
