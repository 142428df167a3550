"""Keeping small gradients from vanishing in float16."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite.backend.naming import unique_name
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable, transaction
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.state import SlotOwner

FIRST_SCALE = 2.0**15
STEPS_A_DOUBLING = 2000
# The smallest float16 above zero. A gradient that overflows at this scale would do so at any.
_LEAST_SCALE = 2.0**-24
_IDLE_SETTING = ("ema_momentum", 0.99)


class LossScale:
    """A factor for the loss. It halves when the gradients overflow, and slowly grows back."""

    def __init__(self, first: float = FIRST_SCALE) -> None:
        self.factor = Variable(first, dtype="float32", trainable=False, name="loss_scale")
        self.good_steps = Variable(0, trainable=False, name="good_steps")

    def step(
        self,
        gradients: list[Tensor],
        apply: Callable[[list[Tensor]], Any],
        steps_a_doubling: int = STEPS_A_DOUBLING,
        least: float = 1.0,
    ) -> None:
        """Apply the gradients of the scaled loss, or skip them if the factor was too large."""
        factor = self.factor.read()
        gradients = [gradient / factor for gradient in gradients]

        def accept() -> None:
            apply(gradients)
            count = self.good_steps + 1
            is_due = count >= steps_a_doubling
            self.factor.assign(ops.where(is_due, factor * 2, factor))
            self.good_steps.assign(ops.where(is_due, 0, count))

        def skip() -> None:
            self.factor.assign(factor / 2)
            self.good_steps.assign(0)

        # At the least factor the fault is not the factor's, so it goes on to be reported.
        finite = ops.isfinite(sum(ops.sum(gradient) for gradient in gradients))
        ops.cond(finite | (factor <= least), accept, skip)


def _of_inner(name: str) -> Any:
    return property(
        lambda self: getattr(self.inner_optimizer, name),
        lambda self, value: setattr(self.inner_optimizer, name, value),
        doc="That of the inner optimizer.",
    )


class LossScaleOptimizer(Optimizer):
    """Wraps an optimizer, and scales the loss so that float16 gradients do not vanish.

    Differentiate `scale_loss(loss)`; `apply` divides the gradients by the scale again. If one has
    overflowed, it skips the step and halves the scale. `fit` does all this by itself under
    `mixed_float16`, so the wrapper is for your own loops, and for other settings.

    Args:
        inner_optimizer: The optimizer that takes the steps. Clipping, averaging and the learning
            rate are its own. Its `loss_scale_factor` is switched off.
        initial_scale: The first factor of the loss.
        dynamic_growth_steps: The scale doubles after this many good steps in a row.
        **kwargs: Only the defaults of the other optimizers' settings, which older configs hold.
    """

    loss_scale_factor = property(lambda _: None)
    _keras_checks = {  # noqa: RUF012
        "initial_scale": settings.positive,
        "dynamic_growth_steps": arguments.integer,
    }

    def __init__(
        self,
        inner_optimizer: Optimizer,
        initial_scale: float = FIRST_SCALE,
        dynamic_growth_steps: int = STEPS_A_DOUBLING,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(inner_optimizer, Optimizer) or isinstance(inner_optimizer, type(self)):
            raise ValueError(
                f"`inner_optimizer` must be an optimizer that takes steps, such as Adam(); "
                f"received {inner_optimizer!r}."
            )
        if not kwargs.pop("dynamic", True):
            raise ValueError("For a fixed scale, give the optimizer itself a `loss_scale_factor`.")
        # Earlier releases of Keras wrote the base class's defaults into the config.
        if given := [x for x, value in kwargs.items() if value and (x, value) != _IDLE_SETTING]:
            raise ValueError(
                f"LossScaleOptimizer takes no {given}. Set those on `inner_optimizer`."
            )
        # The base class's settings are the inner optimizer's, so its constructor must not run.
        SlotOwner.__init__(self, name or unique_name(type(self).__name__))
        self.inner_optimizer = inner_optimizer
        self.initial_scale, self.dynamic_growth_steps = initial_scale, dynamic_growth_steps
        inner_optimizer.loss_scale_factor = None
        self._scale = LossScale(self.initial_scale)
        self.step_counter, self.dynamic_scale = self._scale.good_steps, self._scale.factor
        for attribute in ("step_counter", "dynamic_scale"):
            getattr(self, attribute).path = f"{self.name}/{attribute}"
        # Keras's layout starts with these two, which it never uses.
        self._unused = [
            self._scalar("iteration", 0, "int32"),
            self._scalar("learning_rate", 0, float),
        ]

    def _leading_variables(self) -> list[Variable]:
        return [*self._unused, self.step_counter, self.dynamic_scale]

    def _cover(self, variables: list[Variable]) -> None:
        self.inner_optimizer.build(variables)
        self.built = True

    @property
    def _trainable_variables(self) -> list[Variable]:
        return self.inner_optimizer._trainable_variables

    @property
    def variables(self) -> list[Variable]:
        """The wrapper's state, and then that of the inner optimizer."""
        own = self._leading_variables() if self.built else self._unused
        return [*own, *self.inner_optimizer.variables]

    def _layout(self, trainable_variables: Sequence[Variable]) -> list[Variable]:
        return [*self._leading_variables(), *self.inner_optimizer._layout(trainable_variables)]

    def scale_loss(self, loss: Any) -> Any:
        """The loss to differentiate: `apply` divides its gradients by the present scale."""
        return ops.multiply(loss, self.dynamic_scale.read())

    def _take_step(self, grads: list[Any], variables: list[Variable]) -> None:
        present = [gradient for gradient in grads if gradient is not None]

        def apply(unscaled: list[Tensor]) -> None:
            supply = iter(unscaled)
            self.inner_optimizer.apply([g if g is None else next(supply) for g in grads], variables)

        if not present:
            return apply([])
        self.build(variables)
        self._keras_watch()
        with transaction():
            self._scale.step(
                list(map(as_tensor, present)), apply, self.dynamic_growth_steps, _LEAST_SCALE
            )

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        self.inner_optimizer.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        self.inner_optimizer.finalize_variable_values(var_list)


_FORWARDED = """learning_rate lr iterations _iterations _learning_rate _keras_undecayed _slot
    weight_decay clipnorm clipvalue global_clipnorm use_ema ema_momentum ema_overwrite_frequency
    gradient_accumulation_steps"""
for _name in _FORWARDED.split():
    setattr(LossScaleOptimizer, _name, _of_inner(_name))
