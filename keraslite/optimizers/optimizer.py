"""The base of all optimizers: everything that happens around the update of one variable."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from keraslite import arguments, ops
from keraslite.backend import dtypes
from keraslite.backend.control_flow import switch
from keraslite.backend.frames import current_frame, outside_frames
from keraslite.backend.naming import unique_name
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import Variable, transaction
from keraslite.optimizers.gradients import Gradients, clipped, paired
from keraslite.optimizers.schedules import rate_at
from keraslite.optimizers.state import SlotOwner
from keraslite.serialization import custom_object_scope, serialize_keras_object


def _optional(name: str, value: Any) -> float | None:
    return None if value is None else arguments.number(name, value, 0, sys.float_info.max)


def _checked_rate(rate: Any) -> float:
    number = as_tensor(rate, "float64").item() if is_array(rate) else rate
    if not math.isfinite(checked := arguments.number("learning_rate", number, 0)):
        raise ValueError("`learning_rate` must be finite.")
    return checked


class Optimizer(SlotOwner):
    """Changes variables by their gradients. Every optimizer takes these arguments.

    `learning_rate` is a number, a schedule, or a function of no arguments. `weight_decay` shrinks
    each variable by that share of the learning rate. One of `clipnorm` (each gradient's norm),
    `global_clipnorm` (their joint norm) and `clipvalue` may limit the gradients, after they are
    divided by `loss_scale_factor` and averaged over `gradient_accumulation_steps` calls. With
    `use_ema`, a moving average of each variable replaces it every `ema_overwrite_frequency`
    steps and at the end of `fit`.

    Subclasses create slots in `build(variables)` and implement `update_step`.
    """

    _unwatched = SlotOwner._unwatched | {"_given_rate", "_undecayed"}

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        owner = type(self).__name__
        if kwargs.pop("decay", None):
            raise ValueError(f"{owner} has no `decay`. Use schedules.InverseTimeDecay.")
        if kwargs:
            hint = " Write `learning_rate`." if "lr" in kwargs else ""
            raise ValueError(f"{owner} has no argument named {', '.join(map(repr, kwargs))}.{hint}")
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError("Give only one of `clipnorm`, `clipvalue` and `global_clipnorm`.")
        if ema_overwrite_frequency is not None:
            arguments.integer("ema_overwrite_frequency", ema_overwrite_frequency)
        if gradient_accumulation_steps is not None:
            arguments.integer("gradient_accumulation_steps", gradient_accumulation_steps, 2)
        if loss_scale_factor == 0:
            raise ValueError("`loss_scale_factor` must be above 0, or None.")
        super().__init__(name or unique_name(owner))
        self.weight_decay = _optional("weight_decay", weight_decay)
        self.clipnorm = _optional("clipnorm", clipnorm)
        self.clipvalue = _optional("clipvalue", clipvalue)
        self.global_clipnorm = _optional("global_clipnorm", global_clipnorm)
        self.use_ema = use_ema
        self.ema_momentum = arguments.number("ema_momentum", ema_momentum, 0, 1)
        self.ema_overwrite_frequency = ema_overwrite_frequency
        self.loss_scale_factor = _optional("loss_scale_factor", loss_scale_factor)
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self._undecayed: tuple[set[Variable], list[str]] = (set(), [])
        self._iterations = self._scalar("iteration", 0, "int32")
        self._learning_rate: Any = learning_rate
        if not callable(learning_rate):
            self._given_rate = _checked_rate(learning_rate)
            self._learning_rate = self._scalar("learning_rate", self._given_rate, float)

    def _scalar(self, name: str, value: float, dtype: Any) -> Variable:
        variable = Variable(value, dtype=dtype, trainable=False, autocast=False, name=name)
        variable.path = f"{self.name}/{name}"
        return variable

    def _leading_variables(self) -> list[Variable]:
        return [x for x in (self._iterations, self._learning_rate) if isinstance(x, Variable)]

    def _slot_groups(self) -> list[list[str]]:
        averages = [["average"]] if self.use_ema else []
        return averages + ([["gradient_accumulator"]] if self.gradient_accumulation_steps else [])

    def _slot_initializer(self, name: str, variable: Variable) -> Any:
        # The average of a variable that joins late must not start from zero.
        return (lambda shape, dtype: variable.read()) if name == "average" else "zeros"

    def _cover(self, variables: list[Variable]) -> None:
        first, rate = not self.built, self._learning_rate
        super()._cover(variables)
        wide = any(variable.dtype == "float64" for variable in variables)
        if first and wide and isinstance(rate, Variable) and rate.dtype != "float64":
            # A rate that was rounded to float32 would spoil float64 updates.
            with outside_frames():
                unchanged = rate.numpy() == self._given_rate
                value = self._given_rate if unchanged else float(rate)
                self._learning_rate = self._scalar("learning_rate", value, "float64")

    @property
    def iterations(self) -> Any:
        """The number of updates so far."""
        steps = self.gradient_accumulation_steps
        return self._iterations // steps if steps else self._iterations

    @property
    def learning_rate(self) -> Any:
        """The present rate. Setting a number or a schedule takes effect at the next step."""
        rate = self._learning_rate
        return rate if isinstance(rate, Variable) else as_tensor(self._present_rate(), float)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if callable(rate):
            self._learning_rate = rate
        elif not isinstance(self._learning_rate, Variable):
            raise TypeError(
                f"The learning rate of {self.name!r} follows a schedule, so it cannot be set to a "
                "number. Assign another schedule, or create the optimizer with a number."
            )
        elif isinstance(rate, Tensor) and not rate.is_known:
            self._learning_rate.assign(rate)
        else:
            self._given_rate = _checked_rate(rate.host() if isinstance(rate, Tensor) else rate)
            self._learning_rate.assign(self._given_rate)

    # Keras 2's name. Without it, setting `optimizer.lr` would do nothing, in silence.
    lr = learning_rate

    def _present_rate(self) -> Tensor:
        rate = self._learning_rate
        return rate.read() if isinstance(rate, Variable) else rate_at(rate, self._iterations.read())

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those in whose `name` one of these patterns is found."""
        patterns = [var_names] if isinstance(var_names, str) else list(var_names or ())
        self._undecayed = (set(var_list or ()), patterns)
        self._record_edit("_undecayed", self._undecayed)

    def _use_weight_decay(self, variable: Variable) -> bool:
        spared, patterns = self._undecayed
        return not (variable in spared or any(re.search(x, variable.name) for x in patterns))

    def scale_loss(self, loss: Any) -> Any:
        """The loss to differentiate: `apply` divides its gradients by `loss_scale_factor`."""
        return loss if self.loss_scale_factor is None else loss * self.loss_scale_factor

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """`apply`, for pairs of a gradient and its variable."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        """Take one step, or on an error change nothing. A gradient may be None."""
        if trainable_variables is None:
            if not self.built:
                raise ValueError("Pass the variables to `apply`, or to `build` before it.")
            trainable_variables = self._trainable_variables
        grads, variables = list(grads), list(trainable_variables)
        pairs = paired(grads, variables)
        if not pairs:
            return
        self.build(variables)
        self._watch()
        with transaction():
            if self.loss_scale_factor is not None:
                pairs = [(gradient / self.loss_scale_factor, x) for gradient, x in pairs]
            (self._accumulate if self.gradient_accumulation_steps else self._update)(pairs)
            if self.use_ema:
                self._follow(variables)
            for _, variable in pairs:
                if variable.constraint is not None:
                    variable.assign(variable.constraint(variable.read()))
            self._iterations.assign_add(1)

    def _accumulate(self, pairs: Gradients) -> None:
        steps = self.gradient_accumulation_steps
        slots = [self._slot(variable, "gradient_accumulator") for _, variable in pairs]
        totals = [(slot.assign_add(g), x) for slot, (g, x) in zip(slots, pairs, strict=True)]

        def update() -> None:
            self._update([(total / steps, variable) for total, variable in totals])
            for slot in slots:
                slot.assign(ops.zeros_like(slot))

        switch((self._iterations + 1) % steps == 0, update, None)

    def _update(self, pairs: Gradients) -> None:
        gradients, variables = map(list, zip(*pairs, strict=True))
        gradients = clipped(gradients, self.clipnorm, self.global_clipnorm, self.clipvalue)
        rate = as_tensor(
            self._present_rate(), dtypes.result_type(float, *{x.dtype for x in variables})
        )
        if self.weight_decay:
            share = rate * self.weight_decay
            for variable in filter(self._use_weight_decay, variables):
                variable.assign_sub(variable.read() * as_tensor(share, variable.dtype))
        self._backend_update_step(gradients, variables, rate)

    def _backend_update_step(
        self,
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Variable],
        learning_rate: Tensor,
    ) -> None:
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            self.update_step(gradient, variable, learning_rate)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Update one variable and its slots."""
        raise NotImplementedError(f"{type(self).__name__} must implement `update_step`.")

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        """The numbers that the updates of all variables share. `step` counts from 1."""
        return [rate]

    def _scalars(self, learning_rate: Any, variable: Variable) -> list[Tensor]:
        """`_step_scalars`, worked out once a step in float64, in the dtype of `variable`."""
        frame, rate = current_frame.get(), as_tensor(learning_rate)
        known = frame.notes if frame else {}
        key = (self, rate, self._iterations.read(), variable.dtype)
        if key not in known:
            step = as_tensor(self.iterations + 1, "float64")
            scalars = self._step_scalars(as_tensor(rate, "float64"), step)
            known[key] = [as_tensor(scalar, variable.dtype) for scalar in scalars]
        return list(known[key])

    def _follow(self, variables: list[Variable]) -> None:
        """Move the averages towards the variables; at the first step, all the way."""
        share = ops.where(self.iterations == 0, 1, as_tensor(1 - self.ema_momentum, "float64"))
        for variable in variables:
            average, part = self._slot(variable, "average"), as_tensor(share, variable.dtype)
            average.assign(average * (1 - part) + variable.read() * part)
        if self.ema_overwrite_frequency:
            due = (self.iterations + 1) % self.ema_overwrite_frequency == 0
            switch(due, lambda: self._take_averages(variables), None)

    def _take_averages(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            if (variable, "average", 0) in self._slots:
                variable.assign(self._slot(variable, "average"))

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, replace these variables by their averages, as `fit` does at its end."""
        if self.use_ema:
            variables = list(var_list)
            with transaction():
                switch(self._iterations > 0, lambda: self._take_averages(variables), None)

    def assign(self, variable: Variable, value: Any) -> None:
        variable.assign(value)

    def assign_add(self, variable: Variable, value: Any) -> None:
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: Any) -> None:
        variable.assign_sub(value)

    def get_config(self) -> dict[str, Any]:
        config, rate = super().get_config(), self._learning_rate
        if "learning_rate" in config:
            is_number = isinstance(rate, Variable)
            config["learning_rate"] = float(rate) if is_number else serialize_keras_object(rate)
        return config

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        with custom_object_scope(custom_objects):
            return super().from_config(config)
