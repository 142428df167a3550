"""Optimizers that divide each element's step by the size of its past gradients."""

from typing import Any

from keraslite import initializers, ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.rules import decay, with_shared_arguments


class RMSprop(Optimizer):
    """`w -= rate * g / sqrt(v + epsilon)`, where `v` is the `rho` mean of `g ** 2`.

    With `centered`, `v` is the variance of `g`. With `momentum`, steps pile up as in SGD.

    Args:
        momentum: The share of the last step that is added to the next.
        centered: Whether to subtract the squared mean of `g` from `v`.
    """

    _keras_checks = Optimizer._keras_checks | {
        "rho": settings.fraction,
        "momentum": settings.fraction,
        "epsilon": settings.non_negative,
        "centered": settings.flag,
    }

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho, self.momentum, self.epsilon, self.centered = rho, momentum, epsilon, centered

    def _slot_groups(self) -> list[list[str]]:
        wanted = {"velocity": True, "momentum": self.momentum, "average_gradient": self.centered}
        return super()._slot_groups() + [[name] for name in wanted if wanted[name]]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (rate,) = self._scalars(learning_rate, variable)
        square = decay(self._slot(variable, "velocity"), gradient * gradient, self.rho)
        if self.centered:
            mean = decay(self._slot(variable, "average_gradient"), gradient, self.rho)
            # For a steady gradient, rounding can take the variance below zero.
            square = ops.relu(square - mean * mean)
        step = gradient * rate / ops.sqrt(square + self.epsilon)
        if self.momentum:
            slot = self._slot(variable, "momentum")
            step = slot.assign(slot * self.momentum + step)
        variable.assign_sub(step)


class Adagrad(Optimizer):
    """`w -= rate * g / sqrt(s + epsilon)`, where `s` is the sum of all `g ** 2` so far.

    Args:
        initial_accumulator_value: The first value of `s`.
    """

    _keras_checks = Optimizer._keras_checks | {
        "initial_accumulator_value": settings.non_negative,
        "epsilon": settings.non_negative,
    }

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.initial_accumulator_value, self.epsilon = initial_accumulator_value, epsilon

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "initial_accumulator_value" and self.built and value != getattr(self, name):
            raise ValueError(f"`{name}` cannot change once the optimizer has its accumulators.")
        super().__setattr__(name, value)

    def _slot_groups(self) -> list[list[str]]:
        return [*super()._slot_groups(), ["accumulator"]]

    def _slot_initializer(self, name: str, variable: Variable) -> Any:
        if name == "accumulator":
            return initializers.Constant(self.initial_accumulator_value)
        return super()._slot_initializer(name, variable)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (rate,) = self._scalars(learning_rate, variable)
        total = self._slot(variable, "accumulator").assign_add(gradient * gradient)
        variable.assign_sub(gradient * rate / ops.sqrt(total + self.epsilon))


class Adadelta(Optimizer):
    """`w -= rate * d`, where `d = g * rms(past d) / rms(g)`. Zeiler's own rate is 1."""

    _keras_checks = Optimizer._keras_checks | {
        "rho": settings.fraction,
        "epsilon": settings.non_negative,
    }

    @with_shared_arguments
    def __init__(
        self, learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _slot_groups(self) -> list[list[str]]:
        return [*super()._slot_groups(), ["accumulated_grad", "accumulated_delta_var"]]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (rate,) = self._scalars(learning_rate, variable)
        square = decay(self._slot(variable, "accumulated_grad"), gradient * gradient, self.rho)
        past = self._slot(variable, "accumulated_delta_var")
        step = gradient * ops.sqrt((past + self.epsilon) / (square + self.epsilon))
        decay(past, step * step, self.rho)
        variable.assign_sub(step * rate)
