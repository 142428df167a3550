"""`K.dropout`: what every backend's dropout shares."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite.backend import checks, dtypes
from keraslite.backend.contract import Shape, bits
from keraslite.backend.contract.sizes import as_size, stretches
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.seeds import Seed, by_row, draw_key
from keraslite.backend.tensor import HasValue, Tensor, as_float, as_tensor, primitive
from keraslite.backend.variables import Variable, commit
from keraslite.backend.watching import Watched


def _number(rate: Any) -> float:
    """`rate` as a float, or NaN, which is in no range, if it is not a number."""
    if isinstance(rate, HasValue | np.ndarray) and not rate.shape:
        rate = rate.item()
    real = isinstance(rate, numbers.Real) and not isinstance(rate, bool)
    return float(rate) if real else float("nan")


def _threshold_and_scale(rate: float) -> tuple[Tensor, Tensor]:
    """Computed on the host in float64, so that the share dropped is the same in any dtype."""
    threshold = min(round((1 - rate) * 2**32), bits.MASK_32)
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    return Tensor(np.array(threshold, np.uint32)), Tensor(np.array(scale))


def _level_error(level: Any) -> ValueError:
    return ValueError(f"The dropout level must satisfy 0 <= level < 1; received {level!r}.")


def _traced_threshold_and_scale(level: HasValue) -> tuple[Tensor, Tensor]:
    rate = as_tensor(level, "float64")
    checks.require((rate >= 0) & (rate < 1), lambda: _level_error(rate.item()))
    scaled = primitive("round", (1 - rate) * 2**32)
    threshold = primitive("minimum", scaled, as_tensor(bits.MASK_32, "float64"))
    return as_tensor(threshold, "uint32"), 1 / (1 - rate)


class DropRate(Watched):
    """A rate in [0, 1] that is an input of compiled steps, so changing it compiles nothing.

    Only a change to or from zero, where dropout is left out altogether, traces again.

    Args:
        rate: The share to drop at first.
        name: What error messages call the rate.
    """

    _keras_unwatched = frozenset({"_rate"})

    def __init__(self, rate: float, name: str = "rate") -> None:
        self.name = name
        self.threshold = Variable(np.uint32(0), trainable=False, name="threshold")
        self.scale = Variable(np.array(1.0), trainable=False, name="scale")
        self.set(rate)

    def set(self, rate: float) -> None:
        """Change the rate, from the next step on.

        Args:
            rate: The share to drop: a number from 0 to 1, not a Variable.
        """
        if isinstance(rate, Variable):
            raise ValueError(
                f"`{self.name}` must be a number, since a layer would not follow later changes to "
                f"a Variable. To change it in training, set the layer's `{self.name}`."
            )
        if not 0 <= _number(rate) <= 1:
            raise ValueError(f"`{self.name}` must be a number from 0 to 1; received {rate!r}.")
        self._rate = _number(rate)
        self.active = self._rate > 0
        commit(
            dict(zip((self.threshold, self.scale), _threshold_and_scale(self._rate), strict=True))
        )

    def __float__(self) -> float:
        return self._rate


def resolve_noise_shape(noise_shape: Sequence[Any] | None, shape: tuple[Any, ...]) -> Shape:
    """The shape of the mask, aligned with the last axes of `shape`; None takes the input's size."""
    if noise_shape is None:
        return shape
    sizes = tuple(noise_shape) if np.iterable(noise_shape) else None
    if sizes is not None and len(sizes) <= len(shape):
        pairs = list(zip(sizes, shape[len(shape) - len(sizes) :], strict=True))
        if all(None in (size, full) or stretches(size, full) for size, full in pairs):
            return tuple(full if size is None else as_size(size) for size, full in pairs)
    raise ValueError(
        f"noise_shape {noise_shape} does not fit an input of shape {shape}: "
        "each entry must be None, 1, or the input's size on that axis."
    )


def dropout(
    x: Any, level: Any, noise_shape: Sequence[Any] | None = None, seed: Seed = None
) -> Tensor:
    """Zero each element with probability `level`, and multiply the rest by 1 / (1 - level).

    It always drops; `in_train_phase` is what limits it to training. Floats keep their dtype.

    Args:
        x: A tensor or an array.
        level: The share to drop, from 0 to below 1: a number, a scalar tensor or a `DropRate`.
        noise_shape: The shape of the mask. Along an axis where it is 1, elements share their fate;
            None there stands for the size of `x`.
        seed: An integer gives the same mask each time; a `SeedGenerator`, or None, a new one.

    >>> sorted(set(dropout(np.ones(100, "float32"), 0.5, seed=1).tolist()))
    [0.0, 2.0]
    """
    if isinstance(level, DropRate):
        level._keras_watch()
        threshold, scale, is_zero = level.threshold.read(), level.scale.read(), not level.active
    elif isinstance(level, HasValue) and not level.shape:
        (threshold, scale), is_zero = _traced_threshold_and_scale(level), False
    elif 0 <= _number(level) < 1:
        (threshold, scale), is_zero = _threshold_and_scale(_number(level)), level == 0
    else:
        raise _level_error(level)
    x = as_tensor(x)
    mask_shape = resolve_noise_shape(noise_shape, x.shape)
    if is_zero:
        return Tensor(x.raw, x.backend)
    x = as_float(x)
    # Half precision would round the scale itself, and bias every output the same way.
    wide = as_tensor(x, dtypes.promote(x.dtype, dtypes.FLOAT32))
    scale = as_tensor(scale, wide.dtype)
    if (draw := by_row()) and (words := draw(seed, mask_shape)) is not None:
        kept = primitive("less", words, threshold)
        return as_tensor(OPERATIONS["where"](kept, wide * scale, 0), x.dtype)
    dropped = primitive("dropout", wide, draw_key(seed), threshold, scale, noise_shape=mask_shape)
    return as_tensor(dropped, x.dtype)
