"""Adafactor."""

from collections.abc import Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.rules import with_shared_arguments


def _root_mean_square(x: Tensor) -> Tensor:
    return ops.sqrt(ops.mean(x * x))


class Adafactor(Optimizer):
    """`w -= rate * rms(w) * g / sqrt(v)`, where a matrix's `v` is the product of two vectors.

    Those are the running means of `g ** 2` along its rows and its columns. The rate is at most
    `1 / sqrt(step)`. Shazeer and Stern, 2018.

    Args:
        beta_2_decay: At each step, the means keep the share `1 - step ** beta_2_decay`.
        epsilon_1: Added to each squared gradient.
        epsilon_2: The least `rms(w)` by which a step is scaled, so that zeros can move.
        clip_threshold: The largest root mean square of `g / sqrt(v)`.
        relative_step: Changes nothing: as in Keras, the rate has that limit in any case.
    """

    _keras_checks = Optimizer._keras_checks | {
        "beta_2_decay": lambda name, value: arguments.number(name, value, high=0),
        "epsilon_1": settings.non_negative,
        "epsilon_2": settings.non_negative,
        "clip_threshold": settings.positive,
        "relative_step": settings.flag,
    }

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 1e-3,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_2_decay, self.epsilon_1, self.epsilon_2 = beta_2_decay, epsilon_1, epsilon_2
        self.clip_threshold, self.relative_step = clip_threshold, relative_step

    def build(self, var_list: Sequence[Variable]) -> None:
        super().build(var_list)
        for variable in var_list:
            shape = variable.shape
            for name, kept in (("rows", shape[:-1]), ("columns", shape[:-2] + shape[-1:])):
                # For a vector, Keras's files hold two unused integers here.
                form = (kept, variable.dtype) if len(shape) > 1 else ((), "int32")
                self._add_slot_for(variable, name, "zeros", *form)
            self.add_variable_from_reference(variable, "velocity")

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        return [ops.minimum(rate, ops.rsqrt(step)), step**self.beta_2_decay]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        rate, share = self._scalars(learning_rate, variable)

        def follow(name: str, value: Tensor) -> Tensor:
            slot = self._slot(variable, name)
            return slot.assign(slot.read() * (1 - share) + (value + self.epsilon_1) * share)

        square = gradient * gradient
        if variable.ndim > 1:
            rows = follow("rows", ops.mean(square, -1))[..., None]
            usual = ops.mean(rows, -2, keepdims=True)
            columns = follow("columns", ops.mean(square, -2))[..., None, :]
            self._slot(variable, "velocity").assign(rows / usual * columns)
            # Apart, the factors take few square roots, and no product or quotient can underflow.
            direction = gradient * (ops.rsqrt(rows) * ops.sqrt(usual)) * ops.rsqrt(columns)
        else:
            direction = gradient * ops.rsqrt(follow("velocity", square))
        size = rate * ops.maximum(_root_mean_square(variable.read()), self.epsilon_2)
        excess = ops.maximum(_root_mean_square(direction) / self.clip_threshold, 1)
        variable.assign_sub(direction * (size / excess))
