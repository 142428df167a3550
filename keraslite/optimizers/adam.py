"""Adam and its variants. `m` is the `beta_1` mean of `g`, and `v` the `beta_2` mean of `g ** 2`."""

from collections.abc import Sequence
from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.rules import decay, with_shared_arguments


class _TwoMoments(Optimizer):
    _second_slot = "velocity"
    _keras_checks = Optimizer._keras_checks | {
        "beta_1": settings.beta,
        "beta_2": settings.beta,
        "epsilon": settings.non_negative,
    }

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def _slot_groups(self) -> list[list[str]]:
        return [*super()._slot_groups(), ["momentum", self._second_slot]]

    def _mean(self, gradient: Tensor, variable: Variable) -> Tensor:
        return decay(self._slot(variable, "momentum"), gradient, self.beta_1)

    def _square(self, gradient: Tensor, variable: Variable) -> Tensor:
        return decay(self._slot(variable, "velocity"), gradient * gradient, self.beta_2)

    def _root_correction(self, step: Tensor) -> Tensor:
        """By how much `sqrt(v)` falls short, for having started from zero."""
        return ops.sqrt(1 - self.beta_2**step)


class Adam(_TwoMoments):
    """`w -= rate * m / (sqrt(v) + epsilon)`, corrected for the means having started from zero.

    Kingma and Ba, 2014. With `amsgrad`, the largest `v` so far is used (Reddi et al., 2018).

    Args:
        amsgrad: Whether to divide by the largest `v` so far.
    """

    _keras_checks = _TwoMoments._keras_checks | {"amsgrad": settings.flag}

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **kwargs)
        self.amsgrad = amsgrad

    def _slot_groups(self) -> list[list[str]]:
        return super()._slot_groups() + ([["velocity_hat"]] if self.amsgrad else [])

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        return [rate * self._root_correction(step) / (1 - self.beta_1**step)]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (size,) = self._scalars(learning_rate, variable)
        mean, square = self._mean(gradient, variable), self._square(gradient, variable)
        if self.amsgrad:
            peak = self._slot(variable, "velocity_hat")
            square = peak.assign(ops.maximum(peak, square))
        variable.assign_sub(mean * size / (ops.sqrt(square) + self.epsilon))


class AdamW(Adam):
    """Adam with `weight_decay` on by default (Loshchilov and Hutter, 2019)."""

    _keras_checks = Adam._keras_checks | {"weight_decay": settings.non_negative}

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["weight_decay"] = weight_decay
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **kwargs)


class Adamax(_TwoMoments):
    """Adam with `u = max(beta_2 * u, |g|)` in place of `sqrt(v)`.

    Args:
        beta_2: The share of `u` that each step keeps, unless the gradient is larger.
    """

    _second_slot = "norm"

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        return [rate / (1 - self.beta_1**step)]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        (size,) = self._scalars(learning_rate, variable)
        slot = self._slot(variable, "norm")
        peak = slot.assign(ops.maximum(slot * self.beta_2, ops.abs(gradient)))
        variable.assign_sub(self._mean(gradient, variable) * size / (peak + self.epsilon))


class Lamb(_TwoMoments):
    """Adam's direction, each variable moving by `rate` times its own norm (You et al., 2019)."""

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        root = self._root_correction(step)
        return [rate, root / (1 - self.beta_1**step), root * self.epsilon]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        rate, correction, epsilon = self._scalars(learning_rate, variable)
        mean, square = self._mean(gradient, variable), self._square(gradient, variable)
        direction = mean / (ops.sqrt(square) + epsilon)
        own, length = ops.norm(variable.read()), ops.norm(direction)
        trust = ops.where((own > 0) & (length > 0), ops.divide_no_nan(own, length), correction)
        variable.assign_sub(direction * (rate * trust))


class Nadam(_TwoMoments):
    """Adam with Nesterov momentum, which warms up from `beta_1 / 2` (Dozat, 2016)."""

    def build(self, var_list: Sequence[Variable]) -> None:
        super().build(var_list)
        dtype = var_list[0].dtype if var_list else None
        self._u_product = self.add_variable((), "ones", dtype, name="u_product")

    def _momentum_at(self, step: Tensor) -> Tensor:
        return ops.multiply(self.beta_1, 1 - 0.5 * 0.96**step)

    def _backend_update_step(
        self,
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Variable],
        learning_rate: Tensor,
    ) -> None:
        step = as_tensor(self.iterations + 1, "float64")
        self._u_product.assign(self._u_product * self._momentum_at(step))
        super()._backend_update_step(grads, trainable_variables, learning_rate)

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        now, following = self._momentum_at(step), self._momentum_at(step + 1)
        root = self._root_correction(step)
        return [
            rate * root * following / (1 - self._u_product * following),
            rate * root * (1 - now) / (1 - self._u_product),
            root * self.epsilon,
        ]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        of_mean, of_gradient, epsilon = self._scalars(learning_rate, variable)
        mean, square = self._mean(gradient, variable), self._square(gradient, variable)
        variable.assign_sub(
            (mean * of_mean + gradient * of_gradient) / (ops.sqrt(square) + epsilon)
        )
