"""The base of all optimizers: everything that happens around the update of one variable."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from keraslite import arguments, ops
from keraslite.backend import dtypes, stateless
from keraslite.backend.control_flow import switch
from keraslite.backend.frames import current_frame, outside_frames
from keraslite.backend.interruptions import isolated
from keraslite.backend.naming import unique_name
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.tracebacks import filtered
from keraslite.backend.variables import Variable, assign_together, transaction
from keraslite.optimizers import settings
from keraslite.optimizers.gradients import Gradients, clipped, paired
from keraslite.optimizers.schedules import rate_at
from keraslite.optimizers.state import SlotOwner
from keraslite.serialization import custom_object_scope, serialize_keras_object

_CLIPPING = ("clipnorm", "clipvalue", "global_clipnorm")


def _is_own_scalar(value: object) -> bool:
    """Whether an optimizer made this Variable for itself, as opposed to a user giving it one."""
    return isinstance(value, Variable) and "_keras_own_scalar" in vars(value)


def _is_users_variable(rate: object) -> bool:
    """Another optimizer's rate is not: it stands for its value, so that the two stay apart."""
    return isinstance(rate, Variable) and not _is_own_scalar(rate)


class Optimizer(SlotOwner):
    """Changes variables by their gradients.

    Subclasses create slots in `build(variables)` and implement `update_step`. Each argument is
    also an attribute, and setting that takes effect at the next step.

    Args:
        learning_rate: A number, a scalar Variable that each step reads, a schedule, or a
            function of no arguments that is compiled into the step.
        weight_decay: Each step multiplies each variable by `1 - weight_decay * learning_rate`.
        clipnorm: The largest norm of each gradient. Give at most one of the three limits.
        clipvalue: The largest magnitude of each element of a gradient.
        global_clipnorm: The largest joint norm of all gradients.
        use_ema: Whether to keep a moving average of each variable, which replaces the variable
            at the end of `fit`.
        ema_momentum: The share of that average which each step keeps.
        ema_overwrite_frequency: The averages also replace the variables every so many steps.
        loss_scale_factor: `scale_loss` multiplies by it, and gradients are divided by it before
            they are clipped.
        gradient_accumulation_steps: Update once in so many calls, by the mean of their gradients.
        name: The name of the optimizer, and the start of its Variables' paths.
        **kwargs: None is taken. An argument that Keras has dropped, such as `lr`, gets an error
            that names its successor.
    """

    _keras_unwatched = SlotOwner._keras_unwatched | {"_given_rate", "_keras_undecayed"}
    _keras_checks: ClassVar[dict[str, settings.Check]] = {
        **dict.fromkeys(("weight_decay", *_CLIPPING), settings.optional(settings.non_negative)),
        "use_ema": settings.flag,
        "ema_momentum": settings.fraction,
        "ema_overwrite_frequency": settings.optional(arguments.integer),
        "loss_scale_factor": settings.optional(settings.positive),
        "gradient_accumulation_steps": settings.optional(arguments.integer, 2),
    }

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
        super().__init__(name or unique_name(owner))
        self.weight_decay = weight_decay
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.use_ema, self.ema_momentum = use_ema, ema_momentum
        self.ema_overwrite_frequency = ema_overwrite_frequency
        self.loss_scale_factor = loss_scale_factor
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self._keras_undecayed: tuple[set[Variable], list[str]] = (set(), [])
        self._iterations = self._scalar("iteration", 0, "int32")
        self._learning_rate: Any = learning_rate
        if _is_users_variable(learning_rate):
            settings.rate_variable(learning_rate)
        elif not callable(learning_rate):
            self._given_rate = settings.rate(learning_rate)
            self._learning_rate = self._scalar("learning_rate", self._given_rate, float)

    def __setattr__(self, name: str, value: Any) -> None:
        if check := self._keras_checks.get(name):
            value = check(name, settings.constant(name, value))
        if name in _CLIPPING and value is not None:
            for other in _CLIPPING:
                if other != name and getattr(self, other, None) is not None:
                    raise ValueError(
                        f"An optimizer takes only one of {_CLIPPING}, so `{name}` cannot be set "
                        f"unless `{other}` is None."
                    )
        super().__setattr__(name, value)

    def _scalar(self, name: str, value: float, dtype: Any) -> Variable:
        variable = Variable(value, dtype=dtype, trainable=False, autocast=False, name=name)
        variable.path, vars(variable)["_keras_own_scalar"] = f"{self.name}/{name}", True
        return variable

    def _leading_variables(self) -> list[Variable]:
        return [x for x in (self._iterations, self._learning_rate) if isinstance(x, Variable)]

    def _slot_groups(self) -> list[list[str]]:
        averages = [["average"]] if self.use_ema else []
        return averages + ([["gradient_accumulator"]] if self.gradient_accumulation_steps else [])

    def _slot_initializer(self, name: str, variable: Variable) -> Any:
        # The average of a variable that joins late must not start from zero.
        return (lambda shape, dtype: variable.read()) if name == "average" else "zeros"

    @isolated
    def _built_copy(self, variables: Iterable[Variable]) -> Self:
        twin, rate = super()._built_copy(variables), self._learning_rate
        wide = any(variable.dtype == "float64" for variable in twin._keras_positions)
        if wide and not self.built and _is_own_scalar(rate) and rate.dtype != "float64":
            # A rate that was rounded to float32 would spoil float64 updates.
            with outside_frames():
                unchanged = rate.numpy() == self._given_rate
                value = self._given_rate if unchanged else float(rate)
                twin._learning_rate = self._scalar("learning_rate", value, "float64")
        return twin

    @property
    def iterations(self) -> Any:
        """The number of updates so far."""
        steps = self.gradient_accumulation_steps
        return self._iterations // steps if steps else self._iterations

    @property
    def learning_rate(self) -> Any:
        """The present rate. Assigning another takes effect at the next step."""
        rate = self._learning_rate
        return rate if isinstance(rate, Variable) else as_tensor(self._present_rate(), float)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if callable(rate):
            self._learning_rate = rate
        elif _is_users_variable(rate):
            self._learning_rate = settings.rate_variable(rate)
        elif not isinstance(self._learning_rate, Variable):
            raise TypeError(
                f"The learning rate of {self.name!r} follows a schedule, so it cannot be set to a "
                "number. Assign another schedule, or create the optimizer with a number."
            )
        elif isinstance(rate, Tensor) and not rate.is_known:
            self._learning_rate.assign(rate)
        else:
            self._given_rate = settings.rate(rate.host() if isinstance(rate, Tensor) else rate)
            assign_together([self._learning_rate], [self._given_rate])

    # Keras 2's name. Without it, setting `optimizer.lr` would do nothing, in silence.
    lr = learning_rate

    def _present_rate(self) -> Tensor:
        rate = self._learning_rate
        return rate.read() if isinstance(rate, Variable) else rate_at(rate, self._iterations.read())

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those in whose `name` one of these patterns is found.

        Args:
            var_list: Variables to spare.
            var_names: Regular expressions, such as `["bias"]`.
        """
        patterns = [var_names] if isinstance(var_names, str) else list(var_names or ())
        self._keras_undecayed = (set(var_list or ()), patterns)
        self._keras_record_edit("_keras_undecayed", self._keras_undecayed)

    def _weight_decay_of(self, variable: Variable) -> float | None:
        return self.weight_decay

    def _use_weight_decay(self, variable: Variable) -> bool:
        spared, patterns = self._keras_undecayed
        return not (variable in spared or any(re.search(x, variable.name) for x in patterns))

    def scale_loss(self, loss: Any) -> Any:
        """The loss to differentiate: `apply` divides its gradients by `loss_scale_factor`."""
        return loss if self.loss_scale_factor is None else loss * self.loss_scale_factor

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """`apply`, for pairs of a gradient and its variable.

        Args:
            grads_and_vars: Those pairs, such as `zip(gradients, variables)`.
        """
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    @filtered
    @isolated
    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        """Take one step, or on an error change nothing. A gradient may be None.

        Args:
            trainable_variables: The Variables to update. By default, those that `build` was given.
        """
        if trainable_variables is None:
            if not self.built:
                raise ValueError("Pass the variables to `apply`, or to `build` before it.")
            trainable_variables = self._trainable_variables
        self._take_step(list(grads), list(trainable_variables))

    @filtered
    def stateless_apply(
        self, optimizer_variables: Sequence[Any], grads: Any, trainable_variables: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """`apply` as a pure function: returns the new trainable and optimizer's values, as a pair.

        No Variable changes. On JAX, it works within `jax.jit` and its kin.

        Args:
            optimizer_variables: A value for each of `variables`.
            trainable_variables: A value for each variable that the optimizer was built with.
        """
        if not self.built:
            raise ValueError(
                f"To call `stateless_apply`, {self.name!r} must be built. Call its "
                "`build(model.trainable_variables)` first."
            )
        trained = self._trainable_variables
        states = [
            stateless.State("trainable_variables", trained, trainable_variables),
            stateless.State("optimizer_variables", self.variables, optimizer_variables),
        ]
        new_trained, new_own = stateless.run(lambda g: self.apply(g, trained), states, list(grads))[
            1
        ]
        return new_trained, new_own

    def _take_step(self, grads: list[Any], variables: list[Variable]) -> None:
        pairs = paired(grads, variables)
        if not pairs:
            return
        self.build(variables)
        self._keras_watch()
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
        shares: dict[float, Tensor] = {}
        for variable in variables:
            if (decay := self._weight_decay_of(variable)) and self._use_weight_decay(variable):
                if decay not in shares:
                    shares[decay] = rate * decay
                variable.assign_sub(variable.read() * as_tensor(shares[decay], variable.dtype))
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
        """Update one variable and its slots.

        Args:
            learning_rate: The present rate, as a scalar tensor.
        """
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
            if (variable, "average", 0) in self._keras_slots:
                variable.assign(self._slot(variable, "average"))

    @isolated
    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, replace these variables by their averages, as `fit` does at its end."""
        if self.use_ema:
            variables = list(var_list)
            with transaction():
                switch(self._iterations > 0, lambda: self._take_averages(variables), None)

    def assign(self, variable: Variable, value: Any) -> None:
        """`variable.assign(value)`, for use in `update_step`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: Any) -> None:
        """`variable.assign_add(value)`, for use in `update_step`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: Any) -> None:
        """`variable.assign_sub(value)`, for use in `update_step`."""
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
        """The inverse of `get_config`.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own schedules by name, unless they are registered.
        """
        with custom_object_scope(custom_objects):
            return super().from_config(config)
