"""Learning rates that are functions of the step, and run inside the compiled step.

Common arguments:
    initial_learning_rate: The rate at step 0.
    decay_steps: The number of steps that the decay, or one period of it, takes.
    decay_rate: The strength of the decay in one period.
    staircase: Whether the rate changes only at the end of each period.
    alpha: The last rate, as a share of the highest.
    name: The schedule's name in its config.
    step: The number of steps so far, as an integer or an integer tensor.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.serialization import Configurable, lookup_functions

get, serialize, deserialize = lookup_functions("optimizers.schedules")


class LearningRateSchedule(Configurable):
    """Subclasses implement `__call__(step)` with `ops`. The step is an integer tensor, from 0."""

    def __init__(self) -> None:
        pass

    def __call__(self, step: Any) -> Any:
        """The rate at this step."""
        return as_tensor(self._rate(as_tensor(step, "float64")), float)

    def _rate(self, step: Tensor) -> Any:
        """The rate in float64."""
        raise NotImplementedError(f"{type(self).__name__} must implement __call__(step).")


def rate_at(source: Callable[..., Any], step: Tensor) -> Tensor:
    """The value of a schedule, or of a function of no arguments, with no precision lost.

    Args:
        source: The schedule or the function.
    """
    if not isinstance(source, LearningRateSchedule):
        return as_tensor(source(), "float64")
    if type(source).__call__ is LearningRateSchedule.__call__:
        return as_tensor(source._rate(as_tensor(step, "float64")))
    return as_tensor(source(step), "float64")


def _positive(name: str, value: Any) -> Any:
    if not arguments.number(name, value) > 0:
        raise ValueError(f"`{name}` must be above 0; received {value!r}.")
    return value


def _half_cosine(progress: Tensor) -> Tensor:
    """From 1 down to 0, as `progress` goes from 0 to 1."""
    return ops.multiply(0.5, 1 + ops.cos(math.pi * progress))


class _PeriodicDecay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool,
        name: str,
    ) -> None:
        self.initial_learning_rate, self.decay_rate = initial_learning_rate, decay_rate
        self.decay_steps = _positive("decay_steps", decay_steps)
        self.staircase, self.name = staircase, name

    def _periods(self, step: Tensor) -> Tensor:
        return (ops.floor_divide if self.staircase else ops.divide)(step, self.decay_steps)


class ExponentialDecay(_PeriodicDecay):
    """`initial * decay_rate ** (step / decay_steps)`; with `staircase`, in whole periods.

    >>> float(ExponentialDecay(1.0, decay_steps=100, decay_rate=0.5)(200))
    0.25
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str = "ExponentialDecay",
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def _rate(self, step: Tensor) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_PeriodicDecay):
    """`initial / (1 + decay_rate * step / decay_steps)`; with `staircase`, in whole periods."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str = "InverseTimeDecay",
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def _rate(self, step: Tensor) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after them all.

    Args:
        boundaries: The last step of each piece but the final one, in rising order.
        values: The rate of each piece: one more than there are boundaries.
    """

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        if len(values) != len(boundaries) + 1:
            raise ValueError(
                f"{len(boundaries)} `boundaries` need one more of `values`, not {len(values)}."
            )
        if any(first > second for first, second in itertools.pairwise(boundaries)):
            raise ValueError(f"`boundaries` must increase; received {boundaries}.")
        self.boundaries, self.values, self.name = list(boundaries), list(values), name

    def _rate(self, step: Tensor) -> Any:
        rate = ops.full_like(step, self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = ops.where(step > boundary, value, rate)
        return rate


class PolynomialDecay(LearningRateSchedule):
    """From the initial rate to the end rate as `(1 - step / decay_steps) ** power`.

    It then stays there or, with `cycle`, aims at the next multiple of `decay_steps`.

    Args:
        end_learning_rate: The rate after `decay_steps`.
        power: The exponent; 1 gives a straight line.
        cycle: Whether to rise again and decay anew after each `decay_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.initial_learning_rate = initial_learning_rate
        self.decay_steps = _positive("decay_steps", decay_steps)
        self.end_learning_rate = end_learning_rate
        self.power, self.cycle, self.name = power, cycle, name

    def _rate(self, step: Tensor) -> Any:
        cycles = ops.maximum(ops.ceil(step / self.decay_steps), 1) if self.cycle else 1
        remaining = ops.maximum(1 - step / (cycles * self.decay_steps), 0)
        span = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + span * remaining**self.power


class CosineDecay(LearningRateSchedule):
    """Half a cosine over `decay_steps`, from the peak rate down to `alpha` times it.

    With a `warmup_target`, a line first leads from the initial rate to that peak in `warmup_steps`.

    Args:
        warmup_target: The peak rate. With None there is no warm-up, and the peak is the initial
            rate.
        warmup_steps: The length of the warm-up, which comes before `decay_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        if warmup_steps and warmup_target is None:
            warnings.warn("`warmup_steps` has no effect without a `warmup_target`.", stacklevel=2)
        self.initial_learning_rate = initial_learning_rate
        self.decay_steps = _positive("decay_steps", decay_steps)
        self.alpha, self.name = alpha, name
        self.warmup_target, self.warmup_steps = warmup_target, warmup_steps

    def _rate(self, step: Tensor) -> Any:
        start, target = self.initial_learning_rate, self.warmup_target
        peak, warmup = (start, 0) if target is None else (target, self.warmup_steps)
        progress = ops.minimum((step - warmup) / self.decay_steps, 1)
        rate = peak * (self.alpha + (1 - self.alpha) * _half_cosine(progress))
        if not warmup:
            return rate
        return ops.where(step < warmup, start + (peak - start) * step / warmup, rate)


class CosineDecayRestarts(LearningRateSchedule):
    """Half cosines in turn, each `t_mul` times as long and `m_mul` times as high as the last.

    Loshchilov and Hutter, 2017. Each ends at `alpha` times the initial rate.

    Args:
        first_decay_steps: The length of the first half cosine.
        t_mul: The length of each, over that of the one before.
        m_mul: The height of each, over that of the one before.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: int,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.initial_learning_rate = initial_learning_rate
        self.first_decay_steps = _positive("first_decay_steps", first_decay_steps)
        self.t_mul, self.m_mul, self.alpha, self.name = (
            _positive("t_mul", t_mul),
            m_mul,
            alpha,
            name,
        )

    def _rate(self, step: Tensor) -> Any:
        elapsed, growth = step / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts = ops.floor(elapsed)
            progress = elapsed - restarts
        else:
            # The margin keeps rounding from putting a restart one step late.
            restarts = ops.floor(ops.log1p(elapsed * (growth - 1)) / math.log(growth) + 1e-12)
            length = growth**restarts
            progress = (elapsed - (length - 1) / (growth - 1)) / length
        height = self.m_mul**restarts * _half_cosine(progress)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * height)
