"""Optimizers with one step size for all elements."""

from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.rules import decay, with_shared_arguments


class SGD(Optimizer):
    """Gradient descent: `v = momentum * v - rate * g`, then `w += v`.

    With `nesterov`, `w += momentum * v - rate * g`.

    Args:
        momentum: The share of the velocity that each step keeps.
        nesterov: Whether to look ahead along the velocity.

    >>> w = keraslite.Variable(1.0)
    >>> SGD(0.25).apply([2.0], [w])
    >>> float(w)
    0.5
    """

    _keras_checks = Optimizer._keras_checks | {
        "momentum": settings.fraction,
        "nesterov": settings.flag,
    }

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum, self.nesterov = momentum, nesterov

    def _slot_groups(self) -> list[list[str]]:
        return super()._slot_groups() + ([["momentum"]] if self.momentum else [])

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (rate,) = self._scalars(learning_rate, variable)
        descent = gradient * rate
        if not self.momentum:
            variable.assign_sub(descent)
            return
        slot = self._slot(variable, "momentum")
        velocity = slot.assign(slot * self.momentum - descent)
        variable.assign_add(velocity * self.momentum - descent if self.nesterov else velocity)


class Lion(Optimizer):
    """`w -= rate * sign(beta_1 * m + (1 - beta_1) * g)`; `m` is the `beta_2` mean of `g`.

    Chen et al., 2023. Its rate is usually a tenth to a third of Adam's.

    Args:
        beta_1: The weight of the mean, against the new gradient, in the direction of a step.
        beta_2: The share of the mean of gradients that each step keeps.
    """

    _keras_checks = Optimizer._keras_checks | {
        "beta_1": settings.fraction,
        "beta_2": settings.fraction,
    }

    @with_shared_arguments
    def __init__(
        self, learning_rate: Any = 0.001, beta_1: float = 0.9, beta_2: float = 0.99, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2 = beta_1, beta_2

    def _slot_groups(self) -> list[list[str]]:
        return [*super()._slot_groups(), ["momentum"]]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (rate,) = self._scalars(learning_rate, variable)
        mean = self._slot(variable, "momentum")
        variable.assign_sub(ops.sign(mean + (gradient - mean) * (1 - self.beta_1)) * rate)
        decay(mean, gradient, self.beta_2)
